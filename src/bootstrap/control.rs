//! The control tree over real sockets. Init drives it at first, and the service thread from then on.

mod agreement;
mod forming;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::forming::Entrance;
use super::identity::Identity;
use super::key::Key;
use super::launcher::Launcher;
use super::link::{Link, Watch};
use super::parts::Parts;
use super::rendezvous::Seat;
use super::tree::{Frame, Tree};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::host_name;
use crate::base::settings::Settings;
use crate::base::wait::{NAP, await_readable};

/// How long a rank that is giving up still tries to tell others why.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Control {
    identity: Identity,
    host: String,
    diagnostics: Diagnostics,
    watch: Watch,
    state: Mutex<State>,
    /// Signalled after the service thread has served the sockets.
    served: Condvar,
}

struct State {
    tree: Tree,
    position: usize,
    links: Vec<(usize, Link)>,
    entrance: Entrance,
    launcher: Option<Launcher>,
    /// Host names by rank, once the first gather has shown that everybody is here.
    hosts: Vec<String>,
    has_service_thread: bool,
    /// The gather under way is the last.
    leaving: bool,
    /// The last gather is over, so a link that closes is no loss.
    left: bool,
    /// Whether this rank prints the job's errors: rank 0 does, and its first child once it is gone.
    speaks: bool,
    reported: bool,
}

/// Something that the service thread has to act on.
pub(crate) enum Notice {
    /// For the conduit, from this rank.
    Message(usize, Vec<u8>),
    Failure(Error),
    Abort(i32),
}

impl Control {
    fn new(
        identity: Identity,
        watch: Watch,
        launcher: Option<Launcher>,
        seat: Seat,
        diagnostics: &Diagnostics,
        _settings: &Settings,
    ) -> Self {
        let Seat { position, parent, door } = seat;
        let state = State {
            tree: Tree::new(identity.rank, identity.size, position, parent.as_ref().map(|&(rank, _)| rank)),
            position,
            links: parent.into_iter().collect(),
            entrance: Entrance::new(door, &identity),
            launcher,
            hosts: Vec::new(),
            has_service_thread: false,
            leaving: false,
            left: false,
            speaks: position == 0,
            reported: false,
        };
        let (host, diagnostics) = (host_name(), diagnostics.clone());
        Control { identity, host, diagnostics, watch, state: Mutex::new(state), served: Condvar::new() }
    }

    /// Waits until `socket` is readable or the job fails, and keeps the tree served meanwhile.
    pub(super) fn await_socket(&self, socket: BorrowedFd<'_>) -> Result<()> {
        loop {
            let state = self.state.lock();
            state.tree.failure.clone().map_or(Ok(()), Err)?;
            let watched = if state.has_service_thread { vec![socket] } else { vec![socket, self.descriptor()] };
            drop(state);
            match await_readable(&watched, Some(100 * NAP))[..] {
                [true, ..] => return Ok(()),
                [_, true] => self.serve(),
                _ => {}
            }
        }
    }

    pub fn rank(&self) -> usize {
        self.identity.rank
    }

    pub fn size(&self) -> usize {
        self.identity.size
    }

    pub fn key(&self) -> &Key {
        &self.identity.key
    }

    fn gather(&self, part: Vec<u8>, mut idle: Option<&mut dyn FnMut()>) -> Result<Parts> {
        let mut state = self.state.lock();
        // After a failure this rank may have skipped a step, and its part would pass for that step's.
        state.tree.failure.clone().map_or(Ok(()), Err)?;
        state.handle(self.rank(), Frame::Gather(vec![(self.rank(), part)]));
        drop(state);
        let timeout = idle.is_some().then_some(NAP);
        loop {
            idle.iter_mut().for_each(|idle| idle());
            let mut state = self.state.lock();
            // An outcome counts before a failure, which may only be a quicker rank that has gone on to exit.
            if let Some(outcome) = state.tree.gathered.take().map(Ok).or_else(|| state.tree.failure.clone().map(Err)) {
                return outcome;
            }
            match (state.has_service_thread, timeout) {
                (true, Some(timeout)) => drop(self.served.wait_for(&mut state, timeout)),
                (true, None) => self.served.wait(&mut state),
                (false, _) => {
                    drop(state);
                    self.watch.sleep(timeout);
                    self.serve();
                }
            }
        }
    }

    /// Collective: the last gather. After it, ranks may go without being missed.
    pub fn leave(&self) -> Result<()> {
        self.identity.prepare_to_depart();
        let mut state = self.state.lock();
        // A rank that starts again must not find this job's door.
        state.entrance.shut();
        state.leaving = true;
        drop(state);
        self.gather(Vec::new(), None).map(drop)
    }

