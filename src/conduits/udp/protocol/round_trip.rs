//! The measured round trip to a peer, and how long to wait for its answer.

use super::{ACK_DELAY, MICROSECOND, MILLISECOND, Time};

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct RoundTrip {
    /// 0 until the first sample.
    smoothed: u32,
    deviation: u32,
    /// That of the path itself, without queues.
    least: u32,
}

impl RoundTrip {
    const ASSUMED: Time = 500 * MICROSECOND;
    const LONGEST_SAMPLE: Time = 1000 * MILLISECOND;
    /// Back-off stops here, so that a healed partition is noticed soon.
    const LONGEST_BACKOFF: Time = 200 * MILLISECOND;

    /// `is_unloaded` says that too little was in flight to make a queue. Such samples let `least` follow a longer route.
    pub fn handle_sample(&mut self, sample: Time, is_unloaded: bool) {
        let sample = sample.clamp(1, Self::LONGEST_SAMPLE) as u32;
        if self.smoothed == 0 {
            (self.smoothed, self.deviation, self.least) = (sample, sample / 2, sample);
        } else {
            self.least = sample.min(self.least + if is_unloaded { self.least / 16 } else { 0 });
            self.deviation = self.deviation - self.deviation / 4 + self.smoothed.abs_diff(sample) / 4;
            self.smoothed = self.smoothed - self.smoothed / 8 + sample / 8;
        }
    }

    /// 0 until the first sample.
    #[inline]
    pub fn least(&self) -> Time {
        self.least.into()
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
