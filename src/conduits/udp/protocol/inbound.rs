//! The receiving half of a flow: puts datagrams back in order, and says which have arrived.

use std::collections::VecDeque;

use super::pool::Pool;
use super::wire::{Gap, Header, MOST_GAPS, Sequence};
use super::{ACK_DELAY, MAX_AHEAD, NEVER, Time};

/// What the receiving half remembers while its peer is idle.
#[derive(Clone, Copy)]
pub struct Position {
    /// The next datagram to apply.
    pub next: Sequence,
    /// The latest serial seen.
    serial: Sequence,
}

impl Position {
    pub fn new(start: Sequence) -> Position {
        Position { next: start, serial: start }
    }
}

pub struct Inbound {
    pub position: Position,
    /// Entry `i` is the frames of datagram `next + i`, if it came early. The last entry is never `None`.
    held: VecDeque<Option<Vec<u8>>>,
    /// The frames of datagram `next`, if it was cut up: the bytes that have come so far.
    pieces: Vec<Option<u8>>,
    /// When an acknowledgement must leave, unless data has carried it by then.
    ack_due: Time,
    /// The length of the longest probe that has not been answered.
    probed: u16,
}

impl Inbound {
    pub fn new(position: Position) -> Inbound {
        Inbound { position, held: VecDeque::new(), pieces: Vec::new(), ack_due: NEVER, probed: 0 }
    }

    /// How far `sequence` lies beyond the next datagram to apply.
    pub fn distance(&self, sequence: Sequence) -> isize {
        sequence.since(self.position.next)
    }

    /// Notes a datagram that wants acknowledging: at once if it asks, or if it shows that something went wrong.
    pub fn handle_arrival(&mut self, now: Time, header: &Header) {
        if header.serial.since(self.position.serial) > 0 {
            self.position.serial = header.serial;
        }
        if header.kind == Header::PROBE {
            self.probed = self.probed.max(header.length);
        }
        let orderly = header.kind == Header::DATA && header.sequence == self.position.next && self.held.is_empty();
        let patient = orderly && header.flags & Header::ANSWER == 0;
        self.ack_due = self.ack_due.min(if patient { now + ACK_DELAY } else { now });
    }

    /// Keeps a datagram that is `distance` early, unless it is already held.
    pub fn hold(&mut self, distance: usize, frames: &[u8], pool: &mut Pool) -> bool {
        debug_assert!((1..MAX_AHEAD).contains(&distance));
        if self.held.len() <= distance {
            // Cloning a `None` compiles to a test of bytes that it leaves unset, which valgrind reports.
            self.held.resize_with(distance + 1, || None);
        }
        let fresh = self.held[distance].is_none();
        if fresh {
            self.held[distance].insert(pool.take(frames.len())).extend_from_slice(frames);
        }
        fresh
    }

    /// Adds a piece of the next datagram, and returns its frames once they are whole.
    pub fn add_piece(&mut self, header: &Header, piece: &[u8]) -> Option<Vec<u8>> {
        // Pieces come in any order, and those of two transmissions may overlap if the path shrank between them.
        self.pieces.resize(header.total.into(), None);
        self.pieces[header.offset.into()..].iter_mut().zip(piece).for_each(|(slot, &byte)| *slot = Some(byte));
        let whole = self.pieces.iter().rev().all(Option::is_some);
        whole.then(|| std::mem::take(&mut self.pieces).into_iter().flatten().collect())
    }

    /// Moves past a datagram that has been applied, and returns the one after it if that is held.
    pub fn advance(&mut self) -> Option<Vec<u8>> {
        self.position.next = self.position.next.plus(1);
        self.pieces.clear();
        self.held.pop_front();
        let next = self.held.front_mut()?.take();
        if self.held.len() == 1 {
            self.held.clear();
        }
        next
    }

    /// Fills in the acknowledgement that every datagram carries.
    pub fn stamp(&self, header: &mut Header) {
        (header.ack, header.echo) = (self.position.next, self.position.serial);
        header.flags |= if self.held.is_empty() { 0 } else { Header::GAPS };
    }

    /// Data has left with the stamp on it. That is enough, unless there is more to say.
    pub fn handle_stamp_sent(&mut self) {
        if self.held.is_empty() && self.probed == 0 {
            self.ack_due = NEVER;
        }
    }

    /// Makes a stamped `header` that of an acknowledgement, and returns the gaps that go with it.
    pub fn write_ack(&mut self, header: &mut Header) -> Vec<Gap> {
        (header.kind, header.total) = (Header::ACK, self.probed);
        (self.ack_due, self.probed) = (NEVER, 0);
        let (mut gaps, mut rest) = (Vec::new(), self.held.iter().map(Option::is_some).peekable());
        while rest.peek().is_some() && gaps.len() < MOST_GAPS {
            let mut count = |wanted: bool| std::iter::from_fn(|| rest.next_if_eq(&wanted)).count() as u16;
            gaps.push(Gap { missing: count(false), held: count(true) });
        }
        if rest.peek().is_none() {
            header.flags &= !Header::GAPS;
        }
        gaps
    }

    pub fn ack_due(&self) -> Time {
        self.ack_due
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.pieces.is_empty() && self.ack_due == NEVER
    }
}
