//! The control tree over real sockets. Init drives it at first, and the service thread from then on.

mod admission;
mod agreement;
mod departure;
mod forming;
mod losses;
mod shortcuts;
mod steps;
#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use self::admission::Admission;
use self::losses::FaultSearch;
use self::shortcuts::Shortcuts;
use super::closing::CloseDetector;
use super::directory::Directory;
use super::dropped;
use super::identity::Identity;
use super::key::{Key, Proof};
use super::launcher::Launcher;
use super::link::{Link, is_out_of_reach};
use super::monitor::Monitor;
use super::placer::needs_leaders;
use super::poller::Poller;
use super::poller::Ready;
use super::rendezvous::Placement;
use super::tree::{Frame, Tree};
use crate::base::clock::Moment;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode};
use crate::base::settings::Settings;
use crate::base::settings::watch::LINK_TIMEOUT;

/// How long a rank that is giving up still tries to tell others why.
const LINGER: Duration = Duration::from_secs(1);
/// The least time between two reads of every socket. Nothing announces that a host has fallen silent.
const SCAN: Duration = Duration::from_millis(100);

pub(crate) struct Control {
    identity: Identity,
    diagnostics: Diagnostics,
    poller: Poller,
    monitor: Arc<dyn Monitor>,
    /// Once the job has formed.
    directory: OnceLock<Arc<Directory>>,
    pub close_detector: Arc<CloseDetector>,
    state: Mutex<State>,
    /// Signalled after the service thread has served the sockets.
    served: Condvar,
}

struct State {
    tree: Tree,
    depth: usize,
    /// Whether it is rank 0's first child.
    is_first: bool,
    links: Vec<(usize, Link)>,
    shortcuts: Shortcuts,
    next_scan: Moment,
    /// How many frames have come from the parent and children.
    frames: usize,
    admission: Admission,
    launcher: Option<Launcher>,
    monitor: Arc<dyn Monitor>,
    directory: Option<Arc<Directory>>,
    close_detector: Arc<CloseDetector>,
    /// How long a link's other host may be out of reach.
    patience: Option<Duration>,
    /// How many gathers are over.
    steps: u64,
    has_service_thread: bool,
    /// The gather under way is the last.
    leaving: bool,
    /// The last gather is over, so a link that closes is no loss.
    left: bool,
    /// Whether this rank prints the job's errors: rank 0 does, its first child once it is gone, and any child that
    /// is cut off from it.
    speaks: bool,
    reported: bool,
    /// The job is being ended for a stall, so a link that closes means only that.
    is_aborting: bool,
    search: Option<FaultSearch>,
    /// The parent and children whose links were cut while the search went on.
    cut_off: Vec<usize>,
}

/// Something that the service thread has to act on.
pub(crate) enum Notice {
    /// For the conduit, from this rank.
    Message(usize, Vec<u8>),
    Failure(Error),
    Abort(i32),
    /// Every rank is to exit with this code, in good order.
    Exit(i32),
}

