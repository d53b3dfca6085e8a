//! The running conduit: one lock around a rank's connections, and the `Conduit` calls on top of it.
//!
//! The lock is never held across a handler, a wait, or the registration of a user's memory.

mod atomics;
mod connection;
mod credits;
mod messages;
mod pool;
mod progress;
mod regions;
mod registering;
mod resources;
mod send_queue;
mod transfers;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

pub(super) use self::atomics::Atomicity;
pub(super) use self::resources::{Resources, largest_inline, shared_queue};

use self::connection::Connection;
use self::messages::Arrival;
use self::pool::{Buffer, Pool};
use self::progress::Inquiry;
use self::regions::{Registration, Registry, RemoteSegment};
use super::memlock::QUEUE_BYTES;
use super::verbs::{Channel, CompletionQueue, ProtectionDomain};
use crate::base::clock::Moment;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, Result};
use crate::base::lane::{Lane, LaneSet};
use crate::base::settings::ibv;
use crate::bootstrap::Control;
use crate::conduits::Setup;
use crate::conduits::conduit::{Class, Conduit, Incoming, Limits, Outgoing, Polled, Sleep};
use crate::conduits::refusals::Refusals;
use crate::inspect::status::PeerState;

/// Where the other ranks are.
pub(super) struct Peers {
    /// How many ranks this conduit may have to carry messages, puts and gets to.
    pub remote: usize,
    /// The host whose ranks are all neighbours of this one, if they are.
    near_host: Option<u32>,
    host_of: Vec<u32>,
    /// Each host's name, and whether puts to it need a fence.
    hosts: Vec<(String, bool)>,
}

impl Peers {
    /// `places` holds each rank's host and port.
    pub fn new(setup: &Setup<'_>, places: &[(usize, &str)]) -> Peers {
        let (hosts, fence) = (setup.hosts, setup.settings.get(&ibv::FENCE_PUTS));
        let describe = |host| {
            let ranks = hosts.ranks_on(host);
            let device = |rank: &usize| places[*rank].1.split(':').next();
            // Without shared memory, every access to a rank's segment but its own goes through its one HCA.
            let several = setup.shared_memory && ranks.iter().any(|rank| device(rank) != device(&ranks[0]));
            (hosts.name_of(ranks[0]).to_owned(), fence.unwrap_or(several))
        };
        let near = if setup.shared_memory { hosts.ranks_on(hosts.index_of(setup.rank)).len() } else { 1 };
        Peers {
            remote: setup.size - near,
            near_host: setup.shared_memory.then_some(places[setup.rank].0 as u32),
            host_of: places.iter().map(|&(host, _)| host as u32).collect(),
            hosts: (0..hosts.count()).map(describe).collect(),
        }
    }

    pub fn name(&self, rank: usize) -> String {
        format!("rank {rank} ({})", self.hosts[self.host_of[rank] as usize].0)
    }

    fn is_on_near_host(&self, rank: usize) -> bool {
        self.near_host == Some(self.host_of[rank])
    }

    fn needs_fence(&self, rank: usize) -> bool {
        self.hosts[self.host_of[rank] as usize].1
    }
}

pub(super) struct Ibv {
    state: Mutex<State>,
    published: Arc<Published>,
    /// Each class's batch, held by the thread that delivers it.
    batches: [Mutex<Vec<Arrival>>; 3],
    limits: Limits,
    atomicity: Atomicity,
    domain: Arc<ProtectionDomain>,
    channel: Arc<Channel>,
    diagnostics: Diagnostics,
}

/// What is written under the lock and read without it.
struct Published {
    /// By peer.
    streams: Box<[Marks]>,
    has_arrivals: [AtomicBool; 3],
    needs_push: AtomicBool,
    refusals: Refusals,
}

/// A stream's last transfer issued, and its last complete.
#[derive(Default)]
struct Marks {
    issued: AtomicU64,
    completed: AtomicU64,
}

/// Fields drop in order: first the queue pairs and the shared queue, then the memory that they use.
struct State {
    connections: Vec<Option<Box<Connection>>>,
    resources: Resources,
    /// Each completion queue, with the entries that no connection has claimed.
    completions: Vec<(Arc<CompletionQueue>, u32)>,
    receives: Pool,
    registry: Registry,
    /// This rank's lone segments. They come and go unannounced, so no transfer relies on them for its local memory.
    exposed: HashMap<u32, Registration>,
    /// By segment, then by rank.
    segments: Vec<Vec<RemoteSegment>>,
    /// Those that one rank has exposed alone, by rank and index.
    lone_segments: HashMap<(usize, u32), RemoteSegment>,
    /// Each connection's queue pair number and peer, in order.
    numbers: Vec<(u32, usize)>,
    /// The receives that the shared queue could still take.
    shared_room: u32,
    /// For what has to be read, though nobody wants it: fences, and the old values of atomics.
    sink: Buffer,
    atomicity: Atomicity,
    arrivals: [VecDeque<Arrival>; 3],
    /// The peers whose connections have a batch or a notice to send.
    pending: Vec<usize>,
    /// Whether the next poll has progress to report that came without a completion.
    news: bool,
    polls: u32,
    /// When a port that went down has to be up again.
    port_deadline: Option<Moment>,
    /// A failed request whose peer has been asked whether it still lives.
    inquiry: Option<Inquiry>,
    /// How many more pieces to bounce before trying again to register a transfer's memory.
    registration_pause: u32,
    warned_of_bouncing: bool,
    failure: Option<Error>,
    halted: bool,
    counts: Counts,
    rank: usize,
    peers: Peers,
    published: Arc<Published>,
    control: Arc<Control>,
}

#[derive(Default)]
struct Counts {
    notices: u64,
    bounced: u64,
    zero_copy: u64,
    registered: u64,
    atomics: u64,
}

