//! How the exchange with a peer stands, for reports.

use super::flow::Dormant;
use super::operations::Ledger;
use super::peers::Peer;
use super::{Endpoint, Memory};
use crate::conduits::conduit::Class;
use crate::inspect::status::PeerState;

impl<M: Memory> Endpoint<M> {
    /// The peer that has ignored the most probes, if any has, after their number.
    pub fn most_silent(&self) -> Option<(u8, usize)> {
        self.peers.flows().map(|(peer, flow)| (flow.outbound.probes(), peer)).filter(|&(probes, _)| probes > 0).max()
    }

    pub fn describe(&self, peer: usize) -> PeerState {
        let (ledger, probes, progress) = match self.peers.get(peer) {
            // An unused peer has the value that a new flow starts with, so that first use does not look like progress.
            None => (Ledger::default(), 0, Dormant::new(self.shared.station.config.start, 0).progress()),
            Some(Peer::Dormant(dormant)) => (dormant.ledger, 0, dormant.progress()),
            Some(Peer::Active(flow)) => (flow.operations.ledger, flow.outbound.probes(), flow.progress()),
        };
        let (stream, most) = (self.counts().get(peer), self.shared.credit);
        PeerState {
            credits: Class::ALL.map(|class| (ledger.credit_left(class, most), most)),
            outstanding: stream.issued - stream.completed,
            retries: Some(probes.into()),
            progress,
            remark: String::new(),
        }
    }
}
