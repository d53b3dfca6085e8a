//! A team, or a pair that stands in for one between two endpoints.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use farside::{GlobalSlice, Job};

use super::directory::{Bound, DIRECTORY};
use super::endpoint::Endpoint;
use super::topology::Topology;
use crate::base::abi::{ClientData, Flags, Memvec, Rank, common_queries, flag};
use crate::base::error::{OrEndJob, Result, fatal};
use crate::base::job::job;

/// The indices of the endpoints at the two ends of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(4))]
pub struct Ends {
    pub local: u16,
    pub remote: u16,
}

impl Ends {
    pub const FIRST: Ends = Ends { local: 0, remote: 0 };
}

/// The index of the endpoint that a team has on each rank.
#[derive(Clone)]
pub enum Indices {
    Same(u16),
    ByJobRank(Arc<[u16]>),
}

impl Indices {
    #[inline(always)]
    pub fn on(&self, job_rank: usize) -> u16 {
        match self {
            Indices::Same(index) => *index,
            Indices::ByJobRank(indices) => indices[job_rank],
        }
    }

    fn are_all_first(&self) -> bool {
        matches!(self, Indices::Same(0))
    }
}

/// It begins as `struct farside_team`, and exists only in front of its [windows](super::windows).
#[repr(C)]
pub struct Team {
    /// `windows`, or 0 while inline code is to take the slow path.
    pub reach: AtomicU32,
    rank: Rank,
    size: Rank,

    /// One more than the last rank that is a neighbour, if the team has its ranks' first endpoints.
    pub windows: Rank,
    /// `size` if its ranks are the job's, and otherwise 0.
    untranslated: Rank,
    /// The same, but also 0 unless its messages go between first endpoints.
    addressable: Rank,
    pub job: &'static Job,
    /// `None` for a pair.
    members: Option<farside::Team<'static>>,
    pub endpoint: &'static Endpoint,
    pub indices: Indices,
    flags: Flags,
    data: ClientData,
    pub scratch: Option<Memvec>,
}

impl Team {
    pub fn new(
        members: farside::Team<'static>,
        (endpoint, indices): (&'static Endpoint, Indices),
        topology: &Topology,
        flags: Flags,
        scratch: Option<Memvec>,
    ) -> Result<Team> {
        let ranks = (0..members.size()).map(|rank| members.job_rank(rank)).collect::<farside::Result<Vec<_>>>()?;
        let last_neighbour = ranks.iter().rposition(|&rank| topology.neighbours.binary_search(&(rank as Rank)).is_ok());
        let size = members.size() as Rank;
        let untranslated = if ranks.into_iter().eq(0..job().size()) { size } else { 0 };
        let windows = last_neighbour.filter(|_| indices.are_all_first()).map_or(0, |last| last as Rank + 1);
        Ok(Team {
            reach: windows.into(),
            windows,
            rank: members.rank() as Rank,
            size,
            untranslated,
            addressable: if indices.are_all_first() { untranslated } else { 0 },
            job: job(),
            members: Some(members),
            endpoint,
            indices,
            flags,
            data: ClientData::default(),
            scratch,
        })
    }

    #[inline]
    pub fn members(&self) -> &farside::Team<'static> {
        self.members
            .as_ref()
            .unwrap_or_else(|| fatal!(BadArgument, "this call takes a team, not a result of gex_TM_Pair"))
    }

    #[inline(always)]
    pub fn job_rank(&self, rank: Rank) -> usize {
        if rank < self.untranslated { rank as usize } else { self.translate(rank) }
    }

    #[inline(never)]
    fn translate(&self, rank: Rank) -> usize {
        if rank >= self.size {
            fatal!(NoSuchRank, "there is no rank {rank} in a team of {}", self.size);
        }
        self.members().job_rank(rank as usize).or_end_job()
    }

    /// The number here of one of the job's ranks, which must be a member.
    pub fn rank_of(&self, job_rank: usize) -> Rank {
        let rank = self.members().team_rank(job_rank);
        rank.unwrap_or_else(|| fatal!(NoSuchRank, "the team lacks the job's rank {job_rank}")) as Rank
    }

    /// Whether `rank` is a rank of the job, and both ends are first endpoints.
    #[inline(always)]
    pub fn is_direct(&self, rank: Rank) -> bool {
        rank < self.addressable
    }

    /// The job rank to which an active message goes, and between which endpoints.
    #[inline(always)]
    pub fn addressee(&self, rank: Rank) -> (usize, Ends) {
        if self.is_direct(rank) { (rank as usize, Ends::FIRST) } else { self.translate_addressee(rank) }
    }

    #[inline(never)]
    fn translate_addressee(&self, rank: Rank) -> (usize, Ends) {
        let rank = self.job_rank(rank);
        (rank, Ends { local: self.endpoint.index, remote: self.indices.on(rank) })
    }

    /// The segment of the endpoint that `rank` names, if it is known here.
    pub fn find_segment(&self, rank: Rank) -> Option<Bound> {
        let rank = self.job_rank(rank);
        DIRECTORY.find(rank, self.indices.on(rank))
    }

    /// The same where there must be one, for a call with these flags.
    #[inline(always)]
    pub fn segment(&self, rank: Rank, flags: Flags) -> Bound {
        require_addresses(flags);
        let rank = self.job_rank(rank);
        DIRECTORY.require(rank, self.indices.on(rank))
    }

    #[inline(always)]
    pub fn locate(&self, rank: Rank, address: usize, length: usize, flags: Flags) -> GlobalSlice<u8> {
        self.segment(rank, flags).slice(address, length)
    }

    /// The pair of `endpoint` with those of this index on the ranks of this team, which is the first.
    pub fn pair(&self, endpoint: &'static Endpoint, remote_index: u16) -> Team {
        let windows = if remote_index == 0 { self.windows } else { 0 };
        let addressable = if (endpoint.index, remote_index) == (0, 0) { self.size } else { 0 };
        let (reach, indices, data) = (windows.into(), Indices::Same(remote_index), ClientData::default());
        Team { reach, windows, addressable, members: None, endpoint, indices, data, ..*self }
    }
}

#[inline]
pub fn require_addresses(flags: Flags) {
    if flags & flag::SEG_OFFSETS != 0 {
        fatal!(Unsupported, "memory is named by its address, so GEX_FLAG_*_SEG_OFFSET is not supported");
    }
}

common_queries!(Team, gex_TM_QueryFlags, gex_TM_QueryCData, gex_TM_SetCData);
