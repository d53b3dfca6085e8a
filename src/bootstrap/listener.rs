//! Letting ranks in. Both ends prove the job key, and a stranger neither joins nor delays anybody.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::address::{self, Place};
use super::key::{Key, Nonce, Proof, nonce};
use super::link::{Link, accept};
use super::poller::Poller;
use crate::base::clock::Moment;
use crate::base::descriptors::Guarded;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::host_name;

/// Changes whenever ranks of two builds could misunderstand each other, on any socket or in shared memory. It is text
/// so that `strings` finds it in a program.
static PROTOCOL: &str = "farside protocol 3";
/// The label of the proof that a listener gives. Like the handshake, it is the same in every version.
const LISTENER_PROOF: &str = "door";
/// With more callers than this that have not proved the key, the oldest is dropped. A rank would call again.
const MOST_CALLERS: usize = 128;
/// The same, once none is expected.
const MOST_LATECOMERS: usize = 4;
/// When descriptors run out, how long a caller has to prove the key before it makes way for the next.
pub(super) const GRACE: Duration = Duration::from_millis(250);

/// What a rank says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hello {
    pub rank: usize,
    pub size: usize,
    pub host: String,
    /// Where its children may find it.
    pub places: Vec<Place>,
}

/// Why a rank calls.
#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    Join(Hello),
    /// This rank cannot join, so the job need not wait for it.
    GiveUp(usize, Error),
    /// This leader has frames for the listener's host.
    Shortcut(usize),
}

/// The frames of a handshake. All but the last keep their form in every version.
#[derive(Serialize, Deserialize)]
enum Greeting {
    Challenge { challenge: Nonce },
    Answer { proof: Proof, challenge: Nonce, protocol: String, rank: usize },
    OtherKey,
    OtherProtocol { proof: Proof, protocol: String, rank: usize, host: String },
    Enter { proof: Proof, purpose: Purpose },
}

/// A listening socket, and the callers that are still shaking hands.
pub(super) struct Listener {
    socket: Guarded<Socket>,
    /// The oldest first.
    callers: VecDeque<Caller>,
    /// Given up for a caller when descriptors run out, so that a rank can still be told why the job fails.
    spare: Option<Guarded<OwnedFd>>,
    /// How many callers had another job key.
    pub wrong_keys: usize,
}

struct Caller {
    link: Link,
    since: Moment,
    /// Once it has been sent.
    challenge: Option<Nonce>,
}

impl Listener {
    pub fn open(place: &Place, poller: &Poller) -> io::Result<Listener> {
        let socket = Guarded::new(address::bind(&place.address()?)?);
        socket.listen(i32::MAX)?;
        socket.set_nonblocking(true)?;
        poller.add(&socket)?;
        let mut listener = Listener { socket, callers: VecDeque::new(), spare: None, wrong_keys: 0 };
        listener.reserve_descriptor(poller).map(|()| listener)
    }

    /// Makes sure that the listener has a descriptor for the next caller, or can take one from a caller that is there.
    pub fn reserve_descriptor(&mut self, poller: &Poller) -> io::Result<()> {
        if self.spare.is_none() && self.callers.is_empty() {
            self.spare = Some(Guarded::new(poller.descriptor().try_clone_to_owned()?));
        }
        Ok(())
    }

    /// Once the job has formed: leaves the descriptors to the rest of init, and to the program.
    pub fn release_descriptors(&mut self, expects_callers: bool) {
        self.spare = None;
        self.keep_latest(if expects_callers { MOST_CALLERS } else { MOST_LATECOMERS });
    }

    fn keep_latest(&mut self, callers: usize) {
        self.callers.drain(..self.callers.len().saturating_sub(callers));
    }

    pub fn port(&self) -> u16 {
        address::port_of(&self.socket)
    }

    /// Moves the handshakes on, and returns some ranks that have finished theirs. Call it until it returns none,
    /// when the poller wakes and at least every [`GRACE`]. `rank` is the owner of the listener.
    pub fn admit(&mut self, rank: usize, key: &Key, poller: &Poller) -> Vec<(Link, Purpose)> {
        let mut admitted = Vec::new();
        loop {
            let room = MOST_CALLERS / 4;
            let more = (0..room).all(|_| self.take_caller(poller));
            let waiting = self.callers.len();
            for caller in std::mem::take(&mut self.callers) {
                admitted.extend(self.greet(caller, rank, key));
            }
            // A caller that has gone has left a descriptor for one that was not taken.
            let more = more || self.callers.len() < waiting;
            self.keep_latest(MOST_CALLERS);
            // The caller closes most of these links before it asks for more, which bounds the open descriptors.
            if !more || !admitted.is_empty() {
                return admitted;
            }
        }
    }

