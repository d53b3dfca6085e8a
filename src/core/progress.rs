//! Polling, and the one function in which every wait polls, spins, yields and then sleeps.

use std::fmt;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};

use super::runtime::Runtime;
use super::watch::{Collective, LockId, TeamWatch};
use crate::am;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::wait::{Backoff, NAP};
use crate::conduits::conduit::{Class, Polled};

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
#[allow(dead_code, reason = "their callers are on their way")]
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
    /// The end of all messages and of what their handlers send.
    Quiesce,
    /// An atomic operation on this rank's memory.
    Atomic(usize),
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

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Collective(call, epoch) => write!(f, "{call} (collective {epoch})"),
            Reason::Room(peer, class) => write!(f, "room in the {class:?} queue of rank {peer}"),
            Reason::Transfer(peer) => write!(f, "a put or get to rank {peer}"),
            Reason::Team(_, call) => write!(f, "{} {}", call.kind.name(), call.sequence),
            Reason::Lock(lock) => write!(f, "the lock at offset {} of rank {}", lock.offset, lock.home),
            Reason::Signal(offset) => write!(f, "a signal at offset {offset}"),
            Reason::Reply(peer) => write!(f, "a reply from rank {peer}"),
            Reason::Quiesce => f.write_str("quiescence"),
            Reason::Atomic(peer) => write!(f, "an atomic on rank {peer}"),
            Reason::Work => f.write_str("work"),
            Reason::Events => f.write_str("one of several events"),
            Reason::Messages => f.write_str("messages"),
            Reason::Condition => f.write_str("a condition"),
            Reason::Drain => f.write_str("messages to be delivered"),
        }
    }
}

impl Runtime {
    /// One look for work, by one of the program's threads.
    #[inline(always)]
    pub fn poll(&self, serve: Serve) -> Result<Polled> {
        self.routes.activity.note_poll();
        let smp = &self.routes.smp;
        if self.routes.network.is_some() || smp.has_mail(Class::Internal) || self.owes_messages() || self.has_tasks() {
            return self.poll_everything(serve);
        }
        let mut polled = Polled::Idle;
        if serve >= Serve::Replies && smp.expect_mail(Class::Reply) {
            polled = self.run_near_handlers(Class::Reply);
        }
        if serve == Serve::Everything && smp.expect_mail(Class::Request) {
            polled = polled.max(self.run_near_handlers(Class::Request));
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
                polled = polled.max(self.run_near_handlers(class));
            }
            let Some(network) = self.routes.network.as_ref().filter(|_| serve >= least) else { continue };
            let far = network.receive(class, &mut |message| am::dispatch(self, &self.handlers, class, message));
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
    fn run_near_handlers(&self, class: Class) -> Polled {
        let polled = self.routes.smp.drain(
            class,
            #[inline(always)]
            |message| am::dispatch(self, &self.handlers, class, message),
        );
        // A handler may have done what another thread waits for.
        if polled == Polled::Progress {
            self.routes.smp.wake_threads();
        }
        polled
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
        let (mut backoff, mut published) = (Backoff::new(self.crowding), None);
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
                backoff = Backoff::new(self.crowding);
            } else if !backoff.snooze(pauses, || self.call_yield_hook()) {
                if published.is_none() {
                    published = Some(self.status.publish(reason, Location::caller()));
                }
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
        let Some(hook) = self.yield_hook.as_ref().filter(|_| am::may_run_handlers()) else { return false };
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
        let naps = matches!(reason, Reason::Condition | Reason::Drain | Reason::Signal(_) | Reason::Quiesce)
            || self.yield_hook.is_some();
        let sure_of_waking = !naps && smp.fencing().heavy();
        let Ok(polled) = self.poll(serve) else { return Ok(true) };
        if ready()? || polled == Polled::Progress || self.require_alive().is_err() {
            return Ok(true);
        }
        let timeout = (!sure_of_waking || polled == Polled::Contended).then_some(NAP);
        Ok(self.routes.activity.while_asleep(|| smp.doorbell().sleep(announcement, timeout)))
    }
}
