//! Small pieces from rank 0 to rank 1, in ways that `farside bench` does not measure. Each checks the target's memory.

use std::time::Instant;

use farside::{AtomicOp, Dimension, Job, Pattern, Result};

use super::gups::{BATCH, WORDS, next, seed};
use super::timing::median_seconds;

/// The mean time of a blocking 8-byte put. A median would hide the puts that met a loss.
pub fn mean_put(job: &Job) -> Result<f64> {
    const PUTS: u64 = 20_000;
    let word = job.alloc::<u64>(1)?.on(1).at(0);
    let mut start = Instant::now();
    if job.rank() == 0 {
        (0..PUTS / 10).try_for_each(|_| job.store(word, 0))?;
        start = Instant::now();
        (1..=PUTS).try_for_each(|value| job.store(word, value))?;
    }
    let mean = start.elapsed().as_nanos() as f64 / PUTS as f64;
    job.barrier()?;
    assert_eq!(job.load(word)?, PUTS);
    Ok(mean)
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