    /// Whether it is worth another try.
    fn take_caller(&mut self, poller: &Poller) -> bool {
        match accept(&self.socket) {
            Ok(Some(socket)) => {
                // A rank that is dropped calls again.
                let link = Link::new(socket.into(), poller);
                self.callers.extend(link.map(|link| Caller { link, since: Moment::now(), challenge: None }));
                true
            }
            Ok(None) => false,
            Err(_) if self.callers.front().is_some_and(|oldest| oldest.since.elapsed() > GRACE) => {
                self.callers.pop_front().is_some()
            }
            Err(_) => self.spare.take().is_some(),
        }
    }

    fn greet(&mut self, caller: Caller, owner: usize, key: &Key) -> Option<(Link, Purpose)> {
        let Caller { mut link, since, challenge: mut sent } = caller;
        while let Some(greeting) = link.receive().ok()? {
            let is_proved = |proof: &Proof| sent.is_some_and(|challenge| key.verify("caller", &challenge, proof));
            match greeting {
                Greeting::Challenge { challenge: theirs } if sent.is_none() => {
                    let (proof, challenge) = (key.prove(LISTENER_PROOF, &theirs), *sent.insert(nonce().ok()?));
                    link.send(&Greeting::Answer { proof, challenge, protocol: protocol().into(), rank: owner });
                }
                Greeting::Enter { proof, purpose } if is_proved(&proof) => {
                    link.trust();
                    return Some((link, purpose));
                }
                Greeting::OtherProtocol { proof, protocol: theirs, rank, host } if is_proved(&proof) => {
                    let ours = format!("rank {owner} ({}) speaks {}", host_name(), protocol());
                    return Some((link, Purpose::GiveUp(rank, mismatch(rank, &host, &theirs, &ours))));
                }
                Greeting::OtherKey if sent.is_some() => {
                    self.wrong_keys += 1;
                    return None;
                }
                _ => return None,
            }
        }
        self.callers.push_back(Caller { link, since, challenge: sent });
        None
    }
}

impl Drop for Listener {
    /// Frees the port even if a forked child still holds the socket.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}

/// The caller's side of a handshake, until the listener answers.
pub(super) struct Challenge(Nonce);

/// The caller's side of a handshake with a listener that has proved the key.
pub(super) struct Verified {
    /// The listener's.
    pub rank: usize,
    proof: Proof,
    protocol: String,
}

impl Challenge {
    pub fn start(link: &mut Link) -> Result<Challenge> {
        let challenge = nonce()?;
        link.send(&Greeting::Challenge { challenge });
        Ok(Challenge(challenge))
    }

    /// Reads the answer, which should be from the `wanted` rank, if there is one. Another job key is `PermissionDenied`.
    pub fn hear(&self, link: &mut Link, key: &Key, wanted: Option<usize>) -> io::Result<Option<Verified>> {
        match link.receive()? {
            None => Ok(None),
            Some(Greeting::Answer { proof, .. }) if !key.verify(LISTENER_PROOF, &self.0, &proof) => {
                link.send(&Greeting::OtherKey);
                Err(io::Error::new(io::ErrorKind::PermissionDenied, "another job answers"))
            }
            Some(Greeting::Answer { challenge, protocol, rank, .. }) if wanted.is_none_or(|wanted| wanted == rank) => {
                link.trust();
                Ok(Some(Verified { rank, proof: key.prove("caller", &challenge), protocol }))
            }
            Some(_) => Err(io::Error::new(io::ErrorKind::InvalidData, "something else answers")),
        }
    }
}

impl Verified {
    /// Ends the handshake of `rank`. If the two ends differ in version, both learn of it.
    pub fn enter(self, link: &mut Link, rank: usize, purpose: Purpose) -> Result<()> {
        let Verified { proof, protocol: theirs, .. } = self;
        if theirs != protocol() {
            link.send(&Greeting::OtherProtocol { proof, protocol: protocol().into(), rank, host: host_name() });
            return Err(mismatch(rank, &host_name(), protocol(), &format!("rank 0 speaks {theirs}")));
        }
        link.send(&Greeting::Enter { proof, purpose });
        Ok(())
    }
}

/// Keeps the compiler from folding the text into instructions.
pub(super) fn protocol() -> &'static str {
    std::hint::black_box(PROTOCOL)
}

fn mismatch(rank: usize, host: &str, protocol: &str, other: &str) -> Error {
    Error::new(ErrorCode::VersionMismatch, format!("rank {rank} ({host}) speaks {protocol}, but {other}"))
        .fix("give every host the same build of the program, and of the farside library")
}
