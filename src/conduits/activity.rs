//! How the program's threads and the service thread share the watch over a rank's traffic.
//!
//! A thread asleep on a socket slows down another that polls it, and a thread that ticks for ever wastes a core's
//! worth of wake-ups on a large host. So the service thread ticks only while there is traffic, and watches the
//! conduits only while the program does not poll them. A thread that polls all the time does the tick's work itself,
//! and keeps postponing the timer on which the service thread rests, which then does not wake at all.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::base::descriptors::Guarded;
use crate::base::error::{Error, Result};
use crate::base::wait::NAP;

/// What the service thread does in its next sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// It watches the conduits, until their own deadlines.
    Parked,
    /// It watches the conduits for a tick, since the program has been sending without polling.
    Watching,
    /// It sleeps until the timer expires, and leaves the conduits to the program.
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
    /// Ends a rest. Without one, as in a sandbox that refuses it, the service thread ticks.
    timer: Option<Guarded<OwnedFd>>,
    /// Since the service thread last chose its duty, the program has postponed the timer.
    is_postponed: AtomicBool,
    /// When it last did, in ticks from `began`.
    postponed_at: AtomicU64,
    began: Instant,
}

impl Activity {
    /// Only a rank with a network has traffic so steadily that the timer is worth a descriptor.
    pub fn new(has_network: bool) -> Result<Activity> {
        let wake_up = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(Guarded::new)
            .map_err(|cause| Error::system("create an eventfd", cause))?;
        let timer = has_network.then(|| timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC));
        let (timer, duty) = (timer.and_then(Result::ok).map(Guarded::new), AtomicU8::new(Duty::Watching as u8));
        let (traffic, polled, has_polled, sleepers, is_postponed, postponed_at) = Default::default();
        let began = Instant::now();
        Ok(Activity { duty, traffic, polled, has_polled, sleepers, wake_up, timer, is_postponed, postponed_at, began })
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

    /// For a thread that polls. Once in each tick it lets the service thread rest on, and returns `true`: the caller then
    /// does the work of that tick.
    pub fn take_over_tick(&self) -> bool {
        if self.duty.load(Relaxed) != Duty::Resting as u8 {
            return false;
        }
        let tick = (self.began.elapsed().as_micros() / NAP.as_micros()) as u64;
        let is_first = self.postponed_at.load(Relaxed) < tick && self.postponed_at.fetch_max(tick, Relaxed) < tick;
        // Once traffic has ended the timer expires, and the service thread parks.
        let is_taken = is_first && self.timer.is_some() && self.traffic.swap(false, SeqCst);
        if is_taken {
            raise(&self.is_postponed);
            self.set_timer(2 * NAP);
        }
        is_taken
    }

    /// The descriptor that becomes readable after `delay`, if there is one.
    pub fn set_timer(&self, delay: Duration) -> Option<BorrowedFd<'_>> {
        let timer = self.timer.as_ref()?.unchecked();
        let once = Itimerspec { it_interval: Timespec::default(), it_value: delay.try_into().ok()? };
        timerfd_settime(timer, TimerfdTimerFlags::empty(), &once).ok().map(|_| timer)
    }

    /// For the service thread: decides and publishes its next duty. `has_expired` is about the timer.
    pub fn next_duty(&self, has_expired: bool) -> Duty {
        let polled = self.polled.swap(false, SeqCst);
        if polled {
            raise(&self.has_polled);
        }
        // A postponed timer has expired because the polls have stopped. Otherwise they have seen traffic, and hidden it.
        let is_postponed = self.is_postponed.swap(false, Relaxed);
        let traffic = self.traffic.swap(false, SeqCst) || is_postponed && !has_expired;
        let duty = match (traffic, polled && !(is_postponed && has_expired)) {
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
    pub fn give_up_descriptors(&self) {
        self.wake_up.give_up();
        self.timer.iter().for_each(Guarded::give_up);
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
