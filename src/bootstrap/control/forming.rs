//! Forming the job: taking a place in the control tree, and waiting until every rank has one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use super::{Control, LINGER, State, failure_line};
use crate::base::clock::Moment;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::machine::host_name;
use crate::base::process::listed_id;
use crate::base::settings::Settings;
use crate::bootstrap::address::Place;
use crate::bootstrap::directory::{Directory, Location, family};
use crate::bootstrap::embedder::Embedder;
use crate::bootstrap::identity::{Refusal, Start};
use crate::bootstrap::key::nonce;
use crate::bootstrap::launcher::Launcher;
use crate::bootstrap::listener::GRACE;
use crate::bootstrap::monitor::Monitor;
use crate::bootstrap::rendezvous::Rendezvous;
use crate::bootstrap::tree::{Frame, silent_rank};

impl Control {
    /// Joins the job that the embedder, the settings or the launcher describe. It returns once the job has
    /// formed or has failed, in which case the first gather gives the error.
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
        let mut placement = placement.inspect_err(|error| {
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
        let (ip, leader, places) = (placement.ip, placement.leader, std::mem::take(&mut placement.places));
        let control = Control::new(identity, poller, launcher, placement, monitor.clone(), diagnostics, settings);
        if control.rank() != 0 {
            let arrived = Frame::Arrived(vec![control.locate(ip, leader, places)]);
            control.state.lock().handle(control.rank(), arrived);
        }
        control.during_step(0, || control.await_layout(deadline));
        Ok((control, monitor))
    }

    /// What starting has cost this rank so far, in words.
    pub fn describe_cost(&self) -> String {
        let State { depth, steps, frames, links, .. } = &*self.state.lock();
        let bytes: usize = links.iter().map(|(_, link)| link.received).sum();
        format!(
            "is at depth {depth} of the tree, after {steps} all-gathers, and has read {frames} frames of {bytes} bytes"
        )
    }

    /// Starts the status server on the network of `ip`, and says where this rank is. A rank that cannot listen runs on.
    fn locate(&self, ip: Option<IpAddr>, leader: usize, places: Vec<Place>) -> Location {
        let is_local = |root: &str| {
            root.starts_with("localhost:") || root.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback())
        };
        let listen = |ip: IpAddr| self.monitor.listen(&SocketAddr::new(ip, 0).into(), &self.poller);
        let address = ip.map(|ip| {
            // Only the layout will tell whether other hosts know this one, and by what address.
            let port = match ip.is_loopback() && !self.identity.root.split(',').all(is_local) {
                true => listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into())),
                false => listen(ip),
            };
            SocketAddr::new(ip, port.unwrap_or(0))
        });
        Location { rank: self.rank(), host: host_name(), pid: listed_id(), address, leader, places }
    }

    /// Serves the tree until the job has formed or failed. `deadline` is rank 0's, for every rank to arrive.
    fn await_layout(&self, deadline: Moment) {
        // Rank 0 started earlier and knows better who is missing, and a parent knows better than its children.
        let margin = 3 * LINGER + LINGER / 4 * self.state.lock().depth as u32;
        let mut deadline =
            Some(if self.rank() == 0 { deadline } else { Moment::now() + self.identity.patience + margin });
        loop {
            self.serve();
            self.look();
            let mut state = self.state.lock();
            match state.tree.parent {
                _ if state.tree.has_formed() => {}
                None if state.tree.is_whole() => self.send_layout(&mut state),
                None if state.tree.is_called() => self.give_up_on_missing(&mut state),
                _ if deadline.take_if(|deadline| deadline.has_passed()).is_none() => {}
                None => state.handle(0, Frame::RollCall(2 * LINGER)),
                Some(parent) => state.handle(self.rank(), Frame::Failed(silent_rank(parent))),
            }
            let due = state.tree.advance(Moment::now());
            state.transmit();
            if state.tree.has_formed() {
                return self.take_layout(state);
            }
            if state.require_going().is_err() {
                return;
            }
            let is_due = self.rank() == 0 && state.tree.is_called();
            drop(state);
            let next = due.into_iter().chain(deadline).fold(Moment::now() + GRACE, Moment::min);
            self.poller.sleep(Some(next.rest_up_to(GRACE).filter(|_| !is_due).unwrap_or_default()));
        }
    }

    fn send_layout(&self, state: &mut State) {
        if state.tree.failure.is_none() {
            let locals: Vec<IpAddr> = state.links.iter().filter_map(|(_, link)| link.local_ip()).collect();
            let ip = locals.iter().find(|ip| !ip.is_loopback()).or(locals.first());
            state.tree.form(self.locate(ip.copied(), 0, Vec::new()), nonce().unwrap_or_default());
        }
    }

    fn give_up_on_missing(&self, state: &mut State) {
        let (identity, ranks) = (&self.identity, (0..self.size()).filter(|&rank| !state.tree.has_arrived(rank)));
        let summary =
            format!("{} did not arrive at {} within {:?}", name_ranks(ranks), identity.root, identity.patience);
        let error = Error::new(ErrorCode::RankMissing, summary);
        let error = match state.admission.listeners.first().map_or(0, |(listener, _)| listener.wrong_keys) {
            0 if identity.has_ticket() => error.fix("look for a rank that died, or a firewall that blocks TCP"),
            0 => error.fix("check that every rank was started with this FARSIDE_ROOT, or raise FARSIDE_JOIN_TIMEOUT"),
            wrong_keys => error
                .evidence(format!("callers turned away for a wrong job key: {wrong_keys}"))
                .fix("give every rank the same FARSIDE_JOB_KEY"),
        };
        state.handle(0, Frame::Failed(error));
    }

    fn take_layout(&self, mut state: parking_lot::MutexGuard<'_, State>) {
        let directory = Arc::new(Directory::new(self.key(), state.tree.layout.as_deref().unwrap_or_default()));
        state.directory = Some(self.directory.get_or_init(|| directory.clone()).clone());
        let (kept, patience) = (usize::from(self.rank() == 0 || state.tree.takes_shortcuts()), state.patience);
        state.admission.listeners.truncate(kept);
        for (listener, placer) in &mut state.admission.listeners {
            *placer = None;
            listener.release_descriptors(self.rank() != 0);
        }
        (state.admission.store_file, state.next_scan) = (None, Moment::now());
        // It fails only on a Unix socket, which needs none.
        state.links.iter_mut().for_each(|(_, link)| drop(link.set_patience(patience)));
        drop(state);
        if let contact @ (_, None) = directory.contact(self.rank()) {
            let _ = directory.token.address(contact).and_then(|address| self.monitor.listen(&address, &self.poller));
        }
        self.monitor.open(directory);
    }
}
