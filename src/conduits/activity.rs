//! How the program's threads and the service thread share the watch over a rank's traffic.
//!
//! A thread asleep on a socket slows down another that polls it, and a thread that ticks for ever wastes a core's
//! worth of wake-ups on a large host. So the service thread ticks only while there is traffic, and watches the
//! conduits only while the program does not poll them.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use rustix::event::{EventfdFlags, eventfd};

use crate::base::descriptors::Guarded;
use crate::base::error::{Error, Result};

/// What the service thread does in its next sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// It watches the conduits, until their own deadlines.
    Parked,
    /// It watches the conduits for a tick, since the program has been sending without polling.
    Watching,
    /// It sleeps for a tick, and leaves the conduits to the program.
    Resting,
}

pub(crate) struct Activity {
    duty: AtomicU8,
    /// Since the last tick, the program has used the network or the internal class.
    traffic: AtomicBool,
    /// Since the last tick, the program has polled.
    polled: AtomicBool,
    /// The same, since the rank's status was last sampled.
    has_polled: AtomicBool,
    /// The program's threads that are asleep in a wait.
    sleepers: AtomicUsize,
    wake_up: Guarded<OwnedFd>,
}

impl Activity {
    pub fn new() -> Result<Activity> {
        let wake_up = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(Guarded::new)
            .map_err(|cause| Error::system("create an eventfd", cause))?;
        let (traffic, polled, has_polled, sleepers) = Default::default();
        Ok(Activity { duty: AtomicU8::new(Duty::Watching as u8), traffic, polled, has_polled, sleepers, wake_up })
    }

    /// Follows a call that may have left a conduit with a timer, or with something held back.
    ///
    /// The service thread parks before it asks the conduit for its deadline, under the same lock as that call took. So
    /// either it learns of the timer, or this sees it parked.
    #[inline]
    pub fn note_traffic(&self) {
        raise(&self.traffic);
        if self.duty.load(SeqCst) == Duty::Parked as u8 {
            self.unpark();
        }
    }

    #[inline]
    pub fn note_poll(&self) {
        raise(&self.polled);
    }

    /// Runs `sleep` on one of the program's threads, while the service thread watches in its place.
    pub fn while_asleep<T>(&self, sleep: impl FnOnce() -> T) -> T {
        self.sleepers.fetch_add(1, SeqCst);
        if self.duty.load(SeqCst) == Duty::Resting as u8 {
            self.wake_service();
        }
        let outcome = sleep();
        self.sleepers.fetch_sub(1, SeqCst);
        outcome
    }

    #[cold]
    fn unpark(&self) {
        if self.duty.swap(Duty::Watching as u8, SeqCst) == Duty::Parked as u8 {
            self.wake_service();
        }
    }

    pub fn wake_service(&self) {
        let _ = rustix::io::write(self.wake_up.unchecked(), &1u64.to_ne_bytes());
    }

    /// For the service thread: decides and publishes its next duty.
    pub fn next_duty(&self) -> Duty {
        let polled = self.polled.swap(false, SeqCst);
        if polled {
            raise(&self.has_polled);
        }
        let duty = match (self.traffic.swap(false, SeqCst), polled) {
            (false, _) => Duty::Parked,
            (true, true) if self.sleepers.load(SeqCst) == 0 => Duty::Resting,
            (true, _) => Duty::Watching,
        };
        self.duty.store(duty as u8, SeqCst);
        duty
    }

    /// Whether the program has polled since the last call.
    pub fn take_sign_of_polling(&self) -> bool {
        self.has_polled.swap(false, Relaxed) | self.polled.load(Relaxed)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.wake_up.unchecked()
    }

    /// As [`Guarded::give_up`].
    pub fn give_up_descriptor(&self) {
        self.wake_up.give_up();
    }

    pub fn clear_wake_up(&self) {
        let _ = rustix::io::read(self.wake_up.unchecked(), &mut [0; 8]);
    }
}

/// Writes only when the flag changes, so that polling threads do not fight over its cache line.
#[inline]
fn raise(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}
