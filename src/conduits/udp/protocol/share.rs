//! Divides the socket's receive buffer among the peers that are sending, so that many senders do not overrun it.

use super::congestion::cost;
use super::{MILLISECOND, Time};

/// A period ends once this much time has passed, or the buffer could have been filled a few times.
const PERIOD: Time = 20 * MILLISECOND;
const FILLS: u64 = 4;
/// The most that one peer is offered.
const MAX_WINDOW: u32 = 3 << 20;

/// Counts the distinct senders in this period and the last.
pub struct Share {
    capacity: u32,
    /// Never 0, which marks a peer that has not been counted.
    period: u32,
    period_end: Time,
    received: u64,
    senders: u32,
    earlier_senders: u32,
}

impl Share {
    pub fn new(capacity: u32) -> Share {
        Share { capacity, period: 1, period_end: 0, received: 0, senders: 0, earlier_senders: 0 }
    }

    /// Notes data from a peer that was last counted in the period `counted`.
    #[inline]
    pub fn handle_data(&mut self, now: Time, length: usize, counted: &mut u32) {
        self.received += u64::from(cost(length));
        if now >= self.period_end || self.received >= FILLS * u64::from(self.capacity) {
            self.earlier_senders = std::mem::take(&mut self.senders);
            (self.period, self.period_end, self.received) = (self.period.wrapping_add(1).max(1), now + PERIOD, 0);
        }
        self.senders += u32::from(std::mem::replace(counted, self.period) != self.period);
    }

    /// What each peer may have in flight. It may always have one datagram.
    pub fn window(&self) -> u32 {
        (self.capacity / self.senders.max(self.earlier_senders).max(1)).min(MAX_WINDOW)
    }
}
