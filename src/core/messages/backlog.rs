//! Counted messages, which are sent without ever waiting. One that finds no room joins the **backlog**, which every poll
//! by the program tries to send.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::forwarding::Forwarder;
use crate::am::typed::{self, LENT, TYPED};
use crate::am::{self, Host, Patience, Sender};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::Lane;
use crate::conduits::conduit::{Class, Incoming, Polled};
use crate::core::engine::{Chore, Engine, Letter, Recipient, Serve, Service};
use crate::core::transfer::Rma;
use crate::inspect::{Queue, Reason};

/// A count of messages that are acknowledged, for the [cascade](crate::am::cascade).
const ACKNOWLEDGED: u16 = 56;
/// Nothing. The sender has forwarded one of this rank's batches.
const FORWARDED: u16 = 57;
pub(super) const TAGS: Range<u16> = 56..64;

/// A sender that may wait does so while more than this is held, and a forwarder then holds its senders back.
pub(super) const COMFORTABLE: usize = 1 << 20;

pub(in crate::core) struct Backlog {
    queues: Mutex<Queues>,
    /// What the queues take. It changes under their lock.
    bytes: AtomicUsize,
    /// The messages so far, for the cascade. Its lock orders them with the handlers that sent them.
    pub sent: AtomicU64,
    /// `FARSIDE_MESSAGE_MEMORY`.
    pub limit: usize,
    pub forwarder: Option<Forwarder>,
}

/// [`Chore::Backlog`] is pending exactly while there is anything here, and changes under the lock.
#[derive(Default)]
struct Queues {
    /// None is empty.
    by_peer: BTreeMap<(Lane, usize), VecDeque<Queued>>,
    count: u64,
    /// The sources of the batches that have been forwarded, and not yet answered.
    forwarded: Vec<usize>,
}

struct Queued {
    serial: u64,
    args: [u32; 3],
    payload: Box<[u8]>,
}

impl Backlog {
    pub fn new(limit: usize, forwarder: Option<Forwarder>) -> Backlog {
        Backlog { queues: Mutex::default(), bytes: AtomicUsize::new(0), sent: AtomicU64::new(0), limit, forwarder }
    }

    /// Sends a payload of any length to a function whose number is [`COUNTED`](typed::COUNTED). `peer` has been checked.
    #[inline]
    pub fn send(&self, engine: &Engine, peer: usize, (function, call): (u32, u32), payload: &[u8]) -> Result<()> {
        if payload.len() > engine.routes.max_medium() {
            return self.send_small(engine, peer, typed::args(function | LENT, call), &engine.lend(payload.into())?);
        }
        self.send_small(engine, peer, typed::args(function, call), payload)
    }

    fn send_small(&self, engine: &Engine, peer: usize, args: [u32; 3], payload: &[u8]) -> Result<()> {
        self.sent.fetch_add(1, Relaxed);
        if !engine.chores.is_pending(Chore::Backlog) && try_send(engine, peer, args, payload)? {
            return Ok(());
        }
        let (mut queues, key) = (self.queues.lock(), (Lane::current(), peer));
        if !queues.by_peer.contains_key(&key) && try_send(engine, peer, args, payload)? {
            return Ok(());
        }
        queues.count += 1;
        let queued = Queued { serial: queues.count, args, payload: payload.into() };
        self.bytes.fetch_add(queued.cost(), Relaxed);
        queues.by_peer.entry(key).or_default().push_back(queued);
        self.announce(engine);
        Ok(())
    }

    /// Answers `source` once the backlog is short.
    pub fn owe_for_forwarding(&self, engine: &Engine, source: usize) {
        let mut queues = self.queues.lock();
        queues.forwarded.push(source);
        self.announce(engine);
    }

    /// The caller holds the lock. A thread that is asleep must now nap instead, since no one tells of new room.
    fn announce(&self, engine: &Engine) {
        if !engine.chores.is_pending(Chore::Backlog) {
            engine.chores.set(Chore::Backlog, true);
            engine.routes.doorbells.wake_threads();
        }
    }

    /// Whether `more` bytes would stay within the limit.
    #[inline]
    pub fn has_room(&self, rma: &Rma, more: usize) -> bool {
        let held = self.bytes.load(Relaxed) + rma.loans.bytes();
        held == 0 || held + more <= self.limit
    }

    #[cold]
    pub(super) fn refuse(&self, rma: &Rma, site: &Location<'_>) -> Error {
        let (rank, limit, file, line) = (rma.engine.rank, ByteSize(self.limit as u64), site.file(), site.line());
        let summary = format!(
            "a message from {file}:{line} was refused, since rank {rank} would hold over {limit} that wait to be sent"
        );
        Error::new(ErrorCode::BacklogFull, summary)
            .fix("let each message cause fewer, keep fewer calls in flight, or raise FARSIDE_MESSAGE_MEMORY")
    }

