//! The protocol, as a state machine without I/O: it takes datagrams and the time, and gives batches to send.
//!
//! On each lane, each pair of ranks has one stream of numbered datagrams in each direction, applied exactly once and in
//! order. Applying one never waits: puts go into the segment, gets are answered from it, and a message is sent only when
//! its class has credit for the inbox. So one stream serves all classes, and its acknowledgement completes a put.

mod congestion;
mod departures;
mod describe;
mod endpoint;
mod flow;
mod inbound;
mod inbox;
mod operations;
mod outbound;
mod path;
mod peers;
mod pool;
mod probe_limit;
mod round_trip;
mod share;
mod store;
pub mod wire;

use std::sync::Arc;

use departures::Departures;
pub use departures::{Batch, Network, Train};
pub use endpoint::Endpoint;
pub use inbox::Inbox;
use outbound::Outbound;
use pool::Pool;
use probe_limit::ProbeLimit;
use share::Share;
use wire::{Reject, Sequence};

use crate::base::lane::Lane;
use crate::conduits::conduit::MAX_TRAILER;
use crate::conduits::refusals::Refusals;
pub(super) use crate::conduits::software::Memory;

/// Nanoseconds since some start.
pub type Time = u64;
pub const MICROSECOND: Time = 1000;
pub const MILLISECOND: Time = 1000 * MICROSECOND;
pub const NEVER: Time = Time::MAX;

pub const MAX_MESSAGE: usize = (63 << 10) + MAX_TRAILER;
/// A longer message needs no more credit than one of this length, and overdraws the rest. So the credit of a large job
/// can be less than the longest message.
const COVERED_MESSAGE: usize = 8192 + MAX_TRAILER;
/// The most that the kernel takes as one train of datagrams, or as one datagram, over IPv4 and IPv6.
pub const TRAIN_BYTES: usize = 65_488;
pub const TRAIN_DATAGRAMS: usize = 64;

/// The most datagrams between the oldest that is not acknowledged and the newest that is sent.
const MAX_AHEAD: usize = 8192;
/// How long an acknowledgement waits for data to travel with.
const ACK_DELAY: Time = 50 * MICROSECOND;
/// An operation that starts this long after the last transmission is a lone one, and is not held back.
const LONE: Time = 25 * MICROSECOND;
/// Operations that are held back leave once they have this many bytes, so one of this length gains nothing from waiting.
pub const BATCH: usize = 48 << 10;
/// The lengths of data that is read from where it lies each time that it is sent. Shorter data is copied, since it can
/// then share trains with other operations. Longer data is queued in several steps.
const LENT: std::ops::RangeInclusive<usize> = 192 << 10..=1 << 20;
/// A program that sends a peer a signal this soon after one from that peer is taking turns with it.
const PROMPT: Time = 50 * MICROSECOND;
/// The most unsent bytes to one peer before its operations are refused.
const BACKLOG: usize = 2 * TRAIN_BYTES;
/// A flow that has sent this many bytes in one step lets other flows and lanes have their turns.
const TURN: usize = 96 << 10;
/// The bytes of datagrams that a lane keeps until they are acknowledged, beyond which each peer gets one at a time.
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

/// What all of a rank's lanes have in common. Only the reader of the socket changes any of it.
pub struct Station {
    config: Config,
    /// By rank, the longest datagram that the interfaces at both ends take.
    ceilings: Box<[u16]>,
    share: Share,
}

impl Station {
    pub fn new(config: Config, ceilings: impl Iterator<Item = u16>) -> Arc<Station> {
        let ceilings = ceilings.map(|ceiling| ceiling.min(TRAIN_BYTES as u16)).collect();
        // The kernel frees a quarter of the buffer late.
        let share = Share::new((config.receive_buffer / 4 * 3).min(1 << 30) as u32);
        Arc::new(Station { config, ceilings, share })
    }

    /// The token of the datagrams for `rank`.
    #[inline]
    fn token_of(&self, rank: usize) -> u64 {
        self.config.token.wrapping_add(rank as u64)
    }

    /// Splits off the first datagrams of `train` that are for one lane. Those that name none are for the first, which
    /// counts them.
    #[inline]
    pub fn split_by_lane<'a>(&self, train: &mut &'a [u8]) -> (Lane, &'a [u8]) {
        let (whole, token, mut lane) = (*train, self.token_of(self.config.rank), None);
        while let Ok((header, _, rest)) = wire::split(train, token)
            && *lane.get_or_insert(header.lane()) == header.lane()
        {
            *train = rest;
        }
        match lane {
            Some(lane) => (lane, &whole[..whole.len() - train.len()]),
            None => (Lane::FIRST, std::mem::take(train)),
        }
    }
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

/// What all flows of one lane use.
struct Shared {
    station: Arc<Station>,
    lane: Lane,
    /// The inbox bytes that each peer may fill, in each class.
    credit: u32,
    inboxes: [Inbox; 3],
    outgoing: Pool,
    held: Pool,
    departures: Departures,
    probe_limit: ProbeLimit,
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

/// A part of `span` that varies with `seed` as if at random.
#[inline]
fn some_of(span: Time, seed: Time) -> Time {
    span * (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) / 256
}
