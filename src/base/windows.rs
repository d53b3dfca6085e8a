//! What the inlined put and get know of each rank's first segment.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use super::copy;
use super::pointer::GlobalSlice;

const WORD: u64 = 8;
/// One for each rank of a large host.
const ENTRIES: usize = 128;

/// The fast path's view of segment 0, by rank.
///
/// It is two arrays of words and not one of pairs, so that each look-up is a single instruction.
#[derive(Clone)]
pub(crate) struct Windows {
    /// The first offset at which a word no longer fits, so that one comparison checks a word. Each is set once, after
    /// its base. Until then, and after `close`, it is 0, which sends all of a rank's accesses to the slow path.
    limits: Arc<[AtomicU64]>,
    /// As many as there are limits.
    bases: Arc<[AtomicPtr<u8>]>,
    /// The segment's length on each rank that the network conduit reaches. Otherwise, and until it is set, 0.
    far_lengths: Arc<[AtomicU64]>,
}

impl Windows {
    /// All closed.
    pub(super) fn new(ranks: usize) -> Windows {
        Windows {
            limits: (0..ranks).map(|_| AtomicU64::new(0)).collect(),
            bases: (0..ranks).map(|_| AtomicPtr::new(NonNull::dangling().as_ptr())).collect(),
            far_lengths: (0..ranks).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    #[inline]
    pub(super) fn ranks(&self) -> usize {
        self.limits.len()
    }

    /// `length` bytes at `base` stay mapped for as long as these windows are used. A rank's is opened once.
    pub(super) fn open(&self, rank: usize, base: NonNull<u8>, length: u64) {
        self.bases[rank].store(base.as_ptr(), Ordering::Relaxed);
        self.limits[rank].store(length.saturating_sub(WORD - 1), Ordering::Release);
    }

    pub(super) fn open_far(&self, rank: usize, length: u64) {
        self.far_lengths[rank].store(length, Ordering::Release);
    }

    pub(super) fn close(&self) {
        self.limits.iter().chain(&*self.far_lengths).for_each(|limit| limit.store(0, Ordering::SeqCst));
    }

    /// The local address of `count` elements at the start of `slice`, if they are in bounds and on the fast path.
    #[inline(always)]
    pub fn locate<T>(&self, slice: GlobalSlice<T>, count: usize) -> Option<*mut u8> {
        let (rank, offset) = (slice.start.place as usize, slice.start.offset);
        let bytes = count.saturating_mul(size_of::<T>()) as u64;
        // One exit for each check keeps the compiler from computing them all into one flag.
        require(count <= slice.len())?;
        require(rank < self.limits.len())?;
        let limit = self.limits[rank].load(Ordering::Acquire);
        require(offset < limit)?;
        require(bytes <= WORD || bytes - WORD < limit - offset)?;
        // SAFETY: both arrays have an entry for every rank. No base is null, and the offset is within its window.
        Some(unsafe { self.bases.get_unchecked(rank).load(Ordering::Relaxed).add(offset as usize) })
    }

    /// Whether these bytes, at least one, are in bounds and on the network conduit's fast path.
    #[inline(always)]
    pub fn is_far(&self, rank: usize, offset: u64, length: usize) -> bool {
        let Some(limit) = self.far_lengths.get(rank).map(|limit| limit.load(Ordering::Acquire)) else { return false };
        offset.saturating_add(length as u64) <= limit
    }
}

/// A copy of the open windows that lies inside the job, for puts and gets of one word. They then follow no pointer to find
/// the address, which nearly halves their time on a CPU whose loads wait for the address of an earlier store.
///
/// A rank's entry is its number modulo `ENTRIES`. Where two neighbours have the same, one of them uses the [`Windows`].
pub(crate) struct WindowCache {
    /// The rank whose window an entry holds.
    ranks: [u64; ENTRIES],
    /// As in `Windows`. An empty entry's is 0.
    limits: [u64; ENTRIES],
    bases: [usize; ENTRIES],
}

impl WindowCache {
    pub const EMPTY: WindowCache = WindowCache { ranks: [0; ENTRIES], limits: [0; ENTRIES], bases: [0; ENTRIES] };

    /// Copies the windows that are open now. Closing those does not close these.
    pub fn fill(&mut self, windows: &Windows) {
        for (rank, limit) in windows.limits.iter().map(|limit| limit.load(Ordering::Acquire)).enumerate() {
            if limit > 0 {
                let (entry, base) = (rank % ENTRIES, windows.bases[rank].load(Ordering::Relaxed).expose_provenance());
                (self.ranks[entry], self.limits[entry], self.bases[entry]) = (rank as u64, limit, base);
            }
        }
    }

    /// As [`Windows::locate`], if the elements make one word and the rank has an entry.
    #[inline(always)]
    pub fn locate_word<T>(&self, slice: GlobalSlice<T>, count: usize) -> Option<*mut u8> {
        let (place, offset) = (slice.start.place, slice.start.offset);
        let entry = place as usize % ENTRIES;
        require(count.checked_mul(size_of::<T>()) == Some(WORD as usize))?;
        require(count <= slice.len())?;
        require(self.ranks[entry] == place)?;
        require(offset < self.limits[entry])?;
        Some(std::ptr::with_exposed_provenance_mut(self.bases[entry] + offset as usize))
    }
}

#[inline(always)]
fn require(holds: bool) -> Option<()> {
    if !holds {
        copy::seldom();
        return None;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::address::Address;
    use crate::base::pointer::POISON;

    #[test]
    fn the_cache_gives_the_windows_address_or_none() {
        let (windows, memory, mut cache) = (Windows::new(300), [[0_u8; 24]; 3], WindowCache::EMPTY);
        [1, 2, 130].into_iter().zip(&memory).for_each(|(rank, at)| windows.open(rank, NonNull::from(at).cast(), 24));
        cache.fill(&windows);
        for (rank, segment) in (0..400).flat_map(|rank| [(rank, 0), (rank, 1)]) {
            for (offset, room, count) in
                [0, 16, 17, 24, POISON].into_iter().flat_map(|at| [(at, 2, 2), (at, 1, 2), (at, 2, 1)])
            {
                let slice = GlobalSlice::<u32>::new(Address { rank, segment, offset }, room);
                let expected = windows.locate(slice, count).filter(|_| count == 2 && rank != 2);
                assert_eq!(cache.locate_word(slice, count), expected, "{rank} {segment} {offset} {room} {count}");
            }
        }
    }
}
