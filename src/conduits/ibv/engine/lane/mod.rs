//! A lane: the sending side of the conduit for one thread or a few, with its own lock, connections and completions.

mod all;
mod atomics;
pub mod connection;
mod messages;
pub mod request;
pub mod send_queue;
mod stream;
mod transfers;

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

pub use self::all::Lanes;
use self::connection::{Connection, FailedRequest, Status};
use self::request::{Held, Operation, Request};
use self::send_queue::{BATCH, RequestId};
use self::stream::Stream;
use super::directory::Path;
use super::inbox::COMPLETION_BATCH;
use super::inbox::credits::HeldCredits;
use super::pool::Pool;
use super::resources::Resources;
use super::shared::{ConnectionId, Shared, Task};
use crate::base::copy::copy;
use crate::base::error::Result;
use crate::base::refusal::Refusal;
use crate::base::settings::ibv::MAX_INLINE;
use crate::conduits::conduit::{self, Polled};
use crate::conduits::counts::StreamCounts;
use crate::conduits::ibv::verbs::{CompletionQueue, Region, abi};
use crate::conduits::refusals::Refusals;

#[repr(align(128))]
pub struct SendLane {
    pub state: Mutex<LaneState>,
    pub published: Arc<CachePadded<Published>>,
}

/// What is written under the lane's lock and read without it.
pub struct Published {
    pub streams: StreamCounts,
    /// By peer. The inbox adds to them.
    pub credits: Box<[HeldCredits]>,
    pub refusals: Refusals,
    /// It may have requests.
    pub is_busy: AtomicBool,
    pub needs_push: AtomicBool,
}

/// Fields drop in order: first the queue pairs, then the memory that they use.
pub struct LaneState {
    pub connections: Vec<Connection>,
    /// By peer.
    streams: Vec<Option<Box<Stream>>>,
    /// How many more requests it may keep, so that no completion queue can overflow.
    room: usize,
    /// How many of its requests are only fences.
    fences: usize,
    /// How many are atomics, which a later put could overtake.
    pub atomics: usize,
    by_path: HashMap<Path, usize>,
    /// One for each rail that it has used.
    pub completions: Vec<(usize, Arc<CompletionQueue>)>,
    /// The connections that have a batch to send.
    pending: Vec<usize>,
    /// The connections that may have a message without a fence behind it.
    unfenced: Vec<usize>,
    /// The peers that may have transfers outstanding.
    outstanding: Vec<u32>,
    bounce: Pool,
    #[allow(clippy::vec_box, reason = "each moves into a request, which has to stay small")]
    spare_inline: Vec<Box<[u8; MAX_INLINE]>>,
    /// Registrations to end once the lock is free.
    pub spent: Vec<Region>,
    /// How many more pieces to bounce before trying again to register a transfer's memory.
    registration_pause: u32,
    pub counts: Counts,
    index: u8,
    published: Arc<CachePadded<Published>>,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub notices: u64,
    pub bounced: u64,
    pub zero_copy: u64,
    pub registered: u64,
    pub paged: u64,
    pub stripes: u64,
    pub atomics: u64,
}

impl SendLane {
    /// It makes no system call, and so has no bounce buffers until it is equipped.
    fn new(index: u8, shared: &Arc<Shared>) -> SendLane {
        let (resources, size) = (&shared.resources, shared.directory.size());
        let published = Arc::new(CachePadded::new(Published {
            streams: StreamCounts::new(size),
            credits: bytemuck::zeroed_slice_box(size),
            refusals: Refusals::default(),
            is_busy: false.into(),
            needs_push: false.into(),
        }));
        let state = LaneState {
            connections: Vec::new(),
            streams: bytemuck::zeroed_vec(size),
            room: resources.lane_requests,
            fences: 0,
            atomics: 0,
            by_path: HashMap::new(),
            completions: Vec::new(),
            pending: Vec::new(),
            unfenced: Vec::new(),
            outstanding: Vec::new(),
            bounce: Pool::new(resources.buffer_size()),
            spare_inline: (0..BATCH).map(|_| Box::new([0; MAX_INLINE])).collect(),
            spent: Vec::new(),
            registration_pause: 0,
            counts: Counts::default(),
            index,
            published: published.clone(),
            shared: shared.clone(),
        };
        SendLane { state: Mutex::new(state), published }
    }

