//! Making and destroying contexts, and ordering and completing their operations.

use std::ffi::{c_int, c_long};

use crate::base::abi::{Out, array};
use crate::base::error::{Result, fault};
use crate::shmem::objects::abi::Caller;
use crate::shmem::objects::context::{Context, Handle};
use crate::shmem::objects::runtime::{Runtime, runtime};
use crate::shmem::objects::team;

/// `SHMEM_CTX_SERIALIZED`, `SHMEM_CTX_PRIVATE` and `SHMEM_CTX_NOSTORE`, which are promises that no lane needs.
const OPTIONS: c_long = 0b111;

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_context_create(
    caller: Caller,
    team: team::Handle,
    options: c_long,
    out: Out<Handle>,
) -> c_int {
    caller.runs(|| {
        let runtime = runtime()?;
        let team = runtime.teams.find(team)?.filter(|_| options & !OPTIONS == 0 && out.is_wanted());
        let handle = team.map_or(Handle::INVALID, |team| runtime.add_context(team));
        out.set(handle);
        Ok((handle == Handle::INVALID).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_context_destroy(caller: Caller, handle: Handle) {
    caller.runs(|| {
        if handle == Handle::INVALID {
            return Ok(());
        }
        let context = runtime()?.contexts.lock().remove(&handle);
        Ok(context
            .ok_or_else(|| fault!(BadArgument, "the context is the default one, or has been destroyed"))?
            .lane
            .flush()?)
    })
}

pub fn destroy_all_of(runtime: &Runtime, team: team::Handle) -> Result<()> {
    let own: Vec<_> = runtime.contexts.lock().values().filter(|context| context.team.handle == team).cloned().collect();
    runtime.contexts.lock().retain(|_, context| context.team.handle != team);
    Ok(own.iter().try_for_each(|context| context.lane.flush())?)
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_context_team(caller: Caller, handle: Handle) -> team::Handle {
    caller.runs(|| {
        Ok(if handle == Handle::INVALID { team::Handle::INVALID } else { runtime()?.context(handle)?.team.handle })
    })
}

/// Ordering does nothing on `SHMEM_CTX_INVALID`.
#[inline(always)]
fn order(caller: Caller, handle: Handle, how: impl FnOnce(&Context) -> Result<()>) {
    caller.runs(|| if handle == Handle::INVALID { Ok(()) } else { how(runtime()?.context(handle)?) })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_fence(caller: Caller, handle: Handle) {
    order(caller, handle, |context| Ok(context.lane.fence()?));
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_quiet(caller: Caller, handle: Handle) {
    order(caller, handle, |context| Ok(context.lane.flush()?));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_pe_quiet(caller: Caller, handle: Handle, pes: *const c_int, count: usize) {
    order(caller, handle, |context| {
        // SAFETY: the program gives so many.
        unsafe { array(pes, count) }.iter().try_for_each(|&pe| Ok(context.lane.flush_to(context.team.rank_of(pe)?)?))
    });
}

/// Ends a session. The network conduits batch small operations without one, so this only sends what they hold.
#[unsafe(no_mangle)]
extern "C" fn farside_shmem_push(caller: Caller) {
    caller.runs(|| Ok(runtime()?.job.raw().advance()?))
}
