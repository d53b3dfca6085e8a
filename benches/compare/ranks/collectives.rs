//! The mean nanoseconds of small collectives. Where one takes microseconds, `farside bench` gives the median of single
//! ones, which leaves out the slow ones that the peers' figures include.

use farside::ops::Sum;
use farside::{Job, Result};

use super::timing::mean_nanoseconds;

pub fn barrier(job: &Job) -> Result<f64> {
    mean_nanoseconds(job, |count| (0..count).try_for_each(|_| job.barrier()))
}

pub fn all_reduce(job: &Job) -> Result<f64> {
    let (world, rank) = (job.world(), job.rank() as u64);
    let add = |turn: u64| world.all_reduce_one(turn + rank, Sum).map(|sum| assert_eq!(sum, 2 * turn + 1));
    mean_nanoseconds(job, |count| (0..count).try_for_each(add).and_then(|()| job.barrier()))
}
