//! The receives that are posted: to each rail's shared queue or, on a rail without one, to each connection's own.
//!
//! There is one for every full credit that is out, and some slack for small messages and notices. The slack is bounded,
//! so in a large job a burst from many new senders can find the receiver not ready. The device then tries again.

use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use super::credits::{Lender, Source};
use crate::conduits::ibv::engine::pool::{Pool, PoolBuffer};
use crate::conduits::ibv::engine::resources::{MOST_SLACK, Resources};
use crate::conduits::ibv::verbs::{CallResult, QueuePair, SharedQueue, abi};

/// What one source can send without a full credit: for each class a small message, and three notices.
pub const SLACK_EACH: u32 = 12;

const POST_BATCH: usize = 16;

/// A rail's index for its shared queue, and a higher number, never used twice, for a connection's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueId(u32);

pub struct Receives {
    /// By rail.
    shared: Vec<Option<RailQueue>>,
    own: HashMap<QueueId, OwnQueue>,
    /// The own queues that may lack receives.
    touched: Vec<QueueId>,
    next_id: u32,
    own_capacity: u32,
    /// The connections that use the shared queues.
    connections: u32,
    /// No more memory could be registered, so messages are copied out of their buffers.
    pub is_starved: bool,
    pub pool: Pool,
}

struct RailQueue {
    queue: Arc<SharedQueue>,
    capacity: u32,
    posted: u32,
    /// How many of those may no longer be in the queue.
    perhaps_lost: u32,
    /// A rail that only stands by needs no receives for full credits.
    has_had_traffic: bool,
}

struct OwnQueue {
    pair: Arc<QueuePair>,
    rail: usize,
    source: Source,
    /// Oldest first.
    posted: VecDeque<PoolBuffer>,
}

impl Receives {
    pub fn new(resources: &Resources) -> Receives {
        let queue =
            |(queue, capacity)| RailQueue { queue, capacity, posted: 0, perhaps_lost: 0, has_had_traffic: false };
        Receives {
            shared: resources.rails.iter().map(|rail| rail.shared.clone().map(queue)).collect(),
            own: HashMap::new(),
            touched: Vec::new(),
            next_id: resources.rails.len() as u32,
            own_capacity: resources.sizes.receives,
            connections: 0,
            is_starved: false,
            pool: Pool::new(resources.buffer_size()),
        }
    }

    pub fn attach(&mut self, own: Option<(Arc<QueuePair>, usize, Source)>) -> Option<QueueId> {
        (self.connections, self.is_starved) = (self.connections + u32::from(own.is_none()), false);
        let ((pair, rail, source), id) = (own?, QueueId(self.next_id));
        self.next_id += 1;
        self.own.insert(id, OwnQueue { pair, rail, source, posted: VecDeque::new() });
        self.touched.push(id);
        Some(id)
    }

    /// The connection has been stopped.
    pub fn detach(&mut self, queue: Option<QueueId>) {
        self.connections -= u32::from(queue.is_none());
        let posted = queue.and_then(|queue| self.own.remove(&queue)).into_iter().flat_map(|queue| queue.posted);
        posted.for_each(|buffer| self.pool.give(buffer));
    }

    /// A connection has failed. If that cut a message off, Soft-RoCE never gives its receive back to a shared queue.
    pub fn allow_for_lost_receive(&mut self, rail: usize) {
        if let Some(queue) = &mut self.shared[rail] {
            queue.perhaps_lost = (queue.perhaps_lost + 1).min(queue.capacity);
        }
    }

    pub fn detach_all(&mut self) {
        self.own.clear();
    }

    /// The queue and buffer of a receive that has ended, unless its queue is gone.
    #[inline]
    pub fn completed(&mut self, request: u64) -> Option<(QueueId, PoolBuffer)> {
        let id = QueueId((request >> 32) as u32);
        if let Some(Some(queue)) = self.shared.get_mut(id.0 as usize) {
            (queue.posted, queue.has_had_traffic) = (queue.posted - 1, true);
            return Some((id, self.pool.buffer(request as u32)));
        }
        self.touch(id);
        Some((id, self.own.get_mut(&id)?.posted.pop_front()?))
    }

