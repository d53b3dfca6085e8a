//! Letting ranks in. Both ends prove the job key, and a stranger neither joins nor delays anybody.

use std::collections::VecDeque;
use std::io;

use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::address::{self, Place};
use super::key::{Key, Nonce, Proof, nonce};
use super::link::{Link, Watch};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::host_name;

/// Changes whenever ranks of two builds could misunderstand each other, on any socket or in shared memory. It is text
/// so that `strings` finds it in a program.
static PROTOCOL: &str = "farside protocol 1";
/// With more callers than this that have not proved the key, the oldest is dropped. A rank would call again.
const MOST_CALLERS: usize = 128;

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
pub(super) enum Errand {
    Join(Hello),
    /// It cannot join, so the job need not wait for it.
    GiveUp(Error),
}

/// The frames of a handshake. All but the last keep their form in every version.
#[derive(Serialize, Deserialize)]
enum Greeting {
    Knock { challenge: Nonce },
    Answer { proof: Proof, challenge: Nonce, protocol: String, rank: usize },
    OtherKey,
    OtherProtocol { proof: Proof, protocol: String, rank: usize, host: String },
    Enter { proof: Proof, errand: Errand },
}

/// A listening socket, and the callers that are still shaking hands.
pub(super) struct Door {
    listener: Socket,
    callers: VecDeque<(Link, Option<Nonce>)>,
    /// How many callers had another job key.
    pub wrong_keys: usize,
}

impl Door {
    pub fn open(place: &Place, watch: &Watch) -> io::Result<Door> {
        let listener = address::bind(place)?;
        listener.listen(i32::MAX)?;
        listener.set_nonblocking(true)?;
        watch.add(&listener)?;
        Ok(Door { listener, callers: VecDeque::new(), wrong_keys: 0 })
    }

    pub fn port(&self) -> u16 {
        address::port_of(&self.listener)
    }

    /// Moves the handshakes on, and returns some ranks that have finished theirs. Call it until it returns none.
    /// `rank` is the owner of the door.
    pub fn admit(&mut self, rank: usize, key: &Key, watch: &Watch) -> Vec<(Link, Errand)> {
        let mut admitted = Vec::new();
        loop {
            let room = MOST_CALLERS / 4;
            let accepted: Vec<_> = std::iter::from_fn(|| self.listener.accept().ok()).take(room).collect();
            let more = accepted.len() == room;
            let links = accepted.into_iter().filter_map(|(socket, _)| Link::new(socket, watch).ok());
            self.callers.extend(links.map(|link| (link, None)));
            for (link, challenge) in std::mem::take(&mut self.callers) {
                admitted.extend(self.greet(link, challenge, rank, key));
            }
            self.callers.drain(..self.callers.len().saturating_sub(MOST_CALLERS));
            // The caller closes most of these links before it asks for more, which bounds the open descriptors.
            if !more || !admitted.is_empty() {
                return admitted;
            }
        }
    }

    fn greet(&mut self, mut link: Link, mut sent: Option<Nonce>, owner: usize, key: &Key) -> Option<(Link, Errand)> {
        while let Some(greeting) = link.receive().ok()? {
            let is_proved = |proof: &Proof| sent.is_some_and(|challenge| key.verify("caller", &challenge, proof));
            match greeting {
                Greeting::Knock { challenge: theirs } if sent.is_none() => {
                    let (proof, challenge) = (key.prove("door", &theirs), *sent.insert(nonce().ok()?));
                    link.send(&Greeting::Answer { proof, challenge, protocol: protocol().into(), rank: owner });
                }
                Greeting::Enter { proof, errand } if is_proved(&proof) => {
                    link.trust();
                    return Some((link, errand));
                }
                Greeting::OtherProtocol { proof, protocol: theirs, rank, host } if is_proved(&proof) => {
                    let ours = format!("rank {owner} ({}) speaks {}", host_name(), protocol());
                    return Some((link, Errand::GiveUp(mismatch(rank, &host, &theirs, &ours))));
                }
                Greeting::OtherKey if sent.is_some() => {
                    self.wrong_keys += 1;
                    return None;
                }
                _ => return None,
            }
        }
        self.callers.push_back((link, sent));
        None
    }
}

impl Drop for Door {
    /// Frees the port even if a forked child still holds the socket.
    fn drop(&mut self) {
        let _ = self.listener.shutdown(std::net::Shutdown::Both);
    }
}

/// The caller's side of a handshake, until the door answers.
pub(super) struct Knock(Nonce);

/// The caller's side of a handshake with a door that has proved the key.
pub(super) struct Pass {
    proof: Proof,
    protocol: String,
}

impl Knock {
    pub fn start(link: &mut Link) -> Result<Knock> {
        let challenge = nonce()?;
        link.send(&Greeting::Knock { challenge });
        Ok(Knock(challenge))
    }

    /// Reads the answer, which should be rank `wanted`'s. Another job key is `PermissionDenied`.
    pub fn hear(&self, link: &mut Link, key: &Key, wanted: usize) -> io::Result<Option<Pass>> {
        match link.receive()? {
            None => Ok(None),
            Some(Greeting::Answer { proof, .. }) if !key.verify("door", &self.0, &proof) => {
                link.send(&Greeting::OtherKey);
                Err(io::Error::new(io::ErrorKind::PermissionDenied, "another job answers"))
            }
            Some(Greeting::Answer { challenge, protocol, rank, .. }) if rank == wanted => {
                link.trust();
                Ok(Some(Pass { proof: key.prove("caller", &challenge), protocol }))
            }
            Some(_) => Err(io::Error::new(io::ErrorKind::InvalidData, "something else answers")),
        }
    }
}

impl Pass {
    /// Ends the handshake of `rank`. If the two ends differ in version, both learn of it.
    pub fn enter(self, link: &mut Link, rank: usize, errand: Errand) -> Result<()> {
        let Pass { proof, protocol: theirs } = self;
        if theirs != protocol() {
            link.send(&Greeting::OtherProtocol { proof, protocol: protocol().into(), rank, host: host_name() });
            return Err(mismatch(rank, &host_name(), protocol(), &format!("rank 0 speaks {theirs}")));
        }
        link.send(&Greeting::Enter { proof, errand });
        Ok(())
    }
}

/// Keeps the compiler from folding the text into instructions.
fn protocol() -> &'static str {
    std::hint::black_box(PROTOCOL)
}

fn mismatch(rank: usize, host: &str, protocol: &str, other: &str) -> Error {
    Error::new(ErrorCode::VersionMismatch, format!("rank {rank} ({host}) speaks {protocol}, but {other}"))
        .fix("give every host the same build of the program, and of the farside library")
}
