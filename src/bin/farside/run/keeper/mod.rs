//! The parent of one host's ranks. It starts, signals and reaps them, and leaves every decision to the launcher.

mod links;
mod spawn;

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use farside::tools::Moment;
use farside::tools::launch::Root;
use farside::{Error, ErrorCode, Result, tools};
use rustix::process::{self, Pid, WaitOptions};

use super::assignment::Assignment;
use super::binding::Topology;
use super::channel::{Channel, Event, Exit, Order, Report};
use super::output::{Closing, EchoTest, Output};
use super::signals::{self, Signals};
use super::sleep::readable;
use super::{family, raise_file_limit, random_text, system};
use links::Links;
use spawn::{Program, RankSetup};

/// How long processes that the ranks left behind, such as a `tee`, have to end by themselves.
const LINGER: Duration = Duration::from_millis(250);

/// Keeps the job of the launcher at the other end of `descriptor`.
pub fn main(descriptor: RawFd) -> Result<ExitCode> {
    // SAFETY: `fcntl` takes any number, and fails if it is not an open descriptor.
    if descriptor < 3 || unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) } != 0 {
        return Err(tools::error(ErrorCode::BadArgument, "--keeper is for the launcher's own use", None));
    }
    // SAFETY: the descriptor is open, and inherited, so nothing else in this process owns it.
    let channel = Arc::new(Channel::new(unsafe { UnixStream::from_raw_fd(descriptor) }));
    // Not "farside", so that whoever kills the launcher by name leaves this process to clean up.
    let _ = rustix::thread::set_name(c"rank-keeper");
    // Signals for the job come through the launcher. With `SIGTTOU` blocked, a background group may write to a terminal.
    signals::set_mask(&signals::set(&[signals::passed_on(), vec![libc::SIGTTOU, libc::SIGXFSZ]].concat()));
    let Some(Order::Prepare(assignment)) = channel.receive() else { return Ok(ExitCode::SUCCESS) };

    match Keeper::new(*assignment, &channel) {
        Ok(mut keeper) => {
            channel.send(&Report::Ready(keeper.root.as_ref().map(Root::to_string)));
            let Some(Order::Start { root }) = channel.receive() else { return Ok(ExitCode::SUCCESS) };
            keeper.program.set("FARSIDE_ROOT", &root)?;
            let outcome = keeper.run();
            family::kill_all(&[]);
            outcome.map_err(|cause| system("watch the ranks", cause))?;
        }
        Err(Refusal(error, status)) => channel.send(&Report::Refused(error, status)),
    }
    Ok(ExitCode::SUCCESS)
}

/// Why ranks cannot be started, and the status that says so.
struct Refusal(Error, u8);

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        let status = crate::console::status_of(&error);
        Refusal(error, status)
    }
}

struct Keeper {
    assignment: Assignment,
    /// Holds the port at which rank 0 listens for other hosts.
    root: Option<Root>,
    channel: Arc<Channel>,
    links: Arc<Links>,
    output: Output,
    child_signals: Signals,
    program: Program,
    shares: Option<Vec<Vec<usize>>>,
    /// The process group in which rank 0 can read the terminal, if that is its input.
    terminal_group: Option<Pid>,
    unstarted: Range<usize>,
    is_suspended: bool,
    /// The rank of each child that has not been reaped.
    running: HashMap<Pid, usize>,
}

impl Keeper {
    fn new(assignment: Assignment, channel: &Arc<Channel>) -> Result<Keeper, Refusal> {
        let ranks = assignment.ranks.clone();
        assignment.enter_directory()?;
        family::adopt_orphans().map_err(|cause| system("become a subreaper", cause))?;
        let child_signals = Signals::take(&[libc::SIGCHLD]).map_err(|cause| system("take signals", cause))?;
        // A link, and two pipes.
        let open_files = raise_file_limit(ranks.len(), "ranks", 3)?;
        let shares = Topology::allowed()?.divide(ranks.len(), assignment.binding)?;
        let name = format!("farside-launcher-{}", random_text()?);
        let links = Links::listen(&name, ranks.clone(), channel).map_err(|cause| system("listen for ranks", cause))?;
        let mut program = Program::find(&assignment, open_files)?;
        program.set("FARSIDE_LAUNCHER", &format!("@{name}"))?;
        let launcher_group = process::getppid().and_then(family::group_of);
        Ok(Keeper {
            root: assignment.reserves_root.then(Root::reserve).transpose()?,
            output: Output::start(assignment.screens, channel)
                .map_err(|cause| system("carry the ranks' output", cause))?,
            assignment,
            program,
            channel: channel.clone(),
            links: Arc::new(links),
            child_signals,
            shares,
            terminal_group: launcher_group.filter(|_| io::stdin().is_terminal()),
            unstarted: ranks,
            is_suspended: false,
            running: HashMap::new(),
        })
    }

