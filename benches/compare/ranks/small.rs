//! Loops of 8-byte operations, which match those of `c/small.h`.

use std::hint::black_box;

use farside::{GlobalPtr, GlobalSlice, Job, Resolved, Result};

use super::timing::median_seconds;

pub const WORDS: usize = (1 << 20) / 8;

/// Non-blocking puts a second, to the addresses that the C program uses.
pub fn put_rate(job: &Job) -> Result<f64> {
    // The loop counts down afresh in each call, so only a whole lap touches as much memory as the C program does.
    const PUTS: u64 = WORDS as u64;
    let (words, mut rate) = (job.alloc::<u64>(WORDS)?.on(1), 0.0);
    if job.rank() == 0 {
        rate = PUTS as f64 / median_seconds(|| start_put(job, words, PUTS).and_then(|_| job.flush()))?.0;
        for turn in 1..=PUTS {
            assert_eq!(job.load(words.at(scattered(turn)))?, turn);
        }
    }
    job.barrier().map(|()| rate)
}

/// Nanoseconds for a blocking put whose length the compiler knows, as it does in the C program.
pub fn put_word(job: &Job) -> Result<f64> {
    const PUTS: u64 = 4096;
    let (word, mut seconds) = (job.alloc::<u64>(1)?.on(1).at(0), 0.0);
    if job.rank() == 0 {
        seconds = median_seconds(|| put(job, word, PUTS).map(drop))?.0;
        assert_eq!(job.load(word)?, 1);
    }
    job.barrier().map(|()| 1e9 * seconds / PUTS as f64)
}

/// The same through a handle that was resolved beforehand. Each turn reads the handle from memory, and hides the index.
pub fn put_resolved(job: &Job) -> Result<f64> {
    #[inline(never)]
    fn put(words: &mut Resolved<'_, u64>, count: u64) -> Result<()> {
        let words = black_box(words);
        (1..count + 1).try_for_each(|turn| words.store(hidden(0) as usize, turn))
    }
    const PUTS: u64 = 10_000;
    let (mut words, mut seconds) = (job.resolve(job.alloc::<u64>(1)?.on(1))?, 0.0);
    if job.rank() == 0 {
        seconds = median_seconds(|| put(&mut words, PUTS))?.0;
        assert_eq!(words.load(0)?, PUTS);
    }
    job.barrier().map(|()| 1e9 * seconds / PUTS as f64)
}

/// An odd stride visits every word, and never two neighbours in a row.
fn scattered(turn: u64) -> usize {
    turn as usize * 4099 % WORDS
}

/// Loops that count their turns down to 1, and add up what the turns give. Each turn reads the job and the place afresh
/// from memory, so the compiler can lift nothing out.
///
/// The body is pasted in: a closure's arguments would go through the stack, and be counted.
macro_rules! loops {
    ($($name:ident: $type:ty = |$job:ident, $place:ident, $turn:pat_param| $operation:expr;)*) => {$(
        #[inline(never)]
        pub fn $name(job: &Job, place: $type, mut turn: u64) -> Result<u64> {
            let mut operands = (job, place);
            let (operands, mut sum) = (black_box(&mut operands), 0u64);
            while turn > 0 {
                let (($job, $place), $turn) = (*operands, turn);
                let outcome: Result<u64> = $operation;
                sum = sum.wrapping_add(outcome?);
                // A count that the compiler cannot follow keeps it from unrolling one loop and not another.
                turn = hidden(turn) - 1;
            }
            Ok(sum)
        }
    )*};
}

loops! {
    put: GlobalPtr<u64> = |job, word, turn| job.put(word, &[turn]).map(|()| 0);
    get: GlobalPtr<u64> = |job, word, _| {
        let mut values = [0];
        job.get(word, &mut values).map(|()| values[0])
    };
    store: GlobalPtr<u64> = |job, word, turn| job.store(word, turn).map(|()| 0);
    load: GlobalPtr<u64> = |job, word, _| job.load(word);
    fetch_add: GlobalPtr<u64> = |job, word, _| job.atomics().fetch_add(word, 1);
    start_put: GlobalSlice<u64> = |job, words, turn| {
        job.start_put(words.at(scattered(turn)), &[turn]).map(|_| 0)
    };
    put_slice: GlobalSlice<u64> = |job, slice, turn| job.put(slice, &[turn]).map(|()| 0);
    get_slice: GlobalSlice<u64> = |job, slice, _| {
        let mut values = [0];
        job.get(slice, &mut values).map(|()| values[0])
    };
    slice_loop: GlobalSlice<u64> = |job, slice, _| {
        _ = [(&raw const *job) as u64, slice.rank() as u64, slice.offset(), slice.len() as u64].map(hidden);
        Ok(0)
    };
}

/// Puts `value` in a register, and makes the compiler forget it and all memory. Unlike `black_box`, it costs nothing.
#[inline(always)]
fn hidden(mut value: u64) -> u64 {
    // SAFETY: the assembly is empty.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) value, options(nostack, preserves_flags)) };
    value
}
