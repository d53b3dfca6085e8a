//! One lane: its endpoint, and what threads can learn of that without its lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_queue::SegQueue;
use crossbeam_utils::{Backoff, CachePadded};
use parking_lot::{Mutex, MutexGuard};

use super::super::protocol::{Endpoint, Inbox, NEVER, Time};
use crate::base::segments::SegmentTable;
use crate::conduits::conduit::Class;
use crate::conduits::counts::StreamCounts;
use crate::conduits::refusals::Refusals;

pub type Protocol = Endpoint<Arc<SegmentTable>>;

pub struct LaneState {
    /// Apart from the rest, which every polling thread reads.
    pub endpoint: CachePadded<Mutex<Protocol>>,
    /// Copies of the endpoint's state, written under its lock.
    has_messages: [AtomicBool; 3],
    has_output: AtomicBool,
    deadline: AtomicU64,
    pub counts: Arc<StreamCounts>,
    pub refusals: Arc<Refusals>,
    /// Trains that were read when the endpoint could not take them.
    pub set_aside: SegQueue<Vec<u8>>,
}

impl LaneState {
    pub fn new(endpoint: Protocol) -> LaneState {
        LaneState {
            counts: endpoint.counts().clone(),
            refusals: endpoint.refusals().clone(),
            endpoint: CachePadded::new(Mutex::new(endpoint)),
            has_messages: Default::default(),
            has_output: AtomicBool::new(false),
            deadline: AtomicU64::new(NEVER),
            set_aside: SegQueue::new(),
        }
    }

    /// Waits as long as a short step takes, and not for a thread that has lost its CPU.
    #[inline]
    pub fn lock_soon(&self) -> Option<MutexGuard<'_, Protocol>> {
        let backoff = Backoff::new();
        let try_again = |_| {
            backoff.spin();
            self.endpoint.try_lock()
        };
        self.endpoint.try_lock().or_else(|| (0..8).find_map(try_again))
    }

    /// Follows every step. It writes only what has changed, to leave the line in other threads' caches.
    #[inline(always)]
    pub fn publish(&self, endpoint: &Protocol) {
        let (has_output, deadline) = (endpoint.has_output(), endpoint.deadline());
        if has_output != self.has_output() {
            self.has_output.store(has_output, Release);
        }
        if deadline != self.deadline.load(Acquire) {
            self.deadline.store(deadline, Release);
        }
    }

    /// Follows a step that took datagrams, and comes before they are acknowledged.
    #[inline]
    pub fn publish_messages(&self, endpoint: &Protocol) {
        for class in Class::ALL.into_iter().filter(|&class| endpoint.has_messages(class)) {
            self.has_messages[class as usize].store(true, Release);
        }
    }

    #[inline]
    pub fn take_messages(&self, endpoint: &mut Protocol, class: Class) -> Inbox {
        self.has_messages[class as usize].store(false, Release);
        endpoint.take_messages(class)
    }

    #[inline]
    pub fn has_messages(&self, class: Class) -> bool {
        self.has_messages[class as usize].load(Acquire)
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.has_output.load(Acquire)
    }

    /// Whether a timer has run out by `now`. A batch that is ready to leave is due at any time.
    #[inline]
    pub fn is_due(&self, now: Time) -> bool {
        self.deadline.load(Acquire) <= now
    }
}
