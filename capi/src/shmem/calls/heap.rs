//! The symmetric heap, and questions about addresses.

use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};

use farside::{ErrorCode, Symmetric, ops};

use crate::base::error::{Result, fault};
use crate::shmem::objects::abi::Caller;
use crate::shmem::objects::runtime::{Runtime, runtime};
use crate::shmem::objects::team;

/// Every PE's heap starts on a page.
const PAGE: usize = 4096;

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_allocate(caller: Caller, count: usize, each: usize, alignment: usize) -> *mut u8 {
    caller.runs(|| allocate(runtime()?, count.saturating_mul(each), alignment))
}

/// Zeroes, or null on every PE.
fn allocate(runtime: &Runtime, bytes: usize, alignment: usize) -> Result<*mut u8> {
    let (job, heap) = (runtime.job, runtime.memory.heap());
    if bytes == 0 {
        return Ok(null_mut());
    }
    if !alignment.is_power_of_two() {
        return Err(fault!(BadArgument, "an alignment of {alignment} is not a power of two"));
    }
    runtime.default_context.lane.flush()?;
    let is_aligned = u32::try_from(alignment).is_ok() && heap.start.is_multiple_of(alignment);
    if alignment > PAGE && job.world().all_reduce_one(u8::from(is_aligned), ops::And)? == 0 {
        return Ok(null_mut());
    }
    match job.raw().alloc_aligned(bytes, alignment as u32) {
        Ok(block) => {
            let address = heap.start + block.on(job.rank()).offset() as usize;
            runtime.blocks.lock().insert(address, block);
            Ok(with_exposed_provenance_mut(address))
        }
        Err(error) if error.code() == ErrorCode::SegmentFull => {
            if job.rank() == 0 {
                warn_of_full_heap(bytes, heap.len());
            }
            Ok(null_mut())
        }
        Err(error) => Err(error.into()),
    }
}

/// Few programs check for null, so the crash that follows needs a reason.
fn warn_of_full_heap(bytes: usize, heap: usize) {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        crate::tools::say(format_args!(
            "warning: no room for {bytes} bytes in the symmetric heap of {heap}; SHMEM_SYMMETRIC_SIZE sets its size"
        ));
    });
}

fn find(runtime: &Runtime, address: *mut u8) -> Result<Symmetric<u8>> {
    let block = runtime.blocks.lock().get(&address.addr()).copied();
    block.ok_or_else(|| fault!(BadFree, "{address:p} is not the start of a live block of the symmetric heap"))
}

fn free(runtime: &Runtime, address: *mut u8) -> Result<()> {
    runtime.job.free(find(runtime, address)?)?;
    runtime.blocks.lock().remove(&address.addr());
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_free(caller: Caller, address: *mut u8) {
    caller.runs(|| if address.is_null() { Ok(()) } else { free(runtime()?, address) })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_reallocate(caller: Caller, old: *mut u8, bytes: usize) -> *mut u8 {
    caller.runs(|| {
        let runtime = runtime()?;
        if old.is_null() {
            return allocate(runtime, bytes, 1);
        }
        let had = find(runtime, old)?.len();
        // Allocating is a barrier, so every put to the old block has arrived before it is copied.
        let new = allocate(runtime, bytes, 1)?;
        if new.is_null() && bytes > 0 {
            return Ok(if bytes <= had { old } else { new });
        }
        if bytes > 0 {
            // SAFETY: they are two live blocks, of these lengths.
            unsafe { new.copy_from_nonoverlapping(old, had.min(bytes)) };
        }
        free(runtime, old).map(|()| new)
    })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_is_accessible(caller: Caller, address: usize, pe: c_int) -> c_int {
    caller.runs(|| {
        let Runtime { memory, teams, .. } = runtime()?;
        let is_symmetric = |rank| memory.is_constant(address, 1) || memory.locate(address, 1, rank).is_ok();
        Ok(teams.world.rank_of(pe).is_ok_and(is_symmetric).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_pointer(
    caller: Caller,
    team: team::Handle,
    address: *mut c_void,
    pe: c_int,
) -> *mut c_void {
    caller.runs(|| {
        let Runtime { job, memory, teams, .. } = runtime()?;
        let Some(rank) = teams.find(team)?.and_then(|team| team.rank_of(pe).ok()) else { return Ok(null_mut()) };
        if memory.is_constant(address.addr(), 1) {
            return Ok(address);
        }
        let Ok(byte) = memory.locate(address.addr(), 1, rank) else { return Ok(null_mut()) };
        Ok(job.local_address(byte)?.map_or(null_mut(), |there| there.cast()))
    })
}
