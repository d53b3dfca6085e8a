//! Carries the ranks' standard output and error to ours.
//!
//! Each destination has a thread that blocks when its reader is slow. That slows the ranks, as a plain pipe would, but
//! never the handling of signals and failures.

mod backlog;
mod lines;

use std::io::{self, BufWriter, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

use farside::tools::Moment;

use super::channel::{Channel, Report};
use super::sleep::next_sleep;
use super::system;
pub use lines::EchoTest;
use lines::{HOLD, Lines};

/// How long the start of a line is held before it counts as a prompt.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// On a terminal, how long an unfinished line may keep others waiting.
const FLOOR_LIMIT: Duration = Duration::from_secs(1);
const DOORBELL: u64 = u64::MAX;

pub struct Output {
    /// For standard output, then for standard error. If both are one file, one pump serves it.
    pumps: Vec<PumpHandle>,
    /// Reaches its end when every pump has finished.
    finished: PipeReader,
}

/// What the job's output ends up on, which a keeper on another host cannot see for itself.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Screens {
    /// Of standard output, then of standard error.
    is_terminal: [bool; 2],
    has_one_rank: bool,
}

impl Screens {
    pub fn of_this_process(ranks: usize) -> Screens {
        Screens { is_terminal: [stdout().is_terminal(), stderr().is_terminal()], has_one_rank: ranks == 1 }
    }
}

/// When a pump that is asked to close has read enough.
#[derive(Clone, Copy, PartialEq)]
pub enum Closing {
    /// With what its pipes hold now, since a process outside the job may have been handed one.
    Now,
    /// When every pipe has reached its end.
    AtEnd,
}

struct PumpHandle {
    requests: Sender<Request>,
    doorbell: Arc<OwnedFd>,
}

enum Request {
    Add(OwnedFd, String, Option<EchoTest>),
    /// Deliver the rest, then this line, and stop.
    Close(Closing, Option<String>),
}

impl Output {
    pub fn start(screens: Screens, channel: &Arc<Channel>) -> io::Result<Output> {
        let identity = |file| rustix::fs::fstat(file).map(|status| (status.st_dev, status.st_ino));
        let sinks = if identity(stdout())? == identity(stderr())? { vec![stdout()] } else { vec![stdout(), stderr()] };
        let (finished, running) = io::pipe()?;
        let start =
            |(sink, is_terminal)| Pump::start(sink, is_terminal, screens, channel.clone(), running.try_clone()?);
        let pumps = sinks.into_iter().zip(screens.is_terminal).map(start).collect::<io::Result<_>>()?;
        Ok(Output { pumps, finished })
    }

    /// Whether standard output and error are one file.
    pub fn is_joined(&self) -> bool {
        self.pumps.len() == 1
    }

    /// The standard output and error of a new rank or host, whose lines will start with `label`.
    pub fn open(&self, label: &str, is_echo: Option<EchoTest>) -> io::Result<[OwnedFd; 2]> {
        let open = |pump: &PumpHandle, is_echo| -> io::Result<OwnedFd> {
            let (reader, writer) = io::pipe()?;
            rustix::io::ioctl_fionbio(&reader, true)?;
            pump.send(Request::Add(reader.into(), label.into(), is_echo));
            Ok(writer.into())
        };
        Ok([open(&self.pumps[0], None)?, open(&self.pumps[self.pumps.len() - 1], is_echo)?])
    }

    /// Adds `last_line` to standard error. The result becomes readable when all output has been delivered.
    pub fn close(self, closing: Closing, mut last_line: Option<String>) -> PipeReader {
        self.pumps.iter().rev().for_each(|pump| pump.send(Request::Close(closing, last_line.take())));
        self.finished
    }
}

impl PumpHandle {
    /// A pump that has lost its reader drops the request, and with it the pipe.
    fn send(&self, request: Request) {
        let _ = self.requests.send(request);
        let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }
}

/// Moves lines from many pipes to one destination.
struct Pump {
    requests: Receiver<Request>,
    doorbell: Arc<OwnedFd>,
    epoll: OwnedFd,
    /// Numbered as the sources of `lines` are.
    pipes: Vec<Option<OwnedFd>>,
    lines: Lines<BufWriter<Destination>>,
    buffer: Vec<u8>,
    is_terminal: bool,
    shows_prompts: bool,
    /// The source whose unfinished line will be shown, and when.
    prompt: Option<(usize, Moment)>,
    interrupt_at: Option<Moment>,
    closing: Option<(Closing, Option<String>)>,
}

