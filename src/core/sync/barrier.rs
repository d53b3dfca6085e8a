//! Barriers, which also carry the agreement of every other collective call.
//!
//! Neighbours meet at a gate in shared memory. If there are other neighbourhoods, the gate's leader then takes its
//! vote through a dissemination barrier, by internal messages, so it needs nothing of the leader's program.

mod dissemination;
mod gate;
mod vote;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

use parking_lot::Mutex;

use self::dissemination::{Dissemination, Round};
use self::gate::Gate;
use self::vote::Vote;
pub(super) use self::vote::{Ballot, Call};
use super::exchange::require_outside_callbacks;
use super::internal::tag;
use super::job::Job;
use super::progress::Serve;
use super::raw::RawJob;
use super::runtime::Runtime;
use super::wait::Reason;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::memory::Mapping;
use crate::bootstrap::Neighbourhood;

const FREE: u8 = 0;
const HELD: u8 = 1;
/// This rank has arrived at a barrier that nobody is waiting for.
const ABANDONED: u8 = 2;

pub(super) struct Barrier {
    gate: Gate,
    /// Whether a [`Turn`] exists.
    state: AtomicU8,
    /// The barriers that this rank has passed. Only the holder of the turn uses it.
    epoch: AtomicU32,
    leader: usize,
    /// The leader of each neighbourhood.
    leaders: Vec<usize>,
    /// On a leader.
    dissemination: Option<Mutex<Dissemination>>,
}

impl Barrier {
    pub fn footprint(neighbours: usize) -> usize {
        Gate::footprint(neighbours)
    }

    pub fn new(memory: Arc<Mapping>, offset: usize, neighbourhood: &Neighbourhood, leaders: Vec<usize>) -> Barrier {
        let (leader, index) = (neighbourhood.ranks[0], neighbourhood.index);
        let node = leaders.partition_point(|&other| other < leader);
        Barrier {
            gate: Gate::new(memory, offset, &neighbourhood.ranks, index),
            state: AtomicU8::new(FREE),
            epoch: AtomicU32::new(0),
            leader,
            dissemination: (index == 0 && leaders.len() > 1)
                .then(|| Mutex::new(Dissemination::new(node, leaders.len()))),
            leaders,
        }
    }
}

/// The right to make this rank's next collective call. There is at most one.
pub(super) struct Turn<'a> {
    runtime: &'a Runtime,
    /// The call whose barrier this rank has arrived at and not yet passed.
    arrived: Option<Call>,
    /// The name of the last barrier that it passed.
    name: Option<u64>,
}

