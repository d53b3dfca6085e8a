//! Takes the link between two Soft-RoCE guests down and up again, many times: under a bare verbs program, which shows
//! what the device does, and under farside, which must lose and repeat nothing.

#[path = "../../tests/ibv/exactly_once.rs"]
mod exactly_once;

use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Parser;

/// Flaps a link under traffic, and counts what goes wrong.
#[derive(Parser)]
struct Options {
    #[arg(value_parser = ["bare", "farside"], default_values = ["bare", "farside"])]
    programs: Vec<String>,
    /// How often the link goes down, for a second each time
    #[arg(long, default_value_t = 100)]
    flaps: u32,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    if std::env::var_os("FARSIDE_RANK").is_some() {
        let job = farside::init()?;
        exactly_once::run(&job)?;
        return Ok(job.finalize().map(|()| ExitCode::SUCCESS)?);
    }
    let (options, root, scratch) = (Options::parse(), Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir()?);
    let mut outcome = ExitCode::SUCCESS;
    for name in options.programs.iter().filter(|_| options.bench) {
        let (program, script) = (scratch.path().join(format!("{name}-rank")), scratch.path().join("script"));
        if name == "bare" {
            let mut compiler = Command::new("cc");
            compiler.args(["-O2", "-pthread", "-o"]).args([&program, &root.join("benches/flaps/bare.c")]);
            if !compiler.arg("-libverbs").status()?.success() {
                return Err("the bare program needs libibverbs-dev".into());
            }
        } else {
            std::os::unix::fs::symlink(std::env::current_exe()?, &program)?;
        }
        std::fs::write(&script, format!("program={name} flaps={}\n{}", options.flaps, include_str!("guest.sh")))?;
        println!("{name}:");
        let mut guests = Command::new(root.join("tests/system/softroce"));
        guests.args(["-n", "2", "-t", &(120 + 15 * options.flaps).to_string(), "-f"]).args([program, script]);
        if !guests.status()?.success() {
            outcome = ExitCode::FAILURE;
        }
    }
    Ok(outcome)
}
