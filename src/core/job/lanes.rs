//! The calls of a runtime that chooses its own lanes.

use super::{Job, RawJob};
use crate::base::error::Result;
use crate::base::lane::{self, LaneClaim, LaneGuard};

/// An ordered stream of operations to each peer, apart from the rank's other traffic.
///
/// Each thread gets a lane by itself. A runtime opens more to give one to a task, a context or an endpoint. There are
/// `FARSIDE_LANES` in all, so some may turn out to be the same: that costs speed, and never changes a result.
///
/// ```
/// let job = farside::init()?;
/// let (words, lane) = (job.alloc::<u64>(2)?.on(0), job.raw().open_lane());
/// let on_lane = lane.enter();
/// job.start_put(words.at(0), &[42])?;
/// lane.fence()?; // whoever sees the flag also sees the 42
/// job.start_put(words.at(1), &[1])?;
/// drop(on_lane);
/// lane.flush()?;
/// # drop(lane);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Debug)]
pub struct Lane<'job> {
    job: &'job Job,
    claim: LaneClaim,
}

/// Lanes. Both are one-sided.
impl<'job> RawJob<'job> {
    /// The lane that the fewest threads and handles have.
    pub fn open_lane(self) -> Lane<'job> {
        Lane { job: self.job, claim: LaneClaim::least_used() }
    }

    /// The lane that this thread is on.
    pub fn current_lane(self) -> Lane<'job> {
        Lane { job: self.job, claim: LaneClaim::of(lane::Lane::current()) }
    }
}

/// All of these are one-sided, and any thread may call them.
impl Lane<'_> {
    /// Puts this thread's transfers, atomics and requests on the lane while the result lives. Requests on different
    /// lanes may overtake each other.
    #[inline]
    pub fn enter(&self) -> LaneGuard {
        self.claim.lane().enter()
    }

    /// [`Job::flush`], for this lane's operations alone.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.flush_some(None)
    }

    /// [`Job::flush_to`], for this lane's operations alone.
    #[track_caller]
    pub fn flush_to(&self, rank: usize) -> Result<()> {
        self.flush_some(Some(rank))
    }

    /// Makes the lane's earlier puts and atomics take effect at each rank before its later ones to that rank. It waits
    /// only for what could be overtaken: on udp, that is outstanding atomics and packed patterns, and no plain put.
    #[track_caller]
    pub fn fence(&self) -> Result<()> {
        self.job.rma.fence(self.claim.lane(), None)
    }

    /// Like [`fence`](Lane::fence), for the operations on the memory of one rank.
    #[track_caller]
    pub fn fence_to(&self, rank: usize) -> Result<()> {
        self.job.rma.fence(self.claim.lane(), Some(rank))
    }

    #[track_caller]
    fn flush_some(&self, rank: Option<usize>) -> Result<()> {
        let (rma, lanes) = (&self.job.rma, self.claim.lane().into());
        rma.flush_some(lanes, rank).and_then(|()| rma.take_refusal(lanes))
    }
}
