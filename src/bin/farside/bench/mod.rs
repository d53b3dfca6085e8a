//! `farside bench`: microbenchmarks of each operation, and the tests that accept a fabric.
//!
//! Started alone, the command launches copies of itself as ranks. Each rank walks the same list of points, a benchmark
//! at one size each. Rank 0 holds the clock, and reports or relays the results to the command that started it.

mod arguments;
mod atomics;
mod barrier;
mod catalog;
pub mod child;
mod collectives;
pub mod fabric;
mod messages;
mod pattern;
mod plot;
mod report;
mod rig;
mod threads;
mod timing;
mod transfers;
mod units;

use std::io;
use std::process::ExitCode;

use farside::tools::{Origin, Settings, system};
use farside::{Builder, Error, ErrorCode, Job, Result};

use crate::console;
use crate::run::Plan;
pub use arguments::Arguments;
use catalog::Benchmark;
use fabric::Coordinator;
use messages::Messages;
pub use report::Event;
use report::{Point, Report};
use rig::{Outcome, Rig, Stop};

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    if arguments.launch_plan {
        return child::launch_plan();
    }
    if !arguments.relay && !farside::is_launched() {
        return launch(&arguments);
    }
    let settings = Settings::load(&[]);
    let is_given =
        |name: &str| settings.list().any(|(about, _, origin)| about.name == name && origin != Origin::Default);
    let mut builder = Builder::new();
    if let Some(conduit) = &arguments.conduit {
        builder = builder.set("FARSIDE_CONDUIT", conduit);
        if matches!(conduit.as_str(), "udp" | "ibv") && !is_given("FARSIDE_SHARED_MEMORY") {
            builder = builder.set("FARSIDE_SHARED_MEMORY", "off");
        }
    }
    if !is_given("FARSIDE_SEGMENT_SIZE") {
        builder = builder.set("FARSIDE_SEGMENT_SIZE", Rig::segment_size(arguments.span()));
    }
    // A job that fails to start has printed why, once for all its ranks.
    let Ok(job) = builder.init() else { return Ok(ExitCode::FAILURE) };
    let status = match take_part(&job, &arguments) {
        Ok(()) | Err(Stop::Agreed(None)) => ExitCode::SUCCESS,
        Err(Stop::Agreed(Some(error))) => console::fail(&error),
        Err(Stop::Failed(error)) if error.code() == ErrorCode::PeerLost => return Ok(ExitCode::FAILURE),
        Err(Stop::Failed(error)) => return Err(error),
    };
    job.finalize()?;
    Ok(status)
}

/// Starts the ranks, and reports what they relay.
fn launch(arguments: &Arguments) -> Result<ExitCode> {
    arguments.check()?;
    arguments.plot.as_deref().map_or(Ok(()), plot::check_writable)?;
    let mut plan = Plan::of_farside(arguments.placement()?);
    plan.arguments = ["bench".into(), "--relay".into()].into_iter().chain(std::env::args_os().skip(2)).collect();
    let (mut report, mut printed) = (Report::new(arguments.format), Ok(()));
    let ending = child::run(&plan, None, |line| {
        match Event::parse(line) {
            Some(Event::Survey(mut survey)) if survey.spans_hosts => {
                survey.name_after(&plan.placement);
                printed = report.handle(Event::Survey(survey));
            }
            Some(event) => printed = report.handle(event),
            None => console::say(line),
        }
        printed.is_ok()
    })?;
    match printed {
        Err(cause) => unprinted(cause, arguments).map_or(Ok(ExitCode::SUCCESS), Err),
        Ok(()) if ending.status != 0 => Ok(ending.status.into()),
        Ok(()) => report.finish(arguments.plot.as_deref()).map(|()| ExitCode::SUCCESS),
    }
}

/// A reader that has seen enough is no error, unless it cuts short a run whose status is a verdict.
fn unprinted(cause: io::Error, arguments: &Arguments) -> Option<Error> {
    let is_harmless = cause.kind() == io::ErrorKind::BrokenPipe && !arguments.fabric.has_threshold();
    (!is_harmless).then(|| system("write to standard output", cause))
}

