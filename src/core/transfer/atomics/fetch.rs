//! A fetching atomic operation that is under way.

use super::{Atomic, AtomicOp, Atomics, apply_here};
use crate::base::error::Result;
use crate::base::pointer::GlobalPtr;
use crate::core::transfer::{Event, Rma};

/// The old value that an atomic operation is fetching. Dropping it waits for the operation.
///
/// ```
/// let job = farside::init()?;
/// let word = job.alloc::<i32>(1)?.on(0).at(0);
/// let old = job.atomics().start_fetch(farside::AtomicOp::Min, word, -5)?;
/// // Work that does not need the value.
/// assert_eq!(old.wait()?, 0);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[must_use = "the old value comes from `wait`"]
pub struct Fetch<'job, T> {
    pub(in crate::core::transfer) rma: &'job Rma,
    event: Event,
    old: Old<T>,
}

enum Old<T> {
    /// The word is mapped, so the operation is over.
    Known(T),
    /// One value. It stays in place when the handle moves, and leaks if the handle does.
    OperationFuture(Vec<T>),
}

impl<'job, T: Atomic> Fetch<'job, T> {
    #[track_caller]
    pub(super) fn start(
        atomics: Atomics<'job, T>,
        op: AtomicOp,
        word: GlobalPtr<T>,
        [operand, expected]: [T; 2],
    ) -> Result<Self> {
        if let Some(word) = atomics.locate(op, word).filter(|_| op != AtomicOp::Store) {
            let mut old = T::zeroed();
            // SAFETY: `locate` has checked the word.
            let event = unsafe { apply_here(word, op, [operand, expected], &mut old) };
            return Ok(Fetch { rma: atomics.rma, event, old: Old::Known(old) });
        }
        let mut result = vec![T::zeroed()];
        // SAFETY: the handle keeps the vector until it has waited.
        let event = unsafe { atomics.start_raw(op, word, operand, expected, result.as_mut_ptr()) }?;
        Ok(Fetch { rma: atomics.rma, event, old: Old::OperationFuture(result) })
    }

    /// The event of the value's arrival.
    pub fn event(&self) -> Event {
        self.event
    }

    /// One-sided: waits for the old value.
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        self.rma.await_event(std::mem::take(&mut self.event))?;
        Ok(match &self.old {
            Old::Known(old) => *old,
            Old::OperationFuture(result) => result[0],
        })
    }
}

impl<T> Drop for Fetch<'_, T> {
    fn drop(&mut self) {
        // If the wait fails, the conduits have halted, which frees the result as well.
        if self.event != Event::COMPLETE && !self.rma.engine.is_forked() {
            let _ = self.rma.settle(self.event);
        }
    }
}
