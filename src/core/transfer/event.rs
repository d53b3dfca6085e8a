//! Events: the completion of puts and gets, and waiting for it.

use std::sync::atomic::{Ordering, fence};

use super::job::Job;
use super::progress::Serve;
use super::raw::RawJob;
use super::runtime::Runtime;
use super::wait::Reason;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::segments::{Refusal, is_lone};
use crate::conduits::conduit::{Stream, Transfers};
use crate::conduits::refusals::Refusals;

// From the lowest bit up: four flags, the peer's rank plus one, and the low bits of the sequence number. The top bit
// stays clear.
const PENDING: u64 = 1;
const NATIVE: u64 = 2;
/// The operation is on exposed memory, so its target may refuse it.
const REFUSABLE: u64 = 4;
/// The event also reports the refusal of any later operation in its stream.
const ONWARD: u64 = 8;
const PEER_SHIFT: u32 = 4;
const SEQUENCE_SHIFT: u32 = 28;
const SEQUENCE_MASK: u64 = u64::MAX >> (SEQUENCE_SHIFT + 1);

/// The completion of a put or get. It is one word that owns nothing: copy it, hand it to another thread, or drop it.
///
/// ```
/// let job = farside::init()?;
/// let numbers = job.alloc::<u32>(2)?.on(0);
/// let events = [job.start_put(numbers.at(0), &[1])?, job.start_put(numbers.at(1), &[2])?];
/// job.wait_all(&events)?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Event(u64);

impl Event {
    /// An event that has already happened, as every transfer with a mapped peer has.
    pub const COMPLETE: Event = Event(0);

    /// The event as a word, for a foreign caller: 0 if it is [`COMPLETE`](Event::COMPLETE), and otherwise odd and
    /// greater than 1, with its top bit clear. So the word can share a field with aligned pointers and a flag.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The event that [`to_bits`](Event::to_bits) came from. Waiting for any other word does no harm.
    #[inline]
    pub const fn from_bits(bits: u64) -> Event {
        Event(bits)
    }

    /// Operation `sequence` of the stream to `peer`: the conduit's if `native`, else the fallback's.
    #[inline]
    pub(super) fn new(peer: usize, native: bool, sequence: u64) -> Event {
        let stream = (peer as u64 + 1) << PEER_SHIFT | if native { NATIVE } else { 0 } | PENDING;
        Event((sequence & SEQUENCE_MASK) << SEQUENCE_SHIFT | stream)
    }

    /// The same event, of an operation on this segment.
    #[inline]
    pub(super) fn in_segment(self, segment: u32) -> Event {
        Event(self.0 | if is_lone(segment) { REFUSABLE } else { 0 })
    }

    #[inline]
    pub(super) fn is_refusable(self) -> bool {
        self.0 & REFUSABLE != 0
    }

    pub(super) fn onward(self) -> Event {
        Event(self.0 | ONWARD)
    }

    #[inline]
    pub(super) fn is_native(self) -> bool {
        self.0 & NATIVE != 0
    }

    /// Equal for the events of one stream.
    #[inline]
    pub(super) fn stream(self) -> u64 {
        self.0 & ((1 << SEQUENCE_SHIFT) - 1)
    }

    #[inline]
    fn sequence(self) -> u64 {
        self.0 >> SEQUENCE_SHIFT
    }

    /// Of two events in one stream, the one whose completion implies the other's.
    #[inline]
    pub(super) fn later(self, other: Event) -> Event {
        if other.sequence().wrapping_sub(self.sequence()) & SEQUENCE_MASK <= SEQUENCE_MASK / 2 { other } else { self }
    }

    #[inline]
    fn peer(self) -> usize {
        ((self.stream() >> PEER_SHIFT) as usize).wrapping_sub(1)
    }

