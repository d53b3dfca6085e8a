//! The handle to a team, and the one way in which every blocking collective runs.

use std::borrow::Cow;
use std::sync::Arc;

use super::protocol::{self, Call, Combine, Nothing, agreement, bad_argument, no_such_member};
use crate::base::error::{Error, Result};
use crate::core::Job;
use crate::core::sync::{Channel, Collective, Port, Roster, Turn, destroyed};

/// Some of a job's ranks, numbered from 0, that make collective calls together.
///
/// Every member makes the same calls on a team in the same order, with the same root and sizes. If they do not, or one
/// member's arguments are bad, the call fails on every member, writes nothing, and leaves the team usable. No call ends
/// before all members have made it. Different threads may use different teams at once. Clones are the same team.
///
/// ```
/// use farside::ops::Sum;
///
/// let job = farside::init()?;
/// let row = job.world().split(job.rank() as u64 / 4, 0)?;
/// assert_eq!(row.all_reduce_one(1, Sum)?, row.size());
/// row.destroy()?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone)]
pub struct Team<'job> {
    pub(super) job: &'job Job,
    pub(super) channel: Cow<'job, Arc<Channel>>,
}

impl Job {
    /// One-sided: the team of all ranks, in their order. It can be used before any segment is attached.
    #[inline]
    pub fn world(&self) -> Team<'_> {
        Team { job: self, channel: Cow::Borrowed(&self.channels().world) }
    }
}

impl Team<'_> {
    /// This rank's number in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.roster().rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.roster().size
    }

    /// One-sided: a member's rank in the job, which is what global pointers and messages take.
    pub fn job_rank(&self, team_rank: usize) -> Result<usize> {
        match team_rank < self.size() {
            _ if self.channel.is_destroyed() => Err(destroyed("job_rank")),
            true => Ok(self.roster().job_ranks.at(team_rank)),
            false => Err(no_such_member(team_rank, self.size())),
        }
    }

    /// One-sided: the number in the team of one of the job's ranks, if it is a member. A destroyed team has none.
    pub fn team_rank(&self, job_rank: usize) -> Option<usize> {
        self.roster().job_ranks.position(job_rank).filter(|_| !self.channel.is_destroyed())
    }

    /// Collective: frees the team's shared memory for another. Any later call on it fails with `TEAM_DESTROYED`. A team
    /// that is only dropped keeps that memory until the job ends. The world cannot be destroyed.
    #[track_caller]
    pub fn destroy(&self) -> Result<()> {
        if self.channel.id == 0 {
            return Err(bad_argument(Collective::Destroy, "the world lasts as long as the job".into()));
        }
        let call = Call::without_data(Collective::Destroy);
        let mut turn = self.begin(&call)?;
        let verdict = drive(&turn, &call, &Nothing)?;
        if verdict.is_ok() {
            turn.destroy()
        } else {
            turn.end()
        }
        verdict.or_else(|error| self.channel.conclude(Err(error)))
    }

    #[inline(always)]
    pub(super) fn roster(&self) -> &Roster {
        &self.channel.roster
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn perform(&self, call: Call<'_>, combine: &impl Combine) -> Result<()> {
        self.run(call, combine)?;
        self.channel.conclude(Ok(()))
    }

    /// Like `perform`, for a caller that has more to do before it may report another call's error.
    #[inline(always)]
    #[track_caller]
    pub(super) fn run(&self, call: Call<'_>, combine: &impl Combine) -> Result<()> {
        let call = call.with(combine);
        if let Err(error) = call.check(self.roster()) {
            return Err(self.refuse(call.collective, error));
        }
        let mut turn = self.begin(&call)?;
        let verdict = if self.roster().is_flat && call.is_small(self.roster(), self.channel.note_room()) {
            agreement::post(turn.channel, &call);
            turn.wait(|| agreement::have_all_posted(turn.channel))?;
            agreement::conclude(turn.channel, &call, combine)
        } else {
            // A copy, so that the call itself can stay in registers.
            drive(&turn, &{ call }, combine)?
        };
        turn.end();
        drop(turn);
        verdict.or_else(|error| self.channel.conclude(Err(error)))
    }

    /// Takes the channel and enters `call`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn begin(&self, call: &Call<'_>) -> Result<Turn<'_>> {
        let mut turn = self.channel.take_turn(call.purpose())?;
        turn.begin();
        Ok(turn)
    }

    /// Tells the other members that this one's arguments are bad.
    #[cold]
    #[track_caller]
    pub(super) fn refuse(&self, collective: Collective, error: Error) -> Error {
        let call = Call::refusal(collective);
        match self.begin(&call).and_then(|mut turn| drive(&turn, &call, &Nothing).map(|_| turn.end())) {
            Ok(()) => error,
            Err(graver) => graver,
        }
    }
}

/// The outer error is the job's failure, and the inner one the members' disagreement.
#[inline(never)]
#[track_caller]
fn drive(turn: &Turn<'_>, call: &Call<'_>, combine: &dyn Combine) -> Result<Result<()>> {
    turn.drive(protocol::run(turn.channel, call, combine))
}

impl std::fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Team {{ rank {} of {} }}", self.rank(), self.size())
    }
}
