//! farside, from Rust and from C, beside GASNet-EX, UCX, Open MPI and the bare machine, on smp and udp.
//! `docs/benchmarks.md` has the method.

#[path = "../common/allocator.rs"]
mod allocator;
#[path = "../common/mod.rs"]
mod common;
mod crowded;
mod curves;
mod instructions;
mod irregular;
mod plots;
mod probes;
mod ranks;
mod shmem;
mod smp;
mod sweep;
mod udp;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use self::common::Place;

const MIB: usize = 1 << 20;

/// Measures farside beside GASNet-EX (from GASNET_PREFIX), UCX, Open MPI and the bare machine.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    run: common::Options,
    /// Draw the plots in this folder
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
}

fn main() -> ExitCode {
    if let Some(part) = std::env::args().skip_while(|argument| argument != ranks::FLAG).nth(1) {
        let outcome = ranks::play(&part).inspect_err(|error| eprintln!("{}", error.diagnosis()));
        return outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let (options, place) = (Options::parse(), Place::pinned());
    let rows = [
        smp::rows(&place),
        udp::rows(&place),
        crowded::rows(&place),
        irregular::rows(&place),
        shmem::rows(&place),
        sweep::rows(&place),
        instructions::rows(&place),
    ];
    let title = format!("farside and its peers, on CPUs {:?}", place.cpus);
    common::conclude(options.run.report(&title, rows.into_iter().flatten().collect()).and_then(|report| {
        if let (Some(report), Some(folder)) = (&report, &options.plots) {
            plots::draw(report, folder)
                .and_then(|()| curves::draw(report, folder))
                .map_err(|why| format!("cannot draw in {}: {why}", folder.display()))?;
        }
        Ok(report)
    }))
}
