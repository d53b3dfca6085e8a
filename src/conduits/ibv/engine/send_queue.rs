//! The sending half of a queue pair: batches work requests, and frees what each holds when it completes.
//!
//! A request goes at once if the queue is idle. Behind one that is in flight, requests gather into a batch, which
//! goes in one call when it is full or at the next poll; the completion that is on its way makes sure of that poll.
//! Only the last request of a batch is signalled.

use std::collections::VecDeque;
use std::ptr::null_mut;

use super::pool::{Buffer, Pool};
use crate::base::copy::copy;
use crate::base::settings::ibv::MAX_INLINE;
use crate::conduits::ibv::verbs::{Outcome, QueuePair, Region, abi};

const BATCH: usize = 16;

/// The `wr_id` of a send request. The counters are kept to 16 bits, which is more than any queue's depth.
#[derive(Clone, Copy)]
pub struct Ticket(pub u64);

impl Ticket {
    /// Set in the `wr_id` of a receive, whose low bits are a buffer's index.
    pub const RECEIVE: u64 = 1 << 63;

    pub fn peer(self) -> usize {
        (self.0 >> 32) as usize
    }

    fn requests(self) -> u16 {
        self.0 as u16
    }

    fn transfers(self) -> u16 {
        (self.0 >> 16) as u16
    }
}

/// One work request.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub opcode: u32,
    pub local: usize,
    pub length: u32,
    /// `None` to send the bytes inline.
    pub key: Option<u32>,
    pub remote: u64,
    pub remote_key: u32,
    pub immediate: u32,
    /// An atomic's `compare_add` and `swap`.
    pub operands: [u64; 2],
}

impl Work {
    #[inline(always)]
    fn is_atomic(&self) -> bool {
        matches!(self.opcode, abi::IBV_WR_ATOMIC_FETCH_AND_ADD | abi::IBV_WR_ATOMIC_CMP_AND_SWP)
    }
}

/// What a request needs until it completes.
pub enum Hold {
    Bounce(Buffer),
    /// The buffer of a get or an atomic, and where its bytes belong.
    Landing {
        buffer: Buffer,
        target: usize,
        length: usize,
    },
    Registration(#[allow(dead_code, reason = "kept for its drop")] Region),
}

struct Slot {
    request: abi::SendWr,
    piece: abi::Sge,
    /// The bytes of an inline request that has to wait.
    bytes: [u8; MAX_INLINE],
}

pub struct SendQueue {
    // Declared first, so that the device stops before anything held is released.
    pub pair: QueuePair,
    /// The waiting requests, a slot for their fence, and one kept ready for `put_alone`.
    /// It is a raw allocation because the slots point into it.
    batch: *mut [Slot; BATCH + 2],
    waiting: usize,
    /// The count of requests issued, and of those complete.
    issued: u64,
    retired: u64,
    /// `issued` may grow until it reaches this. It is 0 until the peer is ready.
    limit: u64,
    depth: u64,
    /// The same two counts for puts, gets and atomics alone.
    pub transfers_issued: u64,
    pub transfers_retired: u64,
    holds: VecDeque<(u64, Hold)>,
    peer: u64,
    /// Where fences read to, if puts to this peer need them.
    fence_sink: Option<Buffer>,
    /// The fence for the latest put or atomic in the batch.
    fence: Option<Work>,
    /// The address of the peer's first segment, and the most that `put_alone` may put there.
    first_segment: u64,
    most_alone: usize,
}

// SAFETY: the queue owns its batch, and the pointers in it are followed only during a post.
unsafe impl Send for SendQueue {}

impl SendQueue {
    /// `depth` is at least 2.
    pub fn new(pair: QueuePair, peer: usize, depth: u32, fence_sink: Option<Buffer>) -> SendQueue {
        let slot = |_| Slot { request: Default::default(), piece: Default::default(), bytes: [0; MAX_INLINE] };
        let batch: *mut [Slot; BATCH + 2] = Box::into_raw(Box::new(std::array::from_fn(slot)));
        // SAFETY: the allocation is new, and the index is its last.
        unsafe {
            let alone = &raw mut (*batch)[BATCH + 1];
            let (sg_list, send_flags) = (&raw mut (*alone).piece, abi::IBV_SEND_INLINE | abi::IBV_SEND_SIGNALED);
            let opcode = abi::IBV_WR_RDMA_WRITE;
            (*alone).request = abi::SendWr { sg_list, num_sge: 1, opcode, send_flags, ..Default::default() };
        }
        SendQueue {
            pair,
            batch,
            waiting: 0,
            issued: 0,
            retired: 0,
            limit: 0,
            depth: u64::from(depth) - u64::from(fence_sink.is_some()),
            transfers_issued: 0,
            transfers_retired: 0,
            holds: VecDeque::new(),
            peer: (peer as u64) << 32,
            fence_sink,
            fence: None,
            first_segment: 0,
            most_alone: 0,
        }
    }

