//! The ibv conduit's own costs, on the stand-in verbs library of the tests. They say nothing about a physical HCA.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the ibv tests use the rest")]
#[path = "../../tests/ibv/stand_in/mod.rs"]
mod library;
mod rank;
#[cfg(target_arch = "x86_64")]
mod steps;

use std::process::ExitCode;

use common::{FARSIDE, Place, Probe, Row, Target, Unit, number, output};

/// In bytes a second, with `model=2`.
const WIRE: f64 = 25e9;

/// Runs `work`, as `rank.rs` reads it, on two ranks with these options of the stand-in's.
fn probe(label: &str, device: &'static str, work: String, settings: &'static [(&str, &str)]) -> Probe {
    Probe::new(label, move || {
        let mut command = Place::pinned().command(FARSIDE)?;
        library::on_stand_in(&mut command, device).env("FARSIDE_SHARED_MEMORY", "off").envs(settings.iter().copied());
        command.args(["run", "-n", "2", "--conduit", "ibv", "--bind", "none"]).arg(std::env::current_exe()?);
        number(&output(command.arg("--rank").args(work.split(' ')))?)
    })
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let Some(("--rank", work)) = arguments.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        return rank::run(work).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let beside = |label, settings| probe(label, "", "put-beside-get".into(), settings);
    let mut rows = vec![
        Row::new("ibv-put-beside-get", Unit::Count("% of the get"), beside("farside", &[]))
            .target(Target::AtMost(2.0))
            .beside(beside("one lane", &[("FARSIDE_LANES", "1")])),
    ];
    for work in ["put-rate", "blocking-put-rate"] {
        let threads = |label, count| probe(label, "model=1", format!("{work} {count}"), &[]);
        let row = Row::new(format!("ibv-{work}-threads"), Unit::PerSecond, threads("two threads", 2));
        rows.push(row.against(threads("one thread", 1), Target::AtLeast(1.7)));
    }
    for (work, mebibytes) in [("put", 1), ("get", 1), ("put", 64)] {
        let heap = |label, device| probe(label, device, format!("heap-{work} {}", mebibytes << 20), &[]);
        let paged = heap("paged on demand", "model=2 paging=1");
        let row = Row::new(format!("ibv-heap-{work}-{mebibytes}MiB"), Unit::BytesPerSecond, paged);
        rows.push(row.target(Target::AtLeast(0.8 * WIRE)).beside(heap("registered each time", "model=2")));
    }
    if cfg!(target_arch = "x86_64") {
        let count = probe("farside, up to post_send", "", "put-instructions".into(), &[]);
        rows.push(
            Row::new("ibv-put-instructions", Unit::Count("instructions"), count)
                .target(Target::AtMost(150.0))
                .rounds(1),
        );
    }
    common::run("ibv on the stand-in HCA", rows)
}
