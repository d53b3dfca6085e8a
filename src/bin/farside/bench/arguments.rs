//! The command line of `farside bench`, and the points and ranks that it asks for.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use farside::{ErrorCode, Result, tools};

use super::catalog::Benchmark;
use super::report::Format;
use super::{fabric, plot, transfers};
use crate::conduits;
use crate::run::{HostOptions, Placement};

/// Far beyond any host's memory, and small enough that sums of sizes cannot overflow.
const LARGEST_SIZE: u64 = 1 << 44;

#[derive(clap::Args)]
pub struct Arguments {
    /// The benchmarks to run [default: all, with the fabric tests only between hosts]
    #[arg(value_name = "NAME")]
    names: Vec<Benchmark>,
    /// The number of ranks; the first and last exchange data, and all meet at barriers [default: 2, or one a host]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,
    /// How ranks reach each other; udp and ibv use the network even on one host, unless FARSIDE_SHARED_MEMORY=on
    #[arg(long, value_parser = conduits::CHOICES)]
    pub conduit: Option<String>,
    /// Bytes per operation, such as 8,64KiB [default: a sweep that suits each benchmark]
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_negative_numbers = true, value_parser = parse_size)]
    sizes: Vec<usize>,
    /// The threads of rank 0 that operate at once; rates are their sum [only for puts, gets and am-rate]
    #[arg(long, value_name = "T", default_value = "1", allow_negative_numbers = true, value_parser = parse_threads)]
    pub threads: usize,
    /// How to print the results
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
    /// Also draw the results
    #[arg(long, value_name = "FILE.svg", value_parser = plot::parse_path)]
    pub plot: Option<PathBuf>,
    /// The time to spend on each size of each benchmark, or each round of a fabric test, warm-up included
    #[arg(long, default_value = "0.15")]
    #[arg(allow_negative_numbers = true, overrides_with = "seconds", value_parser = parse_seconds)]
    pub seconds: Duration,
    /// Be a rank that sends its results to the `farside bench` that started it.
    #[arg(long, hide = true)]
    pub relay: bool,
    /// Be the launcher of the plan on standard input.
    #[arg(long, hide = true, exclusive = true)]
    pub launch_plan: bool,
    #[command(flatten)]
    pub hosts: HostOptions,
    #[command(flatten)]
    pub fabric: fabric::Options,
}

impl Arguments {
    /// Each benchmark at each of its sizes, with none twice.
    ///
    /// Without names, a threshold asks for the fabric tests alone, and otherwise they run only between hosts.
    pub fn points(&self, spans_hosts: bool) -> Vec<(Benchmark, usize)> {
        let is_usual = |name: &Benchmark| match self.fabric.has_threshold() {
            true => name.is_fabric(),
            false if self.threads > 1 => name.takes_threads(),
            false => spans_hosts || !name.is_fabric(),
        };
        let usual = Benchmark::value_variants().iter().copied().filter(is_usual).collect();
        let names = if self.names.is_empty() { &usual } else { &self.names };
        let mut seen = std::collections::HashSet::new();
        let points = names.iter().flat_map(|&name| name.sizes(&self.sizes).into_iter().map(move |bytes| (name, bytes)));
        points.filter(|&point| seen.insert(point)).collect()
    }

    /// The most memory that a point moves data through.
    pub fn span(&self) -> usize {
        let span = |(benchmark, bytes)| match benchmark {
            Benchmark::PutRate | Benchmark::GetRate => transfers::Scatter::new(bytes).span_of(self.threads),
            Benchmark::AmRate => bytes,
            _ => transfers::Scatter::single(bytes).span_of(self.threads),
        };
        self.points(true).into_iter().map(span).max().unwrap_or(0)
    }

    /// Refuses options that would have no effect.
    pub fn check(&self) -> Result<()> {
        let mut names = self.points(true).into_iter().map(|(name, _)| name);
        if let Some(name) = names.find(|name| self.threads > 1 && !name.takes_threads()) {
            let threaded = Benchmark::value_variants().iter().filter(|name| name.takes_threads());
            let fix = format!("name only these: {}", Vec::from_iter(threaded.map(Benchmark::to_string)).join(", "));
            return Err(tools::error(
                ErrorCode::BadArgument,
                format!("--threads does not apply to {name}"),
                Some(&fix),
            ));
        }
        self.check_thresholds()
    }

    /// A threshold that no test is held to would pass any fabric.
    fn check_thresholds(&self) -> Result<()> {
        let points = self.points(true);
        let options = [
            (
                "--min-bandwidth",
                self.fabric.min_bandwidth,
                &[Benchmark::AllPairs, Benchmark::Bisection, Benchmark::ManyToOne][..],
            ),
            ("--max-latency", self.fabric.max_latency, &[Benchmark::AllPairsLatency]),
        ];
        for (option, threshold, tests) in options {
            if threshold.is_some() && !points.iter().any(|(name, _)| tests.contains(name)) {
                let tests = Vec::from_iter(tests.iter().map(Benchmark::to_string)).join(", ");
                let summary = format!("{option} applies to none of the benchmarks named");
                return Err(tools::error(ErrorCode::BadArgument, summary, Some(&format!("name one of: {tests}"))));
            }
        }
        Ok(())
    }

    /// One rank on each host unless the options say otherwise, and two if that would make one.
    pub fn placement(&self) -> Result<Placement> {
        match self.ranks {
            Some(ranks) => self.hosts.place(Some(ranks)),
            None => match self.hosts.one_per_host()? {
                placement if placement.ranks() < 2 => self.hosts.place(Some(2)),
                placement => Ok(placement),
            },
        }
    }

    /// Checks the options against a job that already has its `size` ranks.
    pub fn check_job(&self, size: usize) -> Result<()> {
        let (summary, fix) = match self.ranks {
            _ if size < 2 => ("a benchmark needs at least 2 ranks, and this job has 1".into(), "start more ranks"),
            Some(ranks) if ranks != size => {
                (format!("-n asks for {ranks} ranks, and this job has {size}"), "leave out -n under a launcher")
            }
            _ if self.hosts.is_given() && !self.relay => {
                ("a launcher has already chosen this job's hosts".into(), "give the hosts to the launcher instead")
            }
            _ => return self.check(),
        };
        Err(tools::error(ErrorCode::BadArgument, summary, Some(fix)))
    }
}

fn parse_ranks(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|ranks| (2..=1 << 24).contains(ranks)).ok_or("a benchmark needs from 2 to 16777216 ranks")
}

fn parse_threads(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|threads| (1..=1024).contains(threads)).ok_or("expected from 1 to 1024 threads")
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = tools::parse_size(text).ok_or("expected a size such as 8, 64KiB or 1.5MB")?;
    if bytes > LARGEST_SIZE { Err("no host has that much memory") } else { Ok(bytes as usize) }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.001 to 3600")
}
