//! Finding a rank's door among several addresses. They are tried a moment apart, and the first to prove the job key
//! wins, so one that drops packets or belongs to somebody else costs almost nothing.

use std::io;
use std::time::Duration;

use super::address::{Place, worth_trying};
use super::door::{Knock, Pass};
use super::key::Key;
use super::link::{Link, Watch, connect, is_out_of_descriptors};
use crate::base::clock::Moment;

/// How long an address has before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(100);
/// Long enough for four lost packets.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// One round of calls to a rank.
pub(super) struct Dial<'a> {
    wanted: usize,
    key: &'a Key,
    watch: &'a Watch,
    untried: std::vec::IntoIter<Place>,
    calls: Vec<Call>,
    next_start: Moment,
    failures: Failures,
}

struct Call {
    place: Place,
    link: Link,
    started: Moment,
    /// Sent once the socket has connected.
    knock: Option<Knock>,
}

/// Why each address failed.
#[derive(Default)]
pub(super) struct Failures(pub Vec<(String, io::Error)>);

impl<'a> Dial<'a> {
    pub fn new(wanted: usize, places: Vec<Place>, key: &'a Key, watch: &'a Watch) -> Dial<'a> {
        let untried = worth_trying(places).into_iter();
        Dial { wanted, key, watch, untried, calls: vec![], next_start: Moment::now(), failures: Failures::default() }
    }

    /// The outcome, once there is one. Until then, call it when the watch wakes and at least every [`tick`](Dial::tick).
    pub fn poll(&mut self) -> Option<Result<(Link, Pass), Failures>> {
        loop {
            for mut call in std::mem::take(&mut self.calls) {
                match call.advance(self.key, self.wanted) {
                    Ok(Some(pass)) => return Some(Ok((call.link, pass))),
                    Ok(None) => self.calls.push(call),
                    Err(cause) => self.failures.0.push((call.place.to_string(), cause)),
                }
            }
            let is_due = self.calls.is_empty() || self.next_start.has_passed();
            let Some(place) = is_due.then(|| self.untried.next()).flatten() else {
                return self.calls.is_empty().then(|| Err(std::mem::take(&mut self.failures)));
            };
            self.next_start = Moment::now() + HEAD_START;
            match place.address().and_then(|address| connect(&address, self.watch)) {
                Ok(link) => self.calls.push(Call { place, link, started: Moment::now(), knock: None }),
                Err(cause) => self.failures.0.push((place.to_string(), cause)),
            }
        }
    }

    pub fn tick(&self) -> Duration {
        if self.untried.len() > 0 { HEAD_START } else { 10 * HEAD_START }
    }

    pub fn abandon(mut self) -> Failures {
        let silent = self.calls.iter().map(|call| (call.place.to_string(), io::ErrorKind::TimedOut.into()));
        self.failures.0.extend(silent);
        self.failures
    }
}

impl Call {
    fn advance(&mut self, key: &Key, wanted: usize) -> io::Result<Option<Pass>> {
        if self.knock.is_none() {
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
            self.knock = Some(Knock::start(&mut self.link).map_err(io::Error::other)?);
        }
        self.knock.as_ref().map_or(Ok(None), |knock| knock.hear(&mut self.link, key, wanted))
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

    /// Whether a door may only have been too busy, and dropped this caller.
    pub fn may_pass(&self) -> bool {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof, WouldBlock};
        self.0.iter().any(|(_, cause)| matches!(cause.kind(), UnexpectedEof | ConnectionReset | WouldBlock))
    }
}
