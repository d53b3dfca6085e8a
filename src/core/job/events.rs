//! The job's calls for completion, and for atomics.

use super::{Job, RawJob};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::{Lane, LaneSet};
use crate::core::engine::Serve;
use crate::core::transfer::{Atomic, AtomicOp, Atomics, Completion, Event, Group, Implicit};
use crate::inspect::Reason;

/// Completion. All of these are one-sided, and none runs a handler.
///
/// An operation on [exposed](crate::raw::RawJob::expose) memory is refused if its owner has withdrawn that. A test or wait then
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
        self.rma.await_event(event)
    }

    /// Makes `event` an [`Operation`](crate::Operation), which can be awaited.
    pub fn completion(&self, event: Event) -> Completion<'_> {
        Completion { rma: &self.rma, event }
    }

    /// Whether all the events have happened, without waiting.
    pub fn test_all(&self, events: &[Event]) -> Result<bool> {
        self.rma.glance(|| self.rma.have_happened(events))
    }

    /// Waits for all the events.
    #[track_caller]
    pub fn wait_all(&self, events: &[Event]) -> Result<()> {
        self.rma.await_events(events, Serve::Internal)
    }

    /// The indices of the events that have happened, without waiting.
    pub fn test_some(&self, events: &[Event]) -> Result<Vec<usize>> {
        let mut happened = Vec::new();
        let outcome = self.rma.glance(|| {
            happened = self.rma.happened_among(events)?;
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
        self.engine.wait(Reason::Events, Serve::Internal, || {
            Ok(Some(self.rma.happened_among(events)?).filter(|happened| !happened.is_empty()))
        })
    }

    /// Waits for every put and get that any thread of this rank started before the call. It is also a full
    /// fence for the calling thread, and returns a refusal that no test or wait has reported.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.rma.flush().and_then(|()| self.rma.take_refusal(LaneSet::ALL))
    }

    /// Like [`flush`](Job::flush), for the operations on the memory of one rank.
    #[track_caller]
    pub fn flush_to(&self, rank: usize) -> Result<()> {
        self.rma.flush_some(LaneSet::ALL, Some(rank)).and_then(|()| self.rma.take_refusal(LaneSet::ALL))
    }

    /// Completes this thread's operations, and the puts and atomics that other threads have left outstanding. It leaves a
    /// refusal for a later call to report.
    #[track_caller]
    pub(crate) fn complete_writes(&self) -> Result<()> {
        self.rma.flush_writes()
    }

    /// The same for the operations of this thread's lane alone.
    #[track_caller]
    pub(crate) fn complete_lane(&self) -> Result<()> {
        self.rma.flush_some(Lane::current().into(), None)
    }

    /// Sends what is waiting to travel with later operations.
    pub(crate) fn send_held_back(&self) -> Result<()> {
        self.engine.send_queued().map(drop)
    }
}

/// Atomics.
impl Job {
    /// One-sided: the domain that has every operation on `T`, and uses [CPU atomics](crate::Mechanism::Cpu). The owner of a
    /// word and its neighbours pay only for the instruction.
    #[inline(always)]
    pub fn atomics<T: Atomic>(&self) -> Atomics<'_, T> {
        Atomics::complete(&self.rma)
    }

    /// One-sided: a domain with only these operations, which the [network cards](crate::Mechanism::Nic) perform if they all
    /// can. That suits words that mostly other hosts use. The same type and operations give the same mechanism on
    /// every rank.
    ///
    /// The cards of an ibv job on several hosts have `Load`, `Add`, `Subtract` and `CompareSwap` on `u64` and `i64`.
    /// Such a word gets its first value from a put.
    ///
    /// ```
    /// use farside::AtomicOp::{Add, Load};
    ///
    /// let job = farside::init()?;
    /// let (counters, counter) = (job.atomic_domain::<u64>(&[Add, Load])?, job.alloc::<u64>(1)?.on(0).at(0));
    /// counters.fetch_add(counter, 1)?;
    /// assert!(counters.swap(counter, 0).is_err());
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn atomic_domain<T: Atomic>(&self, operations: &[AtomicOp]) -> Result<Atomics<'_, T>> {
        Atomics::limited(&self.rma, operations)
    }
}

/// Looks and waits for a caller that keeps many events. All are one-sided.
impl RawJob<'_> {
    /// Like [`wait_all`](Job::wait_all), but runs handlers while it waits, unless this thread may not.
    #[track_caller]
    pub fn wait_polling(self, events: &[Event]) -> Result<()> {
        self.job.rma.await_events(events, Serve::permitted())
    }

    /// Sends what was held back, and polls once without running a handler.
    pub fn advance(self) -> Result<()> {
        self.job.rma.glance(|| Ok(false)).map(drop)
    }

    /// Whether `event` is known to have happened. Unlike [`test`](Job::test) it does not poll, so it suits a look
    /// at many events after one [`advance`](RawJob::advance).
    #[inline]
    pub fn has_happened(self, event: Event) -> Result<bool> {
        if event == Event::COMPLETE { Ok(true) } else { self.job.rma.have_happened(&[event]) }
    }
}

/// Implicit groups. All of these are one-sided, and concern the calling thread alone.
impl RawJob<'_> {
    /// Adds an event to one of this thread's groups.
    #[inline]
    pub fn track(self, kind: Implicit, event: Event) {
        if event != Event::COMPLETE {
            self.job.rma.with_implicit(kind, |group| group.add(event));
        }
    }

    /// Whether everything in one of this thread's groups has happened, without waiting.
    pub fn test_implicit(self, kind: Implicit) -> Result<bool> {
        let events = self.job.rma.with_implicit(kind, |group| group.events().to_vec());
        let happened = self.job.test_all(&events);
        if happened != Ok(false) {
            self.job.rma.with_implicit(kind, Group::clear);
        }
        happened
    }

    /// Empties one of this thread's groups, and gives what it held.
    pub fn take_implicit(self, kind: Implicit) -> Group {
        self.job.rma.with_implicit(kind, std::mem::take)
    }
}
