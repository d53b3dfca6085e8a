//! One atomic operation on many words of one rank.

use std::ptr::null_mut;

use bytemuck::{Pod, Zeroable};

use super::{Atomic, AtomicOp, Atomics, Mechanism, require_fetching, require_one_operand};
use crate::base::copy;
use crate::base::error::Result;
use crate::base::pointer::GlobalSlice;
use crate::core::transfer::{CheckedRma, Event, Group};
use crate::inspect::{Kind, Way};

/// A locked instruction waits for its own cache miss, so each is asked for this many updates ahead.
const LOOK_AHEAD: usize = 32;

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
        if let Some(checked) = CheckedRma::for_memory(rma, words.start.address()) {
            // SAFETY: the caller's promise.
            let launch = &mut |group: &mut Group| unsafe { self.start_batch(op, words, updates, group) };
            return checked.batch(words, updates, launch).map(|event| group.add(event));
        }
        let way = if mapped.is_some() { Way::Mapped } else { Way::Relayed };
        rma.engine.watch.count_transfer(Kind::Atomic, words.rank(), updates.len() * size_of::<T>(), way);
        // SAFETY: the words are in bounds and aligned, the caller vouches for the indices, and nothing is fetched.
        unsafe {
            match mapped {
                Some(first) => apply_all::<T>(first, op, updates),
                None => rma.relay_updates::<T>(words.start.address(), op, updates, null_mut(), &mut |event| {
                    group.add(event)
                })?,
            }
        }
        Ok(())
    }

    /// Performs `op`, which has been checked, with this CPU.
    ///
    /// # Safety
    /// As for [`apply_all`].
    pub(crate) unsafe fn apply_mapped(self, op: AtomicOp, first: *mut T, updates: &[Update]) {
        // SAFETY: the caller's promise.
        unsafe { apply_all::<T>(first.cast(), op, updates) }
    }

    /// Performs `op` on some words of each slice, and gives their old values in that order.
    ///
    /// # Safety
    /// Every index is within its slice.
    #[track_caller]
    pub(crate) unsafe fn fetch_batches(
        self,
        op: AtomicOp,
        batches: &[(GlobalSlice<T>, Vec<Update>)],
    ) -> Result<Vec<T>> {
        self.require_for_batch(op).and_then(|()| require_fetching(op))?;
        let (rma, mut olds) = (self.rma, vec![T::zeroed(); batches.iter().map(|(_, updates)| updates.len()).sum()]);
        let mut rest = &mut olds[..];
        rma.scope(|scope| {
            for &(words, ref updates) in batches {
                let olds = rest.split_off_mut(..updates.len()).expect("there is one for each update");
                // SAFETY: the scope's end waits before `olds` is used, and the caller vouches for the indices.
                unsafe { self.start_fetches(op, words, updates, olds.as_mut_ptr(), &mut |event| scope.track(event)) }?;
            }
            Ok(())
        })?;
        Ok(olds)
    }

    /// # Safety
    /// Every index is within `words`. `olds` has room for each update, until the events given to `track` have happened.
    #[track_caller]
    unsafe fn start_fetches(
        self,
        op: AtomicOp,
        words: GlobalSlice<T>,
        updates: &[Update],
        olds: *mut T,
        track: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let rma = self.rma;
        if let Some(checked) =
            CheckedRma::for_memory(rma, words.start.address()).filter(|_| self.mechanism() == Mechanism::Cpu)
        {
            // SAFETY: the caller's promise.
            let launch = &mut |group: &mut Group| unsafe {
                self.start_fetches(op, words, updates, olds, &mut |it| group.add(it))
            };
            return checked.batch(words, updates, launch).map(track);
        }
        if self.mechanism() == Mechanism::Cpu && rma.engine.routes.segments.resolve(words, words.len())?.is_none() {
            rma.engine.watch.count_transfer(Kind::Atomic, words.rank(), updates.len() * size_of::<T>(), Way::Relayed);
            // SAFETY: the caller's promise.
            return unsafe { rma.relay_updates(words.start.address(), op, updates, olds, track) };
        }
        updates.iter().enumerate().try_for_each(|(position, &Update { index, operand })| {
            // SAFETY: the caller's promise.
            unsafe { self.start_raw(op, words.at(index), T::from_word(operand), T::zeroed(), olds.add(position)) }
                .map(&mut *track)
        })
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
