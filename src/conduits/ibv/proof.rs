//! Proves a path before anything depends on it: a small write and read, and then ones of several full packets.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::link::{Endpoint, Link, PortAddress, REMOTE_ACCESS, is_no_route};
use super::memlock::QUEUE_BYTES;
use super::verbs::{CompletionQueue, Outcome, Pages, QueuePair, Shape, abi};
use crate::base::clock::Moment;
use crate::base::copy::copy;
use crate::base::error::{Error, ErrorCode, Result};
use crate::bootstrap::Control;

/// Four packets at the largest MTU.
const LENGTH: usize = 16 << 10;

/// How long the whole proof may take, whatever the retry settings.
const PATIENCE: Duration = Duration::from_secs(12);

/// One end of a path under test: a queue pair, with memory to send from, to read into, and for the other end to use.
pub(super) struct Probe<'a> {
    // Declared first, so that the device lets go of the pages before they are unmapped.
    pair: QueuePair,
    completions: Arc<CompletionQueue>,
    pages: Pages,
    link: &'a Link,
    /// The job whose failure ends a wait.
    control: Option<&'a Control>,
    pub target: Target,
}

/// What the other end needs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Target {
    endpoint: Endpoint,
    address: u64,
    key: u32,
}

/// Why a request did not complete.
enum Stop {
    Silence(String),
    Failure(String),
}

impl<'a> Probe<'a> {
    /// `extra_access` is granted besides remote reads and writes.
    pub fn new(link: &'a Link, extra_access: u32) -> Result<Probe<'a>> {
        let create = || -> Outcome<Probe<'a>> {
            let pages = Pages::new(&link.domain, 3 * LENGTH, REMOTE_ACCESS | extra_access)?;
            let completions = CompletionQueue::new(&link.port.device, 2, None)?;
            let pair = QueuePair::new(&link.domain, &completions, None, Shape::SMALLEST)?;
            let endpoint = link.bind(&pair, REMOTE_ACCESS | extra_access)?;
            let target = Target { endpoint, address: (pages.base() + 2 * LENGTH) as u64, key: pages.region.remote_key };
            Ok(Probe { pair, completions, pages, link, control: None, target })
        };
        create().map_err(|failure| link.cannot("set up a test of the path", failure, QUEUE_BYTES))
    }

