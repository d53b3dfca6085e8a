//! The internal class: the library's own messages. Serving one never waits, and never runs the program's code.
//!
//! To add an operation, give it a tag in the range of a [`Service`], handle it there, and send it with the outbox.
//! `docs/architecture.md` has the steps, and the ranges that are taken.

use std::ops::Range;
use std::sync::Arc;

use super::{Engine, Serve, split_tag};
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet};
use crate::conduits::conduit::{Class, Conduit, Incoming, Polled};
use crate::inspect::Reason;

/// What a higher part asks the engine to do for it. The engine keeps it, so it must not keep the engine.
pub(crate) trait Service: Send + Sync {
    /// Takes a message with one of its tags, on any thread, and must not wait. Afterwards the engine sends any answer
    /// on the message's lane, and wakes waiting threads. `None` counts the message as malformed and discarded.
    fn handle(&self, _engine: &Engine, _message: Incoming<'_>) -> Option<()> {
        None
    }

    /// Does work that may run the program's code. The program's polls call it while the service's [`Chore`](super::Chore) is pending.
    fn advance(&self, _engine: &Engine) -> Polled {
        Polled::Idle
    }

    /// The service thread calls it about twice a second.
    fn look(&self, _engine: &Engine) {}

    /// The job has failed or ended. Once this returns, the service no longer touches a buffer that the program lent.
    fn halt(&self) {}
}

impl Engine {
    /// Gives `service` the internal messages with these tags, which must be below 256 and belong to no other service.
    /// Call it before the first poll and before the service thread starts: a message without a service is discarded.
    pub fn register(&self, tags: Range<u16>, service: Arc<dyn Service>) {
        let mut taken = self.services.iter().filter_map(|slot| slot.get());
        assert!(taken.all(|(other, _)| other.end <= tags.start || tags.end <= other.start), "services share a tag");
        let free = self.services.iter().find(|slot| slot.get().is_none());
        free.expect("`MOST_SERVICES` counts them all").get_or_init(|| (tags, service));
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &dyn Service> {
        self.services.iter().map_while(|slot| Some(&*slot.get()?.1))
    }

    /// Polls the network for `lanes`, and serves the internal class. Any thread may, the service thread among them.
    pub(super) fn serve_internal(&self, lanes: LaneSet) -> Result<Polled> {
        self.require_alive()?;
        // A lane whose outbox waits for room gets that from a poll.
        let poll = |network: &dyn Conduit| network.poll(lanes | self.chores.outboxes());
        let arrived = self.fatal(self.routes.rdma().map_or(Ok(Polled::Idle), |network| poll(network)))?;
        let mut answered = LaneSet::NONE;
        let mut served = self.routes.receive(Class::Internal, |message| self.handle_internal(message, &mut answered));
        if served == Polled::Progress || self.chores.outboxes() != LaneSet::NONE {
            served = served.max(self.send_queued_on(answered)?);
        }
        let polled = arrived.max(served);
        if polled == Polled::Progress {
            self.routes.doorbells.wake_threads();
        }
        // What is still queued is tried again each tick, since a neighbour's ring tells nobody of its new room.
        if self.chores.outboxes() != LaneSet::NONE {
            self.routes.activity.note_traffic();
        }
        Ok(polled)
    }

    /// Polls the network for lanes that the caller's own polls leave out, since it waits for something on them.
    pub fn poll_other_lanes(&self, lanes: LaneSet) -> Result<()> {
        let Some(network) = self.routes.rdma().filter(|_| lanes != Lane::current().into()) else { return Ok(()) };
        if self.fatal(network.poll(lanes))? == Polled::Progress {
            self.routes.doorbells.wake_threads();
            self.routes.activity.note_traffic();
        }
        Ok(())
    }

    /// Sends what the network conduit has held back on this thread's lane.
    #[inline]
    pub fn push(&self) -> Result<()> {
        self.fatal(self.routes.push(|| Lane::current().into()))
    }

    /// Like `push`, and first sends what the outbox has queued, as far as there is room.
    pub fn send_queued(&self) -> Result<Polled> {
        self.send_queued_on(Lane::current().into())
    }

    fn send_queued_on(&self, lanes: LaneSet) -> Result<Polled> {
        let queued = self.chores.outboxes();
        self.fatal(self.outbox.flush(queued).and_then(|polled| self.routes.push(|| lanes | queued).map(|()| polled)))
    }

    /// Waits until the internal messages that have arrived have been applied, also by another thread.
    #[track_caller]
    pub fn await_deliveries(&self) -> Result<()> {
        self.routes.conduits().try_for_each(|conduit| {
            conduit.mark_queued(Class::Internal);
            self.wait(Reason::Drain, Serve::Internal, || {
                let mut answered = LaneSet::NONE;
                let polled =
                    conduit.receive(Class::Internal, &mut |message| self.handle_internal(message, &mut answered));
                if polled == Polled::Progress {
                    self.send_queued_on(answered)?;
                    self.routes.doorbells.wake_threads();
                    self.routes.activity.note_traffic();
                }
                Ok((polled != Polled::Contended && conduit.has_delivered_marked(Class::Internal)).then_some(()))
            })
        })
    }

    /// Waits until every message sent has reached its target's queues.
    #[track_caller]
    pub fn drain(&self) -> Result<()> {
        self.wait(Reason::Drain, Serve::permitted(), || {
            let is_queued = self.chores.outboxes() != LaneSet::NONE;
            if !is_queued && self.routes.conduits().all(|conduit| conduit.is_drained()) {
                return Ok(Some(()));
            }
            self.poll_other_lanes(LaneSet::ALL).map(|()| None)
        })
    }

    /// Adds the message's lane to `answered`, which the caller pushes.
    #[inline]
    fn handle_internal(&self, message: Incoming<'_>, answered: &mut LaneSet) {
        *answered = *answered | message.lane.into();
        let _on_lane = message.lane.enter();
        let mut services = self.services.iter().map_while(|slot| slot.get());
        let service = services.find(|(tags, _)| tags.contains(&split_tag(message.tag).0));
        if service.and_then(|(_, service)| service.handle(self, message)).is_none() {
            self.watch.counters.count_discard();
        }
    }
}
