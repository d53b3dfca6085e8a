//! Growing the control tree: taking a place in it, and letting in the ranks that come later.

use std::sync::Arc;

use super::{Control, LINGER, State, failure_line};
use crate::base::clock::Moment;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::Settings;
use crate::base::wait::NAP;
use crate::bootstrap::arrivals::{Arrivals, Reply};
use crate::bootstrap::directory::family;
use crate::bootstrap::embedder::Embedder;
use crate::bootstrap::identity::{Identity, Refusal, Start};
use crate::bootstrap::launcher::Launcher;
use crate::bootstrap::link::{Link, Poller};
use crate::bootstrap::listener::{GRACE, Hello, Listener, Purpose};
use crate::bootstrap::monitor::Monitor;
use crate::bootstrap::rendezvous::Rendezvous;
use crate::bootstrap::tree::{Frame, Tree};

/// The most links in [`Admission::refused`].
const MOST_REFUSED: usize = 256;

pub(super) struct Admission {
    /// Open until this rank's children have joined. Rank 0's stays open, to tell a latecomer that its rank is taken.
    listener: Option<Listener>,
    pub arrivals: Option<Arrivals>,
    /// Ranks that were told of a failure. They wait for their link to close, which is after the job has printed it.
    refused: Vec<Link>,
    /// How many all-gathers the job has agreed by.
    pub agreements: usize,
}

impl Admission {
    pub fn new(listener: Option<Listener>, identity: &Identity) -> Admission {
        let arrivals = (identity.rank == 0).then(|| Arrivals::new(identity.size));
        Admission { listener, arrivals, refused: Vec::new(), agreements: 0 }
    }

    pub fn shut(&mut self) {
        (self.listener, self.refused) = Default::default();
    }
}

impl Control {
    /// Joins the job that the embedder, the settings or the launcher describe. It returns once this rank and its
    /// children have their places.
    ///
    /// `monitor` is given the rank, the job's size and its [`family`].
    pub fn join<M: Monitor + 'static>(
        settings: &Settings,
        diagnostics: &Diagnostics,
        embedder: Option<Embedder<'_>>,
        monitor: impl FnOnce(usize, usize, u64) -> Arc<M>,
    ) -> Result<(Control, Arc<M>)> {
        crate::bootstrap::dropped::forget();
        let print = |error: &Error| diagnostics.error(error);
        let start = Start::find(settings, embedder).map_err(|Refusal { error, is_echo }| {
            // A launcher may end the job when one rank exits, so the rank that prints gets a head start.
            if is_echo {
                std::thread::sleep(LINGER / 4)
            } else {
                print(&error)
            }
            error
        });
        let Start { identity, poller, listener } = start?;
        let launcher = identity.is_under_farside_run().then(|| Launcher::join(identity.rank, &poller));
        let mut launcher = launcher.transpose().inspect_err(print)?.flatten();
        let deadline = Moment::now() + identity.patience;
        let mut rendezvous =
            Rendezvous { identity: &identity, poller: &poller, launcher: &mut launcher, deadline, root_knows: false };
        let (placement, root_knows) = (rendezvous.run(listener), rendezvous.root_knows);
        let placement = placement.inspect_err(|error| {
            // Under `farside run` every rank hears of a missing one, and the launcher names it.
            let launcher_knows = launcher.is_some() && error.code() == ErrorCode::RankMissing;
            let shares_output = launcher.is_some() || identity.has_ticket();
            if !(launcher_knows || (root_knows && shares_output)) {
                print(error);
            }
            launcher.iter().for_each(|launcher| launcher.tell(&failure_line(error)));
            identity.depart(root_knows);
        })?;
        let monitor = monitor(identity.rank, identity.size, family(&identity.key));
        let control = Control::new(identity, poller, launcher, placement, monitor.clone(), diagnostics, settings);
        control.await_arrivals(deadline);
        control.await_children();
        Ok((control, monitor))
    }

    /// This rank's distance from rank 0 in the tree, and the all-gathers so far. Each goes up the tree and down again.
    pub fn rounds(&self) -> (usize, usize) {
        let state = self.state.lock();
        let above = std::iter::successors(Some(state.position), |&at| (at > 0).then(|| Tree::parent_position(at)));
        (above.count() - 1, state.admission.agreements)
    }

    /// Keeps rank 0 at its listener until everybody is in, or the job has failed.
    fn await_arrivals(&self, deadline: Moment) {
        loop {
            self.serve();
            let mut state = self.state.lock();
            let Some(arrivals) = state.admission.arrivals.as_ref().filter(|arrivals| !arrivals.is_full()) else {
                return;
            };
            if state.tree.failure.is_some() {
                return;
            }
            let Some(left) = deadline.rest() else {
                let error = arrivals.missing(
                    &self.identity,
                    state.admission.listener.as_ref().map_or(0, |listener| listener.wrong_keys),
                );
                return state.handle(self.rank(), Frame::Failed(error));
            };
            drop(state);
            self.poller.sleep(Some(left.min(GRACE)));
        }
    }

    /// Bounds the wait for a child that rank 0 has placed, but that died on its way here or cannot connect.
    fn await_children(&self) {
        // Rank 0 started earlier, and knows better who is missing.
        let deadline = Moment::now() + self.identity.patience + LINGER;
        loop {
            let mut state = self.state.lock();
            if !state.tree.awaits_children() || state.tree.failure.is_some() {
                return;
            }
            let Some(left) = deadline.rest() else {
                let summary = format!("a rank that rank 0 admitted never reached rank {} ({})", self.rank(), self.host);
                let fix = "look for a rank that died, or a firewall that blocks TCP between the hosts";
                return state.handle(self.rank(), Frame::Failed(Error::new(ErrorCode::RankMissing, summary).fix(fix)));
            };
            drop(state);
            self.poller.sleep(Some(left.min(GRACE)));
            self.serve();
        }
    }

    pub(super) fn stop_listening(&self) {
        // Ranks that are missing have had their time.
        let has_waited = self.state.lock().tree.failure.as_ref().is_some_and(|it| it.code() == ErrorCode::RankMissing);
        let deadline = Moment::now() + if has_waited { LINGER } else { 3 * LINGER };
        while self.state.lock().owes_explanations() && !deadline.has_passed() {
            self.poller.sleep(Some(10 * NAP));
            self.serve();
        }
        self.state.lock().admission.shut();
    }
}

