//! Growing the control tree: taking a place in it, and letting in the ranks that come later.

use super::{Control, LINGER, State, failure_line};
use crate::base::clock::Moment;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::Settings;
use crate::base::wait::NAP;
use crate::bootstrap::door::{Door, Errand, GRACE, Hello};
use crate::bootstrap::embedder::Embedder;
use crate::bootstrap::identity::{Identity, Refusal, Start};
use crate::bootstrap::launcher::Launcher;
use crate::bootstrap::link::{Link, Watch};
use crate::bootstrap::register::{Register, Reply};
use crate::bootstrap::rendezvous::Search;
use crate::bootstrap::tree::{Frame, Tree};

/// The most links in [`Entrance::dismissed`].
const MOST_DISMISSED: usize = 256;

pub(super) struct Entrance {
    /// Open until this rank's children have joined. Rank 0's stays open, to tell a latecomer that its rank is taken.
    door: Option<Door>,
    pub register: Option<Register>,
    /// Ranks that were told of a failure. They wait for their link to close, which is after the job has printed it.
    dismissed: Vec<Link>,
    /// How many all-gathers the job has agreed by.
    pub agreements: usize,
}

impl Entrance {
    pub fn new(door: Option<Door>, identity: &Identity) -> Entrance {
        let register = (identity.rank == 0).then(|| Register::new(identity.size));
        Entrance { door, register, dismissed: Vec::new(), agreements: 0 }
    }

    pub fn shut(&mut self) {
        (self.door, self.dismissed) = Default::default();
    }
}

impl Control {
    /// Joins the job that the embedder, the settings or the launcher describe. It returns once this rank and its
    /// children have their places.
    pub fn join(settings: &Settings, diagnostics: &Diagnostics, embedder: Option<Embedder<'_>>) -> Result<Control> {
        crate::bootstrap::leaver::forget();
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
        let Start { identity, watch, door } = start?;
        let launcher = identity.is_under_farside_run().then(|| Launcher::join(identity.rank, &watch));
        let mut launcher = launcher.transpose().inspect_err(print)?.flatten();
        let deadline = Moment::now() + identity.patience;
        let mut search =
            Search { identity: &identity, watch: &watch, launcher: &mut launcher, deadline, root_knows: false };
        let (seat, root_knows) = (search.run(door), search.root_knows);
        let seat = seat.inspect_err(|error| {
            // Under `farside run` every rank hears of a missing one, and the launcher names it.
            let launcher_knows = launcher.is_some() && error.code() == ErrorCode::RankMissing;
            let shares_output = launcher.is_some() || identity.has_ticket();
            if !(launcher_knows || (root_knows && shares_output)) {
                print(error);
            }
            launcher.iter().for_each(|launcher| launcher.tell(&failure_line(error)));
            identity.depart(root_knows);
        })?;
        let control = Control::new(identity, watch, launcher, seat, diagnostics, settings);
        control.await_arrivals(deadline);
        control.await_children();
        Ok(control)
    }

    /// This rank's distance from rank 0 in the tree, and the all-gathers so far. Each goes up the tree and down again.
    pub fn rounds(&self) -> (usize, usize) {
        let state = self.state.lock();
        let above = std::iter::successors(Some(state.position), |&at| (at > 0).then(|| Tree::parent_position(at)));
        (above.count() - 1, state.entrance.agreements)
    }

    /// Keeps rank 0 at its door until everybody is in, or the job has failed.
    fn await_arrivals(&self, deadline: Moment) {
        loop {
            self.serve();
            let mut state = self.state.lock();
            let Some(register) = state.entrance.register.as_ref().filter(|register| !register.is_full()) else {
                return;
            };
            if state.tree.failure.is_some() {
                return;
            }
            let Some(left) = deadline.rest() else {
                let error =
                    register.missing(&self.identity, state.entrance.door.as_ref().map_or(0, |door| door.wrong_keys));
                return state.handle(self.rank(), Frame::Failed(error));
            };
            drop(state);
            self.watch.sleep(Some(left.min(GRACE)));
        }
    }

    /// Bounds the wait for a child that rank 0 has seated, but that died on its way here or cannot connect.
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
            self.watch.sleep(Some(left.min(GRACE)));
            self.serve();
        }
    }

    pub(super) fn shut_door(&self) {
        // Ranks that are missing have had their time.
        let has_waited = self.state.lock().tree.failure.as_ref().is_some_and(|it| it.code() == ErrorCode::RankMissing);
        let deadline = Moment::now() + if has_waited { LINGER } else { 3 * LINGER };
        while self.state.lock().owes_explanations() && !deadline.has_passed() {
            self.watch.sleep(Some(10 * NAP));
            self.serve();
        }
        self.state.lock().entrance.shut();
    }
}

impl State {
    pub(super) fn admit(&mut self, identity: &Identity, watch: &Watch) {
        identity.end_if_orphaned();
        while let Some(door) = &mut self.entrance.door {
            let callers = door.admit(identity.rank, &identity.key, watch);
            let is_last_round = callers.is_empty();
            callers.into_iter().for_each(|(link, errand)| self.receive_caller(link, errand));
            self.keep_door_usable(identity, watch);
            if is_last_round {
                break;
            }
        }
        if self.position != 0 && !self.tree.awaits_children() {
            self.entrance.door = None;
        }
    }

    /// Fails the job if ranks are expected and there is no descriptor for them. Those that know of the failure then give
    /// theirs up, so that the rest can be told.
    fn keep_door_usable(&mut self, identity: &Identity, watch: &Watch) {
        let is_expecting = self.is_expecting();
        while let Some(door) = &mut self.entrance.door {
            if !is_expecting {
                return door.economize();
            }
            let Err(cause) = door.restock(watch) else { return };
            self.handle(identity.rank, Frame::Failed(identity.failure_to("accept another rank", cause)));
            match self.entrance.dismissed.pop().or_else(|| self.links.pop().map(|(_, link)| link)) {
                Some(link) => link.close(Moment::now() + LINGER),
                None => return,
            }
        }
    }

    fn is_expecting(&self) -> bool {
        self.entrance.register.as_ref().map_or(self.tree.awaits_children(), |register| !register.is_full())
    }

    fn receive_caller(&mut self, mut link: Link, errand: Errand) {
        let Some(register) = &mut self.entrance.register else {
            if let (Errand::Join(hello), true) = (errand, self.tree.awaits_children()) {
                link.send(&Reply::Adopted);
                self.adopt(hello.rank, link);
            }
            return;
        };
        let (has_formed, is_full) = (register.is_closed(), register.is_full());
        let (seated, is_stray) = match errand {
            Errand::Join(hello @ Hello { rank, .. }) => (register.seat(hello).map(|seat| (rank, seat)), is_full),
            Errand::GiveUp(rank, error) => {
                register.count_quitter(rank);
                (Err(error), has_formed)
            }
        };
        match (seated, self.tree.failure.clone()) {
            (Err(error), _) if is_stray => link.send(&Reply::Refused(error)),
            (_, Some(error)) | (Err(error), None) => {
                link.send(&Reply::Failed(error.clone()));
                self.handle(0, Frame::Failed(error));
                if self.entrance.dismissed.len() < MOST_DISMISSED {
                    self.entrance.dismissed.push(link);
                }
            }
            (Ok((rank, (position, parent))), None) => {
                let is_child = parent.rank == 0;
                link.send(&Reply::Seat { position, parent });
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
        let awaits_some = self.entrance.register.as_ref().map_or(self.tree.awaits_children(), Register::has_untold);
        self.tree.failure.is_some() && self.entrance.door.is_some() && self.launcher.is_none() && awaits_some
    }
}
