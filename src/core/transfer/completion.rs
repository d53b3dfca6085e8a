//! Testing events, and waiting for them.

use super::event::Event;
use super::{CheckedRma, Rma};
use crate::base::error::{Error, Result};
use crate::base::lane::LaneSet;
use crate::base::refusal::Refusal;
use crate::conduits::conduit::Transfers;
use crate::conduits::refusals::Refusals;
use crate::core::engine::Serve;
use crate::inspect::Reason;

impl Rma {
    /// Whoever carries the event's stream. An event of another job may name a stream that this one lacks.
    #[inline]
    fn carrier(&self, event: Event) -> Option<&dyn Transfers> {
        // A network card's atomics make native streams to neighbours too, and to this rank.
        let rdma = if event.is_native() { Some(self.engine.routes.rdma()?) } else { None };
        (event.peer() < self.engine.size).then(|| self.transfers(rdma))
    }

    /// The conduit's transfers, if there is one, and the relay's, each with whether it is the former.
    pub(super) fn carriers(&self) -> impl Iterator<Item = (bool, &dyn Transfers)> {
        self.engine.routes.rdma().map(Some).into_iter().chain([None]).map(|rdma| (rdma.is_some(), self.transfers(rdma)))
    }

    /// Whether the operation is over, applied or refused. If not, polling will bring that about.
    pub(super) fn is_over(&self, event: Event) -> Result<bool> {
        let Some(transfers) = self.carrier(event) else {
            CheckedRma::of(self).inspect(|checked| checked.completed(event));
            return Ok(true);
        };
        let (lane, peer) = (event.lane(), event.peer());
        let Some(sequence) = event.outstanding_in(transfers.stream(lane, peer)) else { return Ok(true) };
        self.engine.fatal(transfers.hasten(lane, peer, sequence))?;
        self.engine.poll_other_lanes(lane.into()).map(|()| false)
    }

    /// The error of an operation that is over, if its target refused it.
    #[inline]
    fn outcome(&self, event: Event) -> Result<()> {
        match event.is_refusable().then(|| self.refusal_of(event)).flatten() {
            None => Ok(()),
            Some((refusals, refusal)) => Err(report(refusals, event.peer(), refusal)),
        }
    }

    #[inline(never)]
    fn refusal_of(&self, event: Event) -> Option<(&Refusals, Refusal)> {
        let (transfers, peer) = (self.carrier(event)?, event.peer());
        let refusals = transfers.refusals(event.lane())?;
        Some((refusals, refusals.find(peer, event.covers(transfers.stream(event.lane(), peer))?)?))
    }

    /// The error of a refused operation on one of `lanes` that no wait has reported.
    pub fn take_refusal(&self, lanes: LaneSet) -> Result<()> {
        let mut all = self.carriers().flat_map(|(_, by)| (by.lanes() & lanes).filter_map(|lane| by.refusals(lane)));
        all.try_for_each(|all| all.unreported().map_or(Ok(()), |(peer, refusal)| Err(report(all, peer, refusal))))
    }

    /// Whether all the operations are over. Only then is a refusal an error, so an error leaves none under way.
    pub fn have_happened(&self, events: &[Event]) -> Result<bool> {
        let are_over = events.iter().try_fold(true, |all, &event| Result::Ok(self.is_over(event)? && all))?;
        if are_over {
            events.iter().try_for_each(|&event| self.outcome(event))?;
        }
        Ok(are_over)
    }

    /// Waits until an operation is over, and leaves a refusal for another call to report.
    #[inline]
    #[track_caller]
    pub fn settle(&self, event: Event) -> Result<()> {
        if event == Event::COMPLETE { Ok(()) } else { self.settle_all(&[event], Serve::Internal) }
    }

    #[inline]
    #[track_caller]
    pub fn await_event(&self, event: Event) -> Result<()> {
        if event == Event::COMPLETE { Ok(()) } else { self.await_events(&[event], Serve::Internal) }
    }

    #[track_caller]
    pub fn await_events(&self, events: &[Event], serve: Serve) -> Result<()> {
        self.settle_all(events, serve)?;
        events.iter().try_for_each(|&event| self.outcome(event))
    }

    #[track_caller]
    pub(super) fn settle_all(&self, events: &[Event], serve: Serve) -> Result<()> {
        // Hastening all of them first lets their round trips overlap.
        if events.len() > 1 {
            events.iter().try_for_each(|&event| self.is_over(event).map(drop))?;
        }
        for &event in events {
            self.engine.wait(Reason::Transfer(event.peer()), serve, || Ok(self.is_over(event)?.then_some(())))?;
        }
        Ok(())
    }

    /// Polls once, and runs `look`, which says whether it found what it wanted. If not, a failed job is an error.
    pub fn glance(&self, mut look: impl FnMut() -> Result<bool>) -> Result<bool> {
        if look()? {
            return Ok(true);
        }
        self.engine.push()?;
        let polled = self.engine.poll(Serve::Internal).and_then(|_| self.engine.require_alive());
        if look()? { Ok(true) } else { polled.map(|()| false) }
    }

    /// A refused operation never counts as having happened. It is an error once all the others are over too.
    pub fn happened_among(&self, events: &[Event]) -> Result<Vec<usize>> {
        let (mut happened, mut refused) = (Vec::new(), Vec::new());
        for (index, &event) in events.iter().enumerate() {
            match self.is_over(event)? {
                true if event.is_refusable() && self.refusal_of(event).is_some() => refused.push(event),
                true => happened.push(index),
                false => {}
            }
        }
        match refused.first() {
            Some(&event) if happened.len() + refused.len() == events.len() => self.outcome(event).map(|()| happened),
            _ => Ok(happened),
        }
    }
}

#[cold]
fn report(refusals: &Refusals, peer: usize, refusal: Refusal) -> Error {
    refusals.mark_reported(peer, refusal);
    refusal.into_error(peer)
}