impl State {
    pub(super) fn admit(&mut self, identity: &Identity, poller: &Poller) {
        identity.end_if_orphaned();
        while let Some(listener) = &mut self.admission.listener {
            let callers = listener.admit(identity.rank, &identity.key, poller);
            let is_last_round = callers.is_empty();
            callers.into_iter().for_each(|(link, purpose)| self.receive_caller(link, purpose));
            self.keep_listener_usable(identity, poller);
            if is_last_round {
                break;
            }
        }
        if self.position != 0 && !self.tree.awaits_children() {
            self.admission.listener = None;
        }
    }

    /// Fails the job if ranks are expected and there is no descriptor for them. Those that know of the failure then give
    /// theirs up, so that the rest can be told.
    fn keep_listener_usable(&mut self, identity: &Identity, poller: &Poller) {
        let is_expecting = self.is_expecting();
        while let Some(listener) = &mut self.admission.listener {
            if !is_expecting {
                return listener.economize();
            }
            let Err(cause) = listener.restock(poller) else { return };
            self.handle(identity.rank, Frame::Failed(identity.failure_to("accept another rank", cause)));
            match self.admission.refused.pop().or_else(|| self.links.pop().map(|(_, link)| link)) {
                Some(link) => link.close(Moment::now() + LINGER),
                None => return,
            }
        }
    }

    fn is_expecting(&self) -> bool {
        self.admission.arrivals.as_ref().map_or(self.tree.awaits_children(), |arrivals| !arrivals.is_full())
    }

    fn receive_caller(&mut self, mut link: Link, purpose: Purpose) {
        let Some(arrivals) = &mut self.admission.arrivals else {
            if let (Purpose::Join(hello), true) = (purpose, self.tree.awaits_children()) {
                link.send(&Reply::Adopted);
                self.adopt(hello.rank, link);
            }
            return;
        };
        let (has_formed, is_full) = (arrivals.is_closed(), arrivals.is_full());
        let (placed, is_stray) = match purpose {
            Purpose::Join(hello @ Hello { rank, .. }) => {
                (arrivals.place(hello).map(|placement| (rank, placement)), is_full)
            }
            Purpose::GiveUp(rank, error) => {
                arrivals.count_withdrawal(rank);
                (Err(error), has_formed)
            }
        };
        match (placed, self.tree.failure.clone()) {
            (Err(error), _) if is_stray => link.send(&Reply::Refused(error)),
            (_, Some(error)) | (Err(error), None) => {
                link.send(&Reply::Failed(error.clone()));
                self.handle(0, Frame::Failed(error));
                if self.admission.refused.len() < MOST_REFUSED {
                    self.admission.refused.push(link);
                }
            }
            (Ok((rank, (position, parent))), None) => {
                let is_child = parent.rank == 0;
                link.send(&Reply::Placement { position, parent });
                if is_child {
                    self.adopt(rank, link);
                }
            }
        }
    }

    fn adopt(&mut self, rank: usize, link: Link) {
        self.links.push((rank, link));
        self.tree.adopt(rank);
        self.transmit();
    }

    /// Whether the job failed while it formed, and ranks may yet call here to learn why.
    fn owes_explanations(&self) -> bool {
        let awaits_some = self.admission.arrivals.as_ref().map_or(self.tree.awaits_children(), Arrivals::has_untold);
        self.tree.failure.is_some() && self.admission.listener.is_some() && self.launcher.is_none() && awaits_some
    }
}