    /// The operation's whole number, if it is outstanding. An event so old that its bits have come round again waits
    /// for a later operation, which is harmless.
    #[inline]
    fn outstanding_in(self, Stream { issued, completed }: Stream) -> Option<u64> {
        let ahead = self.sequence().wrapping_sub(completed + 1) & SEQUENCE_MASK;
        (ahead < issued.saturating_sub(completed)).then(|| completed + 1 + ahead)
    }
}

impl Runtime {
    /// Whether the operation is over, applied or refused. If not, polling will bring that about.
    fn is_over(&self, event: Event) -> Result<bool> {
        let peer = event.peer();
        // An event of another job may name a stream that this one lacks.
        let transfers: &dyn Transfers = match self.routes.rdma() {
            _ if event == Event::COMPLETE || peer >= self.size => return Ok(true),
            _ if !event.is_native() => return Ok(event.outstanding_in(self.fallback.stream(peer)).is_none()),
            // A network card's atomics make streams to neighbours too, and to this rank.
            Some(rdma) => rdma,
            None => return Ok(true),
        };
        let Some(sequence) = event.outstanding_in(transfers.stream(peer)) else { return Ok(true) };
        self.fatal(transfers.hasten(peer, sequence)).map(|()| false)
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
        let peer = Some(event.peer()).filter(|&peer| peer < self.size)?;
        let (refusals, Stream { completed, .. }) = match event.is_native() {
            true => self.routes.rdma().map(|rdma| (rdma.refusals(), rdma.stream(peer)))?,
            false => (&self.fallback.refusals, self.fallback.stream(peer)),
        };
        let first = completed.checked_sub(completed.wrapping_sub(event.sequence()) & SEQUENCE_MASK)?;
        Some((refusals, refusals.find(peer, first..=if event.0 & ONWARD == 0 { first } else { completed })?))
    }

    /// The error of a refused operation that no wait has reported.
    pub fn take_refusal(&self) -> Result<()> {
        let mut all = self.routes.rdma().map(|rdma| rdma.refusals()).into_iter().chain([&self.fallback.refusals]);
        all.try_for_each(|all| all.unreported().map_or(Ok(()), |(peer, refusal)| Err(report(all, peer, refusal))))
    }

