//! One lane's requests for one path, from their issue to their completion. It outlasts any one queue pair.
//!
//! A request goes at once if the connection is idle. Behind one that is in flight, requests gather into a batch, which
//! goes when it is full or at the next poll; the completion that is on its way makes sure of that poll.

use std::collections::VecDeque;

use super::request::{Operation, Request};
use super::send_queue::{BATCH, RequestId, SendQueue};
use crate::conduits::ibv::engine::directory::Path;
use crate::conduits::ibv::verbs::CallResult;

/// A batch gives one completion, and ends at this many bytes, so that a slow connection still shows that it lives.
const BATCH_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It has no queue pair, and the connector does not know of it.
    Closed,
    /// It keeps requests for the queue pair that it will get.
    Opening,
    Open,
    /// It gives up its queue pair once what is posted has completed, and keeps new requests for the next.
    Closing,
    /// It has failed, and takes no request until the connector has found out what became of those that it has.
    Failed,
}

/// The first work request that ended in error.
#[derive(Clone, Copy)]
pub struct FailedRequest {
    /// How many of the connection's requests came before it.
    pub position: usize,
    pub status: u32,
    pub vendor_error: u32,
}

pub struct Connection {
    pub path: Path,
    pub status: Status,
    /// Declared before the requests, so that the device stops before anything held is released.
    pub queue: Option<Box<SendQueue>>,
    /// Oldest first.
    pub requests: VecDeque<Request>,
    /// How many of those are with the device, and how many are not.
    pub posted: usize,
    pub unposted: usize,
    /// The next request to be posted. The numbers go on from one queue pair to the next.
    pub next: RequestId,
    /// The work requests that the queue pair has room for; none unless it is open.
    pub room: u32,
    /// In all its requests.
    pub bytes: u64,
    /// How many requests have ever completed.
    pub completed: u64,
    pub failure: Option<FailedRequest>,
    /// A message has been acknowledged, and no fence has followed it.
    pub has_unfenced_message: bool,
    /// Whether it is in its lane's lists.
    pub is_pending: bool,
    pub is_listed_unfenced: bool,
}

impl Connection {
    pub fn new(index: usize, path: Path) -> Connection {
        Connection {
            path,
            status: Status::Closed,
            queue: None,
            requests: VecDeque::new(),
            posted: 0,
            unposted: 0,
            next: RequestId::new(index, 0),
            room: 0,
            bytes: 0,
            completed: 0,
            failure: None,
            has_unfenced_message: false,
            is_pending: false,
            is_listed_unfenced: false,
        }
    }

    /// `depth` is the most requests that an open connection keeps.
    #[inline]
    pub fn has_room(&self, depth: usize) -> bool {
        match self.status {
            Status::Open => self.requests.len() < depth,
            Status::Failed => false,
            // A peer that is slow to answer must not tie up the whole lane.
            _ => self.requests.len() < depth.min(BATCH),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, request: Request) {
        self.bytes += u64::from(request.length);
        self.unposted += 1;
        self.requests.push_back(request);
    }

    #[inline(always)]
    pub fn note_posted(&mut self, requests: usize, work_requests: u32) {
        self.next = RequestId::new(self.next.connection(), self.next.number().wrapping_add(requests as u32));
        (self.posted, self.unposted) = (self.posted + requests, self.unposted - requests);
        self.room -= work_requests;
    }

    /// Posts as many of the waiting requests as there is room for.
    #[inline]
    pub fn flush(&mut self) -> CallResult<()> {
        while self.unposted > 0
            && self.room >= 2
            && let Some(queue) = &mut self.queue
        {
            let mut count = self.unposted.min(BATCH).min(self.room as usize - 1);
            if self.bytes > BATCH_BYTES {
                let mut bytes = 0;
                let fills_batch = |request: &Request| {
                    bytes += u64::from(request.length);
                    bytes >= BATCH_BYTES
                };
                count = self.requests.range(self.posted..).take(count).position(fills_batch).map_or(count, |at| at + 1);
            }
            // SAFETY: a request's memory is valid as long as the request lives, which is longer than the queue pair runs.
            let used = unsafe { queue.post(self.next, self.requests.range_mut(self.posted..self.posted + count)) }?;
            self.note_posted(count, used);
        }
        Ok(())
    }

    /// A posted request's place in `requests`. There is none for one of an earlier queue pair.
    #[inline]
    pub fn position(&self, id: RequestId) -> Option<usize> {
        self.posted.checked_sub(self.next.number().wrapping_sub(id.number()) as usize).filter(|&at| at < self.posted)
    }

    /// Takes the oldest request, which is posted and has completed.
    #[inline]
    pub fn retire(&mut self) -> Option<Request> {
        let (queue, request) = (self.queue.as_mut()?, self.requests.pop_front()?);
        let fence = u32::from(request.is_fenced);
        queue.next_packet = queue.next_packet.wrapping_add(request.packets(queue.mtu) + fence);
        if self.status == Status::Open {
            self.room += fence + u32::from(!matches!(request.operation, Operation::Fence));
        }
        self.has_unfenced_message =
            !request.is_fenced && (self.has_unfenced_message || matches!(request.operation, Operation::Send(_)));
        (self.posted, self.completed) = (self.posted - 1, self.completed + 1);
        self.bytes -= u64::from(request.length);
        Some(request)
    }

    /// Posts no more on this queue pair.
    pub fn stop(&mut self, status: Status) {
        (self.status, self.room) = (status, 0);
    }

    /// Takes every request, and says how many of them were posted.
    pub fn take_requests(&mut self) -> (VecDeque<Request>, usize) {
        (self.unposted, self.bytes) = (0, 0);
        (std::mem::take(&mut self.requests), std::mem::take(&mut self.posted))
    }
}
