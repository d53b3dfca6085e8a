//! The ibv conduit on Soft-RoCE: beside perftest in one guest, and over one and two slow links between two guests.
//!
//! Times under emulation mean nothing alone: only the ratios do.

#[path = "../common/mod.rs"]
mod common;

use std::path::Path;
use std::process::ExitCode;
use std::sync::LazyLock;

use common::{FARSIDE, Failure, Outcome, Place, Probe, Row, Target, Unit};

const ROUNDS: usize = 5;

/// What a script printed. A boot is slow, so its guests take all the rounds, in turn, when the first probe asks.
type Readings = LazyLock<Outcome<String>>;

/// Each rank gets a CPU, or waits would yield and sleep while perftest spins.
static BESIDE_PERFTEST: Readings =
    LazyLock::new(|| in_guests(include_str!("guest.sh"), &["-c", "2"], &["ib_read_lat", "ib_write_bw"]));
static RAILS: Readings = LazyLock::new(|| in_guests(include_str!("rails.sh"), &["-n", "2"], &[]));

fn in_guests(text: &str, options: &[&str], tools: &[&str]) -> Outcome<String> {
    let (root, anywhere) = (Path::new(env!("CARGO_MANIFEST_DIR")), Place::default());
    anywhere.command("qemu-system-x86_64")?;
    let directory = tempfile::tempdir()?;
    let script = directory.path().join("script");
    std::fs::write(&script, format!("rounds={ROUNDS}\n{text}"))?;
    let mut command = anywhere.command(root.join("tests/system/softroce"))?;
    for tool in tools {
        command.arg("-f").arg(anywhere.command(tool)?.get_program());
    }
    // The guests' own limit applies, since all rounds together take longer than one probe may.
    let output = command.args(options).args(["-t", "300", "-f", FARSIDE]).arg(script).output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(Failure::Broken(text)) }
}

/// The readings under `name`, one for each round.
fn reading(readings: &'static Readings, label: &str, name: &'static str) -> Probe {
    let mut round = 0;
    Probe::new(label, move || {
        let text = readings.as_ref().map_err(Failure::clone)?;
        let found = text.lines().filter_map(|line| line.strip_prefix("[node0] ")?.strip_prefix(name)).nth(round);
        round += 1;
        common::number(found.ok_or_else(|| Failure::Broken(format!("the guest gave no {name}:\n{text}")))?)
    })
}

fn main() -> ExitCode {
    let one = |label, name| reading(&BESIDE_PERFTEST, label, name);
    let rows = [
        Row::new("get-latency", Unit::Nanoseconds, one("farside", "get-latency"))
            .against(one("ib_read_lat", "ib_read_lat"), Target::AtMost(1.15)),
        Row::new("put-bandwidth-1MiB", Unit::BytesPerSecond, one("farside", "put-bandwidth"))
            .against(one("ib_write_bw", "ib_write_bw"), Target::AtLeast(0.9)),
        Row::new("two-rails", Unit::BytesPerSecond, reading(&RAILS, "two links", "rails=2"))
            .against(reading(&RAILS, "one link", "rails=1"), Target::AtLeast(1.7)),
    ];
    common::run("ibv on Soft-RoCE", rows.map(|row| row.rounds(ROUNDS)).into())
}
