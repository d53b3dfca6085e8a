//! Queries about the job: its hosts and neighbourhoods, its conduit and the largest segment.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use farside::{Job, Path};

use crate::abi::{Out, PAGE_SIZE, Rank, table};
use crate::client::{Client, client, job, try_client};
use crate::error::{Result, status};
use crate::variables::{SegmentLimit, Variables};

pub struct Topology {
    /// The ranks that share memory with this one, in order.
    pub neighbours: Box<[Rank]>,
    host_ranks: Box<[Rank]>,
    /// By rank, the numbers of its host and of its neighbourhood.
    places: Box<[[Rank; 2]]>,
    /// How many of each there are.
    counts: [Rank; 2],
    pub largest_local_segment: usize,
    largest_global_segment: usize,
    /// This rank's part of `GASNET_MAX_SEGSIZE`.
    pub segment_limit: usize,
}

impl Topology {
    /// Collective.
    pub fn gather(job: &Job, variables: &Variables) -> Result<Topology> {
        let host_ranks: Box<[Rank]> = job.host_ranks().iter().map(|&rank| rank as Rank).collect();
        let is_near = |rank: &Rank| job.path_to(*rank as usize).is_ok_and(|path| path == Path::Smp);
        let neighbours: Box<[Rank]> = host_ranks.iter().copied().filter(is_near).collect();
        let limit = match variables.segment_limit {
            None => usize::MAX,
            Some(SegmentLimit::PerProcess(bytes)) => bytes,
            Some(SegmentLimit::PerHost(bytes)) => bytes / host_ranks.len(),
        };
        let largest = job.largest_segment().min(limit) / PAGE_SIZE * PAGE_SIZE;
        let all = job.world().all_gather_one([host_ranks[0] as usize, neighbours[0] as usize, largest])?;
        // Each is numbered when its lowest rank comes up.
        let (mut places, mut counts) = (vec![[0; 2]; all.len()], [0; 2]);
        for (rank, leaders) in all.iter().enumerate() {
            for (level, count) in counts.iter_mut().enumerate() {
                places[rank][level] = if leaders[level] == rank { *count } else { places[leaders[level]][level] };
                *count += Rank::from(leaders[level] == rank);
            }
        }
        Ok(Topology {
            neighbours,
            host_ranks,
            places: places.into(),
            counts,
            largest_local_segment: largest,
            segment_limit: limit,
            largest_global_segment: all.iter().map(|&[.., largest]| largest).min().unwrap_or(largest),
        })
    }
}

fn describe(ranks: &'static [Rank], first: Out<*const Rank>, count: Out<Rank>, own_index: Out<Rank>) {
    first.set(ranks.as_ptr());
    count.set(ranks.len() as Rank);
    own_index.set(ranks.partition_point(|&rank| (rank as usize) < job().rank()) as Rank);
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryNbrhdInfo(first: Out<*const Rank>, count: Out<Rank>, own_index: Out<Rank>) {
    describe(&client().topology.neighbours, first, count, own_index);
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryHostInfo(first: Out<*const Rank>, count: Out<Rank>, own_index: Out<Rank>) {
    describe(&client().topology.host_ranks, first, count, own_index);
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryMyPosition(
    neighbourhoods: Out<Rank>,
    neighbourhood: Out<Rank>,
    hosts: Out<Rank>,
    host: Out<Rank>,
) {
    let Topology { places, counts, .. } = &client().topology;
    hosts.set(counts[0]);
    neighbourhoods.set(counts[1]);
    host.set(places[job().rank()][0]);
    neighbourhood.set(places[job().rank()][1]);
}

/// `gasnet_nodeinfo_t`.
#[repr(C)]
struct NodeInfo {
    host: Rank,
    neighbourhood: Rank,
    offset: usize,
    unused: usize,
}

/// The entries of a table by rank that name a rank.
///
/// # Safety
/// The table has `count` entries.
pub unsafe fn rank_table<'a, T>(first: *mut MaybeUninit<T>, count: c_int) -> Result<&'a mut [MaybeUninit<T>]> {
    let size = try_client()?.topology.places.len();
    // SAFETY: the caller's promise.
    unsafe { table(first, count.min(size as c_int)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnet_getNodeInfo(table: *mut MaybeUninit<NodeInfo>, count: c_int) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        for (rank, entry) in unsafe { rank_table(table, count) }?.iter_mut().enumerate() {
            let Client { topology, directory, .. } = client();
            let offset = directory.find(rank, 0).and_then(|bound| Some(bound.local()?.wrapping_sub(bound.base)));
            let [host, neighbourhood] = topology.places[rank];
            entry.write(NodeInfo { host, neighbourhood, offset: offset.unwrap_or(0), unused: 0 });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_getMaxLocalSegmentSize() -> usize {
    client().topology.largest_local_segment
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_getMaxGlobalSegmentSize() -> usize {
    client().topology.largest_global_segment
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_conduit() -> *const c_char {
    match job().conduit() {
        Path::Smp => c"smp",
        Path::Udp => c"udp",
        _ => c"ibv",
    }
    .as_ptr()
}
