//! The `farside` command.

mod bench;
mod conduits;
mod console;
mod doctor;
mod info;
mod locate;
mod own_program;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// Runs, measures and checks PGAS jobs.
#[derive(Parser)]
#[command(name = "farside", version)]
enum Command {
    /// Start a program as a job of several ranks
    Run(run::Arguments),
    /// Measure each operation, or test every link of a fabric
    Bench(bench::Arguments),
    /// Check that the conduits work, here or on many hosts, and say why one does not
    Doctor(doctor::Arguments),
    /// Show the version, conduits, limits and settings
    Info(info::Arguments),
    /// Say what each rank of a running job is doing, and whom it waits for
    Where(locate::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse_from(run::respell(std::env::args_os())) {
        Command::Run(arguments) => run::main(arguments),
        Command::Bench(arguments) => bench::main(arguments),
        Command::Doctor(arguments) => doctor::main(arguments),
        Command::Info(arguments) => info::main(arguments),
        Command::Where(arguments) => locate::main(arguments),
    };
    outcome.unwrap_or_else(|error| console::fail(&error))
}
