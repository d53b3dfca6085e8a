//! How a rank finds its place in the control tree: it calls at rank 0's listener, and then at that of the parent it is given.

use std::io;
use std::time::Duration;

use super::address::{self, Place};
use super::arrivals::Reply;
use super::dial::{Dial, Failures};
use super::identity::Identity;
use super::key::random_name;
use super::launcher::Launcher;
use super::link::{Link, Poller};
use super::listener::{Hello, Listener, Purpose, Verified};
use crate::base::clock::{Moment, count_blocking};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::host_name;

/// How long a rank that is on its way out spends on rank 0.
const LAST_CALL: Duration = Duration::from_secs(2);
/// How long the C library waits for three name servers that do not answer.
const LONGEST_LOOKUP: Duration = Duration::from_secs(30);

/// A rank that has a position.
pub(super) struct Placement {
    pub position: usize,
    pub parent: Option<(usize, Link)>,
    pub listener: Option<Listener>,
}

/// One rank's search for its place in the tree.
pub(super) struct Rendezvous<'a> {
    pub identity: &'a Identity,
    pub poller: &'a Poller,
    pub launcher: &'a mut Option<Launcher>,
    pub deadline: Moment,
    /// Set when the rendezvous fails with an error that rank 0 has too.
    pub root_knows: bool,
}

/// The outer error ends the rendezvous; the inner one ends an attempt.
type Attempt<T> = Result<Result<T, Failures>>;

