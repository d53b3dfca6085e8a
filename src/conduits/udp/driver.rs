//! Joins the protocol to the socket and the clock, for any number of threads.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::interfaces::Candidate;
use super::protocol::{Config, Counters, Endpoint, MAX_MESSAGE, MICROSECOND, NEVER, Network, Time, Train, Unreachable};
use super::socket::{Arrivals, SLOTS, Socket};
use crate::base::address::Address;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::{Lane, LaneSet};
use crate::base::segments::SegmentTable;
use crate::bootstrap::{self, Outage};
use crate::bootstrap::{Control, Hosts};
use crate::conduits::Setup;
use crate::conduits::conduit::{
    Class, Conduit, Incoming, Limits, Mode, Outgoing, Polled, Rdma, Sleep, Started, Stream, Transfers,
};
use crate::conduits::refusals::Refusals;
use crate::inspect::status::PeerState;

/// A put or get of this length gains nothing from waiting for others.
const LARGE: usize = 16 << 10;
/// A poll stops receiving, and acknowledges, after this many bytes or system calls.
const POLL_BYTES: usize = 120 << 10;
const POLL_CALLS: usize = 4;
/// If the socket was empty this recently, a datagram that is there now is probably alone.
const JUST_NOW: Time = 5 * MICROSECOND;

/// Where each rank listens.
pub struct Directory {
    /// By rank: its host and port.
    ranks: Vec<(u32, u16)>,
    /// By host: its name and address.
    hosts: Vec<(String, Candidate)>,
}

impl Directory {
    pub fn new(hosts: &Hosts, routes: Vec<Candidate>, ports: &[u16]) -> Directory {
        let named = |(host, route)| (hosts.name_of(hosts.ranks_on(host)[0]).to_owned(), route);
        Directory {
            ranks: ports.iter().enumerate().map(|(rank, &port)| (hosts.index_of(rank) as u32, port)).collect(),
            hosts: routes.into_iter().enumerate().map(named).collect(),
        }
    }

    fn host(&self, rank: usize) -> &(String, Candidate) {
        &self.hosts[self.ranks[rank].0 as usize]
    }

    fn address(&self, rank: usize) -> SocketAddr {
        SocketAddr::new(self.host(rank).1.ip, self.ranks[rank].1)
    }
}

type Protocol = Endpoint<Arc<SegmentTable>>;

/// Locks are taken in the order `delivering`, `reader`, `protocol`. Only the first is held while messages are delivered.
pub struct Udp {
    socket: Socket,
    directory: Directory,
    control: Arc<Control>,
    epoch: Instant,
    timeout: Time,
    protocol: Mutex<State>,
    reader: Mutex<Reader>,
    /// By class.
    delivering: [Mutex<()>; 3],
    /// Copies of the protocol's state, written under its lock, so that a look for work need not take it.
    has_messages: [AtomicBool; 3],
    has_output: AtomicBool,
    deadline: AtomicU64,
    refusals: Arc<Refusals>,
}

struct State {
    endpoint: Protocol,
    /// Why the conduit has stopped. From then on, the endpoint is neither fed nor run.
    stopped: Option<Error>,
}

struct Reader {
    arrivals: Arrivals,
    /// When the socket was last found empty, if nothing has come since.
    empty_at: Option<Time>,
}

impl Network for &Udp {
    #[inline]
    fn send(&mut self, peer: usize, datagram: &[u8]) -> bool {
        self.socket.send(self.directory.address(peer), datagram)
    }

    fn send_train(&mut self, peer: usize, train: Train<'_>) -> usize {
        self.socket.send_train(self.directory.address(peer), train)
    }
}

impl Udp {
    pub fn new(config: Config, socket: Socket, directory: Directory, setup: &Setup<'_>) -> Udp {
        let segments = setup.segments.clone();
        let ceilings = (0..directory.ranks.len()).map(|rank| directory.host(rank).1.ceiling());
        let endpoint = Endpoint::new(config, ceilings, segments);
        Udp {
            refusals: endpoint.refusals().clone(),
            protocol: Mutex::new(State { endpoint, stopped: None }),
            socket,
            directory,
            control: setup.control.clone(),
            epoch: Instant::now(),
            timeout: config.timeout,
            reader: Mutex::new(Reader { arrivals: Arrivals::new(), empty_at: None }),
            delivering: Default::default(),
            has_messages: Default::default(),
            has_output: AtomicBool::new(false),
            deadline: AtomicU64::new(NEVER),
        }
    }

    fn now(&self) -> Time {
        self.epoch.elapsed().as_nanos() as Time
    }

    /// Runs a step of the protocol.
    #[inline(always)]
    fn step<T>(&self, step: impl FnOnce(&mut Protocol) -> T) -> Result<T> {
        let mut state = self.protocol.lock();
        if let Some(error) = &state.stopped {
            return Err(error.clone());
        }
        let result = step(&mut state.endpoint);
        self.has_output.store(state.endpoint.has_output(), Ordering::Release);
        self.deadline.store(state.endpoint.deadline(), Ordering::Release);
        Ok(result)
    }

