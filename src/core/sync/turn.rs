//! The right to make a channel's next calls. A blocking collective takes it, and advances on its caller's stack.

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::channel::{Channel, state};
use super::{Collective, JOB};
use crate::am;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::wait::Crowding;
use crate::core::engine::{Checker, Serve};
use crate::inspect::races::{Event, Meeting};
use crate::inspect::{Kind, NumberedCall, Reason, Site};

const LINGER: u32 = 24;

/// A collective call, as reports and statistics show it.
#[derive(Clone, Copy)]
pub(crate) struct Purpose {
    pub collective: Collective,
    pub root: Option<u32>,
    /// What all members must agree on.
    pub bytes: u64,
    /// The bytes that statistics give this member's call.
    pub counted: usize,
}

impl Purpose {
    #[inline(always)]
    pub fn new(collective: Collective) -> Purpose {
        Purpose { collective, root: None, bytes: 0, counted: 0 }
    }

    #[inline(always)]
    pub(super) fn numbered(self, sequence: u64) -> NumberedCall {
        NumberedCall { kind: self.collective.kind(), sequence: sequence as u32, root: self.root, bytes: self.bytes }
    }
}

pub(crate) struct Turn<'a> {
    pub channel: &'a Channel,
    pub(super) purpose: Purpose,
    pub(super) progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(super) enum Progress {
    Between,
    /// The other members depend on this one's running the call to its end.
    Running,
    /// The member has arrived at a vote or a barrier, which the others can pass without it.
    Arrived,
}

impl Channel {
    /// Takes the channel, once its non-blocking collectives have finished.
    #[inline(always)]
    #[track_caller]
    pub fn take_turn(&self, purpose: Purpose) -> Result<Turn<'_>> {
        match self.try_take_turn(purpose)? {
            Some(turn) => Ok(turn),
            None => Ok(Turn { channel: self, purpose, progress: self.wait_for_turn(purpose)? }),
        }
    }

    /// Takes the channel if it is free.
    #[inline(always)]
    pub fn try_take_turn(&self, purpose: Purpose) -> Result<Option<Turn<'_>>> {
        am::require_outside_callbacks(purpose.collective.name())?;
        self.engine.require_alive()?;
        let is_taken = self.try_change(state::FREE, state::HELD).is_ok();
        Ok(is_taken.then(|| Turn { channel: self, purpose, progress: Progress::Between }))
    }

    #[cold]
    #[track_caller]
    fn wait_for_turn(&self, purpose: Purpose) -> Result<Progress> {
        if self.id == JOB && self.try_change(state::ARRIVED, state::HELD).is_ok() {
            return Ok(Progress::Arrived);
        }
        let queued = self.common.tasks.last_call(self);
        let awaited = queued.unwrap_or(Purpose::new(Collective::Barrier).numbered(self.sequence()));
        self.engine.wait(Reason::Collective(&self.watch, awaited), Serve::permitted(), || {
            if self.id != JOB {
                self.try_pass_arrival();
            }
            match self.try_change(state::FREE, state::HELD) {
                Ok(_) => Ok(Some(Progress::Between)),
                Err(state::QUEUED) => Ok(None),
                Err(state::ARRIVED) if self.id != JOB => Ok(None),
                Err(state) => Err(self.unavailable(state, purpose)),
            }
        })
    }

    #[cold]
    pub(super) fn unavailable(&self, state: u8, purpose: Purpose) -> Error {
        let (place, fix) = match self.id {
            _ if state == state::DESTROYED => return destroyed(purpose.collective.name()),
            JOB => (
                "another collective call",
                "wait for the split barrier first, and make collective calls from one thread at a time",
            ),
            _ => ("a blocking collective on the same team", "give each thread a team of its own, from `duplicate`"),
        };
        let summary = format!("`{}` was called while this rank is in {place}", purpose.collective.name());
        Error::new(ErrorCode::CollectiveInProgress, summary).fix(fix)
    }
}

