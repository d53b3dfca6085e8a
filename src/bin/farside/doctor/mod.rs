//! `farside doctor`: tries each conduit on this host with init's own checks, and shows what it finds. Given
//! hosts, it does that on each, and compares them in [`cluster`].

mod cluster;
mod facts;
mod host;
mod names;
mod summary;
mod text;
mod traffic;

use std::process::ExitCode;
use std::time::Duration;

use farside::Result;
use farside::tools::{self, Settings};
use serde_json::{Value, json};

use crate::conduits::{self, Conduits};
use crate::console;
use crate::run::Hosts;
use host::Host;

#[derive(clap::Args)]
pub struct Arguments {
    /// Exit with 1 unless this conduit is usable [default: FARSIDE_CONDUIT, or auto]
    #[arg(long, value_parser = conduits::CHOICES)]
    conduit: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hosts: Hosts,
    /// With hosts: also exit with 1 if they differ, or if one has a slow link
    #[arg(long, requires = "host_list")]
    strict: bool,
    /// With hosts: how long one may stay silent before it counts as unreachable
    #[arg(long, value_name = "SECONDS", requires = "host_list", default_value = "30")]
    #[arg(allow_negative_numbers = true, value_parser = parse_timeout)]
    timeout: Duration,
}

struct Findings {
    host: String,
    machine: Host,
    verbs: tools::ibv::Report,
    conduits: Conduits,
    asked: String,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let given: Vec<_> = arguments.conduit.iter().map(|conduit| ("FARSIDE_CONDUIT".into(), conduit.clone())).collect();
    let settings = Settings::load(&given);
    settings.check()?;
    settings.warnings().iter().for_each(|warning| console::warn(warning));
    if arguments.hosts.is_given() {
        let cluster = cluster::Cluster::examine(&arguments, &settings)?;
        let output = if arguments.json { format!("{:#}", cluster.to_json()) } else { summary::render(&cluster) };
        return conclude(&output, cluster.works() && !(arguments.strict && cluster.is_uneven()));
    }
    let asked = settings.list().find(|(about, ..)| about.name == "FARSIDE_CONDUIT");
    let findings = Findings {
        host: farside::tools::host_name(),
        machine: Host::probe(),
        verbs: tools::ibv::examine(&settings),
        conduits: Conduits::probe(&settings),
        asked: asked.map(|(_, value, _)| value.to_ascii_lowercase()).unwrap_or_default(),
    };
    let output = if arguments.json { format!("{:#}", findings.to_json()) } else { text::render(&findings) };
    conclude(&output, findings.passes())
}

fn conclude(output: &str, passes: bool) -> Result<ExitCode> {
    console::print([output])?;
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 86400")
}

impl Findings {
    /// What `auto` takes across hosts that are all like this one.
    fn across_hosts(&self) -> Option<&'static str> {
        ["ibv", "udp"].into_iter().find(|conduit| self.conduits.is_usable(conduit))
    }

    fn passes(&self) -> bool {
        self.conduits.is_usable(if self.asked == "auto" { "smp" } else { &self.asked })
    }

    fn to_json(&self) -> Value {
        json!({
            "host": self.host,
            "version": env!("CARGO_PKG_VERSION"),
            "asked": self.asked,
            "usable": self.passes(),
            "auto": { "one_host": "smp", "across_hosts": self.across_hosts() },
            "conduits": self.conduits.to_json(),
            "machine": self.machine,
            "verbs": self.verbs,
        })
    }
}
