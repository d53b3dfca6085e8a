//! The segment table: each rank's segment lengths, and their local addresses where they are mapped here.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::base::address::Address;
use crate::base::address_space::{ADDRESS_SPACE, Access, AddressSpace};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::memory::Mapping;
use crate::base::pointer::{GlobalSlice, POISON};
use crate::base::private::PrivateAccess;
use crate::base::windows::Windows;

pub(crate) const MAX_SEGMENTS: usize = 64;

pub(crate) struct SegmentTable {
    rank: usize,
    windows: Windows,
    /// Filled from the front, and never emptied.
    segments: [OnceLock<Segment>; MAX_SEGMENTS],
    /// Segments that one rank has exposed alone, by rank and index.
    lone: RwLock<HashMap<(usize, u32), Lone>>,
    /// The mappings of neighbours' lone segments. They stay for the job, since nothing counts the copies under way.
    pub lone_mappings: Mutex<Vec<Mapping>>,
    pub address_space: AddressSpace,
    /// By index, the segments that the network conduit was not given.
    unregistered: AtomicU64,
    /// The job has ended, though a handle keeps its memory mapped.
    is_closed: AtomicBool,
}

/// Whether an index names memory that one rank has exposed alone, and may withdraw. Those come after all the others.
#[inline(always)]
pub(crate) fn is_lone(segment: u32) -> bool {
    segment as usize >= MAX_SEGMENTS
}

#[derive(Clone, Copy)]
struct Lone {
    span: Span,
    skew: u8,
    /// How often it has been inserted and not removed.
    uses: u64,
}

/// One segment index, across all ranks.
pub(crate) struct Segment {
    pub spans: Box<[Span]>,
    /// By rank, the low bits of the owner's base address. It is empty if every base is aligned.
    pub skews: Box<[u8]>,
    /// Keeps the spans mapped that are not the program's own memory.
    pub _mappings: Vec<Mapping>,
}

#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub length: u64,
    pub base: Option<NonNull<u8>>,
    /// The program's pointers cannot name it, even if they are forged, since its owner may free it or hold references
    /// into it. The first segment is never private.
    pub is_private: bool,
}

