//! A keeper that is this process's child.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use farside::tools::Moment;
use farside::{ErrorCode, Result, tools};
use rustix::process::Pid;

use super::channel::{Channel, Order, Report};
use super::launcher::Keepers;
use super::sleep::readable;
use super::{family, system};

/// How long a keeper may take to end once it has been dismissed.
const KEEPER_PATIENCE: Duration = Duration::from_secs(30);

pub struct LocalKeeper {
    process: Child,
    pub channel: Channel,
    /// A shell may have left children here before its `exec`, such as the `tee` of `> >(tee log)`.
    bystanders: Vec<Pid>,
}

impl LocalKeeper {
    /// The keeper leads a process group of its own, so that it outlives a `SIGKILL` to ours.
    pub fn start([input, output, error]: [Stdio; 3]) -> Result<LocalKeeper> {
        family::adopt_orphans().map_err(|cause| system("become a subreaper", cause))?;
        let bystanders = family::children();
        let start = || -> io::Result<_> {
            let (ours, theirs) = UnixStream::pair()?;
            rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?;
            let mut command = crate::own_program::command();
            command.args(["run", "--keeper", &theirs.as_raw_fd().to_string()]).process_group(0);
            let process = command.stdin(input).stdout(output).stderr(error).spawn()?;
            Ok(LocalKeeper { process, channel: Channel::new(ours), bystanders })
        };
        start().map_err(|cause| system("start the keeper process", cause))
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Lets the keeper end its ranks, or does so itself if the keeper has died.
    pub fn end(mut self) -> Result<()> {
        drop(self.channel);
        // Signals are blocked here, so a keeper that is stopped, or stuck on a dead file server, must not hold us.
        let (start, mut pause) = (Moment::now(), Duration::from_micros(50));
        while self.process.try_wait().is_ok_and(|status| status.is_none()) {
            if start.elapsed() > KEEPER_PATIENCE {
                let _ = self.process.kill();
                break;
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(20));
        }
        let status = self.process.wait().map_err(|cause| system("wait for the keeper process", cause))?;
        if status.success() {
            return Ok(());
        }
        family::kill_all(&self.bystanders);
        let summary = format!("the job was ended because its keeper process died ({status})");
        Err(tools::error(ErrorCode::LauncherLost, summary, None))
    }
}

impl Keepers for LocalKeeper {
    fn order(&mut self, order: Order) {
        self.channel.send(&order);
    }

    fn wait(&mut self, signals: BorrowedFd<'_>, deadline: Option<Moment>) -> io::Result<Vec<(usize, Report)>> {
        let [reported, _] = readable([self.channel.as_fd(), signals], deadline)?;
        Ok(reported.then(|| (0, self.channel.receive().unwrap_or(Report::Done))).into_iter().collect())
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.end()
    }
}
