//! A soak: every kind of traffic at once, for a long time, on each conduit. It fails on wrong data, on a stall, and if
//! memory, descriptors or threads grow. `docs/benchmarks.md` has the method.

#[path = "../common/allocator.rs"]
mod allocator;
mod collective;
mod data;
mod gauges;
mod lane;
mod messages;
#[path = "../common/process.rs"]
mod process;
mod rank;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Parser;

const FARSIDE: &str = env!("CARGO_BIN_EXE_farside");
/// What a guest may take beyond the soak itself, to boot and to report a stall.
const GUEST_SECONDS: u64 = 900;

/// Soaks farside in checked traffic, on the named conduits side by side.
#[derive(Parser)]
struct Options {
    /// ibv runs on Soft-RoCE, in a QEMU guest; in mixed, pairs of ranks share memory and udp joins the pairs
    #[arg(value_parser = ["smp", "udp", "mixed", "ibv"], default_values = ["smp", "udp", "mixed", "ibv"])]
    conduits: Vec<String>,
    /// How long to run
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..1 << 32))]
    seconds: u64,
    /// The ranks in each job
    #[arg(long, default_value_t = 4)]
    ranks: usize,
    /// The threads of each rank
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    threads: u16,
    /// The percentage of datagrams that udp and mixed lose, in network namespaces of their own
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=20))]
    loss: u8,
    /// Chooses each thread's operations, but not how threads interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> std::io::Result<ExitCode> {
    allocator::start_counting();
    let options = Options::parse();
    if farside::is_launched() {
        return Ok(rank::run(options.seconds, options.threads.into(), options.seed));
    }
    if cfg!(debug_assertions) && !options.bench {
        println!("soak: this build is not optimized; run `cargo bench --bench soak`");
        return Ok(ExitCode::SUCCESS);
    }
    let scratch = tempfile::tempdir()?;
    let start = |conduit: &String| match conduit.as_str() {
        "ibv" => in_guest(&options, scratch.path())?.spawn(),
        _ => launcher(options.loss)
            .args(launch(&options, conduit))
            .arg(std::env::current_exe()?)
            .args(part(&options))
            .spawn(),
    };
    let jobs: Vec<_> = options.conduits.iter().map(start).collect();
    let mut code = ExitCode::SUCCESS;
    for (conduit, job) in options.conduits.iter().zip(jobs) {
        match job.and_then(|mut job| job.wait()) {
            Ok(status) if status.success() => continue,
            Ok(status) => println!("{conduit}: FAILED with {status}"),
            Err(cause) => println!("{conduit}: FAILED to start: {cause}"),
        }
        code = ExitCode::FAILURE;
    }
    Ok(code)
}

fn launcher(loss: u8) -> Command {
    if loss == 0 {
        return Command::new(FARSIDE);
    }
    let rule = format!("type filter hook input priority 0; meta l4proto udp numgen random mod 100 < {loss} drop;");
    let script = format!(
        "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up mtu 1500 gso_max_segs 1 && \
         nft 'table inet loss {{ chain input {{ {rule} }}; }}' && exec \"$@\""
    );
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--net", "sh", "-c", &script, "sh", FARSIDE]);
    command
}

/// The launcher's arguments, up to the program.
fn launch(options: &Options, conduit: &str) -> Vec<String> {
    // Each thread's region and the room to allocate in.
    let segment = usize::from(options.threads) * options.ranks * lane::REGION + (8 << 20);
    let (conduit, sharing) = match conduit {
        "smp" => (conduit, "SHARED_MEMORY=on"),
        "mixed" => ("udp", "NEIGHBOURHOOD_SIZE=2"),
        _ => (conduit, "SHARED_MEMORY=off"),
    };
    words(&format!(
        "run -n {} --conduit {conduit} --env FARSIDE_{sharing} \
         --env FARSIDE_SEGMENT_SIZE={segment} --env FARSIDE_STALL_ABORT=300 --",
        options.ranks
    ))
}

/// A rank's arguments.
fn part(options: &Options) -> Vec<String> {
    words(&format!("--seconds {} --threads {} --seed {}", options.seconds, options.threads, options.seed))
}

fn in_guest(options: &Options, scratch: &Path) -> std::io::Result<Command> {
    let (script, program) = (scratch.join("script"), scratch.join("soak"));
    fs::write(&script, format!("farside {} soak {}\n", launch(options, "ibv").join(" "), part(options).join(" ")))?;
    symlink(std::env::current_exe()?, &program)?;
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/softroce"));
    let limit = (options.seconds + GUEST_SECONDS).to_string();
    command.args(["-c", "2", "-t", &limit, "-f", FARSIDE, "-f"]).args([program, script]);
    Ok(command)
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}
