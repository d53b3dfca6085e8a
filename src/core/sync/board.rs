//! A board: the shared memory that one member of one team writes, and the team's other members on its host read.
//!
//! It has two parts. A **note** is the member's claim and small data in one agreement, and a short one is a single cache
//! line. Nobody acknowledges it: once a member has finished the next agreement, all have finished this one. A **parcel**
//! is a piece of bulk data for one reader or for all, in a ring of slots. Readers use it where it lies, and count
//! themselves out.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::Claim;
use super::bytes::{Sink, Source};
use super::gate::Gate;
use crate::base::copy::prefetch_for_writing;
use crate::base::sync::{AtomicU32, AtomicU64, Plain};

/// The most bytes in a note, beside its claim.
pub(crate) const NOTE: usize = if cfg!(loom) { 32 } else { 32 << 10 };
/// Two would do, but with more a writer can fetch its next note while nobody is reading it.
const NOTES: usize = if cfg!(loom) { 2 } else { 4 };
/// The most bytes in a parcel.
pub(super) const PARCEL: usize = if cfg!(loom) { 8 } else { 32 << 10 };
/// With fewer, a slot is still in its reader's private cache when it is written again, which slows a stream by half.
const SLOTS: usize = if cfg!(loom) { 2 } else { 16 };

/// Zeroed memory is an empty board.
#[repr(C, align(4096))]
pub(super) struct Board {
    slots: [UnsafeCell<[u8; PARCEL]>; SLOTS],
    /// For each slot, its [`Label`] above its length, which is 0 until its first use.
    headers: CachePadded<[AtomicU64; SLOTS]>,
    /// For each slot, the readers that have yet to finish with it.
    readers: [CachePadded<AtomicU32>; SLOTS],
    /// The members that may still look at this board.
    tenants: CachePadded<AtomicU32>,
    pub notes: Notes,
    slot_accesses: [Plain; SLOTS],
}

// SAFETY: stamps, headers and counts of readers order every access to the cells.
unsafe impl Sync for Board {}

/// What one seat needs for agreements. Zeroed memory has no note.
#[repr(C)]
pub(super) struct Notes {
    pub gate: Gate,
    ring: [Note; NOTES],
}

// SAFETY: stamps and the gate order every access to the cells.
unsafe impl Sync for Notes {}

#[repr(C, align(128))]
struct Note {
    /// One more than the number of its agreement, above 16 bits for its length.
    stamp: AtomicU64,
    claim: UnsafeCell<Claim>,
    bytes: UnsafeCell<[u8; NOTE]>,
    accesses: Plain,
}

impl Notes {
    /// For a member that is alone on its node, and so has no board.
    pub fn private() -> Box<Notes> {
        let layout = std::alloc::Layout::new::<Notes>();
        // SAFETY: the layout is that of `Notes`, which is valid when zero.
        unsafe {
            let notes = std::alloc::alloc_zeroed(layout).cast::<Notes>();
            if notes.is_null() { std::alloc::handle_alloc_error(layout) } else { Box::from_raw(notes) }
        }
    }

    /// # Safety
    /// The caller has finished the agreement before, and nobody else is using this one's note: it is the caller's own,
    /// or the gate has made the caller the one to merge it. `bytes` do not lie in it.
    #[inline(always)]
    pub unsafe fn post(&self, sequence: u64, claim: Claim, bytes: Source<'_>) {
        let note = self.of(sequence);
        note.accesses.write();
        // SAFETY: the caller's promise, and every reader has finished the agreement that last used this note.
        unsafe {
            Sink::from_raw(note.bytes.get().cast(), NOTE).write(0, bytes);
            note.claim.get().write(claim);
        }
        note.stamp.store((sequence + 1) << 16 | bytes.len() as u64, Release);
        prefetch_for_writing(self.of(sequence + 1));
    }

    /// # Safety
    /// The caller is in that agreement, and nobody posts this note again while it uses the bytes.
    #[inline(always)]
    pub unsafe fn read(&self, sequence: u64) -> Option<(Claim, Source<'_>)> {
        let note = self.of(sequence);
        self.posted_length(sequence).map(|length| {
            note.accesses.read();
            // SAFETY: the stamp published the note, and its writer cannot be two agreements ahead of the caller.
            unsafe { (note.claim.get().read(), Source::from_raw(note.bytes.get().cast(), length)) }
        })
    }

    /// The bytes in that agreement's note, once it has been posted.
    #[inline(always)]
    pub fn posted_length(&self, sequence: u64) -> Option<usize> {
        let length = self.of(sequence).stamp.load(Acquire).wrapping_sub((sequence + 1) << 16) as usize;
        (length <= NOTE).then_some(length)
    }

    #[inline(always)]
    fn of(&self, sequence: u64) -> &Note {
        &self.ring[sequence as usize % NOTES]
    }
}

/// Whom a parcel is for, and its number among the writer's parcels for them.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub seat: u16,
    pub number: u16,
}

impl Label {
    /// The seat of a parcel that everybody reads.
    pub const ALL: u16 = u16::MAX;

    fn bits(self) -> u64 {
        u64::from(self.seat) << 16 | u64::from(self.number)
    }
}

impl Board {
    /// Posts the board's parcel number `count`, which is not empty, unless its slot is still being read.
    ///
    /// # Safety
    /// The caller is the board's writer, and exactly `readers` members will take the parcel.
    pub unsafe fn try_post(&self, count: u32, label: Label, readers: u32, bytes: Source<'_>) -> bool {
        let slot = count as usize % SLOTS;
        if self.readers[slot].load(Acquire) != 0 {
            return false;
        }
        self.slot_accesses[slot].write();
        // SAFETY: the slot's last readers have left, and the next come only once the header is stored.
        unsafe { Sink::from_raw(self.slots[slot].get().cast(), PARCEL) }.write(0, bytes);
        self.readers[slot].store(readers, Relaxed);
        self.headers[slot].store(label.bits() << 32 | bytes.len() as u64, Release);
        true
    }

    /// Hands `take` the parcel with this label if it has been posted, and then says whether its slot is free.
    ///
    /// # Safety
    /// The caller is one of the parcel's readers, and takes it once.
    pub unsafe fn try_take(&self, label: Label, take: impl FnOnce(Source<'_>)) -> Option<bool> {
        let (slot, header) = (self.headers.iter().map(|header| header.load(Acquire)).enumerate())
            .find(|&(_, header)| header >> 32 == label.bits() && header as u32 != 0)?;
        self.slot_accesses[slot].read();
        // SAFETY: the header published these bytes, and they stay until this reader has counted itself out.
        take(unsafe { Source::from_raw(self.slots[slot].get().cast(), PARCEL.min(header as u32 as usize)) });
        Some(self.readers[slot].fetch_sub(1, AcqRel) == 1)
    }

    /// For the writer: empties the board for a new team, unless members of the last one may still look at it.
    pub fn try_reserve(&self) -> bool {
        let is_free = self.tenants.compare_exchange(0, 1, Acquire, Relaxed).is_ok();
        if is_free {
            self.headers.iter().for_each(|header| header.store(0, Relaxed));
            self.notes.ring.iter().for_each(|note| note.stamp.store(0, Relaxed));
            self.notes.gate.reset();
        }
        is_free
    }

    /// For the writer of a reserved board, before the team's first collective.
    pub fn admit(&self, members: usize) {
        self.tenants.store(members as u32, Release);
    }

    /// A member has looked at the board for the last time.
    pub fn leave(&self) {
        self.tenants.fetch_sub(1, Release);
    }
}

#[cfg(all(test, loom))]
#[path = "board_models.rs"]
mod models;