    /// Both ends are connected, so requests may go.
    pub fn open(&mut self) {
        self.limit = self.retired + self.depth;
    }

    /// The queue pair has failed, so nothing more may go.
    pub fn close(&mut self) {
        (self.limit, self.waiting, self.fence) = (0, 0, None);
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.issued < self.limit
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        self.waiting > 0
    }

    pub fn is_idle(&self) -> bool {
        self.issued == self.retired
    }

    pub fn retired(&self) -> u64 {
        self.retired
    }

    pub fn unacknowledged(&self) -> u64 {
        self.issued - self.retired
    }

    /// Keeps something until the next request to be issued completes.
    #[inline]
    pub fn hold(&mut self, hold: Hold) {
        self.holds.push_back((self.issued + 1, hold));
    }

    /// Issues a request, for which there must be room. Unless it is `urgent`, it may wait for `flush`.
    ///
    /// # Safety
    /// The local bytes are valid: during the call if inline, else until the request completes or the queue is dropped.
    #[inline(always)]
    pub unsafe fn issue(&mut self, work: Work, urgent: bool) -> Outcome<()> {
        if (work.opcode == abi::IBV_WR_RDMA_WRITE || work.is_atomic())
            && let Some(sink) = self.fence_sink
        {
            let (opcode, remote) = (abi::IBV_WR_RDMA_READ, work.remote + u64::from(work.length) - 1);
            self.fence = Some(Work { opcode, local: sink.address, length: 1, key: Some(sink.key), remote, ..work });
        }
        let now = urgent || self.is_idle() || self.waiting == BATCH - 1;
        let slot = self.append(work);
        if now {
            return self.flush();
        }
        if work.key.is_none() && work.length > 0 {
            // SAFETY: the caller's promise; no inline request is longer than a slot's bytes.
            unsafe {
                let bytes = (&raw mut (*slot).bytes).cast::<u8>();
                copy(bytes, work.local as *const u8, work.length as usize);
                (*slot).piece.addr = bytes as u64;
            }
        }
        Ok(())
    }

    /// Prepares `put_alone` with the address and key of the peer's first segment, if one key covers it.
    pub fn aim(&mut self, first_segment: Option<(u64, u32)>, inline: u32) {
        self.most_alone = 0;
        if let Some((base, key)) = first_segment.filter(|_| self.fence_sink.is_none()) {
            (self.first_segment, self.most_alone) = (base, inline as usize);
            // SAFETY: the queue owns the batch, and the index is its last.
            unsafe { (*self.batch)[BATCH + 1].request.rkey = key };
        }
    }

    /// Whether a put to the first segment would go at once and inline, as a batch of one.
    #[inline(always)]
    pub fn can_put_alone(&self, length: usize, urgent: bool) -> bool {
        length <= self.most_alone && self.has_room() && self.waiting == 0 && (urgent || self.is_idle())
    }

