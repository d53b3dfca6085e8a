//! A client of the PMI-1 wire protocol, which Slurm's `pmi2` plugin, Hydra and Flux serve: one line asks, one answers.

use std::io;
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::{Errno, FdFlags};
use rustix::net::{RecvFlags, SendFlags};

use super::{failed, not_all_arrived};
use crate::base::clock::Moment;
use crate::base::descriptors::move_high;
use crate::base::error::{Error, Result};
use crate::base::wait::{NAP, await_readable};
use crate::bootstrap::starter::variable;

/// Longer than any answer to what we ask.
const LONGEST_LINE: usize = 4096;

pub(super) struct Pmi {
    pub rank: usize,
    pub size: usize,
    pub wire: Wire,
    /// The name of the job's key-value space.
    space: String,
}

/// The socket to the launcher. An MPI library in this process may use and close it too, so we never own it, and check
/// before each use that the number still means the same socket.
#[derive(Clone, Copy)]
pub(in crate::bootstrap) struct Wire {
    number: RawFd,
    inode: u64,
}

/// The socket that `PMI_FD` names.
pub(in crate::bootstrap) fn inherited_socket() -> Result<Wire> {
    let number = variable("PMI_FD").unwrap_or_default();
    number.parse().ok().and_then(Wire::new).ok_or_else(|| {
        failed(format_args!("PMI_FD is {number:?}, which is not an open socket"))
            .fix("start the program directly, or through a wrapper that keeps descriptors open")
            .fix("in a child of a rank, unset PMI_FD and PMI_RANK, or set FARSIDE_RANK=0 and FARSIDE_SIZE=1")
    })
}

impl Pmi {
    pub fn connect(by_port: bool, deadline: Moment) -> Result<Pmi> {
        let (wire, rank, size) = if by_port {
            let wire = dial(&variable("PMI_PORT").unwrap_or_default())?;
            wire.ask(&format!("initack pmiid={}", number("PMI_ID")?), "initack", deadline)?;
            let mut settings = String::new();
            for _ in ["size", "rank", "debug"] {
                settings += &wire.hear("set", deadline).map_err(|cause| broken("initack", cause))?;
                settings.push(' ');
            }
            let read = |name| field(&settings, name).and_then(|value| value.parse().ok());
            let (rank, size) = read("rank").zip(read("size")).ok_or_else(|| broken("initack", garbled(&settings)))?;
            (wire, rank, size)
        } else {
            (inherited_socket()?, number("PMI_RANK")?, number("PMI_SIZE")?)
        };
        // A program that this one starts must not pass for the same rank.
        wire.descriptor().map(|socket| rustix::io::fcntl_setfd(socket, FdFlags::CLOEXEC));
        wire.ask("init pmi_version=1 pmi_subversion=1", "response_to_init", deadline)?;
        let answer = wire.ask("get_my_kvsname", "my_kvsname", deadline)?;
        let space = field(&answer, "kvsname").ok_or_else(|| broken("get_my_kvsname", garbled(&answer)))?.to_owned();
        Ok(Pmi { rank, size, wire, space })
    }

    /// Collective: the `text` of the one rank that gives it.
    pub fn broadcast(&self, key: &str, text: Option<&str>, deadline: Moment) -> Result<String> {
        let (wire, space) = (self.wire, &self.space);
        if let Some(text) = text {
            let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
            wire.ask(&format!("put kvsname={space} key={key} value={hex}"), "put_result", deadline)?;
        }
        let passed = wire.ask("barrier_in", "barrier_out", deadline);
        passed.map_err(|error| if deadline.has_passed() { not_all_arrived(self.rank) } else { error })?;
        if let Some(text) = text {
            return Ok(text.to_owned());
        }
        let answer = wire.ask(&format!("get kvsname={space} key={key}"), "get_result", deadline)?;
        let letter = |pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok().map(char::from);
        let text = field(&answer, "value").and_then(|hex| hex.as_bytes().chunks(2).map(letter).collect());
        text.ok_or_else(|| failed("the launcher garbled rank 0's address"))
    }

    pub fn finalize(self, deadline: Moment) {
        let _ = self.wire.ask("finalize", "finalize_ack", deadline);
    }
}