fn take_part(job: &Job, arguments: &Arguments) -> Outcome<()> {
    let is_first = job.rank() == 0;
    // Every rank meets these errors alike.
    let once = |error| Stop::Agreed(is_first.then_some(error));
    let collective = |error: Error| match error.code() {
        ErrorCode::SegmentFull | ErrorCode::CollectiveMismatch => once(error),
        _ => Stop::Failed(error),
    };
    arguments.check_job(job.size()).map_err(once)?;
    let mut rig = Rig::new(job, arguments.span(), arguments.seconds, arguments.threads).map_err(collective)?;
    let coordinator = Coordinator::new(job).map_err(collective)?;
    let points = arguments.points(coordinator.spans_hosts);
    let replies = points.iter().filter(|(benchmark, _)| *benchmark == Benchmark::AmLatency);
    let messages = Messages::register(&rig, replies.map(|&(_, bytes)| bytes).max().unwrap_or(0))?;
    let mut report = (is_first && !arguments.relay).then(|| Report::new(arguments.format));
    let plot = arguments.plot.as_deref().filter(|_| report.is_some());
    rig.agree(plot.map_or(Ok(()), plot::check_writable))?;

    let mut tell = |event: Event| match &mut report {
        Some(report) => report.handle(event),
        None if is_first => event.relay(),
        None => Ok(()),
    };
    // If progress cannot be written, neither can the next result.
    let _ = tell(Event::Planned(points.len(), points.iter().any(|(benchmark, _)| benchmark.is_fabric())));
    for (benchmark, bytes) in points {
        let result = if benchmark.is_fabric() {
            let progress = |done: usize, rounds| {
                let _ = tell(Event::doing(benchmark, bytes, &format!(", round {} of {rounds}", done + 1)));
            };
            fabric::survey(&rig, &coordinator, (benchmark, bytes), &arguments.fabric, progress)?.map(Event::Survey)
        } else {
            let _ = tell(Event::doing(benchmark, bytes, ""));
            let timings = measure(&mut rig, &messages, benchmark, bytes)?.filter(|_| is_first);
            let point =
                |timings| Ok(Point::new(benchmark, bytes, rig.path(benchmark)?, (job.size(), rig.threads), &timings));
            timings.map(point).transpose().map_err(Stop::Failed)?.map(Event::Point)
        };
        match result.map_or(Ok(()), &mut tell) {
            Ok(()) => rig.agree(Ok(())),
            Err(cause) => rig.stop(unprinted(cause, arguments)),
        }?;
    }
    rig.agree(report.map_or(Ok(()), |report| report.finish(plot)))
}

fn measure(rig: &mut Rig<'_>, messages: &Messages, benchmark: Benchmark, bytes: usize) -> rig::Measured {
    match benchmark {
        Benchmark::PutLatency => transfers::put_latency(rig, bytes),
        Benchmark::GetLatency => transfers::get_latency(rig, bytes),
        Benchmark::PutRate => transfers::put_rate(rig, bytes),
        Benchmark::GetRate => transfers::get_rate(rig, bytes),
        Benchmark::PutBandwidth => transfers::put_bandwidth(rig, bytes),
        Benchmark::GetBandwidth => transfers::get_bandwidth(rig, bytes),
        Benchmark::PutBibandwidth => transfers::put_bibandwidth(rig, bytes),
        Benchmark::AmLatency => messages.latency(rig, bytes),
        Benchmark::AmRate => messages.rate(rig, bytes),
        Benchmark::Barrier => barrier::latency(rig),
        Benchmark::FetchAdd => atomics::fetch_add(rig),
        Benchmark::Allreduce => collectives::all_reduce(rig, bytes),
        Benchmark::Broadcast => collectives::broadcast(rig, bytes),
        Benchmark::AllPairs | Benchmark::AllPairsLatency | Benchmark::Bisection | Benchmark::ManyToOne => {
            unreachable!("a fabric test is surveyed")
        }
    }
}