    /// Registers its bounce buffers.
    pub fn equip(&self, resources: &Resources) -> Result<()> {
        let mut wanted = resources.bounce_buffers(self.state.lock().index);
        while wanted > 0 {
            let chunk = resources.new_chunk(Some(wanted))?;
            wanted -= chunk.buffers;
            self.state.lock().bounce.add(chunk);
        }
        Ok(())
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.published.is_busy.load(Ordering::Acquire)
    }

    /// Takes completions, and sends what was held back.
    #[inline]
    pub fn poll(&self) -> Result<Polled> {
        if !self.is_busy() {
            return Ok(Polled::Idle);
        }
        let Some(mut state) = self.state.try_lock() else { return Ok(Polled::Contended) };
        let count = state.take_completions()?;
        state.push()?;
        if state.room == state.shared.resources.lane_requests {
            self.published.is_busy.store(false, Ordering::Release);
        }
        LaneState::unlock(state);
        Ok(if count > 0 { Polled::Progress } else { Polled::Idle })
    }

    #[inline]
    pub fn push(&self) -> Result<()> {
        if self.published.needs_push.load(Ordering::Relaxed) { self.state.lock().push() } else { Ok(()) }
    }
}

/// Choosing a connection.
impl LaneState {
    #[inline]
    pub fn stream(&mut self, peer: usize) -> &mut Stream {
        self.streams[peer].get_or_insert_default()
    }

    pub fn find_stream(&self, peer: usize) -> Option<&Stream> {
        self.streams.get(peer)?.as_deref()
    }

    pub fn connection_on(&mut self, path: Path) -> usize {
        *self.by_path.entry(path).or_insert_with(|| {
            self.connections.push(Connection::new(self.connections.len(), path));
            // So that a put which joins a batch allocates nothing.
            self.pending.reserve(self.connections.len());
            self.connections.len() - 1
        })
    }

    /// The connection for a stream's next request, if there is room for one.
    #[inline]
    fn room_for(&mut self, peer: usize) -> Option<usize> {
        let index = self.stream(peer).connection.unwrap_or_else(|| {
            let needs_home = self.stream(peer).needs_home;
            self.route(peer, self.shared.choose_path(self.index, peer, needs_home, 0))
        });
        self.has_room_on(index).then_some(index)
    }

    #[inline]
    pub fn has_room_on(&self, connection: usize) -> bool {
        self.room > 0 && self.connections[connection].has_room(self.shared.resources.sizes.sends as usize)
    }

    /// Gives a stream the connection on `path`.
    #[cold]
    pub fn route(&mut self, peer: usize, path: Path) -> usize {
        let (index, far_end) = (self.connection_on(path), self.shared.far_end(peer, path));
        let stream = self.stream(peer);
        (stream.connection, stream.most_alone, stream.far_end) = (Some(index), 0, far_end);
        index
    }

    /// Makes the streams that can change their connection choose again.
    pub fn reroute_idle_streams(&mut self) {
        for stream in self.streams.iter_mut().flatten().filter(|stream| stream.ordered == 0) {
            stream.needs_home = false;
            stream.forget_connection();
        }
    }
}

