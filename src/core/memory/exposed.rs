//! Segments that one rank makes alone, and that other ranks learn of from a ticket.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};

use super::Memory;
use crate::base::address::Address;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::GlobalSlice;
use crate::base::segments::{MAX_SEGMENTS, Span, is_lone, not_adopted};

/// Memory of this rank's that is open to others. See [`RawJob::expose`](crate::raw::RawJob::expose).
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
    /// All of the memory. Another rank can use this only after it has [adopted](crate::raw::RawJob::adopt) the ticket.
    pub fn memory(&self) -> GlobalSlice<u8> {
        self.memory
    }

    /// What another rank needs to reach the memory.
    pub fn ticket(&self) -> &[u8] {
        &self.ticket
    }
}

/// The calls of the same names in [`RawJob`](crate::raw::RawJob).
impl Memory {
    /// # Safety
    /// As for [`RawJob::expose`](crate::raw::RawJob::expose).
    pub unsafe fn expose(&self, memory: *mut [u8]) -> Result<Exposed> {
        // No index is used twice, so that a stale ticket cannot reach other memory.
        static NEXT: AtomicU32 = AtomicU32::new(MAX_SEGMENTS as u32);
        let (engine, length) = (&*self.engine, memory.len());
        let base = NonNull::new(memory.cast::<u8>()).filter(|_| length > 0);
        let base = base.ok_or_else(|| Error::new(ErrorCode::BadArgument, "there is no memory to expose"))?;
        let index = NEXT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |next| next.checked_add(1));
        let index = index.map_err(|_| Error::new(ErrorCode::SegmentFull, "no segment index is left"))?;
        let keys = match engine.routes.rdma() {
            // SAFETY: the caller's promise.
            Some(rdma) => unsafe { rdma.register_segment(index, base.as_ptr(), length) }?,
            None => Vec::new(),
        };
        let (rank, skew) = (engine.rank, base.as_ptr() as u8);
        self.segments.insert_lone(rank, index, Span { length: length as u64, base: Some(base) }, skew);
        let ticket = postcard::to_stdvec(&Ticket { rank, index, length, skew, keys }).expect("plain data");
        Ok(Exposed { memory: GlobalSlice::new(Address { rank, segment: index, offset: 0 }, length), ticket })
    }

    pub fn adopt(&self, ticket: &[u8]) -> Result<GlobalSlice<u8>> {
        let engine = &*self.engine;
        let ticket = postcard::from_bytes::<Ticket>(ticket).ok();
        let Ticket { rank, index, length, skew, keys } = ticket
            .filter(|ticket| ticket.rank < engine.size && is_lone(ticket.index))
            .ok_or_else(|| Error::new(ErrorCode::BadArgument, "these bytes are not a ticket from `expose`"))?;
        if rank != engine.rank {
            let _one_at_a_time = self.adopting.lock();
            if let Some(rdma) = engine.routes.rdma() {
                rdma.adopt_lone_segment(index, rank, &keys)?;
            }
            self.segments.insert_lone(rank, index, Span { length: length as u64, base: None }, skew);
        }
        Ok(GlobalSlice::new(Address { rank, segment: index, offset: 0 }, length))
    }

    pub fn forget<T>(&self, memory: GlobalSlice<T>) -> Result<()> {
        let (engine, Address { rank, segment, .. }) = (&*self.engine, memory.start.address());
        if rank == engine.rank && is_lone(segment) {
            return Ok(());
        }
        let _one_at_a_time = self.adopting.lock();
        let was_last = self.segments.remove_lone(rank, segment).ok_or_else(|| not_adopted(rank, segment))?;
        engine.routes.rdma().filter(|_| was_last).inspect(|rdma| rdma.forget_lone_segment(segment, rank));
        Ok(())
    }

    pub fn withdraw(&self, exposed: Exposed) {
        let Address { rank, segment, .. } = exposed.memory.start.address();
        let engine = &*self.engine;
        if let (Some(_), Some(rdma)) = (self.segments.remove_lone(rank, segment), engine.routes.rdma()) {
            rdma.unregister_lone_segment(segment);
        }
    }
}
