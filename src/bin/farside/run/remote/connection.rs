//! The launcher's connection to one host: the ssh or srun that carries it, and what to say when it fails.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::time::Duration;

use farside::tools::Moment;
use farside::tools::with_evidence;
use farside::{Error, ErrorCode, tools};
use rustix::event::{PollFd, PollFlags};
use rustix::process::Pid;

use super::Route;
use super::wire::{BEATS, GREETING, Garbled, Message, Wire};
use crate::run::channel::Report;
use crate::run::family;

/// How much of what ssh and the login shell said is kept as evidence.
const REMARK_BYTES: usize = 4096;
const REMARK_LINES: usize = 6;
/// How long a carrier that has closed the connection has to exit, so that its status is known.
const LAST_WORD: Duration = Duration::from_millis(300);

pub struct Connection {
    route: Route,
    carrier: Child,
    carrier_errors: Option<ChildStderr>,
    remarks: VecDeque<u8>,
    /// For how long the keeper has been checking its assignment, until it answers.
    preparing_beats: Option<u32>,
    pub wire: Wire,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Calling,
    Open,
    /// The keeper has said its last, though its output may still be on the way.
    Done,
    Lost,
}

pub enum News {
    /// The relay waits for its first message.
    Greeted,
    Message(Message),
}

impl Connection {
    pub fn start(route: Route, mut command: Command) -> io::Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        let (ours, theirs) = (OwnedFd::from(ours), OwnedFd::from(theirs));
        let wire = Wire::new(ours.try_clone()?, ours)?;
        let mut carrier = command.stdin(theirs.try_clone()?).stdout(theirs).stderr(Stdio::piped()).spawn()?;
        let carrier_errors = carrier.stderr.take();
        carrier_errors.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Connection {
            route,
            carrier,
            carrier_errors,
            remarks: VecDeque::new(),
            preparing_beats: None,
            wire,
            stage: Stage::Calling,
        })
    }

    pub fn is_here(&self) -> bool {
        matches!(self.route, Route::Here)
    }

    pub fn is_through_slurm(&self) -> bool {
        matches!(self.route, Route::Srun(..))
    }

    /// What to sleep on before the next [`serve`](Connection::serve).
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.wire.interests().chain(self.carrier_errors.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)))
    }

    /// Moves bytes, and returns what came of that. A failure is a `Lost` report, and comes once.
    pub fn serve(&mut self) -> Vec<News> {
        self.read_remarks();
        self.wire.transfer();
        let mut news = vec![];
        if self.stage != Stage::Lost
            && let Err(error) = self.listen(&mut news)
        {
            news.push(News::Message(Message::Report(self.lose(error))));
        }
        news
    }

    /// Beats, and reports a host that has been silent for `timeout`.
    pub fn beat(&mut self, timeout: Duration) -> Option<Report> {
        if matches!(self.stage, Stage::Open | Stage::Done) {
            self.wire.beat();
        }
        self.preparing_beats = self.preparing_beats.map(|beats| beats + 1);
        let (what, fix) = match (self.stage, self.wire.has_timed_out()) {
            (Stage::Lost, _) => return None,
            (Stage::Calling, true) => {
                (format!("{} brought no answer in {timeout:?}", self.route.name()), self.advice())
            }
            (_, true) => (format!("the host has been silent for {timeout:?}"), "check the host and its network"),
            (Stage::Open, _) if self.preparing_beats > Some(BEATS) => (
                format!("finding the program and the working directory took over {timeout:?}"),
                "check the host's file systems",
            ),
            _ => return None,
        };
        let error = self.failure(what, &format!("{fix}; if it is only slow, raise FARSIDE_HOST_TIMEOUT"));
        Some(self.lose(error))
    }

    fn listen(&mut self, news: &mut Vec<News>) -> Result<(), Error> {
        // Start-up files of the login shell may print anything first.
        while self.stage == Stage::Calling
            && let Some(line) = self.wire.take_line()
        {
            if line == GREETING {
                self.stage = Stage::Open;
                self.preparing_beats = Some(0);
                self.remarks.clear();
                news.push(News::Greeted);
            } else if line.starts_with("farside relay ") {
                return Err(self.mismatch(&line));
            } else {
                self.remark(format!("{line}\n").as_bytes());
            }
        }
        while self.stage != Stage::Calling
            && let Some(message) = self.wire.receive().map_err(|Garbled| self.garbled())?
        {
            match message {
                Message::Report(Report::Lost(error)) => return Err(error),
                Message::Report(Report::Ready(_)) => self.preparing_beats = None,
                Message::Report(Report::Done | Report::Refused(..)) => self.stage = Stage::Done,
                _ => {}
            }
            news.push(News::Message(message));
        }
        if self.wire.is_at_end() { Err(self.closed()) } else { Ok(()) }
    }

    fn lose(&mut self, error: Error) -> Report {
        self.stage = Stage::Lost;
        self.hang_up();
        Report::Lost(error)
    }

    /// A relay ends when its input does. A carrier that has no relay to wait for is told to end.
    pub fn hang_up(&mut self) {
        self.wire.hang_up();
        if matches!(self.stage, Stage::Calling | Stage::Lost) {
            self.signal(libc::SIGTERM);
        }
    }

    /// Waits for the carrier to end, and kills it at `deadline`.
    pub fn finish(mut self, deadline: Moment) {
        if self.await_exit(deadline).is_none() {
            self.signal(libc::SIGKILL);
            self.await_exit(Moment::now() + LAST_WORD);
        }
    }

    fn signal(&mut self, signal: i32) {
        if let Ok(None) = self.carrier.try_wait() {
            family::signal(Pid::from_child(&self.carrier), signal);
        }
    }

    fn await_exit(&mut self, deadline: Moment) -> Option<ExitStatus> {
        loop {
            // A carrier does not end before it has written all that it has.
            self.wire.discard_input();
            self.read_remarks();
            match self.carrier.try_wait() {
                Ok(None) if !deadline.has_passed() => std::thread::sleep(Duration::from_millis(1)),
                outcome => return outcome.ok().flatten(),
            }
        }
    }

    fn read_remarks(&mut self) {
        let mut bytes = [0; REMARK_BYTES];
        match self.carrier_errors.as_mut().map(|pipe| pipe.read(&mut bytes)) {
            Some(Ok(0)) => self.carrier_errors = None,
            Some(Ok(count)) => self.remark(&bytes[..count]),
            _ => {}
        }
    }

    fn remark(&mut self, bytes: &[u8]) {
        self.remarks.extend(bytes);
        self.remarks.drain(..self.remarks.len().saturating_sub(REMARK_BYTES));
    }

    fn closed(&mut self) -> Error {
        let status = self.await_exit(Moment::now() + LAST_WORD);
        let how = match status.map(|status| status.code()) {
            Some(Some(code)) => format!("exited with status {code}"),
            Some(None) => "was killed".into(),
            None => "closed its output".into(),
        };
        let carrier = format!("{} {how}", self.route.name());
        match (self.stage, status.and_then(|status| status.code())) {
            (Stage::Calling, Some(126 | 127)) => self.failure(
                format!("cannot start farside ({carrier})"),
                "install farside at the same path on every host, or set FARSIDE_REMOTE_PATH",
            ),
            (Stage::Calling, _) => self.failure(format!("cannot start the job ({carrier})"), self.advice()),
            _ => self.failure(format!("the connection was lost ({carrier})"), "check the host and its network"),
        }
    }

    fn advice(&self) -> &'static str {
        match self.route {
            Route::Ssh(_) => "make `ssh HOST true` work without a question, or name another command with --ssh",
            Route::Srun(..) => "make `srun --overlap -N1 -w HOST true` work, or set FARSIDE_SRUN=off to use ssh",
            Route::Here => "check this host's limits on processes and memory",
        }
    }

    fn garbled(&mut self) -> Error {
        let summary = format!("{} garbles the data that it carries", self.route.name());
        self.failure(summary, "use no terminal (ssh -t), and let nothing that the login starts print later on")
    }

    fn mismatch(&mut self, greeting: &str) -> Error {
        if greeting.trim_end() == GREETING {
            return self.garbled();
        }
        let [ours, theirs] = [GREETING, greeting].map(|line| printable(line.trim_start_matches("farside relay ")));
        let summary = format!("the launcher is farside {ours}, and found {theirs}");
        tools::error(ErrorCode::VersionMismatch, summary, Some("install the same version on every host"))
    }

    fn failure(&mut self, summary: String, fix: &str) -> Error {
        self.read_remarks();
        let remarks = String::from_utf8_lossy(self.remarks.make_contiguous());
        let lines: Vec<String> = remarks.lines().map(printable).filter(|line| !line.is_empty()).collect();
        let last_lines = lines[lines.len().saturating_sub(REMARK_LINES)..].iter().cloned();
        with_evidence(tools::error(ErrorCode::HostUnreachable, summary, Some(fix)), last_lines)
    }
}

fn printable(line: &str) -> String {
    line.trim().chars().filter(|letter| !letter.is_control()).take(300).collect()
}
