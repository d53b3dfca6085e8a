//! Polling, and the one function in which every wait polls, spins, yields and then sleeps.

use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};

use std::time::Instant;

use super::job::Job;
use super::runtime::Runtime;
use super::watch::{self, Collective, LockId, Published, Site, TeamWatch};
use crate::am;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::wait::{Backoff, NAP};
use crate::conduits::conduit::{Class, Incoming, Polled};

/// A wait that keeps finding other work never sleeps. It shows in the rank's status after finding some this often.
const BUSY_ROUNDS: u32 = 64;

/// Which handlers a poll runs. Internal operations are always served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Serve {
    Internal,
    Replies,
    Everything,
}

impl Serve {
    /// Everything, unless this thread defers handlers.
    #[inline(always)]
    pub fn permitted() -> Serve {
        if am::may_run_handlers() { Serve::Everything } else { Serve::Internal }
    }
}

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

impl Runtime {
    /// One look for work, by one of the program's threads.
    #[inline(always)]
    pub fn poll(&self, serve: Serve) -> Result<Polled> {
        self.routes.activity.note_poll();
        let smp = &self.routes.smp;
        if self.routes.has_detours || smp.has_mail(Class::Internal) || self.owes_messages() || self.has_tasks() {
            return self.poll_everything(serve);
        }
        let mut polled = Polled::Idle;
        if serve >= Serve::Replies && smp.expect_mail(Class::Reply) {
            polled = self.run_near_replies();
        }
        if serve == Serve::Everything && smp.expect_mail(Class::Request) {
            polled = polled.max(self.run_near_requests());
        }
        Ok(polled)
    }

    #[inline(never)]
    fn poll_everything(&self, serve: Serve) -> Result<Polled> {
        let mut polled = self.serve_internal()?;
        let mut has_traffic = polled == Polled::Progress;
        if self.has_tasks() {
            polled = polled.max(self.advance_tasks());
        }
        for (class, least) in [(Class::Reply, Serve::Replies), (Class::Request, Serve::Everything)] {
            if serve >= least && self.routes.smp.expect_mail(class) {
                polled = polled.max(match class {
                    _ if self.is_counting() => self.time_near_handlers(class),
                    Class::Reply => self.run_near_replies(),
                    _ => self.run_near_requests(),
                });
            }
            let Some(network) = self.routes.network.as_ref().filter(|_| serve >= least) else { continue };
            let far = network.receive(class, &mut |message| self.dispatch_slowly(class, true, message));
            if far == Polled::Progress {
                self.fatal(network.push())?;
                self.routes.smp.wake_threads();
                has_traffic = true;
            }
            polled = polled.max(far);
        }
        if has_traffic {
            self.routes.activity.note_traffic();
        }
        Ok(polled)
    }

    #[inline(never)]
    fn run_near_requests(&self) -> Polled {
        self.run_near_handlers(Class::Request)
    }

    #[inline(never)]
    fn run_near_replies(&self) -> Polled {
        self.run_near_handlers(Class::Reply)
    }

    #[inline(always)]
    fn run_near_handlers(&self, class: Class) -> Polled {
        let delivery = self.delivery(class, false);
        self.routes.smp.drain(
            class,
            #[inline(always)]
            |message| {
                delivery.begin(&message);
                am::dispatch(self, &self.handlers, class, message);
                delivery.end();
            },
        )
    }

    #[cold]
    fn time_near_handlers(&self, class: Class) -> Polled {
        self.routes.smp.drain(class, |message| self.dispatch_slowly(class, false, message))
    }

    #[inline]
    fn dispatch_slowly(&self, class: Class, is_far: bool, message: Incoming<'_>) {
        let (delivery, began) = (self.delivery(class, is_far), self.is_counting().then(Instant::now));
        delivery.begin(&message);
        am::dispatch(self, &self.handlers, class, message);
        delivery.end();
        began.into_iter().for_each(|began| self.watch.add_handler(message, began));
    }

