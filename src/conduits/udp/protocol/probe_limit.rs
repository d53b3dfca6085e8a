//! Limits the probes that a rank sends to all of its peers together.
//!
//! Where hundreds of ranks share a few CPUs, every answer is overdue. If each flow probed by its own timer, the probes
//! would outnumber the data and delay the answers further. So answers earn probes, and without them only a trickle goes.

use std::collections::VecDeque;

use super::{MILLISECOND, NEVER, Time};

/// A rank with no more active peers than this probes freely.
const FEW: usize = 16;
/// The most probes that can be earned in advance.
const BURST: u32 = 32;
/// The time between probes that nothing has earned.
const TRICKLE: Time = 10 * MILLISECOND;
/// The trickle quickens so that no peer waits much longer than this for its turn.
const LONGEST_WAIT: Time = 5000 * MILLISECOND;

pub struct ProbeLimit {
    /// The peers whose probes are due, oldest first. Some may have answered since.
    waiting: VecDeque<u32>,
    earned: u32,
    next_drop: Time,
}

impl ProbeLimit {
    pub fn new() -> ProbeLimit {
        ProbeLimit { waiting: VecDeque::new(), earned: BURST, next_drop: 0 }
    }

    pub fn push(&mut self, peer: usize) {
        self.waiting.push_back(peer as u32);
    }

    /// When the next turn comes, for a rank with this many `active` peers.
    #[inline]
    pub fn next_turn(&self, active: usize) -> Time {
        match self.waiting.front() {
            None => NEVER,
            Some(_) if self.earned > 0 || active <= FEW => 0,
            Some(_) => self.next_drop,
        }
    }

    /// The peer whose turn has come, and the most time that it can have lost by waiting.
    pub fn take_turn(&mut self, now: Time, active: usize) -> Option<(usize, Time)> {
        let wait = if active <= FEW || self.earned > 0 { 0 } else { LONGEST_WAIT.min(TRICKLE * active as Time) };
        (now >= self.next_turn(active)).then(|| self.waiting.pop_front())?.map(|peer| (peer as usize, wait))
    }

    pub fn handle_probe(&mut self, now: Time, active: usize) {
        self.earned = self.earned.saturating_sub(1);
        self.next_drop = now + TRICKLE.min(LONGEST_WAIT / active as Time);
    }

    /// A probe has been answered. The second that this earns makes up for one that is lost.
    pub fn handle_answer(&mut self) {
        self.earned = (self.earned + 2).min(BURST);
    }

    pub fn trim(&mut self) {
        *self = ProbeLimit::new();
    }
}