    /// Makes the next `refill` look at this queue.
    #[inline]
    pub fn touch(&mut self, queue: QueueId) {
        if queue.0 as usize >= self.shared.len() && self.touched.last() != Some(&queue) {
            self.touched.push(queue);
        }
    }

    pub fn has_empty_queue(&self) -> bool {
        self.shared.iter().flatten().any(|queue| queue.posted == 0)
            || self.own.values().any(|own| own.posted.is_empty())
    }

    /// Posts what is lacking, and says whether the pool was too small for that.
    pub fn refill(&mut self, lender: &mut Lender) -> CallResult<bool> {
        let slack = (SLACK_EACH * (lender.sources.max(self.connections) + 1)).min(MOST_SLACK);
        // A rail or connection that got none of a starved pool would never be ready.
        let unfilled = |count| if self.is_starved { 0 } else { count };
        let mut is_short = false;
        for (rail, queue) in
            self.shared.iter_mut().enumerate().filter_map(|(rail, queue)| Some((rail, queue.as_mut()?)))
        {
            let wanted = slack + queue.perhaps_lost + unfilled(if queue.has_had_traffic { lender.unfilled } else { 0 });
            let lacking = wanted.min(queue.capacity).saturating_sub(queue.posted);
            // SAFETY: `post` gives a whole list, and the pool's memory outlasts every queue.
            let send = |first| unsafe { queue.queue.post_receive(first) };
            let count = post(&mut self.pool, QueueId(rail as u32), rail, lacking, send, drop)?;
            queue.posted += count;
            is_short |= count < lacking;
        }
        while let Some(&id) = self.touched.last() {
            if let Some(OwnQueue { pair, rail, source, posted }) = self.own.get_mut(&id) {
                let wanted = if self.is_starved { 1 } else { SLACK_EACH + lender.unfilled_by(*source) };
                let lacking = wanted.min(self.own_capacity).saturating_sub(posted.len() as u32);
                // SAFETY: as above, and the pair has a queue of its own.
                let send = |first| unsafe { pair.post_receive(first) };
                if post(&mut self.pool, id, *rail, lacking, send, |buffer| posted.push_back(buffer))? < lacking {
                    return Ok(true);
                }
            }
            self.touched.pop();
        }
        Ok(is_short)
    }
}

/// Posts up to `count` of the pool's buffers, several to a call, and says how many it had.
#[inline]
fn post(
    pool: &mut Pool,
    queue: QueueId,
    rail: usize,
    count: u32,
    send: impl Fn(*mut abi::RecvWr) -> CallResult<()>,
    mut note: impl FnMut(PoolBuffer),
) -> CallResult<u32> {
    let mut posted = 0;
    while posted < count && !pool.is_empty() {
        let mut list = [MaybeUninit::<(abi::RecvWr, abi::Sge)>::uninit(); POST_BATCH];
        let (mut first, mut last) = (null_mut(), null_mut::<abi::RecvWr>());
        for entry in list.iter_mut().take((count - posted) as usize) {
            let Some(buffer) = pool.take() else { break };
            let piece =
                abi::Sge { addr: buffer.address as u64, length: pool.size as u32, lkey: pool.keys(buffer)[rail] };
            let (request, piece) = entry.write((abi::RecvWr::default(), piece));
            let wr_id = u64::from(queue.0) << 32 | u64::from(buffer.index);
            *request = abi::RecvWr { wr_id, next: null_mut(), sg_list: piece, num_sge: 1 };
            let request = &raw mut *request;
            // SAFETY: `last` is null, or the entry before this one.
            *unsafe { last.as_mut() }.map_or(&mut first, |last| &mut last.next) = request;
            (last, posted) = (request, posted + 1);
            note(buffer);
        }
        send(first)?;
    }
    Ok(posted)
}
