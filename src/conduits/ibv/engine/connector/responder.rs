//! The responder's side of a connection: it makes a queue pair when asked, and says how far that had come when it stops.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CloseReason, Connector, Handshake, Report, Side};
use crate::base::clock::Moment;
use crate::base::error::Result;
use crate::conduits::ibv::engine::inbox::QueueId;
use crate::conduits::ibv::engine::inbox::credits::Source;
use crate::conduits::ibv::engine::shared::ConnectionId;
use crate::conduits::ibv::rail::Endpoint;
use crate::conduits::ibv::verbs::{QueuePair, QueueSizes};

/// A message that was cut off has used a receive, which an HCA gives back soon after the pair stops. Destroying the
/// pair before that has been polled would lose the buffer.
const FLUSH_TIME: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub struct OpenRequest {
    /// In the list of the responder's group.
    pub port: u8,
    pub endpoint: Endpoint,
    /// After a failure, the responder looks at its port again: a new MTU comes with no event.
    pub follows_failure: bool,
}

pub enum Incoming {
    Waiting(OpenRequest),
    Open { pair: Arc<QueuePair>, rail: usize, queue: Option<QueueId> },
}

impl Connector {
    pub(super) fn hear_open(&mut self, origin: usize, id: ConnectionId, request: OpenRequest) {
        self.incoming.insert((origin, id), Incoming::Waiting(request));
        self.incoming_slots.wait((origin, id));
    }

    /// Accepts whom there is room for, and makes room for the rest. It says whether it has tried to accept any.
    pub(super) fn admit_incoming(&mut self) -> Result<bool> {
        let mut has_tried = false;
        while !self.must_wait_for(&self.outgoing_slots)
            && let Some((origin, id)) = self.incoming_slots.admit()
        {
            has_tried = true;
            if let Some(Incoming::Waiting(request)) = self.incoming.remove(&(origin, id)) {
                self.accept(origin, id, request)?;
            }
        }
        // A responder does not see puts and gets, so the oldest goes.
        while let Some((origin, id)) = self.incoming_slots.evict(|_| false) {
            self.tell(origin, Handshake::Evict(id));
        }
        Ok(has_tried)
    }

    fn accept(&mut self, origin: usize, id: ConnectionId, request: OpenRequest) -> Result<()> {
        let shared = self.shared.clone();
        let (index, _) =
            shared.directory.rail_of(shared.directory.rank, request.port).expect("ranks have one directory");
        let resources = &shared.resources.rails[index];
        let (rail, receives) = (&resources.rail, resources.shared.as_ref().map(|(queue, _)| queue));
        if let Err(error) = self.check_rail_if(request.follows_failure, index, origin) {
            self.incoming_slots.release((origin, id));
            self.tell(origin, Handshake::Reject(id, error));
            return Ok(());
        }
        let sizes = QueueSizes { receives: shared.resources.sizes.receives, ..QueueSizes::SMALLEST };
        let pair = match &resources.xrc {
            Some(xrc) => QueuePair::xrc_receiver(xrc),
            None => QueuePair::new(&rail.domain, &resources.arrivals, receives, sizes),
        };
        let (ours, pair) =
            match pair.and_then(|pair| Ok((rail.bind(&pair, shared.atomicity.access())?, Arc::new(pair)))) {
                Ok(bound) => bound,
                Err(cause) => {
                    self.incoming_slots.release((origin, id));
                    self.hear_open(origin, id, request);
                    return self.lower_limits(Side::Responder, index as u8, origin, cause);
                }
            };
        let source = Source { peer: origin as u32, lane: id.lane };
        let queue = self.inbox.attach(receives.is_none().then(|| (pair.clone(), index, source)))?;
        if let Err(cause) = rail.connect(&pair, &ours, &request.endpoint) {
            let error = self.explain_no_route(index, origin, &request.endpoint.port, cause)?;
            self.inbox.detach(index, queue, &self.lanes)?;
            self.incoming_slots.release((origin, id));
            self.tell(origin, Handshake::Reject(id, error));
            return Ok(());
        }
        self.counts.on_shared_queue += u64::from(receives.is_some());
        self.incoming.insert((origin, id), Incoming::Open { pair, rail: index, queue });
        self.incoming_slots.opened((origin, id));
        self.tell(origin, Handshake::Accept(id, ours, shared.resources.fence_target(index)));
        Ok(())
    }

    /// The origin's pair has stopped, so no packet is on its way that the count could miss.
    pub(super) fn hear_close(&mut self, origin: usize, id: ConnectionId, reason: CloseReason) -> Result<()> {
        let Some(Incoming::Open { pair, rail, queue }) = self.incoming.remove(&(origin, id)) else { return Ok(()) };
        pair.stop().map_err(|cause| self.shared.call_failed(rail, Some(origin), cause))?;
        if reason == CloseReason::Failed {
            self.inbox.allow_for_lost_receive(rail);
        }
        self.inbox.detach(rail, queue, &self.lanes)?;
        self.incoming_slots.release((origin, id));
        let mut report = Report::default();
        if reason == CloseReason::Failed {
            let counts_packets = self.shared.resources.rails[rail].rail.abilities.counts_packets;
            report.next_packet = counts_packets.then(|| pair.expected_packet().ok()).flatten();
            report.fault = self.shared.check_rail(rail, Some(origin)).err();
            self.stopped.extend(queue.is_none().then(|| (Moment::now() + FLUSH_TIME, pair)));
        }
        self.tell(origin, Handshake::Closed(id, report));
        Ok(())
    }
}
