//! The puts and gets that the headers do not do inline.

use std::ffi::c_int;

use farside::raw::RawTransfer;
use farside::{Dimension, Pattern, Signal};

use crate::base::abi::{array, require_memory};
use crate::base::check::{bytes, checker};
use crate::base::error::{Result, fault};
use crate::shmem::objects::abi::{Caller, length_of};
use crate::shmem::objects::context::Handle;
use crate::shmem::objects::runtime::{Runtime, runtime};

/// Runs one operation on a context's lane, and gives it the rank of `pe`.
#[inline(always)]
pub fn towards<T>(
    caller: Caller,
    handle: Handle,
    pe: c_int,
    operation: impl FnOnce(&Runtime, usize) -> Result<T>,
) -> T {
    caller.runs(|| {
        let runtime = runtime()?;
        let context = runtime.context(handle)?;
        let _on_lane = context.lane.enter();
        operation(runtime, context.team.rank_of(pe)?)
    })
}

/// If it `waits`, that is only until the source is free.
#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_put(
    caller: Caller,
    context: Handle,
    dest: usize,
    source: *const u8,
    count: usize,
    each: usize,
    pe: c_int,
    waits: c_int,
) {
    towards(caller, context, pe, |Runtime { job, memory, .. }, rank| {
        let length @ 1.. = length_of(count, each)? else { return Ok(()) };
        require_memory(source, length);
        let put = RawTransfer::put(memory.locate(dest, length, rank)?, source);
        // SAFETY: the program leaves the source alone until this returns, or else until its next quiet.
        let events = unsafe { job.raw().start(if waits == 0 { put } else { put.copied() }) }?;
        if waits != 0 && events.released != farside::Event::COMPLETE {
            job.wait(events.released)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_get(
    caller: Caller,
    context: Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    each: usize,
    pe: c_int,
    waits: c_int,
) {
    towards(caller, context, pe, |Runtime { job, memory, .. }, rank| {
        let length @ 1.. = length_of(count, each)? else { return Ok(()) };
        require_memory(dest, length);
        if memory.is_constant(source.addr(), length) {
            // SAFETY: the source lies in the executable, and the program vouches for the other.
            unsafe { dest.copy_from(source, length) };
            return Ok(());
        }
        let get = RawTransfer::get(memory.locate(source.addr(), length, rank)?, dest);
        // SAFETY: the program leaves the destination alone until this returns, or else until its next quiet.
        let events = unsafe { job.raw().start(if waits == 0 { get } else { get.awaited() }) }?;
        if waits != 0 {
            job.wait(events.done)?;
        }
        Ok(())
    })
}

/// One end of a strided transfer.
pub struct Strided {
    /// In bytes.
    pub stride: isize,
    /// From the first block to the lowest, which is negative if the stride is.
    lowest: isize,
    /// The bytes from the lowest to the highest.
    span: usize,
}

impl Strided {
    /// `count` blocks of `block` bytes, of which neither is 0. `stride` counts elements of `each` bytes.
    pub fn new(stride: isize, each: usize, block: usize, count: usize) -> Result<Strided> {
        let measure = || {
            let stride = stride.checked_mul(each as isize)?;
            let last = stride.checked_mul(isize::try_from(count - 1).ok()?)?;
            Some(Strided {
                stride,
                lowest: last.min(0),
                span: last.checked_abs()?.checked_add_unsigned(block)? as usize,
            })
        };
        measure().ok_or_else(|| fault!(BadArgument, "no array has {count} blocks that lie {stride} elements apart"))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_strided(
    caller: Caller,
    context: Handle,
    is_get: c_int,
    dest: *mut u8,
    source: *mut u8,
    dest_stride: isize,
    source_stride: isize,
    block: usize,
    count: usize,
    each: usize,
    pe: c_int,
) {
    towards(caller, context, pe, |Runtime { job, memory, .. }, rank| {
        let (block @ 1.., 1..) = (length_of(block, each)?, count) else { return Ok(()) };
        let (to, from) =
            (Strided::new(dest_stride, each, block, count)?, Strided::new(source_stride, each, block, count)?);
        let ((local, near), (remote, far)) =
            if is_get == 0 { ((source, from), (dest, to)) } else { ((dest, to), (source, from)) };
        require_memory(local, block);
        let far_first = remote.addr().wrapping_add_signed(far.lowest);
        if is_get != 0 && memory.is_constant(far_first, far.span) {
            // SAFETY: the source lies in the executable, and the program vouches for the other.
            (0..count as isize).for_each(|at| unsafe {
                local.offset(at * near.stride).copy_from(remote.offset(at * far.stride), block)
            });
            return Ok(());
        }
        let (remote, local) = (memory.locate(far_first, far.span, rank)?, local.wrapping_offset(near.lowest));
        let grid =
            [Dimension::contiguous(block), Dimension { count, local_stride: near.stride, remote_stride: far.stride }];
        // SAFETY: the program vouches for its local blocks until this returns.
        unsafe {
            match is_get {
                0 => _ = job.raw().start_put_pattern(remote, local, Pattern::Strided(&grid))?,
                _ => job.wait(job.raw().start_get_pattern(remote, local, Pattern::Strided(&grid))?)?,
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_put_signal(
    caller: Caller,
    context: Handle,
    dest: usize,
    source: *const u8,
    count: usize,
    each: usize,
    word: usize,
    value: u64,
    how: c_int,
    pe: c_int,
    waits: c_int,
) {
    towards(caller, context, pe, |Runtime { job, memory, .. }, rank| {
        let signal = match how {
            0 => Signal::Set(value),
            1 => Signal::Add(value),
            _ => return Err(fault!(BadArgument, "{how} is not SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD")),
        };
        let word = memory.word(word, rank)?;
        let length = length_of(count, each)?;
        // SAFETY: the program vouches for its source, which is copied before this returns.
        let values = unsafe { array(source, length) };
        let event = match length {
            0 => job.start_signal(word, signal)?,
            _ => job.start_put_with_signal(memory.locate(dest, length, rank)?, values, word, signal)?,
        };
        // The source has been copied, but the specification does not promise that.
        checker().filter(|_| waits == 0).inspect(|checker| checker.lend_source(event, bytes(source, length)));
        Ok(())
    })
}
