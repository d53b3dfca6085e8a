//! The internal class: the library's own messages. Serving one never waits, and never runs the program's code.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::progress::Serve;
use super::runtime::Runtime;
use super::wait::Reason;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::segments::Refusal;
use crate::conduits::conduit::{Class, Incoming, Outgoing, Polled};

/// The tags of internal messages.
pub(super) mod tag {
    /// A piece of a put: its bytes and where they go.
    pub const PUT: u16 = 0;
    /// A range to send back.
    pub const GET: u16 = 1;
    /// A count of pieces that have been put.
    pub const DONE: u16 = 2;
    /// The next bytes of the oldest get.
    pub const DATA: u16 = 3;
    /// A neighbourhood's vote, for its leader.
    pub const ARRIVED: u16 = 4;
    /// One round of a barrier between leaders.
    pub const ROUND: u16 = 5;
    /// The index of a handler that the sender of this message lacks.
    pub const BOUNCE: u16 = 6;
    /// Atomic operations.
    pub const ATOMIC: u16 = 7;
    /// Small pieces of a put, packed.
    pub const SCATTER: u16 = 8;
    /// Small pieces to pack and send back.
    pub const GATHER: u16 = 9;
    /// Why the oldest operation was not applied.
    pub const REFUSED: u16 = 10;
    /// Why a long message had nowhere to land, and was dropped.
    pub const STRANDED: u16 = 11;
    /// Nothing. It makes the peer's conduit answer.
    pub const PING: u16 = 12;
    /// The collectives' own.
    pub const EXCHANGE: std::ops::Range<u16> = 64..128;
}

/// Messages of barriers and of collectives' links that found no room. Their protocols bound how many there can be.
#[derive(Default)]
pub(super) struct Outbox {
    messages: Mutex<VecDeque<(usize, u16, Vec<u8>)>>,
    occupied: AtomicBool,
}

impl Runtime {
    /// Whether internal messages are waiting for room.
    #[inline(always)]
    pub fn owes_messages(&self) -> bool {
        self.outbox.occupied.load(Ordering::Relaxed) | self.fallback.owes_answers() | self.fallback.holds_messages()
    }

    /// Polls the network and serves the internal class. Any thread may, the service thread among them.
    pub fn serve_internal(&self) -> Result<Polled> {
        self.require_alive()?;
        let arrived = self.fatal(self.routes.network.as_ref().map_or(Ok(Polled::Idle), |network| network.poll()))?;
        let mut served = self.routes.receive(Class::Internal, |message| self.apply_or_discard(message));
        if served == Polled::Progress || self.owes_messages() {
            served = served.max(self.send_what_is_owed()?);
        }
        let polled = arrived.max(served);
        if polled == Polled::Progress {
            self.routes.smp.wake_threads();
        }
        // What is still owed is tried again each tick, since a neighbour's ring tells nobody of its new room.
        if self.owes_messages() {
            self.routes.activity.note_traffic();
        }
        Ok(polled)
    }

    /// Waits until the internal messages that another thread may be in the middle of have been applied.
    #[track_caller]
    pub fn await_deliveries(&self) -> Result<()> {
        self.routes.conduits().try_for_each(|conduit| {
            self.wait(Reason::Drain, Serve::Internal, || {
                let polled = conduit.receive(Class::Internal, &mut |message| self.apply_or_discard(message));
                if polled == Polled::Progress {
                    self.send_what_is_owed()?;
                    self.routes.smp.wake_threads();
                    self.routes.activity.note_traffic();
                }
                Ok((polled != Polled::Contended).then_some(()))
            })
        })
    }

    /// Sends answers, and held and posted messages, as far as there is room.
    pub fn send_what_is_owed(&self) -> Result<Polled> {
        let mut polled = Polled::Idle;
        if self.fallback.owes_answers() {
            polled = self.fatal(self.fallback.answer(&self.routes, &self.segments))?;
        }
        if self.fallback.holds_messages() {
            polled = polled.max(self.fatal(self.fallback.send_held(&self.routes))?);
        }
        if self.outbox.occupied.load(Ordering::Relaxed) {
            polled = polled.max(self.fatal(self.empty_outbox())?);
        }
        self.fatal(self.routes.push()).map(|()| polled)
    }

    #[inline]
    fn apply_or_discard(&self, message: Incoming<'_>) {
        if self.apply(message).is_none() {
            self.counters.count_discard();
        }
    }

    /// `None` if the message makes no sense.
    #[inline]
    fn apply(&self, Incoming { source, tag, bytes }: Incoming<'_>) -> Option<()> {
        match tag {
            tag::PUT => self.fallback.handle_put(&self.segments, source, bytes),
            tag::GET => self.fallback.handle_get(source, bytes),
            tag::DONE => self.fallback.handle_done(source, bytes),
            tag::DATA => self.fallback.handle_data(source, bytes),
            tag::REFUSED => self.fallback.handle_refused(source, bytes),
            tag::STRANDED => {
                let refusal: Refusal = bytemuck::try_pod_read_unaligned(bytes).ok()?;
                self.defer_error(refusal.into_error(source).evidence("the operation was a long message"));
                Some(())
            }
            tag::ATOMIC => self.handle_atomic(source, bytes),
            tag::SCATTER => self.handle_scatter(source, bytes),
            tag::GATHER => self.handle_gather(source, bytes),
            tag::ARRIVED => self.handle_arrival(bytes),
            tag::ROUND => self.handle_round(bytes),
            tag::BOUNCE => {
                let summary = format!("rank {source} has no handler {}, and dropped a message", bytes.first()?);
                let fix = "register handlers on every rank, then pass a barrier before sending";
                self.defer_error(Error::new(ErrorCode::NoSuchHandler, summary).fix(fix));
                Some(())
            }
            tag::PING => Some(()),
            _ if tag::EXCHANGE.contains(&tag) => self.handle_exchange(source, tag, bytes),
            _ => None,
        }
    }

    /// Queues an internal message, for `send_what_is_owed`.
    pub fn post(&self, peer: usize, tag: u16, bytes: &[u8]) {
        let mut messages = self.outbox.messages.lock();
        messages.push_back((peer, tag, bytes.to_vec()));
        self.outbox.occupied.store(true, Ordering::Relaxed);
    }

    fn empty_outbox(&self) -> Result<Polled> {
        let mut messages = self.outbox.messages.lock();
        let mut polled = Polled::Idle;
        for _ in 0..messages.len() {
            let Some((peer, tag, bytes)) = messages.pop_front() else { break };
            match self.routes.try_send(peer, Outgoing { class: Class::Internal, tag, body: &bytes, trailer: &[] })? {
                true => polled = Polled::Progress,
                false => messages.push_back((peer, tag, bytes)),
            }
        }
        self.outbox.occupied.store(!messages.is_empty(), Ordering::Relaxed);
        Ok(polled)
    }
}
