//! The protocol, as a state machine without I/O: it takes datagrams and the time, and hands a [`Network`] what to send.
//!
//! Each pair of ranks has one stream of numbered datagrams in each direction, applied exactly once and in order.
//! Applying one never waits: puts go into the segment, gets are answered from it, and a message is sent only when its
//! class has credit for the inbox. So one stream serves all classes, and its acknowledgement completes a put.

mod congestion;
mod describe;
mod flow;
mod inbound;
mod inbox;
mod link;
mod operations;
mod outbound;
mod pacer;
mod path;
mod peers;
mod pool;
mod share;
mod store;
pub mod wire;

use std::sync::Arc;

use flow::Flow;
use inbox::Inbox;
use link::Link;
pub use link::{Network, Train};
use operations::Ledger;
use outbound::Outbound;
use pacer::Pacer;
use peers::{Peer, Peers};
use pool::Pool;
use share::Share;
use wire::{Reject, Sequence};

use crate::base::address::Address;
use crate::base::segments::is_lone;
use crate::conduits::conduit::{Class, MAX_TRAILER, Outgoing, Started, Stream};
use crate::conduits::refusals::Refusals;
pub(super) use crate::conduits::software::Memory;

/// Nanoseconds since some start.
pub type Time = u64;
pub const MICROSECOND: Time = 1000;
pub const MILLISECOND: Time = 1000 * MICROSECOND;
pub const NEVER: Time = Time::MAX;

pub const MAX_MESSAGE: usize = 8192 + MAX_TRAILER;
/// The most that the kernel takes as one train of datagrams, or as one datagram, over IPv4 and IPv6.
pub const TRAIN_BYTES: usize = 65_488;
pub const TRAIN_DATAGRAMS: usize = 64;

/// The most datagrams between the oldest that is not acknowledged and the newest that is sent.
const MAX_AHEAD: usize = 2048;
/// How long an acknowledgement waits for data to travel with.
const ACK_DELAY: Time = 50 * MICROSECOND;
/// An operation that starts this long after the last transmission is a lone one, and is not held back.
const LONE: Time = 25 * MICROSECOND;
/// Operations that are held back leave once they have this many bytes.
const BATCH: usize = 48 << 10;
/// The most unsent bytes to one peer before its operations are refused.
const BACKLOG: usize = 2 * TRAIN_BYTES;
/// The bytes of datagrams kept until they are acknowledged, beyond which each peer gets one at a time.
const OUTGOING_BUDGET: usize = 32 << 20;
/// The part of that which peers' gets may take, so that they cannot shut out this rank's own operations.
const SERVING_BUDGET: usize = OUTGOING_BUDGET / 2;
/// The bytes of datagrams kept because they came early, beyond which they are dropped.
const HELD_BUDGET: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Config {
    pub rank: usize,
    /// The job's secret, and the number that its streams start from. Both are the same on every rank.
    pub token: u64,
    pub start: Sequence,
    /// The bytes that the socket can queue, as the kernel counts them.
    pub receive_buffer: usize,
    /// How long a peer may make no progress.
    pub timeout: Time,
}

/// Counts of notable events.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Datagrams of data, with retransmissions.
    pub sent: u64,
    pub retransmits: u64,
    pub acks: u64,
    pub probes: u64,
    pub duplicates: u64,
    pub path_shrinks: u64,
    pub stray: u64,
    pub malformed: u64,
    pub out_of_bounds: u64,
}

impl Counters {
    fn count(&mut self, reject: Reject) {
        *match reject {
            Reject::Stray => &mut self.stray,
            Reject::Malformed => &mut self.malformed,
            Reject::OutOfBounds => &mut self.out_of_bounds,
        } += 1;
    }
}

/// A peer that has made no progress for [`Config::timeout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreachable(pub usize);

/// What all flows use.
struct Shared {
    rank: u32,
    token: u64,
    timeout: Time,
    /// The inbox bytes that each peer may fill, in each class.
    credit: u32,
    inboxes: [Inbox; 3],
    outgoing: Pool,
    held: Pool,
    share: Share,
    pacer: Pacer,
    counters: Counters,
    refusals: Arc<Refusals>,
}

impl Shared {
    /// How many datagrams a flow may add in one step, if any. One that has none queued is never refused, so there is
    /// always an acknowledgement to come that lets a refused flow go on.
    #[inline]
    fn allowance(&self, outbound: &Outbound, budget: usize) -> Option<usize> {
        if self.outgoing.lent() < budget { Some(outbound.train()) } else { outbound.is_empty().then_some(1) }
    }

    /// Whether a flow may start an operation.
    #[inline]
    fn admits(&self, outbound: &Outbound) -> bool {
        outbound.unsent_bytes() < BACKLOG && (self.outgoing.lent() < OUTGOING_BUDGET || outbound.is_empty())
    }
}

