//! A rank's one set of queues for the messages that arrive, by whatever lane and rail.

pub mod credits;
#[cfg(test)]
mod credits_tests;
mod receives;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

use self::credits::{Lender, Notice, Source};
use self::receives::Receives;
pub use self::receives::{QueueId, SLACK_EACH};
use super::header::{Content, Credit, Grant, HEADER_BYTES, Header, SEQUENCES};
use super::lane::Lanes;
use super::pool::PoolBuffer;
use super::shared::Shared;
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::Lane;
use crate::conduits::conduit::{Class, Incoming, Polled};
use crate::conduits::ibv::verbs::{QueuePair, abi};

/// The most messages that one `receive` delivers. Their credits go back only after the last.
const DELIVERY_BATCH: usize = 16;

pub const COMPLETION_BATCH: usize = 32;

/// The most messages with small credits that wait in receive buffers. More are copied out, at their own size.
const MOST_SMALL_IN_PLACE: u32 = 32;

/// How long a message may wait for an earlier one, which only has to be taken from another rail's queue.
const GAP_PATIENCE: Duration = Duration::from_secs(10);

pub struct Inbox {
    /// On a line of its own, since every lane reads the flags.
    pub state: CachePadded<Mutex<InboxState>>,
    has_arrivals: [AtomicBool; 3],
    has_notices: AtomicBool,
    /// The notices that one thread is trying to send.
    outgoing: Mutex<VecDeque<Notice>>,
    /// Each class's batch, held by the thread that delivers it.
    batches: [Mutex<Vec<Arrival>>; 3],
    shared: Arc<Shared>,
}

pub struct InboxState {
    pub lender: Lender,
    receives: Receives,
    arrivals: [VecDeque<Arrival>; 3],
    /// Messages that have overtaken another of their lane's, which happens when a lane moves to another rail.
    early: Vec<Arrival>,
    early_since: Option<Moment>,
    small_in_place: u32,
    /// How many threads are registering receive buffers. Until those are posted, no credit is granted.
    registering: u32,
}

/// A message that has not been delivered yet.
struct Arrival {
    place: Place,
    source: Source,
    queue: QueueId,
    class: u8,
    credit: Credit,
    tag: u16,
    sequence: u16,
    length: u32,
}

enum Place {
    /// Behind its header.
    Buffer(PoolBuffer),
    Heap(Box<[u64]>),
}

impl Arrival {
    #[inline]
    fn message(&self) -> Incoming<'_> {
        let start = match &self.place {
            Place::Buffer(buffer) => (buffer.address + HEADER_BYTES) as *const u8,
            Place::Heap(words) => words.as_ptr().cast(),
        };
        // SAFETY: the device wrote `length` bytes before it completed the receive. The buffer is posted again only
        // once the arrival is gone, and is mapped as long as the inbox lives.
        let bytes = unsafe { std::slice::from_raw_parts(start, self.length as usize) };
        Incoming { source: self.source.peer as usize, lane: Lane::at(self.source.lane.into()), tag: self.tag, bytes }
    }
}

impl Inbox {
    pub fn new(shared: &Arc<Shared>) -> Result<Inbox> {
        let resources = &shared.resources;
        let state = InboxState {
            lender: Lender::new(shared.directory.size(), resources.credit_budget, resources.largest_window),
            receives: Receives::new(resources),
            arrivals: Default::default(),
            early: Vec::new(),
            early_since: None,
            small_in_place: 0,
            registering: 0,
        };
        let (has_arrivals, has_notices, outgoing, batches) = Default::default();
        let inbox = Inbox {
            state: Mutex::new(state).into(),
            has_arrivals,
            has_notices,
            outgoing,
            batches,
            shared: shared.clone(),
        };
        // An XRC sender does not announce itself to its target.
        if resources.uses_xrc() {
            inbox.refill(&mut inbox.state.lock())?;
        }
        Ok(inbox)
    }

    /// Takes a batch of completions from each rail.
    #[inline]
    pub fn poll(&self, lanes: &Lanes) -> Result<Polled> {
        let Some(mut state) = self.state.try_lock() else { return Ok(Polled::Contended) };
        let mut count = 0;
        for rail in 0..self.shared.resources.rails.len() {
            count += self.take_completions(&mut state, rail, lanes)?;
        }
        if count == 0 {
            return Ok(Polled::Idle);
        }
        self.refill(&mut state).map(|()| Polled::Progress)
    }

    #[inline]
    fn take_completions(&self, state: &mut InboxState, rail: usize, lanes: &Lanes) -> Result<usize> {
        let mut room = [MaybeUninit::uninit(); COMPLETION_BATCH];
        let completions = self.shared.resources.rails[rail].arrivals.poll(&mut room);
        let completions = completions.map_err(|cause| self.shared.call_failed(rail, None, cause))?;
        completions.iter().try_for_each(|completion| self.take(state, completion, lanes))?;
        Ok(completions.len())
    }

