//! Asking many desks at once. A call is one exchange: the desk's challenge, a question with its proof, and the answer.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alarm::Stall;
use super::directory::{Contact, Directory, Token};
use super::outage::Network;
use crate::base::clock::Moment;
use crate::base::error::{Error, Result};
use crate::base::status::page::Sighting;
use crate::base::status::{Stack, Status};
use crate::bootstrap::key::Nonce;
use crate::bootstrap::link::{Link, Watch, connect, encode, is_out_of_descriptors};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Question {
    Directory,
    /// With `for_report`, the waits under way have had their stall report.
    Status {
        for_report: bool,
    },
    /// The page of this rank, on the desk's host.
    Peek(usize),
    Stacks,
    /// Asks for a report.
    Stalled(Stall),
    /// The job is about to end with this error. The answer has the rank's statistics and trace.
    Doom(Error),
    /// Kills this rank on the desk's host, if it is stopped and so cannot end by itself.
    Evict(usize),
    End,
    /// Whether the desk's rank gets an answer from this one.
    Try(usize, Network),
    /// What is wrong with the interface that has this address.
    Interface(IpAddr),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Directory(Directory),
    Status(Status),
    Sighting(Option<Sighting>),
    Stacks(Vec<Stack>),
    Record(Vec<u8>),
    Reached(bool),
    Fault(Option<String>),
    Done,
}

/// Why there is no answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Silence {
    /// Nobody listens there.
    Refused,
    /// The kernel took the call, and the rank did not answer.
    Ignored,
    Unreachable,
}

/// The rank that was asked, the question, and what came of it.
pub(crate) type Outcome = (usize, Question, Result<Answer, Silence>);

pub(crate) struct Calls {
    token: Token,
    watch: Watch,
    /// The most sockets at once.
    window: usize,
    queue: VecDeque<(Contact, Question, Duration)>,
    open: Vec<Call>,
    finished: VecDeque<Outcome>,
}

struct Call {
    rank: usize,
    question: Question,
    link: Link,
    has_asked: bool,
    deadline: Moment,
}

impl Calls {
    pub fn new(token: Token) -> Result<Calls> {
        // The caller may be a rank, whose program needs descriptors too.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let window = (limit / 4).clamp(1, 512) as usize;
        let (queue, open, finished) = Default::default();
        Ok(Calls { token, watch: Watch::new()?, window, queue, open, finished })
    }

    /// `patience` counts from when the call is really made.
    pub fn ask(&mut self, contact: Contact, question: Question, patience: Duration) {
        self.queue.push_back((contact, question, patience));
    }

    /// Gives up the calls for which `is_moot` holds, given the rank asked and the question.
    pub fn cancel(&mut self, is_moot: impl Fn(usize, &Question) -> bool) {
        self.queue.retain(|((rank, _), question, _)| !is_moot(*rank, question));
        self.open.retain(|call| !is_moot(call.rank, &call.question));
    }

    /// The ranks that are being called at this moment.
    pub fn ringing(&self) -> impl Iterator<Item = usize> {
        self.open.iter().map(|call| call.rank)
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.open.is_empty() && self.finished.is_empty()
    }

    /// The next outcome, or `None` once there are no calls or it is `until`.
    pub fn next_before(&mut self, until: Option<Moment>) -> Option<Outcome> {
        while self.finished.is_empty() {
            self.advance();
            if !self.finished.is_empty() || until.is_some_and(Moment::has_passed) {
                break;
            }
            let first = self.open.iter().map(|call| call.deadline).min()?;
            self.watch.sleep(Some(until.map_or(first, |until| until.min(first)).rest().unwrap_or_default()));
        }
        self.finished.pop_front()
    }

    fn advance(&mut self) {
        while self.open.len() < self.window
            && let Some((contact, question, patience)) = self.queue.pop_front()
        {
            let (rank, deadline) = (contact.0, Moment::now() + patience);
            match self.dial(contact) {
                Ok(link) => self.open.push(Call { rank, question, link, has_asked: false, deadline }),
                // A call under way will leave its descriptor.
                Err(cause) if is_out_of_descriptors(&cause) && !self.open.is_empty() => {
                    self.queue.push_front((contact, question, patience));
                    break;
                }
                Err(cause) => self.finished.push_back((rank, question, Err(silence(cause.kind())))),
            }
        }
        self.watch.clear();
        let now = Moment::now();
        self.open.retain_mut(|call| {
            let outcome = match call.advance(&self.token) {
                Ok(Some(answer)) => Ok(answer),
                Ok(None) if now < call.deadline => return true,
                Ok(None) if call.link.socket().peer_addr().is_ok() => Err(Silence::Ignored),
                Ok(None) => Err(Silence::Unreachable),
                Err(cause) => Err(silence(cause.kind())),
            };
            self.finished.push_back((call.rank, call.question.clone(), outcome));
            false
        });
    }

    fn dial(&self, contact: Contact) -> io::Result<Link> {
        if contact.1.is_some_and(|address| address.port() == 0) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        connect(&self.token.address(contact)?, &self.watch)
    }
}

impl Iterator for Calls {
    type Item = Outcome;

    fn next(&mut self) -> Option<Outcome> {
        self.next_before(None)
    }
}

impl Call {
    fn advance(&mut self, token: &Token) -> io::Result<Option<Answer>> {
        if !self.has_asked {
            let Some(challenge) = self.link.receive::<Nonce>()? else { return Ok(None) };
            // Naming the rank keeps a call that reaches the wrong desk from being answered.
            let question = encode(&(self.rank, &self.question));
            self.link.send(&(token.key().prove("question", &[&challenge[..], &question].concat()), question));
            self.link.allow_long_frames();
            self.has_asked = true;
        }
        self.link.receive()
    }
}

fn silence(kind: io::ErrorKind) -> Silence {
    use io::ErrorKind::*;
    match kind {
        ConnectionRefused => Silence::Refused,
        // A full backlog, or a desk that hung up.
        WouldBlock | UnexpectedEof | ConnectionReset | InvalidData => Silence::Ignored,
        _ => Silence::Unreachable,
    }
}