    /// Where this thread may run handlers, waits until its messages to `peer` have gone and little else is held.
    #[inline]
    #[track_caller]
    pub fn hold_back(&self, rma: &Rma, peer: usize) -> Result<()> {
        let engine = &*rma.engine;
        let is_clear = || {
            rma.loans.bytes() <= COMFORTABLE.min(self.limit / 4)
                && !(engine.chores.is_pending(Chore::Backlog)
                    && self.queues.lock().by_peer.contains_key(&(Lane::current(), peer)))
        };
        if !am::may_run_handlers() || is_clear() {
            return Ok(());
        }
        engine.wait(Reason::Room(peer, Queue::Requests), Serve::Everything, || Ok(is_clear().then_some(())))
    }

    /// Waits until the messages that are queued now have gone, however many come after them.
    #[track_caller]
    pub fn await_queued(&self, engine: &Engine) -> Result<()> {
        let last = self.queues.lock().count;
        let oldest =
            || self.queues.lock().by_peer.iter().find(|(_, queue)| queue[0].serial <= last).map(|(key, _)| key.1);
        while let Some(peer) = oldest() {
            let has_moved = || Ok((oldest() != Some(peer)).then_some(()));
            engine.wait(Reason::Room(peer, Queue::Requests), Serve::Everything, has_moved)?;
        }
        Ok(())
    }

    /// Sends the acknowledgements that the cascade owes.
    pub fn acknowledge(engine: &Engine) -> Result<()> {
        let owed = engine.handlers.typed.cascade.lock().take_owed();
        for &(peer, count) in &owed {
            let to = Recipient::on_first_lane(peer, ACKNOWLEDGED);
            engine.outbox.send(to, Letter::new(ACKNOWLEDGED, &count.to_ne_bytes()));
        }
        if owed.is_empty() { Ok(()) } else { push_first_lane(engine) }
    }

    fn send_queued(&self, engine: &Engine, queues: &mut Queues) -> Result<bool> {
        let mut has_sent = false;
        for (&(lane, peer), queue) in &mut queues.by_peer {
            // Room on another thread's lane comes only from a poll of that lane.
            engine.poll_other_lanes(lane.into())?;
            let (_on_lane, before) = (lane.enter(), queue.len());
            while let Some(queued) = queue.front()
                && try_send(engine, peer, queued.args, &queued.payload)?
            {
                self.bytes.fetch_sub(queued.cost(), Relaxed);
                queue.pop_front();
            }
            if queue.len() < before {
                has_sent = true;
                engine.push()?;
            }
        }
        if self.bytes.load(Relaxed) <= COMFORTABLE && !queues.forwarded.is_empty() {
            for source in queues.forwarded.drain(..) {
                engine.outbox.send(Recipient::on_first_lane(source, FORWARDED), Letter::new(FORWARDED, &[]));
            }
            push_first_lane(engine)?;
        }
        Ok(has_sent)
    }
}

impl Queued {
    fn cost(&self) -> usize {
        size_of::<Queued>() + self.payload.len()
    }
}

#[inline]
fn try_send(engine: &Engine, peer: usize, args: [u32; 3], payload: &[u8]) -> Result<bool> {
    Sender { host: engine, peer, class: Class::Request, patience: Patience::Refuse }.send_if_room(TYPED, &args, payload)
}

fn push_first_lane(engine: &Engine) -> Result<()> {
    let _on_lane = Lane::FIRST.enter();
    engine.send_queued().map(drop)
}

impl Service for Backlog {
    fn handle(&self, engine: &Engine, Incoming { source, tag, bytes, .. }: Incoming<'_>) -> Option<()> {
        if tag == FORWARDED {
            return self.forwarder.as_ref()?.handle_answer(source);
        }
        engine.handlers.typed.cascade.lock().handle_acknowledgement(u64::from_ne_bytes(bytes.try_into().ok()?));
        Some(())
    }

    fn advance(&self, engine: &Engine) -> Polled {
        if !engine.chores.is_pending(Chore::Backlog) {
            return Polled::Idle;
        }
        let Some(mut queues) = self.queues.try_lock() else { return Polled::Contended };
        // An error is the job's failure, which every wait reports.
        let has_sent = self.send_queued(engine, &mut queues).unwrap_or(false);
        queues.by_peer.retain(|_, queue| !queue.is_empty());
        let remains = !queues.by_peer.is_empty() || !queues.forwarded.is_empty();
        engine.chores.set(Chore::Backlog, remains);
        drop(queues);
        if has_sent {
            engine.routes.doorbells.wake_threads();
            return Polled::Progress;
        }
        if remains { Polled::Contended } else { Polled::Idle }
    }
}
