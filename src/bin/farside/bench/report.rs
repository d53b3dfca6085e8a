//! Prints results as they come, as a table, CSV or JSON lines, under a progress bar if there is a terminal.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use farside::{ErrorCode, Result, tools};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::catalog::Benchmark;
use super::fabric::{Survey, text};
use super::plot;
use super::timing::Timings;
use super::units::{self, Unit, rounded};

const PREFACE: &str = "\
A sample is the mean of a batch of operations: one, if the clock can resolve that, and many for rates and bandwidths.
p99 is the figure that 99% of samples match or beat. A batch hides the tail of single operations.";

/// The columns of CSV. The last three are there only if a fabric test runs.
const COLUMNS: [&str; 12] =
    ["bench", "conduit", "ranks", "bytes", "value", "unit", "p99", "samples", "batch", "from", "to", "slow"];
const POINT_COLUMNS: usize = 9;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// One object per line
    Json,
}

/// The result of one benchmark at one size.
#[derive(Serialize, Deserialize)]
pub struct Point {
    pub benchmark: Benchmark,
    pub bytes: usize,
    /// The path that the data took.
    pub path: String,
    pub ranks: usize,
    threads: usize,
    pub median: f64,
    /// The figure at the 99th percentile of time, which for a rate is below the median.
    pub p99: f64,
    samples: usize,
    batch: u64,
}

impl Point {
    pub fn new(
        benchmark: Benchmark,
        bytes: usize,
        path: String,
        (ranks, threads): (usize, usize),
        timings: &Timings,
    ) -> Point {
        let together = if matches!(benchmark.unit(), Unit::Nanoseconds) { 1.0 } else { threads as f64 };
        let [median, p99] = [50, 99].map(|percent| together * benchmark.value(bytes, timings.percentile(percent)));
        Point {
            benchmark,
            bytes,
            path,
            ranks,
            threads,
            median,
            p99,
            samples: timings.samples.len(),
            batch: timings.batch,
        }
    }

    fn record(&self) -> Value {
        let more =
            json!({ "p99": rounded(self.p99), "samples": self.samples, "batch": self.batch, "threads": self.threads });
        record(self.benchmark, &self.path, self.ranks, self.bytes, self.median, more)
    }
}

/// What rank 0 has to say.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The number of points, and whether any is a fabric test.
    Planned(usize, bool),
    /// What runs now.
    Doing(String),
    Point(Point),
    Survey(Survey),
}

impl Event {
    pub fn doing(benchmark: Benchmark, bytes: usize, detail: &str) -> Event {
        Event::Doing(format!("{benchmark} {}{detail}", size_cell(benchmark, bytes)))
    }

    /// The event that rank 0 relayed as `line`.
    pub fn parse(line: &str) -> Option<Event> {
        serde_json::from_str(line).ok()
    }

