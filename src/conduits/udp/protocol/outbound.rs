//! The sending half of a flow: packs frames into datagrams, and sends each until it is acknowledged.
//!
//! Only an acknowledgement declares a datagram lost, by showing that a later transmission overtook it. When none
//! comes, the timer sends a short probe to draw one, so a peer that is merely slow is never sent anything twice.

use std::collections::VecDeque;

use super::congestion::{Congestion, INITIAL_WINDOW, RoundTrip, cost};
use super::path::Path;
use super::pool::Pool;
use super::store::{Extent, Store};
use super::wire::{HEADER, Header, Sequence};
use super::{Counters, Link, MAX_AHEAD, MICROSECOND, NEVER, TRAIN_BYTES, TRAIN_DATAGRAMS, Time};

/// How many later transmissions must overtake a datagram before it counts as lost: at first, and at most.
const REORDERING: std::ops::RangeInclusive<u8> = 3..=192;
/// How often the oldest datagram is lost before its length is suspected.
const BLACK_HOLE_LOSSES: u8 = 8;
/// A peer is asked this often before it can be given up, however short the timeout.
const FEWEST_PROBES: u8 = 4;
/// How soon to try again when the socket is full.
const RETRY: Time = 50 * MICROSECOND;

/// What the sending half remembers while its peer is idle.
#[derive(Clone, Copy)]
pub struct Position {
    /// The oldest datagram that is not acknowledged.
    pub first: Sequence,
    /// Of the last transmission.
    serial: Sequence,
    /// The latest serial that the peer has seen.
    echoed: Sequence,
    peer_window: u32,
    congestion: Congestion,
    round_trip: RoundTrip,
    path: Path,
    reordering: u8,
}

