//! Asking many status servers at once. A query is one exchange: the server's challenge, a question with its proof, and
//! the answer.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stalls::Stall;
use crate::base::clock::Moment;
use crate::base::error::{Error, Result};
use crate::base::framing::to_bytes;
use crate::bootstrap::Network;
use crate::bootstrap::Poller;
use crate::bootstrap::key::Nonce;
use crate::bootstrap::link::{Link, connect, is_out_of_descriptors};
use crate::bootstrap::{Contact, Directory, Token};
use crate::inspect::status::page::Snapshot;
use crate::inspect::status::{Stack, Status};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Question {
    Directory,
    /// With `for_report`, the waits under way have had their stall report.
    Status {
        for_report: bool,
    },
    /// The page of this rank, on the server's host.
    ReadPage(usize),
    Stacks,
    /// Asks for a report.
    Stalled(Stall),
    /// The job is about to end with this error. The answer has the rank's statistics and trace.
    Aborting(Error),
    /// Kills this rank on the server's host, if it is stopped and so cannot end by itself.
    KillStopped(usize),
    End,
    /// Whether the server's rank gets an answer from this one.
    Try(usize, Network),
    /// What is wrong with the interface that has this address.
    Interface(IpAddr),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Directory(Directory),
    Status(Status),
    Snapshot(Option<Snapshot>),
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
    /// The kernel accepted the connection, and the rank did not answer.
    Ignored,
    Unreachable,
}

/// The rank that was asked, the question, and what came of it.
pub(crate) type Outcome = (usize, Question, Result<Answer, Silence>);

pub(crate) struct Queries {
    token: Token,
    poller: Poller,
    /// The most sockets at once.
    window: usize,
    queue: VecDeque<(Contact, Question, Duration)>,
    open: Vec<Query>,
    finished: VecDeque<Outcome>,
}

struct Query {
    rank: usize,
    question: Question,
    link: Link,
    has_asked: bool,
    deadline: Moment,
}

impl Queries {
    pub fn new(token: Token) -> Result<Queries> {
        // The caller may be a rank, whose program needs descriptors too.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let window = (limit / 4).clamp(1, 512) as usize;
        let (queue, open, finished) = Default::default();
        Ok(Queries { token, poller: Poller::new()?, window, queue, open, finished })
    }

    /// `patience` counts from when the query is really made.
    pub fn ask(&mut self, contact: Contact, question: Question, patience: Duration) {
        self.queue.push_back((contact, question, patience));
    }

    /// Gives up the queries for which `is_moot` holds, given the rank asked and the question.
    pub fn cancel(&mut self, is_moot: impl Fn(usize, &Question) -> bool) {
        self.queue.retain(|((rank, _), question, _)| !is_moot(*rank, question));
        self.open.retain(|query| !is_moot(query.rank, &query.question));
    }

    /// The ranks that are being called at this moment.
    pub fn in_flight(&self) -> impl Iterator<Item = usize> {
        self.open.iter().map(|query| query.rank)
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.open.is_empty() && self.finished.is_empty()
    }

    /// The next outcome, or `None` once there are no queries or it is `until`.
    pub fn next_before(&mut self, until: Option<Moment>) -> Option<Outcome> {
        while self.finished.is_empty() {
            self.advance();
            if !self.finished.is_empty() || until.is_some_and(Moment::has_passed) {
                break;
            }
            let first = self.open.iter().map(|query| query.deadline).min()?;
            self.poller.sleep(Some(until.map_or(first, |until| until.min(first)).rest().unwrap_or_default()));
        }
        self.finished.pop_front()
    }

    fn advance(&mut self) {
        while self.open.len() < self.window
            && let Some((contact, question, patience)) = self.queue.pop_front()
        {
            let (rank, deadline) = (contact.0, Moment::now() + patience);
            match self.dial(contact) {
                Ok(link) => self.open.push(Query { rank, question, link, has_asked: false, deadline }),
                // A query under way will leave its descriptor.
                Err(cause) if is_out_of_descriptors(&cause) && !self.open.is_empty() => {
                    self.queue.push_front((contact, question, patience));
                    break;
                }
                Err(cause) => self.finished.push_back((rank, question, Err(silence(cause.kind())))),
            }
        }
        self.poller.clear();
        let now = Moment::now();
        self.open.retain_mut(|query| {
            let outcome = match query.advance(&self.token) {
                Ok(Some(answer)) => Ok(answer),
                Ok(None) if now < query.deadline => return true,
                Ok(None) if query.link.socket().peer_addr().is_ok() => Err(Silence::Ignored),
                Ok(None) => Err(Silence::Unreachable),
                Err(cause) => Err(silence(cause.kind())),
            };
            self.finished.push_back((query.rank, query.question.clone(), outcome));
            false
        });
    }

    fn dial(&self, contact: Contact) -> io::Result<Link> {
        if contact.1.is_some_and(|address| address.port() == 0) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        connect(&self.token.address(contact)?, &self.poller)
    }
}

impl Iterator for Queries {
    type Item = Outcome;

    fn next(&mut self) -> Option<Outcome> {
        self.next_before(None)
    }
}

impl Query {
    fn advance(&mut self, token: &Token) -> io::Result<Option<Answer>> {
        if !self.has_asked {
            let Some(challenge) = self.link.receive::<Nonce>()? else { return Ok(None) };
            // Naming the rank keeps a query that reaches the wrong server from being answered.
            let question = to_bytes(&(self.rank, &self.question));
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
        // A full backlog, or a server that hung up.
        WouldBlock | UnexpectedEof | ConnectionReset | InvalidData => Silence::Ignored,
        _ => Silence::Unreachable,
    }
}
