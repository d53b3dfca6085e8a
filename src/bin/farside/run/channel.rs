//! What the launcher and a keeper say to each other, and how it crosses a byte stream.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use farside::Error;
use farside::tools::launch::{frame, read_frame};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::assignment::Assignment;

/// From the launcher to a keeper. A keeper whose channel closes kills its processes and exits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// The first order: check that these ranks can be started.
    Prepare(Box<Assignment>),
    /// The second: start them, with this `FARSIDE_ROOT`.
    Start { root: String },
    /// Signal every rank. A signal `from_terminal` has already reached a rank that reads that terminal.
    Signal { signal: i32, from_terminal: bool },
    /// Send this signal, which is meant to end them, to every rank but one.
    Force { signal: i32, spared: Option<usize> },
    /// Tell whoever joins more than `joins` times that `rank` will not come.
    Gone { rank: usize, joins: u32, exit: Exit },
    /// Every rank has ended: end what they left behind, deliver the output, add this line to it, and exit.
    Finish(Option<String>),
}

/// From a keeper to the launcher. What a rank said always comes before its `Ended`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The answer to `Prepare`, with rank 0's address if that was asked for.
    Ready(Option<String>),
    Rank(usize, Event),
    /// No rank was started, and the keeper exits.
    Refused(Error, u8),
    /// The job cannot go on, and should end with this status.
    Fault(Error, u8),
    /// The keeper, or the way to it, is gone. This comes from whoever found that out.
    Lost(Error),
    /// The job's output cannot be written.
    OutputFailed(Error),
    /// Nobody reads the job's standard output or error any more.
    ReaderGone,
    /// No process of the job is left, and all output is delivered.
    Done,
}

/// Something that one rank did.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Joined,
    Finalized,
    Aborted(i32),
    /// The ranks have agreed to end the job with this code, and allow their last exit handlers this long.
    Exiting(i32, Duration),
    /// It has lost touch with another host. This comes before its `Failed`.
    Outage {
        has_culprit: bool,
        diagnosis: String,
    },
    /// Init failed or the job broke, with this error number and text.
    Failed(u32, String),
    /// It has dropped its job without finalize, and its process goes on.
    Dropped,
    /// It closed its link with no last word.
    Left,
    /// The keeper has begun to end it, so what it does next says nothing about why the job ends.
    Forced,
    Ended(Exit),
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

impl Exit {
    /// The status as a shell gives it.
    pub fn status(self) -> u8 {
        match self {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal as u8,
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Exit::Code(code) => write!(f, "exited with status {code}"),
            Exit::Signal(signal) => write!(f, "was killed by {}", super::signals::name(signal)),
        }
    }
}

/// One end of the stream.
pub struct Channel {
    stream: UnixStream,
    /// Keeps the messages of several threads apart.
    sending: parking_lot::Mutex<()>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Channel {
        Channel { stream, sending: parking_lot::Mutex::new(()) }
    }

    /// Both ends, for the threads of one process.
    pub fn pair() -> io::Result<(Channel, Channel)> {
        UnixStream::pair().map(|(one, other)| (Channel::new(one), Channel::new(other)))
    }

    /// Sends a message. If the other end has gone, [`receive`](Channel::receive) says so.
    pub fn send(&self, message: &impl Serialize) {
        let frame = frame(message, &[]);
        let _turn = self.sending.lock();
        let _ = (&self.stream).write_all(&frame);
    }

    /// Waits for the next message. `None` means that the other end has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        read_frame(&self.stream).ok()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
