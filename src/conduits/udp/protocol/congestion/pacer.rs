//! Spreads a long path's window over its round trip, in bursts that a shallow queue can hold.

use super::super::{MICROSECOND, MILLISECOND, Time, some_of};
use super::{Circumstances, INITIAL_WINDOW};

/// The time between bursts.
const INTERVAL: Time = 250 * MICROSECOND;
/// How much time a sender that was late can make up.
const CATCH_UP: Time = MILLISECOND;

/// A token bucket. Rates are in cost for each nanosecond.
#[derive(Default)]
pub struct Pacer {
    credit: u32,
    /// When `credit` was last added to.
    filled_at: Time,
    /// Until then no credit is given, so that datagrams leave in trains. It is 0 outside a pause.
    paused_until: Time,
}

impl Pacer {
    /// Whether the sender has overslept its pause by more than it can make up.
    pub fn is_late(&self, now: Time) -> bool {
        self.paused_until > 0 && now > self.paused_until + CATCH_UP
    }

    /// The cost that may leave now.
    pub fn credit(&mut self, path: Circumstances, rate: f64) -> u32 {
        if path.now < self.paused_until {
            return 0;
        }
        self.paused_until = 0;
        let most = ((rate * CATCH_UP as f64) as u32).max(INITIAL_WINDOW).min(path.peer_window / 2).max(4 * path.unit);
        let earned = (rate * path.now.saturating_sub(self.filled_at) as f64) as u32;
        if earned > 0 {
            (self.credit, self.filled_at) = (self.credit.saturating_add(earned).min(most), path.now);
        }
        self.credit
    }

    #[inline]
    pub fn spend(&mut self, cost: u32) {
        self.credit = self.credit.saturating_sub(cost);
    }

    /// The credit has run out. Returns when there is enough for the next burst.
    pub fn pause(&mut self, path: Circumstances, rate: f64) -> Time {
        if path.now >= self.paused_until {
            let time_for = |cost: u32| (f64::from(cost) / rate) as Time + 1;
            let interval = INTERVAL.min(time_for(path.peer_window / 4));
            let pause = interval.max(time_for(path.unit.saturating_sub(self.credit)));
            // A sender that kept perfect time would take every place that a full queue frees, and lock others out.
            self.paused_until = path.now + pause + some_of(2 * time_for(path.unit).min(CATCH_UP), path.now);
        }
        self.paused_until
    }
}
