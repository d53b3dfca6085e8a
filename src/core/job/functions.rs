//! Registering functions over serde values, for the rest of the job or for a scope.

use std::cell::RefCell;
use std::marker::PhantomData;

use super::Job;
use crate::base::error::Result;
use crate::core::messages::{CallContext, Function, HandlerSlot, Value};

/// Registers functions whose handlers borrow from the caller. See [`Job::with_functions`].
pub struct FunctionScope<'env> {
    job: &'env Job,
    slots: RefCell<Vec<HandlerSlot>>,
    /// Those of the functions that all ranks have registered.
    numbers: RefCell<Vec<u32>>,
    /// Invariant, so that nothing shorter-lived than the scope can be lent.
    data: PhantomData<&'env mut &'env ()>,
}

impl<'env> FunctionScope<'env> {
    /// The program never owns the scope, so it cannot leak it.
    #[track_caller]
    pub(super) fn run<T>(job: &'env Job, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let scope = FunctionScope { job, slots: RefCell::default(), numbers: RefCell::default(), data: PhantomData };
        let value = work(&scope)?;
        job.quiesce_fully().map(|()| value)
    }

    /// Collective: like [`Job::function`], for a handler that borrows. It is dropped when the scope ends.
    #[track_caller]
    pub fn function<A: Value, R: Value>(
        &self,
        handler: impl FnMut(&CallContext<'_, A, R>, A) -> Result<R> + Send + 'env,
    ) -> Result<Function<A, R>> {
        // SAFETY: the scope empties the slot when it is dropped, which is within `'env`.
        let (function, number) = unsafe { register(self.job, handler, |slot| self.slots.borrow_mut().push(slot)) }?;
        self.numbers.borrow_mut().push(number);
        Ok(function)
    }
}

impl Drop for FunctionScope<'_> {
    fn drop(&mut self) {
        // In a forked child no handler runs, and one may seem to.
        if self.job.is_forked() {
            return;
        }
        // All are taken out before any is dropped, since a drop may panic.
        let handlers: Vec<_> = self.slots.get_mut().iter().map(HandlerSlot::empty).collect();
        self.numbers.get_mut().iter().for_each(|&number| self.job.engine.handlers.typed.free(number));
        drop(handlers);
    }
}

/// Gives the function and its number. `keep` is given its slot before any rank can call it.
///
/// # Safety
/// The slot is emptied before anything that `handler` borrows ends.
#[track_caller]
pub(super) unsafe fn register<A: Value, R: Value>(
    job: &Job,
    handler: impl FnMut(&CallContext<'_, A, R>, A) -> Result<R> + Send,
    keep: impl FnOnce(HandlerSlot),
) -> Result<(Function<A, R>, u32)> {
    let (voter, number) = job.begin_registering()?;
    // SAFETY: the caller's promise.
    let (function, slot) = unsafe { Function::new(job.messenger.mailer(), number, handler) };
    keep(slot.clone());
    job.finish_registering::<A, R>(voter, slot.into_entry(), Ok(()))?;
    job.messenger.expect_cascades();
    Ok((function, number))
}