    pub fn relay(&self) -> io::Result<()> {
        io::stdout().write_all(format!("{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

pub struct Report {
    format: Format,
    /// It is drawn only between points, so it never runs beside a measurement.
    bar: ProgressBar,
    columns: &'static [&'static str],
    points: Vec<Point>,
    surveys: Vec<Survey>,
}

impl Report {
    pub fn new(format: Format) -> Report {
        Report { format, bar: ProgressBar::hidden(), columns: &COLUMNS, points: vec![], surveys: vec![] }
    }

    pub fn handle(&mut self, event: Event) -> io::Result<()> {
        let is_first = self.points.is_empty() && self.surveys.is_empty();
        let text = match (&event, self.format) {
            (&Event::Planned(points, has_fabric), _) => {
                let style = ProgressStyle::with_template("[{bar:30}] {pos}/{len} {wide_msg}").expect("it is valid");
                let bar = ProgressBar::new(points as u64).with_style(style.progress_chars("=> "));
                self.bar = bar.with_finish(ProgressFinish::AndClear);
                self.columns = if has_fabric { &COLUMNS } else { &COLUMNS[..POINT_COLUMNS] };
                return Ok(());
            }
            (Event::Doing(what), _) => {
                self.bar.set_message(what.clone());
                return Ok(());
            }
            (Event::Point(point), Format::Table) => self.table_lines(point),
            (Event::Survey(survey), Format::Table) => text::render(survey, has_colour()),
            (Event::Point(point), _) => self.record_lines(is_first, [point.record()].into_iter()),
            (Event::Survey(survey), _) => self.record_lines(is_first, records(survey)),
        };
        match event {
            Event::Point(point) => self.points.push(point),
            Event::Survey(survey) => self.surveys.push(survey),
            Event::Planned(..) | Event::Doing(_) => {}
        }
        self.bar.inc(1);
        self.bar.suspend(|| io::stdout().write_all(text.as_bytes()))
    }

    /// Draws the plot, and fails if a fabric test missed its threshold.
    pub fn finish(self, plot: Option<&Path>) -> Result<()> {
        drop(self.bar);
        plot.map_or(Ok(()), |path| plot::write(path, &self.points, &self.surveys))?;
        let failures = self.surveys.iter().filter(|survey| survey.fails()).map(|survey| {
            let culprits = text::abridged(text::culprits(survey), 3).join(", ");
            format!("{} is {} ({culprits})", survey.test, text::limit(survey))
        });
        match Vec::from_iter(failures).join("; ") {
            failures if failures.is_empty() => Ok(()),
            failures => {
                let fix = "compare the hosts with `farside doctor --hostfile`, then check cables and switch ports";
                Err(tools::error(ErrorCode::TooSlow, failures, Some(fix)))
            }
        }
    }

    fn record_lines(&self, is_first: bool, records: impl Iterator<Item = Value>) -> String {
        if matches!(self.format, Format::Json) {
            return records.map(|record| format!("{record}\n")).collect();
        }
        let line = |record: Value| Vec::from_iter(self.columns.iter().map(|&name| csv_cell(&record[name]))).join(",");
        is_first.then(|| self.columns.join(",")).into_iter().chain(records.map(line)).map(|line| line + "\n").collect()
    }

    fn table_lines(&self, point: &Point) -> String {
        let Point { benchmark, bytes, path, ranks, threads, samples, batch, .. } = point;
        let mut text = if self.points.is_empty() { format!("{PREFACE}\n") } else { String::new() };
        if self.points.last().is_none_or(|last| last.benchmark != *benchmark) {
            let threads = if *threads > 1 { format!(", {threads} threads") } else { String::new() };
            text += &format!("\n{benchmark} over {path}, {ranks} ranks{threads}. {}.\n", benchmark.description());
            text +=
                &format!("{:>10} {:>9}       {:>9}       {:>9} {:>9}\n", "size", "median", "p99", "samples", "batch");
        }
        let [median, p99] = [point.median, point.p99].map(|value| {
            let (digits, symbol) = benchmark.unit().show(value);
            format!("{digits:>9} {symbol:<5}")
        });
        text + &format!("{:>10} {median} {p99} {samples:>9} {batch:>9}\n", size_cell(*benchmark, *bytes))
    }
}

fn size_cell(benchmark: Benchmark, bytes: usize) -> String {
    if benchmark == Benchmark::Barrier { "-".into() } else { units::size(bytes) }
}

/// A record for each figure, and then one for the whole test.
fn records(survey: &Survey) -> impl Iterator<Item = Value> {
    let record = |value: f64, more: Value| record(survey.test, &survey.path, survey.ranks, survey.bytes, value, more);
    let name = |end: usize| &survey.ends[end];
    let is_slow = survey.figures.iter().any(|figure| survey.is_slow(figure));
    let mut summary = json!({ "from": null, "to": null, "slow": is_slow, "passed": !survey.fails() });
    survey.verdict().into_iter().for_each(|(name, value)| summary[name] = value);
    let figures = survey.figures.iter().map(move |figure| {
        let ends = json!({ "from": figure.from.map(name), "to": name(figure.to), "slow": survey.is_slow(figure) });
        record(figure.value, ends)
    });
    figures.chain([record(survey.value, summary)])
}

/// The fields that every record has, followed by those of the object `more`.
fn record(benchmark: Benchmark, path: &str, ranks: usize, bytes: usize, value: f64, more: Value) -> Value {
    let mut record = json!({
        "bench": benchmark.to_string(),
        "conduit": path,
        "ranks": ranks,
        "bytes": bytes,
        "value": rounded(value),
        "unit": benchmark.unit().symbol(),
    });
    more.as_object().into_iter().flatten().for_each(|(name, value)| record[name] = value.clone());
    record
}

fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.contains([',', '"', '\n']) => format!("\"{}\"", text.replace('"', "\"\"")),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn has_colour() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}
