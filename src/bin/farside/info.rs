//! `farside info`: the version, launcher, conduits, limits and settings, as text or JSON.

use std::process::ExitCode;

use farside::tools::{self, Settings};
use farside::{Result, Segment};
use serde_json::{Map, Value, json};

use crate::conduits::{Conduits, job_of_one};
use crate::console::{self, Failure};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

struct Report {
    settings: Settings,
    /// What a program started in this place would join.
    launcher: Option<String>,
    conduits: Conduits,
    /// A bad setting, or whatever else stops a job from starting, takes the place of the limits.
    limits: Result<Vec<Limit>>,
}

struct Limit {
    name: &'static str,
    value: usize,
    /// "bytes", or empty for a count.
    unit: &'static str,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let settings = Settings::load(&[]);
    let limits = settings.check().and_then(|()| limits());
    let (launcher, conduits) = (tools::launch::describe_launcher(), Conduits::probe(&settings));
    let report = Report { launcher, conduits, settings, limits };
    console::print([if arguments.json { format!("{:#}", report.json()) } else { report.text() }])?;
    report.settings.warnings().iter().for_each(|warning| console::warn(warning));
    report.limits.map(|_| ExitCode::SUCCESS)
}

fn limits() -> Result<Vec<Limit>> {
    let job = job_of_one()?;
    let limits = vec![
        Limit { name: "segment", value: job.segment::<u8>(Segment::FIRST, 0)?.len(), unit: "bytes" },
        Limit { name: "medium payload", value: job.max_medium(), unit: "bytes" },
        Limit { name: "message arguments", value: farside::MAX_ARGS, unit: "" },
    ];
    job.finalize()?;
    Ok(limits)
}

impl Report {
    fn text(&self) -> String {
        let conduits = self.conduits.0.iter().map(|(name, status)| match status {
            Ok(detail) => [name.to_string(), format!("usable: {detail}")],
            Err(error) => [name.to_string(), format!("unusable: {error}")],
        });
        let limits = self.limits.iter().flatten();
        let limits = limits.map(|Limit { name, value, unit }| [name.to_string(), format!("{value} {unit}")]);
        let settings = self.settings.list().map(|(about, value, origin)| {
            [about.name.into(), if value.is_empty() { "(unset)" } else { value }.into(), origin.to_string()]
        });
        let tables =
            [table("Conduits", conduits), table("Limits, for one rank on smp", limits), table("Settings", settings)];
        let launcher = self.launcher.as_deref().unwrap_or("none, so a program started here is a job of one rank");
        format!("farside {VERSION}\nLauncher: {launcher}\n{}", tables.concat().trim_end())
    }

    fn json(&self) -> Value {
        let limits = self.limits.iter().flatten();
        let limits = limits
            .map(|Limit { name, value, unit }| (format!("{name} {unit}").trim_end().replace(' ', "_"), json!(value)));
        let settings = self.settings.list().map(|(about, value, origin)| {
            let entry = json!({
                "value": value,
                "origin": origin.to_string(),
                "default": about.default,
                "accepts": about.accepts,
                "meaning": about.meaning,
            });
            (about.name.to_owned(), entry)
        });
        json!({
            "version": VERSION,
            "launcher": self.launcher,
            "conduits": self.conduits.to_json(),
            "limits": Map::from_iter(limits),
            "settings": Map::from_iter(settings),
            "warnings": self.settings.warnings(),
            "error": self.limits.as_ref().err().map(|error| Failure::of(error).to_json()),
        })
    }
}

/// Aligned columns under a title, or nothing if there are no rows.
fn table<const N: usize>(title: &str, rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let cells: String = (0..N).map(|column| format!("  {:1$}", row[column], width(column).min(60))).collect();
        format!("{}\n", cells.trim_end())
    };
    if rows.is_empty() { String::new() } else { format!("\n{title}\n{}", rows.iter().map(line).collect::<String>()) }
}