/// Issuing requests.
impl LaneState {
    /// Counts a new request, and gives a transfer its number.
    #[inline(always)]
    fn admit(&mut self, request: &mut Request) {
        let peer = request.peer as usize;
        self.room -= 1;
        self.published.is_busy.store(true, Ordering::Relaxed);
        match request.operation {
            Operation::Fence => self.fences += 1,
            Operation::Send(_) => self.stream(peer).ordered += 1,
            operation => {
                let stream = self.streams[peer].get_or_insert_default();
                stream.issued += 1;
                self.atomics += usize::from(matches!(operation, Operation::Atomic(_)));
                stream.ordered += u32::from(!request.is_stripe);
                stream.put_stripes += u32::from(request.is_stripe && matches!(operation, Operation::Put));
                request.sequence = stream.issued;
                self.published
                    .streams
                    .set(peer, conduit::Stream { issued: stream.issued, completed: stream.completed });
                if !std::mem::replace(&mut stream.is_listed, true) {
                    self.outstanding.push(peer as u32);
                }
            }
        }
    }

    /// Issues a request that is addressed for a connection with room, and gives its number in its stream. Unless it is
    /// `urgent`, it may wait for a push.
    #[inline]
    pub fn issue(&mut self, index: usize, mut request: Request, urgent: bool) -> Result<u64> {
        self.admit(&mut request);
        let (sequence, connection) = (request.sequence, &mut self.connections[index]);
        connection.push(request);
        if connection.status == Status::Closed {
            connection.status = Status::Opening;
            self.shared.tasks.add(Task::Open(ConnectionId { lane: self.index, index: index as u32 }));
        } else if urgent || connection.posted == 0 || connection.unposted >= BATCH {
            self.flush(index)?;
        } else {
            self.mark_pending(index);
        }
        Ok(sequence)
    }

    /// What finds no room is posted after the next completion.
    #[inline]
    pub fn flush(&mut self, index: usize) -> Result<()> {
        let connection = &mut self.connections[index];
        let Path { rail, responder, .. } = connection.path;
        connection.flush().map_err(|cause| self.shared.call_failed(rail.into(), Some(responder as usize), cause))
    }

