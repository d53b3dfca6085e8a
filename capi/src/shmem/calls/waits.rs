//! Waiting for this PE's own words to meet a condition, and testing whether they do.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use crate::base::abi::{array, array_mut, require_memory};
use crate::base::check::checker;
use crate::base::error::{Result, fault};
use crate::shmem::objects::abi::{Caller, Class, Type, length_of};
use crate::shmem::objects::runtime::{Runtime, runtime};

/// `enum farside_shmem_wanted`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "the typed library makes these")]
enum Wanted {
    All,
    Any,
    Some,
}

/// Which orders of a word and a value meet one of `SHMEM_CMP_*`.
fn condition(comparison: c_int) -> Result<fn(Ordering) -> bool> {
    let all = [Ordering::is_eq, Ordering::is_ne, Ordering::is_gt, Ordering::is_ge, Ordering::is_lt, Ordering::is_le];
    let found = all.get((comparison as usize).wrapping_sub(1)).copied();
    found.ok_or_else(|| fault!(BadArgument, "{comparison} is not one of SHMEM_CMP_*"))
}

/// # Safety
/// `integers` is aligned, and has an element of that type at `index`.
#[inline(always)]
unsafe fn load(kind: Type, integers: *mut u8, index: usize) -> i128 {
    // SAFETY: the caller's promise.
    let bits = unsafe {
        match kind.bytes {
            2 => AtomicU16::from_ptr(integers.cast::<u16>().add(index)).load(Acquire).into(),
            4 => AtomicU32::from_ptr(integers.cast::<u32>().add(index)).load(Acquire).into(),
            _ => AtomicU64::from_ptr(integers.cast::<u64>().add(index)).load(Acquire),
        }
    };
    let spare = 128 - 8 * kind.bytes;
    if kind.class == Class::Signed { i128::from(bits) << spare >> spare } else { bits.into() }
}

/// Calls `look` until it gives something or, unless it `waits`, once more after polling.
#[inline(always)]
fn watch<T>(runtime: &Runtime, waits: bool, mut look: impl FnMut() -> Option<T>) -> Result<Option<T>> {
    if let Some(found) = look() {
        return Ok(Some(found));
    }
    if !waits {
        runtime.job.raw().poll_politely()?;
        return Ok(look());
    }
    let mut waiter = runtime.job.raw().waiter()?;
    loop {
        waiter.step()?;
        if let Some(found) = look() {
            return Ok(Some(found));
        }
    }
}

/// `step` is 1 if each word has a value of its own, and 0 if there is one for all.
#[unsafe(no_mangle)]
unsafe extern "C" fn farside_shmem_look(
    caller: Caller,
    waits: c_int,
    wanted: Wanted,
    kind: Type,
    words: *mut u8,
    count: usize,
    indices: *mut usize,
    status: *const c_int,
    comparison: c_int,
    values: *mut u8,
    step: usize,
) -> usize {
    thread_local! {
        static TURN: Cell<usize> = const { Cell::new(0) };
    }
    caller.runs(|| {
        let (runtime, condition, waits) = (runtime()?, condition(comparison)?, waits != 0);
        if count > 0 {
            runtime.memory.locate(words.addr(), length_of(count, kind.bytes as usize)?, runtime.job.rank())?;
            if !words.addr().is_multiple_of(kind.bytes as usize) {
                return Err(fault!(Misaligned, "the word at {words:p} is not aligned to {} bytes", kind.bytes));
            }
        }
        require_memory(values, count);
        // SAFETY: the program gives so many, or none.
        let status = unsafe { array(status, if status.is_null() { 0 } else { count }) };
        let is_included = |index: &usize| status.get(*index).is_none_or(|&excluded| excluded == 0);
        // SAFETY: the words have been checked, and the program vouches for the values.
        let is_met =
            |index: &usize| condition(unsafe { load(kind, words, *index).cmp(&load(kind, values, index * step)) });
        let included = || (0..count).filter(is_included);
        let waits = waits && included().next().is_some();
        // What the race checker is told of each word that has met the condition.
        let observe =
            |index: usize| checker().map_or(Ok(()), |it| it.observe(words.wrapping_add(index * kind.bytes as usize)));
        Ok(match wanted {
            // A word need only meet the condition once.
            Wanted::All => {
                let mut rest = included().peekable();
                let are_all_met = || {
                    while rest.next_if(is_met).is_some() {}
                    rest.peek().is_none().then_some(1)
                };
                let answer = watch(runtime, waits, are_all_met)?;
                included().filter(|_| answer.is_some()).try_for_each(observe)?;
                answer.unwrap_or(0)
            }
            // Each call starts at another word, so that repeated calls return every one that meets the condition.
            Wanted::Any => {
                let first = (TURN.replace(TURN.get() + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % count.max(1);
                let found = watch(runtime, waits, || (first..count).chain(0..first).filter(is_included).find(is_met))?;
                found.into_iter().try_for_each(observe)?;
                found.unwrap_or(usize::MAX)
            }
            Wanted::Some => {
                // SAFETY: the program gives room for so many.
                let indices = unsafe { array_mut(indices, count) };
                let mut list =
                    || Some(included().filter(is_met).zip(&mut *indices).map(|(index, place)| *place = index).count());
                let found = watch(runtime, waits, || list().filter(|&found| found > 0))?.unwrap_or(0);
                indices[..found].iter().copied().try_for_each(observe)?;
                found
            }
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_signal_fetch(caller: Caller, word: usize) -> u64 {
    caller.runs(|| {
        let Runtime { job, memory, .. } = runtime()?;
        job.raw().poll_politely()?;
        Ok(job.atomics().load(memory.word(word, job.rank())?)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_signal_wait(caller: Caller, word: usize, comparison: c_int, value: u64) -> u64 {
    caller.runs(|| {
        let (Runtime { job, memory, .. }, condition) = (runtime()?, condition(comparison)?);
        Ok(job.wait_for_word(memory.word(word, job.rank())?, |seen: u64| condition(seen.cmp(&value)))?)
    })
}
