//! The distributed locks that this rank holds, so that a report can name the holder of one that others wait for.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;

use super::site::{SharedSite, Site};
use super::watch::Watch;

const FREE: u64 = 0;
const OFFSET_BITS: u32 = 40;

/// A lock's name: the rank whose segment has it, and its offset there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LockId {
    pub home: usize,
    pub offset: u64,
}

impl LockId {
    /// Never `FREE`. A lock beyond the first terabyte has none.
    #[inline]
    fn word(self) -> Option<u64> {
        (self.offset + 1 < 1 << OFFSET_BITS).then(|| (self.home as u64) << OFFSET_BITS | (self.offset + 1))
    }
}

#[derive(Default)]
pub(super) struct Held {
    /// Most programs hold few locks at once, and these cost one compare-swap.
    slots: [(AtomicU64, SharedSite); 8],
    others: Mutex<Vec<(LockId, Site)>>,
}

impl Held {
    pub fn list(&self) -> Vec<(LockId, Site)> {
        let read = |(word, site): &(AtomicU64, SharedSite)| {
            let word = word.load(Acquire).checked_sub(1)?;
            Some((LockId { home: (word >> OFFSET_BITS) as usize, offset: word % (1 << OFFSET_BITS) }, site.load()))
        };
        self.slots.iter().filter_map(read).chain(self.others.lock().iter().copied()).collect()
    }
}

impl Watch {
    /// Notes that this rank has taken `lock`, at its caller's location.
    #[inline]
    #[track_caller]
    pub fn holding(&self, lock: LockId) {
        let (held, site) = (&self.held, Site::of_caller());
        let claim = |word| {
            let is_claimed = |slot: &AtomicU64| slot.compare_exchange(FREE, word, Acquire, Relaxed).is_ok();
            held.slots.iter().find(|(slot, _)| slot.load(Relaxed) == FREE && is_claimed(slot))
        };
        match lock.word().and_then(claim) {
            Some((_, slot)) => slot.store(site),
            None => held.others.lock().push((lock, site)),
        }
    }

    /// Undoes [`holding`](Watch::holding). It comes before the lock is really let go.
    #[inline]
    pub fn released(&self, lock: LockId) {
        let held = &self.held;
        match lock.word().and_then(|word| held.slots.iter().find(|(slot, _)| slot.load(Relaxed) == word)) {
            Some((slot, _)) => slot.store(FREE, Release),
            None => {
                let mut others = held.others.lock();
                if let Some(index) = others.iter().rposition(|&(other, _)| other == lock) {
                    others.remove(index);
                }
            }
        }
    }
}
