//! farside on shared memory, beside the bare machine's limits, UCX and Open MPI. `docs/benchmarks.md` has the method.

#[path = "../common/mod.rs"]
mod common;
mod crowd;
mod instructions;
mod open_mpi;

use std::process::{Command, ExitCode};

use common::Target::{AtLeast, AtMost};
use common::{FARSIDE, Outcome, Place, Row, UcxFigure, Unit};
use instructions::Counts;

const MIB: usize = 1 << 20;
const CROWD: usize = 128;

/// The argument that makes this program a rank of one of its own jobs. The next one names the part to play.
const AS_RANK: &str = "--as-rank";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let played = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [AS_RANK, "instructions"] => instructions::play(),
        [AS_RANK, "start"] => crowd::start_and_end(),
        [AS_RANK, "all-to-all"] => crowd::all_to_all(),
        _ => return compare(),
    };
    played.map_or_else(
        |error| {
            eprintln!("{}", error.diagnosis());
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn compare() -> ExitCode {
    let place = Place::pinned().env("UCX_TLS", "sm,self");
    let ours = |name, bytes| common::farside_bench(&place, name, bytes, &["--conduit", "smp"]);
    let bare = |name| common::limit(&place, name);
    let mpi = |label, name| open_mpi::probe(&place, label, name);
    let ucx = |test, bytes, iterations, figure| common::ucx(&place, test, bytes, iterations, figure, &[]);
    let transport = common::ucx(&place, "am_bw", 8, 600_000, UcxFigure::Rate, &["-x", "posix", "-d", "memory"]);

    let counts = Counts::default();
    let mut rows = Vec::from(instructions::OPERATIONS.map(|name| {
        let row = Row::new(format!("{name}-instructions"), Unit::Count("instr"), counts.probe(name));
        row.target(AtMost(25.0)).rounds(1)
    }));
    rows.extend([
        Row::new("put-8B", Unit::Nanoseconds, ours("put-latency", 8)).against(mpi("put, flush", "put-8"), AtMost(0.1)),
        Row::new("get-8B", Unit::Nanoseconds, ours("get-latency", 8)).against(mpi("get, flush", "get-8"), AtMost(0.1)),
        Row::new("put-1MiB", Unit::BytesPerSecond, ours("put-bandwidth", MIB))
            .against(bare("memcpy-1MiB"), AtLeast(0.95))
            .beside(ucx("ucp_put_bw", MIB, 900, UcxFigure::Bandwidth)),
        Row::new("put-64MiB", Unit::BytesPerSecond, ours("put-bandwidth", 64 * MIB))
            .against(bare("memcpy-64MiB"), AtLeast(0.95))
            .beside(mpi("put, flush", "put-64MiB")),
        Row::new("am-round-trip", Unit::Nanoseconds, ours("am-latency", 0))
            .against(bare("cache-line-round-trip"), AtMost(1.15))
            .beside(ucx("ucp_am_lat", 8, 90_000, UcxFigure::RoundTrip))
            .beside(mpi("send, receive", "round-trip")),
        Row::new("am-rate", Unit::PerSecond, ours("am-rate", 0))
            .against(ucx("ucp_am_bw", 8, 600_000, UcxFigure::Rate), AtLeast(3.0))
            .beside(transport.labelled("UCX am_bw (UCT alone)")),
        Row::new("barrier", Unit::Nanoseconds, ours("barrier", 0))
            .against(bare("cache-line-round-trip"), AtMost(0.7))
            .beside(mpi("barrier", "barrier")),
        Row::new(format!("start-{CROWD}"), Unit::Nanoseconds, crowd::start_probe(CROWD))
            .against(open_mpi::start_probe(CROWD), AtMost(0.3))
            .rounds(3),
        Row::new(format!("memory-{CROWD}"), Unit::Bytes, crowd::memory_probe(CROWD))
            .target(AtMost(4.0 * MIB as f64))
            .rounds(2),
    ]);
    common::run(&format!("Shared memory, with pairs of ranks on CPUs {:?}", place.cpus), rows)
}

/// A job in which `ranks` copies of this program play `part`, each started through `wrapper`.
fn own_job(ranks: usize, wrapper: &[String], part: &str) -> Outcome<Command> {
    let mut command = Place::default().command(FARSIDE)?;
    command.args(["run", "-n", &ranks.to_string(), "--conduit", "smp", "--"]).args(wrapper);
    command.arg(std::env::current_exe()?).args([AS_RANK, part]);
    Ok(command)
}
