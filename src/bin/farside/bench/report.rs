//! Prints results as they come, as a table, CSV or JSON lines, under a progress bar if there is a terminal.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value, json};

use super::catalog::Benchmark;
use super::timing::Timings;
use super::units;

const PREFACE: &str = "\
A sample is the mean of a batch of operations: one, if the clock can resolve that, and many for rates and bandwidths.
p99 is the figure that 99% of samples match or beat. A batch hides the tail of single operations.";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// One object per line
    Json,
}

/// The result of one benchmark at one size.
pub struct Point {
    pub benchmark: Benchmark,
    pub bytes: usize,
    /// The path that the data took.
    pub path: String,
    pub ranks: usize,
    pub median: f64,
    /// The figure at the 99th percentile of time, which for a rate is below the median.
    pub p99: f64,
    samples: usize,
    batch: u64,
}

impl Point {
    pub fn new(benchmark: Benchmark, bytes: usize, path: String, ranks: usize, timings: &Timings) -> Point {
        let [median, p99] = [50, 99].map(|percent| benchmark.value(bytes, timings.percentile(percent)));
        Point { benchmark, bytes, path, ranks, median, p99, samples: timings.samples.len(), batch: timings.batch }
    }

    fn fields(&self) -> [(&'static str, Value); 9] {
        let rounded = |value: f64| json!((value * 1000.0).round() / 1000.0);
        [
            ("bench", json!(self.benchmark.to_string())),
            ("conduit", json!(self.path)),
            ("ranks", json!(self.ranks)),
            ("bytes", json!(self.bytes)),
            ("value", rounded(self.median)),
            ("unit", json!(self.benchmark.unit().symbol())),
            ("p99", rounded(self.p99)),
            ("samples", json!(self.samples)),
            ("batch", json!(self.batch)),
        ]
    }
}

pub struct Report {
    format: Format,
    /// It is drawn only between points, so it never runs beside a measurement.
    bar: ProgressBar,
    points: Vec<Point>,
}

impl Report {
    pub fn new(format: Format, points: usize) -> Report {
        let style = ProgressStyle::with_template("[{bar:30}] {pos}/{len} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(points as u64).with_style(style.progress_chars("=> "));
        Report { format, bar: bar.with_finish(ProgressFinish::AndClear), points: vec![] }
    }

    pub fn begin(&self, benchmark: Benchmark, bytes: usize) {
        self.bar.set_message(format!("{benchmark} {}", size_cell(benchmark, bytes)));
    }

    pub fn add(&mut self, point: Point) -> io::Result<()> {
        let text = match self.format {
            Format::Table => self.table_lines(&point),
            Format::Csv => self.csv_lines(&point),
            Format::Json => {
                let object = Map::from_iter(point.fields().map(|(name, value)| (name.into(), value)));
                format!("{}\n", Value::Object(object))
            }
        };
        self.points.push(point);
        self.bar.inc(1);
        self.bar.suspend(|| io::stdout().write_all(text.as_bytes()))
    }

    pub fn finish(self) -> Vec<Point> {
        self.points
    }

    fn csv_lines(&self, point: &Point) -> String {
        let fields = point.fields();
        let values = fields.each_ref().map(|(_, value)| value.as_str().map_or_else(|| value.to_string(), String::from));
        let heading =
            if self.points.is_empty() { fields.map(|(name, _)| name).join(",") + "\n" } else { String::new() };
        format!("{heading}{}\n", values.join(","))
    }

    fn table_lines(&self, point: &Point) -> String {
        let Point { benchmark, bytes, path, ranks, samples, batch, .. } = point;
        let mut text = if self.points.is_empty() { format!("{PREFACE}\n") } else { String::new() };
        if self.points.last().is_none_or(|last| last.benchmark != *benchmark) {
            text += &format!("\n{benchmark} over {path}, {ranks} ranks. {}.\n", benchmark.description());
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