    /// Whether all the operations are over. Only then is a refusal an error, so an error leaves none under way.
    fn have_happened(&self, events: &[Event]) -> Result<bool> {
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
    fn await_events(&self, events: &[Event], serve: Serve) -> Result<()> {
        self.settle_all(events, serve)?;
        events.iter().try_for_each(|&event| self.outcome(event))
    }

    #[track_caller]
    fn settle_all(&self, events: &[Event], serve: Serve) -> Result<()> {
        // Hastening all of them first lets their round trips overlap.
        if events.len() > 1 {
            events.iter().try_for_each(|&event| self.is_over(event).map(drop))?;
        }
        for &event in events {
            self.wait(Reason::Transfer(event.peer()), serve, || Ok(self.is_over(event)?.then_some(())))?;
        }
        Ok(())
    }

    /// Polls once, and runs `look`, which says whether it found what it wanted. If not, a failed job is an error.
    pub fn glance(&self, mut look: impl FnMut() -> Result<bool>) -> Result<bool> {
        if look()? {
            return Ok(true);
        }
        self.fatal(self.routes.push())?;
        let polled = self.poll(Serve::Internal).and_then(|_| self.require_alive());
        if look()? { Ok(true) } else { polled.map(|()| false) }
    }

    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        let native = self.routes.rdma().map(|rdma| rdma.outstanding()).unwrap_or_default();
        let native = native.into_iter().map(|(peer, sequence)| Event::new(peer, true, sequence));
        let relayed = self.fallback.outstanding().into_iter().map(|(peer, sequence)| Event::new(peer, false, sequence));
        self.settle_all(&native.chain(relayed).collect::<Vec<_>>(), Serve::Internal)?;
        // A put to a mapped peer may still be in this CPU's store buffer, where a later get could overtake it.
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// A refused operation never counts as having happened. It is an error once all the others are over too.
    fn happened_among(&self, events: &[Event]) -> Result<Vec<usize>> {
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

/// Completion. All of these are one-sided, and none runs a handler.
///
/// An operation on [exposed](RawJob::expose) memory is refused if its owner has withdrawn that. A test or wait then
/// gives the operation's error, once everything else that it was asked about is over too, and the job goes on.
impl Job {
    /// Whether `event` has happened, without waiting.
    #[inline]
    pub fn test(&self, event: Event) -> Result<bool> {
        if event == Event::COMPLETE { Ok(true) } else { self.test_all(&[event]) }
    }

    /// Waits for `event`.
    #[inline]
    #[track_caller]
    pub fn wait(&self, event: Event) -> Result<()> {
        self.runtime.await_event(event)
    }

    /// Whether all the events have happened, without waiting.
    pub fn test_all(&self, events: &[Event]) -> Result<bool> {
        self.runtime.glance(|| self.runtime.have_happened(events))
    }

    /// Waits for all the events.
    #[track_caller]
    pub fn wait_all(&self, events: &[Event]) -> Result<()> {
        self.runtime.await_events(events, Serve::Internal)
    }

    /// The indices of the events that have happened, without waiting.
    pub fn test_some(&self, events: &[Event]) -> Result<Vec<usize>> {
        let mut happened = Vec::new();
        let outcome = self.runtime.glance(|| {
            happened = self.runtime.happened_among(events)?;
            Ok(happened.len() == events.len())
        });
        outcome.map(|_| happened)
    }

    /// Waits until at least one of the events has happened, and returns the indices of all that have.
    #[track_caller]
    pub fn wait_some(&self, events: &[Event]) -> Result<Vec<usize>> {
        if events.is_empty() {
            return Err(Error::new(ErrorCode::BadArgument, "`wait_some` needs at least one event"));
        }
        self.runtime.wait(Reason::Events, Serve::Internal, || {
            Ok(Some(self.runtime.happened_among(events)?).filter(|happened| !happened.is_empty()))
        })
    }

    /// Waits for every put and get that any thread of this rank started before the call. It is also a full
    /// fence for the calling thread, and returns a refusal that no test or wait has reported.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.runtime.flush().and_then(|()| self.runtime.take_refusal())
    }
}

/// Looks and waits for a caller that keeps many events. All are one-sided.
impl RawJob<'_> {
    /// Like [`wait_all`](Job::wait_all), but runs handlers while it waits, unless this thread may not.
    #[track_caller]
    pub fn wait_polling(self, events: &[Event]) -> Result<()> {
        self.job.runtime.await_events(events, Serve::permitted())
    }

    /// Sends what was held back, and polls once without running a handler.
    pub fn advance(self) -> Result<()> {
        self.job.runtime.glance(|| Ok(false)).map(drop)
    }

    /// Whether `event` is known to have happened. Unlike [`test`](Job::test) it does not poll, so it suits a look
    /// at many events after one [`advance`](RawJob::advance).
    #[inline]
    pub fn has_happened(self, event: Event) -> Result<bool> {
        if event == Event::COMPLETE { Ok(true) } else { self.job.runtime.have_happened(&[event]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_outstanding_only_inside_its_window_even_across_a_wrap() {
        let stream = Stream { completed: SEQUENCE_MASK - 1, issued: SEQUENCE_MASK + 2 };
        for sequence in SEQUENCE_MASK - 3..SEQUENCE_MASK + 5 {
            let expected = (stream.completed < sequence && sequence <= stream.issued).then_some(sequence);
            assert_eq!(Event::new(9, true, sequence).outstanding_in(stream), expected);
        }
        let (early, late) = (Event::new(9, true, SEQUENCE_MASK), Event::new(9, true, SEQUENCE_MASK + 1));
        assert_eq!((early.later(late), late.later(early)), (late, late));
    }
}
