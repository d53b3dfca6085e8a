//! One lane's end of the protocol: it finds the flow for each operation, datagram and timer.

use std::sync::Arc;

use super::departures::{Batch, Departures};
use super::flow::Flow;
use super::inbox::{self, Inbox};
use super::operations::Ledger;
use super::outbound::{Lent, Outbound};
use super::peers::{Peer, Peers};
use super::pool::Pool;
use super::probe_limit::ProbeLimit;
use super::wire::{self, Header, Reject};
use super::{
    BATCH, COVERED_MESSAGE, Counters, LENT, LONE, MAX_MESSAGE, Memory, NEVER, OUTGOING_BUDGET, Shared, Station, Time,
    Unreachable, path,
};
use crate::base::address::Address;
use crate::base::lane::Lane;
use crate::base::segments::is_lone;
use crate::conduits::conduit::{Class, LocalBuffer, MAX_TRAILER, Outgoing, Started};
use crate::conduits::counts::StreamCounts;
use crate::conduits::refusals::Refusals;
use crate::conduits::software::part;

/// `try_send`, `try_put` and `try_get` only queue. The caller follows each with `dispatch`, and `handle_datagrams` and
/// `release` with `transmit`. What those and `handle_timeout` decide to send is in the next `take_batch`.
pub struct Endpoint<M> {
    pub(super) peers: Peers,
    pub(super) shared: Shared,
    memory: M,
    spare_inboxes: [Inbox; 3],
    /// No flow that is not listed has an earlier deadline.
    deadline: Time,
    /// The unsent bytes with those of the last operation, or 0 if it found none before it.
    waiting: usize,
    /// The same for an operation that left its dispatch to the next.
    joined: Option<usize>,
    /// A peer with which the program takes turns, and whose signal has just come. The answers to that wait for the next
    /// `transmit`, so that the program's own signal can carry them. A datagram costs as much as a stencil's step.
    awaits_turn: Option<usize>,
    /// A put with a message behind it has come since the last `take_signalled`.
    is_signalled: bool,
}

impl<M: Memory> Endpoint<M> {
    pub fn new(station: Arc<Station>, lane: Lane, memory: M) -> Endpoint<M> {
        let peers = Peers::new(station.clone());
        let shared = Shared {
            // Up to a quarter is not returned while it is unused; the rest must admit any message.
            credit: ((16 << 20) / station.ceilings.len()).clamp(2 * COVERED_MESSAGE, 256 << 10) as u32,
            station,
            lane,
            inboxes: Default::default(),
            outgoing: Pool::default(),
            held: Pool::default(),
            departures: Departures::default(),
            probe_limit: ProbeLimit::new(),
            counters: Counters::default(),
            refusals: Arc::default(),
        };
        let (spare_inboxes, waiting, joined, awaits_turn, is_signalled) = Default::default();
        Endpoint { peers, shared, memory, spare_inboxes, deadline: NEVER, waiting, joined, awaits_turn, is_signalled }
    }

    /// It leaves a dormant flow asleep, since a sender may ask for as long as its peer computes.
    #[inline]
    pub fn has_room(&self, peer: usize, class: Class, length: usize) -> bool {
        let has_credit = |ledger: &Ledger| ledger.has_credit(class, length, self.shared.credit);
        match self.peers.get(peer) {
            None => true,
            Some(Peer::Dormant(dormant)) => has_credit(&dormant.ledger),
            // The short message behind a put is admitted with it, or a sender that never waits would repeat the put for ever.
            Some(Peer::Active(flow)) => {
                (self.shared.admits(&flow.outbound) || (self.joined.is_some() && length <= MAX_TRAILER))
                    && has_credit(&flow.operations.ledger)
            }
        }
    }

    #[inline]
    pub fn try_send(&mut self, peer: usize, message: Outgoing<'_>) -> bool {
        assert!(message.len() <= MAX_MESSAGE, "core keeps to the conduit's limits");
        let room = self.has_room(peer, message.class, message.len());
        if room {
            let Flow { outbound, operations, .. } = self.peers.touch(peer);
            self.waiting = behind(outbound, message.len());
            operations.send(message, outbound, &mut self.shared.outgoing);
        }
        room
    }

