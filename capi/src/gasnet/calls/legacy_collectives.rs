//! GASNet-1's collectives. They have one team, of all ranks.

use std::ffi::c_int;

use farside::Pending;

use crate::base::abi::{Rank, require_memory};
use crate::base::error::{OrEndJob, fatal};
use crate::base::job::job;
use crate::base::site::Site;
use crate::gasnet::completion::event::{Handle, Root};

/// `GASNET_COLL_IN_ALLSYNC` and `GASNET_COLL_OUT_ALLSYNC`. The other modes ask for no more than every collective gives.
const ALL_ENTER_FIRST: c_int = 1 << 2;
const ALL_FINISH_FIRST: c_int = 1 << 5;

/// `enum farside_movement`.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "the headers make these")]
enum Movement {
    Broadcast,
    Scatter,
    Gather,
    GatherAll,
    Exchange,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_legacy_collective(
    movement: Movement,
    team: usize,
    root: Rank,
    output: *mut u8,
    input: *const u8,
    length: usize,
    flags: c_int,
    site: Site,
) -> Handle {
    if team != 1 {
        fatal!(BadArgument, "the only team of the gasnet_coll_* calls is GASNET_TEAM_ALL");
    }
    let (world, root) = (job().world(), root as usize);
    let at_root = if root == world.rank() { length } else { 0 };
    require_memory(output, if matches!(movement, Movement::Gather) { at_root } else { length });
    require_memory(input, if matches!(movement, Movement::Broadcast | Movement::Scatter) { at_root } else { length });
    // SAFETY: the caller leaves both buffers alone until the event has happened.
    let start = || unsafe {
        match movement {
            Movement::Broadcast => world.start_broadcast_raw(root, input, output, length),
            Movement::Scatter => world.start_scatter_raw(Some(root), input, output, length),
            Movement::Gather => world.start_gather_raw(Some(root), input, output, length),
            Movement::GatherAll => world.start_gather_raw(None, input, output, length),
            Movement::Exchange => world.start_scatter_raw(None, input, output, length),
        }
    };
    let barrier = |mode: c_int| (flags & mode != 0).then(|| world.start_barrier().or_end_job());
    // A team's collectives run in the order of their calls.
    let steps = site.during(|| [barrier(ALL_ENTER_FIRST), Some(start().or_end_job()), barrier(ALL_FINISH_FIRST)]);
    Root::Collectives(steps.into_iter().flatten().collect::<Vec<Pending<'static, ()>>>()).into()
}
