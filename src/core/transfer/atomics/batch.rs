//! One atomic operation on many words of one rank.

use bytemuck::{Pod, Zeroable};

use super::{Atomic, AtomicOp, Atomics, Mechanism, require_one_operand};
use crate::base::copy;
use crate::base::error::Result;
use crate::base::pointer::GlobalSlice;
use crate::core::transfer::{Event, Group};
use crate::inspect::{Kind, Way};

/// A locked instruction waits for its own cache miss, so each is asked for this many updates ahead.
const LOOK_AHEAD: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Update {
    /// The word's index in a slice.
    pub index: usize,
    /// Its bits, extended with zeroes.
    pub operand: u64,
}

impl<T: Atomic> Atomics<'_, T> {
    /// Whether a batch may have `op`.
    pub(crate) fn require_for_batch(self, op: AtomicOp) -> Result<()> {
        require_one_operand(op).and_then(|()| self.require(op))
    }

    /// Starts `op`, which has been checked, on some of `words`. Those that travel in messages share them.
    ///
    /// # Safety
    /// Every index is within `words`.
    #[track_caller]
    pub(crate) unsafe fn start_batch(
        self,
        op: AtomicOp,
        words: GlobalSlice<T>,
        updates: &[Update],
        group: &mut Group,
    ) -> Result<()> {
        if self.mechanism() != Mechanism::Cpu {
            let start = |update: &Update| self.start_update(op, words.at(update.index), T::from_word(update.operand));
            return updates.iter().try_for_each(|update| start(update).map(|event| group.add(event)));
        }
        let rma = self.rma;
        rma.engine.routes.segments.resolve(words, words.len())?;
        let mapped = rma.resolve_word(words.at(0))?;
        let way = if mapped.is_some() { Way::Mapped } else { Way::Relayed };
        rma.engine.watch.count_transfer(Kind::Atomic, words.rank(), updates.len() * size_of::<T>(), way);
        group.add(match mapped {
            Some(first) => {
                // SAFETY: the words are in bounds and aligned, and the caller vouches for the indices.
                unsafe { apply_all::<T>(first, op, updates) };
                Event::COMPLETE
            }
            None => rma.relay_updates::<T>(words.start.address(), op, updates)?,
        });
        Ok(())
    }
}

/// # Safety
/// `first` is aligned, and the word at each index from there lies in a mapped segment.
pub(super) unsafe fn apply_all<T: Atomic>(first: *mut u8, op: AtomicOp, updates: &[Update]) {
    #[inline(always)]
    unsafe fn each<T: Atomic>(first: *mut u8, op: AtomicOp, updates: &[Update]) {
        let word = |update: &Update| first.wrapping_add(update.index * size_of::<T>());
        let mut ahead = updates.iter().map(|update| copy::prefetch_for_writing(word(update)));
        ahead.by_ref().take(LOOK_AHEAD).for_each(drop);
        for update in updates {
            ahead.next();
            // SAFETY: the caller's promise.
            unsafe { T::apply(word(update), op, T::from_word(update.operand), T::zeroed()) };
        }
    }
    // SAFETY: the caller's promise. With a constant operation and no result, each of these is one instruction.
    unsafe {
        match op {
            AtomicOp::Add => each::<T>(first, AtomicOp::Add, updates),
            AtomicOp::And => each::<T>(first, AtomicOp::And, updates),
            AtomicOp::Or => each::<T>(first, AtomicOp::Or, updates),
            AtomicOp::Xor => each::<T>(first, AtomicOp::Xor, updates),
            _ => each::<T>(first, op, updates),
        }
    }
}
