//! Blocking collectives: the calling thread takes the channel, and advances a state machine on its own stack.

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::channel::{Channel, End, state};
use crate::am;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::wait::Crowding;
use crate::core::job::Job;
use crate::core::progress::Serve;
use crate::core::wait::Reason;
use crate::core::watch::{Collective, Kind, OPERATOR};

const LINGER: u32 = 24;

thread_local! {
    /// This thread is in an operator that the program supplied.
    static IN_OPERATOR: Cell<bool> = const { Cell::new(false) };
}

/// A collective, as a stall report shows it.
#[derive(Clone, Copy)]
pub(crate) struct Purpose {
    pub call: &'static str,
    pub kind: Kind,
    pub root: Option<u32>,
    /// What all members must agree on.
    pub bytes: u64,
    /// The bytes that statistics give this member's call.
    pub counted: usize,
}

impl Purpose {
    #[inline(always)]
    pub(super) fn numbered(self, sequence: u64) -> Collective {
        Collective { kind: self.kind, sequence: sequence as u32, root: self.root, bytes: self.bytes }
    }
}

/// The right to run a channel's next collective, which must be run to its end.
pub(crate) struct Turn<'a> {
    pub end: End<'a>,
    purpose: Purpose,
}

impl Job {
    /// Takes the channel, once its non-blocking collectives have finished.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn take_channel<'a>(&'a self, channel: &'a Channel, purpose: Purpose) -> Result<Turn<'a>> {
        let runtime = &*self.runtime;
        require_outside_callbacks(purpose.call)?;
        runtime.require_alive()?;
        if channel.try_take(state::HELD).is_err() {
            self.wait_for_channel(channel, purpose)?;
        }
        Ok(Turn::begin(End { runtime, channel }, purpose))
    }

    /// Takes the channel if it is free.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn try_take_channel<'a>(&'a self, channel: &'a Channel, purpose: Purpose) -> Result<Option<Turn<'a>>> {
        let runtime = &*self.runtime;
        require_outside_callbacks(purpose.call)?;
        runtime.require_alive()?;
        match channel.try_take(state::HELD) {
            Ok(_) => Ok(Some(Turn::begin(End { runtime, channel }, purpose))),
            Err(_) => Ok(None),
        }
    }

    #[cold]
    #[track_caller]
    fn wait_for_channel(&self, channel: &Channel, purpose: Purpose) -> Result<()> {
        let awaited = self.runtime.exchange.tasks.last_call(channel).unwrap_or(purpose.numbered(channel.sequence()));
        let reason = Reason::Team(channel.watch(&self.runtime), awaited);
        self.runtime.wait(reason, Serve::permitted(), || match channel.try_take(state::HELD) {
            Ok(_) => Ok(Some(())),
            Err(state::QUEUED) => Ok(None),
            Err(state) => Err(unavailable(state, purpose.call)),
        })
    }
}

impl<'a> Turn<'a> {
    #[inline(always)]
    #[track_caller]
    fn begin(end: End<'a>, purpose: Purpose) -> Turn<'a> {
        end.runtime.begin_collective(
            end.channel.watch(end.runtime),
            purpose.numbered(end.channel.sequence()),
            purpose.counted,
        );
        Turn { end, purpose }
    }

    /// Spins for about as long as it would take to queue the collective, and says whether `ready` came to hold.
    #[inline(always)]
    pub fn linger(&self, mut ready: impl FnMut() -> bool) -> bool {
        let spins = if self.end.runtime.crowding == Crowding::Crowded { 0 } else { LINGER };
        for _ in 0..spins {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        ready()
    }

    /// Waits until `ready`, which sends nothing, holds.
    #[inline(always)]
    #[track_caller]
    pub fn wait(&self, mut ready: impl FnMut() -> bool) -> Result<()> {
        self.end.runtime.wait(self.reason(), Serve::permitted(), || Ok(ready().then_some(())))
    }

    /// Advances `machine` to its end.
    #[inline]
    #[track_caller]
    pub fn drive<T>(&self, machine: impl Future<Output = T>) -> Result<T> {
        let mut machine = pin!(machine);
        loop {
            // Each move starts a new wait, so that a long transfer does not go to sleep.
            let step = self.end.runtime.wait(self.reason(), Serve::permitted(), || {
                let (step, has_moved) =
                    self.end.step(|| machine.as_mut().poll(&mut Context::from_waker(Waker::noop())));
                Ok((has_moved || step.is_ready()).then_some(step))
            })?;
            if let Poll::Ready(value) = step {
                return Ok(value);
            }
        }
    }

    /// Ends a collective that has run to its end.
    #[inline(always)]
    pub fn finish(self) {
        self.end.finish();
        self.end.channel.release(state::FREE);
        std::mem::forget(self);
    }

    /// Like `finish`, for the team's last collective.
    pub fn destroy(self) {
        self.end.finish();
        self.end.leave_boards();
        self.end.channel.release(state::DESTROYED);
        std::mem::forget(self);
    }

    #[inline(always)]
    fn reason(&self) -> Reason<'_> {
        let End { runtime, channel } = self.end;
        Reason::Team(channel.watch(runtime), self.purpose.numbered(channel.sequence()))
    }
}

/// Unless the job has failed already, an operator has panicked, and the other members would wait for ever.
impl Drop for Turn<'_> {
    #[cold]
    fn drop(&mut self) {
        self.end.runtime.fail(operator_panicked(self.end.runtime.rank));
    }
}

/// Runs the program's operator, which may not enter a collective.
#[inline]
pub(crate) fn in_operator<T>(operator: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        #[inline]
        fn drop(&mut self) {
            IN_OPERATOR.set(false);
            OPERATOR.end();
        }
    }
    IN_OPERATOR.set(true);
    OPERATOR.begin(0, 0);
    let _leave = Leave;
    operator()
}

#[inline(always)]
pub(in crate::core) fn is_in_operator() -> bool {
    IN_OPERATOR.get()
}

#[inline(always)]
pub(in crate::core) fn require_outside_callbacks(call: &'static str) -> Result<()> {
    am::require_outside_handlers(call)?;
    if IN_OPERATOR.get() { Err(refuse_in_operator(call)) } else { Ok(()) }
}

#[cold]
fn refuse_in_operator(call: &str) -> Error {
    Error::new(ErrorCode::InHandler, format!("`{call}` may not be called inside a reduction's operator"))
}

pub(super) fn operator_panicked(rank: usize) -> Error {
    Error::new(ErrorCode::HandlerPanicked, format!("a reduction's operator panicked on rank {rank}"))
}

#[cold]
pub(super) fn unavailable(state: u8, call: &str) -> Error {
    if state == state::DESTROYED {
        return destroyed(call);
    }
    let summary = format!("`{call}` was called while this rank is in a blocking collective on the same team");
    Error::new(ErrorCode::CollectiveInProgress, summary).fix("give each thread a team of its own, from `duplicate`")
}

#[cold]
pub(crate) fn destroyed(call: &str) -> Error {
    Error::new(ErrorCode::TeamDestroyed, format!("`{call}` was called on a team that has been destroyed"))
}