    /// # Safety
    /// `source` is readable for `length` bytes.
    #[inline(always)]
    pub unsafe fn try_put(&mut self, to: Address, source: *const u8, length: usize) -> Option<Started> {
        let (Flow { outbound, operations, .. }, shared) = (self.peers.touch(to.rank), &mut self.shared);
        if !shared.admits(outbound) || (is_lone(to.segment) && !operations.may_get()) {
            return None;
        }
        let datagrams =
            if length <= path::FLOOR.into() { usize::MAX } else { shared.allowance(outbound, OUTGOING_BUDGET)? };
        self.waiting = behind(outbound, length);
        // SAFETY: the caller's promise.
        let length = unsafe {
            operations.put((to.segment, to.offset), (source, length), datagrams, outbound, &mut shared.outgoing)
        };
        if is_lone(to.segment) {
            operations.confirm(outbound, &mut shared.outgoing);
        }
        Some(Started { length, sequence: self.peers.publish(to.rank), buffer: LocalBuffer::Free })
    }

    /// Whether `try_put_lent` suits a put, which is otherwise better copied.
    #[inline(always)]
    pub fn would_borrow(&self, to: Address, length: usize) -> bool {
        length >= *LENT.start() && !is_lone(to.segment) && self.shared.outgoing.lent() < OUTGOING_BUDGET
    }

    /// Like `try_put` without the copy, for a put that the endpoint [would borrow](Endpoint::would_borrow).
    ///
    /// # Safety
    /// `source` is readable for `length` bytes until the put completes or the endpoint is no longer used.
    #[inline]
    pub unsafe fn try_put_lent(&mut self, to: Address, source: *const u8, length: usize) -> Option<Started> {
        let (Flow { outbound, operations, .. }, shared) = (self.peers.touch(to.rank), &mut self.shared);
        if !shared.admits(outbound) {
            return None;
        }
        self.waiting = outbound.unsent_bytes();
        let length = part(to.offset, length, *LENT.end());
        let data = Lent { source, length: length as u32, segment: Some(to.segment), offset: to.offset };
        // SAFETY: the caller's promise, and the put completes when its datagrams are acknowledged.
        unsafe { operations.put_lent(data, outbound, &mut shared.outgoing) };
        Some(Started { length, sequence: self.peers.publish(to.rank), buffer: LocalBuffer::Held })
    }

    /// # Safety
    /// `target` is writable for `length` bytes until the get completes or the endpoint is dropped.
    #[inline(always)]
    pub unsafe fn try_get(&mut self, from: Address, target: *mut u8, length: usize) -> Option<Started> {
        let (Flow { outbound, operations, .. }, shared) = (self.peers.touch(from.rank), &mut self.shared);
        if !shared.admits(outbound) || !operations.may_get() {
            return None;
        }
        self.waiting = outbound.unsent_bytes();
        // SAFETY: the caller's promise.
        let length =
            unsafe { operations.get((from.segment, from.offset), (target, length), outbound, &mut shared.outgoing) };
        Some(Started { length, sequence: self.peers.publish(from.rank), buffer: LocalBuffer::Held })
    }

    /// Takes the place of `dispatch`: the next one treats its own operation and the one just queued, of `length` bytes,
    /// as one.
    pub fn join_next(&mut self, length: usize) {
        self.joined = Some(if length < BATCH { self.waiting } else { length });
    }

    /// Sends the operation just queued for `peer`, unless it is worth holding back to travel with later ones.
    /// The clock is read only if it matters, since that would cost as much as a small operation.
    #[inline]
    pub fn dispatch(&mut self, peer: usize, urgent: bool, clock: impl FnOnce() -> Time) {
        let (joined, ends_wait) = (self.joined.take(), self.awaits_turn.take_if(|other| *other == peer).is_some());
        let (urgent, waiting) = (urgent || ends_wait, joined.unwrap_or(self.waiting));
        if !urgent && (1..BATCH).contains(&waiting) {
            return;
        }
        let (flow, now) = (self.peers.touch(peer), clock());
        // A signal that promptly follows the peer's is part of an exchange in which the peer waits, so it leaves at once.
        let is_turn = joined.is_some() && flow.handle_own_signal(now);
        let outbound = &flow.outbound;
        if urgent || is_turn || waiting > 0 || !outbound.awaits_ack() || now.saturating_sub(outbound.last_sent) >= LONE
        {
            let unlisted = self.peers.listed.pop_if(|last| *last as usize == peer).is_some();
            self.transmit_to(peer, !unlisted, now);
        }
    }