    /// Runs a step that starts an operation, and sends it unless it can wait for company.
    #[inline(always)]
    fn start<T>(&self, peer: usize, urgent: bool, start: impl FnOnce(&mut Protocol) -> Option<T>) -> Result<Option<T>> {
        self.step(|endpoint| start(endpoint).inspect(|_| endpoint.dispatch(peer, urgent, || self.now(), &mut &*self)))
    }

    /// Feeds the protocol what has arrived, and sends its answers. Returns whether it accepted anything.
    fn read(&self, reader: &mut Reader, started: Time) -> Result<bool> {
        let alone = reader.empty_at.take().is_some_and(|empty_at| started - empty_at < JUST_NOW);
        let (mut accepted, mut bytes, mut many) = (false, 0, false);
        for call in 1..=POLL_CALLS {
            let count = self.socket.receive(&mut reader.arrivals, many);
            if count == 0 {
                reader.empty_at = Some(started);
                break;
            }
            let received: usize = reader.arrivals.iter().map(<[u8]>::len).sum();
            bytes += received;
            // Asking again would delay the answer to a lone datagram.
            let last = (alone && bytes < LARGE) || (many && count < SLOTS) || bytes >= POLL_BYTES || call == POLL_CALLS;
            let now = if call == 1 { started } else { self.now() };
            self.step(|endpoint| {
                for train in reader.arrivals.iter() {
                    accepted |= endpoint.handle_datagrams(now, train);
                }
                for class in Class::ALL {
                    self.has_messages[class as usize].store(endpoint.has_messages(class), Ordering::Release);
                }
                if last && !self.will_push() {
                    endpoint.transmit(now, &mut &*self);
                }
            })?;
            if last {
                break;
            }
            // Trains are taken one at a time, into the buffer that is already in the cache.
            many = received / count < LARGE;
        }
        Ok(accepted)
    }

    /// Core serves internal messages straight after a poll, and then pushes. An acknowledgement that waits for that does
    /// not delay them, and travels with their answers.
    fn will_push(&self) -> bool {
        self.has_messages[Class::Internal as usize].load(Ordering::Relaxed)
    }

    #[cold]
    fn report_silence(&self, Unreachable(peer): Unreachable) -> Result<bool> {
        let (host, seconds) = (&self.directory.host(peer).0, Duration::from_nanos(self.timeout).as_secs_f64());
        let summary = format!("rank {peer} on {host} has acknowledged nothing for {seconds} s");
        let mut error = Error::new(ErrorCode::UdpUnreachable, summary).evidence(format!(
            "sent from {} to {}",
            self.socket.local(),
            self.directory.address(peer)
        ));
        if let Some(refusal) = self.socket.last_error() {
            error = error.evidence(format!("the kernel last refused to send with: {refusal}"));
        }
        let error = error
            .fix("check the network between the two hosts, and that the rank has not been stopped")
            .fix("to wait longer, as under a debugger, raise FARSIDE_UDP_TIMEOUT or set it to `never`");
        let addresses = [self.control.rank(), peer].map(|rank| Some(self.directory.address(rank).ip()));
        let reported = self.control.report_outage(Outage { peer, network: bootstrap::Network::Data, addresses, error });
        reported.map(|()| false).map_err(|error| self.protocol.lock().stopped.get_or_insert(error).clone())
    }
}

impl Conduit for Udp {
    fn limits(&self) -> Limits {
        Limits { max_message: MAX_MESSAGE }
    }

    fn try_send(&self, _: Lane, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        Ok(self.start(peer, false, |endpoint| endpoint.try_send(peer, message).then_some(()))?.is_some())
    }

    fn has_room(&self, _: Lane, peer: usize, class: Class, length: usize) -> Result<bool> {
        self.step(|endpoint| endpoint.has_room(peer, class, length))
    }

    fn poll(&self, _: LaneSet) -> Result<Polled> {
        let Some(mut reader) = self.reader.try_lock() else { return Ok(Polled::Contended) };
        let started = self.now();
        // The socket comes first: a timer must not fire for an answer that is waiting there.
        let mut progress = self.read(&mut reader, started)?;
        let has_output = self.has_output.load(Ordering::Acquire) && !self.will_push();
        if has_output || started >= self.deadline.load(Ordering::Acquire) {
            let sent = self.step(|endpoint| {
                let now = self.now();
                Ok(endpoint.transmit(now, &mut &*self) | endpoint.handle_timeout(now, &mut &*self)?)
            })?;
            progress |= sent.or_else(|unreachable| self.report_silence(unreachable))?;
        }
        Ok(if progress { Polled::Progress } else { Polled::Idle })
    }

