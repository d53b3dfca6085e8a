//! `farside info`: the version, launcher, conduits, limits and settings, as text or JSON.

use std::io::{self, Write};
use std::process::ExitCode;

use farside::tools::{self, Settings};
use farside::{Builder, Error, ErrorCode, Result, Segment};
use serde_json::{Map, Value, json};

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
    conduits: Vec<(&'static str, String)>,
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
    let report = Report { launcher: tools::join::launcher(), conduits: conduits(&settings), settings, limits };

    let text = if arguments.json { format!("{:#}\n", report.json()) } else { report.text() };
    if let Some(cause) = io::stdout().write_all(text.as_bytes()).err()
        && cause.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(tools::error(ErrorCode::System, format!("cannot write to standard output: {cause}"), None));
    }
    for warning in report.settings.warnings() {
        let _ = writeln!(io::stderr(), "farside: warning: {warning}");
    }
    report.limits.map(|_| ExitCode::SUCCESS)
}

fn conduits(settings: &Settings) -> Vec<(&'static str, String)> {
    let line = |status: Result<String>| match status {
        Ok(detail) => format!("usable: {detail}"),
        Err(error) => format!("unusable: {error}"),
    };
    vec![
        ("smp", "usable: shared memory between the ranks of one host".into()),
        ("udp", line(tools::udp::status(settings))),
        ("ibv", line(tools::ibv::status(settings))),
    ]
}

/// Asks a real job of one rank.
fn limits() -> Result<Vec<Limit>> {
    let alone = Builder::new().set("FARSIDE_RANK", 0).set("FARSIDE_SIZE", 1).set("FARSIDE_CONDUIT", "smp");
    let job = alone.set("FARSIDE_SHARED_MEMORY", "on").set("FARSIDE_LOG", "off").init()?;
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
        let conduits = self.conduits.iter().map(|(name, status)| [name.to_string(), status.clone()]);
        let limits = self.limits.iter().flatten();
        let limits = limits.map(|Limit { name, value, unit }| [name.to_string(), format!("{value} {unit}")]);
        let settings = self.settings.list().map(|(about, value, origin)| {
            [about.name.into(), if value.is_empty() { "(unset)" } else { value }.into(), origin.to_string()]
        });
        let tables =
            [table("Conduits", conduits), table("Limits, for one rank on smp", limits), table("Settings", settings)];
        let launcher = self.launcher.as_deref().unwrap_or("none, so a program started here is a job of one rank");
        format!("farside {VERSION}\nLauncher: {launcher}\n{}", tables.concat())
    }

    fn json(&self) -> Value {
        let conduits = self.conduits.iter().map(|(name, status)| (name.to_string(), json!(status)));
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
        let error = |error: &Error| json!({ "code": error.code().name(), "diagnosis": error.diagnosis() });
        json!({
            "version": VERSION,
            "launcher": self.launcher,
            "conduits": Map::from_iter(conduits),
            "limits": Map::from_iter(limits),
            "settings": Map::from_iter(settings),
            "warnings": self.settings.warnings(),
            "error": self.limits.as_ref().err().map(error),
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
