//! farside on shared memory, beside the bare machine's limits, UCX and Open MPI. `docs/benchmarks.md` has the method.

#[path = "../common/mod.rs"]
mod common;
mod crowd;
mod instructions;
mod scan;

use std::process::{Command, ExitCode};

use common::Target::{AtLeast, AtMost};
use common::{FARSIDE, Outcome, Place, Row, UcxFigure, Unit, open_mpi};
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
        [AS_RANK, "scan-array"] => scan::array(),
        [AS_RANK, "scan-vec"] => scan::vec(),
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
    let mpi = |label, name| open_mpi::probe(&place, open_mpi::SHARED_MEMORY, label, name);
    let collective = |row: &str, name, bytes, theirs, most| {
        Row::new(row, Unit::Nanoseconds, ours(name, bytes))
            .against(mpi("by default", theirs), AtMost(most))
            .against(open_mpi::probe(&place, open_mpi::COLL_SM, "coll sm", theirs), AtMost(most))
            .against(open_mpi::probe(&place, open_mpi::TWO_COPIES, "without CMA", theirs), AtMost(most))
            .rounds(5)
    };
    let ucx = |test, bytes, iterations, figure| common::ucx(&place, test, bytes, iterations, figure, &[]);
    let transport = common::ucx(&place, "am_bw", 8, 600_000, UcxFigure::Rate, &["-x", "posix", "-d", "memory"]);

    let counts = Counts::default();
    let mut rows = Vec::from(instructions::OPERATIONS.map(|name| {
        let row = Row::new(format!("{name}-instructions"), Unit::Count("instr"), counts.probe(name));
        row.target(AtMost(25.0)).rounds(1)
    }));
    rows.extend([
        Row::new(
            "fetch-add-instructions",
            Unit::Count("instr"),
            counts.probe("fetch_add").labelled("farside Atomics::fetch_add"),
        )
        .rounds(1),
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
        Row::new("fetch-add", Unit::Nanoseconds, ours("fetch-add", 8)).against(bare("fetch-add"), AtMost(1.3)),
        collective("allreduce-8B", "allreduce", 8, "allreduce-8", 0.5),
        collective("allreduce-1MiB", "allreduce", MIB, "allreduce-1MiB", 1.0),
        collective("broadcast-1MiB", "broadcast", MIB, "broadcast-1MiB", 1.0),
        Row::new("array-scan-64MiB", Unit::Nanoseconds, scan::probe(&place, "farside", "scan-array"))
            .against(scan::probe(&place, "Vec", "scan-vec"), AtMost(1.2)),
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