    fn receive(&self, class: Class, deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled {
        let has_messages = &self.has_messages[class as usize];
        if !has_messages.load(Ordering::Acquire) {
            // Idle tells the caller that no other thread is still delivering.
            if self.delivering[class as usize].is_locked() {
                return Polled::Contended;
            }
            // That look was relaxed, and the caller may rely on what the last delivery wrote.
            fence(Ordering::Acquire);
            return Polled::Idle;
        }
        let Some(_turn) = self.delivering[class as usize].try_lock() else { return Polled::Contended };
        let batch = {
            let mut state = self.protocol.lock();
            has_messages.store(false, Ordering::Release);
            state.endpoint.take_messages(class)
        };
        batch.iter().for_each(deliver);
        // A conduit that has stopped owes nobody credit.
        let _ = self.step(|endpoint| endpoint.release(class, batch));
        Polled::Progress
    }

    fn push(&self, _: LaneSet) -> Result<()> {
        if self.has_output.load(Ordering::Acquire) {
            self.step(|endpoint| endpoint.transmit(self.now(), &mut &*self))?;
        }
        Ok(())
    }

    fn arm(&self) -> Result<Sleep<'_>> {
        let deadline = self.step(|endpoint| endpoint.deadline())?;
        let deadline = (deadline != NEVER).then(|| self.epoch + Duration::from_nanos(deadline));
        Ok(Sleep { descriptors: vec![self.socket.as_fd()], deadline })
    }

    fn is_drained(&self) -> bool {
        self.protocol.lock().endpoint.is_drained()
    }

    fn give_up_descriptors(&self) {
        self.socket.give_up();
    }

    fn halt(&self) {
        let halted = || Error::new(ErrorCode::PeerLost, "the job has ended");
        self.protocol.lock().stopped.get_or_insert_with(halted);
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Counters { sent, retransmits, acks, probes, duplicates, path_shrinks, stray, malformed, out_of_bounds } =
            self.protocol.lock().endpoint.counters();
        vec![
            ("udp.datagrams", sent),
            ("udp.retransmits", retransmits),
            ("udp.acks", acks),
            ("udp.probes", probes),
            ("udp.duplicates", duplicates),
            ("udp.path_shrinks", path_shrinks),
            ("udp.send_errors", self.socket.errors()),
            ("udp.stray", stray),
            ("udp.malformed", malformed),
            ("udp.out_of_bounds", out_of_bounds),
        ]
    }

    fn describe(&self, peer: Option<usize>) -> Option<(usize, PeerState)> {
        self.protocol.try_lock_for(Duration::from_millis(10))?.endpoint.describe(peer)
    }
}

impl Transfers for Udp {
    unsafe fn try_put(&self, to: Address, source: *const u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        // SAFETY: the caller's promise.
        let put = |endpoint: &mut Protocol| unsafe { endpoint.try_put(to, source, length) };
        if mode.followed && length < LARGE {
            return self.step(|endpoint| put(endpoint).inspect(|_| endpoint.join_next()));
        }
        self.start(to.rank, mode.awaited || length >= LARGE, put)
    }

    unsafe fn try_get(&self, from: Address, target: *mut u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        let urgent = mode.awaited || length >= LARGE;
        // SAFETY: the caller's promise, which ends at `halt`. After that the endpoint is given no more data.
        self.start(from.rank, urgent, |endpoint| unsafe { endpoint.try_get(from, target, length) })
    }

    fn stream(&self, _: Lane, peer: usize) -> Stream {
        self.protocol.lock().endpoint.stream(peer)
    }

    fn hasten(&self, _: Lane, _peer: usize, _sequence: u64) -> Result<()> {
        self.push(LaneSet::ALL)
    }

    fn lanes(&self) -> LaneSet {
        LaneSet::ALL
    }

    fn outstanding(&self, _: Lane) -> Vec<(usize, u64)> {
        self.protocol.lock().endpoint.outstanding()
    }

    fn refusals(&self, _: Lane) -> Option<&Refusals> {
        Some(&self.refusals)
    }
}

/// Segments are found in the segment table, and any local memory will do, so nothing needs registering.
impl Rdma for Udp {
    fn has_several_lanes(&self) -> bool {
        false
    }

    fn try_fence(&self, _: Lane) -> bool {
        true
    }

    fn segment_limit(&self) -> Option<(u64, Error)> {
        None
    }

    unsafe fn register_segment(&self, _segment: u32, _base: *mut u8, _length: usize) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn adopt_segment(&self, _segment: u32, _descriptions: &[Vec<u8>]) -> Result<()> {
        Ok(())
    }

    /// The endpoint uses an address in a segment only while its lock is held.
    fn unregister_lone_segment(&self, _segment: u32) {
        drop(self.protocol.lock());
    }

    unsafe fn register_buffer(&self, _base: *mut u8, _length: usize) -> Result<()> {
        Ok(())
    }

    fn unregister(&self, _base: *mut u8) {}
}
