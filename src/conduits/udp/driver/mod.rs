//! Joins the protocol to the socket and the clock, for any number of threads.
//!
//! Each lane has an endpoint under a lock of its own, which is never held across a system call. All lanes share the
//! socket: whichever thread polls reads it for all of them.

mod lane;
mod reader;
mod report;

use std::os::fd::AsFd;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use self::lane::{LaneState, Protocol};
use self::reader::{Readers, Reading};
use super::directory::Directory;
use super::protocol::{BATCH, Batch, Config, Endpoint, MAX_MESSAGE, NEVER, Network, Station, Time, Train};
use super::socket::Socket;
use crate::base::address::Address;
use crate::base::error::{Error, Result};
use crate::base::lane::{Lane, LaneSet, PerLane};
use crate::base::segments::{SegmentTable, job_has_ended};
use crate::bootstrap::Control;
use crate::conduits::Setup;
use crate::conduits::conduit::{
    Class, Conduit, Incoming, Limits, Mode, Outgoing, Polled, Rdma, Sleep, Started, Stream, Transfers,
};
use crate::conduits::refusals::Refusals;
use crate::inspect::status::PeerState;

/// The most batches that a thread sends in one call, when other threads of its lane keep adding some.
const MOST_BATCHES: usize = 8;

pub struct Udp {
    socket: Socket,
    directory: Directory,
    station: Arc<Station>,
    segments: Arc<SegmentTable>,
    control: Arc<Control>,
    epoch: Instant,
    timeout: Time,
    lanes: PerLane<LaneState>,
    readers: Readers,
    /// By class. It is only ever tried, and is the one lock that is held while messages are delivered.
    delivering: [Mutex<()>; 3],
    /// Why the conduit has stopped. It is read under a lane's lock, before the endpoint is fed or run.
    stopped: OnceLock<Error>,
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
        let udp = Udp {
            station: Station::new(config, (0..directory.size()).map(|rank| directory.host(rank).1.ceiling())),
            socket,
            directory,
            segments: setup.segments.clone(),
            control: setup.control.clone(),
            epoch: Instant::now(),
            timeout: config.timeout,
            lanes: PerLane::default(),
            readers: Readers::default(),
            delivering: Default::default(),
            stopped: OnceLock::new(),
        };
        udp.lane(Lane::FIRST);
        udp
    }

    fn now(&self) -> Time {
        self.epoch.elapsed().as_nanos() as Time
    }

    #[inline(always)]
    fn lane(&self, lane: Lane) -> &LaneState {
        self.lanes
            .get_or_make(lane, || LaneState::new(Endpoint::new(self.station.clone(), lane, self.segments.clone())))
    }

    #[inline(always)]
    fn require_running(&self) -> Result<()> {
        self.stopped.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Once this returns, no endpoint touches a lent buffer. It gives the first reason.
    #[cold]
    fn stop(&self, error: Error) -> Error {
        let error = self.stopped.get_or_init(|| error).clone();
        self.await_steps();
        error
    }

    /// Waits for the steps that other threads are in.
    fn await_steps(&self) {
        self.lanes.all().for_each(|(_, lane)| drop(lane.endpoint.lock()));
    }

    /// Runs a step of the protocol, and sends what that decided on if it `sends`.
    #[inline(always)]
    fn step<T>(&self, lane: &LaneState, sends: bool, step: impl FnOnce(&mut Protocol) -> T) -> Result<T> {
        self.step_locked(lane, lane.endpoint.lock(), sends, step)
    }

    #[inline(always)]
    fn step_locked<T>(
        &self,
        lane: &LaneState,
        mut endpoint: MutexGuard<'_, Protocol>,
        sends: bool,
        step: impl FnOnce(&mut Protocol) -> T,
    ) -> Result<T> {
        self.require_running()?;
        let result = step(&mut endpoint);
        if sends && let Some(batch) = endpoint.take_batch(|| self.now()) {
            self.send_batches(lane, &mut endpoint, batch);
        }
        lane.publish(&endpoint);
        Ok(result)
    }

    /// Sends a batch with the lock released, and then those that other threads have added meanwhile.
    #[inline(never)]
    fn send_batches(&self, lane: &LaneState, endpoint: &mut MutexGuard<'_, Protocol>, mut batch: Box<Batch>) {
        for number in 1..=MOST_BATCHES {
            lane.publish(endpoint);
            // SAFETY: the endpoint lives as long as `self`.
            MutexGuard::unlocked(endpoint, || unsafe { batch.send(&mut &*self) });
            endpoint.return_batch(batch, || self.now());
            let Some(next) = (number < MOST_BATCHES).then(|| endpoint.take_batch(|| self.now())).flatten() else {
                return;
            };
            batch = next;
        }
    }

    /// Runs a step that starts a put or get, and sends it unless it can wait for company.
    #[inline(always)]
    fn start(
        &self,
        (peer, length): (usize, usize),
        mode: Mode,
        start: impl FnOnce(&mut Protocol) -> Option<Started>,
    ) -> Result<Option<Started>> {
        self.step(self.lane(mode.lane), true, |endpoint| {
            let started = start(endpoint)?;
            if mode.followed && started.length == length {
                endpoint.join_next(length);
            } else {
                endpoint.dispatch(peer, mode.awaited || length >= BATCH || started.length < length, || self.now());
            }
            Some(started)
        })
    }

    /// Gives a lane's flows a turn, and runs its timers.
    fn run(&self, lane: &LaneState, now: Time) -> Result<Polled> {
        let Some(endpoint) = lane.endpoint.try_lock() else { return Ok(Polled::Contended) };
        let sent = self
            .step_locked(lane, endpoint, true, |endpoint| Ok(endpoint.transmit(now) | endpoint.handle_timeout(now)?))?;
        let sent = sent.or_else(|unreachable| self.report_silence(unreachable))?;
        Ok(if sent { Polled::Progress } else { Polled::Idle })
    }

    /// Delivers the messages of one class that wait on a lane.
    fn deliver(
        &self,
        (index, lane): (Lane, &LaneState),
        class: Class,
        deliver: &mut dyn FnMut(Incoming<'_>),
    ) -> Polled {
        let Some(batch) = lane.lock_soon().map(|mut endpoint| lane.take_messages(&mut endpoint, class)) else {
            return Polled::Contended;
        };
        batch.iter(index).for_each(deliver);
        // A conduit that has stopped owes nobody credit.
        let _ = self.step(lane, false, |endpoint| endpoint.release(class, batch));
        Polled::Progress
    }
}

impl Conduit for Udp {
    fn limits(&self) -> Limits {
        Limits { max_message: MAX_MESSAGE }
    }

    fn try_send(&self, lane: Lane, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        self.step(self.lane(lane), message.class != Class::Internal, |endpoint| {
            let has_room = endpoint.try_send(peer, message);
            match message.class {
                _ if !has_room => {}
                Class::Internal => endpoint.dispatch_internal(peer, || self.now()),
                _ => endpoint.dispatch(peer, false, || self.now()),
            }
            has_room
        })
    }

    fn send_due(&self, lane: Lane, _peer: usize) -> Result<()> {
        self.lanes.get(lane).filter(|lane| lane.is_due(0)).map_or(Ok(()), |lane| self.step(lane, true, |_| ()))
    }

    fn has_room(&self, lane: Lane, peer: usize, class: Class, length: usize) -> Result<bool> {
        self.step(self.lane(lane), false, |endpoint| endpoint.has_room(peer, class, length))
    }

    /// It also answers what it has read for other lanes, and runs their timers, since no thread here may be on them.
    fn poll(&self, lanes: LaneSet) -> Result<Polled> {
        let now = self.now();
        // The socket comes first: a timer must not fire for an answer that is waiting there.
        let (mut polled, now, sending, timed) = match self.read(lanes, now)? {
            // A long message's handler comes first, so that its reply can carry the acknowledgement. If no handler runs,
            // the caller's next poll sends that.
            Some(Reading { polled, now, fed, signalled, .. }) => {
                (polled, now, LaneSet((lanes | fed).0 & !(lanes & signalled).0), LaneSet::ALL)
            }
            None if lanes == LaneSet::ALL => (Polled::Contended, now, lanes, LaneSet::NONE),
            None => (Polled::Contended, now, lanes, lanes),
        };
        for (index, lane) in self.lanes.among(LaneSet::ALL) {
            // Core serves internal messages straight after a poll, and then pushes. An acknowledgement that waits for that
            // does not delay them, and travels with their answers.
            let has_output = lane.has_output() && sending.holds(index) && !lane.has_messages(Class::Internal);
            if has_output || (lane.is_due(now) && timed.holds(index)) {
                polled = polled.max(self.run(lane, now)?);
            }
        }
        Ok(polled)
    }

    fn receive(&self, class: Class, deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled {
        let mut waiting = self.lanes.among(LaneSet::ALL).filter(|(_, lane)| lane.has_messages(class)).peekable();
        if waiting.peek().is_none() {
            // Idle tells the caller that no other thread is still delivering.
            if self.delivering[class as usize].is_locked() {
                return Polled::Contended;
            }
            // That look was relaxed, and the caller may rely on what the last delivery wrote.
            fence(Ordering::Acquire);
            return Polled::Idle;
        }
        let Some(_turn) = self.delivering[class as usize].try_lock() else { return Polled::Contended };
        waiting.fold(Polled::Idle, |polled, lane| polled.max(self.deliver(lane, class, deliver)))
    }

    fn push(&self, lanes: LaneSet) -> Result<()> {
        let mut held = self.lanes.among(lanes).filter(|(_, lane)| lane.has_output() || lane.is_due(0));
        held.try_for_each(|(_, lane)| self.step(lane, true, |endpoint| endpoint.push(self.now())).map(drop))
    }

    fn arm(&self) -> Result<Sleep<'_>> {
        let deadline = self.lanes.all().map(|(_, lane)| lane.endpoint.lock().deadline()).min().unwrap_or(NEVER);
        self.require_running()?;
        self.readers.free_idle_backups(self.now());
        let deadline = (deadline != NEVER).then(|| self.epoch + Duration::from_nanos(deadline));
        Ok(Sleep { descriptors: vec![self.socket.as_fd()], deadline })
    }

    fn is_drained(&self) -> bool {
        self.lanes.all().all(|(_, lane)| lane.endpoint.lock().is_drained())
    }

    fn give_up_descriptors(&self) {
        self.socket.give_up();
    }

    fn halt(&self) {
        self.stop(job_has_ended());
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.sum_counters()
    }

    fn describe(&self, peer: Option<usize>) -> Option<(usize, PeerState)> {
        self.describe_lanes(peer)
    }
}

impl Transfers for Udp {
    unsafe fn try_put(&self, to: Address, source: *const u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        // SAFETY: the caller's promise, which ends at `halt`. After that the endpoint sends nothing new.
        self.start((to.rank, length), mode, |endpoint| unsafe {
            if mode.lends_source && endpoint.would_borrow(to, length) {
                endpoint.try_put_lent(to, source, length)
            } else {
                endpoint.try_put(to, source, length)
            }
        })
    }

    unsafe fn try_get(&self, from: Address, target: *mut u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        // SAFETY: the caller's promise, which ends at `halt`. After that the endpoint is given no more data.
        self.start((from.rank, length), mode, |endpoint| unsafe { endpoint.try_get(from, target, length) })
    }

    fn stream(&self, lane: Lane, peer: usize) -> Stream {
        self.lanes.get(lane).map_or_else(Stream::default, |lane| lane.counts.get(peer))
    }

    fn hasten(&self, lane: Lane, _peer: usize, _sequence: u64) -> Result<()> {
        self.push(lane.into())
    }

    fn lanes(&self) -> LaneSet {
        self.lanes.used()
    }

    fn outstanding(&self, lane: Lane) -> Vec<(usize, u64)> {
        self.lanes.get(lane).map_or_else(Vec::new, |lane| lane.endpoint.lock().outstanding())
    }

    fn refusals(&self, lane: Lane) -> Option<&Refusals> {
        self.lanes.get(lane).map(|lane| &*lane.refusals)
    }
}

/// Segments are found in the segment table, and any local memory will do, so nothing needs registering.
impl Rdma for Udp {
    fn has_several_lanes(&self) -> bool {
        self.lanes.used() != Lane::FIRST.into()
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

    /// An endpoint uses an address in a segment only while its lock is held.
    fn unregister_lone_segment(&self, _segment: u32) {
        self.await_steps();
    }

    unsafe fn register_buffer(&self, _base: *mut u8, _length: usize) -> Result<()> {
        Ok(())
    }

    fn unregister(&self, _base: *mut u8) {}
}
