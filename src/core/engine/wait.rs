//! Waiting: every wait polls, spins, yields and then sleeps, by the steps in this file.

use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};

use super::{Chore, Engine, Serve};
use crate::am;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::Lane;
use crate::base::wait::{Backoff, NAP};
use crate::conduits::conduit::Polled;
use crate::conduits::routes::has_only_received;
use crate::inspect::{Published, Reason, Site, stacks};

/// A wait that keeps finding other work never sleeps. It shows in the rank's status after finding some this often.
const BUSY_ROUNDS: u32 = 64;
/// A wait that has found work this often, and answers none of it, is taking in a stream.
const STREAM_ROUNDS: u32 = 8;

/// What one wait remembers between its polls.
struct Waiting<'a> {
    engine: &'a Engine,
    backoff: Backoff,
    /// The polls that have found work.
    rounds: u32,
    published: Option<Published<'a>>,
}

impl<'a> Waiting<'a> {
    /// Sends what was held back, since the wait may depend on it.
    #[inline(always)]
    fn begin(engine: &'a Engine, publish: impl FnOnce() -> Published<'a>) -> Result<Waiting<'a>> {
        engine.push()?;
        let published = engine.routes.counting.then(publish);
        Ok(Waiting { engine, backoff: Backoff::new(engine.crowding), rounds: 0, published })
    }

    /// Follows a poll that did not end the wait. It spins or yields, or else returns `true`: it is time to sleep.
    #[inline(always)]
    fn should_sleep(&mut self, polled: Polled, pauses: bool, publish: impl FnOnce() -> Published<'a>) -> bool {
        let has_work = polled == Polled::Progress;
        if has_work {
            self.refresh();
            self.rounds = self.rounds.wrapping_add(1);
            // A receiver that keeps up with a stream takes each slot's line before it is written, and the sender then
            // misses on every message.
            if self.rounds >= STREAM_ROUNDS && has_only_received() && !self.engine.chores.is_pending(Chore::Service) {
                self.backoff.hang_back();
            }
        }
        let should_sleep = !has_work && !self.backoff.snooze(pauses, || self.engine.call_yield_hook());
        if should_sleep || has_work && self.rounds == BUSY_ROUNDS {
            self.published.get_or_insert_with(publish);
        }
        should_sleep
    }

    #[inline(always)]
    fn refresh(&mut self) {
        self.backoff = Backoff::new(self.engine.crowding);
    }
}

impl Engine {
    /// Waits until `ready` gives a value or the job fails. `serve` says which of the program's handlers run meanwhile.
    ///
    /// `reason` is what stall reports show, and also decides how the thread sleeps. With `Condition`, `Drain` or `Signal`
    /// it looks again each millisecond. With any other it may sleep until it is woken, as it is after a message.
    #[inline(always)]
    #[track_caller]
    pub fn wait<T>(&self, reason: Reason, serve: Serve, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        if let Some(value) = ready()? {
            return Ok(value);
        }
        // The last to arrive at a gate writes its line more than once, and an eager reader would take it away in between.
        let pauses = matches!(reason, Reason::Collective(team, _) if team.id.is_none() && !team.is_flat);
        if matches!(reason, Reason::Work) {
            stacks::admit_stack_signals();
        }
        let caller = Location::caller();
        // SAFETY: the result is kept in a local, which is dropped on return and on unwind.
        let publish = || unsafe { self.watch.publish(reason, Site::at(caller)) };
        let mut waiting = Waiting::begin(self, publish)?;
        loop {
            let polled = match self.poll(serve).and_then(|polled| self.require_alive().map(|()| polled)) {
                Ok(polled) => polled,
                // What completed before the failure still counts.
                Err(failure) => return ready()?.ok_or(failure),
            };
            if let Some(value) = ready()? {
                return Ok(value);
            }
            if waiting.should_sleep(polled, pauses, publish) {
                let mut value = None;
                let rung = self.sleep(reason, serve, &mut || {
                    value = ready()?;
                    Ok(value.is_some())
                })?;
                match value {
                    Some(value) => return Ok(value),
                    None if rung => waiting.refresh(),
                    None => {}
                }
            }
        }
    }

    /// Returns `false` if there is no hook to call.
    fn call_yield_hook(&self) -> bool {
        let Some(hook) = self.yield_hook.as_ref().filter(|_| am::may_yield()) else {
            return false;
        };
        // The hook runs other tasks, which have not asked for the lane that this one may have entered.
        let _at_home = Lane::home().enter();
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
        let doorbells = &self.routes.doorbells;
        let announcement = doorbells.own().announce();
        if let Reason::Room(peer, _) = reason {
            self.routes.conduit_to(peer).ask_for_room(peer);
        }
        let naps = matches!(reason, Reason::Condition | Reason::Drain | Reason::Signal(_)) || self.yield_hook.is_some();
        let mut is_sure_of_waking = doorbells.fencing.before_sleeping();
        loop {
            // A sender that has no room because of one that has stalled wakes nobody.
            let naps = self.look_for_stalled_senders() || naps;
            let Ok(polled) = self.poll(serve) else { return Ok(true) };
            if ready()? || polled == Polled::Progress || self.require_alive().is_err() {
                return Ok(true);
            }
            let naps = naps || polled == Polled::Contended;
            let timeout = (naps || !is_sure_of_waking).then_some(NAP);
            let is_rung = self.routes.activity.while_asleep(|| doorbells.own().sleep(announcement, timeout));
            if is_rung || naps || is_sure_of_waking {
                return Ok(is_rung);
            }
            // By now every ringer sees the announcement, and the next look sees the work of those that did not.
            is_sure_of_waking = true;
        }
    }
}

/// A wait whose condition the caller tests, for one that cannot be a closure. Until it is dropped, `farside where` and
/// stall reports count it as one wait. See [`RawJob::waiter`](crate::raw::RawJob::waiter).
#[must_use = "it waits only in `step`"]
pub struct Waiter<'job> {
    waiting: Waiting<'job>,
    site: Site,
}

impl<'job> Waiter<'job> {
    #[inline]
    #[track_caller]
    pub(in crate::core) fn begin(engine: &'job Engine) -> Result<Waiter<'job>> {
        am::require_outside_handlers("waiter")?;
        let site = Site::of_caller();
        Ok(Waiter { waiting: Waiting::begin(engine, || publish_condition(engine, site))?, site })
    }
}

impl Waiter<'_> {
    /// Runs the handlers of what has arrived or, if nothing has, spins, yields or sleeps for at most a millisecond.
    #[inline]
    pub fn step(&mut self) -> Result<()> {
        am::require_outside_handlers("Waiter::step")?;
        let (engine, serve) = (self.waiting.engine, Serve::permitted());
        let polled = engine.poll(serve)?;
        engine.require_alive()?;
        if self.waiting.should_sleep(polled, false, || publish_condition(engine, self.site))
            && engine.sleep(Reason::Condition, serve, &mut || Ok(false))?
        {
            self.waiting.refresh();
        }
        engine.take_deferred()
    }
}

fn publish_condition(engine: &Engine, site: Site) -> Published<'_> {
    // SAFETY: the reason borrows nothing.
    unsafe { engine.watch.publish(Reason::Condition, site) }
}
