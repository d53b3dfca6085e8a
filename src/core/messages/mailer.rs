//! The ways to send to a typed function: at once or in batches, straight or forwarded.

use std::panic::Location;
use std::sync::Arc;

use super::backlog::{self, Backlog};
use super::batches::Batches;
use super::forwarding::{self, ANSWER, FLUSH, Forwarder, MOST_BATCHES, Record};
use crate::am::calls::NO_REPLY;
use crate::am::typed::{self, Buffered, COUNTED, FORWARD, SendPayload, TYPED};
use crate::am::{self, Patience, Sender, Token};
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::settings::Settings;
use crate::base::settings::table::{FORWARDING, MESSAGE_MEMORY};
use crate::conduits::conduit::Class;
use crate::core::engine::{Engine, Serve};
use crate::core::transfer::Rma;
use crate::inspect::{Queue, Reason};

/// It keeps what it needs alive, so a handle that holds one may outlive its job.
#[derive(Clone)]
pub(crate) struct Mailer {
    /// What handlers and long messages put and get through.
    pub(in crate::core) rma: Arc<Rma>,
    pub(in crate::core) backlog: Arc<Backlog>,
    /// Only on request, since programs may rely on an aggregator's batches going straight to their targets.
    forwards_aggregators: bool,
}

impl Mailer {
    /// `host` is the number of ranks on the first host.
    pub(super) fn start(rma: Arc<Rma>, settings: &Settings, host: usize) -> Mailer {
        let engine = &*rma.engine;
        let forwards = settings.get(&FORWARDING).unwrap_or(engine.size > MOST_BATCHES);
        let forwarder = forwards.then(|| Forwarder::new(engine.rank, engine.size, host, engine.routes.max_medium()));
        let backlog = Arc::new(Backlog::new(settings.get(&MESSAGE_MEMORY) as usize, forwarder));
        engine.register(backlog::TAGS, backlog.clone());
        engine.handlers.typed.add_buffer(Arc::downgrade(&backlog) as _);
        let mailer = Mailer { rma, backlog, forwards_aggregators: settings.get(&FORWARDING) == Some(true) };
        let forwarding = mailer.clone();
        let forward =
            move |token: &Token<'_>, batch: &[u8], _| forwarding.take_forwarded(token, batch).map(|()| Vec::new());
        mailer.engine().handlers.typed.push(Arc::new(forward));
        mailer
    }

    #[inline(always)]
    pub(in crate::core) fn engine(&self) -> &Arc<Engine> {
        &self.rma.engine
    }

    /// The forwarder, if the items for this function go through other ranks.
    #[inline]
    fn forwarder_of(&self, function: u32) -> Option<&Forwarder> {
        self.backlog.forwarder.as_ref().filter(|_| function & COUNTED != 0 || self.forwards_aggregators)
    }

    /// Whether the items of functions go through other ranks.
    pub fn forwards_functions(&self) -> bool {
        self.backlog.forwarder.is_some()
    }

    /// Whether those of aggregators do.
    pub fn forwards_aggregators(&self) -> bool {
        self.forwards_aggregators
    }

    /// The most bytes that one serde value may take.
    pub fn largest_value(&self) -> usize {
        self.backlog.limit
    }

    /// Makes batches for a function, which `quiesce` and stall reports know of for as long as they live.
    pub fn open_batches(&self, function: u32, least: usize) -> Arc<Batches> {
        let engine = self.engine();
        let batches = Arc::new(Batches::new(function, least, engine.routes.max_medium(), engine.size));
        engine.handlers.typed.add_buffer(Arc::downgrade(&batches) as _);
        batches
    }

    /// Adds an item for `rank`, which has been checked. Where this thread may run handlers, it waits for room.
    #[inline]
    #[track_caller]
    pub fn push(&self, batches: &Batches, rank: usize, item: &[u8]) -> Result<()> {
        if let Some(forwarder) = self.forwarder_of(batches.function) {
            return self.push_forwarded(forwarder, batches.function, rank, item);
        }
        let Some(lane) = batches.push(rank, item, |batch| self.send(rank, batches.function, batch))? else {
            return Ok(());
        };
        let _on_lane = lane.enter();
        self.backlog.hold_back(&self.rma, rank)
    }

