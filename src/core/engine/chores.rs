//! The reasons why a poll has more to do than look for neighbours' messages, in one word so that it can test them at once.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use crate::base::lane::{Lane, LaneSet, MAX_LANES};

#[derive(Clone, Copy)]
pub(crate) enum Chore {
    /// There is a network to poll, or handlers are being timed.
    Always,
    /// A service has work for the program's threads. It is one bit, which the queued collectives set and clear, so a
    /// second service cannot share it.
    Service,
    /// Messages that could not wait for room are queued.
    Backlog,
    /// Requests go to the [pool](super::pool) of handler threads.
    Pool,
    /// A neighbour has stalled halfway through a send, and polls must pass it.
    StalledSender,
    /// Internal messages wait in this lane's outbox.
    Outbox(Lane),
}

impl Chore {
    #[inline(always)]
    fn bit(self) -> u64 {
        match self {
            Chore::Outbox(lane) => LaneSet::from(lane).0.into(),
            Chore::Always => 1 << MAX_LANES,
            Chore::Service => 2 << MAX_LANES,
            Chore::Pool => 4 << MAX_LANES,
            Chore::Backlog => 16 << MAX_LANES,
            Chore::StalledSender => 8 << MAX_LANES,
        }
    }
}

#[derive(Default)]
pub(crate) struct Chores(AtomicU64);

impl Chores {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn is_pending(&self, chore: Chore) -> bool {
        self.0.load(Acquire) & chore.bit() != 0
    }

    /// The lanes whose outboxes hold something.
    #[inline(always)]
    pub fn outboxes(&self) -> LaneSet {
        LaneSet(self.0.load(Acquire) as u32)
    }

    #[inline]
    pub fn set(&self, chore: Chore, is_pending: bool) {
        match (self.is_pending(chore), is_pending) {
            (false, true) => drop(self.0.fetch_or(chore.bit(), SeqCst)),
            (true, false) => drop(self.0.fetch_and(!chore.bit(), SeqCst)),
            _ => {}
        }
    }
}
