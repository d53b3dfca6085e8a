//! The internal class: the library's own messages. Serving one never waits, and never runs the program's code.
//!
//! To add an operation, give it a tag in the range of a [`Service`], handle it there, and send it with the outbox.

use std::ops::Range;
use std::sync::Arc;

use super::chores::Chore;
use super::{Engine, Serve};
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Incoming, Polled};
use crate::inspect::Reason;

/// What a higher part asks the engine to do for it. The engine keeps it, so it must not keep the engine.
pub(crate) trait Service: Send + Sync {
    /// Takes a message with one of its tags, on any thread. `None` if the message makes no sense.
    fn handle(&self, _engine: &Engine, _message: Incoming<'_>) -> Option<()> {
        None
    }

    /// Does work that may run the program's code. The program's polls call it while [`Chore::Service`] is pending.
    fn advance(&self, _engine: &Engine) -> Polled {
        Polled::Idle
    }

    /// The service thread calls it about twice a second.
    fn look(&self, _engine: &Engine) {}

    /// The job has failed or ended. Once this returns, the service no longer touches a buffer that the program lent.
    fn halt(&self) {}
}

impl Engine {
    /// Gives `service` the internal messages with these tags, which no other may have. It comes before the first poll.
    pub fn register(&self, tags: Range<u16>, service: Arc<dyn Service>) {
        let mut taken = self.services.iter().filter_map(|slot| slot.get());
        assert!(taken.all(|(other, _)| other.end <= tags.start || tags.end <= other.start), "services share a tag");
        let free = self.services.iter().find(|slot| slot.get().is_none());
        free.expect("`MOST_SERVICES` counts them all").get_or_init(|| (tags, service));
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &dyn Service> {
        self.services.iter().map_while(|slot| Some(&*slot.get()?.1))
    }

    /// Polls the network and serves the internal class. Any thread may, the service thread among them.
    pub(super) fn serve_internal(&self) -> Result<Polled> {
        self.require_alive()?;
        let arrived = self.fatal(self.routes.rdma().map_or(Ok(Polled::Idle), |network| network.poll()))?;
        let mut served = self.routes.receive(Class::Internal, |message| self.handle_internal(message));
        if served == Polled::Progress || self.chores.is_pending(Chore::Outbox) {
            served = served.max(self.send_queued()?);
        }
        let polled = arrived.max(served);
        if polled == Polled::Progress {
            self.routes.doorbells.wake_threads();
        }
        // What is still queued is tried again each tick, since a neighbour's ring tells nobody of its new room.
        if self.chores.is_pending(Chore::Outbox) {
            self.routes.activity.note_traffic();
        }
        Ok(polled)
    }

    /// Sends what the outbox has queued and what the network conduit has held back, as far as there is room.
    pub fn send_queued(&self) -> Result<Polled> {
        let flushed = if self.chores.is_pending(Chore::Outbox) { self.outbox.flush() } else { Ok(Polled::Idle) };
        self.fatal(flushed.and_then(|polled| self.routes.push().map(|()| polled)))
    }

    /// Waits until the internal messages that another thread may be in the middle of have been applied.
    #[track_caller]
    pub fn await_deliveries(&self) -> Result<()> {
        self.routes.conduits().try_for_each(|conduit| {
            self.wait(Reason::Drain, Serve::Internal, || {
                let polled = conduit.receive(Class::Internal, &mut |message| self.handle_internal(message));
                if polled == Polled::Progress {
                    self.send_queued()?;
                    self.routes.doorbells.wake_threads();
                    self.routes.activity.note_traffic();
                }
                Ok((polled != Polled::Contended).then_some(()))
            })
        })
    }

    /// Waits until every message sent has reached its target's queues.
    #[track_caller]
    pub fn drain(&self) -> Result<()> {
        self.wait(Reason::Drain, Serve::permitted(), || {
            let is_queued = self.chores.is_pending(Chore::Outbox);
            Ok((!is_queued && self.routes.conduits().all(|conduit| conduit.is_drained())).then_some(()))
        })
    }

    #[inline]
    fn handle_internal(&self, message: Incoming<'_>) {
        let mut services = self.services.iter().map_while(|slot| slot.get());
        let service = services.find(|(tags, _)| tags.contains(&message.tag));
        if service.and_then(|(_, service)| service.handle(self, message)).is_none() {
            self.watch.counters.count_discard();
        }
    }
}
