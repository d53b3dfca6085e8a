//! Finds the rate of a long path from what it delivers, in the manner of TCP's BBR.
//!
//! After slow start, rounds go in cycles. The first sends a quarter more than the window, the second a quarter less to
//! drain the queue that this made, and the others just the window. What a round sends is acknowledged in the next.

use super::super::Time;
use super::{Circumstances, Round, Window};

const PROBING: u8 = 0;
const DRAINING: u8 = 1;
/// In this round no more than the window may be in flight, which drains a queue that was there before.
const SETTLING: u8 = 2;
const ROUNDS: u8 = 8;
/// Slow start ends after this many rounds in a row that delivered little more than the best, or after one with a queue.
const FLAT_ROUNDS: u8 = 2;
/// Fewer losses than this in a round of slow start may be reordering that has yet to be recognized.
const EARLY_LOSSES: u32 = 16;

#[derive(Default)]
pub struct Search {
    /// The round's place in its cycle. In slow start, the number of flat rounds.
    phase: u8,
    /// The most that a round of this cycle, or of slow start, has delivered.
    best: u32,
    /// One of those rounds had all the data that it could send, so `best` tells of the path and not of the program.
    was_fed: bool,
    /// The last round ran out of data.
    was_starved: bool,
}

impl Search {
    /// The cost to send in a round trip.
    pub fn to_send(&self, window: Window, unit: u32) -> u32 {
        match self.phase {
            _ if window.slow_start => window.size + window.size / 2,
            // The unit lets a small flow gain on a large one.
            PROBING => window.size + window.size / 4 + unit,
            DRAINING => window.size - window.size / 4,
            _ => window.size,
        }
    }

    /// The most in flight. A window of that is on the wire, and takes no room in the peer's socket.
    pub fn limit(&self, window: Window, path: Circumstances) -> u32 {
        match self.phase {
            _ if window.slow_start => window.size,
            SETTLING => window.size + window.size / 16 + path.unit,
            // Answers that are late for other reasons than our own queue must not make the rate seem to fall.
            _ => {
                let late = Time::from(window.size) * path.smoothed.min(3 * path.round_trip) / path.round_trip;
                window.size + (late as u32).min(path.peer_window.saturating_add(window.size / 4)) + path.unit
            }
        }
    }

    pub fn end_round(&mut self, window: &mut Window, round: &Round, path: Circumstances) {
        let lasted = path.now.saturating_sub(round.began).max(path.round_trip);
        let delivered = (u64::from(round.delivered_cost) * path.round_trip / lasted) as u32;
        let is_fed = !std::mem::replace(&mut self.was_starved, round.starved) && !round.starved;
        if window.slow_start {
            return self.end_early_round(window, round, delivered, is_fed, path);
        }
        // Acknowledgements that come in a heap can show more than was sent.
        let delivered =
            delivered.min(if self.phase == DRAINING { window.size / 4 * 5 + path.unit } else { window.size });
        (self.best, self.was_fed) = (self.best.max(delivered), self.was_fed || is_fed);
        if self.phase == DRAINING {
            let has_grown = delivered > window.size + window.size / 8;
            window.size = window.size.max(delivered);
            if has_grown {
                return self.start_cycle();
            }
        } else if round.is_congested() && self.phase != SETTLING {
            window.size = self.best.min(delivered).max(window.size - window.size / 3);
        }
        self.phase += u8::from(round.limited || self.phase <= DRAINING);
        if self.phase == ROUNDS {
            if self.was_fed {
                window.size = window.size.min(self.best).max(window.size / 2);
            }
            self.start_cycle();
        }
    }

    fn end_early_round(
        &mut self,
        window: &mut Window,
        round: &Round,
        delivered: u32,
        is_fed: bool,
        path: Circumstances,
    ) {
        let has_grown = delivered > self.best.saturating_add(self.best / 4);
        self.phase = if has_grown { 0 } else { self.phase + u8::from(is_fed) * (1 + u8::from(path.has_queue())) };
        self.best = self.best.max(delivered);
        if (round.is_congested() && round.lost >= EARLY_LOSSES.min(round.delivered)) || self.phase >= FLAT_ROUNDS {
            *window = Window { size: self.best.min(window.size), slow_start: false };
            self.phase = DRAINING;
        } else if is_fed && path.has_queue() {
            window.size = window.size.min(self.best.saturating_add(self.best / 2));
        }
    }

    fn start_cycle(&mut self) {
        (self.phase, self.best, self.was_fed) = (PROBING, 0, false);
    }
}