thread_local! {
    /// For the race checker: the type of the elements of the collective call that this thread is about to enter.
    static ELEMENT: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// What reports and the race checker are told.
impl Channel {
    #[inline(always)]
    #[track_caller]
    pub(super) fn note_entry(&self, call: NumberedCall, counted: usize) {
        if self.engine.watch.begin_collective(&self.watch, call, counted) {
            self.log_arrival(call.kind, call.sequence);
        }
    }

    /// Precedes a call whose members compare only the number of bytes.
    #[inline(always)]
    pub fn note_element<T>(&self) {
        if self.engine.checker.is_some() {
            ELEMENT.set(Some(std::any::type_name::<T>()));
        }
    }

    #[cold]
    #[track_caller]
    fn log_arrival(&self, kind: Kind, sequence: u32) {
        let Some(checking) = Checker::of(&self.engine) else { return };
        let (meeting, site, this) =
            (Meeting(self.watch.id, sequence), Site::of_caller().in_program(), self.this.clone());
        let has_ended =
            move || this.upgrade().is_none_or(|channel| (channel.sequence() as u32).wrapping_sub(sequence) as i32 > 0);
        checking.note(|log| {
            let (name, site, element) =
                (log.text(kind.name()), log.site(site), ELEMENT.take().map(|name| log.text(name)));
            log.push(Event::Arrive { meeting, members: self.roster.size as u32, name, site, element });
            log.await_departure(meeting, Box::new(has_ended));
        });
        checking.hand_over();
    }
}

impl<'a> Turn<'a> {
    /// Enters the channel's next call, which must then be run to its end.
    #[inline(always)]
    #[track_caller]
    pub fn begin(&mut self) {
        let (channel, call) = (self.channel, self.purpose.numbered(self.channel.sequence()));
        channel.note_entry(call, self.purpose.counted);
        self.progress = Progress::Running;
    }

    /// Leaves a call that has run to its end.
    #[inline(always)]
    pub fn end(&mut self) {
        self.channel.end_call();
        self.progress = Progress::Between;
    }

    /// Leaves the team's last call.
    pub fn destroy(mut self) {
        self.end();
        self.channel.leave_boards();
        self.channel.release(state::DESTROYED);
        std::mem::forget(self);
    }

    /// Spins for about as long as it would take to queue the collective, and says whether `ready` came to hold.
    #[inline(always)]
    pub fn linger(&self, mut ready: impl FnMut() -> bool) -> bool {
        let spins = if self.channel.engine.crowding == Crowding::Crowded { 0 } else { LINGER };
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
        self.channel.engine.wait(self.reason(), Serve::permitted(), || Ok(ready().then_some(())))
    }

    /// Advances `machine` to its end.
    #[inline]
    #[track_caller]
    pub fn drive<T>(&self, machine: impl Future<Output = T>) -> Result<T> {
        let mut machine = pin!(machine);
        loop {
            // Each move starts a new wait, so that a long transfer does not go to sleep.
            let step = self.channel.engine.wait(self.reason(), Serve::permitted(), || {
                let (step, has_moved) =
                    self.channel.step(|| machine.as_mut().poll(&mut Context::from_waker(Waker::noop())));
                Ok((has_moved || step.is_ready()).then_some(step))
            })?;
            if let Poll::Ready(value) = step {
                return Ok(value);
            }
        }
    }

    #[inline(always)]
    pub(super) fn reason(&self) -> Reason<'a> {
        Reason::Collective(&self.channel.watch, self.purpose.numbered(self.channel.sequence()))
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.progress {
            Progress::Between => self.channel.release(state::FREE),
            Progress::Arrived => self.channel.release(state::ARRIVED),
            // Unless the job has failed already, an operator has panicked, and the other members would wait for ever.
            Progress::Running => self.channel.fail_for_operator(),
        }
    }
}

#[cold]
pub(crate) fn destroyed(call: &str) -> Error {
    Error::new(ErrorCode::TeamDestroyed, format!("`{call}` was called on a team that has been destroyed"))
}
