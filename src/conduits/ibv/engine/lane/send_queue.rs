//! The sending end of an open connection: turns requests into work requests, and posts them in batches.
//!
//! Only the last work request of a batch is signalled. Where a batch needs a **fence**, that is a read of one byte,
//! which returns only once everything before it has left the target's HCA for its memory.
//!
//! A responder may perform the requests behind a read while it still answers that, and then refuse the rest of the answer
//! because a lone segment has been withdrawn. So after a get from such a segment, the next request that is no read has
//! `IBV_SEND_FENCE`, with which the device holds it back until the reads are over. Nothing behind a refusal has taken effect.

use std::mem::{MaybeUninit, offset_of};
use std::ptr::null_mut;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::request::{Held, Operation, Request};
use crate::conduits::conduit::NicOp;
use crate::conduits::ibv::verbs::{CallResult, QueuePair, abi};

pub const BATCH: usize = 16;

/// The `wr_id` of a work request: its connection, its request's number there, and whether it is that one's fence.
#[derive(Clone, Copy)]
pub struct RequestId(pub u64);

impl RequestId {
    #[inline(always)]
    pub fn new(connection: usize, number: u32) -> RequestId {
        RequestId((connection as u64) << 33 | u64::from(number) << 1)
    }

    #[inline(always)]
    fn of_fence(self) -> u64 {
        self.0 + 1
    }

    pub fn connection(self) -> usize {
        (self.0 >> 33) as usize
    }

    pub fn number(self) -> u32 {
        (self.0 >> 1) as u32
    }

    pub fn is_fence(self) -> bool {
        self.0 % 2 == 1
    }
}

/// The byte at the far end that fences read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FenceTarget {
    pub address: u64,
    pub key: u32,
    pub queue: u32,
}

/// Which batches end in a fence.
#[derive(Clone, Copy)]
pub struct Fencing {
    /// Those with a put or an atomic.
    pub puts: bool,
    /// Those that end in a get, and those that end in a get from a lone segment. Soft-RoCE reports a read as done when
    /// its answer stops short, and only then fails the queue pair, so it takes a later request to tell.
    pub gets: bool,
    pub lone_gets: bool,
}

/// Where a lane's small puts to a peer's first segment go.
#[derive(Clone, Copy, Default)]
pub struct PutTarget {
    pub connection: usize,
    pub base: u64,
    pub key: u32,
    pub queue: u32,
}

/// It is always boxed, since its work requests point to each other. It is aligned, since one thread may make those of
/// several lanes, one after another.
#[repr(align(128))]
pub struct SendQueue {
    pair: Arc<QueuePair>,
    pub mtu: u32,
    /// The number of the first packet of the oldest request that has not completed.
    pub next_packet: u32,
    rail: usize,
    pub fencing: Fencing,
    /// A get from a lone segment has been posted, and no batch has had anything but reads since.
    follows_lone_get: bool,
    /// Kept ready for `put_alone`.
    put: (abi::SendWr, abi::Sge),
    fence: (abi::SendWr, abi::Sge),
}

// SAFETY: the pointers in its work requests are followed only during a post.
unsafe impl Send for SendQueue {}

impl SendQueue {
    /// `scratch` is where fences read to.
    pub fn new(
        pair: Arc<QueuePair>,
        rail: usize,
        [mtu, next_packet]: [u32; 2],
        fencing: Fencing,
        scratch: abi::Sge,
        target: FenceTarget,
    ) -> Box<SendQueue> {
        let signal = if fencing.puts { 0 } else { abi::IBV_SEND_SIGNALED };
        let (opcode, send_flags) = (abi::IBV_WR_RDMA_WRITE, abi::IBV_SEND_INLINE | signal);
        let put = abi::SendWr { num_sge: 1, opcode, send_flags, ..Default::default() };
        let fence = abi::SendWr {
            num_sge: 1,
            opcode: abi::IBV_WR_RDMA_READ,
            send_flags: abi::IBV_SEND_SIGNALED,
            remote_addr: target.address,
            rkey: target.key,
            remote_srqn: target.queue,
            ..Default::default()
        };
        let (put, fence) = ((put, abi::Sge::default()), (fence, scratch));
        let mut queue =
            Box::new(SendQueue { pair, mtu, next_packet, rail, fencing, follows_lone_get: false, put, fence });
        (queue.put.0.sg_list, queue.fence.0.sg_list) = (&raw mut queue.put.1, &raw mut queue.fence.1);
        queue.put.0.next = if fencing.puts { &raw mut queue.fence.0 } else { null_mut() };
        queue
    }