    /// Sends bytes to the conduit on rank `to`, without waiting.
    pub fn send(&self, to: usize, bytes: Vec<u8>) {
        self.state.lock().handle(self.rank(), Frame::Routed { from: self.rank(), to, bytes });
    }

    /// Fails the job on every rank, and returns its first failure.
    pub fn fail(&self, error: Error) -> Error {
        let mut state = self.state.lock();
        state.handle(self.rank(), Frame::Failed(error.clone()));
        self.served.notify_all();
        state.tree.failure.clone().unwrap_or(error)
    }

    /// Tells the launcher and every rank to end with `code`.
    pub fn abort(&self, code: i32) {
        let mut state = self.state.lock();
        match &state.launcher {
            Some(launcher) => launcher.tell(&format!("abort {code}")),
            None => self.diagnostics.warn(format_args!("rank {} aborted the job with code {code}", self.rank())),
        }
        state.reported = true;
        state.handle(self.rank(), Frame::Abort { code });
    }

    /// Makes sure that the job prints `error`, which every rank has, once; and tells the launcher.
    pub fn report(&self, error: &Error) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.reported, true) {
            return;
        }
        // A launcher knows better why a rank is gone, and says so itself.
        let launcher_knows = state.launcher.is_some() && error.code() == ErrorCode::PeerLost;
        let speaks = state.speaks && !launcher_knows;
        drop(state);
        if speaks {
            self.diagnostics.error(error);
        }
        // The launcher may end this rank as soon as it has been told.
        self.state.lock().launcher.iter().for_each(|launcher| launcher.tell(&failure_line(error)));
    }

    /// Closes every socket. Unless the last gather is over, the other ranks take that for a loss.
    pub fn close(&self) {
        self.shut_door();
        let mut state = self.state.lock();
        let deadline = Instant::now() + LINGER;
        state.links.drain(..).for_each(|(_, link)| link.close(deadline));
        if let Some(launcher) = state.launcher.take().filter(|_| state.left && !state.reported) {
            launcher.tell("finalized");
        }
        self.identity.depart(state.left || state.reported);
    }

    /// Hands the sockets to the service thread, which sleeps on the descriptor and then calls `serve`.
    pub fn hand_over(&self) {
        self.state.lock().has_service_thread = true;
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.watch.descriptor()
    }

    /// Reads and writes whatever the sockets allow.
    pub fn serve(&self) {
        let mut state = self.state.lock();
        self.watch.clear();
        state.admit(&self.identity, &self.watch);
        state.read_links();
        let forming = state.hosts.is_empty() && state.tree.gathered.is_none();
        if let Some(error) = state.launcher.as_mut().and_then(Launcher::missing_rank).filter(|_| forming) {
            state.handle(self.rank(), Frame::Failed(error));
        }
        self.served.notify_all();
    }

    /// What has come in for the service thread. A failure is repeated each time.
    pub fn notices(&self) -> Vec<Notice> {
        let tree = &mut self.state.lock().tree;
        let ends = tree.abort.map(Notice::Abort).into_iter().chain(tree.failure.clone().map(Notice::Failure));
        ends.chain(tree.messages.drain(..).map(|(source, bytes)| Notice::Message(source, bytes))).collect()
    }
}

impl State {
    fn handle(&mut self, from: usize, frame: Frame) {
        self.tree.handle(from, frame);
        self.left |= self.leaving && self.tree.gathered.is_some();
        self.transmit();
    }

    fn transmit(&mut self) {
        for (to, frame) in self.tree.transmits.drain(..) {
            self.links.iter_mut().filter(|(rank, _)| *rank == to).for_each(|(_, link)| link.send(&frame));
        }
    }

    fn read_links(&mut self) {
        let mut index = 0;
        while let Some((rank, link)) = self.links.get_mut(index) {
            let rank = *rank;
            match link.receive() {
                Ok(Some(frame)) => self.handle(rank, frame),
                Ok(None) => index += 1,
                Err(_) => {
                    self.links.remove(index);
                    self.lose(rank);
                }
            }
        }
    }

    fn lose(&mut self, rank: usize) {
        if self.left || self.tree.failure.is_some() {
            return;
        }
        // Before the first gather is taken up, rank 0 may have gone after printing that gather's error.
        self.speaks |= rank == 0 && self.position == 1 && self.tree.gathered.is_none();
        let host = self.hosts.get(rank).map(|host| format!(" ({host})")).unwrap_or_default();
        let error = Error::new(ErrorCode::PeerLost, format!("rank {rank}{host} died, or ended without finalize"))
            .fix("look at that rank's output for the cause");
        self.handle(rank, Frame::Failed(error));
    }
}

fn failure_line(error: &Error) -> String {
    format!("failed {} {error}", error.code().number())
}
