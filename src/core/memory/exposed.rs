//! Segments that one rank makes alone, and that other ranks learn of from a ticket.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::raw::RawJob;
use crate::base::address::Address;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::GlobalSlice;
use crate::base::segments::{MAX_SEGMENTS, Span, is_lone, not_adopted};

/// Keeps a conduit's keys and the segment table in step while threads adopt and forget the same ticket.
static ADOPTING: Mutex<()> = Mutex::new(());

/// Memory of this rank's that is open to others. See [`RawJob::expose`].
#[derive(Debug)]
#[must_use = "the memory stays open until it is withdrawn"]
pub struct Exposed {
    memory: GlobalSlice<u8>,
    ticket: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    rank: usize,
    index: u32,
    length: usize,
    skew: u8,
    /// The conduit's.
    keys: Vec<u8>,
}

impl Exposed {
    /// All of the memory. Another rank can use this only after it has [adopted](RawJob::adopt) the ticket.
    pub fn memory(&self) -> GlobalSlice<u8> {
        self.memory
    }

    /// What another rank needs to reach the memory.
    pub fn ticket(&self) -> &[u8] {
        &self.ticket
    }
}

/// Segments that come and go without a collective call. All of these are one-sided.
impl RawJob<'_> {
    /// Opens memory that the program already has to any rank that is given the ticket. Other ranks on this host cannot
    /// map it, so their puts and gets travel as messages.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let mut bytes = [0u8; 4];
    /// // SAFETY: nothing else uses `bytes` until they are withdrawn.
    /// let exposed = unsafe { job.raw().expose(&raw mut bytes) }?;
    /// job.put(job.raw().adopt(exposed.ticket())?, &[1, 2, 3, 4])?;
    /// job.raw().withdraw(exposed);
    /// assert_eq!(bytes, [1, 2, 3, 4]);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    ///
    /// # Safety
    /// The memory is writable, and counts as a segment, until the job ends or it is withdrawn. It is not withdrawn
    /// while this rank has an operation on it under way.
    pub unsafe fn expose(self, memory: *mut [u8]) -> Result<Exposed> {
        // No index is used twice, so that a stale ticket cannot reach other memory.
        static NEXT: AtomicU32 = AtomicU32::new(MAX_SEGMENTS as u32);
        let (runtime, length) = (&*self.job.runtime, memory.len());
        let base = NonNull::new(memory.cast::<u8>()).filter(|_| length > 0);
        let base = base.ok_or_else(|| Error::new(ErrorCode::BadArgument, "there is no memory to expose"))?;
        let index = NEXT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |next| next.checked_add(1));
        let index = index.map_err(|_| Error::new(ErrorCode::SegmentFull, "no segment index is left"))?;
        let keys = match runtime.routes.rdma() {
            // SAFETY: the caller's promise.
            Some(rdma) => unsafe { rdma.register_segment(index, base.as_ptr(), length) }?,
            None => Vec::new(),
        };
        let (rank, skew) = (runtime.rank, base.as_ptr() as u8);
        runtime.segments.insert_lone(rank, index, Span { length: length as u64, base: Some(base) }, skew);
        let ticket = postcard::to_stdvec(&Ticket { rank, index, length, skew, keys }).expect("plain data");
        Ok(Exposed { memory: GlobalSlice::new(Address { rank, segment: index, offset: 0 }, length), ticket })
    }

    /// Gives the memory that a ticket of this job names. A ticket may be adopted any number of times. This rank
    /// keeps about a hundred bytes for it, until each of those has been undone by [`forget`](RawJob::forget).
    pub fn adopt(self, ticket: &[u8]) -> Result<GlobalSlice<u8>> {
        let runtime = &*self.job.runtime;
        let ticket = postcard::from_bytes::<Ticket>(ticket).ok();
        let Ticket { rank, index, length, skew, keys } = ticket
            .filter(|ticket| ticket.rank < runtime.size && is_lone(ticket.index))
            .ok_or_else(|| Error::new(ErrorCode::BadArgument, "these bytes are not a ticket from `expose`"))?;
        if rank != runtime.rank {
            let _one_at_a_time = ADOPTING.lock();
            if let Some(rdma) = runtime.routes.rdma() {
                rdma.adopt_lone_segment(index, rank, &keys)?;
            }
            runtime.segments.insert_lone(rank, index, Span { length: length as u64, base: None }, skew);
        }
        Ok(GlobalSlice::new(Address { rank, segment: index, offset: 0 }, length))
    }

    /// Undoes one [`adopt`](RawJob::adopt), given any part of the memory. After the last, operations that have begun
    /// go on, and new ones fail with `NOT_ATTACHED`.
    pub fn forget<T>(self, memory: GlobalSlice<T>) -> Result<()> {
        let (runtime, Address { rank, segment, .. }) = (&*self.job.runtime, memory.start.address());
        if rank == runtime.rank && is_lone(segment) {
            return Ok(());
        }
        let _one_at_a_time = ADOPTING.lock();
        let was_last = runtime.segments.remove_lone(rank, segment).ok_or_else(|| not_adopted(rank, segment))?;
        runtime.routes.rdma().filter(|_| was_last).inspect(|rdma| rdma.forget_lone_segment(segment, rank));
        Ok(())
    }

    /// Gives exposed memory back to the program. Once it returns, no other rank's operation touches the memory: each is
    /// refused, and fails on that rank with `NOT_ATTACHED`.
    pub fn withdraw(self, exposed: Exposed) {
        let Address { rank, segment, .. } = exposed.memory.start.address();
        let runtime = &*self.job.runtime;
        if let (Some(_), Some(rdma)) = (runtime.segments.remove_lone(rank, segment), runtime.routes.rdma()) {
            rdma.unregister_lone_segment(segment);
        }
    }
}