    pub fn in_job(self, control: &'a Control) -> Probe<'a> {
        Probe { control: Some(control), ..self }
    }

    /// Two probes on one port, connected to each other.
    pub fn loopback(link: &'a Link, name: &str) -> Result<[Probe<'a>; 2]> {
        let [near, far] = [Probe::new(link, 0)?, Probe::new(link, 0)?];
        near.connect(&far.target, [name; 2])?;
        far.connect(&near.target, [name; 2])?;
        Ok([near, far])
    }

    /// `names` are those of this end and the other, for a diagnosis.
    pub fn connect(&self, other: &Target, names: [&str; 2]) -> Result<()> {
        self.link.connect(&self.pair, &self.target.endpoint, &other.endpoint).map_err(|failure| {
            if is_no_route(failure) {
                return self.unreachable(names, &other.endpoint.port, &format!("no route to that address ({failure})"));
            }
            self.link.between(self.link.cannot("connect a queue pair", failure, 0), names, &other.endpoint.port)
        })
    }

    /// Writes to the other end, which must be connected, and reads the same bytes back.
    pub fn prove(&self, other: &Target, names: [&str; 2]) -> Result<()> {
        let (deadline, there) = (Moment::now() + PATIENCE, &other.endpoint.port);
        let long = LENGTH.min(self.link.address.max_transfer.min(there.max_transfer) as usize);
        for length in [8, long] {
            match self.round_trip(other, length, deadline) {
                Ok(()) => {}
                Err(Stop::Silence(cause)) if length == 8 => {
                    return Err(self.unreachable(names, there, &format!("8 bytes: {cause}")));
                }
                Err(Stop::Silence(cause)) => {
                    return Err(self.path_mtu(names, there, &format!("{length} bytes: {cause}")));
                }
                Err(Stop::Failure(cause)) => {
                    let error = Error::new(ErrorCode::IbvFailed, "a test write and read failed");
                    let error = self.link.between(error, names, there).evidence(format!("{length} bytes: {cause}"));
                    return Err(error.fix("look for the driver's messages in `dmesg`; an IOMMU can block the HCA"));
                }
            }
        }
        Ok(())
    }

    /// Uses both atomics as a rank does on its own words, through a queue pair that is connected to itself, and says
    /// why that did not work. Some devices keep the word or the answer in network order, which this refuses.
    pub fn try_atomics(link: &Link) -> Result<(), String> {
        const FIRST: u64 = 0x0102_0304_0506_07ff;
        if link.port.device.attributes.atomic_cap == abi::IBV_ATOMIC_NONE {
            return Err("the device has none".into());
        }
        let probe = Probe::new(link, abi::IBV_ACCESS_REMOTE_ATOMIC).map_err(|error| error.summary().to_owned())?;
        probe.connect(&probe.target, ["this host"; 2]).map_err(|error| error.summary().to_owned())?;
        let (swap, add) = (abi::IBV_WR_ATOMIC_CMP_AND_SWP, abi::IBV_WR_ATOMIC_FETCH_AND_ADD);
        for (opcode, operand, old, new) in [(swap, 0, 0, FIRST), (add, 1, FIRST, FIRST + 1)] {
            let mut request = abi::SendWr { opcode, rkey: probe.target.key, ..Default::default() };
            request.make_atomic(operand, FIRST);
            let outcome = probe.run(request, &probe.target, 0, 8, Moment::now() + PATIENCE);
            outcome.map_err(|(Stop::Silence(cause) | Stop::Failure(cause))| cause)?;
            let found = [0, 2 * LENGTH].map(|offset| bytemuck::pod_read_unaligned::<u64>(&probe.bytes(offset, 8)));
            if found != [old, new] {
                let is_swapped = found[0] != old && found[0] == old.swap_bytes() || found[1] == new.swap_bytes();
                return Err(if is_swapped { "not in this host's byte order" } else { "they give wrong values" }.into());
            }
        }
        Ok(())
    }

    fn round_trip(&self, other: &Target, length: usize, deadline: Moment) -> Result<(), Stop> {
        let pattern: Vec<u8> = (0..length).map(|index| (index % 251) as u8 + 1).collect();
        // SAFETY: the pages hold `LENGTH` bytes here, and no request is outstanding.
        unsafe { copy(self.pages.base() as *mut u8, pattern.as_ptr(), length) };
        for (opcode, offset) in [(abi::IBV_WR_RDMA_WRITE, 0), (abi::IBV_WR_RDMA_READ, LENGTH)] {
            self.run(abi::SendWr { opcode, rkey: other.key, ..Default::default() }, other, offset, length, deadline)?;
        }
        if self.bytes(LENGTH, length) == pattern { Ok(()) } else { Err(Stop::Failure("other data came back".into())) }
    }

    fn bytes(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        // SAFETY: callers stay within the pages.
        unsafe { copy(bytes.as_mut_ptr(), (self.pages.base() + offset) as *const u8, length) };
        bytes
    }

    fn run(&self, request: abi::SendWr, other: &Target, offset: usize, length: usize, end: Moment) -> Result<(), Stop> {
        let failed = |failure: super::verbs::Failure| Stop::Failure(failure.to_string());
        let (addr, lkey) = ((self.pages.base() + offset) as u64, self.pages.region.local_key);
        let mut piece = abi::Sge { addr, length: length as u32, lkey };
        let (sg_list, send_flags) = (&raw mut piece, abi::IBV_SEND_SIGNALED);
        let mut request = abi::SendWr { sg_list, num_sge: 1, send_flags, remote_addr: other.address, ..request };
        // SAFETY: the request names our own pages, which outlast the queue pair.
        unsafe { self.pair.post_send(&mut request) }.map_err(failed)?;
        let (mut room, mut pause) = ([MaybeUninit::uninit()], Duration::from_micros(10));
        loop {
            // Read before the poll, so that a process that was stopped meanwhile does not blame the path.
            let late = end.has_passed();
            let describe = |status| self.link.port.device.library.describe_status(status);
            match self.completions.poll(&mut room).map_err(failed)?.first().map(|completion| completion.status) {
                Some(abi::IBV_WC_SUCCESS) => return Ok(()),
                Some(status @ abi::IBV_WC_RETRY_EXC_ERR) => return Err(Stop::Silence(describe(status))),
                Some(status) => return Err(Stop::Failure(describe(status))),
                None if late => return Err(Stop::Silence(format!("no answer in {} s", PATIENCE.as_secs()))),
                None => std::thread::sleep(pause),
            }
            // The agreement that follows gives every rank the job's own error.
            self.control.map_or(Ok(()), Control::check).map_err(|error| Stop::Failure(error.to_string()))?;
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }

    fn unreachable(&self, names: [&str; 2], there: &PortAddress, cause: &str) -> Error {
        self.link.own_fault("during init").unwrap_or_else(|| {
            self.link.unreachable("HCA ports are up, but no traffic passes between them".into(), names, there, cause)
        })
    }

    fn path_mtu(&self, names: [&str; 2], there: &PortAddress, cause: &str) -> Error {
        let mtu = self.link.address.mtu.min(there.mtu);
        let error = Error::new(ErrorCode::IbvPathMtu, format!("small packets pass, but packets of {mtu} bytes do not"));
        let error = self.link.between(error, names, there).evidence(cause);
        let error = error.fix("raise the MTU of every switch and router between these ports");
        if mtu > 256 { error.fix(format!("or set FARSIDE_IBV_MTU={}", (mtu / 2).min(1024))) } else { error }
    }
}

/// The pairs of ranks that prove a path: each port in use, through its lowest rank, with a port on the next host.
///
/// `places` holds each rank's host and port. In a job on one host, that host is also the next.
pub(super) fn plan<'a>(places: impl Iterator<Item = (usize, &'a str)>) -> Vec<(usize, usize)> {
    let mut hosts = std::collections::BTreeMap::<usize, Vec<(usize, &str)>>::new();
    for (rank, (host, port)) in places.enumerate() {
        let ports = hosts.entry(host).or_default();
        if ports.iter().all(|(_, seen)| *seen != port) {
            ports.push((rank, port));
        }
    }
    let pairs = hosts.values().zip(hosts.values().cycle().skip(1));
    // One place on, so that the ports of a single host meet each other.
    pairs.flat_map(|(ours, theirs)| ours.iter().zip(theirs.iter().cycle().skip(1)).map(|(a, b)| (a.0, b.0))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_port_in_use_proves_one_path_to_the_next_host() {
        let places = [(0, "a"), (0, "b"), (0, "a"), (1, "a"), (1, "a"), (2, "a"), (2, "b")];
        assert_eq!(plan(places.into_iter()), [(0, 3), (1, 3), (3, 6), (5, 1), (6, 0)]);
    }

    #[test]
    fn one_port_on_one_host_proves_its_loopback() {
        assert_eq!(plan([(0, "a"), (0, "a")].into_iter()), [(0, 0)]);
    }
}
