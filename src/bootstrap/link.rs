//! A stream socket that carries [frames](framing) and never blocks.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SocketFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockAddr, Socket, TcpKeepalive, Type};

use super::files;
use super::fork::ParentOnly;
use super::poller::{Poller, Ready};
use crate::base::clock::Moment;
use crate::base::descriptors::Guarded;
use crate::base::framing::{self, Received};
use crate::base::wait::await_readable;

/// The longest frame from a process that has not proved the job key.
const STRANGER_FRAME: usize = 4096;
/// The buffer space that a link keeps. A gather can be large, and links last as long as the job.
const KEPT: usize = 64;

pub(crate) struct Link {
    /// Dropped before the socket.
    parent_only: Option<ParentOnly>,
    socket: Guarded<Socket>,
    input: Vec<u8>,
    output: VecDeque<u8>,
    longest_frame: usize,
    patience: Option<Duration>,
    /// Why the stream has ended.
    ended: Option<io::ErrorKind>,
    poller: Poller,
    /// Whether the poller also wakes when the socket can be written. On a Unix socket it would after every frame.
    awaits_room: bool,
    /// Whether the last read found nothing, so that the poller will announce the next input.
    is_drained: bool,
    is_finished: bool,
    /// How many bytes have come.
    pub received: usize,
}

impl Link {
    /// `socket` does not block.
    pub fn new(socket: Socket, poller: &Poller) -> io::Result<Link> {
        if !socket.local_addr()?.is_unix() {
            socket.set_tcp_nodelay(true)?;
            // A host that vanishes closes nothing. Until `set_patience`, this notices it within two minutes.
            let pause = Duration::from_secs(15);
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(pause).with_interval(pause).with_retries(6))?;
        }
        let socket = Guarded::new(socket);
        poller.add(&socket)?;
        Ok(Link {
            parent_only: None,
            socket,
            input: Vec::new(),
            output: VecDeque::new(),
            longest_frame: STRANGER_FRAME,
            patience: None,
            ended: None,
            poller: poller.clone(),
            awaits_room: false,
            is_drained: false,
            is_finished: false,
            received: 0,
        })
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Lifts the limit on frames, once the other end has proved the job key.
    pub fn trust(&mut self) {
        self.allow_long_frames();
        self.parent_only = ParentOnly::new(self.socket.as_fd());
    }

    pub fn allow_long_frames(&mut self) {
        self.longest_frame = u32::MAX as usize;
    }

