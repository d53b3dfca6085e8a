//! Queries about the job: its hosts and neighbourhoods, its conduit and the largest segment.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use farside::Path;

use crate::base::abi::{Out, Rank, table};
use crate::base::error::{Result, status};
use crate::base::job::job;
use crate::gasnet::objects::client::{client, try_client};
use crate::gasnet::objects::directory::DIRECTORY;
use crate::gasnet::objects::topology::Topology;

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
            let offset = DIRECTORY.find(rank, 0).and_then(|bound| Some(bound.local()?.wrapping_sub(bound.base)));
            let [host, neighbourhood] = client().topology.places[rank];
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
