//! One end of a connection that is made only to see something work.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::clock::Moment;
use crate::base::copy::copy;
use crate::base::error::{Error, ErrorCode, Result};
use crate::conduits::ibv::rail::{Endpoint, PortAddress, REMOTE_ACCESS, Rail, is_no_route};
use crate::conduits::ibv::verbs::{
    CallError, CallResult, CompletionQueue, Pages, QueuePair, QueueSizes, SharedQueue, XrcDomain, abi,
};

/// Four packets at the largest MTU.
pub const LENGTH: usize = 16 << 10;

/// How long a probe may be in use, whatever the retry settings.
pub const PATIENCE: Duration = Duration::from_secs(12);

/// About the least that a job locks, which is what a limit too low even for a probe has to be raised to.
const LEAST_LOCKED: u64 = 3 << 19;

/// What a probe's queue pair is.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Rc,
    RcWithSharedQueue,
    XrcSender,
    XrcReceiver(&'a Arc<XrcDomain>),
}

/// It has memory to send from, memory to read into, and memory for the other end, where two receives are posted too.
pub struct Probe {
    // Declared first, so that the device lets go of the pages before they are unmapped.
    pub pair: QueuePair,
    _shared: Option<Arc<SharedQueue>>,
    completions: Arc<CompletionQueue>,
    pages: Pages,
    pub rail: Arc<Rail>,
    pub target: Target,
    pub deadline: Moment,
    /// Ends a wait early.
    pub is_cancelled: Arc<AtomicBool>,
}

/// What the other end needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub endpoint: Endpoint,
    pub address: u64,
    pub key: u32,
    pub queue: u32,
    pub longest_request: u32,
}

/// Why a request did not do what it should.
pub enum Stop {
    Silence(String),
    Failure(String),
}

impl From<Stop> for String {
    fn from((Stop::Silence(cause) | Stop::Failure(cause)): Stop) -> String {
        cause
    }
}

impl From<CallError> for Stop {
    fn from(cause: CallError) -> Stop {
        Stop::Failure(cause.to_string())
    }
}

impl Probe {
    /// `extra_access` is granted besides remote reads and writes.
    pub fn create(rail: &Arc<Rail>, kind: Kind<'_>, inline: u32, extra_access: u32) -> CallResult<Probe> {
        let (domain, access) = (&rail.domain, REMOTE_ACCESS | extra_access);
        let pages = Pages::new(std::slice::from_ref(domain), 3 * LENGTH, access)?;
        let completions = CompletionQueue::new(&rail.device, 4, None)?;
        let shared = match kind {
            Kind::RcWithSharedQueue => Some(SharedQueue::new(domain, 2)?),
            Kind::XrcReceiver(xrc) => Some(SharedQueue::for_xrc(domain, xrc, &completions, 2)?),
            Kind::Rc | Kind::XrcSender => None,
        };
        let sizes = QueueSizes { sends: 1, receives: 2, inline };
        let pair = match kind {
            Kind::XrcSender => QueuePair::xrc_sender(domain, &completions, sizes)?,
            Kind::XrcReceiver(xrc) => QueuePair::xrc_receiver(xrc)?,
            _ => QueuePair::new(domain, &completions, shared.as_ref(), sizes)?,
        };
        let (endpoint, address) = (rail.bind(&pair, access)?, (pages.base() + 2 * LENGTH) as u64);
        for _ in 0..if matches!(kind, Kind::XrcSender) { 0 } else { 2 } {
            let mut piece = abi::Sge { addr: address, length: LENGTH as u32, lkey: pages.regions[0].local_key };
            let mut receive = abi::RecvWr { sg_list: &raw mut piece, num_sge: 1, ..Default::default() };
            // SAFETY: the pages outlast both kinds of queue.
            unsafe {
                match &shared {
                    Some(shared) => shared.post_receive(&mut receive)?,
                    None => pair.post_receive(&mut receive)?,
                }
            }
        }
        let (key, queue) = (pages.regions[0].remote_key, shared.as_ref().map_or(0, |shared| shared.number));
        let target = Target { endpoint, address, key, queue, longest_request: rail.longest_request };
        let (rail, deadline) = (rail.clone(), Moment::now() + PATIENCE);
        Ok(Probe { pair, _shared: shared, completions, pages, rail, target, deadline, is_cancelled: Arc::default() })
    }

    pub fn new(rail: &Arc<Rail>) -> Result<Probe> {
        Probe::create(rail, Kind::Rc, 0, 0)
            .map_err(|cause| rail.cannot("set up a test of the path", cause, LEAST_LOCKED))
    }

    /// On RoCE the kernel gives ARP one second, which is over before a lost request is sent again. Hence the `tries`.
    pub fn connect(&self, other: &Target, tries: u32) -> CallResult<()> {
        let connect = || self.rail.connect(&self.pair, &self.target.endpoint, &other.endpoint);
        let is_final = |outcome: &CallResult<()>| !outcome.is_err_and(|cause| cause.errno == libc::ETIMEDOUT);
        (1..tries).map(|_| connect()).find(is_final).unwrap_or_else(connect)
    }

    /// `names` are those of this end and the other, for a diagnosis.
    pub fn cannot_connect(&self, other: &Target, names: [&str; 2], cause: CallError) -> Error {
        match is_no_route(cause) {
            true => self.unreachable(names, &other.endpoint.port, &format!("no route to that address ({cause})")),
            false => {
                self.rail.between(self.rail.cannot("connect a queue pair", cause, 0), names, Some(&other.endpoint.port))
            }
        }
    }

