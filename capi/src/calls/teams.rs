//! Teams, and the pairs that stand in for them between two endpoints.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use farside::{GlobalSlice, Job};

use crate::abi::{ClientData, Flags, Memvec, Out, RANK_INVALID, Rank, array, array_mut, common_queries, flag};
use crate::client::{Client, client, job};
use crate::directory::Bound;
use crate::endpoint::{Endpoint, MOST_ENDPOINTS};
use crate::error::{OrEndJob, Result, fatal, valid};
use crate::system::Topology;
use crate::windows;

/// What a client is told to set aside for a team. Collectives need none, but GASNet does not let it give 0 bytes.
const RECOMMENDED_SCRATCH: usize = 4096;

/// It begins as `struct farside_team`, and exists only in front of its [`windows`].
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
    endpoint: &'static Endpoint,
    /// Of the endpoints that its ranks name.
    pub remote_index: u16,
    flags: Flags,
    data: ClientData,
    scratch: Option<Memvec>,
}

/// `gex_EP_Location_t`.
#[repr(C)]
struct Location {
    rank: Rank,
    endpoint: u16,
}

impl Team {
    pub fn create(
        members: farside::Team<'static>,
        endpoint: &'static Endpoint,
        topology: &Topology,
        flags: Flags,
        scratch: Option<Memvec>,
    ) -> Result<&'static Team> {
        let ranks = (0..members.size()).map(|rank| members.job_rank(rank)).collect::<farside::Result<Vec<_>>>()?;
        let last_neighbour = ranks.iter().rposition(|&rank| topology.neighbours.binary_search(&(rank as Rank)).is_ok());
        let size = members.size() as Rank;
        let untranslated = if ranks.into_iter().eq(0..job().size()) { size } else { 0 };
        Ok(windows::make_handle(Team {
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
        }))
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
    #[inline]
    pub fn segment(&self, rank: Rank, flags: Flags) -> Bound {
        require_addresses(flags);
        client().directory.require(self.job_rank(rank), self.remote_index)
    }

    #[inline]
    pub fn locate(&self, rank: Rank, address: usize, length: usize, flags: Flags) -> GlobalSlice<u8> {
        self.segment(rank, flags).slice(address, length)
    }

    fn child(&self, members: farside::Team<'static>, flags: Flags, scratch: Option<Memvec>) -> &'static Team {
        Team::create(members, self.endpoint, &client().topology, flags, scratch).or_end_job()
    }
}

#[inline]
pub fn require_addresses(flags: Flags) {
    if flags & flag::SEG_OFFSETS != 0 {
        fatal!(Unsupported, "memory is named by its address, so GEX_FLAG_*_SEG_OFFSET is not supported");
    }
}

common_queries!(Team, gex_TM_QueryFlags, gex_TM_QueryCData, gex_TM_SetCData);

#[unsafe(no_mangle)]
extern "C" fn gex_TM_QueryClient(_: *const Team) -> &'static Client {
    client()
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_QueryEP(team: Option<&Team>) -> &'static Endpoint {
    valid(team).endpoint
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_TranslateRankToJobrank(team: Option<&Team>, rank: Rank) -> Rank {
    valid(team).job_rank(rank) as Rank
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_TranslateJobrankToRank(team: Option<&Team>, rank: Rank) -> Rank {
    valid(team).members().team_rank(rank as usize).map_or(RANK_INVALID, |rank| rank as Rank)
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_TranslateRankToEP(team: Option<&Team>, rank: Rank, _: Flags) -> Location {
    let team = valid(team);
    Location { rank: team.job_rank(rank) as Rank, endpoint: team.remote_index }
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Pair(endpoint: Option<&'static Endpoint>, remote_index: u16) -> &'static Team {
    let (endpoint, world) = (valid(endpoint), client().world);
    let Some(pair) = endpoint.pairs.get(usize::from(remote_index)) else {
        fatal!(BadArgument, "there is no endpoint {remote_index}, since a client has at most {MOST_ENDPOINTS}")
    };
    pair.get_or_init(|| {
        let reach = if remote_index == 0 { world.reach } else { 0 };
        let addressable = if (endpoint.index, remote_index) == (0, 0) { world.size } else { 0 };
        let data = ClientData::default();
        windows::make_handle(Team { reach, addressable, members: None, endpoint, remote_index, data, ..*world })
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Split(
    out: Out<&'static Team>,
    parent: Option<&Team>,
    colour: c_int,
    key: c_int,
    address: usize,
    length: usize,
    flags: Flags,
) -> usize {
    let parent = valid(parent);
    if flags & flag::TM_SCRATCH_SIZE_QUERIES != 0 {
        return if out.is_wanted() { RECOMMENDED_SCRATCH } else { 0 };
    }
    let colour = out.is_wanted().then_some(u64::from(colour as u32));
    if let Some(members) = parent.members().split_some(colour, key.into()).or_end_job() {
        out.set(parent.child(members, flags, (flags & flag::TM_NO_SCRATCH == 0).then_some(Memvec { address, length })));
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_TM_Create(
    out: *mut MaybeUninit<&'static Team>,
    out_count: usize,
    parent: Option<&Team>,
    locations: *const Location,
    count: usize,
    scratch_addresses: *const usize,
    length: usize,
    flags: Flags,
) -> usize {
    let parent = valid(parent);
    if flags & flag::TM_SCRATCH_SIZE_QUERIES != 0 {
        return if count > 0 { RECOMMENDED_SCRATCH } else { 0 };
    }
    if flags & flag::SCRATCH_SEG_OFFSET != 0 {
        fatal!(Unsupported, "scratch space is named by its address, so GEX_FLAG_SCRATCH_SEG_OFFSET is not supported");
    }
    let in_parent = |&Location { rank, endpoint }| match rank as usize {
        _ if endpoint != 0 => fatal!(Unsupported, "a team holds only endpoints that gex_Client_Init made"),
        rank if flags & flag::RANK_IS_JOBRANK == 0 => rank,
        rank => parent.members().team_rank(rank).unwrap_or_else(|| fatal!(NoSuchRank, "the parent lacks rank {rank}")),
    };
    // SAFETY: the caller gives `count` locations.
    let ranks: Vec<usize> = unsafe { array(locations, count) }.iter().map(in_parent).collect();
    let Some(members) = parent.members().select(&ranks).or_end_job() else { return 0 };
    // SAFETY: the caller gives `out_count` places.
    let [out] = (unsafe { array_mut(out, out_count) }) else {
        fatal!(BadArgument, "the new team has one member in this process, not {out_count}")
    };
    let scratch = (flags & flag::TM_NO_SCRATCH == 0).then(|| {
        let index = if flags & flag::TM_GLOBAL_SCRATCH != 0 { members.rank() } else { 0 };
        // SAFETY: the caller gives an address for each member with that flag, and otherwise one.
        Memvec { address: unsafe { array(scratch_addresses, index + 1) }[index], length }
    });
    out.write(parent.child(members, flags, scratch));
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_TM_Destroy(handle: *const Team, scratch: Out<Memvec>, _: Flags) -> c_int {
    if std::ptr::eq(handle, client().world) {
        fatal!(BadArgument, "the team that gex_Client_Init made cannot be destroyed");
    }
    // SAFETY: the caller gives null or a live handle, and gives it up. A pair, which lasts, has no `members`.
    let given = unsafe {
        let team = valid(handle.as_ref());
        team.members().destroy().or_end_job();
        let given = team.scratch;
        windows::free_handle(handle);
        given
    };
    given.filter(|_| scratch.is_wanted()).map(|given| scratch.set(given)).is_some().into()
}