/// One rank's end of the protocol.
///
/// `try_send`, `try_put` and `try_get` only queue. The caller follows each with `dispatch`, and `handle_datagrams` and
/// `release` with `transmit`.
pub struct Endpoint<M> {
    peers: Peers,
    shared: Shared,
    memory: M,
    spare_inboxes: [Inbox; 3],
    /// No flow that is not listed has an earlier deadline.
    deadline: Time,
    /// The unsent bytes that the last operation found before it.
    waiting: usize,
    /// The same for an operation that left its dispatch to the next.
    joined: Option<usize>,
}

impl<M: Memory> Endpoint<M> {
    /// `ceilings` has, for each rank, the longest datagram that the interfaces at both ends take.
    pub fn new(config: Config, ceilings: impl Iterator<Item = u16>, memory: M) -> Endpoint<M> {
        let peers = Peers::new(config.start, ceilings);
        let shared = Shared {
            rank: config.rank as u32,
            token: config.token,
            timeout: config.timeout,
            // Up to a quarter is not returned while it is unused; the rest must hold the longest message.
            credit: ((16 << 20) / peers.all.len()).clamp(2 * MAX_MESSAGE, 256 << 10) as u32,
            inboxes: Default::default(),
            outgoing: Pool::default(),
            held: Pool::default(),
            // The kernel frees a quarter of the buffer late.
            share: Share::new((config.receive_buffer / 4 * 3).min(1 << 30) as u32),
            pacer: Pacer::new(),
            counters: Counters::default(),
            refusals: Arc::default(),
        };
        Endpoint { peers, shared, memory, spare_inboxes: Default::default(), deadline: NEVER, waiting: 0, joined: None }
    }

    /// It leaves a dormant flow asleep, since a sender may ask for as long as its peer computes.
    #[inline]
    pub fn has_room(&self, peer: usize, class: Class, length: usize) -> bool {
        let has_credit = |ledger: &Ledger| ledger.has_credit(class, length, self.shared.credit);
        match &self.peers.all[peer] {
            Peer::Unused(_) => true,
            Peer::Dormant(dormant) => has_credit(&dormant.ledger),
            Peer::Active(flow) => self.shared.admits(&flow.outbound) && has_credit(&flow.operations.ledger),
        }
    }

    #[inline]
    pub fn try_send(&mut self, peer: usize, message: Outgoing<'_>) -> bool {
        assert!(message.len() <= MAX_MESSAGE, "core keeps to the conduit's limits");
        let room = self.has_room(peer, message.class, message.len());
        if room {
            let Flow { outbound, operations, .. } = self.peers.touch(peer);
            self.waiting = outbound.unsent_bytes();
            operations.send(message, outbound, &mut self.shared.outgoing);
        }
        room
    }

    /// # Safety
    /// `source` is readable for `length` bytes.
    #[inline]
    pub unsafe fn try_put(&mut self, to: Address, source: *const u8, length: usize) -> Option<Started> {
        let (Flow { outbound, operations, .. }, shared) = (self.peers.touch(to.rank), &mut self.shared);
        if !shared.admits(outbound) || (is_lone(to.segment) && !operations.may_get()) {
            return None;
        }
        let datagrams =
            if length <= path::FLOOR.into() { usize::MAX } else { shared.allowance(outbound, OUTGOING_BUDGET)? };
        self.waiting = outbound.unsent_bytes();
        // SAFETY: the caller's promise.
        let length = unsafe {
            operations.put((to.segment, to.offset), (source, length), datagrams, outbound, &mut shared.outgoing)
        };
        if is_lone(to.segment) {
            operations.confirm(outbound, &mut shared.outgoing);
        }
        Some(Started { length, sequence: operations.ledger.issued, holds_buffer: false })
    }

    /// # Safety
    /// `target` is writable for `length` bytes until the get completes or the endpoint is dropped.
    #[inline]
    pub unsafe fn try_get(&mut self, from: Address, target: *mut u8, length: usize) -> Option<Started> {
        let (Flow { outbound, operations, .. }, shared) = (self.peers.touch(from.rank), &mut self.shared);
        if !shared.admits(outbound) || !operations.may_get() {
            return None;
        }
        self.waiting = outbound.unsent_bytes();
        // SAFETY: the caller's promise.
        let length =
            unsafe { operations.get((from.segment, from.offset), (target, length), outbound, &mut shared.outgoing) };
        Some(Started { length, sequence: operations.ledger.issued, holds_buffer: true })
    }

    /// Takes the place of `dispatch`: the next one treats its own operation and the one just queued as one.
    pub fn join_next(&mut self) {
        self.joined = Some(self.waiting);
    }

    /// Sends the operation just queued for `peer`, unless it is worth holding back to travel with later ones.
    /// The clock is read only if it matters, since that would cost as much as a small operation.
    #[inline]
    pub fn dispatch(&mut self, peer: usize, urgent: bool, clock: impl FnOnce() -> Time, network: &mut impl Network) {
        let waiting = self.joined.take().unwrap_or(self.waiting);
        if !urgent && (1..BATCH).contains(&waiting) {
            return;
        }
        let (outbound, now) = (&self.peers.touch(peer).outbound, clock());
        if urgent || waiting > 0 || !outbound.awaits_ack() || now.saturating_sub(outbound.last_sent) >= LONE {
            let unlisted = self.peers.listed.pop_if(|last| *last as usize == peer).is_some();
            self.transmit_to(peer, !unlisted, now, network);
        }
    }

