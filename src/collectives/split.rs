//! Making teams. Every member of the parent learns every other's wish, and works out its own team from them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use bytemuck::{Pod, Zeroable};

use super::protocol::{Call, Nothing, bad_argument, no_such_member};
use super::team::Team;
use crate::base::error::{Error, ErrorCode, Result};
use crate::core::RawJob;
use crate::core::sync::{Collective, Introduction, Sink, Source};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SplitRequest {
    colour: u64,
    key: i64,
    /// 1 to join the team of this colour, and 0 to join none.
    joins: u32,
    /// The size that the team must have, or 0 for any.
    size: u32,
    introduction: Introduction,
}

/// Making teams. A new team does not depend on its parent.
impl<'job> Team<'job> {
    /// Collective: makes one team for each colour. Members are ordered by key, and then by their rank here.
    #[track_caller]
    pub fn split(&self, colour: u64, key: i64) -> Result<Team<'job>> {
        self.split_some(Some(colour), key).map(|team| team.expect("a rank with a colour gets a team"))
    }

    /// Collective: like [`split`](Team::split), but a rank without a colour joins no team.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let odd = job.world().split_some((job.rank() % 2 == 1).then_some(0), 0)?;
    /// assert_eq!(odd.is_some(), job.rank() % 2 == 1);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn split_some(&self, colour: Option<u64>, key: i64) -> Result<Option<Team<'job>>> {
        self.divide(colour, key, 0)
    }

    /// Collective: makes a team of these ranks of this one, in this order. A rank that is not in its list gets `None`.
    /// Each listed rank must give the same list; the others may give an empty one, or make teams of their own.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let last = job.world().select(&[job.size() - 1])?;
    /// assert_eq!(last.is_some(), job.rank() == job.size() - 1);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn select(&self, ranks: &[usize]) -> Result<Option<Team<'job>>> {
        let mut is_listed = vec![false; self.size()];
        for &rank in ranks {
            let error = match is_listed.get_mut(rank).map(|is_listed| std::mem::replace(is_listed, true)) {
                Some(false) => continue,
                Some(true) => bad_argument(Collective::Split, format!("rank {rank} is listed twice")),
                None => no_such_member(rank, self.size()),
            };
            return Err(self.refuse(Collective::Split, error));
        }
        let mut hasher = DefaultHasher::new();
        ranks.hash(&mut hasher);
        let position = ranks.iter().position(|&rank| rank == self.rank());
        self.divide(position.map(|_| hasher.finish()), position.unwrap_or(0) as i64, ranks.len() as u32)
    }

    /// Collective: makes a team of the same members in the same order, with a sequence of calls of its own.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Team<'job>> {
        self.split(0, 0)
    }

    /// Collective: gives each member the team of the members on its host.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let host = job.world().split_by_host()?;
    /// assert_eq!(host.job_rank(host.rank())?, job.rank());
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn split_by_host(&self) -> Result<Team<'job>> {
        self.split(self.job.channels().host as u64, 0)
    }

    #[track_caller]
    fn divide(&self, colour: Option<u64>, key: i64, size: u32) -> Result<Option<Team<'job>>> {
        let introduction = self.job.channels().introduce();
        let own =
            [SplitRequest { colour: colour.unwrap_or(0), key, joins: colour.is_some().into(), size, introduction }];
        let mut wishes = vec![SplitRequest::zeroed(); self.size()];
        let call =
            Call::new(Collective::Split, None, size_of::<SplitRequest>(), Source::new(&own), Sink::new(&mut wishes));
        let gathered = self.run(call, &Nothing);
        wishes.retain(|wish| wish.joins == 1);
        let outcome = gathered.and_then(|()| check_sizes(&wishes));
        wishes.retain(|wish| Some(wish.colour) == colour);
        wishes.sort_by_key(|wish| wish.key);
        let members: Vec<Introduction> = wishes.iter().map(|wish| wish.introduction).collect();
        match members.iter().position(|other| other.job_rank == introduction.job_rank).filter(|_| outcome.is_ok()) {
            Some(rank) => {
                Ok(Some(Team { job: self.job, channel: Cow::Owned(self.job.channels().open(&members, rank)) }))
            }
            None => {
                self.job.channels().discard(introduction);
                outcome.map(|()| None)
            }
        }
    }
}

impl<'job> RawJob<'job> {
    /// Collective among `ranks` of the job alone, which include the caller: makes a team of them, in this order. They
    /// give the same list and the same `tag`, and have not given that pair before.
    ///
    /// ```
    /// let job = farside::init()?;
    /// assert_eq!(job.raw().team_of_ranks(&[job.rank()], 0)?.size(), 1);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    #[doc(hidden)]
    pub fn team_of_ranks(self, ranks: &[usize], tag: u64) -> Result<Team<'job>> {
        let job = self.job();
        let distinct: HashSet<_> = ranks.iter().filter(|&&rank| rank < job.size()).collect();
        let Some(own) = ranks.iter().position(|&rank| rank == job.rank()).filter(|_| distinct.len() == ranks.len())
        else {
            return Err(bad_argument(Collective::Split, "the list must have distinct ranks, and the caller's".into()));
        };
        let mut hasher = DefaultHasher::new();
        (ranks, tag).hash(&mut hasher);
        Team { job, channel: Cow::Owned(job.channels().open_named(hasher.finish(), ranks, own)) }.duplicate()
    }
}

/// Only listed ranks take a list's colour, so if their number is right, all gave that list.
fn check_sizes(wishes: &[SplitRequest]) -> Result<()> {
    let mut counts = HashMap::<u64, u32>::new();
    wishes.iter().filter(|wish| wish.size != 0).for_each(|wish| *counts.entry(wish.colour).or_default() += 1);
    let Some(wish) = wishes.iter().find(|wish| wish.size != 0 && counts[&wish.colour] != wish.size) else {
        return Ok(());
    };
    let (rank, size, count) = (wish.introduction.job_rank, wish.size, counts[&wish.colour]);
    let summary = format!("rank {rank} gave `select` a list of {size} ranks, and only {count} of them gave that list");
    Err(Error::new(ErrorCode::CollectiveMismatch, summary).fix("give the same list, in one order, on every rank in it"))
}
