//! What the engine tells status pages, stall reports and statistics about its rank.

use std::panic::Location;
use std::time::Duration;

use super::handlers::PING;
use super::{Engine, Letter, Recipient};
use crate::base::clock::Moment;
use crate::base::error::Error;
use crate::base::wait::NAP;
use crate::inspect::status::PeerState;
use crate::inspect::{Observed, Traffic, Watch};

impl Observed for Engine {
    fn watch(&self) -> &Watch {
        &self.watch
    }

    fn traffic(&self) -> Traffic {
        self.watch.traffic(self.routes.conduits().flat_map(|conduit| conduit.counters()))
    }

    fn failure(&self) -> Option<Error> {
        self.require_alive().err()
    }

    fn take_sign_of_polling(&self) -> bool {
        self.routes.activity.take_sign_of_polling()
    }

    fn describe_network(&self, peer: Option<usize>) -> Option<(usize, PeerState)> {
        let is_near = peer.is_some_and(|peer| peer >= self.size || self.routes.is_neighbour(peer));
        self.routes.rdma().filter(|_| !is_near)?.describe(peer)
    }

    fn running_function(&self, is_far: bool) -> Option<&'static Location<'static>> {
        self.handlers.typed.running(is_far)
    }

    fn unsent_items(&self) -> u64 {
        self.handlers.typed.buffers().iter().map(|buffer| buffer.unsent_items()).sum()
    }

    fn is_answered_by(&self, rank: usize, patience: Duration) -> Option<bool> {
        let network = self.routes.rdma().filter(|_| self.require_alive().is_ok())?;
        let progress = || network.describe(Some(rank)).map(|(_, state)| state.progress);
        let (before, deadline) = (progress()?, Moment::now() + patience);
        self.outbox.send(Recipient::on_first_lane(rank, PING), Letter::new(PING, &[]));
        while !deadline.has_passed() {
            std::thread::sleep(10 * NAP);
            if progress().is_some_and(|now| now != before) {
                return Some(true);
            }
        }
        self.require_alive().ok().map(|()| false)
    }
}
