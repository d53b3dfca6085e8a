//! Segments that one rank makes alone, and that other ranks learn of from a ticket. The functions are the calls of the
//! same names in [`RawJob`](crate::raw::RawJob).

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::base::address::Address;
use crate::base::address_space::ADDRESS_SPACE;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::file_address::FileAddress;
use crate::base::framing::to_bytes;
use crate::base::pointer::GlobalSlice;
use crate::base::segments::{MAX_SEGMENTS, Span, is_lone, not_adopted};
use crate::core::engine::Engine;

/// No index is used twice, so that a stale ticket cannot reach other memory.
static NEXT: AtomicU32 = AtomicU32::new(MAX_SEGMENTS as u32);
/// The indices from here on are the library's own buffers. On every rank they are [private](Span::is_private), whatever
/// a ticket or a pointer claims.
const FIRST_PRIVATE: u32 = 1 << 31;
static NEXT_PRIVATE: AtomicU32 = AtomicU32::new(FIRST_PRIVATE);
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

/// Whether a collective may take an index. It leaves half to large messages, which have no other way.
pub(in crate::core) fn has_spare_indices() -> bool {
    NEXT_PRIVATE.load(Ordering::Relaxed) < FIRST_PRIVATE.midpoint(ADDRESS_SPACE)
}

fn take_index(next: &AtomicU32, end: u32) -> Result<u32> {
    next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |index| (index < end).then(|| index + 1))
        .map_err(|_| Error::new(ErrorCode::SegmentFull, "no segment index is left"))
}

/// # Safety
/// As for [`RawJob::expose`](crate::raw::RawJob::expose).
pub(in crate::core) unsafe fn expose(engine: &Engine, memory: *mut [u8], file: Option<FileAddress>) -> Result<Exposed> {
    // SAFETY: the caller's promise.
    unsafe { open(engine, memory, file, take_index(&NEXT, FIRST_PRIVATE)?) }
}

/// For the library's own buffers. No operation of this rank's can be under way on them when they are withdrawn.
///
/// # Safety
/// The memory is writable until it is withdrawn, or the conduits have halted.
pub(in crate::core) unsafe fn expose_privately(engine: &Engine, memory: *mut [u8]) -> Result<Exposed> {
    // SAFETY: the caller's promise.
    unsafe { open(engine, memory, None, take_index(&NEXT_PRIVATE, ADDRESS_SPACE)?) }
}

unsafe fn open(engine: &Engine, memory: *mut [u8], file: Option<FileAddress>, index: u32) -> Result<Exposed> {
    let (length, is_private) = (memory.len(), index >= FIRST_PRIVATE);
    let base = NonNull::new(memory.cast::<u8>()).filter(|_| length > 0);
    let base = base.ok_or_else(|| Error::new(ErrorCode::BadArgument, "there is no memory to expose"))?;
    let keys = match engine.routes.rdma() {
        // SAFETY: the caller's promise.
        Some(rdma) => unsafe { rdma.register_segment(index, base.as_ptr(), length) }?,
        None => Vec::new(),
    };
    let (rank, skew) = (engine.rank, base.as_ptr() as u8);
    engine.routes.segments.insert_lone(rank, index, Span { length: length as u64, base: Some(base), is_private }, skew);
    let ticket = to_bytes(&Ticket { rank, index, length, skew, keys, file });
    Ok(Exposed { memory: GlobalSlice::new(Address { rank, segment: index, offset: 0 }, length), ticket })
}

pub(in crate::core) fn adopt(engine: &Engine, ticket: &[u8]) -> Result<GlobalSlice<u8>> {
    adopt_among(engine, ticket, MAX_SEGMENTS as u32..FIRST_PRIVATE)
}

/// For a ticket from `expose_privately`.
pub(in crate::core) fn adopt_privately(engine: &Engine, ticket: &[u8]) -> Result<GlobalSlice<u8>> {
    adopt_among(engine, ticket, FIRST_PRIVATE..ADDRESS_SPACE)
}

fn adopt_among(engine: &Engine, ticket: &[u8], indices: Range<u32>) -> Result<GlobalSlice<u8>> {
    let ticket = postcard::from_bytes::<Ticket>(ticket).ok();
    let Ticket { rank, index, length, skew, keys, file } = ticket
        .filter(|ticket| ticket.rank < engine.size && indices.contains(&ticket.index))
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
        let span =
            mapped.unwrap_or_else(|| Span { length: length as u64, base: map(), is_private: index >= FIRST_PRIVATE });
        segments.insert_lone(rank, index, span, skew);
    }
    Ok(GlobalSlice::new(Address { rank, segment: index, offset: 0 }, length))
}

pub(in crate::core) fn forget<T>(engine: &Engine, memory: GlobalSlice<T>) -> Result<()> {
    match memory.start.address() {
        Address { rank, segment: segment @ FIRST_PRIVATE.., .. } => Err(not_adopted(rank, segment)),
        _ => forget_any(engine, memory),
    }
}

/// Also undoes an `adopt_privately`.
pub(in crate::core) fn forget_any<T>(engine: &Engine, memory: GlobalSlice<T>) -> Result<()> {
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
