//! Sends the datagrams that the windows allow, in trains.

use std::io::IoSlice;

use super::super::congestion::{INITIAL_WINDOW, cost};
use super::super::wire::{HEADER, Header};
use super::super::{Counters, Link, MAX_AHEAD, MICROSECOND, NEVER, Network, TRAIN_DATAGRAMS, Time, Train};
use super::{Datagram, Fate, Outbound};

/// How soon to try again when the socket is full.
const RETRY: Time = 50 * MICROSECOND;

impl Outbound {
    /// Sends what is lost and then what is new, as far as the windows allow. Returns whether anything left.
    pub fn transmit(
        &mut self,
        now: Time,
        stamp: &Header,
        link: &mut Link<impl Network>,
        counters: &mut Counters,
    ) -> bool {
        self.retry_at = NEVER;
        if let Some(last) = self.queue.back_mut().filter(|last| last.fate == Fate::Unsent) {
            last.extent = self.store.measure(last.extent).0;
        }
        let (mut start, mut any, mut bulk) = (0, false, false);
        loop {
            start = match self.lost {
                0 => self.sent,
                _ => (start..self.sent).find(|&index| self.queue[index].fate == Fate::Lost).unwrap_or(self.sent),
            };
            let count = self.stamp_train(start, stamp);
            if count == 0 {
                break;
            }
            let length = self.queue[start].extent.len();
            let taken = match count {
                _ if length > self.size() => self.send_pieces(start, link),
                1 => link.send(self.store.get(self.queue[start].extent)).into(),
                _ => self.send_train(start, count, link),
            };
            self.mark_sent(start..start + taken, now, counters);
            (any, bulk) = (any || taken > 0, bulk || length >= self.size());
            if taken < count {
                self.retry_at = now + RETRY;
                break;
            }
        }
        if bulk {
            self.probe_path(now, stamp, link);
        }
        any
    }

    /// Writes the headers of the entries from `start` that may leave as one train, and returns their number.
    fn stamp_train(&mut self, start: usize, stamp: &Header) -> usize {
        let Some(&Datagram { fate, extent, .. }) = self.queue.get(start) else { return 0 };
        let (length, size) = (extent.len(), self.size());
        let most = if length == size { self.train() } else { 1 };
        let position = &mut self.position;
        let window = position.congestion.window().min(position.peer_window);
        let (mut count, mut in_flight) = (0, self.in_flight);
        for datagram in self.queue.range(start..).take(most.min(MAX_AHEAD.saturating_sub(start))) {
            let bytes = datagram.extent.len();
            if datagram.fate != fate || bytes > length {
                break;
            }
            if in_flight > 0 && in_flight + cost(bytes) > window {
                position.congestion.handle_blocked();
                break;
            }
            in_flight += cost(bytes);
            let answer = datagram.urgent || fate == Fate::Lost || in_flight >= (window / 2).min(INITIAL_WINDOW);
            let header = Header {
                kind: Header::DATA,
                flags: stamp.flags | if answer { Header::ANSWER } else { 0 },
                sequence: position.first.plus(start + count),
                serial: position.serial.plus(count + 1),
                length: bytes as u16,
                total: (bytes - HEADER) as u16,
                ..*stamp
            };
            header.write(self.store.get_mut(datagram.extent));
            count += 1;
            if bytes < length {
                break;
            }
        }
        count
    }

    /// Returns how many of the entries left.
    #[inline(never)]
    fn send_train(&self, start: usize, count: usize, link: &mut Link<impl Network>) -> usize {
        let (first, last) = (self.queue[start].extent, self.queue[start + count - 1].extent);
        let mut runs = [IoSlice::new(&[]); TRAIN_DATAGRAMS];
        let mut filled = 0;
        for run in self.store.runs(first, last) {
            (runs[filled], filled) = (IoSlice::new(run), filled + 1);
        }
        link.send_train(Train { length: first.len(), count, runs: &runs[..filled] })
    }

    /// Sends an entry that was packed before the path shrank, in pieces that fit. Returns 1 if any left; the
    /// others are then as good as lost.
    #[cold]
    fn send_pieces(&self, index: usize, link: &mut Link<impl Network>) -> usize {
        let (head, frames) = self.store.get(self.queue[index].extent).split_at(HEADER);
        let (header, step): (Header, _) = (bytemuck::pod_read_unaligned(head), self.size() - HEADER);
        let sent = frames.chunks(step).enumerate().filter(|&(number, piece)| {
            let last = (number + 1) * step >= frames.len();
            // Only the last piece has the new serial, whose echo would otherwise declare the rest lost.
            let serial = if last { header.serial } else { self.position.serial };
            let (offset, length) = ((number * step) as u16, (HEADER + piece.len()) as u16);
            let datagram = [bytemuck::bytes_of(&Header { offset, length, serial, ..header }), piece].concat();
            link.send(&datagram)
        });
        sent.count().min(1)
    }

    fn mark_sent(&mut self, entries: std::ops::Range<usize>, now: Time, counters: &mut Counters) {
        if entries.is_empty() {
            return;
        }
        let resent = entries.start < self.sent;
        if resent || self.sent == 0 {
            self.probe_at = now + self.probe_timeout();
        }
        let last = self.queue.len() - 1;
        for (index, datagram) in entries.clone().zip(self.queue.range_mut(entries.clone())) {
            self.position.serial = self.position.serial.plus(1);
            (datagram.fate, datagram.resent) = (Fate::InFlight, resent);
            (datagram.serial, datagram.sent_at) = (self.position.serial, now);
            self.in_flight += cost(datagram.extent.len());
            self.backlog -= if resent || index == last { 0 } else { datagram.extent.len() };
        }
        if resent {
            self.lost -= entries.len();
            counters.retransmits += entries.len() as u64;
        } else {
            self.sent = entries.end;
        }
        counters.sent += entries.len() as u64;
        self.last_sent = now;
    }

    fn probe_path(&mut self, now: Time, stamp: &Header, link: &mut Link<impl Network>) {
        let position = &mut self.position;
        if let Some(length) = position.path.poll_probe(now, position.round_trip.probe_timeout(0)) {
            let mut datagram = vec![0; length];
            Header { kind: Header::PROBE, serial: position.serial, length: length as u16, ..*stamp }
                .write(&mut datagram);
            link.send(&datagram);
        }
    }
}
