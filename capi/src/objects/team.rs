//! A team, or a pair that stands in for one between two endpoints.

use farside::{GlobalSlice, Job};

use super::directory::{Bound, DIRECTORY};
use super::endpoint::Endpoint;
use super::topology::Topology;
use crate::base::abi::{ClientData, Flags, Memvec, Rank, common_queries, flag};
use crate::base::error::{OrEndJob, Result, fatal};
use crate::base::job::job;

/// It begins as `struct farside_team`, and exists only in front of its [windows](super::windows).
#[repr(C)]
pub struct Team {
    /// One more than the last rank that is a neighbour.
    pub reach: Rank,
    rank: Rank,
    size: Rank,

    /// `size` if its ranks are the job's, and otherwise 0.
    untranslated: Rank,
    /// The same, but also 0 if it cannot carry active messages.
    addressable: Rank,
    pub job: &'static Job,
    /// `None` for a pair.
    members: Option<farside::Team<'static>>,
    pub endpoint: &'static Endpoint,
    /// Of the endpoints that its ranks name.
    pub remote_index: u16,
    flags: Flags,
    data: ClientData,
    pub scratch: Option<Memvec>,
}

impl Team {
    pub fn new(
        members: farside::Team<'static>,
        endpoint: &'static Endpoint,
        topology: &Topology,
        flags: Flags,
        scratch: Option<Memvec>,
    ) -> Result<Team> {
        let ranks = (0..members.size()).map(|rank| members.job_rank(rank)).collect::<farside::Result<Vec<_>>>()?;
        let last_neighbour = ranks.iter().rposition(|&rank| topology.neighbours.binary_search(&(rank as Rank)).is_ok());
        let size = members.size() as Rank;
        let untranslated = if ranks.into_iter().eq(0..job().size()) { size } else { 0 };
        Ok(Team {
            reach: last_neighbour.map_or(0, |last| last as Rank + 1),
            rank: members.rank() as Rank,
            size,
            untranslated,
            addressable: untranslated,
            job: job(),
            members: Some(members),
            endpoint,
            remote_index: 0,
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

    /// The job rank to which an active message goes.
    #[inline(always)]
    pub fn addressee(&self, rank: Rank) -> usize {
        if rank < self.addressable { rank as usize } else { self.translate_addressee(rank) }
    }

    #[inline(never)]
    fn translate_addressee(&self, rank: Rank) -> usize {
        if (self.endpoint.index, self.remote_index) != (0, 0) {
            fatal!(Unsupported, "active messages go only between the endpoints that gex_Client_Init made");
        }
        self.job_rank(rank)
    }

    /// The segment of the endpoint that `rank` names, for a call with these flags.
    #[inline(always)]
    pub fn segment(&self, rank: Rank, flags: Flags) -> Bound {
        require_addresses(flags);
        DIRECTORY.require(self.job_rank(rank), self.remote_index)
    }

    #[inline(always)]
    pub fn locate(&self, rank: Rank, address: usize, length: usize, flags: Flags) -> GlobalSlice<u8> {
        self.segment(rank, flags).slice(address, length)
    }

    /// The pair of `endpoint` with those of this index on the ranks of this team, which is the first.
    pub fn pair(&self, endpoint: &'static Endpoint, remote_index: u16) -> Team {
        let reach = if remote_index == 0 { self.reach } else { 0 };
        let addressable = if (endpoint.index, remote_index) == (0, 0) { self.size } else { 0 };
        Team { reach, addressable, members: None, endpoint, remote_index, data: ClientData::default(), ..*self }
    }
}

#[inline]
pub fn require_addresses(flags: Flags) {
    if flags & flag::SEG_OFFSETS != 0 {
        fatal!(Unsupported, "memory is named by its address, so GEX_FLAG_*_SEG_OFFSET is not supported");
    }
}

common_queries!(Team, gex_TM_QueryFlags, gex_TM_QueryCData, gex_TM_SetCData);
