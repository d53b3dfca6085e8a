//! One end of the connection between the launcher and a relay, which carries messages and the three standard streams.
//!
//! Nothing here blocks. A stream may have only a window of bytes under way, so a slow reader holds back its writer but
//! never an order or a report. Both ends beat, since TCP takes a quarter of an hour to notice a dead host.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use farside::tools::launch::{self, Received, parse_frame};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::run::channel::{Order, Report};

/// A relay's first line. The number at its end changes with any type that crosses the wire.
pub static GREETING: &str = concat!("farside relay ", env!("CARGO_PKG_VERSION"), " (wire 2)");
/// The beats that make up a timeout. Counting them, and not the time, is fair to a peer when we were the one stopped.
pub const BEATS: u32 = 20;

const WINDOW: usize = 256 << 10;
const CHUNK: usize = 64 << 10;
/// More than any environment and arguments, or any answer to `farside where`.
const MAX_FRAME: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The launcher's first.
    Setup {
        timeout: Duration,
        has_input: bool,
        joins_output: bool,
        is_beside_launcher: bool,
    },
    Order(Order),
    Report(Report),
    /// Run `farside where` with these flags.
    Where(u64, Vec<String>),
    Answer(u64, Vec<u8>),
}

/// A stream is known by its descriptor's number.
#[derive(Serialize, Deserialize)]
enum Frame {
    Message(Message),
    /// The rest of the frame is the stream's next bytes.
    Data(usize),
    End(usize),
    /// So many more bytes may be sent.
    Credit(usize, usize),
    ReaderGone(usize),
    Beat,
    /// Expect no beats until the next frame.
    Rest,
}

/// The other end does not keep to the protocol.
pub struct Garbled;

pub struct Wire {
    input: OwnedFd,
    output: OwnedFd,
    /// What has arrived, of which the first `taken` bytes are dealt with.
    inbox: Vec<u8>,
    taken: usize,
    outbox: VecDeque<u8>,
    at_end: bool,
    sources: [Option<Source>; 3],
    outlets: [Option<Outlet>; 3],
    /// `None` while the other end rests.
    silent_beats: Option<u32>,
}

/// A pipe whose bytes go to the other end.
struct Source {
    pipe: OwnedFd,
    credit: usize,
}

/// A pipe for bytes from the other end.
struct Outlet {
    pipe: OwnedFd,
    pending: VecDeque<u8>,
    ended: bool,
}

impl Wire {
    pub fn new(input: OwnedFd, output: OwnedFd) -> io::Result<Wire> {
        let (input, output) = (unblocked(input)?, unblocked(output)?);
        let (inbox, outbox, sources, outlets) = Default::default();
        Ok(Wire { input, output, inbox, taken: 0, outbox, at_end: false, sources, outlets, silent_beats: Some(0) })
    }

    pub fn add_source(&mut self, stream: usize, pipe: OwnedFd) -> io::Result<()> {
        self.sources[stream] = Some(Source { pipe: unblocked(pipe)?, credit: WINDOW });
        Ok(())
    }

    pub fn add_outlet(&mut self, stream: usize, pipe: OwnedFd) -> io::Result<()> {
        self.outlets[stream] = Some(Outlet { pipe: unblocked(pipe)?, pending: VecDeque::new(), ended: false });
        Ok(())
    }