impl Wire {
    fn new(number: RawFd) -> Option<Wire> {
        // SAFETY: `fstat` fills in a `stat`, for which zeroes are valid, and takes any number.
        let (status, about) = unsafe {
            let mut about: libc::stat = std::mem::zeroed();
            (libc::fstat(number, &mut about), about)
        };
        (status == 0 && FileType::from_raw_mode(about.st_mode) == FileType::Socket)
            .then_some(Wire { number, inode: about.st_ino })
    }

    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open, and only the finalize of an MPI library closes it, which may not run beside our calls.
        Wire::new(self.number)
            .filter(|now| now.inode == self.inode)
            .map(|_| unsafe { BorrowedFd::borrow_raw(self.number) })
    }

    /// Whether the launcher has hung up. It also does so in an MPI library's finalize, which then closes this end.
    pub(super) fn is_cut(&self) -> bool {
        let has_hung_up = |socket: BorrowedFd<'_>| {
            let mut polled = [PollFd::new(&socket, PollFlags::RDHUP)];
            rustix::event::poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
        };
        let deadline = Moment::now() + Duration::from_secs(1);
        while self.descriptor().is_some_and(has_hung_up) {
            if deadline.has_passed() {
                return true;
            }
            std::thread::sleep(NAP);
        }
        false
    }

    fn ask(&self, request: &str, answer: &str, deadline: Moment) -> Result<String> {
        let exchange = || {
            let (socket, line) = (self.descriptor().ok_or(io::ErrorKind::NotConnected)?, format!("cmd={request}\n"));
            // Slurm takes whatever one read gives it for a request. An empty socket has room for any of ours.
            match rustix::io::retry_on_intr(|| rustix::net::send(socket, line.as_bytes(), SendFlags::NOSIGNAL))? {
                sent if sent == line.len() => self.hear(answer, deadline),
                _ => Err(io::ErrorKind::WriteZero.into()),
            }
        };
        exchange().map_err(|cause| broken(request.split(' ').next().unwrap_or(request), cause))
    }

    /// Reads one line and no further, since what follows may be for somebody else.
    fn hear(&self, command: &str, deadline: Moment) -> io::Result<String> {
        let (socket, mut line) = (self.descriptor().ok_or(io::ErrorKind::NotConnected)?, Vec::new());
        while line.last() != Some(&b'\n') && line.len() < LONGEST_LINE {
            let mut chunk = [0; 1024];
            match rustix::net::recv(socket, &mut chunk, RecvFlags::PEEK | RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(io::Error::other("it closed the connection")),
                Ok((seen, _)) => {
                    let length = chunk[..seen].iter().position(|&byte| byte == b'\n').map_or(seen, |end| end + 1);
                    let (read, _) = rustix::net::recv(socket, &mut chunk[..length], RecvFlags::DONTWAIT)?;
                    line.extend(&chunk[..read]);
                }
                Err(Errno::AGAIN | Errno::INTR) => {
                    let left = deadline.rest().ok_or(io::ErrorKind::TimedOut)?;
                    await_readable(&[socket], Some(left));
                }
                Err(cause) => return Err(cause.into()),
            }
        }
        let line = String::from_utf8_lossy(&line);
        let is_good = line.ends_with('\n')
            && field(&line, "cmd") == Some(command)
            && field(&line, "rc").is_none_or(|code| code == "0");
        if is_good { Ok(line.trim_end().to_owned()) } else { Err(garbled(&line)) }
    }
}

fn dial(address: &str) -> Result<Wire> {
    let stream = TcpStream::connect(address).and_then(|stream| stream.set_nodelay(true).map(|()| stream));
    let stream =
        stream.map_err(|cause| failed(format_args!("cannot reach the launcher at PMI_PORT {address}: {cause}")))?;
    Wire::new(move_high(stream).into_raw_fd()).ok_or_else(|| failed("the socket to the launcher has gone"))
}

fn number(name: &str) -> Result<usize> {
    let text = variable(name).unwrap_or_default();
    text.parse().map_err(|_| failed(format_args!("the launcher's {name} is {text:?}, and not a number")))
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// Leaves out a value, which may be the job's secret.
fn garbled(line: &str) -> io::Error {
    let shown: String = line.split("value=").next().unwrap_or(line).trim_end().chars().take(100).collect();
    io::Error::other(format!("it answered {shown:?}"))
}

fn broken(command: &str, cause: io::Error) -> Error {
    failed(format_args!("the launcher's PMI service failed at `{command}`: {cause}"))
        .fix("look at the launcher's output; each task that it starts can run only one program that joins the job")
}