    /// Starts one rank at each turn, so that a large job can be ended while it is still starting.
    fn run(mut self) -> io::Result<()> {
        loop {
            // A rank that started now would run, and wait in vain for those that are suspended.
            let next = if self.is_suspended { None } else { self.unstarted.next() };
            let deadline = next.map(|rank| {
                self.start(rank);
                Moment::now()
            });
            let sources = [self.channel.as_fd(), self.links.as_fd(), self.child_signals.as_fd()];
            let [ordered, spoken, exited] = readable(sources, deadline)?;
            if spoken {
                self.links.drain();
            }
            if exited {
                self.reap();
            }
            if ordered {
                match self.channel.receive() {
                    Some(Order::Signal { signal, from_terminal }) => {
                        let reached = self.terminal_group.filter(|_| from_terminal).map(|_| 0);
                        self.signal(signal, reached);
                        self.is_suspended = signal == libc::SIGTSTP || (self.is_suspended && signal != libc::SIGCONT);
                    }
                    Some(Order::Force { signal, spared }) => self.force(signal, spared),
                    Some(Order::Gone { rank, joins, exit }) => self.links.announce_gone(rank, joins, exit),
                    Some(Order::Finish(line)) => return self.finish(line),
                    Some(Order::Prepare(_) | Order::Start { .. }) | None => return self.abandon(),
                }
            }
        }
    }

    fn start(&mut self, rank: usize) {
        let started = self.open_output(rank).map_err(|cause| system("make a pipe", cause).into()).and_then(|output| {
            let cpus = self.shares.as_ref().map(|shares| shares[rank - self.assignment.ranks.start].as_slice());
            let group = self.terminal_group.filter(|_| rank == 0);
            self.program.spawn(RankSetup { rank, cpus, group, output })
        });
        match started {
            Ok(child) => _ = self.running.insert(child, rank),
            Err(Refusal(error, status)) => {
                self.channel.send(&Report::Fault(error, status));
                self.unstarted.start = rank;
                self.cancel_unstarted(Exit::Code(status));
            }
        }
    }

    /// The standard output and error of a new rank.
    fn open_output(&self, rank: usize) -> io::Result<[OwnedFd; 2]> {
        let links = self.links.clone();
        let is_echo: EchoTest = Box::new(move |text, whole| links.is_failure_of(rank, text, whole));
        let label = if self.assignment.label { format!("[{rank}] ") } else { String::new() };
        self.output.open(&label, Some(is_echo))
    }

    fn cancel_unstarted(&mut self, exit: Exit) {
        self.unstarted.by_ref().for_each(|rank| self.channel.send(&Report::Rank(rank, Event::Ended(exit))));
    }

    fn reap(&mut self) {
        while self.child_signals.next().is_some() {}
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG) {
            let Some(rank) = self.running.remove(&child) else { continue };
            let code = Exit::Code(status.exit_status().unwrap_or(1) as u8);
            self.links.drain();
            self.channel
                .send(&Report::Rank(rank, Event::Ended(status.terminating_signal().map_or(code, Exit::Signal))));
        }
    }

    /// Reports first what the ranks have done by themselves, since only we know what came before our signal.
    fn force(&mut self, signal: i32, spared: Option<usize>) {
        self.links.drain();
        self.reap();
        let ranks = self.running.values().copied().chain(self.unstarted.clone()).filter(|&rank| spared != Some(rank));
        ranks.for_each(|rank| self.channel.send(&Report::Rank(rank, Event::Forced)));
        self.signal(signal, spared);
    }

    fn signal(&mut self, signal: i32, spared: Option<usize>) {
        let ending = signal == libc::SIGKILL || signals::ENDING.contains(&signal);
        for (&child, &rank) in &self.running {
            if spared != Some(rank) {
                family::signal(child, signal);
            }
            if ending {
                // A stopped process would not act on the signal.
                family::signal(child, libc::SIGCONT);
            }
        }
        if ending {
            self.cancel_unstarted(Exit::Signal(signal));
        }
    }

    /// Every rank has ended. Waits for the reader of their output for as long as the launcher does.
    fn finish(mut self, last_line: Option<String>) -> io::Result<()> {
        let deadline = Moment::now() + LINGER;
        while family::has_children() && readable([self.child_signals.as_fd()], Some(deadline))? == [true] {
            self.reap();
            if deadline.has_passed() {
                break;
            }
        }
        family::kill_all(&[]);
        let delivered = self.output.close(Closing::Now, last_line);
        if wait_unless_closed(delivered.as_fd(), &self.channel)? {
            self.channel.send(&Report::Done);
        }
        Ok(())
    }

    /// The launcher has gone. Kills the ranks at once, and gives their last output a moment to be read.
    fn abandon(self) -> io::Result<()> {
        self.running.keys().for_each(|&child| family::signal(child, libc::SIGKILL));
        family::kill_all(&[]);
        readable([self.output.close(Closing::Now, None).as_fd()], Some(Moment::now() + LINGER)).map(drop)
    }
}

/// Waits until `source` can be read, and says whether that came before the launcher closed its channel.
fn wait_unless_closed(source: BorrowedFd<'_>, channel: &Channel) -> io::Result<bool> {
    loop {
        let [ready, ordered] = readable([source, channel.as_fd()], None)?;
        if ready || (ordered && channel.receive::<Order>().is_none()) {
            return Ok(ready);
        }
    }
}
