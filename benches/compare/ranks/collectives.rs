//! The mean nanoseconds of small collectives. Where one takes microseconds, `farside bench` gives the median of single
//! ones, which leaves out the slow ones that the peers' figures include.

use std::time::Instant;

use farside::ops::Sum;
use farside::{Job, Result};

use super::timing::{budget, mean_nanoseconds};

pub fn barrier(job: &Job) -> Result<f64> {
    mean_nanoseconds(job, |count| (0..count).try_for_each(|_| job.barrier()))
}

pub fn all_reduce(job: &Job) -> Result<f64> {
    let (world, rank) = (job.world(), job.rank() as u64);
    let add = |turn: u64| world.all_reduce_one(turn + rank, Sum).map(|sum| assert_eq!(sum, 2 * turn + 1));
    mean_nanoseconds(job, |count| (0..count).try_for_each(add).and_then(|()| job.barrier()))
}

/// Over five times the usual time, which spans many of the scheduler's time slices. The sum tells all when to stop.
pub fn all_reduce_for_long(job: &Job) -> Result<f64> {
    job.barrier()?;
    let (world, start, mut count) = (job.world(), Instant::now(), 1.0);
    while world.all_reduce_one(u64::from(start.elapsed().as_secs_f64() > 5.0 * budget()), Sum)? == 0 {
        count += 1.0;
    }
    Ok(start.elapsed().as_nanos() as f64 / count)
}
