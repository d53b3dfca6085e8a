//! Sleeping on a word of shared memory without missing a wake-up.
//!
//! A sleeper announces itself, fences, looks for work once more, and sleeps. A ringer publishes work, fences, and looks
//! for a sleeper. With both fences, at least one sees the other. Ringing happens for every message and sleeping is
//! rare, so ringers may leave their fence out. The two can then miss each other, but only while the ringer's store is
//! on its way out of its CPU. So a sleeper first takes a short nap and looks again, before it sleeps for long.

use std::sync::atomic::{Ordering, compiler_fence};
use std::time::Duration;

use crate::base::sync::{AtomicU32, fence};

/// Who fences. Ranks that ring each other use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fencing {
    /// Each sleep starts with a nap.
    Sleeper,
    /// For crowded hosts, where sleeping is common and a nap's timer would cost more than the fences.
    Both,
}

impl Fencing {
    /// Stands between the work and [`Doorbell::ring`].
    #[inline(always)]
    pub fn before_ringing(self) {
        match self {
            Fencing::Sleeper => compiler_fence(Ordering::SeqCst),
            Fencing::Both => fence(Ordering::SeqCst),
        }
    }

    /// Stands between the announcement and the last look. It says whether that look and the ringers miss nothing.
    pub fn before_sleeping(self) -> bool {
        fence(Ordering::SeqCst);
        self == Fencing::Both
    }
}

const SLEEPER: u32 = 1;

/// The lowest bit says that a thread may be asleep. A ring adds one, which clears that bit and changes the rest.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Doorbell(AtomicU32);

/// The word as a sleeper left it.
#[derive(Clone, Copy)]
pub(crate) struct Announcement(u32);

impl Doorbell {
    /// The first step of sleeping. A fence and a last look follow.
    pub fn announce(&self) -> Announcement {
        Announcement(self.0.fetch_or(SLEEPER, Ordering::AcqRel) | SLEEPER)
    }

    /// Sleeps unless the bell has rung since the announcement, and says whether it has by now. It may return early.
    pub fn sleep(&self, announcement: Announcement, timeout: Option<Duration>) -> bool {
        futex::wait(&self.0, announcement.0, timeout);
        self.0.load(Ordering::Acquire) != announcement.0
    }

    /// Wakes every sleeper.
    #[inline(always)]
    pub fn ring(&self) {
        let word = self.0.load(Ordering::Relaxed);
        if word & SLEEPER != 0 {
            self.wake(word);
        }
    }

    /// Wakes every sleeper, even if a rank died halfway through ringing.
    pub fn force(&self) {
        self.0.fetch_add(2, Ordering::AcqRel);
        futex::wake(&self.0);
    }

    #[cold]
    fn wake(&self, word: u32) {
        // On failure another ringer has woken those sleepers, and later ones will see our work in their last look.
        if self.0.compare_exchange(word, word.wrapping_add(1), Ordering::AcqRel, Ordering::Relaxed).is_ok() {
            futex::wake(&self.0);
        }
    }
}

#[cfg(not(loom))]
mod futex {
    use rustix::thread::futex::{self, Flags, Timespec};

    use super::{AtomicU32, Duration};

    pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let _ = futex::wait(word, Flags::empty(), expected, timeout.as_ref());
    }

    pub fn wake(word: &AtomicU32) {
        let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
    }
}

/// The kernel's futex as loom can see it: the comparison and the sleep are one step.
#[cfg(loom)]
mod futex {
    use loom::sync::{Condvar, Mutex};

    use super::{AtomicU32, Duration, Ordering};

    loom::lazy_static! {
        pub static ref QUEUE: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    pub fn wait(word: &AtomicU32, expected: u32, _: Option<Duration>) {
        let guard = QUEUE.0.lock().unwrap();
        if word.load(Ordering::Relaxed) == expected {
            drop(QUEUE.1.wait(guard));
        }
    }

    pub fn wake(_: &AtomicU32) {
        let _guard = QUEUE.0.lock().unwrap();
        QUEUE.1.notify_all();
    }
}

#[cfg(all(test, loom))]
mod models {
    use std::sync::Arc;

    use super::*;
    use crate::base::sync::model;

    /// Loom reports a lost wake-up as a deadlock.
    fn check(sleepers: usize, ringers: u32) {
        model::check(3, move || {
            let _ = &*futex::QUEUE;
            let shared = Arc::new((Doorbell::default(), AtomicU32::new(0)));
            let sleeper = |shared: Arc<(Doorbell, AtomicU32)>| {
                move || loop {
                    let announcement = shared.0.announce();
                    Fencing::Both.before_sleeping();
                    if shared.1.load(Ordering::Relaxed) == ringers {
                        break;
                    }
                    shared.0.sleep(announcement, None);
                }
            };
            let ringer = |shared: Arc<(Doorbell, AtomicU32)>| {
                move || {
                    shared.1.fetch_add(1, Ordering::Relaxed);
                    Fencing::Both.before_ringing();
                    shared.0.ring();
                }
            };
            let mut threads: Vec<_> = (0..sleepers).map(|_| loom::thread::spawn(sleeper(shared.clone()))).collect();
            threads.extend((1..ringers).map(|_| loom::thread::spawn(ringer(shared.clone()))));
            ringer(shared.clone())();
            threads.into_iter().for_each(|thread| thread.join().unwrap());
            assert_eq!(shared.1.load(Ordering::Relaxed), ringers);
        });
    }

    #[test]
    fn one_ring_wakes_two_sleepers() {
        check(2, 1);
    }

    #[test]
    fn two_ringers_lose_no_wake_up() {
        check(1, 2);
    }
}
