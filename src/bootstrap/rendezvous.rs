//! How ranks find their places in the control tree.
//!
//! Each calls at rank 0's door, and is given the next free position and its parent's address. Positions follow the
//! order of arrival, so the parent is always there already and rank 0 keeps no socket but its own children's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::door::{Door, Hello, Knock, Place};
use super::identity::Identity;
use super::key::random_name;
use super::launcher::Launcher;
use super::link::{Link, Watch};
use super::tree::Tree;
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::machine::host_name;

/// Rank 0's answer to a hello.
#[derive(Serialize, Deserialize)]
struct Welcome {
    position: usize,
    parent: usize,
    place: Place,
}

/// A rank that has a position.
pub(super) struct Seat {
    pub position: usize,
    pub parent: Option<(usize, Link)>,
    pub door: Option<Door>,
}

/// Rank 0's record of who has arrived.
pub(super) struct Register {
    size: usize,
    /// By position. Like `positions`, it is empty once the job has formed.
    arrivals: Vec<Hello>,
    /// By rank.
    positions: Vec<Option<usize>>,
}

impl Register {
    pub fn new(size: usize) -> Register {
        let mut positions = vec![None; size];
        positions[0] = Some(0);
        let root = Hello { rank: 0, size, host: host_name(), place: Place::Abstract(String::new()) };
        Register { size, arrivals: vec![root], positions }
    }

    /// Frees the record of a job that has formed.
    pub fn close(&mut self) {
        (self.arrivals, self.positions) = Default::default();
    }

    pub fn is_full(&self) -> bool {
        self.arrivals.len() == self.positions.len()
    }

    /// Answers a rank, and says whether it is a child of rank 0. An error is the rank's as well.
    /// `hosts` has each rank's host once the record is closed.
    pub fn welcome(
        &mut self,
        link: &mut Link,
        hello: Hello,
        hosts: &[String],
        failure: Option<&Error>,
    ) -> Result<bool> {
        let welcome = self.seat(link, hello, hosts).and_then(|welcome| failure.cloned().map_or(Ok(welcome), Err));
        link.send(&welcome);
        Ok(welcome?.parent == 0)
    }

    fn seat(&mut self, link: &Link, hello: Hello, hosts: &[String]) -> Result<Welcome> {
        let (Hello { rank, size, host, .. }, position) = (&hello, self.arrivals.len());
        let expected = self.size;
        if *size != expected || *rank >= expected {
            let summary = format!("FARSIDE_SIZE is {expected} on rank 0 but {size} on rank {rank} ({host})");
            return Err(Error::new(ErrorCode::BadSetting, summary));
        }
        if let Some(holder) = hosts.get(*rank).or_else(|| self.positions[*rank].map(|at| &self.arrivals[at].host)) {
            let summary = format!("rank {rank} is claimed twice, on {holder} and on {host}");
            return Err(Error::new(ErrorCode::RankTaken, summary).fix("give each process its own FARSIDE_RANK"));
        }
        self.positions[*rank] = Some(position);
        self.arrivals.push(hello);
        let parent = &self.arrivals[Tree::parent_position(position)];
        let mut place = parent.place.clone();
        // A parent that came over loopback is on this host, so the caller can reach it as it reached us.
        if let (Place::Tcp(address), Some(ours)) = (&mut place, local_ip(link))
            && address.ip().is_loopback()
            && !ours.is_loopback()
        {
            address.set_ip(ours);
        }
        Ok(Welcome { position, parent: parent.rank, place })
    }

    pub fn missing(&self, identity: &Identity, wrong_keys: usize) -> Error {
        let ranks = name_ranks((0..self.positions.len()).filter(|&rank| self.positions[rank].is_none()));
        let summary = format!("{ranks} did not arrive at {} within {:?}", identity.root, identity.patience);
        let error = Error::new(ErrorCode::RankMissing, summary);
        match wrong_keys {
            0 => error.fix("check that every rank was started with this FARSIDE_ROOT, or raise FARSIDE_JOIN_TIMEOUT"),
            _ => error
                .evidence(format!("callers turned away for a wrong job key: {wrong_keys}"))
                .fix("give every rank the same FARSIDE_JOB_KEY"),
        }
    }
}

/// One rank's search for its seat.
pub(super) struct Search<'a> {
    pub identity: &'a Identity,
    pub watch: &'a Watch,
    pub launcher: &'a mut Option<Launcher>,
    pub deadline: Instant,
}

/// The outer error ends the search; the inner one ends an attempt.
type Attempt<T> = Result<io::Result<T>>;