impl Rendezvous<'_> {
    /// Rank 0 brings its `listener` if it had to open one to learn its address.
    pub fn run(&mut self, listener: Option<Listener>) -> Result<Placement> {
        let identity = self.identity;
        if identity.size == 1 || listener.is_some() {
            return Ok(Placement { position: 0, parent: None, listener });
        }
        let (outcome, action) = match identity.rank {
            // A name may start to resolve late, as in Kubernetes. A port that cannot be had stays so.
            0 => (self.retry(Rendezvous::open_root, |failures| failures.0[0].1.raw_os_error().is_none())?, "listen"),
            // With a ticket, rank 0 is known to listen already.
            _ => (self.retry(Rendezvous::call_root, |why| why.may_pass() || !identity.has_ticket())?, "reach rank 0"),
        };
        outcome.map_err(|failures| {
            let fix = match identity.has_ticket() {
                true => "look for a firewall that blocks TCP to rank 0's host, or for an error of rank 0",
                false => "start rank 0, and set FARSIDE_ROOT to its host and a free port that no firewall blocks",
            };
            self.describe(ErrorCode::RootUnreachable, action, &failures, fix)
        })
    }

    fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Attempt<T>,
        may_pass: impl Fn(&Failures) -> bool,
    ) -> Attempt<T> {
        let mut pause = Duration::from_micros(200);
        loop {
            match attempt(self)? {
                Err(failures) if failures.shortage().is_some() => return Ok(Err(failures)),
                Err(failures) if may_pass(&failures) && !self.deadline.has_passed() => {
                    self.sleep((Moment::now() + pause).rest().unwrap_or_default())?
                }
                outcome => return Ok(outcome),
            }
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }

    fn open_root(&mut self) -> Attempt<Placement> {
        let root = &self.identity.root;
        let listener = self.resolve_root().and_then(|places| self.open_listener(&places[0]));
        let is_taken = |cause: &io::Error| matches!(cause.raw_os_error(), Some(libc::EADDRINUSE | libc::EADDRNOTAVAIL));
        if listener.as_ref().is_err_and(is_taken) {
            // If this job's rank 0 is there already, it will say so.
            self.deadline = self.deadline.min(Moment::now() + LAST_CALL);
            drop(self.call_root()?);
        }
        Ok(listener
            .map(|listener| Placement { position: 0, parent: None, listener: Some(listener) })
            .map_err(|why| Failures::one(root, why)))
    }

    fn open_listener(&self, place: &Place) -> io::Result<Listener> {
        match place {
            Place::Tcp(at) if !address::is_exact(&self.identity.root) => {
                address::everywhere(at.port(), |place| Listener::open(place, self.poller))
            }
            _ => Listener::open(place, self.poller),
        }
    }

    fn call_root(&mut self) -> Attempt<Placement> {
        let (mut link, verified) = match self.dial_root()? {
            Err(failures) if failures.met_another_key() => {
                let summary = format!("rank {} has another job key than rank 0", self.identity.rank);
                return Err(Error::new(ErrorCode::WrongJobKey, summary)
                    .fix("give every rank the same FARSIDE_JOB_KEY, and each job its own FARSIDE_ROOT"));
            }
            Err(failures) => return Ok(Err(failures)),
            Ok(opened) => opened,
        };
        let (listener, hello) = match self.open_own_listener(&link) {
            Ok(opened) => opened,
            Err(error) => return Err(self.give_up(link, verified, error)),
        };
        let (position, parent) = match self.enter(&mut link, verified, &hello)? {
            Ok(Reply::Placement { position, parent }) => (position, parent),
            Ok(_) => return Ok(Err(Failures::one(&self.identity.root, io::ErrorKind::InvalidData.into()))),
            Err(failures) => return Ok(Err(failures)),
        };
        if parent.rank != 0 {
            // Its descriptor may be the last.
            drop(link);
            link = self.call_parent(&parent, &hello)?;
        }
        Ok(Ok(Placement { position, parent: Some((parent.rank, link)), listener: Some(listener) }))
    }

    fn open_own_listener(&self, to_root: &Link) -> Result<(Listener, Hello)> {
        let ip = to_root.local_ip();
        let place = ip.map_or_else(|| random_name().map(Place::Abstract), |ip| Ok(Place::Tcp((ip, 0).into())))?;
        let listener = self.open_listener(&place).map_err(|cause| self.identity.failure_to("listen", cause))?;
        let at_listener = |ip| Place::Tcp((ip, listener.port()).into());
        let places = match ip {
            None => vec![place],
            Some(ip) if address::is_exact(&self.identity.root) => vec![at_listener(ip)],
            Some(_) => address::offered(ip)?.into_iter().map(at_listener).collect(),
        };
        Ok((listener, Hello { rank: self.identity.rank, size: self.identity.size, host: host_name(), places }))
    }

    fn call_parent(&mut self, parent: &Hello, hello: &Hello) -> Result<Link> {
        let attempt = |rendezvous: &mut Self| match rendezvous.dial(parent.rank, parent.places.clone())? {
            Ok((mut link, verified)) => Ok(rendezvous.enter(&mut link, verified, hello)?.map(|_| link)),
            Err(failures) => Ok(Err(failures)),
        };
        let failures = match self.retry(attempt, Failures::may_pass)? {
            Ok(link) => return Ok(link),
            Err(failures) => failures,
        };
        let action = format!("reach rank {} ({})", parent.rank, parent.host);
        let fix = "look for a rank that died, or a firewall that blocks TCP between the hosts";
        let error = self.describe(ErrorCode::RankMissing, &action, &failures, fix);
        self.deadline = Moment::now() + LAST_CALL;
        Err(match self.dial_root()? {
            Ok((link, verified)) => self.give_up(link, verified, error),
            Err(_) => error,
        })
    }

    fn dial_root(&mut self) -> Attempt<(Link, Verified)> {
        match self.resolve_root() {
            Ok(places) => self.dial(0, places),
            Err(cause) => Ok(Err(Failures::one(&self.identity.root, cause))),
        }
    }

    fn resolve_root(&self) -> io::Result<Vec<Place>> {
        count_blocking(LONGEST_LOOKUP, || address::resolve(&self.identity.root))
    }

    fn dial(&mut self, rank: usize, places: Vec<Place>) -> Attempt<(Link, Verified)> {
        let mut dial = Dial::new(rank, places, &self.identity.key, self.poller);
        loop {
            if let Some(outcome) = dial.poll() {
                return Ok(outcome);
            }
            match self.deadline.rest() {
                Some(left) => self.sleep(left.min(dial.tick()))?,
                None => return Ok(Err(dial.abandon())),
            }
        }
    }

    fn enter(&mut self, link: &mut Link, verified: Verified, hello: &Hello) -> Attempt<Reply> {
        if let Err(error) = verified.enter(link, hello.rank, Purpose::Join(hello.clone())) {
            return Err(self.defer_to_root(link, error));
        }
        match self.await_reply(link)? {
            Ok(Reply::Failed(error)) => Err(self.defer_to_root(link, error)),
            Ok(Reply::Refused(error)) => Err(error),
            outcome => Ok(outcome.map_err(|cause| Failures::one(&self.identity.root, cause))),
        }
    }

    /// Fails the job for a reason of this rank's, and returns the job's first failure.
    fn give_up(&mut self, mut link: Link, verified: Verified, error: Error) -> Error {
        let told = verified.enter(&mut link, self.identity.rank, Purpose::GiveUp(self.identity.rank, error.clone()));
        match told.and_then(|()| self.await_reply(&mut link)) {
            Ok(Ok(Reply::Failed(first))) => self.defer_to_root(&mut link, first),
            _ => error,
        }
    }

    /// A launcher ends the job when one rank exits, so under one this waits until rank 0 has said why and hung up.
    fn defer_to_root(&mut self, link: &mut Link, error: Error) -> Error {
        self.root_knows = true;
        if self.launcher.is_some() || self.identity.has_ticket() {
            let deadline = Moment::now() + LAST_CALL;
            while link.receive::<()>().is_ok() && !deadline.has_passed() {
                std::thread::sleep(10 * crate::base::wait::NAP);
            }
        }
        error
    }

    fn await_reply(&mut self, link: &mut Link) -> Result<io::Result<Reply>> {
        loop {
            if let Some(outcome) = link.receive().transpose() {
                return Ok(outcome);
            }
            match self.deadline.rest() {
                Some(left) => self.sleep(left)?,
                None => return Ok(Err(io::ErrorKind::TimedOut.into())),
            }
        }
    }

    fn sleep(&mut self, timeout: Duration) -> Result<()> {
        self.poller.sleep(Some(timeout));
        self.poller.clear();
        self.identity.end_if_orphaned();
        self.launcher.as_mut().and_then(Launcher::missing_rank).map_or(Ok(()), Err)
    }

    fn describe(&self, code: ErrorCode, action: &str, failures: &Failures, fix: &str) -> Error {
        if let Some(cause) = failures.shortage() {
            return self.identity.failure_to(action, cause);
        }
        let mut lines = failures.0.iter().map(|(place, cause)| format!("at {place}: {cause}"));
        let summary = format!(
            "rank {} ({}) cannot {action} {}",
            self.identity.rank,
            host_name(),
            lines.next().unwrap_or_default()
        );
        lines.fold(Error::new(code, summary), |error, line| error.evidence(format!("nor {line}"))).fix(fix)
    }
}
