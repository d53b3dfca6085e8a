//! Small pieces in bulk: atomic updates, RandomAccess and strided puts. `common/mpi.c` does the same work in the same
//! batches. Each returns rank 0's figure, and checks the target's memory.

use std::time::Instant;

use farside::{AtomicOp, Dimension, Job, Layout, Pattern, Result};

use crate::common::{SECONDS, Samples};

/// The updates that may be in flight, as HPC Challenge's RandomAccess allows.
const BATCH: usize = 1024;
/// The words on each rank.
const WORDS: usize = 1 << 20;
const GUPS_BATCHES: u64 = 512;

/// RandomAccess's generator.
fn next(random: &mut u64) -> u64 {
    *random = (*random << 1) ^ if (*random as i64) < 0 { 7 } else { 0 };
    *random
}

fn seed(rank: usize) -> u64 {
    0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(rank as u64 + 1)
}

/// The median seconds of a call, after a fifth of the time as warm-up, and the number of calls.
fn median_seconds(mut operate: impl FnMut() -> Result<()>) -> Result<(f64, u64)> {
    let budget: f64 = SECONDS.parse().expect("it is a number");
    let (start, mut samples, mut calls) = (Instant::now(), Samples::default(), 0);
    while samples.0.len() < 5 || start.elapsed().as_secs_f64() < budget {
        let before = Instant::now();
        operate()?;
        if calls > 0 && (before - start).as_secs_f64() > 0.2 * budget {
            samples.0.push(before.elapsed().as_secs_f64());
        }
        calls += 1;
    }
    Ok((samples.median(), calls))
}

/// Non-fetching additions a second, from rank 0 to scattered words of rank 1.
pub fn atomic_updates(job: &Job) -> Result<f64> {
    let (table, atomics) = (job.alloc::<u64>(WORDS)?, job.atomics::<u64>());
    job.put(table.on(job.rank()), &vec![0; WORDS])?;
    job.barrier()?;
    let (remote, mut random, mut rate) = (table.on(1), seed(0), 0.0);
    if job.rank() == 0 {
        let (seconds, calls) = median_seconds(|| {
            for _ in 0..BATCH {
                atomics.start_update(AtomicOp::Add, remote.at(next(&mut random) as usize % WORDS), 1)?;
            }
            job.flush()
        })?;
        let mut words = vec![0; WORDS];
        job.get(remote, &mut words)?;
        assert_eq!(words.iter().sum::<u64>(), calls * BATCH as u64);
        rate = BATCH as f64 / seconds;
    }
    job.barrier().map(|()| rate)
}

/// Updates a second by all ranks to a table that they share. A second pass undoes the first, which is the warm-up.
pub fn gups(job: &Job) -> Result<f64> {
    let (length, atomics) = (WORDS * job.size(), job.atomics::<u64>());
    let table = job.alloc_array::<u64>(length, Layout::Block)?;
    let pass = || {
        let (mut random, mut batch) = (seed(job.rank()), [(0, 0); BATCH]);
        job.barrier()?;
        let start = Instant::now();
        for _ in 0..GUPS_BATCHES {
            batch.fill_with(|| (next(&mut random) as usize & (length - 1), random));
            table.update(atomics, AtomicOp::Xor, &batch)?;
        }
        job.barrier().map(|()| start.elapsed().as_secs_f64())
    };
    pass()?;
    assert!(table.local().iter().any(|word| word != 0));
    let seconds = pass()?;
    assert!(table.local().iter().all(|word| word == 0));
    Ok((job.size() * BATCH) as f64 * GUPS_BATCHES as f64 / seconds)
}

/// Bytes a second in puts of 1 MiB, whose 8-byte elements lie `stride` elements apart at both ends.
pub fn strided_put(job: &Job, stride: usize) -> Result<f64> {
    const COUNT: usize = (1 << 20) / 8;
    const PUTS: usize = 4;
    let (remote, mut bandwidth) = (job.alloc::<u64>(COUNT * stride)?.on(1), 0.0);
    if job.rank() == 0 {
        let mut local: Vec<u64> = vec![0; remote.len()];
        job.put(remote, &local)?;
        local.iter_mut().zip(1..).for_each(|(word, value)| *word = value);
        let shape = [Dimension { count: COUNT, local_stride: stride as isize, remote_stride: stride as isize }];
        let (seconds, _) = median_seconds(|| {
            (0..PUTS).try_for_each(|_| job.start_put_pattern(remote, &local, Pattern::Strided(&shape)).map(drop))?;
            job.flush()
        })?;
        job.get(remote, &mut local)?;
        assert!(local.iter().enumerate().all(|(at, &word)| word == if at % stride == 0 { at as u64 + 1 } else { 0 }));
        bandwidth = (PUTS * COUNT * 8) as f64 / seconds;
    }
    job.barrier().map(|()| bandwidth)
}
