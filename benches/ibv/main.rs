//! The ibv conduit beside perftest on Soft-RoCE, in one guest, and the instructions in a small put.
//!
//! Times under emulation mean nothing alone: only the ratios do.

#[path = "../common/mod.rs"]
mod common;
#[cfg(target_arch = "x86_64")]
mod steps;

use std::path::Path;
use std::process::ExitCode;
use std::sync::LazyLock;

use common::{FARSIDE, Failure, Outcome, Place, Probe, Row, Target, Unit};

const ROUNDS: usize = 5;

/// What `guest.sh` printed. A boot is slow, so one guest takes all the rounds, in turn, when the first probe asks.
static READINGS: LazyLock<Outcome<String>> = LazyLock::new(|| {
    let (root, anywhere) = (Path::new(env!("CARGO_MANIFEST_DIR")), Place::default());
    anywhere.command("qemu-system-x86_64")?;
    let directory = tempfile::tempdir()?;
    let (script, steps) = (directory.path().join("script"), directory.path().join("steps"));
    std::fs::write(&script, format!("rounds={ROUNDS}\n{}", include_str!("guest.sh")))?;
    std::os::unix::fs::symlink(std::env::current_exe()?, &steps)?;
    let mut command = anywhere.command(root.join("tests/system/softroce"))?;
    for tool in ["ib_read_lat", "ib_write_bw"] {
        command.arg("-f").arg(anywhere.command(tool)?.get_program());
    }
    // Each rank gets a CPU, or waits would yield and sleep while perftest spins.
    // The guest's own limit applies, since all rounds together take longer than one probe may.
    let output = command.args(["-c", "2", "-t", "300", "-f", FARSIDE, "-f"]).args([steps, script]).output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(Failure::Broken(text)) }
});

/// The guest's readings under `name`, one for each round.
fn reading(label: &str, name: &'static str) -> Probe {
    let mut round = 0;
    Probe::new(label, move || {
        let text = READINGS.as_ref().map_err(Failure::clone)?;
        let found = text.lines().filter_map(|line| line.strip_prefix("[node0] ")?.strip_prefix(name)).nth(round);
        round += 1;
        common::number(found.ok_or_else(|| Failure::Broken(format!("the guest gave no {name}:\n{text}")))?)
    })
}

fn main() -> ExitCode {
    #[cfg(target_arch = "x86_64")]
    if std::env::args().any(|argument| argument == "--count-steps") {
        return steps::count().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let rows = vec![
        Row::new("get-latency", Unit::Nanoseconds, reading("farside", "get-latency"))
            .against(reading("ib_read_lat", "ib_read_lat"), Target::AtMost(1.15))
            .rounds(ROUNDS),
        Row::new("put-bandwidth-1MiB", Unit::BytesPerSecond, reading("farside", "put-bandwidth"))
            .against(reading("ib_write_bw", "ib_write_bw"), Target::AtLeast(0.9))
            .rounds(ROUNDS),
        Row::new(
            "put-instructions",
            Unit::Count("instructions"),
            reading("farside, up to post_send", "put-instructions"),
        )
        .target(Target::AtMost(150.0))
        .rounds(1),
    ];
    common::run("ibv on Soft-RoCE, in one guest", rows)
}