impl Control {
    fn new(
        identity: Identity,
        poller: Poller,
        launcher: Option<Launcher>,
        placement: Placement,
        monitor: Arc<dyn Monitor>,
        diagnostics: &Diagnostics,
        settings: &Settings,
    ) -> Self {
        let Placement { parent, depth, is_first, leader, listeners, store, store_file, .. } = placement;
        let Identity { rank, size, .. } = identity;
        let is_leader = leader == rank && rank != 0 && needs_leaders(size);
        let close_detector = Arc::new(CloseDetector::new(identity.rank, diagnostics));
        let state = State {
            tree: Tree::new(rank, size, parent.as_ref().map(|&(rank, _)| rank), is_leader, store),
            depth,
            is_first,
            links: parent.into_iter().collect(),
            shortcuts: Shortcuts::new(rank, identity.key.clone(), poller.clone(), settings.get(&LINK_TIMEOUT)),
            next_scan: Moment::now(),
            frames: 0,
            admission: Admission::new(listeners, store_file),
            launcher,
            monitor: monitor.clone(),
            directory: None,
            close_detector: close_detector.clone(),
            patience: settings.get(&LINK_TIMEOUT),
            steps: 0,
            has_service_thread: false,
            leaving: false,
            left: false,
            speaks: rank == 0,
            reported: false,
            is_aborting: false,
            search: None,
            cut_off: Vec::new(),
        };
        Control {
            identity,
            diagnostics: diagnostics.clone(),
            poller,
            monitor,
            directory: OnceLock::new(),
            close_detector,
            state: Mutex::new(state),
            served: Condvar::new(),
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

    /// Random, the same on every rank of a job that has formed, and never sent.
    pub fn secret(&self) -> Proof {
        self.key().prove("secret", &self.directory.get().map_or(0, |directory| directory.token.job()).to_le_bytes())
    }

    pub(super) fn failure_to(&self, action: &str, cause: std::io::Error) -> Error {
        self.identity.failure_to(action, cause)
    }

    /// Empty until the job has formed.
    pub fn host_of(&self, rank: usize) -> &str {
        self.directory.get().map_or("", |directory| directory.host(rank))
    }

    /// Sends bytes to the conduit on rank `to`, without waiting.
    pub fn send(&self, to: usize, bytes: Vec<u8>) {
        self.state.lock().handle(self.rank(), Frame::Routed { from: self.rank(), to, bytes });
    }

    /// Fails the job on every rank, and returns its first failure.
    pub fn fail(&self, error: Error) -> Error {
        self.close_detector.check();
        let mut state = self.state.lock();
        state.handle(self.rank(), Frame::Failed(error.clone()));
        self.served.notify_all();
        state.tree.failure.clone().unwrap_or(error)
    }

    /// Makes sure that the job prints `error`, which every rank has, once; and tells the launcher.
    pub fn report(&self, error: &Error) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.reported, true) {
            return;
        }
        // A launcher knows better why a rank is gone, and says so itself.
        let launcher_knows = state.launcher.is_some() && error.code() == ErrorCode::PeerLost;
        // The rank that closed its descriptors has printed that itself.
        let speaks = state.speaks && !launcher_knows && error.code() != ErrorCode::DescriptorsClosed;
        drop(state);
        if speaks {
            self.diagnostics.error(error);
        }
        // The launcher may end this rank as soon as it has been told.
        self.state.lock().launcher.iter().for_each(|launcher| launcher.tell(&failure_line(error)));
    }

    /// Closes every socket. Unless the last gather is over, the other ranks take that for a loss.
    pub fn close(&self) {
        self.stop_listening();
        let listener = self.monitor.close();
        let mut state = self.state.lock();
        // The program has its own reason, and may print that only after its destructors.
        if state.tree.failure.is_none() && !state.left && !state.reported {
            state.launcher.iter().for_each(|launcher| launcher.tell("dropped"));
            if self.identity.has_ticket() {
                dropped::keep_listening(listener);
                state.handle(self.rank(), Frame::Dropped(self.rank()));
            }
        }
        let deadline = Moment::now() + LINGER;
        state.shortcuts.close();
        state.links.drain(..).for_each(|(_, link)| link.close(deadline));
        if let Some(launcher) = state.launcher.take().filter(|_| state.left && !state.reported) {
            launcher.tell("finalized");
        }
        self.identity.depart(state.left || state.reported);
    }

    /// Hands the sockets to the service thread, which sleeps on the descriptor and then calls `serve`.
    pub fn hand_over(&self) {
        self.close_detector.arm();
        self.state.lock().has_service_thread = true;
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.descriptor()
    }

    /// Reads and writes whatever the sockets allow.
    pub fn serve(&self) {
        let mut state = self.state.lock();
        let (mut ready, now) = (self.poller.clear(), Moment::now());
        if now >= state.next_scan {
            (ready, state.next_scan) = (Ready::All, now + SCAN);
        }
        // Most wake-ups are for a link, and asking the other sockets would be most of their cost.
        let has_others = ready.includes_others(state.links.iter().map(|(_, link)| link.descriptor()));
        if has_others {
            self.identity.end_if_orphaned();
            state.admit(&self.identity, &self.poller);
        }
        state.read_links(&ready, &self.poller);
        state.follow_search(self.rank());
        let missing = state.launcher.as_mut().filter(|_| has_others).and_then(Launcher::missing_rank);
        if let Some(error) = missing.filter(|_| !state.tree.has_formed()) {
            state.handle(self.rank(), Frame::Failed(error));
        }
        self.served.notify_all();
        drop(state);
        if has_others {
            self.monitor.clone().serve(self, &self.poller);
        }
    }