impl Position {
    pub fn new(start: Sequence, ceiling: u16) -> Position {
        Position {
            first: start,
            serial: start,
            echoed: start,
            peer_window: INITIAL_WINDOW,
            congestion: Congestion::new(start),
            round_trip: RoundTrip::default(),
            path: Path::new(ceiling),
            reordering: *REORDERING.start(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unsent,
    InFlight,
    Lost,
    /// The peer has it, but cannot apply it yet.
    Held,
}

struct Datagram {
    /// Room for the header, then frames. That of the last one is measured only when it is finished or sent.
    extent: Extent,
    /// The last put or get that ends here, or 0.
    operation: u64,
    /// Somebody may wait for the acknowledgement.
    urgent: bool,
    fate: Fate,
    resent: bool,
    /// Of its last transmission.
    serial: Sequence,
    sent_at: Time,
}

pub struct Outbound {
    pub position: Position,
    /// Entry `i` is datagram `first + i`. The last one takes more frames for as long as it is unsent.
    queue: VecDeque<Datagram>,
    store: Store,
    /// How many entries have been sent at least once.
    sent: usize,
    /// The bytes of the unsent entries, the last one aside.
    backlog: usize,
    /// The cost of the entries in flight.
    in_flight: u32,
    /// How many entries are lost.
    lost: usize,
    /// How often the first entry has been lost.
    first_losses: u8,
    /// The last put or get that the peer has applied.
    pub acknowledged: u64,
    pub last_sent: Time,
    probe_at: Time,
    retry_at: Time,
    backoff: u8,
    /// The time spent in probe timeouts since the last progress. Time in which this rank was stopped is not in it.
    silence: Time,
}

impl Outbound {
    pub fn new(position: Position, acknowledged: u64) -> Outbound {
        Outbound {
            position,
            queue: VecDeque::new(),
            store: Store::default(),
            sent: 0,
            backlog: 0,
            in_flight: 0,
            lost: 0,
            first_losses: 0,
            acknowledged,
            last_sent: 0,
            probe_at: NEVER,
            retry_at: NEVER,
            backoff: 0,
            silence: 0,
        }
    }

    /// The length of a full datagram.
    pub fn size(&self) -> usize {
        self.position.path.size()
    }

    /// How many full datagrams one system call takes.
    pub fn train(&self) -> usize {
        (TRAIN_BYTES / self.size()).clamp(1, TRAIN_DATAGRAMS)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn awaits_ack(&self) -> bool {
        self.sent > 0
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        match self.queue.back() {
            Some(last) if last.fate == Fate::Unsent => self.backlog + self.store.measure(last.extent).0.len(),
            _ => 0,
        }
    }

    /// The sequence number after the last datagram queued, and after the last one sent.
    pub fn queued_end(&self) -> Sequence {
        self.position.first.plus(self.queue.len())
    }

    pub fn sent_end(&self) -> Sequence {
        self.position.first.plus(self.sent)
    }

    /// Where to add frames to the last datagram, and its room, which is at least `needed`.
    #[inline(always)]
    pub fn open(&mut self, needed: usize, pool: &mut Pool) -> (&mut Vec<u8>, usize) {
        let size = self.size();
        let room = self.queue.back().filter(|last| last.fate == Fate::Unsent).map_or(0, |last| {
            let (extent, spare) = self.store.measure(last.extent);
            size.saturating_sub(extent.len()).min(spare)
        });
        let room = if room >= needed { room } else { self.start_datagram(room, pool) };
        (self.store.tail(), room)
    }

    /// Pads the last datagram with its `room`, as those of a train must be equally long. Returns the next one's room.
    fn start_datagram(&mut self, room: usize, pool: &mut Pool) -> usize {
        let (size, train) = (self.size(), self.train());
        let mut capacity = size;
        if let Some(last) = self.queue.back_mut().filter(|last| last.fate == Fate::Unsent) {
            self.store.tail().extend(std::iter::repeat_n(0, room));
            last.extent = self.store.measure(last.extent).0;
            self.backlog += last.extent.len();
            // A flow earns a chunk for a whole train by filling a few datagrams.
            capacity *= if self.queue.len() >= 8 { train } else { 1 };
        }
        let extent = self.store.start(size, capacity, pool);
        self.store.tail().extend_from_slice(&[0; HEADER]);
        let (fate, serial) = (Fate::Unsent, Sequence::default());
        self.queue.push_back(Datagram { extent, operation: 0, urgent: false, fate, resent: false, serial, sent_at: 0 });
        size - HEADER
    }

    /// Notes that a put or get ends in the last datagram, and whether its acknowledgement is `urgent`.
    #[inline]
    pub fn end_operation(&mut self, operation: u64, urgent: bool) {
        if let Some(last) = self.queue.back_mut() {
            (last.operation, last.urgent) = (operation, last.urgent || urgent);
        }
    }

    /// Whether the peer could have written this acknowledgement: it names nothing that was never sent.
    pub fn is_plausible(&self, header: &Header) -> bool {
        header.ack.since(self.position.first) <= self.sent as isize && header.echo.since(self.position.serial) <= 0
    }

    /// Takes the acknowledgement in a plausible `header`, with the `bitmap` of an `ACK`.
    pub fn handle_ack(&mut self, now: Time, header: &Header, bitmap: &[u8], pool: &mut Pool, counters: &mut Counters) {
        let fresh = header.echo.since(self.position.echoed);
        if fresh >= 0 {
            (self.position.echoed, self.position.peer_window) = (header.echo, header.window);
        }
        if header.kind == Header::ACK {
            self.position.path.handle_answer(header.total);
        }
        if self.sent == 0 {
            self.silence = if fresh > 0 { 0 } else { self.silence };
            return;
        }
        let applied = header.ack.since(self.position.first);
        let mut progress = applied > 0;
        for _ in 0..applied {
            self.settle(0, now, header.echo);
            self.retire_first();
        }
        self.store.free_before(self.queue.front().map(|first| first.extent), pool);
        if applied >= 0
            && let Some(first) = self.queue.front_mut().filter(|first| first.fate == Fate::Held)
        {
            // The peer would have applied it by now, so what it held in that place was not ours.
            (first.fate, self.lost) = (Fate::Lost, self.lost + 1);
        }
        let base = header.ack.since(self.position.first) + 1;
        for bit in (0..bitmap.len() * 8).filter(|bit| bitmap[bit / 8] >> (bit % 8) & 1 == 1) {
            if let Some(index) = usize::try_from(base + bit as isize).ok().filter(|&index| index < self.sent) {
                progress |= self.settle(index, now, header.echo);
            }
        }
        if progress {
            self.handle_progress(now);
        }
        if header.flags & Header::GAPS == 0 {
            self.detect_losses(now, header.echo, counters);
            let (unit, position) = (cost(self.size()), &mut self.position);
            position.congestion.handle_echo(header.echo, position.serial, unit, position.peer_window);
        }
    }

    /// Notes that the peer has entry `index`. Returns whether that is news.
    #[inline]
    fn settle(&mut self, index: usize, now: Time, echo: Sequence) -> bool {
        let (datagram, position) = (&mut self.queue[index], &mut self.position);
        let cost = cost(datagram.extent.len());
        let fate = std::mem::replace(&mut datagram.fate, Fate::Held);
        match fate {
            Fate::InFlight => self.in_flight -= cost,
            Fate::Lost => self.lost -= 1,
            Fate::Held | Fate::Unsent => return false,
        }
        // If the timer is overdue then this rank was not looking, and the wait was its own.
        if datagram.serial == echo && now <= self.probe_at {
            position.round_trip.handle_sample(now.saturating_sub(datagram.sent_at));
        }
        if fate == Fate::Lost || (datagram.resent && datagram.serial.since(echo) > 0) {
            // The transmission that was given up has arrived after all.
            position.reordering = position.reordering.saturating_mul(2).min(*REORDERING.end());
        }
        position.congestion.handle_delivered(cost);
        true
    }

    fn retire_first(&mut self) {
        let datagram = self.queue.pop_front().expect("only what was sent is acknowledged");
        self.acknowledged = self.acknowledged.max(datagram.operation);
        (self.position.first, self.sent, self.first_losses) = (self.position.first.plus(1), self.sent - 1, 0);
    }

    fn detect_losses(&mut self, now: Time, echo: Sequence, counters: &mut Counters) {
        let position = &mut self.position;
        let loss_age = position.round_trip.loss_age(position.reordering > *REORDERING.start());
        for (index, datagram) in self.queue.range_mut(..self.sent).enumerate() {
            let overtaken = echo.since(datagram.serial);
            if overtaken < 0 && !datagram.resent {
                // Every later entry was first sent later still.
                break;
            }
            let old = now.saturating_sub(datagram.sent_at) > loss_age;
            if datagram.fate != Fate::InFlight || !(overtaken >= position.reordering.into() || overtaken >= 0 && old) {
                continue;
            }
            let cost = cost(datagram.extent.len());
            (datagram.fate, self.in_flight, self.lost) = (Fate::Lost, self.in_flight - cost, self.lost + 1);
            position.congestion.handle_lost(cost);
            self.first_losses += u8::from(index == 0);
            if self.first_losses == BLACK_HOLE_LOSSES {
                self.first_losses = 0;
                counters.path_shrinks += u64::from(position.path.handle_black_hole(datagram.extent.len()));
            }
        }
    }

    /// How many probes have gone unanswered since the last progress, up to 255.
    pub fn probes(&self) -> u8 {
        self.backoff
    }

    /// The peer is alive and getting somewhere: the timer starts afresh.
    pub fn handle_progress(&mut self, now: Time) {
        (self.backoff, self.silence) = (0, 0);
        self.probe_at = now + self.position.round_trip.probe_timeout(0);
    }

    /// Sends what is lost and then what is new, as far as the windows allow. Returns whether anything left.
    pub fn transmit(&mut self, now: Time, stamp: &Header, link: &mut impl Link, counters: &mut Counters) -> bool {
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
            let taken = match length > self.size() {
                true => self.send_pieces(start, link),
                false => {
                    link.send(self.queue.range(start..start + count).map(|datagram| self.store.get(datagram.extent)))
                }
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

    /// Sends an entry that was packed before the path shrank, in pieces that fit. Returns 1 if any left; the
    /// others are then as good as lost.
    #[cold]
    fn send_pieces(&self, index: usize, link: &mut impl Link) -> usize {
        let (head, frames) = self.store.get(self.queue[index].extent).split_at(HEADER);
        let (header, step): (Header, _) = (bytemuck::pod_read_unaligned(head), self.size() - HEADER);
        let sent = frames.chunks(step).enumerate().filter(|&(number, piece)| {
            let last = (number + 1) * step >= frames.len();
            // Only the last piece has the new serial, whose echo would otherwise declare the rest lost.
            let serial = if last { header.serial } else { self.position.serial };
            let (offset, length) = ((number * step) as u16, (HEADER + piece.len()) as u16);
            let datagram = [bytemuck::bytes_of(&Header { offset, length, serial, ..header }), piece].concat();
            link.send(std::iter::once(&datagram[..])) == 1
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

    fn probe_path(&mut self, now: Time, stamp: &Header, link: &mut impl Link) {
        let position = &mut self.position;
        if let Some(length) = position.path.poll_probe(now, position.round_trip.probe_timeout(0)) {
            let mut datagram = vec![0; length];
            Header { kind: Header::PROBE, serial: position.serial, length: length as u16, ..*stamp }
                .write(&mut datagram);
            link.send(std::iter::once(&datagram[..]));
        }
    }

    /// With up to a quarter added, so that senders that lost together do not try again together.
    fn probe_timeout(&self) -> Time {
        let timeout = self.position.round_trip.probe_timeout(self.backoff);
        timeout + timeout * Time::from(self.last_sent.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[0]) / 1024
    }

    /// The timer has run out. Returns the serial for a probe, and how long the peer has been silent through several.
    pub fn handle_timeout(&mut self, now: Time) -> (Sequence, Time) {
        self.silence += self.probe_timeout();
        self.backoff = self.backoff.saturating_add(1);
        self.probe_at = now + self.probe_timeout();
        self.position.serial = self.position.serial.plus(1);
        (self.position.serial, if self.backoff > FEWEST_PROBES { self.silence } else { 0 })
    }

    /// When to probe, if an answer is awaited.
    pub fn probe_at(&self) -> Time {
        self.probe_at
    }

    pub fn retry_at(&self) -> Time {
        self.retry_at
    }
}
