//! Runs a job in a child process and reads what its ranks print.
//!
//! Rank 0 may be on another host, away from the user's terminal and files, so it sends its results here as data. The
//! launcher needs a process to itself, and gets its plan on standard input.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use farside::Result;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use super::system;
use crate::run::{self, Plan};

/// How a job ended.
pub struct Ending {
    /// As a shell gives it.
    pub status: u8,
    /// Standard error, if the job had a time limit.
    pub errors: String,
    pub timed_out: bool,
}

/// Runs `plan`, and gives `take` each line of its output for as long as that returns true. With a `limit`, the job is
/// ended after that long, and its standard error is kept instead of shown.
pub fn run(plan: &Plan, limit: Option<Duration>, mut take: impl FnMut(&str) -> bool) -> Result<Ending> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("farside").args(["bench", "--launch-plan"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    command.stderr(if limit.is_some() { Stdio::piped() } else { Stdio::inherit() });
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let plan = postcard::to_stdvec(plan).map_err(|cause| system("encode the job's plan", cause))?;
    let mut child = command.spawn().map_err(|cause| system("start the launcher", cause))?;
    // A launcher that ends before it has read the plan says why.
    let _ = child.stdin.take().expect("it is piped").write_all(&plan);

    // Until the child is waited for, its id cannot pass to another process.
    let (id, stdout, stderr) = (Pid::from_child(&child), child.stdout.take().expect("it is piped"), child.stderr.take());
    let kill = move || _ = kill_process(id, Signal::KILL);
    let (errors, timed_out) = std::thread::scope(|scope| {
        let (done, finished) = mpsc::channel::<()>();
        let watch = limit.map(|limit| {
            scope.spawn(move || (finished.recv_timeout(limit) == Err(RecvTimeoutError::Timeout)).then(kill).is_some())
        });
        let errors = stderr.map(|mut stderr| {
            scope.spawn(move || {
                let mut bytes = vec![];
                let _ = stderr.read_to_end(&mut bytes);
                String::from_utf8_lossy(&bytes).into_owned()
            })
        });
        let mut lines = BufReader::new(stdout).split(b'\n').map_while(io::Result::ok);
        if !lines.all(|line| take(&String::from_utf8_lossy(&line))) {
            kill();
        }
        let errors = errors.and_then(|errors| errors.join().ok()).unwrap_or_default();
        drop(done);
        (errors, watch.is_some_and(|watch| watch.join().unwrap_or(false)))
    });
    let status = child.wait().map_err(|cause| system("wait for the launcher", cause))?;
    let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    Ok(Ending { status, errors, timed_out })
}

/// What the child process does.
pub fn launch_plan() -> Result<ExitCode> {
    let mut bytes = vec![];
    io::stdin().read_to_end(&mut bytes).map_err(|cause| system("read the job's plan", cause))?;
    run::launch(postcard::from_bytes(&bytes).map_err(|cause| system("read the job's plan", cause))?)
}
