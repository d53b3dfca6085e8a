//! Connects two ranks on first use, over the control tree.
//!
//! Each side sends its offer when it creates its queue pair, whether for its own sake or on the other's offer, and
//! says `Ready` when it has connected that queue pair. So it does not matter who starts, or whether both do.
//!
//! A connection to a neighbour, or to the rank itself, carries only atomics, and so has no receives.

use serde::{Deserialize, Serialize};

use super::credits::{Credits, NOTICES};
use super::pool::CHUNK_BYTES;
use super::send_queue::SendQueue;
use super::{Atomicity, State};
use crate::base::error::{Error, ErrorCode, Result};
use crate::conduits::ibv::link::{Endpoint, PortAddress, is_no_route};
use crate::conduits::ibv::memlock::QUEUE_BYTES;
use crate::conduits::ibv::verbs::{CompletionQueue, Outcome, QueuePair};
use crate::inspect::status::PeerState;

/// The first completion queue serves this many connections, and each later one as many as all before it.
const FIRST_CONNECTIONS: usize = 16;

#[derive(Serialize, Deserialize)]
pub enum Handshake {
    Offer {
        endpoint: Endpoint,
        credits: u32,
    },
    Ready,
    /// A request has failed at the receiver's end. If it is still running, it answers `Alive`.
    Inquire,
    Alive,
}

pub struct Connection {
    pub queue: SendQueue,
    pub credits: Credits,
    /// The longest transfer in one request.
    pub max_transfer: usize,
    /// Whether its receives are in the shared queue.
    pub shares: bool,
    /// Whether it is in `State::pending`.
    pub is_pending: bool,
    /// The peer's port, once its offer has come.
    pub there: Option<PortAddress>,
    ours: Endpoint,
    peer_is_ready: bool,
}

impl Connection {
    /// The device makes its retries unseen, and fails the request when they run out.
    pub fn describe(&self) -> PeerState {
        let remark = match self.queue.unacknowledged() {
            _ if !self.peer_is_ready || self.there.is_none() => "not connected yet".into(),
            0 => String::new(),
            count => format!("{count} work requests unacknowledged"),
        };
        PeerState {
            credits: self.credits.left_of_most(),
            outstanding: self.queue.transfers_issued - self.queue.transfers_retired,
            retries: None,
            progress: self.queue.retired() + self.credits.received(),
            remark,
        }
    }
}

impl State {
    /// Starts to connect, unless that has been done.
    #[cold]
    pub(super) fn start_connecting(&mut self, peer: usize) -> Result<()> {
        if self.connections[peer].is_some() || self.halted {
            return Ok(());
        }
        let is_near = peer == self.rank || self.peers.is_on_near_host(peer);
        let credits = if is_near { 0 } else { self.resources.budget.first_window };
        let endpoint = self.create(peer, credits).map_err(|failure| {
            let bytes = QUEUE_BYTES + CHUNK_BYTES.max((3 * credits + NOTICES) as usize * self.receives.size) as u64;
            let action = format!("create a connection to {}", self.peers.name(peer));
            let open = format!("{} connections are open", self.numbers.len());
            self.fail(self.resources.link.cannot(&action, failure, bytes).evidence(open))
        })?;
        self.tell(peer, Handshake::Offer { endpoint, credits })
    }

    fn create(&mut self, peer: usize, window: u32) -> Outcome<Endpoint> {
        let (shape, receives) = (self.resources.shape, if window == 0 { 0 } else { 3 * window + NOTICES });
        self.receives.reserve(receives)?;
        let completions = self.claim_completions(shape.sends + shape.receives)?;
        let shared = self.resources.shared.as_ref().filter(|_| self.shared_room >= receives).map(|(shared, _)| shared);
        let pair = QueuePair::new(&self.resources.link.domain, &self.completions[completions].0, shared, shape)?;
        let ours = self.resources.link.bind(&pair, self.atomicity.access())?;
        let place = self.numbers.partition_point(|&(number, _)| number < ours.queue_pair);
        self.numbers.insert(place, (ours.queue_pair, peer));
        self.connections[peer] = Some(Box::new(Connection {
            queue: SendQueue::new(pair, peer, shape.sends, self.peers.needs_fence(peer).then_some(self.sink)),
            credits: Credits::new(window),
            max_transfer: 0,
            shares: shared.is_some(),
            is_pending: false,
            there: None,
            ours: ours.clone(),
            peer_is_ready: false,
        }));
        self.aim(peer);
        self.post_new_receives(peer, receives)?;
        Ok(ours)
    }