    fn take(&self, state: &mut InboxState, completion: &abi::Wc, lanes: &Lanes) -> Result<()> {
        let Some((queue, buffer)) = state.receives.completed(completion.wr_id) else { return Ok(()) };
        let length = completion.byte_len.min(state.receives.pool.size as u32).checked_sub(HEADER_BYTES as u32);
        let Some(length) = length.filter(|_| completion.status == abi::IBV_WC_SUCCESS) else {
            state.receives.pool.give(buffer);
            return Ok(());
        };
        // SAFETY: the device has written the header, at the start of an aligned buffer.
        let Header { distance, lane, class, content } =
            Header::unpack(unsafe { (buffer.address as *const u64).read() });
        let (rank, size) = (self.shared.directory.rank, self.shared.directory.size());
        let peer = if distance as usize <= rank { rank } else { rank + size } - distance as usize;
        let (source, grant) = (Source { peer: peer as u32, lane }, Grant::unpack(u32::from_be(completion.imm_data)));
        if let Some(lane) = lanes.get(Lane::at(grant.lane.into())).filter(|_| !grant.is_empty()) {
            lane.published.credits[peer].add(grant);
        }
        match content {
            Content::Message { tag, sequence, credit } => {
                let mut arrival = Arrival {
                    place: Place::Buffer(buffer),
                    source,
                    queue,
                    class: class as u8,
                    credit,
                    tag,
                    sequence,
                    length,
                };
                let is_small = credit == Credit::Small;
                if (is_small && state.small_in_place == MOST_SMALL_IN_PLACE) || state.receives.is_starved {
                    let mut words = vec![0; (length as usize).div_ceil(8)].into_boxed_slice();
                    bytemuck::cast_slice_mut(&mut words)[..length as usize].copy_from_slice(arrival.message().bytes);
                    arrival.place = Place::Heap(words);
                    state.receives.pool.give(buffer);
                } else {
                    state.small_in_place += u32::from(is_small);
                }
                return self.put_in_order(state, arrival);
            }
            Content::Grant => {}
            Content::Ask => state.lender.asked(source, class),
            Content::Return(count) => state.lender.returned(source, class, count),
            Content::Recall => {
                let count =
                    lanes.get(Lane::at(lane.into())).map_or(0, |lane| lane.published.credits[peer].give_back(class));
                state.lender.notices.push_back(Notice { about: source, class, content: Content::Return(count) });
            }
        }
        state.receives.pool.give(buffer);
        Ok(())
    }

    #[inline]
    fn put_in_order(&self, state: &mut InboxState, mut arrival: Arrival) -> Result<()> {
        let source = arrival.source;
        match state.lender.gap(source, arrival.sequence) {
            0 => {}
            gap if gap < SEQUENCES / 2 => {
                state.early.push(arrival);
                return Ok(());
            }
            _ => return Err(self.misreported(source, "came twice")),
        }
        loop {
            let (class, next) = (usize::from(arrival.class), (arrival.sequence + 1) % SEQUENCES);
            state.lender.arrived(source, class, arrival.credit);
            state.arrivals[class].push_back(arrival);
            self.has_arrivals[class].store(true, Ordering::Relaxed);
            let Some(index) = state.early.iter().position(|early| (early.source, early.sequence) == (source, next))
            else {
                return Ok(());
            };
            (arrival, state.early_since) = (state.early.swap_remove(index), None);
        }
    }

    #[cold]
    fn misreported(&self, source: Source, what: &str) -> Error {
        let [from, to] =
            [source.peer as usize, self.shared.directory.rank].map(|rank| self.shared.directory.name(rank));
        Error::new(ErrorCode::IbvFailed, format!("a message from {from} to {to} {what}"))
            .evidence("the device did not report truly how far a connection had come when it failed")
            .fix("look for the driver's messages in `dmesg` on both hosts")
    }

