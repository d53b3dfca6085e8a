//! `farside where`: says what each rank of a running job is doing.

mod jobs;
mod stacks;

use std::process::ExitCode;

use self::jobs::Found;

/// The command line of `farside where`.
#[derive(clap::Args)]
pub struct Arguments {
    /// The job's launcher, or any of its ranks. It may be left out if you have only one job here
    #[arg(value_name = "PID", value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Add each thread's stack. This interrupts the threads with SIGURG, which can cut a sleep short
    #[arg(long)]
    stacks: bool,
    /// Print only the job's id, by which a launcher's job is told from others
    #[arg(long, hide = true)]
    identify: bool,
}

pub fn main(arguments: Arguments) -> farside::Result<ExitCode> {
    let flags = [(arguments.stacks, "--stacks"), (arguments.identify, "--identify")];
    let flags: Vec<&str> = flags.into_iter().filter_map(|(is_given, flag)| is_given.then_some(flag)).collect();
    let lines: Vec<String> = match jobs::find(arguments.pid)? {
        Found::Here(job) if arguments.identify => vec![format!("{:016x}", job.id)],
        Found::Here(job) => {
            let survey = job.survey(arguments.stacks)?;
            survey.lines.into_iter().chain(stacks::merge(&survey.stacks)).collect()
        }
        Found::Elsewhere(job) => job.ask(&flags)?.lines().map(String::from).collect(),
    };
    crate::console::print(lines).map(|()| ExitCode::SUCCESS)
}
