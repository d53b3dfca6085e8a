//! Making, asking about and destroying teams, and the teams that stand for active sets.

use std::ffi::{c_int, c_long};

use super::contexts;
use super::start::THREAD_MULTIPLE;
use crate::base::abi::Out;
use crate::base::error::{Result, fault};
use crate::shmem::objects::abi::Caller;
use crate::shmem::objects::runtime::runtime;
use crate::shmem::objects::team::Handle;

/// `SHMEM_TEAM_NUM_CONTEXTS`.
const NUM_CONTEXTS: c_long = 1;

/// `shmem_team_config_t`.
#[repr(C)]
struct Config {
    num_contexts: c_int,
}

/// The number of contexts that a configuration asks for.
///
/// # Safety
/// If the mask names a field, the pointer is null or readable.
unsafe fn wanted_contexts(config: *const Config, mask: c_long) -> Result<c_int> {
    if mask & NUM_CONTEXTS == 0 {
        return Ok(0);
    }
    // SAFETY: the caller's promise.
    let config = unsafe { config.as_ref() };
    config
        .map(|config| config.num_contexts)
        .ok_or_else(|| fault!(BadArgument, "the mask names a field, but the configuration is null"))
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_team_my_pe(caller: Caller, team: Handle) -> c_int {
    caller.runs(|| Ok(runtime()?.teams.find(team)?.map_or(-1, |team| team.members.rank() as c_int)))
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_team_n_pes(caller: Caller, team: Handle) -> c_int {
    caller.runs(|| Ok(runtime()?.teams.find(team)?.map_or(-1, |team| team.members.size() as c_int)))
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_team_config(caller: Caller, team: Handle, mask: c_long, config: Out<Config>) -> c_int {
    caller.runs(|| {
        let Some(team) = runtime()?.teams.find(team)? else { return Ok(1) };
        if mask & NUM_CONTEXTS != 0 {
            if !config.is_wanted() {
                return Ok(1);
            }
            config.set(Config { num_contexts: team.contexts });
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_translate(caller: Caller, from: Handle, pe: c_int, to: Handle) -> c_int {
    caller.runs(|| {
        let teams = &runtime()?.teams;
        let both = teams.find(from)?.zip(teams.find(to)?);
        Ok(both.and_then(|(from, to)| to.members.team_rank(from.rank_of(pe).ok()?)).map_or(-1, |pe| pe as c_int))
    })
}

/// `size` distinct numbers below `limit`, if the three give such.
fn strided(start: c_int, stride: i64, size: c_int, limit: usize) -> Option<Vec<usize>> {
    let at = |index: c_int| i64::from(start) + stride * i64::from(index);
    let is_valid =
        size > 0 && (stride != 0 || size == 1) && [0, size - 1].iter().all(|&end| (0..limit as i64).contains(&at(end)));
    is_valid.then(|| (0..size).map(|index| at(index) as usize).collect())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_split_strided(
    caller: Caller,
    parent: Handle,
    start: c_int,
    stride: c_int,
    size: c_int,
    config: *const Config,
    mask: c_long,
    out: Out<Handle>,
) -> c_int {
    caller.runs(|| {
        // SAFETY: OpenSHMEM asks that of the program.
        let (teams, contexts) = (&runtime()?.teams, unsafe { wanted_contexts(config, mask) }?);
        let Some(parent) = teams.find(parent)? else {
            out.set(Handle::INVALID);
            return Ok(1);
        };
        let members = strided(start, stride.into(), size, parent.members.size());
        // A PE with a bad triplet still takes part, so that one that is alone in its mistake causes no hang.
        let team = parent.members.select(members.as_deref().unwrap_or_default())?;
        out.set(team.map_or(Handle::INVALID, |team| teams.add(team, contexts)));
        Ok(members.is_none().into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_split_2d(
    caller: Caller,
    parent: Handle,
    width: c_int,
    row_config: *const Config,
    row_mask: c_long,
    row: Out<Handle>,
    column_config: *const Config,
    column_mask: c_long,
    column: Out<Handle>,
) -> c_int {
    caller.runs(|| {
        let teams = &runtime()?.teams;
        let Some(parent) = teams.find(parent)?.filter(|_| width > 0) else {
            row.set(Handle::INVALID);
            column.set(Handle::INVALID);
            return Ok(1);
        };
        // SAFETY: OpenSHMEM asks that of the program.
        let contexts =
            unsafe { [wanted_contexts(row_config, row_mask)?, wanted_contexts(column_config, column_mask)?] };
        let (pe, width) = (parent.members.rank() as u64, width as u64);
        row.set(teams.add(parent.members.split(pe / width, 0)?, contexts[0]));
        column.set(teams.add(parent.members.split(pe % width, 0)?, contexts[1]));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_team_destroy(caller: Caller, handle: Handle) {
    caller.runs(|| {
        let runtime = runtime()?;
        let Some(team) = runtime.teams.find(handle)? else { return Ok(()) };
        if handle <= Handle::SHARED {
            return Err(fault!(BadArgument, "a predefined team cannot be destroyed"));
        }
        contexts::destroy_all_of(runtime, handle)?;
        team.members.destroy()?;
        runtime.teams.remove(handle);
        Ok(())
    })
}

/// Its members make the team the first time that they use the set, and keep it.
#[unsafe(no_mangle)]
extern "C" fn farside_shmem_active_set(
    caller: Caller,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    sync: usize,
) -> Handle {
    caller.runs(|| {
        let runtime = runtime()?;
        let (job, teams) = (runtime.job, &runtime.teams);
        // Threads may use one set at the same time, each with a work array of its own.
        let thread = match runtime.thread_level {
            THREAD_MULTIPLE => runtime.memory.symmetric_name(sync)?,
            _ if (start, log_stride, size as usize) == (0, 0, job.size()) => return Ok(Handle::WORLD),
            _ => 0,
        };
        let set = [start as u64, log_stride as u64, size as u64, thread];
        if let Some(&known) = teams.active_sets.lock().get(&set) {
            return Ok(known);
        }
        let members =
            (0..31).contains(&log_stride).then(|| strided(start, 1 << log_stride, size, job.size())).flatten();
        let members = members.filter(|members| members.contains(&job.rank())).ok_or_else(|| {
            let (pe, pes) = (job.rank(), job.size());
            fault!(
                BadArgument,
                "the active set ({start}, {log_stride}, {size}) must have PE {pe}, and lie within the job's {pes} PEs"
            )
        })?;
        // A set of one has many strides.
        let team = teams.add(job.raw().team_of_ranks(&members, thread ^ (log_stride as u64) << 48)?, 0);
        teams.active_sets.lock().insert(set, team);
        Ok(team)
    })
}
