//! Sends the datagrams that the windows allow, in trains.

use super::super::congestion::{INITIAL_WINDOW, cost};
use super::super::departures::Departures;
use super::super::store::Store;
use super::super::wire::{HEADER, Header};
use super::super::{MAX_AHEAD, NEVER, Shared, Time};
use super::{Body, Datagram, Fate, Outbound};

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
    /// Returns how much of the turn that has used.
    pub fn transmit(
        &mut self,
        now: Time,
        (peer, stamp): (usize, &Header),
        enough: usize,
        shared: &mut Shared,
    ) -> usize {
        if let Some(last) = self.queue.back_mut().filter(|last| last.is_open()) {
            last.extent = self.store.measure(last.extent).0;
        }
        let (mut start, mut sent, mut bulk) = (0, 0, false);
        while sent < enough {
            start = match self.lost {
                0 => self.sent,
                _ => (start..self.sent).find(|&index| self.queue[index].fate == Fate::Lost).unwrap_or(self.sent),
            };
            let count = self.send_train(now, start, (peer, stamp), shared);
            if count == 0 {
                break;
            }
            self.mark_sent(start, count, now, shared);
            let length = self.queue[start].extent.len();
            // A lent train ends the turn, so that the kernel reads it while it is in the cache.
            let bytes = if self.queue[start].is_stored() { count * length } else { enough };
            (sent, bulk) = (sent + bytes, bulk || length >= self.size());
        }
        if bulk {
            self.probe_path(now, (peer, stamp), &mut shared.departures);
        }
        sent
    }

    /// Sends the entries from `start` that may leave as one train, and returns their number.
    #[inline]
    fn send_train(&mut self, now: Time, start: usize, (peer, stamp): (usize, &Header), shared: &mut Shared) -> usize {
        let Some(first) = self.queue.get(start) else { return 0 };
        let (extent, length) = (first.extent, first.extent.len());
        if length > self.size() {
            return self.send_pieces(now, start, (peer, stamp), &mut shared.departures);
        }
        if !first.is_stored() {
            return self.send_lent(now, start, (peer, stamp), &mut shared.departures);
        }
        let count = self.launch(now, start, stamp, |header, datagram, store| {
            header.write(store.header_mut(datagram.extent));
        });
        if count > 0 {
            let runs = self.store.runs(extent, self.queue[start + count - 1].extent);
            // SAFETY: the store's chunks are the pool's and never move, and a datagram that is in flight is not written.
            unsafe { shared.departures.add_stored(peer, (length, count), runs, &mut shared.outgoing) };
        }
        count
    }

    #[inline(never)]
    fn send_lent(&mut self, now: Time, start: usize, (peer, stamp): (usize, &Header), to: &mut Departures) -> usize {
        to.add_written(peer, self.queue[start].extent.len(), |bytes| {
            self.launch(now, start, stamp, |header, datagram, store| {
                bytes.extend_from_slice(bytemuck::bytes_of(&header));
                datagram.write_frames(store, bytes);
            })
        })
    }

    /// Sends an entry that was packed before the path shrank, in pieces that fit.
    #[cold]
    fn send_pieces(&mut self, now: Time, index: usize, (peer, stamp): (usize, &Header), to: &mut Departures) -> usize {
        let step = self.size() - HEADER;
        self.launch(now, index, stamp, |header, datagram, store| {
            let mut frames = Vec::with_capacity(datagram.extent.len());
            datagram.write_frames(store, &mut frames);
            for (number, piece) in frames.chunks(step).enumerate() {
                let last = (number + 1) * step >= frames.len();
                // Only the last piece has the new serial, whose echo would otherwise declare the rest lost.
                let serial = if last { header.serial } else { header.serial.previous() };
                let (offset, length) = ((number * step) as u16, (HEADER + piece.len()) as u16);
                to.add_copy(peer, bytemuck::bytes_of(&Header { offset, length, serial, ..header }), piece);
            }
            if !datagram.is_stored() {
                datagram.body = Body::Frozen(frames.into());
            }
        })
    }

    /// Puts in flight the entries from `start` that are alike and within the windows, and returns their number. `each`
    /// gets them with their headers.
    #[inline(always)]
    fn launch(
        &mut self,
        now: Time,
        start: usize,
        stamp: &Header,
        mut each: impl FnMut(Header, &mut Datagram, &mut Store),
    ) -> usize {
        let (first, circumstances) = (&self.queue[start], self.circumstances(now));
        let (fate, length, is_stored) = (first.fate, first.extent.len(), first.is_stored());
        let most = if length == self.size() { self.train() } else { 1 }.min(MAX_AHEAD.saturating_sub(start));
        let (before, last) = (self.in_flight, self.queue.len() - 1);
        let limit = self.congestion.limit(circumstances, before);
        // Early answers give the store its buffers back while they are in the cache. Lent data needs none.
        let answer_from = if is_stored { (limit / 2).min(INITIAL_WINDOW) } else { limit / 2 };
        let (mut index, mut in_flight, mut serial, mut unsent) = (start, before, self.position.serial, 0);
        for datagram in self.queue.range_mut(start..).take(most) {
            let bytes = datagram.extent.len();
            if datagram.fate != fate || bytes > length || datagram.is_stored() != is_stored {
                break;
            }
            if in_flight > 0 && in_flight + cost(bytes) > limit {
                if index == start {
                    let resume_at = self.congestion.handle_blocked(circumstances, in_flight + cost(bytes));
                    self.resume_at = resume_at.unwrap_or(NEVER);
                }
                break;
            }
            (in_flight, serial) = (in_flight + cost(bytes), serial.plus(1));
            let answer = datagram.urgent || fate == Fate::Lost || in_flight >= answer_from;
            let header = Header {
                kind: Header::DATA,
                flags: stamp.flags
                    | (u8::from(answer) * Header::ANSWER)
                    | (u8::from(datagram.signals) * Header::SIGNAL),
                sequence: self.position.first.plus(index),
                serial,
                length: bytes as u16,
                total: (bytes - HEADER) as u16,
                ..*stamp
            };
            (datagram.fate, datagram.resent) = (Fate::InFlight, fate == Fate::Lost);
            (datagram.serial, datagram.sent_at, datagram.unloaded) = (serial, now, in_flight <= INITIAL_WINDOW);
            each(header, datagram, &mut self.store);
            unsent += if fate == Fate::Lost || index == last { 0 } else { bytes };
            index += 1;
            if bytes < length {
                break;
            }
        }
        (self.in_flight, self.position.serial, self.backlog) = (in_flight, serial, self.backlog - unsent);
        self.congestion.handle_sent(in_flight - before);
        index - start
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

impl Datagram {
    /// Adds all that follows the header to `bytes`, which has room for it.
    #[inline(always)]
    fn write_frames(&self, store: &Store, bytes: &mut Vec<u8>) {
        let end = bytes.len() + self.extent.len() - HEADER;
        match &self.body {
            Body::Stored => bytes.extend_from_slice(&store.get(self.extent)[HEADER..]),
            // SAFETY: the datagram has not been acknowledged.
            Body::Lent(data) => unsafe { data.write(bytes) },
            Body::Frozen(frames) => bytes.extend_from_slice(frames),
        }
        while bytes.len() < end {
            bytes.push(0);
        }
    }
}
