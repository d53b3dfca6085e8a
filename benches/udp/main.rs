//! The udp conduit beside bare UDP, and UCX and Open MPI on TCP: over loopback, at MTU 1500, and at 1% loss.
//!
//! The last two run in a network namespace of their own, which needs `unshare`, `ip` and `nft` but not root.

#[path = "../common/mod.rs"]
mod common;
mod ranks;
mod updates;

use std::process::ExitCode;

use common::open_mpi::{self, TCP_PT2PT, TCP_UCX};
use common::{FARSIDE, Failure, Place, Probe, Row, Target, UcxFigure, Unit, farside_bench, limit, number, output, ucx};

const MIB: usize = 1 << 20;
const ETHERNET: &str = "ip link set lo up mtu 1500";
/// Otherwise a whole train crosses loopback as one packet, and is lost as one.
const WIRE: &str = "ip link set lo up mtu 1500 gso_max_segs 1";

fn main() -> ExitCode {
    if let Some(status) = ranks::main() {
        return status;
    }
    common::run(
        "udp, with shared memory off",
        [over_loopback(), small_pieces(), at_mtu_1500(), at_loss(), memory()].into_iter().flatten().collect(),
    )
}

fn over_loopback() -> Vec<Row> {
    let place = Place::pinned().env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", "lo");
    let latency = |name: &str| {
        Row::new(name, Unit::Nanoseconds, ours(&place, name, 8))
            .against(limit(&place, "udp-round-trip"), Target::AtMost(1.2))
    };
    let rate = |name: &str, test, iterations| {
        let theirs = ucx(&place, test, 8, iterations, UcxFigure::Rate, &[]);
        Row::new(name, Unit::PerSecond, ours(&place, name, 8)).against(theirs, Target::AtLeast(50.0)).rounds(3)
    };
    vec![
        latency("am-latency"),
        latency("put-latency"),
        latency("get-latency"),
        rate("put-rate", "ucp_put_bw", 15_000),
        rate("get-rate", "ucp_get", 6_000),
        rate("am-rate", "ucp_am_bw", 15_000),
        Row::new("put-1MiB-loopback", Unit::BytesPerSecond, ours(&place, "put-bandwidth", MIB))
            .beside(limit(&place, "udp-stream-65507")),
    ]
}

fn small_pieces() -> Vec<Row> {
    let place = Place::pinned().env("UCX_TLS", "tcp,self").env("UCX_NET_DEVICES", "lo");
    let updates = |name: &'static str| {
        Row::new(name, Unit::PerSecond, own(&place, 2, name))
            .against(open_mpi::probe(&place, TCP_PT2PT, "osc pt2pt", name), Target::AtLeast(20.0))
            .against(open_mpi::probe(&place, TCP_UCX, "osc ucx", name), Target::AtLeast(20.0))
            .rounds(3)
    };
    let strided = |name: &'static str| {
        Row::new(name, Unit::BytesPerSecond, own(&place, 2, name))
            .against(ours(&place, "put-bandwidth", MIB).labelled("contiguous"), Target::AtLeast(0.2))
    };
    vec![updates("atomic-updates"), updates("gups"), strided("strided-put-16"), strided("strided-put-64")]
}

fn at_mtu_1500() -> Vec<Row> {
    let row = |name: &str, bench: &'static str, buffer: &str| {
        let place = |place: &Place| place.clone().env("FARSIDE_UDP_BUFFER", buffer);
        Row::new(name, Unit::BytesPerSecond, isolated(ETHERNET, |inside| ours(&place(inside), bench, MIB)))
    };
    let bare = || isolated(ETHERNET, |place| limit(place, "udp-stream-gso"));
    vec![
        row("put-1MiB-mtu1500", "put-bandwidth", "4M").against(bare(), Target::AtLeast(0.6)),
        row("get-1MiB-mtu1500", "get-bandwidth", "4M").against(bare(), Target::AtLeast(0.6)),
        // What an ordinary user gets where `net.core.rmem_max` has its long-standing default.
        row("put-1MiB-small-buffer", "put-bandwidth", "208K").beside(bare()),
    ]
}