    /// What to sleep on before the next [`transfer`](Wire::transfer).
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let sources = self.sources.iter().flatten().filter(|source| source.credit > 0).map(|source| &source.pipe);
        let outlets =
            self.outlets.iter().flatten().filter(|outlet| !outlet.pending.is_empty()).map(|outlet| &outlet.pipe);
        let readable = sources.chain((!self.at_end).then_some(&self.input));
        let writable = outlets.chain((!self.outbox.is_empty()).then_some(&self.output));
        readable
            .map(|file| PollFd::new(file, PollFlags::IN))
            .chain(writable.map(|file| PollFd::new(file, PollFlags::OUT)))
    }

    /// Moves whatever bytes can be moved now.
    pub fn transfer(&mut self) {
        let mut buffer = [0; CHUNK];
        self.inbox.drain(..std::mem::take(&mut self.taken));
        match rustix::io::read(&self.input, &mut buffer) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.at_end = true,
            Ok(count) => self.inbox.extend_from_slice(&buffer[..count]),
        }
        for stream in 0..3 {
            self.read_source(stream, &mut buffer);
            self.write_outlet(stream);
        }
        self.flush();
    }

    /// Whether nothing more will arrive.
    pub fn is_at_end(&self) -> bool {
        self.at_end
    }

    pub fn greet(&mut self) {
        self.outbox.extend(format!("\n{GREETING}\n").bytes());
        self.flush();
    }

    /// The next line of the text that comes before the frames.
    pub fn take_line(&mut self) -> Option<String> {
        let rest = &self.inbox[self.taken..];
        let is_cut = rest.len() > CHUNK || self.at_end && !rest.is_empty();
        let length = rest.iter().position(|&byte| byte == b'\n').map(|at| at + 1).or(is_cut.then_some(rest.len()))?;
        self.taken += length;
        Some(String::from_utf8_lossy(&rest[..length]).trim_end_matches('\n').into())
    }

    pub fn send(&mut self, message: Message) {
        self.post(&Frame::Message(message), &[]);
    }

    /// The next message that has arrived. Streams are served on the way.
    pub fn receive(&mut self) -> Result<Option<Message>, Garbled> {
        while let Some(received) = parse_frame(&self.inbox[self.taken..], MAX_FRAME).map_err(|_| Garbled)? {
            let Received { value: frame, raw: bytes, length } = received;
            self.taken += length;
            self.silent_beats = Some(0);
            match frame {
                Frame::Message(message) => return Ok(Some(message)),
                Frame::Data(stream @ 0..3) => {
                    self.outlets[stream].iter_mut().for_each(|outlet| outlet.pending.extend(bytes))
                }
                Frame::End(stream @ 0..3) => self.end_outlet(stream),
                Frame::Credit(stream @ 0..3, count @ 0..=WINDOW) => {
                    self.sources[stream].iter_mut().for_each(|source| source.credit += count);
                }
                Frame::ReaderGone(stream @ 0..3) => self.sources[stream] = None,
                Frame::Beat => {}
                Frame::Rest => self.silent_beats = None,
                _ => return Err(Garbled),
            }
        }
        Ok(None)
    }

    pub fn beat(&mut self) {
        if self.outbox.is_empty() {
            self.post(&Frame::Beat, &[]);
        }
    }

    /// Counts the time of one beat, and says whether the other end has been silent for too many.
    pub fn has_timed_out(&mut self) -> bool {
        self.silent_beats = self.silent_beats.map(|beats| beats + 1);
        self.silent_beats > Some(BEATS)
    }

    pub fn rest(&mut self) {
        self.post(&Frame::Rest, &[]);
    }

    /// Closes the connection, which must be a socket. What has arrived is still delivered.
    pub fn hang_up(&mut self) {
        let _ = rustix::net::shutdown(&self.output, rustix::net::Shutdown::Write);
        (self.at_end, self.sources, self.outbox) = (true, Default::default(), VecDeque::new());
        (0..3).for_each(|stream| self.end_outlet(stream));
    }

    /// Reads without listening, once the connection is over.
    pub fn discard_input(&self) {
        let _ = rustix::io::read(&self.input, &mut [0; CHUNK]);
    }

    fn read_source(&mut self, stream: usize, buffer: &mut [u8]) {
        let Some(source) = self.sources[stream].as_mut().filter(|source| source.credit > 0) else { return };
        match rustix::io::read(&source.pipe, &mut buffer[..source.credit.min(CHUNK)]) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => {
                self.sources[stream] = None;
                self.post(&Frame::End(stream), &[]);
            }
            Ok(count) => {
                source.credit -= count;
                self.post(&Frame::Data(stream), &buffer[..count]);
            }
        }
    }

    fn write_outlet(&mut self, stream: usize) {
        let Some(outlet) = self.outlets[stream].as_mut().filter(|outlet| !outlet.pending.is_empty()) else { return };
        match write_some(&outlet.pipe, &mut outlet.pending) {
            Ok(0) => {}
            Ok(_) if outlet.ended && outlet.pending.is_empty() => self.outlets[stream] = None,
            Ok(count) => self.post(&Frame::Credit(stream, count), &[]),
            Err(_) => {
                self.outlets[stream] = None;
                self.post(&Frame::ReaderGone(stream), &[]);
            }
        }
    }

    fn end_outlet(&mut self, stream: usize) {
        self.outlets[stream].iter_mut().for_each(|outlet| outlet.ended = true);
        self.outlets[stream].take_if(|outlet| outlet.pending.is_empty());
    }

    fn post(&mut self, frame: &Frame, bytes: &[u8]) {
        self.outbox.extend(launch::frame(frame, bytes));
        self.flush();
    }

    /// If the other end has gone, reading says so.
    fn flush(&mut self) {
        if !self.outbox.is_empty() && write_some(&self.output, &mut self.outbox).is_err() {
            self.outbox.clear();
        }
    }
}

fn write_some(file: &OwnedFd, bytes: &mut VecDeque<u8>) -> Result<usize, Errno> {
    let (first, second) = bytes.as_slices();
    match rustix::io::writev(file, &[first, second].map(io::IoSlice::new)) {
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        outcome => outcome.inspect(|&count| drop(bytes.drain(..count))),
    }
}

fn unblocked(file: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&file, true)?;
    Ok(file)
}
