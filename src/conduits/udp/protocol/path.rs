//! The longest datagram that reaches a peer. It is found by trial, since a narrow hop may drop without a word.

use super::{MILLISECOND, Time};

/// Where every path starts. IPv6 guarantees it, and nearly every IPv4 path carries it.
pub const BASE: u16 = 1200;
/// The last resort, which fits IPv4's 576 bytes.
pub const FLOOR: u16 = 512;
/// Probes of one length that must go unanswered before it counts as too long.
const TRIES: u8 = 4;
/// How long a finished search that fell short of the ceiling stands.
const SEARCH_AGAIN: Time = 10_000 * MILLISECOND;

/// A binary search between a length that passes and one that does not.
#[derive(Clone, Copy)]
pub struct Path {
    next_probe: Time,
    size: u16,
    /// The longest that may yet pass.
    bound: u16,
    /// The longest that the interfaces at both ends take.
    ceiling: u16,
    tries: u8,
}

impl Path {
    pub fn new(ceiling: u16) -> Path {
        let ceiling = ceiling.max(FLOOR);
        Path { next_probe: 0, size: BASE.min(ceiling), bound: ceiling, ceiling, tries: 0 }
    }

    /// The length of a full datagram.
    pub fn size(&self) -> usize {
        self.size.into()
    }

    /// The length of a probe to send, if one is due. An answer takes at most `patience`.
    pub fn poll_probe(&mut self, now: Time, patience: Time) -> Option<usize> {
        if self.size == self.ceiling || now < self.next_probe {
            return None;
        }
        if self.tries == TRIES {
            (self.bound, self.tries) = (self.candidate() - 1, 0);
        }
        if self.bound == self.size {
            (self.bound, self.next_probe) = (self.ceiling, now + SEARCH_AGAIN);
            return None;
        }
        self.next_probe = now + (patience << self.tries);
        self.tries += 1;
        Some(self.candidate().into())
    }

    fn candidate(&self) -> u16 {
        if self.bound == self.ceiling { self.ceiling } else { self.size + (self.bound - self.size).div_ceil(2) }
    }

    /// A probe of `length` bytes arrived.
    pub fn handle_answer(&mut self, length: u16) {
        if length > self.size && length <= self.ceiling {
            *self = Path { size: length, bound: self.bound.max(length), tries: 0, next_probe: 0, ..*self };
        }
    }

    /// Datagrams of `length` bytes keep vanishing while short ones pass. Returns whether the size fell.
    pub fn handle_black_hole(&mut self, length: usize) -> bool {
        let Some(size) = [BASE, FLOOR].into_iter().find(|&size| usize::from(size) < length.min(self.size())) else {
            return false;
        };
        *self = Path { size, ..Path::new(self.ceiling) };
        true
    }
}