    #[inline(never)]
    #[track_caller]
    fn push_forwarded(&self, forwarder: &Forwarder, function: u32, rank: usize, item: &[u8]) -> Result<()> {
        let engine = self.engine();
        if !forwarder.fits(item.len()) {
            self.send(rank, function, item)?;
            return self.backlog.hold_back(&self.rma, rank);
        }
        // A forwarder cannot refuse a batch, so each of its senders keeps to a share of its limit.
        if forwarder.is_overdrawn(rank, self.backlog.limit) && !am::may_run_handlers() {
            return Err(self.backlog.refuse(&self.rma, Location::caller()));
        }
        let record = Record { source: engine.rank as u32, target: rank as u32, function, item };
        forwarder.push(&record, &mut |hop, batch| self.send(hop, FORWARD | COUNTED, batch))?;
        let (hop, has_room) = forwarder.next_hop(rank);
        if !has_room && am::may_run_handlers() {
            let has_room = || Ok(forwarder.next_hop(rank).1.then_some(()));
            engine.wait(Reason::Room(hop, Queue::Requests), Serve::Everything, has_room)?;
        }
        let _on_lane = Lane::FIRST.enter();
        self.backlog.hold_back(&self.rma, hop)
    }

    /// Runs the items that are for this rank, and passes on the others. One item's error loses no other.
    fn take_forwarded(&self, token: &Token<'_>, batch: &[u8]) -> Result<()> {
        let engine = &**self.engine();
        let (Some(forwarder), Some((&flags, records))) = (&self.backlog.forwarder, batch.split_first()) else {
            return Ok(());
        };
        let send = &mut |hop, batch: &[u8]| self.send(hop, FORWARD | COUNTED, batch);
        let mut outcome = Ok(());
        for record in forwarding::records(records) {
            outcome = outcome.and(match record.target as usize == engine.rank {
                true => engine
                    .handlers
                    .typed
                    .run(token, record.source as usize, record.function, (record.item, false))
                    .map(drop),
                false => forwarder.push(&record, send),
            });
        }
        if flags & FLUSH != 0 {
            forwarder.flush_rows(send)?;
        }
        if flags & ANSWER != 0 {
            self.backlog.owe_for_forwarding(engine, token.source());
        }
        outcome
    }

    /// Sends a payload to a function, without asking for a reply. Only one that is not counted may wait for room, also
    /// under a guard.
    pub(super) fn send(&self, rank: usize, function: u32, payload: &[u8]) -> Result<()> {
        let engine = &**self.engine();
        if function & COUNTED == 0 {
            let sender = Sender { host: engine, peer: rank, class: Class::Request, patience: Patience::Wait };
            return sender.send(&engine.routes, TYPED, &typed::args(function, NO_REPLY), payload).map(drop);
        }
        // All threads share the forwarder's batches, which keep their order on one lane.
        let _on_lane = (function == FORWARD | COUNTED).then(|| Lane::FIRST.enter());
        self.backlog.send(engine, rank, (function, NO_REPLY), payload)
    }

    /// Like `require_room`, but where this thread may run handlers it waits instead.
    #[inline]
    #[track_caller]
    pub(super) fn await_room(&self, rank: usize, length: usize) -> Result<()> {
        if !am::may_run_handlers() {
            return self.require_room(length, Location::caller());
        }
        let has_room = || Ok(self.backlog.has_room(&self.rma, length).then_some(()));
        self.engine().wait(Reason::Room(rank, Queue::Requests), Serve::Everything, has_room)
    }

    /// Refuses a counted message or item that the backlog may have no room for.
    #[inline]
    pub(super) fn require_room(&self, length: usize, site: &Location<'_>) -> Result<()> {
        if self.backlog.has_room(&self.rma, length) { Ok(()) } else { Err(self.backlog.refuse(&self.rma, site)) }
    }

    /// Sends what these batches hold. Where this thread may run handlers, it waits for room.
    #[track_caller]
    pub fn flush(&self, batches: &Batches) -> Result<()> {
        let send = &mut |rank, function, payload: &[u8]| self.send(rank, function, payload);
        batches.flush(send).and_then(|()| self.backlog.flush(send))?;
        if am::may_run_handlers() { self.backlog.await_queued(self.engine()) } else { Ok(()) }
    }

    /// Sends every batch of the rank's, or leaves it in the backlog.
    pub(in crate::core) fn flush_all(&self) -> Result<()> {
        let send = &mut |rank, function, payload: &[u8]| self.send(rank, function, payload);
        self.engine().handlers.typed.buffers().iter().try_for_each(|buffer| buffer.flush(send))
    }
}

impl Buffered for Backlog {
    fn unsent_items(&self) -> u64 {
        self.forwarder.as_ref().map_or(0, Forwarder::unsent_items)
    }

    fn flush(&self, send: SendPayload<'_>) -> Result<()> {
        let send = &mut |hop, batch: &[u8]| send(hop, FORWARD | COUNTED, batch);
        self.forwarder.as_ref().map_or(Ok(()), |forwarder| forwarder.flush(send))
    }
}