// SAFETY: the memory behind a span is only ever touched through `base::copy`, which any thread may do.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl SegmentTable {
    pub fn new(rank: usize, size: usize) -> SegmentTable {
        SegmentTable {
            rank,
            windows: Windows::new(size),
            segments: [const { OnceLock::new() }; MAX_SEGMENTS],
            lone: RwLock::default(),
            lone_mappings: Mutex::default(),
            address_space: AddressSpace::default(),
            unregistered: AtomicU64::new(0),
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn windows(&self) -> Windows {
        self.windows.clone()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().map_while(OnceLock::get)
    }

    /// Adds the next segment. Only one thread at a time does so, and only while there is room.
    pub fn push(&self, segment: Segment) {
        self.segments[self.iter().count()].get_or_init(|| segment);
    }

    /// Puts the mapped spans of segment 0 on the fast path, and those of the ranks for which `is_far` holds on the network's.
    pub fn open_windows(&self, is_far: impl Fn(usize) -> bool) {
        let spans = self.iter().take(1).flat_map(|segment| &segment.spans);
        for (rank, span) in spans.enumerate() {
            if let Some(base) = span.base {
                self.windows.open(rank, base, span.length);
            } else if is_far(rank) {
                self.windows.open_far(rank, span.length);
            }
        }
    }

    /// Makes every later access an error.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.windows.close();
    }

    #[inline]
    fn is_open(&self, span: Span) -> bool {
        !self.is_closed.load(Ordering::Relaxed) && (!span.is_private || PrivateAccess::is_granted_to(self))
    }

    #[inline]
    pub fn span(&self, rank: usize, segment: u32) -> Option<Span> {
        match self.segments.get(segment as usize) {
            Some(segment) => segment.get()?.spans.get(rank).copied(),
            None => self.lone(rank, segment).map(|lone| lone.span),
        }
    }

    #[inline(never)]
    fn lone(&self, rank: usize, segment: u32) -> Option<Lone> {
        if segment == ADDRESS_SPACE {
            let span = Span { length: u64::MAX, base: None, is_private: false };
            let exists = self.address_space.is_open() && rank < self.windows.ranks();
            return exists.then_some(Lone { span, skew: 0, uses: 1 });
        }
        // The caller may have the table pinned.
        self.lone.read_recursive().get(&(rank, segment)).copied()
    }

    /// Adds a segment that only `rank` has, or counts one more use of it. `skew` is the low bits of its base address
    /// there.
    pub fn insert_lone(&self, rank: usize, segment: u32, span: Span, skew: u8) {
        let mut table = self.lone.write();
        let uses = table.get(&(rank, segment)).map_or(0, |lone| lone.uses) + 1;
        table.insert((rank, segment), Lone { span, skew, uses });
    }

    /// Undoes one `insert_lone`, and says whether that was the last. `None` if there is no such segment.
    pub fn remove_lone(&self, rank: usize, segment: u32) -> Option<bool> {
        let mut table = self.lone.write();
        let lone = table.get_mut(&(rank, segment))?;
        lone.uses -= 1;
        Some(lone.uses == 0 && table.remove(&(rank, segment)).is_some())
    }

    /// Keeps this rank from withdrawing `segment` while the guard lives, so that an address from `own` stays valid.
    #[inline]
    pub fn pin(&self, segment: u32) -> Option<RwLockReadGuard<'_, impl Sized>> {
        is_lone(segment).then(|| self.lone.read_recursive())
    }

    /// Whether the address that the owner has for this byte is a multiple of `size`, a power of two up to 256.
    #[inline]
    pub fn is_aligned(&self, Address { rank, segment, offset }: Address, size: usize) -> bool {
        let skew = match self.segments.get(segment as usize) {
            Some(segment) => segment.get().and_then(|segment| segment.skews.get(rank).copied()),
            None => self.lone(rank, segment).map(|lone| lone.skew),
        };
        offset.wrapping_add(skew.unwrap_or(0).into()) & (size as u64 - 1) == 0
    }

    /// Checks that `count` elements fit in `slice` and in its segment, and gives their local address if they have one.
    #[inline]
    pub fn resolve<T>(&self, slice: GlobalSlice<T>, count: usize) -> Result<Option<*mut u8>> {
        let (address, length) = (slice.start.address(), count.saturating_mul(size_of::<T>()));
        match self.span(address.rank, address.segment) {
            Some(span) if count <= slice.len() && span.holds(address.offset, length) && self.is_open(span) => {
                Ok(span.at(address.offset))
            }
            _ => Err(self.refuse(address, length, count, slice.len())),
        }
    }

    /// The address of a range of this rank's own segment, if it is in bounds.
    #[inline]
    pub fn own(&self, segment: u32, offset: u64, length: usize) -> Option<*mut u8> {
        self.own_for(Access::Write, segment, offset, length)
    }

    /// The same, where reading may be enough.
    #[inline]
    pub fn own_for(&self, access: Access, segment: u32, offset: u64, length: usize) -> Option<*mut u8> {
        let span = self.span(self.rank, segment).filter(|span| span.holds(offset, length))?;
        // Of a rank's own segments, only the address space has no base.
        span.at(offset).or_else(|| self.address_space.locate(offset, length, access))
    }

    pub fn leave_unregistered(&self, segment: u32) {
        self.unregistered.fetch_or(1 << segment, Ordering::Relaxed);
    }

    /// Whether the network conduit's own put and get can reach a segment.
    #[inline]
    pub fn is_registered(&self, segment: u32) -> bool {
        if is_lone(segment) {
            segment != ADDRESS_SPACE
        } else {
            self.unregistered.load(Ordering::Relaxed) >> segment & 1 == 0
        }
    }

    #[cold]
    pub fn refuse(&self, address: Address, length: usize, count: usize, room: usize) -> Error {
        let Address { rank, segment, offset } = address;
        let out_of_bounds = |summary: String| Error::new(ErrorCode::OutOfBounds, summary);
        match self.span(rank, segment) {
            _ if rank >= self.windows.ranks() => no_such_rank(rank, self.windows.ranks()),
            _ if self.is_closed.load(Ordering::Relaxed) => job_has_ended(),
            Some(span) if !self.is_open(span) => {
                Error::new(ErrorCode::NotAttached, format!("segment {segment} is out of a global pointer's reach"))
                    .fix("reach an `OwnedArray` or a `Grid` only through the calls of what `share` gives")
            }
            None if is_lone(segment) => not_adopted(rank, segment),
            None => Error::new(ErrorCode::NotAttached, format!("segment {segment} has not been attached"))
                .fix("call `Job::attach` first"),
            _ if offset == POISON => out_of_bounds(format!("a pointer to rank {rank} was indexed outside its slice")),
            _ if count > room => out_of_bounds(format!("{count} elements do not fit a slice of {room} on rank {rank}")),
            Some(span) => out_of_bounds(format!(
                "{length} bytes at offset {offset} leave rank {rank}'s segment {segment}, of {} bytes",
                span.length
            )),
        }
    }
}

impl Span {
    #[inline]
    pub fn holds(self, offset: u64, length: usize) -> bool {
        offset.checked_add(length as u64).is_some_and(|end| end <= self.length)
    }

    #[inline]
    fn at(self, offset: u64) -> Option<*mut u8> {
        self.base.map(|base| base.as_ptr().wrapping_add(offset as usize))
    }
}

#[cold]
pub(crate) fn job_has_ended() -> Error {
    Error::new(ErrorCode::PeerLost, "the job has ended")
}

#[cold]
pub(crate) fn no_such_rank(rank: usize, size: usize) -> Error {
    Error::new(ErrorCode::NoSuchRank, format!("there is no rank {rank} in a job of {size}"))
}

#[cold]
pub(crate) fn not_adopted(rank: usize, segment: u32) -> Error {
    Error::new(ErrorCode::NotAttached, format!("rank {rank}'s segment {segment} is not known here"))
        .fix("adopt its ticket first, and use it only until it is forgotten or withdrawn")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_path_takes_what_fits_unless_it_starts_in_the_last_seven_bytes() {
        for length in [0, 7, 8, 9, 24] {
            let table = SegmentTable::new(0, 1);
            let spans = [Span { length, base: Some(NonNull::from(&[0_u8; 24]).cast()), is_private: false }].into();
            table.push(Segment { spans, skews: [].into(), _mappings: Vec::new() });
            table.open_windows(|_| false);
            for offset in (0..32).chain([u64::MAX - 8, POISON]) {
                for count in (0..32).chain([usize::MAX]) {
                    let slice = GlobalSlice::<u8>::new(Address { rank: 0, segment: 0, offset }, count);
                    let fits = offset.saturating_add(count.max(8) as u64) <= length;
                    assert_eq!(table.windows.locate(slice, count).is_some(), fits, "{count} at {offset} of {length}");
                }
            }
        }
    }
}
