//! Waiting: every wait polls, spins, yields and then sleeps, by the steps in this file.

use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};

use super::exchange::is_in_operator;
use super::progress::Serve;
use super::raw::RawJob;
use super::runtime::Runtime;
use super::watch::{self, Collective, LockId, Published, Site, TeamWatch};
use crate::am;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::wait::{Backoff, NAP};
use crate::conduits::conduit::{Class, Polled};
use crate::conduits::smp;

/// A wait that keeps finding other work never sleeps. It shows in the rank's status after finding some this often.
const BUSY_ROUNDS: u32 = 64;
/// A wait that has found work this often, and answers none of it, is taking in a stream.
const STREAM_ROUNDS: u32 = 8;

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Reason<'a> {
    /// The job's barrier with this number, on behalf of the named call.
    Collective(&'static str, u32),
    /// Other members' parts in a team's collective call.
    Team(&'a TeamWatch, Collective),
    /// A lock, whose holder wakes the next.
    Lock(LockId),
    /// The word at this offset of the rank's own segment. A signal wakes the wait, and a plain put does not.
    Signal(u64),
    /// This rank's reply to a call.
    Reply(usize),
    /// Messages, on the handler thread, which is not stalled however long it waits.
    Work,
    Room(usize, Class),
    /// Puts or gets to this rank.
    Transfer(usize),
    /// Any one of several events.
    Events,
    /// A condition that only handlers change.
    Messages,
    /// A condition that anything may change, such as a put, which wakes nobody.
    Condition,
    /// The acknowledgement of everything sent.
    Drain,
}

/// What one wait remembers between its polls.
struct Vigil<'a> {
    runtime: &'a Runtime,
    backoff: Backoff,
    /// The polls that have found work.
    rounds: u32,
    published: Option<Published<'a>>,
}

impl<'a> Vigil<'a> {
    /// Sends what was held back, since the wait may depend on it.
    #[inline(always)]
    fn begin(runtime: &'a Runtime, publish: impl FnOnce() -> Published<'a>) -> Result<Vigil<'a>> {
        runtime.fatal(runtime.routes.push())?;
        let published = runtime.is_counting().then(publish);
        Ok(Vigil { runtime, backoff: Backoff::new(runtime.crowding), rounds: 0, published })
    }

    /// Follows a poll that did not end the wait. It spins or yields, or else returns `true`: it is time to sleep.
    #[inline(always)]
    fn is_sleepy(&mut self, polled: Polled, pauses: bool, publish: impl FnOnce() -> Published<'a>) -> bool {
        let has_work = polled == Polled::Progress;
        if has_work {
            self.refresh();
            self.rounds = self.rounds.wrapping_add(1);
            // A receiver that keeps up with a stream takes each slot's line before it is written, and the sender then
            // misses on every message.
            if self.rounds >= STREAM_ROUNDS && smp::has_only_received() && !self.runtime.has_tasks() {
                self.backoff.hang_back();
            }
        }
        let is_sleepy = !has_work && !self.backoff.snooze(pauses, || self.runtime.call_yield_hook());
        if is_sleepy || has_work && self.rounds == BUSY_ROUNDS {
            self.published.get_or_insert_with(publish);
        }
        is_sleepy
    }

    #[inline(always)]
    fn refresh(&mut self) {
        self.backoff = Backoff::new(self.runtime.crowding);
    }
}

impl Runtime {
    /// Waits until `ready` gives a value or the job fails.
    #[inline(always)]
    #[track_caller]
    pub fn wait<T>(&self, reason: Reason, serve: Serve, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        if let Some(value) = ready()? {
            return Ok(value);
        }
        // A barrier's last arrival writes its line more than once, and an eager reader would take it away in between.
        let pauses = matches!(reason, Reason::Collective(..));
        if matches!(reason, Reason::Work) {
            watch::admit_stack_signals();
        }
        let caller = Location::caller();
        // SAFETY: the result is kept in a local, which is dropped on return and on unwind.
        let publish = || unsafe { self.publish(reason, Site::at(caller)) };
        let mut vigil = Vigil::begin(self, publish)?;
        loop {
            let polled = match self.poll(serve).and_then(|polled| self.require_alive().map(|()| polled)) {
                Ok(polled) => polled,
                // What completed before the failure still counts.
                Err(failure) => return ready()?.ok_or(failure),
            };
            if let Some(value) = ready()? {
                return Ok(value);
            }
            if vigil.is_sleepy(polled, pauses, publish) {
                let mut value = None;
                let rung = self.sleep(reason, serve, &mut || {
                    value = ready()?;
                    Ok(value.is_some())
                })?;
                match value {
                    Some(value) => return Ok(value),
                    None if rung => vigil.refresh(),
                    None => {}
                }
            }
        }
    }

