//! One rank of the soak: rounds of traffic from several threads, the audit after each, and the report.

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

pub fn run(seconds: u64, threads: usize, seed: u64) -> ExitCode {
    // Unwinding would wait for the other threads, which may be waiting for this one.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1)
    }));
    let job = farside::init().unwrap_or_else(fail);
    let is_flat = soak(&job, seconds as f64, threads, seed).unwrap_or_else(fail);
    job.finalize().unwrap_or_else(fail);
    if is_flat { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn fail<T>(error: Error) -> T {
    eprintln!("{}", error.diagnosis());
    process::exit(1)
}

/// Returns whether every rank's gauges stayed flat.
fn soak(job: &Job, seconds: f64, threads: usize, seed: u64) -> Result<bool> {
    let commons = Commons::new(job, threads)?;
    let mut seeds = Rng::with_seed(seed);
    let mut collectives = Collectives::new(job, seeds.fork())?;
    let lane_seeds: Vec<u64> = (0..threads * job.size()).map(|_| seeds.u64(..)).collect();
    let ids = threads * job.rank()..threads * (job.rank() + 1);
    let mut lanes: Vec<_> = ids.map(|id| Lane::new(&commons, id, lane_seeds[id])).collect();
    touch_all_memory(job, &lanes)?;

    let (start, mut history, mut rounds) = (Instant::now(), History::new(), 0u64);
    while !history.is_complete() {
        let (first, others) = lanes.split_first_mut().expect("there is a thread");
        // The threads are new each time, so that whatever a thread leaves behind adds up.
        thread::scope(|scope| {
            let steps = |lane: &mut Lane<'_>| (0..STEPS).try_for_each(|_| lane.step()).unwrap_or_else(fail);
            let others: Vec<_> = others.iter_mut().map(|lane| scope.spawn(move || steps(lane))).collect();
            for step in 0..STEPS {
                first.step().unwrap_or_else(fail);
                if step % 16 == 0 {
                    collectives.step().unwrap_or_else(fail);
                }
            }
            others.into_iter().for_each(|other| other.join().expect("a panic ends the process"));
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
        let (ranks, elapsed) = (job.size(), start.elapsed().as_secs());
        let mut paths = vec![job.path_to(1 % ranks)?.to_string(), job.path_to(ranks - 1)?.to_string()];
        paths.dedup();
        let path = paths.join("+");
        let (operations, gigabytes, steps) = (totals[0], totals[1] as f64 / 1e9, collectives.steps);
        println!(
            "{path}: {ranks} ranks of {threads} threads, seed {seed}, {elapsed} s, {rounds} rounds: {operations} one-sided operations \
             ({gigabytes:.1} GB) and {steps} collective steps, all with the right data\n{table}"
        );
    }
    // A rank that failed sooner would have the launcher end rank 0 before it has printed.
    job.barrier()?;
    Ok(is_flat)
}

/// Pages become resident when they are first used, which would look like growth.
fn touch_all_memory(job: &Job, lanes: &[Lane<'_>]) -> Result<()> {
    let zeroes = vec![0u8; 1 << 20];
    // A read of a neighbour's segment also maps the pages around it, which other ranks' threads use.
    for rank in (0..job.size()).filter(|&rank| job.path_to(rank) == Ok(farside::Path::Smp)) {
        let whole = job.segment::<u8>(farside::Segment::FIRST, rank)?;
        (0..whole.len()).step_by(4096).try_for_each(|page| job.load(whole.at(page)).map(drop))?;
    }
    let blocks: Vec<_> = std::iter::from_fn(|| job.alloc::<u8>(zeroes.len()).ok()).collect();
    for block in blocks {
        (0..job.size()).try_for_each(|rank| job.put(block.on(rank), &zeroes))?;
        job.free(block)?;
    }
    lanes.iter().try_for_each(Lane::write_model)?;
    job.barrier()
}