    /// What `issue` does for a put when `can_put_alone`, in far fewer steps. It counts the transfer too.
    ///
    /// # Safety
    /// `source` is readable for `length` bytes, which is not 0.
    #[inline(always)]
    pub unsafe fn put_alone(&mut self, source: *const u8, length: usize, offset: u64) -> Outcome<()> {
        self.issued += 1;
        self.transfers_issued += 1;
        // SAFETY: `new` and `aim` filled in the rest of this slot; the caller's promise.
        unsafe {
            let slot = &raw mut (*self.batch)[BATCH + 1];
            ((*slot).piece.addr, (*slot).piece.length) = (source as u64, length as u32);
            let request = &mut (*slot).request;
            (request.wr_id, request.remote_addr) = (self.ticket(), self.first_segment + offset);
            self.pair.post_send(request)
        }
    }

    #[inline(always)]
    fn ticket(&self) -> u64 {
        self.peer | u64::from(self.transfers_issued as u16) << 16 | u64::from(self.issued as u16)
    }

    #[inline(always)]
    fn append(&mut self, work: Work) -> *mut Slot {
        self.issued += 1;
        // SAFETY: a batch goes when it has `BATCH` requests, and then has room for the fence.
        unsafe {
            let slot = self.batch.cast::<Slot>().add(self.waiting);
            self.waiting += 1;
            (*slot).piece = abi::Sge { addr: work.local as u64, length: work.length, lkey: work.key.unwrap_or(0) };
            let request = &mut (*slot).request;
            request.wr_id = self.ticket();
            request.next = slot.wrapping_add(1).wrapping_byte_add(std::mem::offset_of!(Slot, request)).cast();
            request.sg_list = &raw mut (*slot).piece;
            // To some devices, a piece of length 0 means 2 GiB.
            request.num_sge = i32::from(work.length > 0);
            request.opcode = work.opcode;
            request.send_flags = if work.key.is_none() && work.length > 0 { abi::IBV_SEND_INLINE } else { 0 };
            request.imm_data = work.immediate.to_be();
            (request.remote_addr, request.rkey) = (work.remote, work.remote_key);
            if work.is_atomic() {
                request.make_atomic(work.operands[0], work.operands[1]);
            }
            slot
        }
    }

    /// Posts the waiting requests, of which there must be some.
    #[inline(always)]
    pub fn flush(&mut self) -> Outcome<()> {
        if self.fence.is_some() {
            self.append_fence();
        }
        // SAFETY: `append` linked the first `waiting` slots, and `issue`'s callers vouch for their memory.
        unsafe {
            let first = self.batch.cast::<Slot>();
            let last = &mut (*first.add(std::mem::take(&mut self.waiting) - 1)).request;
            last.next = null_mut();
            last.send_flags |= abi::IBV_SEND_SIGNALED;
            self.pair.post_send(&raw mut (*first).request)
        }
    }

    /// A read returns only once the writes before it have left the target's HCA for its memory.
    #[inline(never)]
    fn append_fence(&mut self) {
        if let Some(fence) = self.fence.take() {
            self.append(fence);
        }
    }

    /// Ends the signalled request that completed, and all before it.
    pub fn retire(&mut self, ticket: Ticket, bounce: &mut Pool) {
        self.retired += u64::from(ticket.requests().wrapping_sub(self.retired as u16));
        self.transfers_retired += u64::from(ticket.transfers().wrapping_sub(self.transfers_retired as u16));
        self.open();
        while self.holds.front().is_some_and(|&(request, _)| request <= self.retired) {
            match self.holds.pop_front() {
                Some((_, Hold::Landing { buffer, target, length })) => {
                    // SAFETY: the caller keeps the target writable until the operation is reported complete.
                    unsafe { copy(target as *mut u8, buffer.address as *const u8, length) };
                    bounce.give(buffer);
                }
                Some((_, Hold::Bounce(buffer))) => bounce.give(buffer),
                _ => {}
            }
        }
    }
}

impl Drop for SendQueue {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::into_raw`, and the library keeps no pointer to a posted request.
        drop(unsafe { Box::from_raw(self.batch) });
    }
}
