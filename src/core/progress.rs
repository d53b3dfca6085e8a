//! Polling, and the one function in which every wait polls, spins, yields and then sleeps.

use std::fmt;
use std::panic::Location;

use super::runtime::Runtime;
use crate::am;
use crate::base::error::Result;
use crate::base::wait::{Backoff, NAP};
use crate::conduits::conduit::{Class, Polled};

/// Which handlers a poll runs. Internal operations are always served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Serve {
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
pub(super) enum Reason {
    Collective(&'static str, u32),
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

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Collective(call, epoch) => write!(f, "{call} (collective {epoch})"),
            Reason::Room(peer, class) => write!(f, "room in the {class:?} queue of rank {peer}"),
            Reason::Transfer(peer) => write!(f, "a put or get to rank {peer}"),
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
        let mut polled = Polled::Idle;
        if self.routes.network.is_some() || self.routes.smp.has_mail(Class::Internal) || self.owes_messages() {
            polled = self.serve_internal()?;
            if polled == Polled::Progress {
                self.routes.activity.note_traffic();
            }
        }
        if serve >= Serve::Replies {
            polled = polled.max(self.serve_user(Class::Reply)?);
        }
        if serve == Serve::Everything {
            polled = polled.max(self.serve_user(Class::Request)?);
        }
        Ok(polled)
    }

    #[inline(always)]
    fn serve_user(&self, class: Class) -> Result<Polled> {
        match self.routes.network.is_some() || self.routes.smp.has_mail(class) {
            true => self.run_handlers(class),
            false => Ok(Polled::Idle),
        }
    }

    #[inline(never)]
    fn run_handlers(&self, class: Class) -> Result<Polled> {
        let polled = self.routes.receive(class, |message| am::dispatch(self, &self.handlers, class, message));
        if polled == Polled::Progress {
            // A handler may have done what another thread waits for.
            self.routes.smp.wake_threads();
            if self.routes.network.is_some() {
                self.fatal(self.routes.push())?;
                self.routes.activity.note_traffic();
            }
        }
        Ok(polled)
    }

    /// Waits until `ready` gives a value or the job fails.
    #[inline(always)]
    #[track_caller]
    pub fn wait<T>(&self, reason: Reason, serve: Serve, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        if let Some(value) = ready()? {
            return Ok(value);
        }
        self.fatal(self.routes.push())?;
        let hook = self.yield_hook.as_ref().filter(|_| am::may_run_handlers());
        let (mut backoff, mut published) = (Backoff::new(self.crowding), None);
        loop {
            let polled = self.poll(serve)?;
            if let Some(value) = ready()? {
                return Ok(value);
            }
            if let Err(failure) = self.require_alive() {
                // What completed before the failure still counts.
                return ready()?.ok_or(failure);
            }
            if polled == Polled::Progress {
                backoff = Backoff::new(self.crowding);
            } else if !backoff.snooze(hook) {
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
        let naps = matches!(reason, Reason::Condition | Reason::Drain) || self.yield_hook.is_some();
        let sure_of_waking = !naps && smp.fencing().heavy();
        let polled = self.poll(serve)?;
        if ready()? || polled == Polled::Progress || self.require_alive().is_err() {
            return Ok(true);
        }
        let timeout = (!sure_of_waking || polled == Polled::Contended).then_some(NAP);
        Ok(self.routes.activity.while_asleep(|| smp.doorbell().sleep(announcement, timeout)))
    }
}