    /// The index of a completion queue that cannot overflow, even if every request of one more connection is flushed.
    fn claim_completions(&mut self, entries: u32) -> Outcome<usize> {
        if self.completions.last().is_none_or(|&(_, free)| free < entries) {
            let device = &self.resources.link.port.device;
            let most = if self.atomicity == Atomicity::None { self.peers.remote } else { self.connections.len() };
            let wanted = self.numbers.len().max(FIRST_CONNECTIONS).min(most.saturating_sub(self.numbers.len()));
            let connections = (device.attributes.max_cqe as u32 / entries).min(wanted as u32).max(1);
            let create =
                |size| CompletionQueue::new(device, size, Some(&self.resources.channel)).map(|queue| (queue, size));
            let (queue, size) = create(connections * entries).or_else(|_| create(entries))?;
            // The service thread may be asleep, having armed only the others.
            queue.arm()?;
            self.completions.push((queue, size));
        }
        let last = self.completions.len() - 1;
        self.completions[last].1 -= entries;
        Ok(last)
    }

    pub(super) fn handle_handshake(&mut self, peer: usize, bytes: &[u8]) -> Result<()> {
        let handshake = postcard::from_bytes(bytes).map_err(|_| {
            Error::new(ErrorCode::VersionMismatch, format!("rank {peer} sent a connection request that makes no sense"))
        })?;
        self.take_handshake(peer, handshake)
    }

    fn take_handshake(&mut self, peer: usize, handshake: Handshake) -> Result<()> {
        self.start_connecting(peer)?;
        let Some(connection) = &mut self.connections[peer] else { return Ok(()) };
        let link = &self.resources.link;
        let mut outcome = None;
        match handshake {
            // A rank that has failed answers with its failure, which the tree brings.
            Handshake::Inquire if self.failure.is_some() => return Ok(()),
            Handshake::Inquire => return self.tell(peer, Handshake::Alive),
            Handshake::Alive => return self.close_inquiry(),
            Handshake::Ready => connection.peer_is_ready = true,
            Handshake::Offer { endpoint, credits } => {
                outcome = Some(link.connect(&connection.queue.pair, &connection.ours, &endpoint));
                connection.credits.add([credits; 3]);
                connection.max_transfer = link.address.max_transfer.min(endpoint.port.max_transfer) as usize;
                connection.there = Some(endpoint.port);
            }
        }
        if connection.peer_is_ready && connection.there.is_some() && outcome.is_none_or(|outcome| outcome.is_ok()) {
            connection.queue.open();
            self.news = true;
            // The peer's first messages may have overtaken its word, and left credits to return.
            self.mark_pending(peer);
        }
        match outcome {
            Some(Ok(())) => self.tell(peer, Handshake::Ready),
            Some(Err(failure)) if is_no_route(failure) => {
                Err(self.unreachable(peer, &format!("no route to that address ({failure})")))
            }
            Some(Err(failure)) => Err(self.call_failed(Some(peer), failure)),
            None => Ok(()),
        }
    }

    /// A rank takes its own word at once, since the tree would wake nobody for it.
    pub(super) fn tell(&mut self, peer: usize, handshake: Handshake) -> Result<()> {
        if peer == self.rank {
            return self.take_handshake(peer, handshake);
        }
        self.control.send(peer, postcard::to_stdvec(&handshake).expect("plain data"));
        Ok(())
    }
}