    /// Takes a datagram, or a train of them, from anybody. Returns whether any was accepted.
    pub fn handle_datagrams(&mut self, now: Time, mut train: &[u8]) -> bool {
        let token = self.shared.token.wrapping_add(self.shared.rank.into());
        let mut accepted = false;
        loop {
            let verdict = wire::split(std::mem::take(&mut train), token).and_then(|(header, body, rest)| {
                train = rest;
                if header.source as usize >= self.peers.all.len() || header.source == self.shared.rank {
                    return Err(Reject::Malformed);
                }
                let flow = self.peers.touch(header.source as usize);
                flow.handle_datagram(now, (&header, body), &mut self.shared, &self.memory)
            });
            match verdict {
                Ok(()) => accepted = true,
                Err(reject) => self.shared.counters.count(reject),
            }
            if train.is_empty() {
                return accepted;
            }
        }
    }

    /// Sends everything that is due or was held back. Returns whether data left.
    pub fn transmit(&mut self, now: Time, network: &mut impl Network) -> bool {
        let mut any = false;
        for index in 0..self.peers.listed.len() {
            any |= self.transmit_to(self.peers.listed[index] as usize, false, now, network);
        }
        self.peers.listed.clear();
        any
    }

    fn transmit_to(&mut self, peer: usize, still_listed: bool, now: Time, network: &mut impl Network) -> bool {
        let flow = self.peers.all[peer].flow();
        let any = flow.transmit(now, &mut Link { network, peer }, &mut self.shared, &self.memory);
        flow.listed = still_listed;
        let deadline = flow.deadline();
        self.peers.set_timer(peer, deadline);
        self.deadline = self.deadline.min(deadline).min(self.shared.pacer.next_turn(self.peers.active()));
        any
    }

    /// Runs the timers that are due, and frees the queues of idle peers. Returns whether data left.
    pub fn handle_timeout(&mut self, now: Time, network: &mut impl Network) -> Result<bool, Unreachable> {
        if now < self.deadline {
            return Ok(false);
        }
        let mut any = false;
        while let Some(peer) = self.peers.take_timer(now) {
            let flow = self.peers.all[peer].flow();
            if let Some(dormant) = flow.poll_dormant(now) {
                self.peers.retire(peer, dormant);
                continue;
            }
            if now >= flow.deadline() {
                any |= flow.transmit(now, &mut Link { network, peer }, &mut self.shared, &self.memory);
                flow.queue_probe(now, &mut self.shared.pacer);
            }
            let deadline = flow.deadline().max(now + 1);
            self.peers.set_timer(peer, deadline);
        }
        let active = self.peers.active();
        while let Some((peer, wait)) = self.shared.pacer.take_turn(now, active) {
            let (flow, link) = (self.peers.all[peer].flow(), &mut Link { network, peer });
            if flow.probe(now, wait, link, &mut self.shared)? {
                self.shared.pacer.handle_probe(now, active);
            }
            let deadline = flow.deadline();
            self.peers.set_timer(peer, deadline);
        }
        self.deadline = self.peers.next_timer().min(self.shared.pacer.next_turn(active));
        if active == 0 {
            self.trim();
        }
        Ok(any)
    }

    /// Frees what only traffic needs.
    fn trim(&mut self) {
        self.peers.listed.shrink_to_fit();
        self.shared.pacer.trim();
        self.shared.outgoing.trim();
        self.shared.held.trim();
        self.shared.inboxes.iter_mut().chain(&mut self.spare_inboxes).for_each(Inbox::trim);
    }

    /// When `handle_timeout` is next needed.
    pub fn deadline(&self) -> Time {
        self.deadline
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
        let mut messages = batch.iter().peekable();
        while let Some(first) = messages.next() {
            let mut amount = inbox::cost(first.bytes.len());
            while let Some(next) = messages.next_if(|next| next.source == first.source) {
                amount += inbox::cost(next.bytes.len());
            }
            let ledger = match &mut self.peers.all[first.source] {
                Peer::Unused(_) => unreachable!("a message came from this peer"),
                Peer::Dormant(dormant) => &mut dormant.ledger,
                Peer::Active(flow) => &mut flow.operations.ledger,
            };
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

    pub fn stream(&self, peer: usize) -> Stream {
        match &self.peers.all[peer] {
            Peer::Unused(_) => Stream::default(),
            Peer::Dormant(dormant) => Stream { issued: dormant.ledger.issued, completed: dormant.ledger.issued },
            Peer::Active(flow) => flow.operations.stream(&flow.outbound),
        }
    }

    /// Every peer with puts or gets outstanding, and the last number issued.
    pub fn outstanding(&self) -> Vec<(usize, u64)> {
        let streams = self.peers.flows().map(|(peer, flow)| (peer, flow.operations.stream(&flow.outbound)));
        streams
            .filter(|(_, stream)| stream.completed < stream.issued)
            .map(|(peer, stream)| (peer, stream.issued))
            .collect()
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