impl Runtime {
    #[inline]
    #[track_caller]
    pub fn take_turn(&self, call: Call) -> Result<Turn<'_>> {
        require_outside_callbacks(call.name())?;
        match self.barrier.state.swap(HELD, Acquire) {
            FREE => Ok(Turn { runtime: self, arrived: None, name: None }),
            ABANDONED => self.resume_turn(),
            _ => Err(busy(call)),
        }
    }

    /// Passes the barrier that a dropped [`PendingBarrier`] left behind.
    #[cold]
    #[track_caller]
    fn resume_turn(&self) -> Result<Turn<'_>> {
        let mut turn = Turn { runtime: self, arrived: Some(Call::Barrier), name: None };
        if let Err(mismatch) = turn.wait(Serve::permitted()) {
            self.require_alive()?;
            self.defer_error(mismatch);
        }
        Ok(turn)
    }

    /// A neighbourhood's vote has reached its leader.
    pub fn handle_arrival(&self, bytes: &[u8]) -> Option<()> {
        let vote = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        self.disseminate(|machine, mut send| machine.handle_arrival(vote, &mut send))
    }

    pub fn handle_round(&self, bytes: &[u8]) -> Option<()> {
        let round = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        self.disseminate(|machine, mut send| machine.handle_round(round, &mut send))
    }

    fn disseminate(
        &self,
        step: impl FnOnce(&mut Dissemination, &mut dyn FnMut(usize, Round)) -> Option<Vote>,
    ) -> Option<()> {
        let Barrier { gate, leaders, dissemination, .. } = &self.barrier;
        let mut machine = dissemination.as_ref()?.lock();
        if let Some(vote) =
            step(&mut machine, &mut |node, round| self.post(leaders[node], tag::ROUND, bytemuck::bytes_of(&round)))
        {
            // SAFETY: the machine finishes once for each arrival of the whole neighbourhood.
            unsafe { gate.open(gate.epoch(), Some(vote)) };
            self.routes.smp.wake_neighbours();
        }
        Some(())
    }

    /// The rest of an arrival, unless the barrier is anonymous and on one host.
    ///
    /// # Safety
    /// This rank was the last of its neighbourhood to arrive.
    #[inline(never)]
    unsafe fn conclude_arrival(&self, has_votes: bool) -> Result<()> {
        let Barrier { gate, epoch, leader, leaders, .. } = &self.barrier;
        // SAFETY: the caller's promise.
        let vote = if has_votes { unsafe { gate.merge_votes() } } else { Vote::new(*leader, Ballot::ANONYMOUS) };
        if leaders.len() == 1 {
            // SAFETY: this rank was the last of the whole job.
            unsafe { gate.open(epoch.load(Relaxed), Some(vote)) };
            self.routes.smp.wake_neighbours();
            return Ok(());
        }
        if self.rank == *leader {
            self.handle_arrival(bytemuck::bytes_of(&vote));
        } else {
            self.post(*leader, tag::ARRIVED, bytemuck::bytes_of(&vote));
        }
        self.send_what_is_owed()?;
        self.routes.activity.note_traffic();
        Ok(())
    }
}

impl Turn<'_> {
    /// Passes one barrier. It gives the lowest rank that refused, and fails if the ballots disagree.
    #[inline]
    #[track_caller]
    pub fn vote(&mut self, ballot: Ballot, serve: Serve) -> Result<Option<usize>> {
        self.arrive(ballot)?;
        self.wait(serve)
    }

    #[inline]
    #[track_caller]
    fn arrive(&mut self, ballot: Ballot) -> Result<()> {
        let (runtime, barrier) = (self.runtime, &self.runtime.barrier);
        // Only a failure of the job leaves the turn's last barrier unpassed.
        runtime.require_alive()?;
        self.arrived = Some(ballot.call);
        runtime.note_arrival(ballot.call.kind(), barrier.epoch.load(Relaxed));
        // SAFETY: this is the only turn, and it has passed the last barrier.
        let Some(has_votes) = (unsafe { barrier.gate.arrive(ballot) }) else { return Ok(()) };
        if has_votes || barrier.leaders.len() > 1 {
            // SAFETY: this rank was the last.
            return unsafe { runtime.conclude_arrival(has_votes) };
        }
        // SAFETY: this rank was the last of the whole job.
        unsafe { barrier.gate.open(barrier.epoch.load(Relaxed), None) };
        runtime.routes.smp.wake_neighbours();
        Ok(())
    }

    /// The verdict, once the barrier has opened.
    #[inline(always)]
    fn try_pass(&mut self) -> Option<Result<Option<usize>>> {
        let barrier = &self.runtime.barrier;
        let epoch = barrier.epoch.load(Relaxed);
        // SAFETY: callers have arrived, and only this turn can arrive again.
        let outcome = unsafe { barrier.gate.passed(epoch) }?;
        barrier.epoch.store(epoch.wrapping_add(1), Relaxed);
        (self.arrived, self.name) = (None, outcome.and_then(|vote| vote.name()));
        Some(outcome.map_or(Ok(None), |vote| vote.verdict().map_err(|error| self.runtime.shared(error))))
    }

    #[inline]
    #[track_caller]
    fn wait(&mut self, serve: Serve) -> Result<Option<usize>> {
        let (runtime, Some(call)) = (self.runtime, self.arrived) else { return Ok(None) };
        runtime.wait(Reason::Collective(call.name(), runtime.barrier.epoch.load(Relaxed)), serve, || {
            self.try_pass().transpose()
        })
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.runtime.barrier.state.store(if self.arrived.is_some() { ABANDONED } else { FREE }, Release);
    }
}

