//! How much may be in flight to a peer, and how long to wait for its answer.
//!
//! A window that halves on every loss cannot fill a link that loses 1% of datagrams. Here a lost datagram takes only
//! itself out of the window, and the window is cut only after a round trip in which a large share was lost.

use super::wire::Sequence;
use super::{ACK_DELAY, MICROSECOND, MILLISECOND, Time};

/// What may be in flight before the peer or the path has said anything.
pub const INITIAL_WINDOW: u32 = 32 << 10;

/// What a datagram takes from a window: its bytes, and about what the kernel adds when it queues one.
pub fn cost(length: usize) -> u32 {
    length as u32 + 768
}

/// The congestion window.
#[derive(Clone, Copy)]
pub struct Congestion {
    window: u32,
    /// The round ends when this serial is echoed.
    round_end: Sequence,
    /// Datagrams delivered and lost in this round.
    delivered: u16,
    lost: u16,
    /// No loss yet, so the window doubles each round.
    slow_start: bool,
    /// The window held something back in this round. One that is not used does not grow.
    limited: bool,
}

impl Congestion {
    pub fn new(serial: Sequence) -> Congestion {
        Congestion {
            window: INITIAL_WINDOW,
            round_end: serial,
            delivered: 0,
            lost: 0,
            slow_start: true,
            limited: false,
        }
    }

    pub fn window(&self) -> u32 {
        self.window
    }

    pub fn handle_blocked(&mut self) {
        self.limited = true;
    }

    pub fn handle_delivered(&mut self, cost: u32) {
        self.delivered = self.delivered.saturating_add(1);
        if self.slow_start && self.limited {
            self.window = self.window.saturating_add(cost);
        }
    }

    pub fn handle_lost(&mut self, cost: u32) {
        self.lost = self.lost.saturating_add(1);
        self.slow_start = false;
        self.window = self.window.saturating_sub(cost);
    }

    /// Ends the round if `echo` does. The window stays between `unit`, the cost of a full datagram, and `most`.
    pub fn handle_echo(&mut self, echo: Sequence, last_sent: Sequence, unit: u32, most: u32) {
        if echo.since(self.round_end) > 0 {
            let heavy = u32::from(self.lost) * 7 > u32::from(self.delivered);
            if heavy && self.lost >= 3 {
                self.window -= self.window / 3;
            } else if !heavy && self.limited {
                // The second term outgrows a steady loss of 1%.
                self.window = self.window.saturating_add(unit + self.window / 64);
            }
            (self.round_end, self.delivered, self.lost, self.limited) = (last_sent, 0, 0, false);
        }
        self.window = self.window.min(most).max(unit);
    }
}

/// The measured round trip, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct RoundTrip {
    /// 0 until the first sample.
    smoothed: u32,
    deviation: u32,
}

impl RoundTrip {
    const ASSUMED: Time = 500 * MICROSECOND;
    const LONGEST_SAMPLE: Time = 1000 * MILLISECOND;
    /// Back-off stops here, so that a healed partition is noticed soon.
    const LONGEST_BACKOFF: Time = 200 * MILLISECOND;

    pub fn handle_sample(&mut self, sample: Time) {
        let sample = sample.clamp(1, Self::LONGEST_SAMPLE) as u32;
        if self.smoothed == 0 {
            (self.smoothed, self.deviation) = (sample, sample / 2);
        } else {
            self.deviation = self.deviation - self.deviation / 4 + self.smoothed.abs_diff(sample) / 4;
            self.smoothed = self.smoothed - self.smoothed / 8 + sample / 8;
        }
    }

    pub fn smoothed(&self) -> Time {
        if self.smoothed == 0 { Self::ASSUMED } else { self.smoothed.into() }
    }

    /// The age at which a datagram that has been overtaken counts as lost. It is longer on a path that `reorders`.
    pub fn loss_age(&self, reorders: bool) -> Time {
        let slack = self.smoothed().max(4 * Time::from(self.deviation));
        self.smoothed() + if reorders { slack } else { slack / 4 }
    }

    /// How long to wait before asking the peer what it has, after `backoff` such questions brought no progress.
    pub fn probe_timeout(&self, backoff: u8) -> Time {
        let base = self.loss_age(true) + 2 * ACK_DELAY;
        (base << backoff.min(16)).min(Self::LONGEST_BACKOFF.max(base))
    }
}
