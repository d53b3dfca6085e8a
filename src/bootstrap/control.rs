//! The control tree over real sockets. Init drives it at first, and the service thread from then on.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::door::Door;
use super::identity::Identity;
use super::key::Key;
use super::launcher::Launcher;
use super::link::{Link, Watch, encode};
use super::rendezvous::{Register, Search, Seat};
use super::tree::{Frame, Tree};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result, merge};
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
    /// Open until this rank's children have joined. Rank 0's stays open, to tell a latecomer that its rank is taken.
    door: Option<Door>,
    register: Option<Register>,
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
    /// Joins the job that `settings` describe. It returns once this rank and its children have their places.
    pub fn join(settings: &Settings, diagnostics: &Diagnostics) -> Result<Control> {
        let print = |error: &Error| diagnostics.error(error);
        let identity = Identity::from_settings(settings).inspect_err(print)?;
        let watch = Watch::new().inspect_err(print)?;
        let mut launcher = Launcher::join(identity.rank, &watch).inspect_err(print)?;
        let deadline = Instant::now() + identity.patience;
        let seat = Search { identity: &identity, watch: &watch, launcher: &mut launcher, deadline }.run();
        let Seat { position, parent, door } = seat.inspect_err(|error| {
            // Under a launcher every rank hears of a missing one, and the launcher names it.
            if launcher.is_none() || error.code() != ErrorCode::RankMissing {
                print(error);
            }
            launcher.iter().for_each(|launcher| launcher.tell(&failure_line(error)));
        })?;
        let state = State {
            tree: Tree::new(identity.rank, identity.size, position, parent.as_ref().map(|&(rank, _)| rank)),
            position,
            links: parent.into_iter().collect(),
            door,
            register: (position == 0).then(|| Register::new(identity.size)),
            launcher,
            hosts: Vec::new(),
            has_service_thread: false,
            leaving: false,
            left: false,
            speaks: position == 0,
            reported: false,
        };
        let (host, diagnostics) = (host_name(), diagnostics.clone());
        let control = Control { identity, host, diagnostics, watch, state: Mutex::new(state), served: Condvar::new() };
        control.await_arrivals(deadline);
        control.await_children();
        Ok(control)
    }

    /// Keeps rank 0 at its door until everybody is in, or the job has failed.
    fn await_arrivals(&self, deadline: Instant) {
        loop {
            self.serve();
            let mut state = self.state.lock();
            let Some(register) = state.register.as_ref().filter(|register| !register.is_full()) else { return };
            if state.tree.failure.is_some() {
                return;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                let error = register.missing(&self.identity, state.door.as_ref().map_or(0, |door| door.wrong_keys));
                return state.handle(self.rank(), Frame::Failed(error));
            };
            drop(state);
            self.watch.sleep(Some(left));
        }
    }

    /// Bounds the wait for a child that rank 0 has seated, but that died on its way here or cannot connect.
    fn await_children(&self) {
        // Rank 0 started earlier, and knows better who is missing.
        let deadline = Instant::now() + self.identity.patience + LINGER;
        loop {
            let mut state = self.state.lock();
            if !state.tree.awaits_children() || state.tree.failure.is_some() {
                return;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                let summary = format!("a rank that rank 0 admitted never reached rank {} ({})", self.rank(), self.host);
                let fix = "look for a rank that died, or a firewall that blocks TCP between the hosts";
                return state.handle(self.rank(), Frame::Failed(Error::new(ErrorCode::RankMissing, summary).fix(fix)));
            };
            drop(state);
            self.watch.sleep(Some(left));
            self.serve();
        }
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

    /// Collective: gives every rank all the values by rank or, if any rank failed, the same merged error.
    pub fn agree<T: Serialize + DeserializeOwned>(&self, mine: Result<T>) -> Result<Vec<T>> {
        self.agree_with(mine, None)
    }

    /// Like [`agree`](Control::agree), and calls `idle` about every millisecond while it waits.
    pub fn agree_while<T: Serialize + DeserializeOwned>(
        &self,
        mine: Result<T>,
        idle: &mut dyn FnMut(),
    ) -> Result<Vec<T>> {
        self.agree_with(mine, Some(idle))
    }

    fn agree_with<T: Serialize + DeserializeOwned>(
        &self,
        mine: Result<T>,
        idle: Option<&mut dyn FnMut()>,
    ) -> Result<Vec<T>> {
        let parts = self.gather(encode(&(&self.host, mine)), idle)?;
        let garbled = |_| Error::new(ErrorCode::CollectiveMismatch, "ranks are in different steps of init or attach");
        let parts = parts.iter().map(|part| postcard::from_bytes::<(String, Result<T>)>(part).map_err(garbled));
        let (hosts, outcomes): (Vec<String>, Vec<Result<T>>) = parts.collect::<Result<_>>()?;
        let failures = outcomes.iter().enumerate().filter_map(|(rank, outcome)| Some((rank, outcome.as_ref().err()?)));
        let failure = merge(failures.map(|(rank, error)| (rank, hosts[rank].as_str(), error.clone())));
        let mut state = self.state.lock();
        state.hosts = hosts;
        state.register.iter_mut().for_each(Register::close);
        drop(state);
        failure.map_or_else(|| outcomes.into_iter().collect(), Err)
    }

    fn gather(&self, part: Vec<u8>, mut idle: Option<&mut dyn FnMut()>) -> Result<Vec<Vec<u8>>> {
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
        let mut state = self.state.lock();
        // A rank that starts again must not find this job's door.
        (state.door, state.leaving) = (None, true);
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
        let deadline = Instant::now() + LINGER;
        while self.state.lock().owes_explanations() && Instant::now() < deadline {
            self.watch.sleep(Some(10 * NAP));
            self.serve();
        }
        let mut state = self.state.lock();
        state.door = None;
        let deadline = Instant::now() + LINGER;
        state.links.drain(..).for_each(|(_, link)| link.close(deadline));
        if let Some(launcher) = state.launcher.take().filter(|_| state.left && !state.reported) {
            launcher.tell("finalized");
        }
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

    fn admit(&mut self, identity: &Identity, watch: &Watch) {
        let callers = self.door.as_mut().map(|door| door.admit(&identity.key, watch)).unwrap_or_default();
        for (mut link, hello) in callers {
            let (rank, formed) = (hello.rank, self.register.as_ref().is_some_and(Register::is_full));
            let (hosts, failure) = (&self.hosts, self.tree.failure.as_ref());
            match self.register.as_mut().map_or(Ok(true), |register| register.welcome(&mut link, hello, hosts, failure))
            {
                Ok(true) => {
                    self.links.push((rank, link));
                    self.tree.adopt(rank);
                    self.transmit();
                }
                Err(error) if !formed => self.handle(identity.rank, Frame::Failed(error)),
                _ => {}
            }
        }
        if self.position != 0 && !self.tree.awaits_children() {
            self.door = None;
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

    /// Whether the job failed while it formed, and ranks may yet call here to learn why.
    fn owes_explanations(&self) -> bool {
        let expecting = self.register.as_ref().map_or(self.tree.awaits_children(), |register| !register.is_full());
        self.tree.failure.is_some() && self.door.is_some() && self.launcher.is_none() && expecting
    }
}

fn failure_line(error: &Error) -> String {
    format!("failed {} {error}", error.code().number())
}
