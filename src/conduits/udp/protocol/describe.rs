//! How the exchange with a peer stands, for reports.

use super::operations::Ledger;
use super::{Endpoint, Memory, Peer};
use crate::conduits::conduit::Class;
use crate::inspect::status::PeerState;

impl<M: Memory> Endpoint<M> {
    /// Without a `peer`, it takes the one that has ignored the most probes, if any has.
    pub fn describe(&self, peer: Option<usize>) -> Option<(usize, PeerState)> {
        let silent = || {
            let probes = self.peers.flows().map(|(peer, flow)| (flow.outbound.probes(), peer));
            probes.filter(|&(probes, _)| probes > 0).max().map(|(_, peer)| peer)
        };
        let (peer, most) = (peer.or_else(silent)?, self.shared.credit);
        let (ledger, probes, progress) = match self.peers.all.get(peer)? {
            Peer::Unused(_) => (Ledger::default(), 0, 0),
            Peer::Dormant(dormant) => (dormant.ledger, 0, dormant.progress()),
            Peer::Active(flow) => (flow.operations.ledger, flow.outbound.probes(), flow.progress()),
        };
        let stream = self.stream(peer);
        let state = PeerState {
            credits: Class::ALL.map(|class| (ledger.credit_left(class, most), most)),
            outstanding: stream.issued - stream.completed,
            retries: Some(probes.into()),
            progress,
            remark: String::new(),
        };
        Some((peer, state))
    }
}