impl Search<'_> {
    pub fn run(mut self) -> Result<Seat> {
        if self.identity.size == 1 {
            return Ok(Seat { position: 0, parent: None, door: None });
        }
        let (identity, mut pause) = (self.identity, Duration::from_micros(200));
        loop {
            let cause = match if identity.rank == 0 { self.open_root()? } else { self.call_root()? } {
                Ok(seat) => return Ok(seat),
                Err(cause) => cause,
            };
            // A name may start to resolve late, as in Kubernetes. A port that cannot be had stays so.
            let hopeless = identity.rank == 0 && cause.raw_os_error().is_some();
            if hopeless || Instant::now() >= self.deadline {
                let action = if identity.rank == 0 { "listen" } else { "reach rank 0" };
                let summary = format!("rank {} cannot {action} at {}: {cause}", identity.rank, identity.root);
                return Err(Error::new(ErrorCode::RootUnreachable, summary)
                    .fix("start rank 0, and set FARSIDE_ROOT to its host and a free port that no firewall blocks"));
            }
            self.sleep(pause)?;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }

    fn open_root(&mut self) -> Attempt<Seat> {
        let door = resolve(&self.identity.root).and_then(|places| self.open_door(&places[0]));
        if door
            .as_ref()
            .is_err_and(|cause| matches!(cause.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable))
        {
            // If this job's rank 0 is there already, it will say so.
            self.deadline = self.deadline.min(Instant::now() + Duration::from_secs(2));
            drop(self.call_root()?);
        }
        Ok(door.map(|door| Seat { position: 0, parent: None, door: Some(door) }))
    }

    /// A host name may mean 127.0.1.1 here and something else to other hosts, so under one we listen everywhere.
    fn open_door(&self, place: &Place) -> io::Result<Door> {
        let root = &self.identity.root;
        match place {
            Place::Tcp(address) if root.parse::<SocketAddr>().is_err() && !root.starts_with("localhost:") => {
                let anywhere = |ip: IpAddr| Door::open(&Place::Tcp((ip, address.port()).into()), self.watch);
                anywhere(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| anywhere(Ipv4Addr::UNSPECIFIED.into()))
            }
            _ => Door::open(place, self.watch),
        }
    }

    fn call_root(&mut self) -> Attempt<Seat> {
        let mut link = match resolve(&self.identity.root).and_then(|places| self.dial(&places)) {
            Ok(link) => link,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut place = match local_ip(&link) {
            Some(ip) => Place::Tcp((ip, 0).into()),
            None => Place::Abstract(random_name()?),
        };
        let door = self.open_door(&place).map_err(|cause| Error::system("listen for other ranks", cause))?;
        if let Place::Tcp(address) = &mut place {
            address.set_port(door.port());
        }
        let hello = Hello { rank: self.identity.rank, size: self.identity.size, host: host_name(), place };
        let welcome = match self.enter(&mut link, &hello)? {
            Ok(()) => self.await_step(|| link.receive::<Result<Welcome>>())?,
            Err(cause) => Err(cause),
        };
        let Welcome { position, parent, place } = match welcome {
            Ok(welcome) => welcome?,
            Err(cause) => return Ok(Err(cause)),
        };
        if parent != 0 {
            let lost = |cause: io::Error| {
                let summary = format!("rank {} cannot reach rank {parent} at {place:?}: {cause}", hello.rank);
                Error::new(ErrorCode::PeerLost, summary)
            };
            link = self.dial(std::slice::from_ref(&place)).map_err(lost)?;
            self.enter(&mut link, &hello)?.map_err(lost)?;
        }
        Ok(Ok(Seat { position, parent: Some((parent, link)), door: Some(door) }))
    }

    fn dial(&self, places: &[Place]) -> io::Result<Link> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let timeout = left.clamp(Duration::from_secs(1), Duration::from_secs(10));
        let connect = |place: &Place| Link::connect(&place.address()?, timeout, self.watch);
        places[1..].iter().fold(connect(&places[0]), |link, place| link.or_else(|_| connect(place)))
    }

    fn enter(&mut self, link: &mut Link, hello: &Hello) -> Attempt<()> {
        let (knock, key) = (Knock::start(link)?, &self.identity.key);
        match self.await_step(|| knock.finish(link, key, hello))? {
            Ok(verdict) => verdict.map(Ok),
            Err(cause) => Ok(Err(cause)),
        }
    }

    fn await_step<T>(&mut self, mut step: impl FnMut() -> io::Result<Option<T>>) -> Attempt<T> {
        loop {
            if let Some(outcome) = step().transpose() {
                return Ok(outcome);
            }
            match self.deadline.checked_duration_since(Instant::now()) {
                Some(left) => self.sleep(left)?,
                None => return Ok(Err(io::ErrorKind::TimedOut.into())),
            }
        }
    }

    fn sleep(&mut self, timeout: Duration) -> Result<()> {
        self.watch.sleep(Some(timeout));
        self.watch.clear();
        self.launcher.as_mut().and_then(Launcher::missing_rank).map_or(Ok(()), Err)
    }
}

/// At least one place.
fn resolve(root: &str) -> io::Result<Vec<Place>> {
    let places: Vec<Place> = match root.strip_prefix('@') {
        Some(name) => vec![Place::Abstract(name.to_owned())],
        None => root.to_socket_addrs()?.map(Place::Tcp).collect(),
    };
    if places.is_empty() { Err(io::Error::other("the name has no address")) } else { Ok(places) }
}

fn local_ip(link: &Link) -> Option<IpAddr> {
    Some(link.socket().local_addr().ok()?.as_socket()?.ip().to_canonical())
}
