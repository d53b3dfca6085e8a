//! The launcher's side of a job on other hosts.
//!
//! One ssh or srun for each host starts a [`relay`] there, and carries a [`wire`] to it. Keepers merge their ranks'
//! output into lines, and the launcher merges the hosts' in the same way. Ranks need no connection to the launcher's
//! host, which may be a login node outside their network.

mod connection;
mod peer_host;
pub mod relay;
mod route;
pub mod where_requests;
mod wire;

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use farside::Result;
use farside::tools::Moment;
use farside::tools::launch::LaunchSettings;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::assignment::Assignment;
use super::channel::{Channel, Order, Report};
use super::launcher::Keepers;
use super::output::{Closing, Output};
use super::sleep::{readable, sleep_on};
use super::{Host, raise_file_limit, signals, system};
use crate::console::ERROR;
use connection::{Connection, News, Stage};
pub use route::Route;
use where_requests::WhereListener;
use wire::{BEATS, Message};

/// A socket twice, the carrier's errors, and both ends of two pipes.
const FILES_PER_HOST: u64 = 7;
/// How long hosts have to clean up after the launcher has hung up.
const FAREWELL: Duration = Duration::from_secs(3);
/// How long the reader then has for output that it has not taken yet.
const LAST_OUTPUT: Duration = Duration::from_millis(250);

pub struct Relays {
    hosts: Vec<Host>,
    connections: Vec<Connection>,
    whole: Assignment,
    /// Until the job is finished.
    output: Option<Output>,
    /// From then until it is delivered.
    delivery: Option<PipeReader>,
    /// What the threads of `output` have to report, and their end of that channel.
    output_reports: (Channel, Arc<Channel>),
    where_listener: Option<WhereListener>,
    timeout: Duration,
    last_beat: Moment,
}

impl Relays {
    /// Calls all hosts at once.
    pub fn start(hosts: &[Host], routes: Vec<Route>, whole: Assignment, settings: &LaunchSettings) -> Result<Relays> {
        let open_files = raise_file_limit(hosts.len(), "hosts", FILES_PER_HOST)?;
        let farside: OsString = match &settings.remote_path {
            Some(path) => path.into(),
            None => crate::own_program::path().into(),
        };
        signals::reset(libc::SIGCHLD);
        // A launcher that a terminal had stopped would fall silent, and lose its job.
        signals::block(&[libc::SIGTTIN, libc::SIGTTOU, libc::SIGXFSZ]);
        let mut relays =
            Relays::new(hosts, whole, settings).map_err(|cause| system("carry the ranks' output", cause))?;
        for (host, route) in hosts.iter().zip(routes) {
            let command = route.command(host, &farside, open_files);
            match Connection::start(route, command) {
                Ok(connection) => relays.connections.push(connection),
                Err(cause) => {
                    Box::new(relays).close()?;
                    return Err(system(&format!("start a process to reach {}", host.name), cause));
                }
            }
        }
        Ok(relays)
    }

    fn new(hosts: &[Host], whole: Assignment, settings: &LaunchSettings) -> io::Result<Relays> {
        let output_reports = Channel::pair().map(|(ours, theirs)| (ours, Arc::new(theirs)))?;
        Ok(Relays {
            hosts: hosts.to_vec(),
            connections: vec![],
            output: Some(Output::start(whole.screens, &output_reports.1)?),
            whole,
            delivery: None,
            output_reports,
            // The job can do without it.
            where_listener: WhereListener::open().ok(),
            timeout: settings.host_timeout,
            last_beat: Moment::now(),
        })
    }

    /// Gives a relay that has just answered its streams and its part of the job.
    fn brief(&mut self, index: usize) -> Result<()> {
        let (connection, Some(output)) = (&mut self.connections[index], &self.output) else { return Ok(()) };
        let part = self.whole.part(&self.hosts[index], connection.is_through_slurm())?;
        let (has_input, joins_output) = (index == 0 && part.program.is_some(), output.is_joined());
        let pipes = output.open("", None).map_err(|cause| system("make a pipe", cause))?;
        for (stream, pipe) in (1..if joins_output { 2 } else { 3 }).zip(pipes) {
            connection.wire.add_outlet(stream, pipe).map_err(|cause| system("make a pipe", cause))?;
        }
        let is_beside_launcher = connection.is_here();
        connection.wire.send(Message::Setup { timeout: self.timeout, has_input, joins_output, is_beside_launcher });
        connection.wire.send(Message::Order(Order::Prepare(Box::new(part))));
        Ok(())
    }

    /// Only now is the input read, so that a job that cannot start leaves it to the next command.
    fn forward_input(&mut self) -> io::Result<()> {
        let (reader, writer) = io::pipe()?;
        std::thread::Builder::new().name("input".into()).spawn(|| copy_input(writer))?;
        self.connections[0].wire.add_source(0, reader.into())
    }

