//! Finding a rank's listener among several addresses. They are tried a moment apart, and the first to prove the job key
//! wins, so one that drops packets or belongs to somebody else costs almost nothing.

use std::io;
use std::time::Duration;

use super::address::{Place, worth_trying};
use super::key::Key;
use super::link::{Link, connect, is_out_of_descriptors};
use super::listener::{Challenge, Verified};
use super::poller::Poller;
use crate::base::clock::Moment;

/// How long an address has before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(100);
/// Long enough for four lost packets.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// One round of attempts to connect to a rank.
pub(super) struct Dial {
    wanted: usize,
    untried: std::vec::IntoIter<Place>,
    attempts: Vec<Attempt>,
    next_start: Moment,
    failures: Failures,
}

struct Attempt {
    place: Place,
    link: Link,
    started: Moment,
    /// Sent once the socket has connected.
    challenge: Option<Challenge>,
}

/// Why each address failed.
#[derive(Default)]
pub(super) struct Failures(pub Vec<(String, io::Error)>);

impl Dial {
    pub fn new(wanted: usize, places: Vec<Place>) -> Dial {
        let untried = worth_trying(places).into_iter();
        Dial { wanted, untried, attempts: vec![], next_start: Moment::now(), failures: Failures::default() }
    }

    /// The outcome, once there is one. Until then, call it when the poller wakes and at least every [`tick`](Dial::tick).
    pub fn poll(&mut self, key: &Key, poller: &Poller) -> Option<Result<(Link, Verified), Failures>> {
        loop {
            for mut attempt in std::mem::take(&mut self.attempts) {
                match attempt.advance(key, self.wanted) {
                    Ok(Some(verified)) => return Some(Ok((attempt.link, verified))),
                    Ok(None) => self.attempts.push(attempt),
                    Err(cause) => self.failures.0.push((attempt.place.to_string(), cause)),
                }
            }
            let is_due = self.attempts.is_empty() || self.next_start.has_passed();
            let Some(place) = is_due.then(|| self.untried.next()).flatten() else {
                return self.attempts.is_empty().then(|| Err(std::mem::take(&mut self.failures)));
            };
            self.next_start = Moment::now() + HEAD_START;
            match place.address().and_then(|address| connect(&address, poller)) {
                Ok(link) => self.attempts.push(Attempt { place, link, started: Moment::now(), challenge: None }),
                Err(cause) => self.failures.0.push((place.to_string(), cause)),
            }
        }
    }

    pub fn tick(&self) -> Duration {
        if self.untried.len() > 0 { HEAD_START } else { 10 * HEAD_START }
    }

    pub fn abandon(mut self) -> Failures {
        let silent = self.attempts.iter().map(|attempt| (attempt.place.to_string(), io::ErrorKind::TimedOut.into()));
        self.failures.0.extend(silent);
        self.failures
    }
}

impl Attempt {
    fn advance(&mut self, key: &Key, wanted: usize) -> io::Result<Option<Verified>> {
        if self.challenge.is_none() {
            let socket = self.link.socket();
            socket.take_error()?.map_or(Ok(()), Err)?;
            let Ok(peer) = socket.peer_addr() else {
                let is_late = self.started.elapsed() > CONNECT_TIMEOUT;
                return if is_late { Err(io::ErrorKind::TimedOut.into()) } else { Ok(None) };
            };
            // Dialling a free local port can connect a socket to itself, and would keep the listener from that port.
            if !peer.is_unix() && socket.local_addr()? == peer {
                socket.set_linger(Some(Duration::ZERO))?;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            self.challenge = Some(Challenge::start(&mut self.link).map_err(io::Error::other)?);
        }
        self.challenge.as_ref().map_or(Ok(None), |challenge| challenge.hear(&mut self.link, key, Some(wanted)))
    }
}

impl Failures {
    pub fn one(place: impl ToString, cause: io::Error) -> Failures {
        Failures(vec![(place.to_string(), cause)])
    }

    pub fn met_another_key(&self) -> bool {
        self.0.iter().any(|(_, cause)| cause.kind() == io::ErrorKind::PermissionDenied && cause.get_ref().is_some())
    }

    /// Why an address could not even be tried, if this process has run out of descriptors.
    pub fn shortage(&self) -> Option<io::Error> {
        let (_, cause) = self.0.iter().find(|(_, cause)| is_out_of_descriptors(cause))?;
        cause.raw_os_error().map(io::Error::from_raw_os_error)
    }

    /// Whether a listener may only have been too busy, and dropped this caller.
    pub fn may_pass(&self) -> bool {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof, WouldBlock};
        self.0.iter().any(|(_, cause)| matches!(cause.kind(), UnexpectedEof | ConnectionReset | WouldBlock))
    }
}
