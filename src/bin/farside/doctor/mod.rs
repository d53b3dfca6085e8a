//! `farside doctor`: tries each conduit on this host with init's own checks, and shows what it finds. Given
//! hosts, it does that on each, and compares them in [`cluster`].

mod cluster;
mod facts;
mod host;
mod names;
mod summary;
mod text;
mod traffic;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use farside::tools::{self, Settings};
use farside::{Builder, Result};
use serde_json::{Value, json};

use crate::run::HostOptions;
use host::Host;

#[derive(clap::Args)]
pub struct Arguments {
    /// Exit with 1 unless this conduit is usable [default: FARSIDE_CONDUIT, or auto]
    #[arg(long, value_parser = ["auto", "smp", "udp", "ibv"])]
    conduit: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hosts: HostOptions,
    /// With hosts: also exit with 1 if they differ, or if one has a slow link
    #[arg(long)]
    strict: bool,
    /// With hosts: how long one may stay silent before it counts as unreachable
    #[arg(long, value_name = "SECONDS", default_value = "30", allow_negative_numbers = true, value_parser = parse_timeout)]
    timeout: Duration,
}

struct Findings {
    host: String,
    machine: Host,
    verbs: tools::ibv::Report,
    /// Each conduit, with a line on its state or the reason why it is unusable.
    conduits: [(&'static str, Result<String>); 3],
    asked: String,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let given: Vec<_> = arguments.conduit.iter().map(|conduit| ("FARSIDE_CONDUIT".into(), conduit.clone())).collect();
    let settings = Settings::load(&given);
    settings.check()?;
    settings.warnings().iter().for_each(|warning| eprintln!("farside: warning: {warning}"));
    if arguments.hosts.is_given() {
        let cluster = cluster::Cluster::examine(&arguments, &settings)?;
        let output = if arguments.json { format!("{:#}", cluster.to_json()) } else { summary::render(&cluster) };
        return Ok(conclude(&output, cluster.works() && !(arguments.strict && cluster.is_uneven())));
    }
    let asked = settings.list().find(|(about, ..)| about.name == "FARSIDE_CONDUIT");
    let findings = Findings {
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        machine: Host::probe(),
        verbs: tools::ibv::examine(&settings),
        conduits: [
            ("smp", smp_status()),
            ("udp", tools::udp::status(&settings)),
            ("ibv", tools::ibv::status(&settings)),
        ],
        asked: asked.map(|(_, value, _)| value.to_ascii_lowercase()).unwrap_or_default(),
    };
    let output = if arguments.json { format!("{:#}", findings.to_json()) } else { text::render(&findings) };
    Ok(conclude(&output, findings.passes()))
}

fn conclude(output: &str, passes: bool) -> ExitCode {
    // A reader that has seen enough does not change the verdict.
    let _ = writeln!(std::io::stdout(), "{output}");
    if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 86400")
}

/// Starts and ends a job of one rank, with the segment that the settings give it.
fn smp_status() -> Result<String> {
    let alone = [("FARSIDE_CONDUIT", "smp"), ("FARSIDE_RANK", "0"), ("FARSIDE_SIZE", "1"), ("FARSIDE_LOG", "off")];
    alone.into_iter().fold(Builder::new(), |builder, (name, value)| builder.set(name, value)).init()?.finalize()?;
    Ok("a job of one rank starts, attaches its segment and ends".into())
}

impl Findings {
    fn is_usable(&self, conduit: &str) -> bool {
        self.conduits.iter().any(|(name, status)| *name == conduit && status.is_ok())
    }

    /// What `auto` takes across hosts that are all like this one.
    fn across_hosts(&self) -> Option<&'static str> {
        ["ibv", "udp"].into_iter().find(|conduit| self.is_usable(conduit))
    }

    fn passes(&self) -> bool {
        self.is_usable(if self.asked == "auto" { "smp" } else { &self.asked })
    }

    fn to_json(&self) -> Value {
        let conduits = self.conduits.iter().map(|(name, status)| {
            let status = match status {
                Ok(detail) => json!({ "usable": true, "detail": detail }),
                Err(error) => json!({
                    "usable": false,
                    "code": error.code().name(),
                    "detail": error.to_string(),
                    "diagnosis": error.diagnosis(),
                }),
            };
            (name.to_string(), status)
        });
        json!({
            "host": self.host,
            "version": env!("CARGO_PKG_VERSION"),
            "asked": self.asked,
            "usable": self.passes(),
            "auto": { "one_host": "smp", "across_hosts": self.across_hosts() },
            "conduits": conduits.collect::<serde_json::Map<_, _>>(),
            "machine": self.machine,
            "verbs": self.verbs,
        })
    }
}