    /// Returns the connections that can be served, and whether `output_reports`, `where_listener` and `delivery` can be read.
    fn sleep(&self, signals: BorrowedFd<'_>, deadline: Moment) -> io::Result<(Vec<usize>, [bool; 3])> {
        let others = [
            Some(self.output_reports.0.as_fd()),
            self.where_listener.as_ref().map(AsFd::as_fd),
            self.delivery.as_ref().map(AsFd::as_fd),
        ];
        let listen = |file: Option<_>| PollFd::from_borrowed_fd(file.unwrap_or(signals), PollFlags::IN);
        let mut polled: Vec<_> = others.into_iter().chain([Some(signals)]).map(listen).collect();
        let mut owners = vec![None; polled.len()];
        for (index, connection) in self.connections.iter().enumerate() {
            polled.extend(connection.interests());
            owners.resize(polled.len(), Some(index));
        }
        sleep_on(&mut polled, Some(deadline))?;
        let is_ready = |at: usize| !polled[at].revents().is_empty();
        let mut ready: Vec<usize> = (0..polled.len()).filter(|&at| is_ready(at)).filter_map(|at| owners[at]).collect();
        ready.dedup();
        Ok((ready, [0, 1, 2].map(|at| others[at].is_some() && is_ready(at))))
    }

    fn serve(&mut self, index: usize) -> Vec<Report> {
        let mut reports = vec![];
        for news in self.connections[index].serve() {
            match news {
                News::Greeted => reports.extend(self.brief(index).err().map(|error| Report::Refused(error, 1))),
                News::Message(Message::Report(Report::Done)) => {}
                News::Message(Message::Report(report)) => reports.push(report),
                News::Message(Message::Answer(number, text)) => {
                    if let Some(where_listener) = &mut self.where_listener {
                        where_listener.answer(number, text);
                    }
                }
                News::Message(_) => {}
            }
        }
        reports
    }

    /// Passes a question of `farside where` to the first host that can answer it.
    fn take_call(&mut self) {
        let Some((number, flags)) = self.where_listener.as_mut().and_then(WhereListener::accept) else { return };
        if let Some(first) = self.open_connections().next() {
            return first.wire.send(Message::Where(number, flags));
        }
        let text = format!("{ERROR}no host has started its ranks yet\n");
        self.where_listener.iter_mut().for_each(|where_listener| where_listener.answer(number, text.clone().into()));
    }

    fn open_connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.connections.iter_mut().filter(|connection| matches!(connection.stage, Stage::Open | Stage::Done))
    }
}

impl Keepers for Relays {
    fn order(&mut self, mut order: Order) {
        match &mut order {
            Order::Start { .. } if self.whole.program.is_some() => {
                if let Err(cause) = self.forward_input() {
                    self.output_reports.1.send(&Report::Fault(system("pass on standard input", cause), 1));
                }
            }
            Order::Finish(line) => {
                self.delivery = self.output.take().map(|output| output.close(Closing::AtEnd, line.take()));
            }
            _ => {}
        }
        self.open_connections().for_each(|connection| connection.wire.send(Message::Order(order.clone())));
    }

    fn wait(&mut self, signals: BorrowedFd<'_>, deadline: Option<Moment>) -> io::Result<Vec<(usize, Report)>> {
        let next_beat = self.last_beat + self.timeout / BEATS;
        let (ready, [reported, called, delivered]) =
            self.sleep(signals, deadline.unwrap_or(next_beat).min(next_beat))?;
        let mut reports = vec![];
        if reported {
            reports.extend(self.output_reports.0.receive().map(|report| (0, report)));
        } else if delivered {
            self.delivery = None;
        }
        for index in ready {
            reports.extend(self.serve(index).into_iter().map(|report| (index, report)));
        }
        if called {
            self.take_call();
        }
        if next_beat.has_passed() {
            self.last_beat = Moment::now();
            let beat = |(index, connection): (usize, &mut Connection)| Some((index, connection.beat(self.timeout)?));
            reports.extend(self.connections.iter_mut().enumerate().filter_map(beat));
        }
        let is_over = |connection: &Connection| matches!(connection.stage, Stage::Done | Stage::Lost);
        if self.output.is_none() && self.delivery.is_none() && self.connections.iter().all(is_over) {
            reports.push((0, Report::Done));
        }
        Ok(reports)
    }

    fn rest(&mut self) {
        self.open_connections().for_each(|connection| connection.wire.rest());
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.connections.iter_mut().for_each(Connection::hang_up);
        let deadline = Moment::now() + FAREWELL;
        self.connections.drain(..).for_each(|connection| connection.finish(deadline));
        if let Some(delivery) = self.output.take().map(|output| output.close(Closing::Now, None)).or(self.delivery) {
            let _ = readable([delivery.as_fd()], Some(Moment::now() + LAST_OUTPUT));
        }
        Ok(())
    }
}

/// Standard input is shared with other processes, so it cannot be made non-blocking, and takes a thread.
fn copy_input(mut pipe: PipeWriter) {
    let (input, mut bytes) = (rustix::stdio::stdin(), vec![0; 64 << 10]);
    loop {
        match rustix::io::read(input, &mut bytes) {
            // A job in the background may be brought back to its terminal.
            Err(Errno::IO) if rustix::termios::isatty(input) => std::thread::sleep(Duration::from_millis(200)),
            Err(Errno::AGAIN | Errno::INTR) => _ = readable([input], None),
            Ok(count @ 1..) if pipe.write_all(&bytes[..count]).is_ok() => {}
            _ => return,
        }
    }
}