    /// Keeps the status page fresh and looks for a stall, if the [`rest`](Control::rest) is over.
    pub fn look(&self) {
        self.monitor.clone().look(self);
    }

    /// How long the caller may sleep before the next [`look`](Control::look).
    pub fn rest(&self) -> Duration {
        self.monitor.rest()
    }

    /// Whether `rank` does not answer although its host does. The tree is served meanwhile.
    pub fn finds_stopped(&self, rank: usize) -> bool {
        self.monitor.finds_stopped(rank, self)
    }

    /// What has come in for the service thread. An end or a failure is repeated each time.
    pub fn notices(&self) -> Vec<Notice> {
        let tree = &mut self.state.lock().tree;
        let ends = [
            tree.abort.map(Notice::Abort),
            tree.exit.map(|exit| Notice::Exit(exit.code)),
            tree.failure.clone().map(Notice::Failure),
        ];
        let ends = ends.into_iter().flatten();
        ends.chain(tree.messages.drain(..).map(|(source, bytes)| Notice::Message(source, bytes))).collect()
    }
}

impl State {
    fn handle(&mut self, from: usize, frame: Frame) {
        self.take_frame(from, frame);
        self.transmit();
    }

    fn take_frame(&mut self, from: usize, mut frame: Frame) {
        // Whatever fails once the program has closed our descriptors fails for that reason.
        if matches!(frame, Frame::Failed(_)) && self.close_detector.has_found() {
            frame = Frame::Failed(self.close_detector.report());
        }
        if let (&Frame::Dropped(rank), Some(directory)) = (&frame, &self.directory) {
            dropped::await_at_exit(directory.token, directory.contact(rank));
        }
        match frame {
            Frame::Numbered { from: leader, to, number, frame } if to == self.tree.rank => {
                if self.shortcuts.take_if_new(leader, number) {
                    self.tree.handle(leader, *frame);
                }
            }
            frame => self.tree.handle(from, frame),
        }
        self.left |= self.leaving && self.tree.gathered.is_some();
        self.reported |= self.tree.exit.is_some();
    }

    fn transmit(&mut self) {
        self.transmit_and_advance(&Ready::NONE);
    }

    /// Frames for one link go in one write.
    fn transmit_and_advance(&mut self, ready: &Ready) {
        while let Some((leader, frame)) = self.tree.shortcuts.pop_front() {
            let refused = self.shortcuts.queue(leader, || self.tree.places_of(leader), frame);
            refused.into_iter().for_each(|frame| self.tree.detour(frame));
        }
        self.shortcuts.advance(ready).into_iter().for_each(|frame| self.tree.detour(frame));
        for (to, frame) in self.tree.transmits.drain(..) {
            self.links.iter_mut().filter(|(rank, _)| *rank == to).for_each(|(_, link)| link.queue(&frame));
        }
        self.links.iter_mut().for_each(|(_, link)| _ = link.flush());
    }

    fn read_links(&mut self, ready: &Ready, poller: &Poller) {
        let mut index = 0;
        while let Some((rank, link)) = self.links.get_mut(index) {
            let rank = *rank;
            match link.receive_if(ready) {
                Ok(Some(frame)) => {
                    self.frames += 1;
                    self.take_frame(rank, frame);
                }
                Ok(None) => index += 1,
                Err(cause) => {
                    let local = self.links.remove(index).1.local_ip();
                    self.lose(rank, is_out_of_reach(cause.kind()), local, poller);
                }
            }
        }
        self.shortcuts.receive(ready).into_iter().for_each(|(leader, frame)| self.take_frame(leader, frame));
        self.transmit_and_advance(ready);
    }
}

fn failure_line(error: &Error) -> String {
    format!("failed {} {error}", error.code().number())
}
