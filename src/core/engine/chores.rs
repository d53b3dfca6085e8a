//! The reasons why a poll has more to do than look for neighbours' messages, in one word so that it can test them at once.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

#[derive(Clone, Copy)]
pub(crate) enum Chore {
    /// There is a network to poll, or handlers are being timed.
    Always = 1,
    /// Internal messages wait in the outbox.
    Outbox = 2,
    /// A service has work for the program's threads.
    Service = 4,
}

#[derive(Default)]
pub(crate) struct Chores(AtomicU8);

impl Chores {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn is_pending(&self, chore: Chore) -> bool {
        self.0.load(Acquire) & chore as u8 != 0
    }

    /// Only one thread at a time sets each chore.
    #[inline]
    pub fn set(&self, chore: Chore, is_pending: bool) {
        if self.is_pending(chore) != is_pending {
            self.0.fetch_xor(chore as u8, SeqCst);
        }
    }
}