#[cold]
fn busy(call: Call) -> Error {
    Error::new(
        ErrorCode::CollectiveInProgress,
        format!("`{}` was called while this rank is in another collective call", call.name()),
    )
    .fix("wait for the split barrier first, and make collective calls from one thread at a time")
}

/// The second half of a split barrier. If it is dropped, this rank's next collective call waits for it first.
#[must_use = "the barrier orders nothing until it is waited for"]
pub struct PendingBarrier<'job>(Turn<'job>);

impl PendingBarrier<'_> {
    /// Polls once, and says whether every rank has arrived. A mismatch is returned once.
    pub fn test(&mut self) -> Result<bool> {
        require_outside_callbacks("PendingBarrier::test")?;
        if self.0.arrived.is_none() {
            return Ok(true);
        }
        let polled = self.0.runtime.poll(Serve::permitted()).and_then(|_| self.0.runtime.require_alive());
        match self.0.try_pass() {
            Some(verdict) => verdict.map(|_| true),
            None => polled.map(|()| false),
        }
    }

    /// Waits until every rank has arrived.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<()> {
        self.wait_for_name().map(drop)
    }

    /// Like [`wait`](Self::wait), and gives the barrier's [`name`](Self::name).
    #[inline]
    #[track_caller]
    pub fn wait_for_name(mut self) -> Result<Option<u64>> {
        require_outside_callbacks("PendingBarrier::wait")?;
        self.0.wait(Serve::permitted())?;
        self.0.runtime.take_deferred().map(|()| self.name())
    }

    /// Once [`test`](Self::test) has given `true`: the name that ranks gave the barrier, unless all were anonymous.
    #[inline]
    pub fn name(&self) -> Option<u64> {
        self.0.name
    }
}

/// Barriers. They order memory: what any rank completed before one is visible to all after it. They do not complete
/// puts that are still under way, nor wait for messages to be handled.
impl Job {
    /// Collective: waits until every rank has arrived. It is anonymous, and matches any name.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.start_barrier(None)?.wait()
    }

    /// Collective: a barrier that fails with `BARRIER_MISMATCH` on every rank if two ranks give different names.
    #[track_caller]
    pub fn barrier_named(&self, name: u64) -> Result<()> {
        self.start_barrier(Some(name))?.wait()
    }

    /// Collective: arrives at a barrier without waiting. The other ranks can pass it while this one computes.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let pending = job.start_barrier(Some(7))?;
    /// // Work that does not depend on the other ranks.
    /// pending.wait()?;
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn start_barrier(&self, name: Option<u64>) -> Result<PendingBarrier<'_>> {
        let mut turn = self.runtime.take_turn(Call::Barrier)?;
        turn.arrive(name.map_or(Ballot::ANONYMOUS, |name| Ballot::new(Call::Barrier, [name, 0])))?;
        Ok(PendingBarrier(turn))
    }
}

/// Barriers.
impl<'job> RawJob<'job> {
    /// Collective: arrives at a barrier, and makes it fail with `BARRIER_MISMATCH` on every rank.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let error = job.raw().start_failing_barrier()?.wait().unwrap_err();
    /// assert_eq!(error.code(), farside::ErrorCode::BarrierMismatch);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn start_failing_barrier(self) -> Result<PendingBarrier<'job>> {
        let mut turn = self.job.runtime.take_turn(Call::Barrier)?;
        turn.arrive(Ballot { refuses: true, ..Ballot::new(Call::Barrier, [0; 2]) })?;
        Ok(PendingBarrier(turn))
    }
}
