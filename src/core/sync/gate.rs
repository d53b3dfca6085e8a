//! The barrier within a neighbourhood, in shared memory.
//!
//! Ranks count themselves in at the leaves of a tree of counters, and the last at each node carries on upwards. The
//! last of all opens the gate, so nobody relies on a rank that has already arrived. An anonymous barrier touches
//! nothing but the counters. Nobody can arrive at the next barrier before this one opens, and that one cannot open
//! before all have arrived, so one set of counters and votes is enough.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::vote::{Ballot, Vote};
use crate::base::memory::Mapping;
use crate::base::sync::{AtomicU32, Plain};

const RADIX: usize = if cfg!(loom) { 2 } else { 8 };
/// Added to a count beside 1, by a rank or subtree that has cast a vote.
const VOTED: u32 = 1 << 16;

/// Each member has one, for its vote and for the counter that has its index.
#[repr(C, align(128))]
struct Cell {
    count: AtomicU32,
    /// In cell 0, the root: twice the number of barriers passed, plus one if the last had an outcome.
    opened: AtomicU32,
    _own_line: [u8; 56],
    vote: UnsafeCell<Vote>,
    has_vote: UnsafeCell<bool>,
    vote_accesses: Plain,
}

pub(super) struct Gate {
    /// One for each member, and one more for the outcome.
    cells: *const Cell,
    _memory: Arc<Mapping>,
    ranks: Box<[usize]>,
    index: usize,
    /// From this member's leaf to the root: each node's cell, and how many arrive there.
    path: Box<[(usize, u32)]>,
}

// SAFETY: the cells are in memory that `_memory` keeps mapped, and the counters order every access to a vote.
unsafe impl Send for Gate {}
// SAFETY: as above.
unsafe impl Sync for Gate {}

impl Gate {
    pub fn footprint(members: usize) -> usize {
        (members + 1) * size_of::<Cell>()
    }

    /// `memory` has [`footprint`](Gate::footprint) zeroes at `offset`, a multiple of the page size.
    pub fn new(memory: Arc<Mapping>, offset: usize, ranks: &[usize], index: usize) -> Gate {
        let mut widths = vec![ranks.len()];
        while widths.len() == 1 || widths[widths.len() - 1] > 1 {
            widths.push(widths[widths.len() - 1].div_ceil(RADIX));
        }
        let node = |level: usize| {
            let node = index / RADIX.pow(level as u32);
            let above: usize = widths[level + 1..].iter().sum();
            (above + node, (widths[level - 1] - node * RADIX).min(RADIX) as u32)
        };
        let path = (1..widths.len()).map(node).collect();
        Gate { cells: memory.at(offset).cast(), _memory: memory, ranks: ranks.into(), index, path }
    }

    /// Counts this member in. The last gets `Some`, which says whether any has cast a vote.
    ///
    /// # Safety
    /// The member arrives once at each barrier, and only after it has seen the one before open.
    #[inline]
    pub unsafe fn arrive(&self, ballot: Ballot) -> Option<bool> {
        let mut voted = ballot.key.is_some();
        if voted {
            // SAFETY: nobody reads this vote between the last opening and this member's arrival.
            unsafe { self.cell(self.index).cast(Vote::new(self.ranks[self.index], ballot)) };
        }
        for &(node, expected) in &self.path {
            let (count, step) = (&self.cell(node).count, if voted { 1 + VOTED } else { 1 });
            let total = count.fetch_add(step, AcqRel) + step;
            if total % VOTED < expected {
                return None;
            }
            count.store(0, Relaxed);
            voted = total >= VOTED;
        }
        Some(voted)
    }

    /// # Safety
    /// The caller was the last to arrive, and the gate has not opened.
    pub unsafe fn merge_votes(&self) -> Vote {
        // SAFETY: all members have arrived, and none casts a vote again before the gate opens.
        let vote =
            |(index, &rank)| unsafe { self.cell(index).take() }.unwrap_or_else(|| Vote::new(rank, Ballot::ANONYMOUS));
        self.ranks.iter().enumerate().map(vote).fold(Vote::NONE, Vote::merge)
    }

    /// Lets everybody through barrier `epoch`.
    ///
    /// # Safety
    /// All members have arrived at that barrier, and it is opened once.
    #[inline]
    pub unsafe fn open(&self, epoch: u32, outcome: Option<Vote>) {
        if let Some(outcome) = outcome {
            // SAFETY: every member read the last outcome before it arrived again.
            unsafe { self.cell(self.ranks.len()).cast(outcome) };
        }
        self.cell(0).opened.store(epoch.wrapping_add(1) << 1 | u32::from(outcome.is_some()), Release);
    }

    /// The number of the barrier that has not opened yet, less its top bit.
    pub fn epoch(&self) -> u32 {
        self.cell(0).opened.load(Acquire) >> 1
    }

    /// `Some` once barrier `epoch` has opened, with its outcome if it had one.
    ///
    /// # Safety
    /// The member has arrived at that barrier, and uses the outcome only until it arrives at the next.
    #[inline]
    pub unsafe fn passed(&self, epoch: u32) -> Option<Option<&Vote>> {
        let opened = self.cell(0).opened.load(Acquire);
        // SAFETY: the next outcome is written only after this member arrives again.
        (opened & !1 != epoch << 1).then(|| (opened & 1 == 1).then(|| unsafe { self.cell(self.ranks.len()).view() }))
    }

    #[inline]
    fn cell(&self, index: usize) -> &Cell {
        // SAFETY: the mapping holds this many cells, which are valid when zero.
        unsafe { &std::slice::from_raw_parts(self.cells, self.ranks.len() + 1)[index] }
    }
}

impl Cell {
    /// # Safety
    /// Nobody else is using this cell's vote.
    unsafe fn cast(&self, vote: Vote) {
        self.vote_accesses.write();
        // SAFETY: the caller's promise.
        unsafe { (*self.vote.get(), *self.has_vote.get()) = (vote, true) };
    }

    /// # Safety
    /// As for `cast`.
    unsafe fn take(&self) -> Option<Vote> {
        self.vote_accesses.write();
        // SAFETY: the caller's promise.
        unsafe { self.has_vote.get().replace(false).then(|| *self.vote.get()) }
    }

    /// # Safety
    /// Nobody casts or takes this cell's vote while the result is in use.
    #[inline(always)]
    unsafe fn view(&self) -> &Vote {
        self.vote_accesses.read();
        // SAFETY: the caller's promise.
        unsafe { &*self.vote.get() }
    }
}

#[cfg(all(test, loom))]
#[path = "gate_models.rs"]
mod models;
