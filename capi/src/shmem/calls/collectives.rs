//! Barriers and collectives. Their buffers need not be symmetric.

use std::ffi::c_int;

use farside::raw::Reduction;
use farside::{Team, ops};

use super::transfers::Strided;
use crate::base::abi::{array, array_mut, require_memory};
use crate::base::check::note_buffers;
use crate::base::error::Result;
use crate::shmem::objects::abi::{Caller, Class, Operation, Type, length_of};
use crate::shmem::objects::context::WORLD;
use crate::shmem::objects::runtime::runtime;
use crate::shmem::objects::team::Handle;

/// `farside_shmem_operator`.
type Operator = unsafe extern "C" fn(Operation, *const u8, *mut u8, usize);

/// `enum farside_shmem_scope`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "the typed library makes these")]
enum Scope {
    Total,
    Inclusive,
    Exclusive,
}

#[inline(always)]
fn among(caller: Caller, team: Handle, call: impl FnOnce(&Team<'static>) -> Result<()>) {
    caller.runs(|| runtime()?.teams.with(team, call))
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_sync(caller: Caller, team: Handle, completes: c_int) {
    caller.runs(|| {
        let runtime = runtime()?;
        if completes != 0 && !WORLD.is_all_here() {
            // The specification asks this only for the default context, but programs rely on it for the others.
            runtime.job.flush()?;
        }
        if team == Handle::WORLD {
            Ok(runtime.job.barrier()?)
        } else {
            runtime.teams.with(team, |team| Ok(team.barrier()?))
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_broadcast(
    caller: Caller,
    team: Handle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    each: usize,
    root: c_int,
    fills_root: c_int,
) {
    among(caller, team, |team| {
        let (length, root) = (length_of(count, each)?, root as usize);
        // In place, the root's buffer is only read.
        let dest = if root == team.rank() && fills_root == 0 { source } else { dest };
        // SAFETY: the program vouches for both until this returns.
        unsafe { team.start_broadcast_raw(root, source, dest, length) }?.wait()?;
        let is_root = root == team.rank();
        note_buffers(
            (source, if is_root { length } else { 0 }),
            (dest, if is_root && dest == source { 0 } else { length }),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_collect(
    caller: Caller,
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    each: usize,
) {
    among(caller, team, |team| {
        // SAFETY: the program vouches for the source, and gives room for what all members send.
        unsafe {
            let (all, _) = team.all_gather_varying(array(source, length_of(count, each)?))?;
            array_mut(dest, all.len()).copy_from_slice(&all);
            note_buffers((source, count * each), (dest, all.len()))
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_fcollect(
    caller: Caller,
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    each: usize,
) {
    among(caller, team, |team| {
        let length = length_of(count, each)?;
        // SAFETY: the program vouches for both until this returns.
        unsafe { team.start_gather_raw(None, source, dest, length) }?.wait()?;
        note_buffers((source, length), (dest, length * team.size()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_alltoall(
    caller: Caller,
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    each: usize,
) {
    among(caller, team, |team| {
        let length = length_of(count, each)?;
        // SAFETY: the program vouches for both until this returns.
        unsafe { team.start_scatter_raw(None, source, dest, length) }?.wait()?;
        note_buffers((source, length * team.size()), (dest, length * team.size()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_alltoalls(
    caller: Caller,
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    each: usize,
) {
    among(caller, team, |team| {
        let all = length_of(length_of(count, each)?, team.size())? / each;
        let [to, from] = [dest_stride, source_stride].map(|stride| Strided::new(stride, each, each, all.max(1)));
        let (to, from) = (to?.stride, from?.stride);
        require_memory(dest, all);
        require_memory(source, all);
        // SAFETY: the program vouches for so many elements, so far apart.
        let sent: Vec<u8> =
            (0..all as isize).flat_map(|index| unsafe { array(source.offset(index * from), each) }).copied().collect();
        let mut received = vec![0; sent.len()];
        team.all_to_all(&sent, &mut received)?;
        for (index, element) in (0..).zip(received.chunks(each)) {
            // SAFETY: as above.
            unsafe { array_mut(dest.offset(index * to), each) }.copy_from_slice(element);
            note_buffers((source.wrapping_offset(index * from), each), (dest.wrapping_offset(index * to), each))?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_reduce(
    caller: Caller,
    team: Handle,
    scope: Scope,
    operation: Operation,
    kind: Type,
    operator: Option<Operator>,
    dest: *mut u8,
    source: *const u8,
    count: usize,
) {
    among(caller, team, |team| {
        let length = length_of(count, kind.bytes as usize)?;
        // SAFETY: the typed library's operators touch only their elements, and the program vouches for both buffers.
        unsafe {
            let reduction = match operator {
                Some(combine) => Reduction::from_raw(kind.bytes as usize, move |left, right, count| {
                    combine(operation, left, right, count)
                }),
                None => built_in(kind, operation),
            };
            match scope {
                Scope::Total => team.start_reduce_raw(None, source, dest, count, reduction),
                Scope::Inclusive => team.start_scan_raw(source, dest, count, reduction),
                Scope::Exclusive => team.start_exclusive_scan_raw(source, dest, count, reduction),
            }?
            .wait()?;
            if scope == Scope::Exclusive && team.rank() == 0 {
                array_mut(dest, length).fill(0);
            }
        }
        note_buffers((source, length), (dest, length))
    })
}

fn built_in(kind: Type, operation: Operation) -> Reduction {
    macro_rules! on {
        ($element:ty $(, $bitwise:ident)*) => {
            match operation {
                Operation::Add => Reduction::new::<$element>(ops::Sum),
                Operation::Multiply => Reduction::new::<$element>(ops::Product),
                Operation::Least => Reduction::new::<$element>(ops::Min),
                Operation::Greatest => Reduction::new::<$element>(ops::Max),
                $(Operation::$bitwise => Reduction::new::<$element>(ops::$bitwise),)*
                _ => unreachable!("the table of calls has no such reduction"),
            }
        };
    }
    match (kind.class, kind.bytes) {
        (Class::Floating, 4) => on!(f32),
        (Class::Floating, _) => on!(f64),
        (Class::Signed, 1) => on!(i8, And, Or, Xor),
        (Class::Signed, 2) => on!(i16, And, Or, Xor),
        (Class::Signed, 4) => on!(i32, And, Or, Xor),
        (Class::Signed, _) => on!(i64, And, Or, Xor),
        (Class::Unsigned, 1) => on!(u8, And, Or, Xor),
        (Class::Unsigned, 2) => on!(u16, And, Or, Xor),
        (Class::Unsigned, 4) => on!(u32, And, Or, Xor),
        (Class::Unsigned, _) => on!(u64, And, Or, Xor),
    }
}
