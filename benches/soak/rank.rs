//! One rank of the soak: rounds of traffic from two threads, the audit after each, and the report.

use std::process::ExitCode;
use std::time::Instant;
use std::{panic, process, thread};

use farside::ops::Sum;
use farside::{Error, Job, Result};
use fastrand::Rng;

use crate::collective::Collectives;
use crate::gauges::{self, History};
use crate::lane::{self, Commons, Lane};

/// The steps that each thread takes in a round.
const STEPS: usize = 64;

pub fn run(seconds: u64, seed: u64) -> ExitCode {
    // Unwinding would wait for the other thread, which may be waiting for this one.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1)
    }));
    let job = farside::init().unwrap_or_else(fail);
    let is_flat = soak(&job, seconds as f64, seed).unwrap_or_else(fail);
    job.finalize().unwrap_or_else(fail);
    if is_flat { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn fail<T>(error: Error) -> T {
    eprintln!("{}", error.diagnosis());
    process::exit(1)
}

/// Returns whether every rank's gauges stayed flat.
fn soak(job: &Job, seconds: f64, seed: u64) -> Result<bool> {
    let commons = Commons::new(job)?;
    let mut seeds = Rng::with_seed(seed);
    let mut collectives = Collectives::new(job, seeds.fork())?;
    let lane_seeds: Vec<u64> = (0..2 * job.size()).map(|_| seeds.u64(..)).collect();
    let mut lanes = [0, 1].map(|thread| 2 * job.rank() + thread).map(|id| Lane::new(&commons, id, lane_seeds[id]));
    touch_all_memory(job, &lanes)?;

    let (start, mut history, mut rounds) = (Instant::now(), History::new(), 0u64);
    while !history.is_complete() {
        let [first, second] = &mut lanes;
        // The thread is new each time, so that whatever a thread leaves behind adds up.
        thread::scope(|scope| {
            let other = scope.spawn(|| (0..STEPS).try_for_each(|_| second.step()).unwrap_or_else(fail));
            for step in 0..STEPS {
                first.step().unwrap_or_else(fail);
                if step % 16 == 0 {
                    collectives.step().unwrap_or_else(fail);
                }
            }
            other.join().expect("a panic ends the process");
        });
        job.quiesce()?;
        lane::audit_counts(&lanes)?;
        rounds += 1;
        if history.is_due(job.world().broadcast_one(0, start.elapsed().as_secs_f64() / seconds)?) {
            lane::audit_regions(&lanes)?;
            history.record();
            job.barrier()?;
        }
    }

    let mut totals = [lanes.iter().map(|lane| lane.operations).sum(), lanes.iter().map(|lane| lane.bytes).sum()];
    job.world().all_reduce_in_place::<u64>(&mut totals, Sum)?;
    let (table, is_flat) = gauges::judge(&job.world().all_gather_one(history.ends())?);
    if job.rank() == 0 {
        let (path, ranks, elapsed) = (job.path_to(job.size() - 1)?, job.size(), start.elapsed().as_secs());
        let (operations, gigabytes, steps) = (totals[0], totals[1] as f64 / 1e9, collectives.steps);
        println!(
            "{path}: {ranks} ranks, seed {seed}, {elapsed} s, {rounds} rounds: {operations} one-sided operations \
             ({gigabytes:.1} GB) and {steps} collective steps, all with the right data\n{table}"
        );
    }
    // A rank that failed sooner would have the launcher end rank 0 before it has printed.
    job.barrier()?;
    Ok(is_flat)
}

/// Pages become resident when they are first used, which would look like growth.
fn touch_all_memory(job: &Job, lanes: &[Lane<'_>; 2]) -> Result<()> {
    let zeroes = vec![0u8; 1 << 20];
    let blocks: Vec<_> = std::iter::from_fn(|| job.alloc::<u8>(zeroes.len()).ok()).collect();
    for block in blocks {
        (0..job.size()).try_for_each(|rank| job.put(block.on(rank), &zeroes))?;
        job.free(block)?;
    }
    lanes.iter().try_for_each(Lane::write_model)?;
    job.barrier()
}
