//! The clock of every time-out. It stands still while the process is suspended.
//!
//! Linux has no such clock, and does not tell a process when it was stopped or frozen. So this one follows the monotonic
//! clock only as far as it was expected to: [`SLACK`] past its latest reading, or past the end of a sleep that
//! [`Moment::rest`] has announced. A wait for a deadline must therefore take the length of each sleep from there.
//!
//! It takes no lock, so a signal handler may read it.

use std::ops::{Add, Sub};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// How late a reading may come and still count in full.
const SLACK: Duration = Duration::from_millis(100);
/// The longest sleep that [`Moment::rest`] gives. With the slack, it bounds how much of one suspension counts.
const STEP: Duration = Duration::from_millis(100);

/// In nanoseconds: how far this clock is behind the monotonic one, and the most that it may show next.
static BEHIND: AtomicU64 = AtomicU64::new(0);
static LIMIT: AtomicU64 = AtomicU64::new(0);

/// A reading of the clock, or a deadline on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(i64);

impl Moment {
    /// Reads the clock.
    pub fn now() -> Moment {
        loop {
            let behind = BEHIND.load(SeqCst);
            let time = clock_gettime(ClockId::Monotonic);
            let real = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
            let now = real.saturating_sub(behind).min(LIMIT.load(SeqCst));
            // It fails if another thread has found a suspension meanwhile.
            if BEHIND.compare_exchange(behind, real - now, SeqCst, SeqCst).is_ok() {
                return Moment(now as i64).expect_reading();
            }
        }
    }

    /// The time that the process has run since this moment.
    pub fn elapsed(self) -> Duration {
        Moment::now() - self
    }

    /// Whether this deadline has come.
    pub fn has_passed(self) -> bool {
        Moment::now() >= self
    }

    /// How long to sleep before looking at this deadline again. `None` once it has passed.
    pub fn rest(self) -> Option<Duration> {
        self.rest_up_to(STEP)
    }

    /// The same for a thread that should seldom wake. Up to `longest` of a suspension may then count.
    pub fn rest_up_to(self, longest: Duration) -> Option<Duration> {
        let now = Moment::now();
        (now < self).then(|| self.min(now + longest).expect_reading() - now)
    }

    fn expect_reading(self) -> Moment {
        LIMIT.fetch_max((self + SLACK).0 as u64, SeqCst);
        self
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, time: Duration) -> Moment {
        Moment(self.0.saturating_add(nanoseconds(time)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Moment;

    fn sub(self, time: Duration) -> Moment {
        Moment(self.0.saturating_sub(nanoseconds(time)))
    }
}

/// Zero if `earlier` is not.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Moment) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

fn nanoseconds(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Runs a call that may block without reading the clock, and counts up to `longest` of its time.
pub(crate) fn count_blocking<T>(longest: Duration, call: impl FnOnce() -> T) -> T {
    (Moment::now() + longest).expect_reading();
    let outcome = call();
    LIMIT.store((Moment::now() + SLACK).0 as u64, SeqCst);
    outcome
}

/// The next message, unless `deadline` passes first or the sender has gone.
pub(crate) fn receive<T>(receiver: &Receiver<T>, deadline: Moment) -> Option<T> {
    while let Some(rest) = deadline.rest() {
        match receiver.recv_timeout(rest) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => return outcome.ok(),
        }
    }
    receiver.try_recv().ok()
}
