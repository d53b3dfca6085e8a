//! `farside bench`: microbenchmarks of put, get, active messages and barriers.
//!
//! Started alone, the command launches copies of itself as ranks. Each rank walks the same list of points, a benchmark
//! at one size each, and rank 0 holds the clock and reports.

mod barrier;
mod catalog;
mod messages;
mod pattern;
mod plot;
mod report;
mod rig;
mod timing;
mod transfers;
mod units;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;
use farside::tools::{self, Origin, Settings};
use farside::{Builder, Error, ErrorCode, Job, Result};

use crate::run;
use catalog::Benchmark;
use messages::Messages;
use report::{Format, Point, Report};
use rig::{Outcome, Rig, Stop};

/// Far beyond any host's memory, and small enough that sums of sizes cannot overflow.
const LARGEST_SIZE: u64 = 1 << 44;

#[derive(clap::Args)]
pub struct Arguments {
    /// The benchmarks to run [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Benchmark>,
    /// The number of ranks; the first and last exchange data, and all meet at barriers [default: 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,
    /// How ranks reach each other; udp and ibv use the network even on one host, unless FARSIDE_SHARED_MEMORY=on
    #[arg(long, value_parser = ["auto", "smp", "udp", "ibv"])]
    conduit: Option<String>,
    /// Bytes per operation, such as 8,64KiB [default: a sweep that suits each benchmark]
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_negative_numbers = true, value_parser = parse_size)]
    sizes: Vec<usize>,
    /// How to print the results
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Also draw the results
    #[arg(long, value_name = "FILE.svg", value_parser = plot::parse_path)]
    plot: Option<PathBuf>,
    /// The time to spend on each size of each benchmark, warm-up included
    #[arg(long, default_value = "0.15", allow_negative_numbers = true, overrides_with = "seconds", value_parser = parse_seconds)]
    seconds: Duration,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let settings = Settings::load(&[]);
    let is_given =
        |name: &str| settings.list().any(|(about, _, origin)| about.name == name && origin != Origin::Default);
    if !is_given("FARSIDE_RANK") {
        return launch(&arguments);
    }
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
        Err(Stop::Agreed(Some(error))) => {
            eprintln!("{}", error.diagnosis());
            ExitCode::FAILURE
        }
        Err(Stop::Failed(error)) if error.code() == ErrorCode::PeerLost => return Ok(ExitCode::FAILURE),
        Err(Stop::Failed(error)) => return Err(error),
    };
    job.finalize()?;
    Ok(status)
}

fn launch(arguments: &Arguments) -> Result<ExitCode> {
    arguments.plot.as_deref().map_or(Ok(()), plot::check_writable)?;
    let program = std::env::current_exe().map_err(|cause| system("find this program", cause))?;
    let mut plan = run::Plan::new(arguments.ranks.unwrap_or(2), program);
    plan.arguments = std::env::args_os().skip(1).collect();
    plan.inherit_output = true;
    run::launch(plan)
}

fn take_part(job: &Job, arguments: &Arguments) -> Outcome<()> {
    let is_first = job.rank() == 0;
    // Every rank meets these two errors alike.
    let once = |error| Stop::Agreed(is_first.then_some(error));
    arguments.check_ranks(job.size()).map_err(once)?;
    let mut rig = Rig::new(job, arguments.span(), arguments.seconds).map_err(|error| match error.code() {
        ErrorCode::SegmentFull | ErrorCode::CollectiveMismatch => once(error),
        _ => Stop::Failed(error),
    })?;
    let points = arguments.points();
    let replies = points.iter().filter(|(benchmark, _)| *benchmark == Benchmark::AmLatency);
    let messages = Messages::register(&rig, replies.map(|&(_, bytes)| bytes).max().unwrap_or(0))?;
    let plot = arguments.plot.as_deref().filter(|_| is_first);
    rig.agree(plot.map_or(Ok(()), plot::check_writable))?;

    let mut report = is_first.then(|| Report::new(arguments.format, points.len()));
    for (benchmark, bytes) in points {
        report.iter().for_each(|report| report.begin(benchmark, bytes));
        let timings = match benchmark {
            Benchmark::PutLatency => transfers::put_latency(&mut rig, bytes),
            Benchmark::GetLatency => transfers::get_latency(&mut rig, bytes),
            Benchmark::PutRate => transfers::put_rate(&mut rig, bytes),
            Benchmark::GetRate => transfers::get_rate(&mut rig, bytes),
            Benchmark::PutBandwidth => transfers::put_bandwidth(&mut rig, bytes),
            Benchmark::GetBandwidth => transfers::get_bandwidth(&mut rig, bytes),
            Benchmark::PutBibandwidth => transfers::put_bibandwidth(&mut rig, bytes),
            Benchmark::AmLatency => messages.latency(&mut rig, bytes),
            Benchmark::AmRate => messages.rate(&mut rig, bytes),
            Benchmark::Barrier => barrier::latency(&rig),
        }?;
        let printed = match (&mut report, timings) {
            (Some(report), Some(timings)) => {
                report.add(Point::new(benchmark, bytes, rig.path(benchmark)?, job.size(), &timings))
            }
            _ => Ok(()),
        };
        match printed {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => rig.stop(None),
            printed => rig.agree(printed.map_err(|cause| system("write to standard output", cause))),
        }?;
    }
    let points = report.map(Report::finish).unwrap_or_default();
    rig.agree(plot.map_or(Ok(()), |path| plot::write(path, &points)))
}

impl Arguments {
    /// Each benchmark at each of its sizes, with none twice.
    fn points(&self) -> Vec<(Benchmark, usize)> {
        let names = if self.names.is_empty() { Benchmark::value_variants() } else { &self.names };
        let mut seen = std::collections::HashSet::new();
        let points = names.iter().flat_map(|&name| name.sizes(&self.sizes).into_iter().map(move |bytes| (name, bytes)));
        points.filter(|&point| seen.insert(point)).collect()
    }

    /// The most memory that a point moves data through.
    fn span(&self) -> usize {
        let span = |(benchmark, bytes)| match benchmark {
            Benchmark::PutRate | Benchmark::GetRate => transfers::Scatter::new(bytes).span(),
            _ => bytes,
        };
        self.points().into_iter().map(span).max().unwrap_or(0)
    }

    fn check_ranks(&self, size: usize) -> Result<()> {
        let (summary, fix) = match self.ranks {
            _ if size < 2 => ("a benchmark needs at least 2 ranks, and this job has 1".into(), "start more ranks"),
            Some(ranks) if ranks != size => {
                (format!("-n asks for {ranks} ranks, and this job has {size}"), "leave out -n under a launcher")
            }
            _ => return Ok(()),
        };
        Err(tools::error(ErrorCode::BadArgument, summary, Some(fix)))
    }
}

fn parse_ranks(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|ranks| (2..=1 << 24).contains(ranks)).ok_or("a benchmark needs from 2 to 16777216 ranks")
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = tools::parse_size(text).ok_or("expected a size such as 8, 64KiB or 1.5MB")?;
    if bytes > LARGEST_SIZE { Err("no host has that much memory") } else { Ok(bytes as usize) }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.001 to 3600")
}

/// A `SYSTEM` error that reads "cannot {action}: {cause}".
fn system(action: &str, cause: impl std::fmt::Display) -> Error {
    tools::error(ErrorCode::System, format!("cannot {action}: {cause}"), None)
}