    /// Waits until `ready` gives a value or the job fails.
    #[inline(always)]
    #[track_caller]
    pub fn wait<T>(&self, reason: Reason, serve: Serve, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        if let Some(value) = ready()? {
            return Ok(value);
        }
        self.fatal(self.routes.push())?;

        // A barrier's last arrival writes its line more than once, and an eager reader would take it away in between.
        let pauses = matches!(reason, Reason::Collective(..));
        if matches!(reason, Reason::Work) {
            watch::admit_stack_signals();
        }
        let caller = Location::caller();
        // SAFETY: the result is a local, which is dropped on return and on unwind.
        let publish = || unsafe { self.publish(reason, Site::at(caller)) };
        let (mut backoff, mut rounds, mut published) =
            (Backoff::new(self.crowding), 0, self.is_counting().then(publish));
        loop {
            let polled = match self.poll(serve).and_then(|polled| self.require_alive().map(|()| polled)) {
                Ok(polled) => polled,
                // What completed before the failure still counts.
                Err(failure) => return ready()?.ok_or(failure),
            };
            if let Some(value) = ready()? {
                return Ok(value);
            }
            if polled == Polled::Progress {
                (backoff, rounds) = (Backoff::new(self.crowding), u32::wrapping_add(rounds, 1));
                if rounds == BUSY_ROUNDS {
                    published.get_or_insert_with(publish);
                }
            } else if !backoff.snooze(pauses, || self.call_yield_hook()) {
                published.get_or_insert_with(publish);
                let mut value = None;
                let rung = self.sleep(reason, serve, &mut || {
                    value = ready()?;
                    Ok(value.is_some())
                })?;
                match value {
                    Some(value) => return Ok(value),
                    None if rung => backoff = Backoff::new(self.crowding),
                    None => {}
                }
            }
        }
    }

    /// Returns `false` if there is no hook to call.
    fn call_yield_hook(&self) -> bool {
        let Some(hook) = self.yield_hook.as_ref().filter(|_| am::may_yield()) else { return false };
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
/// stall reports count it as one wait. See [`Job::waiter`].
#[must_use = "it waits only in `step`"]
pub struct Waiter<'job> {
    runtime: &'job Runtime,
    site: Site,
    backoff: Backoff,
    rounds: u32,
    published: Option<Published<'job>>,
}

impl Job {
    /// One-sided: starts a wait like that of [`wait_until`](Job::wait_until), with the loop left to the caller.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let flag = job.alloc::<u64>(1)?.on(0).at(0);
    /// job.store(flag, 1)?;
    /// let mut waiter = job.waiter()?;
    /// while job.load(flag)? == 0 {
    ///     waiter.step()?;
    /// }
    /// # drop(waiter);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn waiter(&self) -> Result<Waiter<'_>> {
        am::require_outside_handlers("waiter")?;
        let runtime = &*self.runtime;
        runtime.fatal(runtime.routes.push())?;
        let (site, backoff) = (Site::of_caller(), Backoff::new(runtime.crowding));
        let mut waiter = Waiter { runtime, site, backoff, rounds: 0, published: None };
        if runtime.is_counting() {
            waiter.publish();
        }
        Ok(waiter)
    }
}

impl Waiter<'_> {
    /// Runs the handlers of what has arrived or, if nothing has, spins, yields or sleeps for at most a millisecond.
    #[inline]
    pub fn step(&mut self) -> Result<()> {
        am::require_outside_handlers("Waiter::step")?;
        let (runtime, serve) = (self.runtime, Serve::permitted());
        let polled = runtime.poll(serve)?;
        runtime.require_alive()?;
        if polled == Polled::Progress {
            (self.backoff, self.rounds) = (Backoff::new(runtime.crowding), self.rounds.wrapping_add(1));
            if self.rounds == BUSY_ROUNDS {
                self.publish();
            }
        } else if !self.backoff.snooze(false, || runtime.call_yield_hook()) {
            self.publish();
            if runtime.sleep(Reason::Condition, serve, &mut || Ok(false))? {
                self.backoff = Backoff::new(runtime.crowding);
            }
        }
        runtime.take_deferred()
    }

    #[cold]
    fn publish(&mut self) {
        // SAFETY: the reason borrows nothing.
        self.published.get_or_insert_with(|| unsafe { self.runtime.publish(Reason::Condition, self.site) });
    }
}
