//! Times work in the two ways that `c/timing.h` does.

use std::time::Instant;

use farside::{Job, Result};

use crate::common::Samples;
use crate::probes::SECONDS;

pub fn budget() -> f64 {
    SECONDS.parse().expect("it is a number")
}

/// The median seconds of a call, after a fifth of the time as warm-up, and the number of calls.
pub fn median_seconds(mut operate: impl FnMut() -> Result<()>) -> Result<(f64, u64)> {
    let (budget, start, mut samples, mut calls) = (budget(), Instant::now(), Samples::default(), 0);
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

/// The mean time of a step that all ranks make together. `run` makes that many steps, and ends with a barrier.
///
/// Runs double until one lasts half of the time for a reading, and that one counts.
pub fn mean_nanoseconds(job: &Job, mut run: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let mut steps = 1;
    loop {
        let start = Instant::now();
        run(steps)?;
        let seconds = job.world().broadcast_one(0, start.elapsed().as_secs_f64())?;
        if steps > 1 && seconds >= budget() / 2.0 {
            return Ok(1e9 * seconds / steps as f64);
        }
        steps *= 2;
    }
}
