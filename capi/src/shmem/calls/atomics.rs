//! The atomics that the headers do not do inline. All use the CPU's, so that they are atomic with those that are.

use std::ffi::c_int;

use farside::{Atomic, AtomicOp};

use super::transfers::towards;
use crate::base::abi::require_memory;
use crate::base::error::Result;
use crate::shmem::objects::abi::{Caller, Class, Operation, Type};
use crate::shmem::objects::context::Handle;
use crate::shmem::objects::runtime::Runtime;

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_atomic(
    caller: Caller,
    context: Handle,
    operation: Operation,
    word: usize,
    kind: Type,
    operand: *const u8,
    expected: *const u8,
    old: *mut u8,
    waits: c_int,
    pe: c_int,
) {
    let op = match operation {
        Operation::Load => AtomicOp::Load,
        Operation::Store => AtomicOp::Store,
        Operation::Swap => AtomicOp::Swap,
        Operation::CompareSwap => AtomicOp::CompareSwap,
        Operation::Add => AtomicOp::Add,
        Operation::Multiply => AtomicOp::Multiply,
        Operation::Least => AtomicOp::Min,
        Operation::Greatest => AtomicOp::Max,
        Operation::And => AtomicOp::And,
        Operation::Or => AtomicOp::Or,
        Operation::Xor => AtomicOp::Xor,
    };
    towards(caller, context, pe, |runtime, rank| {
        require_memory(old, matches!(op, AtomicOp::Load | AtomicOp::Swap | AtomicOp::CompareSwap).into());
        // SAFETY: the typed library gives two values of this size, and the program vouches for `old` until it is there.
        unsafe {
            let (word, operands, waits) = ((word, rank), [operand, expected], waits != 0);
            match (kind.class, kind.bytes) {
                (Class::Floating, 4) => perform::<f32>(runtime, op, word, operands, old.cast(), waits),
                (Class::Floating, _) => perform::<f64>(runtime, op, word, operands, old.cast(), waits),
                (_, 4) => perform::<u32>(runtime, op, word, operands, old.cast(), waits),
                _ => perform::<u64>(runtime, op, word, operands, old.cast(), waits),
            }
        }
    })
}

/// # Safety
/// Both `operands` are readable as a `T`. `old` is writable until the operation is complete, or null if nothing `waits`.
#[inline(always)]
unsafe fn perform<T: Atomic>(
    Runtime { job, memory, .. }: &Runtime,
    op: AtomicOp,
    (address, rank): (usize, usize),
    operands: [*const u8; 2],
    old: *mut T,
    waits: bool,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let [operand, expected] = operands.map(|value| unsafe { value.cast::<T>().read() });
    let (atomics, word) = (job.atomics::<T>(), memory.word(address, rank)?);
    let fetched = match op {
        AtomicOp::Load if waits => atomics.load(word),
        AtomicOp::Swap if waits => atomics.swap(word, operand),
        AtomicOp::CompareSwap if waits => atomics.compare_swap(word, expected, operand),
        AtomicOp::Add if waits => atomics.fetch_add(word, operand),
        AtomicOp::And if waits => atomics.fetch_and(word, operand),
        AtomicOp::Or if waits => atomics.fetch_or(word, operand),
        AtomicOp::Xor if waits => atomics.fetch_xor(word, operand),
        // SAFETY: the caller's promise.
        _ => return Ok(unsafe { atomics.start_raw(op, word, operand, expected, old) }.map(drop)?),
    }?;
    // SAFETY: as above.
    unsafe { old.write(fetched) };
    Ok(())
}