    /// What `post` does for one inline put, in far fewer steps. It is fenced if puts are.
    ///
    /// # Safety
    /// `source` is readable for `length` bytes, which fit inline and are not 0. There is room for two work requests, and
    /// none is outstanding.
    #[inline(always)]
    pub unsafe fn put_alone(
        &mut self,
        id: RequestId,
        source: *const u8,
        length: usize,
        target: &PutTarget,
        offset: u64,
    ) -> CallResult<()> {
        let (put, piece) = &mut self.put;
        (piece.addr, piece.length) = (source as u64, length as u32);
        (put.remote_addr, put.rkey, put.remote_srqn) = (target.base + offset, target.key, target.queue);
        (put.wr_id, self.fence.0.wr_id) = (id.0, id.of_fence());
        // SAFETY: `new` filled in the rest; the caller's promise.
        unsafe { self.pair.post_send(put) }
    }

    /// The request that `put_alone` has posted last, with the caller's memory as its own.
    #[inline]
    pub fn last_put(&self, peer: usize) -> Request {
        let (put, piece) = &self.put;
        Request {
            local: piece.addr as usize,
            length: piece.length,
            remote: put.remote_addr,
            remote_key: put.rkey,
            remote_queue: put.remote_srqn,
            is_fenced: self.fencing.puts,
            ..Request::new(Operation::Put, peer)
        }
    }

    /// Posts from 1 to `BATCH` requests, of which the first is `first`, and says how many work requests that took.
    ///
    /// # Safety
    /// Each request's memory is valid until it completes or the pair stops. There is room for them and a fence.
    #[inline]
    pub unsafe fn post<'a>(
        &mut self,
        first: RequestId,
        requests: impl Iterator<Item = &'a mut Request>,
    ) -> CallResult<u32> {
        let mut list = [MaybeUninit::<(abi::SendWr, abi::Sge)>::uninit(); BATCH];
        let list = list.as_mut_ptr().cast::<(abi::SendWr, abi::Sge)>();
        let (mut count, mut needs_fence, mut last) = (0, false, None);
        for (index, request) in requests.take(BATCH).enumerate() {
            let id = RequestId::new(first.connection(), first.number().wrapping_add(index as u32));
            needs_fence |= match request.operation {
                Operation::Fence => true,
                Operation::Put | Operation::Atomic(_) => self.fencing.puts,
                _ => false,
            };
            if !matches!(request.operation, Operation::Fence) {
                // SAFETY: the list has room for a batch. The last link is replaced below.
                unsafe {
                    let entry = list.add(count);
                    entry.write(self.describe(id, request));
                    ((*entry).0.sg_list, (*entry).0.next) = (
                        &raw mut (*entry).1,
                        entry.add(1).wrapping_byte_add(offset_of!((abi::SendWr, abi::Sge), 0)).cast(),
                    );
                }
                count += 1;
            }
            last = Some((id, request));
        }
        let Some((id, last)) = last else { return Ok(0) };
        let doubts = self.fencing.gets || (self.fencing.lone_gets && last.lone.is_some());
        last.is_fenced = needs_fence || (doubts && matches!(last.operation, Operation::Get));
        self.fence.0.wr_id = id.of_fence();
        let fence = &raw mut self.fence.0;
        // SAFETY: the first `count` entries are linked, and the caller vouches for their memory.
        unsafe {
            if count > 0 {
                let end = &mut (*list.add(count - 1)).0;
                end.next = if last.is_fenced { fence } else { null_mut() };
                end.send_flags |= if last.is_fenced { 0 } else { abi::IBV_SEND_SIGNALED };
            }
            self.pair.post_send(if count > 0 { &raw mut (*list).0 } else { fence })?;
        }
        Ok(count as u32 + u32::from(last.is_fenced))
    }

    #[inline(always)]
    fn describe(&mut self, id: RequestId, request: &Request) -> (abi::SendWr, abi::Sge) {
        let mut work = abi::SendWr {
            wr_id: id.0,
            num_sge: 1,
            send_flags: if matches!(request.held, Held::Inline(_)) { abi::IBV_SEND_INLINE } else { 0 },
            remote_addr: request.remote,
            rkey: request.remote_key,
            remote_srqn: request.remote_queue,
            ..Default::default()
        };
        match request.operation {
            Operation::Put => work.opcode = abi::IBV_WR_RDMA_WRITE,
            Operation::Get | Operation::Fence => work.opcode = abi::IBV_WR_RDMA_READ,
            Operation::Send(immediate) => (work.opcode, work.imm_data) = (abi::IBV_WR_SEND_WITH_IMM, immediate.to_be()),
            Operation::Atomic(NicOp::Add(operand)) => work.make_atomic(abi::IBV_WR_ATOMIC_FETCH_AND_ADD, operand, 0),
            Operation::Atomic(NicOp::CompareSwap { expected, value }) => {
                work.make_atomic(abi::IBV_WR_ATOMIC_CMP_AND_SWP, expected, value);
            }
        }
        if matches!(request.operation, Operation::Get) {
            self.follows_lone_get |= request.lone.is_some();
        } else if std::mem::take(&mut self.follows_lone_get) {
            work.send_flags |= abi::IBV_SEND_FENCE;
        }
        (work, abi::Sge { addr: request.local as u64, length: request.length, lkey: request.local_keys[self.rail] })
    }
}