impl Ibv {
    pub fn new(setup: &Setup<'_>, peers: Peers, mut resources: Resources, atomicity: Atomicity) -> Ibv {
        if atomicity == Atomicity::Device {
            resources.growth += (setup.size - peers.remote) as u64 * QUEUE_BYTES;
        }
        let published = Arc::new(Published {
            streams: (0..setup.size).map(|_| Default::default()).collect(),
            has_arrivals: Default::default(),
            needs_push: AtomicBool::new(false),
            refusals: Refusals::default(),
        });
        let (domain, channel) = (resources.link.domain.clone(), resources.channel.clone());
        let limits = Limits { max_message: resources.max_message as usize };
        let state = State {
            connections: (0..setup.size).map(|_| None).collect(),
            completions: Vec::new(),
            receives: Pool::new(&domain, resources.max_message),
            registry: Registry::default(),
            exposed: Default::default(),
            segments: Vec::new(),
            lone_segments: Default::default(),
            numbers: Vec::new(),
            shared_room: resources.shared.as_ref().map_or(0, |&(_, capacity)| capacity),
            atomicity,
            sink: resources.bounce.take().expect("one was reserved for this"),
            resources,
            arrivals: Default::default(),
            pending: Vec::new(),
            news: false,
            polls: 0,
            port_deadline: None,
            inquiry: None,
            registration_pause: 0,
            warned_of_bouncing: false,
            failure: None,
            halted: false,
            counts: Counts::default(),
            rank: setup.rank,
            peers,
            published: published.clone(),
            control: setup.control.clone(),
        };
        let (state, diagnostics) = (Mutex::new(state), setup.diagnostics.clone());
        Ibv { state, published, batches: Default::default(), limits, atomicity, domain, channel, diagnostics }
    }
}

impl Conduit for Ibv {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn try_send(&self, _: Lane, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        self.state.lock().try_send(peer, message)
    }

    fn has_room(&self, _: Lane, peer: usize, class: Class, length: usize) -> Result<bool> {
        self.state.lock().can_send(peer, class, length)
    }

    fn poll(&self, _: LaneSet) -> Result<Polled> {
        self.state.try_lock().map_or(Ok(Polled::Contended), |mut state| state.poll())
    }

    fn receive(&self, class: Class, deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled {
        if !self.published.has_arrivals[class as usize].load(Ordering::Acquire) {
            return if self.batches[class as usize].is_locked() { Polled::Contended } else { Polled::Idle };
        }
        let Some(mut batch) = self.batches[class as usize].try_lock() else { return Polled::Contended };
        self.state.lock().take_arrivals(class, &mut batch);
        if batch.is_empty() {
            return Polled::Idle;
        }
        // SAFETY: a buffer is posted again only by `release`, and is mapped until the conduit is dropped.
        batch.iter().for_each(|arrival| deliver(unsafe { arrival.message() }));
        self.state.lock().release(class, &batch);
        batch.clear();
        Polled::Progress
    }

    fn push(&self, _: LaneSet) -> Result<()> {
        if self.published.needs_push.load(Ordering::Relaxed) { self.state.lock().push() } else { Ok(()) }
    }

    fn arm(&self) -> Result<Sleep<'_>> {
        let mut state = self.state.lock();
        let armed = state.arm()?;
        let descriptors = if armed { vec![self.channel.descriptor(), self.domain.device.events()] } else { Vec::new() };
        Ok(Sleep { descriptors, deadline: state.deadline().filter(|_| armed) })
    }

    fn is_drained(&self) -> bool {
        self.state.lock().connected().all(|(_, connection)| connection.queue.is_idle())
    }

    fn handle_control(&self, source: usize, bytes: &[u8]) -> Result<()> {
        self.state.lock().handle_handshake(source, bytes)
    }

    fn give_up_descriptors(&self) {
        self.channel.give_up_descriptors();
    }

    fn halt(&self) {
        let state = &mut *self.state.lock();
        state.halted = true;
        state.numbers.drain(..).for_each(|(_, peer)| state.connections[peer] = None);
        state.arrivals.iter_mut().for_each(VecDeque::clear);
        state.pending.clear();
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let state = self.state.lock();
        vec![
            ("connections", state.numbers.len() as u64),
            ("connections on the shared receive queue", state.connected().filter(|(_, its)| its.shares).count() as u64),
            ("credit notices", state.counts.notices),
            ("bounced transfers", state.counts.bounced),
            ("zero-copy transfers", state.counts.zero_copy),
            ("registrations for one transfer", state.counts.registered),
            ("NIC atomics", state.counts.atomics),
        ]
    }

    fn describe(&self, peer: Option<usize>) -> Option<(usize, PeerState)> {
        // A thread may hold the lock while the kernel looks for a route, and the report has to go out all the same.
        let state = self.state.try_lock_for(Duration::from_millis(10))?;
        let peer = peer.or_else(|| state.connected().find(|(_, its)| !its.queue.is_idle()).map(|(peer, _)| peer))?;
        let mut described = state.connections.get(peer)?.as_ref()?.describe();
        if state.inquiry.as_ref().is_some_and(|inquiry| inquiry.peer == peer) {
            described.remark = "a request has failed".into();
        }
        Some((peer, described))
    }
}

impl State {
    fn connected(&self) -> impl Iterator<Item = (usize, &Connection)> {
        self.numbers.iter().filter_map(|&(_, peer)| Some((peer, self.connections[peer].as_deref()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_peer_costs_60_bytes() {
        let (connection, stream, host) = (size_of::<Option<Box<Connection>>>(), size_of::<Marks>(), 4);
        assert_eq!(connection + stream + host + size_of::<RemoteSegment>(), 60);
    }
}
