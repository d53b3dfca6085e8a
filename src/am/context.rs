//! What the calling thread may do now: it may be inside a handler or an operator, building a payload, or deferring handlers.

use std::cell::Cell;
use std::marker::PhantomData;

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::private::PrivateAccess;
use crate::base::scoped::with_value;
use crate::inspect::OPERATOR;

pub(super) const IN_HANDLER: u64 = 1;
pub(super) const DRAFTING: u64 = 1 << 16;
const GUARDED: u64 = 1 << 32;

thread_local! {
    /// A count of each of the three above.
    static CONTEXT: Cell<u64> = const { Cell::new(0) };
    /// This thread is in a reduction's operator that the program supplied.
    static IN_OPERATOR: Cell<bool> = const { Cell::new(false) };
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// Holds one count of the thread's context.
pub(super) struct Entered<const KIND: u64>(PhantomData<*const ()>);

impl<const KIND: u64> Entered<KIND> {
    #[inline(always)]
    pub fn new() -> Self {
        CONTEXT.set(CONTEXT.get() + KIND);
        Entered(PhantomData)
    }
}

impl<const KIND: u64> Drop for Entered<KIND> {
    #[inline(always)]
    fn drop(&mut self) {
        // `forget_guards` may have taken a guard's count.
        if KIND != GUARDED || CONTEXT.get() >= GUARDED {
            CONTEXT.set(CONTEXT.get() - KIND);
        }
    }
}

/// While it lives, no call on this thread runs a handler. See [`Job::defer_handlers`](crate::Job::defer_handlers).
#[must_use = "handlers are deferred only while the guard lives"]
pub struct HandlerGuard<'job> {
    _entered: Entered<GUARDED>,
    job: PhantomData<&'job ()>,
}

impl HandlerGuard<'_> {
    pub(crate) fn new() -> Self {
        HandlerGuard { _entered: Entered::new(), job: PhantomData }
    }
}

#[inline(always)]
pub(crate) fn may_run_handlers() -> bool {
    CONTEXT.get() == 0
}

/// Whether a wait may call the yield hook, whose tasks could make any call.
pub(crate) fn may_yield() -> bool {
    may_run_handlers() && !HOLDS_LOCK.get() && !IN_OPERATOR.get() && !PrivateAccess::is_granted()
}

/// Runs `work`, which waits while it holds a lock of the library's.
pub(crate) fn without_yielding<T>(work: impl FnOnce() -> T) -> T {
    with_value(&HOLDS_LOCK, true, work)
}

/// Refuses a call that sends a request or waits for another rank's program.
#[inline(always)]
pub(crate) fn require_outside_handlers(call: &'static str) -> Result<()> {
    if CONTEXT.get().is_multiple_of(GUARDED) { Ok(()) } else { Err(refuse(call)) }
}

/// Runs the program's operator, which may not enter a collective.
#[inline]
pub(crate) fn in_operator<T>(operator: impl FnOnce() -> T) -> T {
    OPERATOR.begin(0, 0);
    scopeguard::defer!(OPERATOR.end());
    with_value(&IN_OPERATOR, true, operator)
}

/// Refuses a collective call.
#[inline(always)]
pub(crate) fn require_outside_callbacks(call: &'static str) -> Result<()> {
    require_outside_handlers(call)?;
    if IN_OPERATOR.get() { Err(refuse_in_operator(call)) } else { Ok(()) }
}

#[cold]
fn refuse_in_operator(call: &str) -> Error {
    Error::new(ErrorCode::InHandler, format!("`{call}` may not be called inside a reduction's operator"))
}

/// Refuses a call that could wait for ever unless this thread runs handlers.
#[inline(always)]
pub(crate) fn require_polling(call: &'static str) -> Result<()> {
    if may_run_handlers() { Ok(()) } else { Err(refuse(call)) }
}

/// Refuses a reply under a guard, since one that waits for room has to run handlers.
#[inline(always)]
pub(super) fn require_unguarded() -> Result<()> {
    if CONTEXT.get() < GUARDED { Ok(()) } else { Err(refuse_reply("a handler may not reply while it defers handlers")) }
}

#[cold]
pub(super) fn refuse_reply(why: &str) -> Error {
    Error::new(ErrorCode::InHandler, why)
}

/// Undoes guards that were leaked, so that they do not outlive their job.
pub(crate) fn forget_guards() {
    CONTEXT.set(CONTEXT.get() % GUARDED);
}

#[cold]
fn refuse(call: &str) -> Error {
    let (when, fix) = match CONTEXT.get() {
        context if !context.is_multiple_of(DRAFTING) => {
            ("inside a handler", "send to a `Function`, or note the work in the handler and do it outside")
        }
        context if !context.is_multiple_of(GUARDED) => {
            ("while a payload is being built in place", "send or drop the draft first")
        }
        _ => ("while handlers are deferred", "drop the guard first, or use a call that does not wait"),
    };
    Error::new(ErrorCode::InHandler, format!("`{call}` may not be called {when}")).fix(fix)
}
