//! Runs a job in a child process and reads what its ranks print.
//!
//! Rank 0 may be on another host, away from the user's terminal and files, so it sends its results here as data. The
//! launcher needs a process to itself, and gets its plan on standard input.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use farside::Result;
use farside::tools::Moment;
use rustix::process::{Signal, set_parent_process_death_signal};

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

/// Runs `plan`, and gives `take` each line of its output for as long as that returns true. With `patience`, the job is
/// ended once it has printed no line for that long, and its standard error is kept instead of shown.
pub fn run(plan: &Plan, patience: Option<Duration>, mut take: impl FnMut(&str) -> bool) -> Result<Ending> {
    let mut child = start(plan, patience.is_some())?;
    let (sender, arrivals) = mpsc::channel();
    forward(child.stdout.take(), sender.clone(), Line::Output);
    forward(child.stderr.take(), sender, Line::Error);

    let next_deadline = || Moment::now() + patience.unwrap_or(Duration::MAX);
    let (mut errors, mut timed_out, mut deadline) = (String::new(), false, next_deadline());
    loop {
        match arrivals.recv_timeout(patience.map_or(Duration::MAX, |_| deadline.rest().unwrap_or_default())) {
            Ok(Line::Output(line)) if take(&line) => deadline = next_deadline(),
            Err(RecvTimeoutError::Timeout) if !deadline.has_passed() => {}
            Ok(Line::Error(line)) => errors += &format!("{line}\n"),
            Err(RecvTimeoutError::Disconnected) => break,
            unwanted => {
                timed_out = unwanted.is_err();
                // The launcher's keepers end the job when it dies.
                let _ = child.kill();
                break;
            }
        }
    }
    let status = child.wait().map_err(|cause| system("wait for the launcher", cause))?;
    let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    Ok(Ending { status, errors, timed_out })
}

fn start(plan: &Plan, pipes_errors: bool) -> Result<Child> {
    let mut command = crate::own_program::command();
    command.args(["bench", "--launch-plan"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    command.stderr(if pipes_errors { Stdio::piped() } else { Stdio::inherit() });
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let plan = postcard::to_stdvec(plan).map_err(|cause| system("encode the job's plan", io::Error::other(cause)))?;
    let mut child = command.spawn().map_err(|cause| system("start the launcher", cause))?;
    // A launcher that ends before it has read the plan says why.
    let _ = child.stdin.take().expect("it is piped").write_all(&plan);
    Ok(child)
}

enum Line {
    Output(String),
    Error(String),
}

/// Nobody waits for the thread, since a process that outlives a killed launcher may hold the pipe open.
fn forward(stream: Option<impl Read + Send + 'static>, to: mpsc::Sender<Line>, kind: fn(String) -> Line) {
    let Some(stream) = stream else { return };
    std::thread::spawn(move || {
        let mut lines = BufReader::new(stream).split(b'\n').map_while(io::Result::ok);
        lines.try_for_each(|line| to.send(kind(String::from_utf8_lossy(&line).into_owned())))
    });
}

/// What the child process does.
pub fn launch_plan() -> Result<ExitCode> {
    let mut bytes = vec![];
    io::stdin().read_to_end(&mut bytes).map_err(|cause| system("read the job's plan", cause))?;
    let plan = postcard::from_bytes(&bytes).map_err(|cause| system("read the job's plan", io::Error::other(cause)))?;
    run::launch(plan)
}