    /// Takes the place of `dispatch` after an internal message, which may be the answer to a signal.
    #[inline]
    pub fn dispatch_internal(&mut self, peer: usize, clock: impl FnOnce() -> Time) {
        if self.awaits_turn != Some(peer) || self.joined.is_some() {
            self.dispatch(peer, false, clock);
        }
    }

    /// Takes a datagram, or a train of them, from anybody. Returns whether any was accepted.
    pub fn handle_datagrams(&mut self, now: Time, mut train: &[u8]) -> bool {
        let token = self.shared.station.token_of(self.shared.station.config.rank);
        let (mut accepted, mut last_source) = (false, None);
        loop {
            let verdict = wire::split(std::mem::take(&mut train), token).and_then(|(header, body, rest)| {
                train = rest;
                let source = self.source_of(&header).ok_or(Reject::Malformed)?;
                if let Some(other) = last_source.replace(source).filter(|&other| other != source) {
                    self.peers.publish(other);
                }
                let flow = self.peers.touch(source);
                flow.handle_datagram(now, (&header, body), &mut self.shared, &self.memory)?;
                if header.flags & Header::SIGNAL != 0 {
                    self.is_signalled = true;
                    self.awaits_turn = flow.handle_signal(now).then_some(source).or(self.awaits_turn);
                }
                Ok(())
            });
            match verdict {
                Ok(()) => accepted = true,
                Err(reject) => self.shared.counters.count(reject),
            }
            if train.is_empty() {
                last_source.map(|source| self.peers.publish(source));
                return accepted;
            }
        }
    }

    #[inline]
    fn source_of(&self, header: &Header) -> Option<usize> {
        let (source, station) = (header.source as usize, &self.shared.station);
        let is_peer = source < station.ceilings.len() && source != station.config.rank;
        (is_peer && header.lane() == self.shared.lane).then_some(source)
    }

    /// Whether a put has come with a message behind it, whose answer may carry the acknowledgement.
    #[inline]
    pub fn take_signalled(&mut self) -> bool {
        std::mem::take(&mut self.is_signalled)
    }

    /// Whether `train` starts with data that has overtaken some. Taking it would make that seem lost.
    pub fn is_early(&self, train: &[u8]) -> bool {
        let station = &self.shared.station;
        let Ok((header, ..)) = wire::split(train, station.token_of(station.config.rank)) else { return false };
        let next = self.source_of(&header).map(|source| self.peers.next_expected(source));
        header.kind == Header::DATA && next.is_some_and(|next| header.sequence.since(next) > 0)
    }

    /// Gives a turn to each flow with something that is due or was held back. Returns whether data left.
    pub fn transmit(&mut self, now: Time) -> bool {
        self.awaits_turn = None;
        self.push(now)
    }

    /// Like `transmit`, but leaves the answers to a signal for the one that the program is about to send.
    pub fn push(&mut self, now: Time) -> bool {
        let mut any = false;
        for index in 0..self.peers.listed.len() {
            let peer = self.peers.listed[index] as usize;
            any |= self.awaits_turn != Some(peer) && self.transmit_to(peer, false, now);
        }
        self.peers.listed.retain(|&peer| self.awaits_turn == Some(peer as usize));
        any
    }

    fn transmit_to(&mut self, peer: usize, still_listed: bool, now: Time) -> bool {
        let flow = self.peers.flow(peer);
        let any = flow.transmit(now, &mut self.shared, &self.memory);
        flow.listed = still_listed;
        let deadline = flow.deadline();
        self.peers.set_timer(peer, deadline);
        self.deadline = self.deadline.min(deadline).min(self.shared.probe_limit.next_turn(self.peers.active()));
        any
    }