    /// Writes to the other end, which must be connected, and reads the same bytes back: a few, and then several full
    /// packets. Then it does the same with a send.
    pub fn prove_path(&self, other: &Target, names: [&str; 2]) -> Result<()> {
        let (long, there) = (self.longest(other), &other.endpoint.port);
        for (opcode, length) in
            [(abi::IBV_WR_RDMA_WRITE, 8), (abi::IBV_WR_RDMA_WRITE, long), (abi::IBV_WR_SEND_WITH_IMM, 9)]
        {
            self.round_trip(other, opcode, 0, length).map_err(|stop| match stop {
                Stop::Silence(cause) if length == long => {
                    self.path_mtu(names, there, &format!("{length} bytes: {cause}"))
                }
                Stop::Silence(cause) => self.unreachable(names, there, &format!("{length} bytes: {cause}")),
                Stop::Failure(cause) => {
                    let error = Error::new(ErrorCode::IbvFailed, "a test write and read failed");
                    let error =
                        self.rail.between(error, names, Some(there)).evidence(format!("{length} bytes: {cause}"));
                    error.fix("look for the driver's messages in `dmesg`; an IOMMU can block the HCA")
                }
            })?;
        }
        Ok(())
    }

    pub fn longest(&self, other: &Target) -> usize {
        LENGTH.min(self.rail.longest_request.min(other.longest_request) as usize)
    }

    /// Writes or sends bytes that differ from those of any other length or kind, and reads them back.
    pub fn round_trip(&self, other: &Target, opcode: u32, send_flags: u32, length: usize) -> Result<(), Stop> {
        let pattern = pattern(length + opcode as usize, length);
        // SAFETY: the pages hold `LENGTH` bytes here, and no request is outstanding.
        unsafe { copy(self.pages.base() as *mut u8, pattern.as_ptr(), length) };
        self.run(abi::SendWr { opcode, send_flags, ..other.request() }, self.piece(0, length))?;
        self.require_there(other, &pattern)
    }

    pub fn require_there(&self, other: &Target, expected: &[u8]) -> Result<(), Stop> {
        self.run(abi::SendWr { opcode: abi::IBV_WR_RDMA_READ, ..other.request() }, self.piece(LENGTH, expected.len()))?;
        if self.bytes(LENGTH, expected.len()) == expected {
            Ok(())
        } else {
            Err(Stop::Failure("other data came back".into()))
        }
    }

    pub fn piece(&self, offset: usize, length: usize) -> abi::Sge {
        abi::Sge {
            addr: (self.pages.base() + offset) as u64,
            length: length as u32,
            lkey: self.pages.regions[0].local_key,
        }
    }

    pub fn bytes(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        // SAFETY: callers stay within the pages.
        unsafe { copy(bytes.as_mut_ptr(), (self.pages.base() + offset) as *const u8, length) };
        bytes
    }

    /// Posts a request, whose `piece` outlasts the probe, and waits for it.
    pub fn run(&self, request: abi::SendWr, mut piece: abi::Sge) -> Result<(), Stop> {
        let send_flags = request.send_flags | abi::IBV_SEND_SIGNALED;
        // SAFETY: the request is whole, and its memory outlasts the queue pair.
        unsafe {
            self.pair.post_send(&mut abi::SendWr { sg_list: &raw mut piece, num_sge: 1, send_flags, ..request })
        }?;
        self.await_completion().map(drop)
    }

    pub fn await_completion(&self) -> Result<abi::Wc, Stop> {
        let (mut room, mut pause) = ([MaybeUninit::uninit()], Duration::from_micros(10));
        loop {
            // Read before the poll, so that a process that was stopped meanwhile does not blame the path.
            let late = self.deadline.has_passed() || self.is_cancelled.load(Relaxed);
            let describe = |status| self.rail.device.library.describe_status(status);
            match self.completions.poll(&mut room)?.first().map(|completion| (completion.status, completion)) {
                Some((abi::IBV_WC_SUCCESS, completion)) => return Ok(*completion),
                Some((status @ abi::IBV_WC_RETRY_EXC_ERR, _)) => return Err(Stop::Silence(describe(status))),
                Some((status, _)) => return Err(Stop::Failure(describe(status))),
                None if late => return Err(Stop::Silence("no answer in time".into())),
                None => std::thread::sleep(pause),
            }
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }

    fn unreachable(&self, names: [&str; 2], there: &PortAddress, cause: &str) -> Error {
        self.rail.refresh(names[0], " during init").err().unwrap_or_else(|| {
            self.rail.unreachable(
                "HCA ports are up, but no traffic passes between them".into(),
                names,
                Some(there),
                cause,
            )
        })
    }

    fn path_mtu(&self, names: [&str; 2], there: &PortAddress, cause: &str) -> Error {
        let mtu = self.target.endpoint.port.mtu.min(there.mtu);
        let error = Error::new(ErrorCode::IbvPathMtu, format!("small packets pass, but packets of {mtu} bytes do not"));
        let error = self.rail.between(error, names, Some(there)).evidence(cause);
        let error = error.fix("raise the MTU of every switch and router between these ports");
        if mtu > 256 { error.fix(format!("or set FARSIDE_IBV_MTU={}", (mtu / 2).min(1024))) } else { error }
    }
}

impl Target {
    /// A request for its memory, with no opcode yet.
    pub fn request(&self) -> abi::SendWr {
        abi::SendWr {
            remote_addr: self.address,
            rkey: self.key,
            remote_srqn: self.queue,
            imm_data: IMMEDIATE,
            ..Default::default()
        }
    }
}

/// What every send carries.
pub const IMMEDIATE: u32 = 0x0102_0304;

pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (seed..seed + length).map(|index| (index % 251) as u8 + 1).collect()
}
