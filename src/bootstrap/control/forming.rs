//! Growing the control tree: taking a place in it, and letting in the ranks that come later.

use std::time::Instant;

use super::{Control, LINGER, State, failure_line};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::Settings;
use crate::base::wait::NAP;
use crate::bootstrap::door::Door;
use crate::bootstrap::identity::Identity;
use crate::bootstrap::launcher::Launcher;
use crate::bootstrap::link::Watch;
use crate::bootstrap::rendezvous::{Register, Search};
use crate::bootstrap::tree::Frame;

pub(super) struct Entrance {
    /// Open until this rank's children have joined. Rank 0's stays open, to tell a latecomer that its rank is taken.
    door: Option<Door>,
    pub register: Option<Register>,
}

impl Entrance {
    pub fn new(door: Option<Door>, identity: &Identity) -> Entrance {
        Entrance { door, register: (identity.rank == 0).then(|| Register::new(identity.size)) }
    }

    pub fn shut(&mut self) {
        self.door = None;
    }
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
        let seat = seat.inspect_err(|error| {
            // Under a launcher every rank hears of a missing one, and the launcher names it.
            if launcher.is_none() || error.code() != ErrorCode::RankMissing {
                print(error);
            }
            launcher.iter().for_each(|launcher| launcher.tell(&failure_line(error)));
        })?;
        let control = Control::new(identity, watch, launcher, seat, diagnostics);
        control.await_arrivals(deadline);
        control.await_children();
        Ok(control)
    }

    /// Keeps rank 0 at its door until everybody is in, or the job has failed.
    fn await_arrivals(&self, deadline: Instant) {
        loop {
            self.serve();
            let mut state = self.state.lock();
            let Some(register) = state.entrance.register.as_ref().filter(|register| !register.is_full()) else {
                return;
            };
            if state.tree.failure.is_some() {
                return;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                let error =
                    register.missing(&self.identity, state.entrance.door.as_ref().map_or(0, |door| door.wrong_keys));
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

    pub(super) fn shut_door(&self) {
        let deadline = Instant::now() + LINGER;
        while self.state.lock().owes_explanations() && Instant::now() < deadline {
            self.watch.sleep(Some(10 * NAP));
            self.serve();
        }
        self.state.lock().entrance.shut();
    }
}

impl State {
    pub(super) fn admit(&mut self, identity: &Identity, watch: &Watch) {
        let callers = self.entrance.door.as_mut().map(|door| door.admit(&identity.key, watch)).unwrap_or_default();
        for (mut link, hello) in callers {
            let (rank, formed) = (hello.rank, self.entrance.register.as_ref().is_some_and(Register::is_full));
            let (hosts, failure) = (&self.hosts, self.tree.failure.as_ref());
            match self
                .entrance
                .register
                .as_mut()
                .map_or(Ok(true), |register| register.welcome(&mut link, hello, hosts, failure))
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
            self.entrance.door = None;
        }
    }

    /// Whether the job failed while it formed, and ranks may yet call here to learn why.
    fn owes_explanations(&self) -> bool {
        let expecting =
            self.entrance.register.as_ref().map_or(self.tree.awaits_children(), |register| !register.is_full());
        self.tree.failure.is_some() && self.entrance.door.is_some() && self.launcher.is_none() && expecting
    }
}
