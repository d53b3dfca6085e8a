//! The ranks that share memory with this one, and the doorbell on which each one's threads sleep, whatever they wait for.

use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::memory::{Mapping, whole_pages};
use crate::base::wait::{Doorbell, Fencing};
use crate::bootstrap::Neighbourhood;

/// In `indices`, a rank outside the neighbourhood.
const FAR: u16 = u16::MAX;

#[derive(Clone)]
pub(crate) struct Doorbells {
    /// One for each neighbour.
    all: NonNull<[CachePadded<Doorbell>]>,
    own: *const CachePadded<Doorbell>,
    _memory: Arc<Mapping>,
    /// By rank, its place in the neighbourhood.
    indices: Arc<[u16]>,
    pub fencing: Fencing,
}

// SAFETY: the pointers lead to atomics in memory that `_memory` keeps mapped.
unsafe impl Send for Doorbells {}
// SAFETY: as above.
unsafe impl Sync for Doorbells {}

impl Doorbells {
    /// The shared bytes that `neighbours` ranks need: whole pages.
    pub fn footprint(neighbours: usize) -> usize {
        whole_pages(neighbours * size_of::<CachePadded<Doorbell>>())
    }

    /// `memory` is the neighbourhood's, and starts with [`footprint`](Doorbells::footprint) zeroes.
    pub fn new(memory: Arc<Mapping>, neighbourhood: &Neighbourhood, size: usize, fencing: Fencing) -> Result<Self> {
        let Neighbourhood { ranks, index, .. } = neighbourhood;
        if ranks.len() > usize::from(FAR) {
            return Err(Error::new(ErrorCode::ConduitUnusable, format!("a host can have at most {FAR} ranks")));
        }
        let mut indices = vec![FAR; size];
        (0..).zip(ranks).for_each(|(index, &rank)| indices[rank] = index);
        let first = memory.base().cast::<CachePadded<Doorbell>>();
        let (all, own) = (NonNull::slice_from_raw_parts(first, ranks.len()), first.as_ptr().wrapping_add(*index));
        Ok(Doorbells { all, own, _memory: memory, indices: indices.into(), fencing })
    }

    /// A rank is its own neighbour.
    #[inline(always)]
    pub fn is_neighbour(&self, rank: usize) -> bool {
        self.indices[rank] != FAR
    }

    /// A rank's place in the neighbourhood, or else a number beyond its end.
    #[inline(always)]
    pub(super) fn index_of(&self, rank: usize) -> Option<usize> {
        self.indices.get(rank).map(|&index| index.into())
    }

    #[inline(always)]
    pub(super) fn all(&self) -> &[CachePadded<Doorbell>] {
        // SAFETY: the mapping holds them, and they are valid when zero.
        unsafe { self.all.as_ref() }
    }

    #[inline(always)]
    pub fn own(&self) -> &Doorbell {
        // SAFETY: it is one of `all`.
        unsafe { &*self.own }
    }

    /// Wakes this rank's threads, to see what the caller has done.
    #[inline]
    pub fn wake_threads(&self) {
        self.fencing.before_ringing();
        self.own().ring();
    }

    /// Wakes the threads of all neighbours, if there are just `count`, and says whether it did.
    #[inline(always)]
    pub fn wake_all(&self, count: usize) -> bool {
        if count == self.all().len() {
            self.fencing.before_ringing();
            self.all().iter().for_each(|doorbell| doorbell.ring());
        }
        count == self.all().len()
    }

    /// Wakes the threads of these neighbours, for one fence.
    #[inline(always)]
    pub fn wake(&self, ranks: impl IntoIterator<Item = usize>) {
        self.fencing.before_ringing();
        ranks.into_iter().for_each(|rank| self.all()[usize::from(self.indices[rank])].ring());
    }
}
