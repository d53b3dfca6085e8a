//! Sends the datagrams that the windows allow, in trains.

use super::super::congestion::{INITIAL_WINDOW, cost};
use super::super::departures::Departures;
use super::super::wire::{HEADER, Header};
use super::super::{MAX_AHEAD, NEVER, Shared, Time};
use super::{Datagram, Fate, Outbound};

impl Outbound {
    /// Starts a turn.
    #[inline]
    pub fn resume(&mut self) {
        self.resume_at = NEVER;
    }

    /// Ends a turn in which data left. It may have been `used_up`, and the flow may have `more` data to queue.
    #[inline]
    pub fn end_turn(&mut self, now: Time, used_up: bool, more: bool) {
        if !more && !self.has_work() {
            self.congestion.handle_starved();
        } else if used_up {
            self.resume_at = self.resume_at.min(now + 1);
        }
    }

    /// Sends what is lost and then what is new, as far as the windows allow, and starts no train after `enough` bytes.
    /// Returns how many left.
    pub fn transmit(
        &mut self,
        now: Time,
        (peer, stamp): (usize, &Header),
        enough: usize,
        shared: &mut Shared,
    ) -> usize {
        if let Some(last) = self.queue.back_mut().filter(|last| last.fate == Fate::Unsent) {
            last.extent = self.store.measure(last.extent).0;
        }
        let (mut start, mut sent, mut bulk) = (0, 0, false);
        while sent < enough {
            start = match self.lost {
                0 => self.sent,
                _ => (start..self.sent).find(|&index| self.queue[index].fate == Fate::Lost).unwrap_or(self.sent),
            };
            let count = self.stamp_train(now, start, stamp);
            if count == 0 {
                break;
            }
            let (first, last) = (self.queue[start].extent, self.queue[start + count - 1].extent);
            if first.len() > self.size() {
                self.send_pieces(start, peer, &mut shared.departures);
            } else {
                let (train, runs) = ((first.len(), count), self.store.runs(first, last));
                // SAFETY: the store's chunks are the pool's and never move, and a datagram that is in flight is not written.
                unsafe { shared.departures.add_stored(peer, train, runs, &mut shared.outgoing) };
            }
            self.mark_sent(start, count, now, shared);
            (sent, bulk) = (sent + count * first.len(), bulk || first.len() >= self.size());
        }
        if bulk {
            self.probe_path(now, (peer, stamp), &mut shared.departures);
        }
        sent
    }

    /// Puts in flight the entries from `start` that may leave as one train, and returns their number.
    fn stamp_train(&mut self, now: Time, start: usize, stamp: &Header) -> usize {
        let Some(&Datagram { fate, extent, .. }) = self.queue.get(start) else { return 0 };
        let (length, circumstances) = (extent.len(), self.circumstances(now));
        let most = if length == self.size() { self.train() } else { 1 }.min(MAX_AHEAD.saturating_sub(start));
        let (before, last) = (self.in_flight, self.queue.len() - 1);
        let limit = self.congestion.limit(circumstances, before);
        let mut index = start;
        for datagram in self.queue.range_mut(start..).take(most) {
            let bytes = datagram.extent.len();
            if datagram.fate != fate || bytes > length {
                break;
            }
            let in_flight = self.in_flight + cost(bytes);
            if self.in_flight > 0 && in_flight > limit {
                if index == start {
                    self.resume_at = self.congestion.handle_blocked(circumstances, in_flight).unwrap_or(NEVER);
                }
                break;
            }
            let answer = datagram.urgent || fate == Fate::Lost || in_flight >= (limit / 2).min(INITIAL_WINDOW);
            self.position.serial = self.position.serial.plus(1);
            let header = Header {
                kind: Header::DATA,
                flags: stamp.flags | if answer { Header::ANSWER } else { 0 },
                sequence: self.position.first.plus(index),
                serial: self.position.serial,
                length: bytes as u16,
                total: (bytes - HEADER) as u16,
                ..*stamp
            };
            header.write(self.store.header_mut(datagram.extent));
            (datagram.fate, datagram.resent) = (Fate::InFlight, fate == Fate::Lost);
            (datagram.serial, datagram.sent_at, datagram.unloaded) = (header.serial, now, in_flight <= INITIAL_WINDOW);
            self.backlog -= if fate == Fate::Lost || index == last { 0 } else { bytes };
            (self.in_flight, index) = (in_flight, index + 1);
            if bytes < length {
                break;
            }
        }
        self.congestion.handle_sent(self.in_flight - before);
        index - start
    }

    /// Sends an entry that was packed before the path shrank, in pieces that fit.
    #[cold]
    fn send_pieces(&self, index: usize, peer: usize, departures: &mut Departures) {
        let (head, frames) = self.store.get(self.queue[index].extent).split_at(HEADER);
        let (header, step): (Header, _) = (bytemuck::pod_read_unaligned(head), self.size() - HEADER);
        for (number, piece) in frames.chunks(step).enumerate() {
            let last = (number + 1) * step >= frames.len();
            // Only the last piece has the new serial, whose echo would otherwise declare the rest lost.
            let serial = if last { header.serial } else { header.serial.previous() };
            let (offset, length) = ((number * step) as u16, (HEADER + piece.len()) as u16);
            departures.add_copy(peer, bytemuck::bytes_of(&Header { offset, length, serial, ..header }), piece);
        }
    }

    fn mark_sent(&mut self, start: usize, count: usize, now: Time, shared: &mut Shared) {
        let resent = start < self.sent;
        if resent || self.sent == 0 {
            self.probe_at = now + self.probe_timeout();
        }
        if resent {
            self.lost -= count;
            shared.counters.retransmits += count as u64;
        } else {
            self.sent = start + count;
        }
        shared.counters.sent += count as u64;
        self.last_sent = now;
    }

    fn probe_path(&mut self, now: Time, (peer, stamp): (usize, &Header), departures: &mut Departures) {
        let position = &mut self.position;
        if let Some(length) = position.path.poll_probe(now, position.round_trip.probe_timeout(0)) {
            let header = Header { kind: Header::PROBE, serial: position.serial, length: length as u16, ..*stamp };
            departures.add_copy(peer, bytemuck::bytes_of(&header), &vec![0; length - HEADER]);
        }
    }
}
