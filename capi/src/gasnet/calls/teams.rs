//! Making teams and pairs, and asking about them.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use crate::base::abi::{Flags, Memvec, Out, RANK_INVALID, Rank, array, array_mut, flag};
use crate::base::error::{OrEndJob, fatal, valid};
use crate::base::job::job;
use crate::gasnet::objects::client::{Client, client};
use crate::gasnet::objects::endpoint::{Endpoint, MOST_ENDPOINTS};
use crate::gasnet::objects::team::{Indices, Team};
use crate::gasnet::objects::windows;

/// What a client is told to set aside for a team. Collectives need none, but GASNet does not let it give 0 bytes.
const RECOMMENDED_SCRATCH: usize = 4096;

/// `gex_EP_Location_t`.
#[repr(C)]
struct Location {
    rank: Rank,
    endpoint: u16,
}

fn child(members: farside::Team<'static>, indices: Indices, flags: Flags, scratch: Option<Memvec>) -> &'static Team {
    let index = indices.on(job().rank());
    let Some(endpoint) = client().endpoints.get(index) else {
        fatal!(BadArgument, "the new team has this rank's endpoint {index}, which has not been created")
    };
    windows::make_handle(Team::new(members, (endpoint, indices), &client().topology, flags, scratch).or_end_job())
}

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
    let (rank, ends) = valid(team).addressee(rank);
    Location { rank: rank as Rank, endpoint: ends.remote }
}

#[unsafe(no_mangle)]
extern "C" fn gex_TM_Pair(endpoint: Option<&'static Endpoint>, remote_index: u16) -> &'static Team {
    type Pairs = [OnceLock<&'static Team>; MOST_ENDPOINTS];
    /// By the local endpoint's index, and then the remote one's.
    static PAIRS: [OnceLock<Box<Pairs>>; MOST_ENDPOINTS] = [const { OnceLock::new() }; MOST_ENDPOINTS];
    let endpoint = valid(endpoint);
    let pairs =
        PAIRS[usize::from(endpoint.index)].get_or_init(|| Box::new([const { OnceLock::new() }; MOST_ENDPOINTS]));
    let Some(pair) = pairs.get(usize::from(remote_index)) else {
        fatal!(BadArgument, "there is no endpoint {remote_index}, since a client has at most {MOST_ENDPOINTS}")
    };
    pair.get_or_init(|| windows::make_handle(client().world.pair(endpoint, remote_index)))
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
        out.set(child(
            members,
            parent.indices.clone(),
            flags,
            (flags & flag::TM_NO_SCRATCH == 0).then_some(Memvec { address, length }),
        ));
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
    let in_parent = |&Location { rank, .. }| match flags & flag::RANK_IS_JOBRANK {
        0 => rank as usize,
        _ => parent.rank_of(rank as usize) as usize,
    };
    // SAFETY: the caller gives `count` locations.
    let locations = unsafe { array(locations, count) };
    let ranks: Vec<usize> = locations.iter().map(in_parent).collect();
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
    let indices = match locations.iter().all(|location| location.endpoint == locations[0].endpoint) {
        true => Indices::Same(locations[0].endpoint),
        false => {
            let mut indices = vec![0; job().size()];
            ranks.iter().zip(locations).for_each(|(&rank, it)| indices[parent.job_rank(rank as Rank)] = it.endpoint);
            Indices::ByJobRank(indices.into())
        }
    };
    out.write(child(members, indices, flags, scratch));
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
