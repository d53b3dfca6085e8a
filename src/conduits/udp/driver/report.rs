//! What the conduit says of itself: its counters, how it stands with a peer, and the error for one that is silent.

use std::time::Duration;

use super::super::protocol::{Counters, Unreachable};
use super::Udp;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::LaneSet;
use crate::bootstrap::{self, Outage};
use crate::inspect::status::PeerState;

impl Udp {
    pub(super) fn sum_counters(&self) -> Vec<(&'static str, u64)> {
        let all: Vec<_> = self.lanes.among(LaneSet::ALL).map(|(_, lane)| lane.endpoint.lock().counters()).collect();
        let sum = |count: fn(&Counters) -> u64| all.iter().map(count).sum();
        vec![
            ("udp.datagrams", sum(|lane| lane.sent)),
            ("udp.retransmits", sum(|lane| lane.retransmits)),
            ("udp.acks", sum(|lane| lane.acks)),
            ("udp.probes", sum(|lane| lane.probes)),
            ("udp.duplicates", sum(|lane| lane.duplicates)),
            ("udp.path_shrinks", sum(|lane| lane.path_shrinks)),
            ("udp.send_errors", self.socket.errors()),
            ("udp.stray", sum(|lane| lane.stray)),
            ("udp.malformed", sum(|lane| lane.malformed)),
            ("udp.out_of_bounds", sum(|lane| lane.out_of_bounds)),
        ]
    }

    /// Adds up the lanes, with the least credit and the most probes of any. It leaves out one whose thread is stuck.
    pub(super) fn describe_lanes(&self, peer: Option<usize>) -> Option<(usize, PeerState)> {
        let patience = Duration::from_millis(10);
        let endpoints = || self.lanes.among(LaneSet::ALL).filter_map(|(_, lane)| lane.endpoint.try_lock_for(patience));
        let silent = || endpoints().filter_map(|endpoint| endpoint.most_silent()).max().map(|(_, peer)| peer);
        let peer = peer.or_else(silent).filter(|&peer| peer < self.directory.size())?;
        let state = endpoints().map(|endpoint| endpoint.describe(peer)).reduce(|sum, lane| PeerState {
            credits: std::array::from_fn(|class| sum.credits[class].min(lane.credits[class])),
            outstanding: sum.outstanding + lane.outstanding,
            retries: sum.retries.max(lane.retries),
            progress: sum.progress + lane.progress,
            ..sum
        });
        state.map(|state| (peer, state))
    }

    #[cold]
    pub(super) fn report_silence(&self, Unreachable(peer): Unreachable) -> Result<bool> {
        let (host, seconds) = (&self.directory.host(peer).0, Duration::from_nanos(self.timeout).as_secs_f64());
        let summary = format!("rank {peer} on {host} has acknowledged nothing for {seconds} s");
        let mut error = Error::new(ErrorCode::UdpUnreachable, summary).evidence(format!(
            "sent from {} to {}",
            self.socket.local(),
            self.directory.address(peer)
        ));
        if let Some(refusal) = self.socket.last_error() {
            error = error.evidence(format!("the kernel last refused to send with: {refusal}"));
        }
        let error = error
            .fix("check the network between the two hosts, and that the rank has not been stopped")
            .fix("to wait longer, as under a debugger, raise FARSIDE_UDP_TIMEOUT or set it to `never`");
        let addresses = [self.control.rank(), peer].map(|rank| Some(self.directory.address(rank).ip()));
        let reported = self.control.report_outage(Outage { peer, network: bootstrap::Network::Data, addresses, error });
        reported.map(|()| false).map_err(|error| self.stop(error))
    }
}
