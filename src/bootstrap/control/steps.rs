//! Waiting for a collective step over the control tree, with or without the service thread.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use super::{Control, LINGER, State};
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::host_name;
use crate::base::process::listed_id;
use crate::base::wait::{NAP, await_readable};
use crate::bootstrap::directory::{Directory, Location};
use crate::bootstrap::end_process;
use crate::bootstrap::key::nonce;
use crate::bootstrap::link::encode;
use crate::bootstrap::parts::Parts;
use crate::bootstrap::tree::Frame;

/// What a rank keeps doing while it waits for a gather.
pub(super) struct SideWork<'a> {
    pub work: &'a mut dyn FnMut(),
    /// Readable when there is work. Without one, the rank looks every millisecond.
    pub socket: Option<BorrowedFd<'a>>,
}

impl Control {
    /// Collective. The first also tells every rank where the others are.
    pub(super) fn gather(&self, part: Vec<u8>, idle: Option<SideWork<'_>>) -> Result<Parts> {
        let mut state = self.state.lock();
        let (number, locals) =
            (state.steps, state.links.iter().filter_map(|(_, link)| link.local_ip()).collect::<Vec<_>>());
        if number > 0 {
            drop(state);
            return self.during_step(number, || self.exchange(part, idle, None));
        }
        // It fails only on a Unix socket, which needs none.
        let patience = state.patience;
        state.links.iter_mut().for_each(|(_, link)| drop(link.set_patience(patience)));
        drop(state);
        let is_local = |root: &str| {
            root.starts_with("localhost:") || root.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback())
        };
        let mine = self.start_monitor(&locals, self.identity.root.split(',').all(is_local));
        // Rank 0 started earlier, and knows better who is missing.
        let deadline = Moment::now() + self.identity.patience + 2 * LINGER;
        let parts = self.during_step(0, || self.exchange([encode(&mine), part].concat(), idle, Some(deadline)))?;
        let split = parts.iter().map(|part| postcard::take_from_bytes::<Location>(part).ok());
        let (all, parts): (Vec<Location>, Vec<&[u8]>) = split
            .collect::<Option<_>>()
            .ok_or_else(|| Error::new(ErrorCode::VersionMismatch, "the ranks come from different builds of farside"))?;
        let directory = self.directory.get_or_init(|| Arc::new(Directory::new(self.key(), &all)));
        self.state.lock().directory = Some(directory.clone());
        if let contact @ (_, None) = directory.contact(self.rank()) {
            let _ = directory.token.address(contact).and_then(|address| self.monitor.listen(&address, &self.poller));
        }
        self.monitor.open(directory.clone());
        Ok(parts.into_iter().map(<[u8]>::to_vec).collect())
    }

    /// Has the status server listen on the network of the links with these local addresses. A rank that cannot runs on.
    fn start_monitor(&self, locals: &[IpAddr], is_confined: bool) -> Location {
        let listen = |ip: IpAddr| self.monitor.listen(&SocketAddr::new(ip, 0).into(), &self.poller);
        let address = locals.iter().find(|ip| !ip.is_loopback()).or(locals.first()).map(|&ip| {
            // Only the gather will tell whether other hosts know this one, and by what address.
            let port = match ip.is_loopback() && !is_confined {
                true => listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into())),
                false => listen(ip),
            };
            SocketAddr::new(ip, port.unwrap_or(0))
        });
        let is_beside_root = self.rank() == 0 || locals.iter().any(IpAddr::is_loopback);
        let salt = (self.rank() == 0).then(|| nonce().ok()).flatten();
        Location { host: host_name(), pid: listed_id(), address, is_beside_root, salt }
    }

    /// Shows the program as waiting in step `number` while `wait` runs.
    fn during_step<T>(&self, number: u64, wait: impl FnOnce() -> T) -> T {
        self.monitor.set_step(Some(number));
        let outcome = wait();
        self.monitor.set_step(None);
        outcome
    }

    fn exchange(&self, part: Vec<u8>, mut idle: Option<SideWork<'_>>, deadline: Option<Moment>) -> Result<Parts> {
        let mut state = self.state.lock();
        // After a failure this rank may have skipped a step, and its part would pass for that step's.
        state.require_going()?;
        state.handle(self.rank(), Frame::Gather(vec![(self.rank(), part)]));
        drop(state);
        let (timeout, socket) = (idle.is_some().then_some(NAP), idle.as_ref().and_then(|side| side.socket));
        loop {
            idle.iter_mut().for_each(|side| (side.work)());
            let mut state = self.state.lock();
            // An outcome counts before a failure, which may only be a quicker rank that has gone on to exit.
            if let Some(parts) = state.tree.gathered.take() {
                state.steps += 1;
                return Ok(parts);
            }
            if let Some(error) = deadline.and_then(|deadline| self.silent_neighbour(&state, deadline)) {
                state.handle(self.rank(), Frame::Failed(error));
            }
            state.require_going()?;
            match (state.has_service_thread, timeout) {
                (true, Some(timeout)) => drop(self.served.wait_for(&mut state, timeout)),
                (true, None) => self.served.wait(&mut state),
                (false, _) => {
                    drop(state);
                    let rest = self.rest();
                    match socket {
                        Some(socket) => drop(await_readable(&[self.descriptor(), socket], Some(rest))),
                        None => self.poller.sleep(Some(rest.min(timeout.unwrap_or(Duration::MAX)))),
                    }
                    self.serve();
                    self.look();
                }
            }
        }
    }

    /// The error for a rank that joined, and then held up the first gather until `deadline`.
    fn silent_neighbour(&self, state: &State, deadline: Moment) -> Option<Error> {
        let (rank, is_child) = state.tree.awaited()?;
        let (who, deadline) = match is_child {
            true => (format!("rank {rank}, or one that joined through it,"), deadline),
            false => (format!("rank {rank}"), deadline + LINGER),
        };
        let summary = format!("{who} joined the job and then did not answer for {:?}", self.identity.patience);
        let fix = "look for a rank that is stopped, or raise FARSIDE_JOIN_TIMEOUT";
        deadline.has_passed().then(|| Error::new(ErrorCode::RankMissing, summary).fix(fix))
    }

    /// Waits until `socket` is readable or the job fails, and keeps the tree served meanwhile.
    pub(in crate::bootstrap) fn await_socket(&self, socket: BorrowedFd<'_>) -> Result<()> {
        let state = self.state.lock();
        let (number, is_served) = (state.steps, state.has_service_thread);
        drop(state);
        let watched = if is_served { vec![socket] } else { vec![socket, self.descriptor()] };
        self.during_step(number, || {
            loop {
                self.check()?;
                if await_readable(&watched, Some(100 * NAP))[0] {
                    return Ok(());
                }
            }
        })
    }

    /// For a part of init that waits by itself: keeps the tree served, and gives the job's failure if it has one.
    pub fn check(&self) -> Result<()> {
        if !self.state.lock().has_service_thread {
            self.serve();
            self.look();
        }
        self.state.lock().require_going()
    }

    /// Shows `work`, which calls [`check`](Control::check), as a wait for the other ranks.
    pub fn while_waiting<T>(&self, work: impl FnOnce() -> T) -> T {
        let number = self.state.lock().steps;
        self.during_step(number, work)
    }
}

impl State {
    /// Until there is a service thread to do so, it ends the process of a job that has been aborted.
    fn require_going(&self) -> Result<()> {
        if let Some(code) = self.tree.abort.filter(|_| !self.has_service_thread) {
            end_process(code);
        }
        self.tree.failure.clone().map_or(Ok(()), Err)
    }
}
