//! The sending half of a flow: packs frames into datagrams, and sends each until it is acknowledged.
//!
//! Only an acknowledgement declares a datagram lost, by showing that a later transmission overtook it. When none
//! comes, the timer sends a short probe to draw one, so a peer that is merely slow is never sent anything twice.

mod acks;
mod lent;
mod trains;

use std::collections::VecDeque;

pub use self::lent::{Lent, append};
use super::congestion::{Circumstances, Congestion, INITIAL_WINDOW, Window, cost};
use super::path::Path;
use super::pool::Pool;
use super::round_trip::RoundTrip;
use super::store::{Extent, Store};
use super::wire::{HEADER, Sequence};
use super::{NEVER, TRAIN_BYTES, TRAIN_DATAGRAMS, Time, some_of};

/// How many later transmissions must overtake a datagram before it counts as lost: at first, and at most.
const REORDERING: std::ops::RangeInclusive<u8> = 3..=192;
/// A peer is asked this often before it can be given up, however short the timeout.
const FEWEST_PROBES: u8 = 4;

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
    /// Out of date while the flow is active.
    window: Window,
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
            window: Window::INITIAL,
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
    /// It has been overtaken, but lies beyond the gaps that an acknowledgement has room for.
    Unreported,
    Lost,
    /// The peer has it, but cannot apply it yet.
    Held,
}

enum Body {
    /// Its frames are in the store.
    Stored,
    Lent(Lent),
    /// Frames that were lent. They travel in pieces, and those of all transmissions must fit together.
    Frozen(Box<[u8]>),
}

struct Datagram {
    body: Body,
    /// Room for the header, then frames. That of the last one is measured only when it is finished or sent.
    extent: Extent,
    /// The last put or get that ends here, or 0.
    operation: u64,
    /// Somebody may wait for the acknowledgement.
    urgent: bool,
    /// It ends with a put and the message that follows that.
    signals: bool,
    fate: Fate,
    resent: bool,
    /// So little was in flight before it that it met no queue of this flow's making.
    unloaded: bool,
    /// Of its last transmission.
    serial: Sequence,
    sent_at: Time,
}

impl Datagram {
    /// Whether it takes more frames, if it is the last.
    #[inline(always)]
    fn is_open(&self) -> bool {
        self.fate == Fate::Unsent && self.is_stored()
    }

    #[inline(always)]
    fn is_stored(&self) -> bool {
        matches!(self.body, Body::Stored)
    }
}

pub struct Outbound {
    pub position: Position,
    congestion: Congestion,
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
    /// When to go on sending, if only the pacer or the end of a turn holds data back.
    resume_at: Time,
    backoff: u8,
    /// The time spent in probe timeouts since the last progress. Time in which this rank was stopped is not in it.
    silence: Time,
}

impl Outbound {
    pub fn new(position: Position, acknowledged: u64) -> Outbound {
        Outbound {
            position,
            congestion: Congestion::new(position.window, position.serial),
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
            resume_at: NEVER,
            backoff: 0,
            silence: 0,
        }
    }

    /// What to keep while the peer is idle.
    pub fn rest(&self) -> Position {
        Position { window: self.congestion.window, ..self.position }
    }

    #[inline]
    fn circumstances(&self, now: Time) -> Circumstances {
        let Position { round_trip, peer_window, .. } = &self.position;
        let (round_trip, smoothed) = (round_trip.least(), round_trip.smoothed());
        Circumstances { now, round_trip, smoothed, unit: cost(self.size()), peer_window: *peer_window }
    }

    /// The length of a full datagram.
    pub fn size(&self) -> usize {
        self.position.path.size()
    }

    /// How many full datagrams one system call takes.
    pub fn train(&self) -> usize {
        train(self.size())
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether anything waits to be sent, or sent again.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.sent < self.queue.len() || self.lost > 0
    }

    pub fn awaits_ack(&self) -> bool {
        self.sent > 0
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        match self.queue.back() {
            Some(last) if last.is_open() => self.backlog + self.store.measure(last.extent).0.len(),
            Some(last) if last.fate == Fate::Unsent => self.backlog + last.extent.len(),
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
        let room = self.queue.back().filter(|last| last.is_open()).map_or(0, |last| {
            let (extent, spare) = self.store.measure(last.extent);
            size.saturating_sub(extent.len()).min(spare)
        });
        let room = if room >= needed { room } else { self.start_datagram(room, pool) };
        (self.store.tail(), room)
    }

    /// Adds a frame that has no data.
    #[inline(always)]
    pub fn append(&mut self, frame: &[u8], pool: &mut Pool) {
        self.open(frame.len(), pool).0.extend_from_slice(frame);
    }

    /// Pads the last datagram with its `room`, as those of a train must be equally long. Returns the next one's room.
    fn start_datagram(&mut self, room: usize, pool: &mut Pool) -> usize {
        // A flow earns a chunk for a whole train by filling a few datagrams.
        let (size, in_bulk) = (self.size(), self.finish_last(room) && self.queue.len() >= 8);
        let extent = self.store.start(size, || if in_bulk { size * train(size) } else { size }, pool);
        self.add(extent, Body::Stored);
        size - HEADER
    }

    /// Comes before another datagram is added. Returns whether the last one was open.
    #[inline]
    fn finish_last(&mut self, padding: usize) -> bool {
        let Some(last) = self.queue.back_mut().filter(|last| last.fate == Fate::Unsent) else { return false };
        if last.is_stored() {
            last.extent = self.store.finish(last.extent, padding);
        }
        self.backlog += last.extent.len();
        last.is_stored()
    }

    #[inline(always)]
    fn add(&mut self, extent: Extent, body: Body) {
        let (fate, (operation, urgent, signals, resent, unloaded, serial, sent_at)) =
            (Fate::Unsent, Default::default());
        self.queue.push_back(Datagram {
            body,
            extent,
            operation,
            urgent,
            signals,
            fate,
            resent,
            unloaded,
            serial,
            sent_at,
        });
    }

    /// Notes that the last datagram ends with a put and the message that follows that.
    pub fn end_signal(&mut self) {
        if let Some(last) = self.queue.back_mut() {
            last.signals = true;
        }
    }

    /// Notes that a put or get ends in the last datagram, and whether its acknowledgement is `urgent`.
    #[inline]
    pub fn end_operation(&mut self, operation: u64, urgent: bool) {
        if let Some(last) = self.queue.back_mut() {
            (last.operation, last.urgent) = (operation, last.urgent || urgent);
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

    /// With up to a quarter added, so that senders that lost together do not try again together.
    fn probe_timeout(&self) -> Time {
        let timeout = self.position.round_trip.probe_timeout(self.backoff);
        timeout + some_of(timeout / 4, self.last_sent)
    }

    /// The timer ran out, and the probe then `waited` for its turn. Returns the probe's serial, and how long the peer has
    /// been silent through several.
    pub fn handle_timeout(&mut self, now: Time, waited: Time) -> (Sequence, Time) {
        self.silence += self.probe_timeout() + waited;
        self.backoff = self.backoff.saturating_add(1);
        self.probe_at = now + self.probe_timeout();
        self.position.serial = self.position.serial.plus(1);
        (self.position.serial, if self.backoff > FEWEST_PROBES { self.silence } else { 0 })
    }

    /// When to probe, if an answer is awaited.
    pub fn probe_at(&self) -> Time {
        self.probe_at
    }

    pub fn resume_at(&self) -> Time {
        self.resume_at
    }
}

fn train(size: usize) -> usize {
    (TRAIN_BYTES / size).clamp(1, TRAIN_DATAGRAMS)
}