fn at_loss() -> Vec<Row> {
    // The loss-free path has the same rule, so that it pays the same to evaluate it.
    let path = |percent: u32, probe: &dyn Fn(&Place) -> Probe| {
        let rule = format!("meta l4proto udp numgen random mod 100 < {percent} drop");
        let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
        isolated(&format!("{WIRE} && nft 'table inet loss {{ {chain}; }}'"), probe)
    };
    let row = |name: &str, unit, probe: &dyn Fn(&Place) -> Probe, target| {
        Row::new(name, unit, path(1, probe)).against(path(0, probe).labelled("without loss"), target)
    };
    vec![
        row("mean-put-1%-loss", Unit::Nanoseconds, &|place| own(place, 2, "mean-put"), Target::AtMost(3.0)),
        row("put-1MiB-1%-loss", Unit::BytesPerSecond, &|place| ours(place, "put-bandwidth", MIB), Target::AtLeast(0.5)),
        row("get-1MiB-1%-loss", Unit::BytesPerSecond, &|place| ours(place, "get-bandwidth", MIB), Target::AtLeast(0.5)),
    ]
}

fn memory() -> Vec<Row> {
    let place = Place::default();
    let per_peer = |name: &'static str| {
        let place = place.clone();
        Probe::new("farside", move || Ok((run_ranks(&place, 128, name)? - run_ranks(&place, 64, name)?) / 64.0))
    };
    vec![
        Row::new("heap-after-10M-operations", Unit::Bytes, own(&Place::pinned(), 2, "heap-late"))
            .against(own(&Place::pinned(), 2, "heap-early").labelled("after 1M"), Target::AtMost(1.05))
            .rounds(1),
        Row::new("heap-per-unused-peer", Unit::Bytes, per_peer("heap-unused")).target(Target::AtMost(256.0)).rounds(1),
        Row::new("heap-per-idle-peer", Unit::Bytes, per_peer("heap-idle")).target(Target::AtMost(256.0)).rounds(1),
        Row::new("heap-per-idle-peer-on-rank-0", Unit::Bytes, per_peer("heap-idle-root"))
            .target(Target::AtMost(256.0))
            .rounds(1),
    ]
}

fn ours(place: &Place, name: &str, bytes: usize) -> Probe {
    farside_bench(place, name, bytes, &["--conduit", "udp"])
}

/// One of the measurements in `ranks`.
fn own(place: &Place, ranks: usize, name: &'static str) -> Probe {
    let place = place.clone();
    Probe::new("farside", move || run_ranks(&place, ranks, name))
}

fn run_ranks(place: &Place, ranks: usize, name: &str) -> common::Outcome<f64> {
    let mut command = place.command(FARSIDE)?;
    command.args(["run", "-n", &ranks.to_string(), "--conduit", "udp", "--env", "FARSIDE_SHARED_MEMORY=off"]);
    number(&output(command.arg(std::env::current_exe()?).args([ranks::FLAG, name]))?)
}

/// A probe that runs in a new network namespace after the shell command `setup`, or says why it cannot.
fn isolated(setup: &str, probe: impl FnOnce(&Place) -> Probe) -> Probe {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {setup} && exec \"$@\"");
    let place = Place::pinned().wrapped(&["unshare", "--user", "--map-root-user", "--net", "sh", "-c", &script, "sh"]);
    match place.command("true").and_then(|mut command| output(&mut command)) {
        Ok(_) => probe(&place),
        Err(Failure::Absent(why) | Failure::Broken(why)) => {
            Probe::new("farside", move || Err(Failure::Absent(format!("cannot set up a network namespace: {why}"))))
        }
    }
}
