//! Stands in for the launcher on one host: it is the parent of that host's keeper, and carries the keeper's channel and
//! standard streams over its own standard input and output.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use farside::tools::Moment;
use farside::{ErrorCode, Result, tools};
use rustix::event::{PollFd, PollFlags};

use super::peer_host;
use super::where_requests::WhereRunner;
use super::wire::{BEATS, Garbled, Message, Wire};
use crate::console;
use crate::run::channel::Report;
use crate::run::local::LocalKeeper;
use crate::run::sleep::sleep_on;
use crate::run::{signals, system};

/// The timeout until the launcher has named its own.
const FIRST_TIMEOUT: Duration = Duration::from_secs(60);

pub fn main() -> Result<ExitCode> {
    let _ = rustix::thread::set_name(c"rank-relay");
    // Signals for the job come through the launcher.
    signals::set_mask(&signals::set(&signals::passed_on()));
    let mut relay = Relay::new().map_err(|cause| system("use standard input and output", cause))?;
    let outcome = relay.run();
    relay.keeper.take().map_or(Ok(()), LocalKeeper::end)?;
    // The launcher shows this line, if it is still there.
    Ok(outcome.inspect_err(|error| console::say(&error.to_string())).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

struct Relay {
    wire: Wire,
    keeper: Option<LocalKeeper>,
    where_runner: WhereRunner,
    timeout: Duration,
    /// Then the launcher cannot be lost without the connection closing.
    is_beside_launcher: bool,
}

impl Relay {
    fn new() -> io::Result<Relay> {
        let wire = Wire::new(io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?)?;
        Ok(Relay {
            wire,
            keeper: None,
            where_runner: WhereRunner::new()?,
            timeout: FIRST_TIMEOUT,
            is_beside_launcher: false,
        })
    }

    /// Returns when the launcher has hung up or is lost.
    fn run(&mut self) -> Result<()> {
        let lost = |summary: String| tools::error(ErrorCode::LauncherLost, summary, None);
        self.wire.greet();
        let mut last_beat = Moment::now();
        while !self.wire.is_at_end() {
            let [answered, reported] = self.sleep(last_beat + self.timeout / BEATS)?;
            self.wire.transfer();
            while let Some(message) =
                self.wire.receive().map_err(|Garbled| lost("the launcher's data is garbled".into()))?
            {
                self.obey(message)?;
            }
            if reported {
                self.pass_report();
            }
            if answered {
                self.where_runner.take_answer().into_iter().for_each(|answer| self.wire.send(answer));
            }
            if last_beat.elapsed() >= self.timeout / BEATS {
                last_beat = Moment::now();
                self.wire.beat();
                // A launcher that `SIGSTOP` has suspended is silent too.
                if self.wire.has_timed_out() && !self.is_beside_launcher && !peer_host::acknowledges() {
                    return Err(lost(format!("the launcher was silent for {:?}", self.timeout)));
                }
            }
        }
        Ok(())
    }

    /// Says whether `farside where`, and whether the keeper, has something to say.
    fn sleep(&self, deadline: Moment) -> Result<[bool; 2]> {
        let channels = [Some(self.where_runner.as_fd()), self.keeper.as_ref().map(|keeper| keeper.channel.as_fd())];
        let listen = |channel| PollFd::from_borrowed_fd(channel, PollFlags::IN);
        let mut polled: Vec<_> = channels.into_iter().flatten().map(listen).chain(self.wire.interests()).collect();
        sleep_on(&mut polled, Some(deadline)).map_err(|cause| system("wait for the launcher", cause))?;
        Ok([0, 1].map(|index| channels[index].is_some() && !polled[index].revents().is_empty()))
    }

    fn obey(&mut self, message: Message) -> Result<()> {
        match (message, &self.keeper) {
            (Message::Setup { timeout, has_input, joins_output, is_beside_launcher }, None) => {
                (self.timeout, self.is_beside_launcher) = (timeout, is_beside_launcher);
                let streams =
                    self.open_streams(has_input, joins_output).map_err(|cause| system("make a pipe", cause))?;
                self.keeper = Some(LocalKeeper::start(streams)?);
            }
            (Message::Order(order), Some(keeper)) => keeper.channel.send(&order),
            (Message::Where(number, flags), Some(keeper)) => self.where_runner.start(number, flags, keeper.id()),
            _ => {}
        }
        Ok(())
    }

    fn open_streams(&mut self, has_input: bool, joins_output: bool) -> io::Result<[Stdio; 3]> {
        let mut input = Stdio::null();
        if has_input {
            let (reader, writer) = io::pipe()?;
            self.wire.add_outlet(0, writer.into())?;
            input = reader.into();
        }
        let mut open = |stream| -> io::Result<OwnedFd> {
            let (reader, writer) = io::pipe()?;
            self.wire.add_source(stream, reader.into())?;
            Ok(writer.into())
        };
        let output = open(1)?;
        let error = if joins_output { output.try_clone()? } else { open(2)? };
        Ok([input, output.into(), error.into()])
    }

    fn pass_report(&mut self) {
        let report = self.keeper.as_ref().and_then(|keeper| keeper.channel.receive());
        let report = report.or_else(|| self.keeper.take()?.end().err().map(Report::Lost));
        report.into_iter().for_each(|report| self.wire.send(Message::Report(report)));
    }
}