    /// Ends a TCP link once the other host's kernel has answered nothing for `patience`, which is 2 s or more. No poller
    /// announces that, so `receive` must be called now and then.
    pub fn set_patience(&mut self, patience: Option<Duration>) -> io::Result<()> {
        let Some(patience) = patience else { return self.socket.set_keepalive(false) };
        // Probes are dense enough that a lossy network does not lose them all.
        let share = |parts: u32| (patience / parts).max(Duration::from_secs(1));
        self.socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(share(4)).with_interval(share(16)))?;
        // The kernel's own limits are lifted. They would also end a link to a stopped process whose buffer is full.
        self.socket.set_tcp_user_timeout(Some(Duration::from_millis(i32::MAX as u64)))?;
        self.patience = Some(patience);
        Ok(())
    }

    fn has_lost_its_host(&self) -> bool {
        let Some(patience) = self.patience else { return false };
        let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: zeroes are a valid `tcp_info`, of which the kernel writes at most `length` bytes.
        let info = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            libc::getsockopt(
                self.socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut length,
            );
            info
        };
        // Probes of a full buffer grow rare, so silence counts only if something has gone unanswered.
        let is_unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
        is_unanswered && Duration::from_millis(info.tcpi_last_ack_recv.into()) >= patience
    }

    /// The address of this end, unless it is a Unix socket.
    pub fn local_ip(&self) -> Option<IpAddr> {
        Some(self.socket.local_addr().ok()?.as_socket()?.ip().to_canonical())
    }

    pub fn send(&mut self, frame: &impl Serialize) {
        self.queue(frame);
        self.flush();
    }

    /// Leaves a frame for the next [`flush`](Link::flush).
    pub fn queue(&mut self, frame: &impl Serialize) {
        self.output.extend(framing::frame(frame, &[]));
    }

    /// Sends a frame and, if a Unix socket takes it at once, a file with it.
    pub fn send_with_file(&mut self, frame: &impl Serialize, file: Option<BorrowedFd<'_>>) {
        self.queue(frame);
        if let Some(file) = file {
            let sent = files::send(&self.socket, self.output.as_slices().0, &[file]);
            self.output.drain(..sent.unwrap_or(0));
        }
        self.flush();
    }

    /// Reads what has come on a Unix socket, for [`receive`](Link::receive), and returns any file that came with it.
    pub fn receive_file(&mut self) -> Option<OwnedFd> {
        let mut chunk = [0; 4096];
        let (read, files) = files::receive(&self.socket, &mut chunk).ok()?;
        self.input.extend(&chunk[..read]);
        files?.pop()
    }

    fn await_room(&mut self, awaits_room: bool) {
        if std::mem::replace(&mut self.awaits_room, awaits_room) != awaits_room {
            self.poller.watch_for_room(self.socket.as_fd(), awaits_room);
        }
    }

    /// Writes what the socket takes, and says whether that was everything. A broken link shows in `receive`.
    pub fn flush(&mut self) -> bool {
        if self.output.is_empty() {
            return true;
        }
        while !self.output.is_empty() {
            match self.socket.send_with_flags(self.output.as_slices().0, libc::MSG_NOSIGNAL) {
                Ok(sent) => drop(self.output.drain(..sent)),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    self.await_room(true);
                    return false;
                }
                Err(cause) => {
                    // The socket reports a timeout once, to whichever call comes first.
                    self.ended = self.ended.or(Some(cause.kind()).filter(|&kind| is_out_of_reach(kind)));
                    self.output.clear();
                }
            }
        }
        self.await_room(false);
        self.output.shrink_to(KEPT);
        true
    }

    /// Ends the stream in this direction, once everything has been written.
    pub fn finish_sending(&mut self) {
        if self.flush() && !std::mem::replace(&mut self.is_finished, true) {
            let _ = self.socket.shutdown(std::net::Shutdown::Write);
        }
    }

    /// Like [`receive`](Link::receive), without asking the socket unless there may be input.
    pub fn receive_if<T: DeserializeOwned>(&mut self, ready: &Ready) -> io::Result<Option<T>> {
        if self.is_drained && !ready.includes(self.socket.unchecked()) {
            self.flush();
            return Ok(None);
        }
        self.receive()
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.unchecked()
    }

    /// The next frame if it has all arrived. After the last frame, an error once the other end has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.flush();
        self.is_drained = false;
        loop {
            if let Some(Received { value, length, .. }) = framing::parse(&self.input, self.longest_frame)? {
                self.input.drain(..length);
                self.input.shrink_to(KEPT);
                return Ok(Some(value));
            }
            if let Some(why) = self.ended {
                return Err(why.into());
            }
            let mut chunk = [0; 4096];
            match (&*self.socket).read(&mut chunk) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => match self.has_lost_its_host() {
                    true => self.ended = Some(io::ErrorKind::TimedOut),
                    false => {
                        self.is_drained = true;
                        return Ok(None);
                    }
                },
                Err(cause) => self.ended = Some(cause.kind()),
                Ok(0) => self.ended = Some(io::ErrorKind::UnexpectedEof),
                Ok(read) => {
                    self.received += read;
                    self.input.extend(&chunk[..read]);
                }
            }
        }
    }

    /// Sends what is left and ends the stream.
    pub fn close(mut self, deadline: Moment) {
        while !self.flush() && !deadline.has_passed() {
            std::thread::sleep(crate::base::wait::NAP);
        }
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
        // Closing with input unread would reset the connection, and the other end could lose our last frame.
        while (&*self.socket).read(&mut [0; 4096]).is_ok_and(|read| read > 0) && !deadline.has_passed() {}
    }
}

/// The next caller at a listener that does not block. An error means that one waits there and cannot be taken yet,
/// which no [`Poller`] announces a second time.
pub(crate) fn accept(listener: impl AsFd) -> io::Result<Option<OwnedFd>> {
    loop {
        return match rustix::net::accept_with(&listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(socket) => Ok(Some(socket)),
            Err(Errno::AGAIN) => Ok(None),
            Err(Errno::CONNABORTED | Errno::INTR) => continue,
            // The kernel looks for a free descriptor before it looks for a caller.
            Err(_) if !await_readable(&[listener.as_fd()], Some(Duration::ZERO))[0] => Ok(None),
            Err(cause) => Err(cause.into()),
        };
    }
}

/// Starts a connection, and does not wait for it.
pub(crate) fn connect(address: &SockAddr, poller: &Poller) -> io::Result<Link> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    match socket.connect(address) {
        Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => Err(cause),
        connected => Link::new(socket, poller).map(|mut link| {
            link.await_room(connected.is_err());
            link
        }),
    }
}

pub(crate) fn is_out_of_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Whether a link that ended so has lost the other host, and not only the process there.
pub(super) fn is_out_of_reach(kind: io::ErrorKind) -> bool {
    use io::ErrorKind::*;
    matches!(kind, TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown)
}

/// The address of the abstract Unix socket `name`, which leaves nothing behind in any file system.
pub(super) fn abstract_address(name: &str) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_outlasts_its_patience_while_the_other_process_reads_nothing() {
        let (poller, listener) = (Poller::new().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let mut link = connect(&listener.local_addr().unwrap().into(), &poller).unwrap();
        let _stopped = listener.accept().unwrap();
        link.set_patience(Some(Duration::from_secs(2))).unwrap();
        link.send(&"x".repeat(16 << 20));
        std::thread::sleep(Duration::from_secs(4));
        assert!(matches!(link.receive::<()>(), Ok(None)));
    }
}