    /// Posts a receive for every credit that is out, before any new one is granted. Registering lets go of the lock.
    fn refill(&self, state: &mut MutexGuard<'_, InboxState>) -> Result<()> {
        loop {
            let InboxState { receives, lender, .. } = &mut **state;
            let is_short = receives.refill(lender).map_err(|cause| self.shared.call_failed(0, None, cause))?;
            if !is_short || receives.is_starved {
                break;
            }
            let has_none = receives.has_empty_queue();
            state.registering += 1;
            let chunk = MutexGuard::unlocked(state, || self.shared.resources.new_chunk(None));
            state.registering -= 1;
            match chunk {
                Ok(chunk) => state.receives.pool.add(chunk),
                Err(error) if has_none => return Err(error),
                Err(_) => state.receives.is_starved = true,
            }
        }
        if !state.lender.notices.is_empty() {
            self.has_notices.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The credits that go with a message to `peer`. It does not wait for the lock.
    #[inline]
    pub fn grant_to(&self, peer: usize) -> Grant {
        let state = self.state.try_lock().filter(|state| state.registering == 0);
        state.map_or_else(Grant::default, |mut state| state.lender.grant_to(peer))
    }

    /// The credits that go with a notice, unless it has to wait for their receives.
    pub fn grant_for(&self, notice: Notice) -> Option<Grant> {
        Some(self.state.lock()).filter(|state| state.registering == 0).map(|mut state| state.lender.grant_for(notice))
    }

    /// Sends the notices that there is room for. The rest wait for a completion or a connection, and so for a poll.
    #[inline]
    pub fn send_notices(&self, lanes: &Lanes) -> Result<Polled> {
        if self.has_notices.load(Ordering::Relaxed) { self.send_each_notice(lanes) } else { Ok(Polled::Idle) }
    }

    /// Each goes on the lane that it is about, as a reply would, so that no other lane's traffic delays it.
    #[inline(never)]
    fn send_each_notice(&self, lanes: &Lanes) -> Result<Polled> {
        let Some(mut notices) = self.outgoing.try_lock() else { return Ok(Polled::Contended) };
        notices.append(&mut self.state.lock().lender.notices);
        let mut polled = Polled::Idle;
        for _ in 0..notices.len() {
            let Some(notice) = notices.pop_front() else { break };
            let lane = lanes.get_or_make(Lane::at(notice.about.lane.into()));
            match lane.state.try_lock().map(|mut state| state.try_send_notice(notice, self)).transpose()? {
                Some(true) => continue,
                // No thread may be on that lane.
                Some(false) => polled = polled.max(lane.poll()?),
                None => polled = polled.max(Polled::Contended),
            }
            notices.push_back(notice);
        }
        let state = self.state.lock();
        self.has_notices.store(!notices.is_empty() || !state.lender.notices.is_empty(), Ordering::Relaxed);
        Ok(if state.lender.notices.is_empty() && state.registering == 0 {
            polled
        } else {
            polled.max(Polled::Contended)
        })
    }

    /// As `Conduit::receive`. A failure is kept for the next poll.
    #[inline]
    pub fn deliver(&self, class: Class, deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled {
        let class = class as usize;
        if !self.has_arrivals[class].load(Ordering::Acquire) {
            return if self.batches[class].is_locked() { Polled::Contended } else { Polled::Idle };
        }
        let Some(mut batch) = self.batches[class].try_lock() else { return Polled::Contended };
        let mut state = self.state.lock();
        let queue = &mut state.arrivals[class];
        batch.extend(queue.drain(..queue.len().min(DELIVERY_BATCH)));
        self.has_arrivals[class].store(!queue.is_empty(), Ordering::Release);
        if batch.is_empty() {
            return Polled::Idle;
        }
        MutexGuard::unlocked(&mut state, || batch.iter().for_each(|arrival| deliver(arrival.message())));
        for Arrival { place, source, queue, credit, .. } in batch.drain(..) {
            if let Place::Buffer(buffer) = place {
                state.receives.pool.give(buffer);
                state.small_in_place -= u32::from(credit == Credit::Small);
            }
            state.receives.touch(queue);
            state.lender.delivered(source, class, credit);
        }
        if let Err(error) = self.refill(&mut state) {
            self.shared.fail(error);
        }
        Polled::Progress
    }

    /// Gives receives to a new connection: in the rail's shared queue, or else in the queue of `own`.
    pub fn attach(&self, own: Option<(Arc<QueuePair>, usize, Source)>) -> Result<Option<QueueId>> {
        let mut state = self.state.lock();
        let queue = state.receives.attach(own);
        self.refill(&mut state).map(|()| queue)
    }

    /// Takes in what a connection that has been stopped has left, since destroying it may discard that.
    pub fn detach(&self, rail: usize, queue: Option<QueueId>, lanes: &Lanes) -> Result<()> {
        let mut state = self.state.lock();
        // More may keep coming from other connections, but what counts was in the queue at the start.
        for _ in 0..=self.shared.resources.rails[rail].arrival_entries as usize / COMPLETION_BATCH {
            if self.take_completions(&mut state, rail, lanes)? == 0 {
                break;
            }
        }
        state.receives.detach(queue);
        self.refill(&mut state)
    }

    pub fn allow_for_lost_receive(&self, rail: usize) {
        self.state.lock().receives.allow_for_lost_receive(rail);
    }

    /// The timed work. It says whether there is more to come.
    pub fn sweep(&self) -> Result<bool> {
        let mut state = self.state.lock();
        state.lender.sweep();
        if let Some(source) = state.early.first().map(|arrival| arrival.source)
            && state.early_since.get_or_insert_with(Moment::now).elapsed() > GAP_PATIENCE
        {
            return Err(self.misreported(source, "was lost"));
        }
        self.refill(&mut state).map(|()| state.lender.is_short())
    }

    /// Lets go of the connections' own queues, and of what has not been delivered.
    pub fn halt(&self) {
        let mut state = self.state.lock();
        state.receives.detach_all();
        state.arrivals.iter_mut().for_each(VecDeque::clear);
    }
}
