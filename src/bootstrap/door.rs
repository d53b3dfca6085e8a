//! Letting ranks in. Both ends prove the job key, and a stranger neither joins nor delays anybody.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use socket2::{SockAddr, Socket, Type};

use super::key::{Key, Nonce, Proof, nonce};
use super::link::{Link, Watch, abstract_address};
use crate::base::error::{Error, ErrorCode};

/// Changes whenever ranks of two builds could misunderstand each other, on any socket or in shared memory.
const PROTOCOL: u32 = 1;
/// With more callers than this that have not proved the key, the oldest is dropped. A rank would call again.
const MOST_CALLERS: usize = 128;

/// Where a rank listens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Place {
    Abstract(String),
    Tcp(SocketAddr),
}

impl Place {
    pub fn address(&self) -> io::Result<SockAddr> {
        match self {
            Place::Abstract(name) => abstract_address(name),
            Place::Tcp(address) => Ok((*address).into()),
        }
    }
}

/// What a rank says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hello {
    pub rank: usize,
    pub size: usize,
    pub host: String,
    pub place: Place,
}

/// The frames of a handshake, in order. The first two keep their form in every version.
#[derive(Serialize, Deserialize)]
enum Greeting {
    Knock {
        challenge: Nonce,
    },
    Answer {
        protocol: u32,
        proof: Proof,
        challenge: Nonce,
    },
    Enter {
        proof: Proof,
        hello: Hello,
    },
    /// The caller's key differs, so it goes away.
    Leave,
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
        let address = place.address()?;
        let listener = Socket::new(address.domain(), Type::STREAM, None)?;
        listener.set_reuse_address(true)?;
        if address.is_ipv6() {
            listener.set_only_v6(false)?;
        }
        listener.bind(&address)?;
        listener.listen(4096)?;
        listener.set_nonblocking(true)?;
        watch.add(&listener)?;
        Ok(Door { listener, callers: VecDeque::new(), wrong_keys: 0 })
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().ok().and_then(|address| address.as_socket()).map_or(0, |address| address.port())
    }

    /// Moves every handshake on, and returns the ranks that have finished theirs.
    pub fn admit(&mut self, key: &Key, watch: &Watch) -> Vec<(Link, Hello)> {
        let mut admitted = Vec::new();
        loop {
            let room = MOST_CALLERS / 4;
            let accepted: Vec<_> = std::iter::from_fn(|| self.listener.accept().ok()).take(room).collect();
            let more = accepted.len() == room;
            let links = accepted.into_iter().filter_map(|(socket, _)| Link::new(socket, watch).ok());
            self.callers.extend(links.map(|link| (link, None)));
            for (link, challenge) in std::mem::take(&mut self.callers) {
                admitted.extend(self.greet(link, challenge, key));
            }
            self.callers.drain(..self.callers.len().saturating_sub(MOST_CALLERS));
            if !more {
                return admitted;
            }
        }
    }

    fn greet(&mut self, mut link: Link, mut sent: Option<Nonce>, key: &Key) -> Option<(Link, Hello)> {
        while let Some(greeting) = link.receive().ok()? {
            match (greeting, sent) {
                (Greeting::Knock { challenge: theirs }, None) => {
                    let challenge = *sent.insert(nonce().ok()?);
                    link.send(&Greeting::Answer { protocol: PROTOCOL, proof: key.prove("door", &theirs), challenge });
                }
                (Greeting::Enter { proof, hello }, Some(challenge)) if key.verify("caller", &challenge, &proof) => {
                    link.trust();
                    return Some((link, hello));
                }
                (Greeting::Leave, Some(_)) => {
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

/// The caller's side of a handshake.
pub(super) struct Knock(Nonce);

impl Knock {
    pub fn start(link: &mut Link) -> Result<Knock, Error> {
        let challenge = nonce()?;
        link.send(&Greeting::Knock { challenge });
        Ok(Knock(challenge))
    }

    /// Finishes the handshake once the door has answered. The inner error is final; the outer one is worth a retry.
    pub fn finish(&self, link: &mut Link, key: &Key, hello: &Hello) -> io::Result<Option<Result<(), Error>>> {
        let Some(greeting) = link.receive()? else { return Ok(None) };
        let Greeting::Answer { protocol, proof, challenge } = greeting else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        Ok(Some(if !key.verify("door", &self.0, &proof) {
            link.send(&Greeting::Leave);
            Err(Error::new(ErrorCode::WrongJobKey, format!("rank {} has another job key than rank 0", hello.rank))
                .fix("give every rank the same FARSIDE_JOB_KEY, and each job its own FARSIDE_ROOT"))
        } else if protocol != PROTOCOL {
            let summary = format!("rank {} speaks protocol {PROTOCOL} and rank 0 speaks {protocol}", hello.rank);
            Err(Error::new(ErrorCode::VersionMismatch, summary).fix("build every rank against the same farside"))
        } else {
            link.trust();
            link.send(&Greeting::Enter { proof: key.prove("caller", &challenge), hello: hello.clone() });
            Ok(())
        }))
    }
}
