//! udp beside the kernel's TCP, between two network namespaces that are 20 ms and 200 Mbit/s apart.
//!
//! As root, with iproute2, nftables and either netem or vde-switch and vde-wirefilter: `cargo bench --bench delayed [-- FILTER]`

#[path = "../../tests/common/mod.rs"]
mod common;
mod ends;
#[path = "../common/mod.rs"]
mod figures;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/udp/lab.rs"]
mod lab;
mod path;

use std::process::ExitCode;

use self::figures::Target::AtLeast;
use self::figures::Unit::BytesPerSecond;
use self::figures::{Probe, RUST, Row};
use self::path::Path;

const ROUNDS: usize = 3;
/// The kernel's ways of controlling congestion that are compared, where it has them.
const ALGORITHMS: [&str; 2] = ["bbr", "cubic"];
const DEEP: Path = Path { queue: 1 << 20, loss_percent: 0 };

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, part, detail, ..] = &arguments[..]
        && flag == ends::FLAG
    {
        ends::play(part, detail);
        return ExitCode::SUCCESS;
    }
    let tcp = |path: Path| ALGORITHMS.map(|name| Probe::new(format!("TCP {name}"), move || path.tcp(name)));
    let row = |name: &str, path: Path, (operation, buffer), tcp: &[Probe]| {
        let ours = Probe::new(RUST, move || path.farside(operation, buffer));
        let row = Row::new(format!("20ms-{name}"), BytesPerSecond, ours).rounds(ROUNDS);
        tcp.iter().fold(row, |row, tcp| row.against(tcp.clone(), AtLeast(0.8)))
    };
    let (shallow, lossy, deep) = (Path { queue: 32_000, ..DEEP }, Path { loss_percent: 1, ..DEEP }, tcp(DEEP));
    let rows = vec![
        row("put-32KB-queue", shallow, ("put", "4M"), &tcp(shallow)),
        row("put-1%-loss", lossy, ("put", "4M"), &tcp(lossy)),
        // What an ordinary user gets where `net.core.rmem_max` has its long-standing default.
        row("put-small-buffer", DEEP, ("put", "208K"), &deep),
        row("get-small-buffer", DEEP, ("get", "208K"), &deep),
        row("broadcast", DEEP, ("broadcast", "4M"), &deep),
    ];
    figures::run("udp and TCP, at 20 ms and 200 Mbit/s", rows)
}