    /// Returns `false` if there is no hook to call.
    fn call_yield_hook(&self) -> bool {
        let Some(hook) = self.yield_hook.as_ref().filter(|_| am::may_yield() && !is_in_operator()) else {
            return false;
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| hook())) {
            // Unwinding ends the borrows of transfers under way, so they must stop first.
            self.fail(Error::new(ErrorCode::HandlerPanicked, format!("the yield hook of rank {} panicked", self.rank)));
            resume_unwind(panic);
        }
        true
    }

    /// Takes a last look and sleeps. It returns `true` if something may have happened, and `false` after a mere nap.
    #[cold]
    fn sleep(&self, reason: Reason, serve: Serve, ready: &mut dyn FnMut() -> Result<bool>) -> Result<bool> {
        let smp = &self.routes.smp;
        let announcement = smp.doorbell().announce();
        if let Reason::Room(peer, _) = reason
            && smp.reaches(peer)
        {
            smp.ask_for_room(peer);
        }
        let naps = matches!(reason, Reason::Condition | Reason::Drain | Reason::Signal(_)) || self.yield_hook.is_some();
        let sure_of_waking = !naps && smp.fencing().heavy();
        let Ok(polled) = self.poll(serve) else { return Ok(true) };
        if ready()? || polled == Polled::Progress || self.require_alive().is_err() {
            return Ok(true);
        }
        let timeout = (!sure_of_waking || polled == Polled::Contended).then_some(NAP);
        Ok(self.routes.activity.while_asleep(|| smp.doorbell().sleep(announcement, timeout)))
    }
}

/// A wait whose condition the caller tests, for one that cannot be a closure. Until it is dropped, `farside where` and
/// stall reports count it as one wait. See [`RawJob::waiter`].
#[must_use = "it waits only in `step`"]
pub struct Waiter<'job> {
    vigil: Vigil<'job>,
    site: Site,
}

impl<'job> RawJob<'job> {
    /// One-sided: starts a wait like that of [`wait_until`](crate::Job::wait_until), with the loop left to the caller.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let flag = job.alloc::<u64>(1)?.on(0).at(0);
    /// job.store(flag, 1)?;
    /// let mut waiter = job.raw().waiter()?;
    /// while job.load(flag)? == 0 {
    ///     waiter.step()?;
    /// }
    /// # drop(waiter);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn waiter(self) -> Result<Waiter<'job>> {
        am::require_outside_handlers("waiter")?;
        let site = Site::of_caller();
        Ok(Waiter { vigil: Vigil::begin(&self.job.runtime, || publish_condition(&self.job.runtime, site))?, site })
    }
}

impl Waiter<'_> {
    /// Runs the handlers of what has arrived or, if nothing has, spins, yields or sleeps for at most a millisecond.
    #[inline]
    pub fn step(&mut self) -> Result<()> {
        am::require_outside_handlers("Waiter::step")?;
        let (runtime, serve) = (self.vigil.runtime, Serve::permitted());
        let polled = runtime.poll(serve)?;
        runtime.require_alive()?;
        if self.vigil.is_sleepy(polled, false, || publish_condition(runtime, self.site))
            && runtime.sleep(Reason::Condition, serve, &mut || Ok(false))?
        {
            self.vigil.refresh();
        }
        runtime.take_deferred()
    }
}

fn publish_condition(runtime: &Runtime, site: Site) -> Published<'_> {
    // SAFETY: the reason borrows nothing.
    unsafe { runtime.publish(Reason::Condition, site) }
}
