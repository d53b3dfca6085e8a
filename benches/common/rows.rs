//! Rows of probes, and the run that interleaves them.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;

use super::samples::{Samples, Unit};
use super::table;

/// Why a probe has no figure.
#[derive(Clone, Debug)]
pub enum Failure {
    /// What it measures is not on this machine. The table says so, and the run still succeeds.
    Absent(String),
    /// It should have worked. The run fails.
    Broken(String),
}

pub type Outcome<T> = Result<T, Failure>;

impl From<std::io::Error> for Failure {
    fn from(cause: std::io::Error) -> Failure {
        Failure::Broken(cause.to_string())
    }
}

/// A way to measure one figure, and what it has read so far.
pub struct Probe {
    pub(super) label: String,
    measure: Box<dyn FnMut() -> Outcome<f64>>,
    pub(super) samples: Outcome<Samples>,
}

impl Probe {
    pub fn new(label: impl Into<String>, measure: impl FnMut() -> Outcome<f64> + 'static) -> Probe {
        Probe { label: label.into(), measure: Box::new(measure), samples: Ok(Samples::default()) }
    }

    pub fn labelled(self, label: impl Into<String>) -> Probe {
        Probe { label: label.into(), ..self }
    }

    fn read(&mut self) {
        let Ok(samples) = &mut self.samples else { return };
        match (self.measure)() {
            Ok(value) => samples.0.push(value),
            Err(failure) => self.samples = Err(failure),
        }
    }
}

/// A bound on our figure, or on its ratio to another.
#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// One figure of ours, and those it is compared with.
pub struct Row {
    pub(super) name: String,
    pub(super) unit: Unit,
    /// Ours comes first. Its target bounds the figure itself; the others' bound ours divided by theirs.
    pub(super) probes: Vec<(Probe, Option<Target>)>,
    most_rounds: usize,
}

impl Row {
    pub fn new(name: impl Into<String>, unit: Unit, ours: Probe) -> Row {
        Row { name: name.into(), unit, probes: vec![(ours, None)], most_rounds: usize::MAX }
    }

    /// Bounds our own figure, in the row's unit.
    pub fn target(mut self, target: Target) -> Row {
        self.probes[0].1 = Some(target);
        self
    }

    /// Compares with `other`, and bounds ours divided by theirs.
    pub fn against(mut self, other: Probe, target: Target) -> Row {
        self.probes.push((other, Some(target)));
        self
    }

    /// Compares with `other`, without a target.
    pub fn beside(mut self, other: Probe) -> Row {
        self.probes.push((other, None));
        self
    }

    /// Limits the rounds of a row that is slow, or gives the same figure every time.
    pub fn rounds(self, most_rounds: usize) -> Row {
        Row { most_rounds, ..self }
    }

    /// Reads every probe once. Odd rounds go backwards: none always runs in another's wake, and neighbours stay so.
    fn read(&mut self, round: usize) {
        let count = self.probes.len();
        (0..count)
            .for_each(|index| self.probes[if round.is_multiple_of(2) { index } else { count - 1 - index }].0.read());
    }
}

/// Measures farside beside its peers and the machine's limits.
#[derive(Parser)]
struct Options {
    /// Run only the rows whose names contain one of these
    filters: Vec<String>,
    /// Leave out the rows whose names contain this
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// How many times to read each figure
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print the names of the rows, and measure nothing
    #[arg(long)]
    list: bool,
    /// `cargo bench` passes this, and `cargo test --benches` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn selects(&self, row: &Row) -> bool {
        let matches = |texts: &[String]| texts.iter().any(|text| row.name.contains(text));
        (self.filters.is_empty() || matches(&self.filters)) && !matches(&self.skip)
    }
}

/// Measures the rows that the command line selects, a round at a time, and prints them.
///
/// A missed target is printed and is no failure, since it may be the machine's doing. A broken probe is one.
pub fn run(title: &str, mut rows: Vec<Row>) -> ExitCode {
    let options = Options::parse();
    if cfg!(debug_assertions) && !options.bench {
        println!("{title}: this build is not optimized; run `cargo bench`");
        return ExitCode::SUCCESS;
    }
    rows.retain(|row| options.selects(row));
    // `cargo bench FILTER` gives its filter to every benchmark, so matching nothing is no error.
    if rows.is_empty() {
        println!("{title}: no row matches; --list names them");
        return ExitCode::SUCCESS;
    }
    if options.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return ExitCode::SUCCESS;
    }
    let rounds = usize::from(options.rounds);
    for round in 0..rounds {
        for row in rows.iter_mut().filter(|row| round < row.most_rounds) {
            show_progress(&format!("round {} of {rounds}: {}", round + 1, row.name));
            row.read(round);
        }
    }
    show_progress("");
    table::print(title, &rows);
    let mut probes = rows.iter().flat_map(|row| &row.probes);
    let broken = probes.any(|(probe, _)| matches!(probe.samples, Err(Failure::Broken(_))));
    if broken { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn show_progress(text: &str) {
    if std::io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}
