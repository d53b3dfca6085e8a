//! What the `am` layer needs of its rank: sending, waiting for room, and telling a sender that its message was dropped.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::{Checker, Engine, Letter, Recipient, Serve, Service};
use crate::am::calls::NO_REPLY;
use crate::am::typed::{self, ECHO, TYPED};
use crate::am::{Host, Undelivered};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::{Lane, PerLane};
use crate::base::pointer::GlobalSlice;
use crate::base::refusal::Refusal;
use crate::conduits::conduit::{Class, Incoming, Outgoing};
use crate::conduits::routes::Routes;
use crate::inspect::{Queue, Reason};

/// The index of a handler that the sender of this message lacks.
const NO_HANDLER: u16 = 0;
/// Why a long message had nowhere to land.
const REFUSED: u16 = 1;
/// Nothing. It makes the peer's conduit answer.
pub(super) const PING: u16 = 2;
pub(super) const TAGS: Range<u16> = 0..8;

/// Put and get, which a higher part supplies for handlers and long messages.
pub(crate) trait RemoteMemory: Send + Sync {
    /// Puts so that a message sent afterwards finds the data in place.
    fn put_ahead(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()>;
    fn put_bytes(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()>;
    fn get_bytes(&self, from: GlobalSlice<u8>, bytes: &mut [u8]) -> Result<()>;
    fn lend(&self, payload: Vec<u8>) -> Result<Vec<u8>>;
    fn fetch_lent(&self, ticket: &[u8]) -> Result<Vec<u8>>;
}

impl Engine {
    /// The caller keeps `memory` alive for as long as it lets handlers run.
    pub fn supply_remote_memory(&self, memory: Weak<dyn RemoteMemory>) {
        let _ = self.remote_memory.set(memory);
    }

    #[cold]
    fn send_counted(&self, peer: usize, length: usize, try_send: &dyn Fn() -> Result<bool>) -> Result<bool> {
        Checker::of(self).inspect(|checking| checking.before_sending(peer));
        try_send()
            .inspect(|&sent| _ = sent.then(|| self.watch.count_sent((peer, self.routes.is_neighbour(peer)), length)))
    }

    fn remote_memory(&self) -> Arc<dyn RemoteMemory> {
        self.remote_memory.get().and_then(Weak::upgrade).expect("it lives while handlers can run")
    }
}

impl Host for Engine {
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn routes(&self) -> &Routes {
        &self.routes
    }

    #[inline(always)]
    fn try_send(&self, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        let (lane, is_far) = (Lane::current(), !self.routes.is_neighbour(peer));
        if is_far {
            self.require_alive()?;
        }
        let try_send = || self.fatal(self.routes.try_send(lane, peer, message));
        let sent = if self.routes.counting { self.send_counted(peer, message.len(), &try_send) } else { try_send() }?;
        if sent && is_far {
            self.correspondents.note(lane, peer, message);
        }
        Ok(sent)
    }

    #[cold]
    fn count_message(&self, peer: usize, length: usize) {
        let _ = self.send_counted(peer, length, &|| Ok(true));
    }

    fn await_room(&self, peer: usize, class: Class, length: usize) -> Result<()> {
        let (queue, serve) = if class == Class::Request {
            (Queue::Requests, Serve::permitted())
        } else {
            (Queue::Replies, Serve::Replies)
        };
        let conduit = self.routes.conduit_to(peer);
        self.wait(Reason::Room(peer, queue), serve, || {
            Ok(self.fatal(conduit.has_room(Lane::current(), peer, class, length))?.then_some(()))
        })
    }

    fn refresh(&self) -> Result<()> {
        self.require_alive()?;
        self.poll(Serve::Internal).map(drop)
    }

    fn put_ahead(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()> {
        self.remote_memory().put_ahead(to, bytes)
    }

    fn put_bytes(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()> {
        self.remote_memory().put_bytes(to, bytes)
    }

    fn get_bytes(&self, from: GlobalSlice<u8>, bytes: &mut [u8]) -> Result<()> {
        self.remote_memory().get_bytes(from, bytes)
    }

    fn lend(&self, payload: Vec<u8>) -> Result<Vec<u8>> {
        self.remote_memory().lend(payload)
    }

    fn fetch_lent(&self, ticket: &[u8]) -> Result<Vec<u8>> {
        self.remote_memory().fetch_lent(ticket)
    }

    fn bounce(&self, peer: usize, why: Undelivered) {
        let letter = match &why {
            Undelivered::NoHandler(index) => Letter::new(NO_HANDLER, std::slice::from_ref(index)),
            Undelivered::Refused(refusal) => Letter::new(REFUSED, bytemuck::bytes_of(refusal)),
        };
        let to = Recipient { lane: Lane::current(), peer, queue: NO_HANDLER };
        self.outbox.send(to, letter);
        // The wait bounds the queue, and puts the news ahead of any later reply. An error here is the job's failure,
        // which every wait reports.
        let is_clear = || Ok(self.outbox.is_clear(to).then_some(()));
        let _ =
            crate::am::without_yielding(|| self.wait(Reason::Room(peer, Queue::Internal), Serve::Internal, is_clear));
    }

    fn defer(&self, error: Error) {
        self.defer_error(error);
    }

    fn discard(&self) {
        self.watch.counters.count_discard();
    }
}

/// Takes the news that a message of this rank's was dropped.
pub(super) struct Bounces;

impl Service for Bounces {
    fn handle(&self, engine: &Engine, Incoming { source, tag, bytes, .. }: Incoming<'_>) -> Option<()> {
        engine.defer_error(match tag {
            NO_HANDLER => {
                let summary = format!("rank {source} has no handler {}, and dropped a message", bytes.first()?);
                Error::new(ErrorCode::NoSuchHandler, summary)
                    .fix("register handlers on every rank, then pass a barrier before sending")
            }
            REFUSED => {
                let refusal: Refusal = bytemuck::try_pod_read_unaligned(bytes).ok()?;
                refusal.into_error(source).evidence("the operation was a long message")
            }
            _ => return (tag == PING).then_some(()),
        });
        Some(())
    }
}

/// For each lane, the ranks that it has sent a request over the network since their last echo, at one bit each.
///
/// A sender looks at the bit after its send, and `quiesce` clears it before its own. So the lane's order puts a
/// request ahead of this echo, or else the bit is set for the next.
pub(crate) struct Correspondents {
    lanes: PerLane<Vec<AtomicU64>>,
    size: usize,
}

impl Correspondents {
    pub(super) fn new(size: usize) -> Correspondents {
        Correspondents { lanes: PerLane::default(), size }
    }

    /// `message` has just gone to `peer` over the network.
    #[inline]
    fn note(&self, lane: Lane, peer: usize, message: Outgoing<'_>) {
        let words = self.lanes.get_or_make(lane, || bytemuck::zeroed_vec(self.size.div_ceil(64)));
        let (word, bit) = (&words[peer / 64], 1 << (peer % 64));
        if message.class == Class::Request
            && word.load(Relaxed) & bit == 0
            && !is_for(ECHO, message.tag, message.trailer)
        {
            word.fetch_or(bit, Relaxed);
        }
    }

    pub fn take(&self) -> impl Iterator<Item = (Lane, usize)> {
        let words = self.lanes.all().flat_map(|(lane, words)| words.iter().enumerate().map(move |word| (lane, word)));
        words.flat_map(|(lane, (index, word))| {
            let bits = word.swap(0, Relaxed);
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| (lane, 64 * index + bit))
        })
    }
}

/// Whether a request is for this typed function. `bytes` ends with its arguments.
#[cold]
pub(super) fn is_for(function: u32, tag: u16, bytes: &[u8]) -> bool {
    // A tag starts with the handler, and the ticket is the last of three arguments.
    let names_it = |args: &[u8; 12]| args.starts_with(bytemuck::cast_slice(&typed::args(function, NO_REPLY)[..2]));
    tag as u8 == TYPED.index() && bytes.last_chunk().is_some_and(names_it)
}
