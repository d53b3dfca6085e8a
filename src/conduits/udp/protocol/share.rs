//! Divides the socket's receive buffer among the flows that are sending, so that many senders do not overrun it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;

use super::congestion::cost;
use super::{MILLISECOND, Time};

/// A period ends once this much time has passed, or the buffer could have been filled a few times.
const PERIOD: Time = 20 * MILLISECOND;
const FILLS: u64 = 4;
/// The most that one flow is offered.
const MAX_WINDOW: u32 = 3 << 20;

/// Counts the distinct senders in this period and the last.
///
/// Nearly always one thread at a time reads the socket. If two do, an update may be lost, which is put right in the next
/// period. So plain loads and stores are enough.
pub struct Share {
    capacity: u32,
    window: AtomicU32,
    /// Apart from `window`, which every lane reads and which seldom changes.
    period: CachePadded<Period>,
}

#[derive(Default)]
struct Period {
    /// Never 0 once there has been data, since that marks a flow that has not been counted.
    number: AtomicU32,
    end: AtomicU64,
    received: AtomicU64,
    senders: AtomicU32,
    earlier_senders: AtomicU32,
}

impl Share {
    pub fn new(capacity: u32) -> Share {
        Share { capacity, window: AtomicU32::new(capacity.min(MAX_WINDOW)), period: CachePadded::default() }
    }

    /// Notes data from a flow that was last counted in the period `counted`.
    #[inline]
    pub fn handle_data(&self, now: Time, length: usize, counted: &mut u32) {
        let period = &*self.period;
        let received = period.received.load(Relaxed) + u64::from(cost(length));
        period.received.store(received, Relaxed);
        if now >= period.end.load(Relaxed) || received >= FILLS * u64::from(self.capacity) {
            period.earlier_senders.store(period.senders.swap(0, Relaxed), Relaxed);
            period.number.store(period.number.load(Relaxed).wrapping_add(1).max(1), Relaxed);
            period.end.store(now + PERIOD, Relaxed);
            period.received.store(0, Relaxed);
        }
        let number = period.number.load(Relaxed);
        if std::mem::replace(counted, number) != number {
            let senders = (period.senders.fetch_add(1, Relaxed) + 1).max(period.earlier_senders.load(Relaxed));
            self.window.store((self.capacity / senders).min(MAX_WINDOW), Relaxed);
        }
    }

    /// What each flow may have waiting in the socket. It may always have one datagram.
    #[inline]
    pub fn window(&self) -> u32 {
        self.window.load(Relaxed)
    }
}