    /// Runs the timers that are due, and frees the queues of idle peers. Returns whether data left.
    pub fn handle_timeout(&mut self, now: Time) -> Result<bool, Unreachable> {
        if now < self.deadline {
            return Ok(false);
        }
        let mut any = false;
        while let Some(peer) = self.peers.take_timer(now) {
            let flow = self.peers.flow(peer);
            if let Some(dormant) = flow.poll_dormant(now) {
                self.peers.retire(peer, dormant);
                continue;
            }
            if now >= flow.deadline() {
                any |= flow.transmit(now, &mut self.shared, &self.memory);
                flow.queue_probe(now, &mut self.shared.probe_limit);
            }
            let deadline = flow.deadline().max(now + 1);
            self.peers.set_timer(peer, deadline);
        }
        let active = self.peers.active();
        while let Some((peer, wait)) = self.shared.probe_limit.take_turn(now, active) {
            let flow = self.peers.flow(peer);
            if flow.probe(now, wait, &mut self.shared)? {
                self.shared.probe_limit.handle_probe(now, active);
            }
            let deadline = flow.deadline();
            self.peers.set_timer(peer, deadline);
        }
        self.deadline = self.peers.next_timer().min(self.shared.probe_limit.next_turn(active));
        if active == 0 {
            self.trim();
        }
        Ok(any)
    }

    /// Frees what only traffic needs.
    fn trim(&mut self) {
        self.peers.trim();
        self.shared.departures.trim();
        self.shared.probe_limit.trim();
        self.shared.outgoing.trim();
        self.shared.held.trim();
        self.shared.inboxes.iter_mut().chain(&mut self.spare_inboxes).for_each(Inbox::trim);
    }

    /// When `handle_timeout` or `take_batch` is next needed.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.deadline.min(self.shared.departures.deadline())
    }

    /// What is to be sent now, unless an earlier batch has yet to be returned. The endpoint can be used meanwhile.
    #[inline]
    pub fn take_batch(&mut self, clock: impl FnOnce() -> Time) -> Option<Box<Batch>> {
        self.shared.departures.take(clock, &self.shared.outgoing)
    }

    /// Takes back a batch, with whatever the network has refused of it.
    #[inline]
    pub fn return_batch(&mut self, batch: Box<Batch>, clock: impl FnOnce() -> Time) {
        self.shared.departures.take_back(batch, clock, &mut self.shared.outgoing);
    }

    /// Whether `transmit` may have something to do.
    pub fn has_output(&self) -> bool {
        !self.peers.listed.is_empty()
    }

    pub fn has_messages(&self, class: Class) -> bool {
        !self.shared.inboxes[class as usize].is_empty()
    }

    /// Takes the messages of a class, to deliver and then `release`.
    pub fn take_messages(&mut self, class: Class) -> Inbox {
        let spare = std::mem::take(&mut self.spare_inboxes[class as usize]);
        std::mem::replace(&mut self.shared.inboxes[class as usize], spare)
    }

    /// Returns the credit of a `batch` that has been delivered.
    pub fn release(&mut self, class: Class, mut batch: Inbox) {
        let mut messages = batch.iter(self.shared.lane).peekable();
        while let Some(first) = messages.next() {
            let mut amount = inbox::cost(first.bytes.len());
            while let Some(next) = messages.next_if(|next| next.source == first.source) {
                amount += inbox::cost(next.bytes.len());
            }
            let ledger = self.peers.ledger(first.source);
            if let Some(amount) = ledger.release(class, amount, self.shared.credit) {
                let outbound = &mut self.peers.touch(first.source).outbound;
                outbound.append(&wire::credit_frame(class, amount), &mut self.shared.outgoing);
            }
        }
        drop(messages);
        if self.peers.active() > 0 {
            batch.clear();
            self.spare_inboxes[class as usize] = batch;
        }
    }

    /// How far each stream has come. They are up to date whenever a method here has returned.
    pub fn counts(&self) -> &Arc<StreamCounts> {
        &self.peers.counts
    }

    /// Every peer with puts or gets outstanding, and the last number issued.
    pub fn outstanding(&self) -> Vec<(usize, u64)> {
        self.peers.busy().map(|peer| (peer, self.peers.counts.get(peer).issued)).collect()
    }

    /// Whether everything sent has been acknowledged.
    pub fn is_drained(&self) -> bool {
        self.peers.flows().all(|(_, flow)| flow.outbound.is_empty())
    }

    pub fn refusals(&self) -> &Arc<Refusals> {
        &self.shared.refusals
    }

    pub fn counters(&self) -> Counters {
        self.shared.counters
    }
}

/// As [`Endpoint::waiting`], for an operation of `length` bytes that is about to be queued.
#[inline(always)]
fn behind(outbound: &Outbound, length: usize) -> usize {
    match outbound.unsent_bytes() {
        0 => 0,
        before => before + length,
    }
}
