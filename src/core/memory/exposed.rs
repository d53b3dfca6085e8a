//! Segments that one rank makes alone, and that other ranks learn of from a ticket. The functions are the calls of the
//! same names in [`RawJob`](crate::raw::RawJob).

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::base::address::Address;
use crate::base::address_space::ADDRESS_SPACE;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::GlobalSlice;
use crate::base::segments::{MAX_SEGMENTS, Span, is_lone, not_adopted};
use crate::base::shareable::FileAddress;
use crate::core::engine::Engine;

/// No index is used twice, so that a stale ticket cannot reach other memory.
static NEXT: AtomicU32 = AtomicU32::new(MAX_SEGMENTS as u32);
/// Keeps a conduit's keys and the segment table in step while threads adopt and forget the same ticket.
static ADOPTING: Mutex<()> = Mutex::new(());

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
    file: Option<FileAddress>,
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

/// Whether the library may take an index for itself. It leaves the upper half to the program.
pub(in crate::core) fn has_spare_indices() -> bool {
    NEXT.load(Ordering::Relaxed) < u32::MAX / 2
}

/// # Safety
/// As for [`RawJob::expose`](crate::raw::RawJob::expose).
pub(in crate::core) unsafe fn expose(engine: &Engine, memory: *mut [u8], file: Option<FileAddress>) -> Result<Exposed> {
    // SAFETY: the caller's promise.
    unsafe { open(engine, memory, file, false) }
}

/// For the library's own buffers. No operation of this rank's can be under way on them when they are withdrawn.
///
/// # Safety
/// The memory is writable until it is withdrawn, or the conduits have halted.
pub(in crate::core) unsafe fn expose_privately(engine: &Engine, memory: *mut [u8]) -> Result<Exposed> {
    // SAFETY: the caller's promise.
    unsafe { open(engine, memory, None, true) }
}

unsafe fn open(engine: &Engine, memory: *mut [u8], file: Option<FileAddress>, is_private: bool) -> Result<Exposed> {
    let length = memory.len();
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
    engine.routes.segments.insert_lone(rank, index, Span { length: length as u64, base: Some(base), is_private }, skew);
    let ticket = postcard::to_stdvec(&Ticket { rank, index, length, skew, keys, file }).expect("plain data");
    Ok(Exposed { memory: GlobalSlice::new(Address { rank, segment: index, offset: 0 }, length), ticket })
}

pub(in crate::core) fn adopt(engine: &Engine, ticket: &[u8]) -> Result<GlobalSlice<u8>> {
    let ticket = postcard::from_bytes::<Ticket>(ticket).ok();
    let Ticket { rank, index, length, skew, keys, file } = ticket
        .filter(|ticket| ticket.rank < engine.size && is_lone(ticket.index) && ticket.index != ADDRESS_SPACE)
        .ok_or_else(|| Error::new(ErrorCode::BadArgument, "these bytes are not a ticket from `expose`"))?;
    if rank != engine.rank {
        let _one_at_a_time = ADOPTING.lock();
        if let Some(rdma) = engine.routes.rdma() {
            rdma.adopt_lone_segment(index, rank, &keys)?;
        }
        let segments = &engine.routes.segments;
        let map = || {
            let mapping = file.filter(|_| engine.routes.is_neighbour(rank))?.map(length)?;
            let base = mapping.base();
            segments.lone_mappings.lock().push(mapping);
            Some(base)
        };
        let mapped = segments.span(rank, index).filter(|span| span.base.is_some());
        let span = mapped.unwrap_or_else(|| Span { length: length as u64, base: map(), is_private: false });
        segments.insert_lone(rank, index, span, skew);
    }
    Ok(GlobalSlice::new(Address { rank, segment: index, offset: 0 }, length))
}

pub(in crate::core) fn forget<T>(engine: &Engine, memory: GlobalSlice<T>) -> Result<()> {
    let Address { rank, segment, .. } = memory.start.address();
    if rank == engine.rank && is_lone(segment) {
        return Ok(());
    }
    let _one_at_a_time = ADOPTING.lock();
    let segments = &engine.routes.segments;
    let base = segments.span(rank, segment).and_then(|span| span.base);
    let was_last = segments.remove_lone(rank, segment).ok_or_else(|| not_adopted(rank, segment))?;
    if let Some(base) = base.filter(|_| was_last) {
        segments.lone_mappings.lock().iter().rfind(|mapping| mapping.base() == base).inspect(|it| it.blank());
    }
    engine.routes.rdma().filter(|_| was_last).inspect(|rdma| rdma.forget_lone_segment(segment, rank));
    Ok(())
}

pub(in crate::core) fn withdraw(engine: &Engine, exposed: Exposed) {
    let Address { rank, segment, .. } = exposed.memory.start.address();
    if let (Some(_), Some(rdma)) = (engine.routes.segments.remove_lone(rank, segment), engine.routes.rdma()) {
        rdma.unregister_lone_segment(segment);
    }
}
