//! The process that the user started: it connects the judge to the keeper, to signals and to the clock.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::time::Instant;

use farside::{ErrorCode, Result, tools};
use rustix::process::Signal;
use rustix::rand::GetRandomFlags;

use super::channel::{Channel, Order, Report, readable};
use super::judge::Judge;
use super::signals::{self, Signals};
use super::{Plan, family, system};

/// Runs a job to its end, and returns the status to exit with. A job that failed has already said why.
///
/// Call it while the process has one thread, since another thread would take the signals meant for the job.
pub fn launch(mut plan: Plan) -> Result<ExitCode> {
    let mut judge = Judge::new(plan.ranks);
    plan.environment.extend([
        ("FARSIDE_SIZE".into(), plan.ranks.to_string().into()),
        ("FARSIDE_ROOT".into(), format!("@farside-root-{}", random_text()?).into()),
        ("FARSIDE_JOB_KEY".into(), random_text()?.into()),
    ]);
    let signals = Signals::take(&signals::passed_on()).map_err(|cause| system("take signals", cause))?;
    family::adopt_orphans().map_err(|cause| system("become a subreaper", cause))?;
    // A shell may have left children here before its `exec`, such as the `tee` of `> >(tee log)`.
    let bystanders = family::children();
    let (mut keeper, channel) = start_keeper().map_err(|cause| system("start the keeper process", cause))?;
    channel.send(&Order::Start(plan));

    let outcome = supervise(&mut judge, &channel, &signals);
    drop(channel);
    let keeper_status = keeper.wait().map_err(|cause| system("wait for the keeper process", cause))?;
    if !keeper_status.success() {
        family::kill_all(&bystanders);
        let summary = format!("the job was ended because its keeper process died ({keeper_status})");
        return Err(tools::error(ErrorCode::LauncherLost, summary, None));
    }
    outcome.map_err(|cause| system("wait for the job", cause))?;
    drop(signals);
    if let Some(line) = judge.unsaid() {
        let _ = writeln!(io::stderr(), "{line}");
    }
    Ok(judge.status().into())
}

/// 128 random bits, in hexadecimal.
pub fn random_text() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, GetRandomFlags::empty()).map_err(|cause| system("get random bytes", cause))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// The keeper leads a process group of its own, so that it outlives a `SIGKILL` to ours.
fn start_keeper() -> io::Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("farside").args(["run", "--keeper", &theirs.as_raw_fd().to_string()]).process_group(0);
    Ok((command.spawn()?, Channel::new(ours)))
}

/// Returns when the keeper is done or dead, or the judge will wait for it no longer.
fn supervise(judge: &mut Judge, channel: &Channel, signals: &Signals) -> io::Result<()> {
    while !judge.has_given_up() {
        let [reported, signalled] = readable([channel.as_fd(), signals.as_fd()], judge.deadline())?;
        let now = Instant::now();
        let received = if signalled { signals.next() } else { None };
        if let Some(received) = &received {
            judge.handle_signal(received, now);
        }
        if reported {
            match channel.receive() {
                Some(Report::Done) | None => break,
                Some(report) => judge.handle_report(report, now),
            }
        }
        judge.handle_time(now);
        while let Some(order) = judge.poll_order() {
            channel.send(&order);
        }
        if received.is_some_and(|received| received.signal == libc::SIGTSTP) {
            // The shell takes the job for stopped when this process is. Its `SIGCONT` is passed on in turn.
            rustix::process::kill_process(rustix::process::getpid(), Signal::STOP)?;
        }
    }
    Ok(())
}
