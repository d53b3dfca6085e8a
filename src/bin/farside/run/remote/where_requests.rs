//! Lets `farside where` ask a launcher whose ranks are elsewhere, by running it again on rank 0's host.
//!
//! The launcher listens on the abstract socket `farside-where-PID`. A caller sends one line of flags, and reads the
//! output to its end.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use super::wire::Message;
use crate::run::channel::Channel;

/// The socket's name, before the process id.
pub const WHERE_SOCKET: &str = "farside-where-";
/// How long a caller has to send its line, during which the launcher does nothing else.
const PATIENCE: Duration = Duration::from_millis(500);

/// The launcher's side.
pub struct WhereListener {
    listener: UnixListener,
    callers: HashMap<u64, UnixStream>,
    last_number: u64,
}

impl WhereListener {
    pub fn open() -> io::Result<WhereListener> {
        let address = SocketAddr::from_abstract_name(format!("{WHERE_SOCKET}{}", farside::tools::listed_id()))?;
        let listener = UnixListener::bind_addr(&address)?;
        listener.set_nonblocking(true)?;
        Ok(WhereListener { listener, callers: HashMap::new(), last_number: 0 })
    }

    /// The next caller's number and flags, if that is the job's owner or root.
    pub fn accept(&mut self) -> Option<(u64, Vec<String>)> {
        let (caller, _) = self.listener.accept().ok()?;
        let user = farside::tools::peer_user(&caller)?;
        if user != rustix::process::geteuid() && !user.is_root() {
            return None;
        }
        let mut line = String::new();
        caller.set_read_timeout(Some(PATIENCE)).ok()?;
        BufReader::new((&caller).take(1024)).read_line(&mut line).ok().filter(|_| line.ends_with('\n'))?;
        let flags = line.split_whitespace().filter(|word| word.starts_with("--")).map(String::from).collect();
        self.last_number += 1;
        self.callers.insert(self.last_number, caller);
        Some((self.last_number, flags))
    }

    /// The caller may be slow to read.
    pub fn answer(&mut self, number: u64, text: Vec<u8>) {
        if let Some(mut caller) = self.callers.remove(&number) {
            let _ = std::thread::Builder::new().spawn(move || caller.write_all(&text));
        }
    }
}

/// Readable when there is a caller to [`accept`](WhereListener::accept).
impl AsFd for WhereListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// The relay's side.
pub struct WhereRunner {
    answers: Channel,
    outlet: Arc<Channel>,
}

impl WhereRunner {
    pub fn new() -> io::Result<WhereRunner> {
        let (answers, outlet) = Channel::pair()?;
        Ok(WhereRunner { answers, outlet: Arc::new(outlet) })
    }

    pub fn start(&self, number: u64, flags: Vec<String>, keeper: u32) {
        let outlet = self.outlet.clone();
        let _ = std::thread::Builder::new().spawn(move || {
            let mut command = crate::own_program::command();
            command.arg("where").args(flags).arg(keeper.to_string()).stdin(Stdio::null());
            let text = match command.output() {
                Ok(output) => [output.stdout, output.stderr].concat(),
                Err(cause) => format!("farside: cannot run `farside where` on rank 0's host: {cause}\n").into(),
            };
            outlet.send(&Message::Answer(number, text));
        });
    }

    pub fn take_answer(&self) -> Option<Message> {
        self.answers.receive()
    }
}

/// Readable when there is an answer to take.
impl AsFd for WhereRunner {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.answers.as_fd()
    }
}
