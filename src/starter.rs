//! Lets a program start its own ranks on this host, so that `cargo run` is enough.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::bootstrap::{DROPPED_PATIENCE, random_name};
use crate::core::is_launched;

/// More than any host has CPUs.
const MOST_RANKS: usize = 4096;

/// Makes a program that no launcher has started run as `count` ranks on this host. Call it first in `main`.
///
/// The process then starts itself `count` times, with the same arguments, waits, and exits with the status of the first
/// rank that failed. In those ranks, and under `farside run`, `srun` or `mpirun`, the call does nothing. Rank 0 gets the
/// standard input. `cargo test` never runs `main`, and so is not affected.
///
/// ```no_run
/// fn main() -> farside::Result<()> {
///     farside::start_ranks(4)?;
///     let job = farside::init()?;
///     println!("rank {} of {}", job.rank(), job.size());
///     job.finalize()
/// }
/// ```
pub fn start_ranks(count: usize) -> Result<()> {
    if !(1..=MOST_RANKS).contains(&count) {
        let summary = format!("a program can start from 1 to {MOST_RANKS} ranks, not {count}");
        return Err(Error::new(ErrorCode::BadArgument, summary));
    }
    if is_launched() {
        return Ok(());
    }
    let (root, key) = (format!("@{}", random_name()?), random_name()?);
    let start = |rank: usize| {
        let mut command = rank_command((rank, count), &root, &key)?;
        command.args(std::env::args_os().skip(1)).stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        command.spawn().map(Rank)
    };
    let ranks =
        (0..count).map(start).collect::<std::io::Result<_>>().map_err(|cause| Error::system("start a rank", cause))?;
    let failure = watch(ranks);
    std::process::exit(
        failure.map_or(0, |status| status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)),
    )
}

/// This program again, as one rank of a job. It is killed when the calling thread ends.
pub(crate) fn rank_command((rank, size): (usize, usize), root: &str, key: &str) -> std::io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env("FARSIDE_RANK", rank.to_string()).env("FARSIDE_SIZE", size.to_string());
    command.env("FARSIDE_ROOT", root).env("FARSIDE_JOB_KEY", key);
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?))
    };
    Ok(command)
}

/// Gives the first failure. After that the others have a while to print their own errors.
fn watch(mut running: Vec<Rank>) -> Option<ExitStatus> {
    let mut failure: Option<(ExitStatus, Moment)> = None;
    while !running.is_empty() && !failure.is_some_and(|(_, deadline)| deadline.has_passed()) {
        std::thread::sleep(Duration::from_millis(10));
        running.retain_mut(|Rank(process)| {
            let Ok(Some(status)) = process.try_wait() else { return true };
            // A rank that a signal has killed is the cause, and those that exit have only lost it.
            if !status.success()
                && failure.is_none_or(|(first, _)| first.signal().is_none() && status.signal().is_some())
            {
                failure = Some((status, Moment::now() + DROPPED_PATIENCE));
            }
            false
        });
    }
    failure.map(|(status, _)| status)
}

struct Rank(Child);

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