    #[inline]
    fn mark_pending(&mut self, index: usize) {
        if !std::mem::replace(&mut self.connections[index].is_pending, true) {
            self.pending.push(index);
            self.published.needs_push.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    fn push(&mut self) -> Result<()> {
        while let Some(index) = self.pending.pop() {
            self.published.needs_push.store(false, Ordering::Relaxed);
            self.connections[index].is_pending = false;
            self.flush(index)?;
        }
        Ok(())
    }

    /// Memory in which an inline request keeps its bytes, since it may have to be posted later, or again.
    #[inline(always)]
    fn inline_memory(&mut self) -> (usize, Held) {
        let mut bytes = self.spare_inline.pop().unwrap_or_else(|| Box::new([0; MAX_INLINE]));
        (bytes.as_mut_ptr() as usize, Held::Inline(bytes))
    }
}

/// Completing requests.
impl LaneState {
    /// Takes a batch from each rail, and says how many that were.
    #[inline]
    pub fn take_completions(&mut self) -> Result<usize> {
        let (mut room, mut count) = ([MaybeUninit::uninit(); COMPLETION_BATCH], 0);
        for index in 0..self.completions.len() {
            let (rail, queue) = &self.completions[index];
            let completions = queue.poll(&mut room).map_err(|cause| self.shared.call_failed(*rail, None, cause))?;
            completions.iter().for_each(|completion| self.complete(completion));
            count += completions.len();
        }
        Ok(count)
    }

    #[inline]
    fn complete(&mut self, completion: &abi::Wc) {
        let id = RequestId(completion.wr_id);
        let (index, name) = (id.connection(), ConnectionId { lane: self.index, index: id.connection() as u32 });
        let connection = &mut self.connections[index];
        let Some(position) = connection.position(id).filter(|_| connection.failure.is_none()) else { return };
        if completion.status != abi::IBV_WC_SUCCESS {
            let (position, vendor_error) = (position + usize::from(id.is_fence()), completion.vendor_err);
            connection.failure = Some(FailedRequest { position, status: completion.status, vendor_error });
            connection.stop(Status::Failed);
            return self.shared.tasks.add(Task::Failed(name));
        }
        for _ in 0..=position {
            self.connections[index].retire().into_iter().for_each(|request| self.finish(request, None));
        }
        let connection = &mut self.connections[index];
        if connection.has_unfenced_message && !std::mem::replace(&mut connection.is_listed_unfenced, true) {
            self.unfenced.push(index);
        }
        if connection.status == Status::Closing && connection.posted == 0 {
            self.shared.tasks.add(Task::Drained(name));
        } else if connection.unposted > 0 {
            self.mark_pending(index);
        }
    }

    /// Ends a request that no connection has any more, and gives back what it held.
    #[inline]
    pub fn finish(&mut self, request: Request, refusal: Option<Refusal>) {
        match request.held {
            Held::Nothing => {}
            Held::Inline(bytes) => self.spare_inline.push(bytes),
            Held::Bounce(index) => self.bounce.give(self.bounce.buffer(index)),
            Held::Landing(index, target) => {
                let buffer = self.bounce.buffer(index);
                if refusal.is_none() {
                    // SAFETY: the caller keeps the target writable until the operation is reported complete.
                    unsafe { copy(target as *mut u8, buffer.address as *const u8, request.length as usize) };
                }
                self.bounce.give(buffer);
            }
            Held::Registration(region) => self.spent.push(*region),
        }
        self.room += 1;
        self.atomics -= usize::from(matches!(request.operation, Operation::Atomic(_)));
        if matches!(request.operation, Operation::Fence) {
            self.fences -= 1;
            return;
        }
        let (peer, published) = (request.peer as usize, &self.published);
        let stream = self.streams[peer].get_or_insert_default();
        stream.progress = stream.progress.wrapping_add(1);
        stream.ordered -= u32::from(!request.is_stripe);
        stream.put_stripes -= u32::from(request.is_stripe && matches!(request.operation, Operation::Put));
        if request.sequence != 0 {
            stream.complete(peer, request.sequence, refusal, &published.refusals);
            published.streams.set(peer, conduit::Stream { issued: stream.issued, completed: stream.completed });
        }
    }

    /// Lets go of the lock, and then ends the registrations of the requests that have completed.
    #[inline]
    pub fn unlock(mut state: MutexGuard<'_, LaneState>) {
        if !state.spent.is_empty() {
            let _spent = std::mem::take(&mut state.spent);
            drop(state);
        }
    }

    /// Every peer with transfers outstanding, and the last number issued.
    pub fn outstanding(&mut self) -> Vec<(usize, u64)> {
        let mut found = Vec::new();
        self.outstanding.retain(|&peer| {
            let stream = self.streams[peer as usize].get_or_insert_default();
            stream.is_listed = stream.completed < stream.issued;
            found.extend(stream.is_listed.then_some((peer as usize, stream.issued)));
            stream.is_listed
        });
        found
    }

    /// Whether every message is in its target's memory. It sends the fences that are needed to know that.
    pub fn is_drained(&mut self) -> Result<bool> {
        if self.room + self.fences < self.shared.resources.lane_requests {
            return Ok(false);
        }
        for index in std::mem::take(&mut self.unfenced) {
            let connection = &mut self.connections[index];
            let responder = connection.path.responder as usize;
            connection.is_listed_unfenced =
                connection.has_unfenced_message && self.shared.directory.group_of(responder).fences_messages;
            self.unfenced.extend(connection.is_listed_unfenced.then_some(index));
            // A connection that is being closed needs none, since its responder stops the queue pair.
            if connection.is_listed_unfenced
                && connection.status == Status::Open
                && connection.requests.is_empty()
                && self.room > 0
            {
                self.issue(index, Request::new(Operation::Fence, responder), true)?;
            }
        }
        Ok(self.unfenced.is_empty())
    }
}
