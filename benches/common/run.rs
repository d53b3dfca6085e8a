//! The command line, and the run that interleaves the rows that it selects.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use super::probe::{BARE, C, GASNET, OPEN_MPI, RUST, UCX};
use super::report::Report;
use super::rows::{Labelled, Row};
use super::table;

/// The words for `--skip`, and the labels that they stand for.
const CONTENDERS: [(&str, &str); 7] = [
    ("rust", RUST),
    ("c", C),
    ("gasnet", GASNET),
    ("ucx", UCX),
    ("mpi", OPEN_MPI),
    ("openmpi", OPEN_MPI),
    ("bare", BARE),
];

/// Measures rows of figures in interleaved rounds, and prints them beside their targets.
#[derive(Parser)]
pub struct Options {
    /// Take only the rows whose names contain one of these
    filters: Vec<String>,
    /// Leave out rust, c, gasnet, ucx, mpi or bare, or else the rows whose names contain this
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    skip: Vec<String>,
    /// How many times to read each figure
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print the names of the rows, and measure nothing
    #[arg(long)]
    list: bool,
    /// Write every reading to this file, as JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Show saved readings, and measure nothing. A later file's rows replace an earlier one's
    #[arg(long, value_name = "FILE", num_args = 1..)]
    load: Vec<PathBuf>,
    /// `cargo bench` passes this, and `cargo test --benches` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Does what the command line asks with `rows`.
pub fn run(title: &str, rows: Vec<Row>) -> ExitCode {
    conclude(Options::parse().report(title, rows))
}

/// A missed target is no failure, since it may be the machine's doing. A broken probe is one.
pub fn conclude(outcome: Result<Option<Report>, String>) -> ExitCode {
    match outcome.inspect_err(|why| eprintln!("error: {why}")) {
        Ok(report) if !report.as_ref().is_some_and(Report::is_broken) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

impl Options {
    /// Measures or loads the selected rows, and prints and saves them. Gives `None` if there is nothing to show.
    pub fn report(&self, title: &str, mut rows: Vec<Row>) -> Result<Option<Report>, String> {
        self.select(&mut rows);
        if self.list {
            rows.iter().for_each(|row| println!("{}", row.name));
            return Ok(None);
        }
        let mut report = Report::default();
        if !self.load.is_empty() {
            self.load.iter().try_for_each(|file| Report::load(file).map(|part| report.merge(part)))?;
            self.select(&mut report.rows);
        } else if cfg!(debug_assertions) && !self.bench {
            println!("{title}: this build is not optimized; run `cargo bench`");
            return Ok(None);
        } else {
            report = Report { title: title.into(), rows: self.measure(rows).map(Row::measured).collect() };
        }
        // `cargo bench FILTER` gives its filter to every benchmark, so matching nothing is no error.
        if report.rows.is_empty() {
            println!("{title}: no row matches; --list names them");
            return Ok(None);
        }
        table::print(&report);
        self.save.iter().try_for_each(|file| report.save(file))?;
        Ok(Some(report))
    }

    fn select<P: Labelled>(&self, rows: &mut Vec<Row<P>>) {
        rows.retain(|row| self.filters.is_empty() || self.filters.iter().any(|text| row.name.contains(text)));
        for text in &self.skip {
            match contender(text) {
                Some(name) => rows.iter_mut().for_each(|row| row.leave_out(name)),
                None => rows.retain(|row| !row.name.contains(text)),
            }
        }
        rows.retain(|row| !row.ours.is_empty());
    }

    fn measure(&self, rows: Vec<Row>) -> impl Iterator<Item = Row> {
        let rounds = usize::from(self.rounds);
        for round in 0..rounds {
            for row in rows.iter().filter(|row| round < row.most_rounds) {
                show_progress(&format!("round {} of {rounds}: {}", round + 1, row.name));
                row.read(round);
            }
        }
        show_progress("");
        rows.into_iter()
    }
}

fn contender(text: &str) -> Option<&'static str> {
    let text = text.replace([' ', '-'], "");
    CONTENDERS.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text)).map(|&(_, label)| label)
}

fn show_progress(text: &str) {
    if std::io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}