impl Pump {
    fn start(
        sink: BorrowedFd<'static>,
        is_terminal: bool,
        screens: Screens,
        channel: Arc<Channel>,
        running: PipeWriter,
    ) -> io::Result<PumpHandle> {
        let (sender, requests) = mpsc::channel();
        let doorbell = Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &doorbell, EventData::new_u64(DOORBELL), EventFlags::IN)?;
        let mut pump = Pump {
            requests,
            doorbell: doorbell.clone(),
            epoll,
            pipes: vec![],
            lines: Lines::new(BufWriter::with_capacity(HOLD, Destination(sink))),
            buffer: vec![0; HOLD],
            is_terminal,
            shows_prompts: is_terminal || screens.has_one_rank,
            prompt: None,
            interrupt_at: None,
            closing: None,
        };
        std::thread::Builder::new().name("output".into()).spawn(move || {
            match pump.run() {
                Ok(()) => {}
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => channel.send(&Report::ReaderGone),
                Err(cause) => channel.send(&Report::OutputFailed(system("write the job's output", cause))),
            }
            // With the pipes closed, a rank that writes again gets the `SIGPIPE` that it would get without us.
            drop((pump, running));
        })?;
        Ok(PumpHandle { requests: sender, doorbell })
    }

    fn run(&mut self) -> io::Result<()> {
        let mut events = Vec::with_capacity(256);
        loop {
            let timeout = next_sleep(self.prompt.map(|(_, at)| at).into_iter().chain(self.interrupt_at).min());
            events.clear();
            let wait = || epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), timeout.as_ref());
            rustix::io::retry_on_intr(wait)?;
            for event in &events {
                match event.data.u64() {
                    DOORBELL => self.serve_requests()?,
                    source => {
                        self.favour_floor()?;
                        self.read(source as usize)?;
                    }
                }
            }
            let is_due = |(closing, _): &mut _| *closing == Closing::Now || self.pipes.iter().all(Option::is_none);
            if let Some((_, last_line)) = self.closing.take_if(is_due) {
                return self.close(last_line);
            }
            self.keep_time(Moment::now())?;
            self.lines.flush()?;
        }
    }

    fn serve_requests(&mut self) -> io::Result<()> {
        let _ = rustix::io::read(&self.doorbell, &mut [0; 8]);
        while let Ok(request) = self.requests.try_recv() {
            match request {
                Request::Add(pipe, label, is_echo) => {
                    let source = self.lines.add(label, is_echo);
                    epoll::add(&self.epoll, &pipe, EventData::new_u64(source as u64), EventFlags::IN)?;
                    self.pipes.push(Some(pipe));
                }
                Request::Close(closing, last_line) => self.closing = Some((closing, last_line)),
            }
        }
        Ok(())
    }

    /// Reads ahead in a long line, so that less of the other ranks' output has to be stored.
    fn favour_floor(&mut self) -> io::Result<()> {
        for _ in 0..16 {
            match self.lines.floor() {
                Some(floor) if self.read(floor)? => {}
                _ => break,
            }
        }
        Ok(())
    }

    /// Reads once, and says whether that brought any bytes.
    fn read(&mut self, source: usize) -> io::Result<bool> {
        let Some(pipe) = &self.pipes[source] else { return Ok(false) };
        match rustix::io::read(pipe, &mut self.buffer) {
            Err(Errno::AGAIN) => Ok(false),
            Ok(0) | Err(_) => self.end(source).map(|()| false),
            Ok(count) => self.lines.push(source, &self.buffer[..count]).map(|()| true),
        }
    }

    fn end(&mut self, source: usize) -> io::Result<()> {
        let Some(pipe) = self.pipes[source].take() else { return Ok(()) };
        // Closing is not enough while a rank that is being started has a copy of the descriptor.
        epoll::delete(&self.epoll, pipe)?;
        self.lines.push(source, &[])
    }

    fn keep_time(&mut self, now: Moment) -> io::Result<()> {
        if self.interrupt_at.take_if(|at| *at <= now).is_some() {
            self.lines.interrupt()?;
        }
        let contended = self.is_terminal && self.lines.is_contended();
        self.interrupt_at = contended.then(|| self.interrupt_at.unwrap_or(now + FLOOR_LIMIT));
        if let Some((source, _)) = self.prompt.take_if(|&mut (source, at)| at <= now || !self.lines.holds(source)) {
            self.lines.show(source)?;
        }
        if self.shows_prompts && self.prompt.is_none() && self.lines.floor().is_none() {
            let source = (0..self.pipes.len()).find(|&source| self.lines.holds(source));
            self.prompt = source.map(|source| (source, now + PROMPT_DELAY));
        }
        Ok(())
    }

    fn close(&mut self, last_line: Option<String>) -> io::Result<()> {
        for source in 0..self.pipes.len() {
            while self.read(source)? {}
            self.end(source)?;
        }
        if let Some(line) = last_line {
            let source = self.lines.add(String::new(), None);
            self.lines.push(source, format!("{line}\n").as_bytes())?;
        }
        self.lines.flush()
    }
}

/// A descriptor that blocks, even if another process that shares it has made it non-blocking.
struct Destination(BorrowedFd<'static>);

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, bytes) {
                Err(Errno::AGAIN) => _ = rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None),
                result => return Ok(result?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
