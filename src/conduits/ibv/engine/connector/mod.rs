//! Opens, closes and repairs connections, over the control tree.
//!
//! A connection has one direction. Its **origin** issues the requests and makes every decision; its **responder** only
//! answers. So two ranks cannot race to connect, and a failure in one direction leaves the other alone.
//!
//! The connector makes the system calls that this takes, so it holds no lane's lock meanwhile. Whichever thread polls
//! runs it, and a thread that finds it busy goes on without.

mod diagnosis;
mod origin;
mod rails;
mod recovery;
mod responder;
mod slots;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::origin::Outgoing;
use self::rails::FailedPort;
use self::responder::{Incoming, OpenRequest};
use self::slots::Slots;
use super::inbox::Inbox;
use super::lane::Lanes;
use super::lane::connection::{Connection, Status};
use super::lane::send_queue::FenceTarget;
use super::shared::{ConnectionId, Shared, Task};
use crate::base::clock::Moment;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, Result};
use crate::base::framing::to_bytes;
use crate::conduits::conduit::Polled;
use crate::conduits::ibv::memlock::QUEUE_BYTES;
use crate::conduits::ibv::rail::Endpoint;
use crate::conduits::ibv::verbs::{CallError, QueuePair, abi};

/// How often timers are looked at while something is being repaired or credits are short, and otherwise.
const QUICK_TICK: Duration = Duration::from_millis(10);
const SLOW_TICK: Duration = Duration::from_millis(250);

/// Each names the origin's connection. Those between two ranks must arrive in order.
#[derive(Serialize, Deserialize)]
pub enum Handshake {
    Open(ConnectionId, OpenRequest),
    Accept(ConnectionId, Endpoint, FenceTarget),
    /// The responder cannot connect just now, for this reason.
    Reject(ConnectionId, Error),
    /// The responder needs the slot.
    Evict(ConnectionId),
    /// The origin's queue pair has stopped.
    Close(ConnectionId, CloseReason),
    Closed(ConnectionId, Report),
    /// The rank's device has refused an operation on this segment. The answer says whether the segment exists.
    Explain(ConnectionId, u32),
    Explained(ConnectionId, bool),
    /// For rank 0 to print, if it is the first.
    Warn(String),
    /// A connection has stalled with a message for the rank, which another answers for. It replies as soon as it runs.
    Ping(ConnectionId),
    Pong(ConnectionId),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CloseReason {
    /// The origin knows what became of every request.
    Settled,
    Failed,
}

/// What a responder knows of a connection that has failed.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// The number of the first packet that it has not taken, if its device tells.
    next_packet: Option<u32>,
    /// What is wrong with its port, if anything.
    fault: Option<Error>,
}

/// What the connector needs of the control tree.
pub trait ControlPlane: Send + Sync {
    /// Sends bytes to the conduit on another rank, without waiting.
    fn send(&self, rank: usize, bytes: Vec<u8>);

    /// `rank` answers nothing. The job fails soon, with `error` if that rank is at fault, or else at once by the result.
    fn report_silence(&self, rank: usize, error: Error) -> Result<()>;
}

pub struct Connector {
    outgoing: HashMap<ConnectionId, Outgoing>,
    outgoing_slots: Slots<ConnectionId>,
    /// By origin and its name for the connection.
    incoming: HashMap<(usize, ConnectionId), Incoming>,
    incoming_slots: Slots<(usize, ConnectionId)>,
    /// How many queue pairs there were when the device last refused one.
    most_pairs: usize,
    /// Responders that have been stopped in the middle of something, and when to destroy them.
    stopped: Vec<(Moment, Arc<QueuePair>)>,
    outages: Vec<FailedPort>,
    has_warned: bool,
    /// How long a connection may be out of order.
    patience: Option<Duration>,
    next_tick: Moment,
    is_short_of_credits: bool,
    pub counts: Counts,
    pub is_halted: bool,
    control: Arc<dyn ControlPlane>,
    diagnostics: Diagnostics,
    lanes: Arc<Lanes>,
    inbox: Arc<Inbox>,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub opened: u64,
    pub on_shared_queue: u64,
    pub evicted: u64,
    pub repaired: u64,
}

/// The end of a connection that a rank has.
enum Side {
    Origin,
    Responder,
}

impl Connector {
    pub fn new(
        (shared, lanes, inbox): (&Arc<Shared>, &Arc<Lanes>, &Arc<Inbox>),
        patience: Option<Duration>,
        control: Arc<dyn ControlPlane>,
        diagnostics: Diagnostics,
    ) -> Connector {
        Connector {
            outgoing: HashMap::new(),
            outgoing_slots: Slots::new(shared.resources.connections),
            incoming: HashMap::new(),
            incoming_slots: Slots::new(shared.resources.connections),
            most_pairs: usize::MAX,
            stopped: Vec::new(),
            outages: Vec::new(),
            has_warned: false,
            patience,
            next_tick: Moment::now(),
            is_short_of_credits: false,
            counts: Counts::default(),
            is_halted: false,
            control,
            diagnostics,
            lanes: lanes.clone(),
            inbox: inbox.clone(),
            shared: shared.clone(),
        }
    }

    /// Does every task that waits.
    pub fn work(&mut self) -> Result<()> {
        loop {
            while let Some(task) = self.shared.tasks.take() {
                match task {
                    Task::Equip(lane) => self.lanes.at(lane).equip(&self.shared.resources)?,
                    Task::Open(id) => self.want(id, None),
                    Task::Drained(id) => self.close_drained(id),
                    Task::Failed(id) => self.repair(id)?,
                    Task::Heard(rank, handshake) => self.hear(rank, *handshake)?,
                }
                self.shared.report_progress();
            }
            // Either can lower the limit of both.
            while self.admit_outgoing()? | self.admit_incoming()? {}
            if !self.shared.tasks.is_occupied() {
                return Ok(());
            }
        }
    }

    fn hear(&mut self, rank: usize, handshake: Handshake) -> Result<()> {
        match handshake {
            Handshake::Open(id, request) => self.hear_open(rank, id, request),
            Handshake::Accept(id, endpoint, fence) => self.hear_accept(id, &endpoint, fence)?,
            Handshake::Reject(id, error) => self.hear_reject(id, error)?,
            Handshake::Evict(id) => self.retire(id),
            Handshake::Close(id, reason) => self.hear_close(rank, id, reason)?,
            Handshake::Closed(id, report) => self.hear_closed(id, report)?,
            Handshake::Explain(id, segment) => {
                let exists = self.shared.exposed.lock().contains_key(&segment);
                self.tell(rank, Handshake::Explained(id, exists));
            }
            Handshake::Explained(id, exists) => self.hear_explained(id, exists)?,
            Handshake::Warn(warning) => self.warn(warning),
            Handshake::Ping(id) => self.tell(rank, Handshake::Pong(id)),
            Handshake::Pong(id) => self.hear_pong(id)?,
        }
        Ok(())
    }

    fn tell(&self, rank: usize, handshake: Handshake) {
        match rank == self.shared.directory.rank {
            true => self.shared.tasks.add(Task::Heard(rank, Box::new(handshake))),
            false => self.control.send(rank, to_bytes(&handshake)),
        }
    }

    /// Reads the devices' events, and does the timed work if it is due.
    pub fn tick(&mut self) -> Result<()> {
        (0..self.shared.resources.rails.len()).try_for_each(|rail| self.read_events(rail))?;
        let now = Moment::now();
        if now < self.next_tick {
            return Ok(());
        }
        self.next_tick = now + QUICK_TICK;
        // A lane that no thread polls may hold a slot, or only seem to be stuck.
        for lane in self.lanes.iter() {
            if lane.poll()? == Polled::Progress {
                self.shared.report_progress();
            }
        }
        self.is_short_of_credits = self.inbox.sweep()?;
        self.stopped.retain(|&(until, _)| now < until);
        self.watch(now)?;
        self.try_failed_ends(now)?;
        self.work()
    }

    /// When `tick` should be called, if no completion or event comes first.
    pub fn deadline(&self) -> Option<Moment> {
        let is_repairing = !self.stopped.is_empty() || self.outgoing.values().any(Outgoing::is_paused);
        if is_repairing || self.is_short_of_credits || self.inbox.state.lock().lender.is_short() {
            return Some(self.next_tick);
        }
        (!self.outages.is_empty() || self.lanes.iter().any(|lane| lane.is_busy())).then(|| self.next_tick + SLOW_TICK)
    }

    /// An event of a queue pair needs no answer: its origin's requests fail, and that starts the repair.
    fn read_events(&mut self, index: usize) -> Result<()> {
        let (shared, rail) = (&self.shared, &self.shared.resources.rails[index].rail);
        while let Some(kind) = rail.device.next_event().map_err(|cause| shared.call_failed(index, None, cause))? {
            match kind {
                abi::IBV_EVENT_DEVICE_FATAL | abi::IBV_EVENT_CQ_ERR | abi::IBV_EVENT_SRQ_ERR => {
                    let cause = rail.device.library.describe_event(kind);
                    return Err(shared.broken(index, None, &cause, format!("the device reported: {cause}")));
                }
                abi::IBV_EVENT_PORT_ERR | abi::IBV_EVENT_LID_CHANGE | abi::IBV_EVENT_GID_CHANGE => rail.suspect(),
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether a new queue pair has to wait until `other` has given one up.
    fn must_wait_for<K: Copy + PartialEq>(&self, other: &Slots<K>) -> bool {
        self.outgoing_slots.taken + self.incoming_slots.taken >= self.most_pairs && other.is_shrinking()
    }

    /// Follows a queue pair that could not be made, whose slot has been released. If the device or the limit on locked
    /// memory only allows fewer, the job goes on with those.
    fn lower_limits(&mut self, side: Side, rail: u8, peer: usize, cause: CallError) -> Result<()> {
        let (outgoing, incoming) = (&mut self.outgoing_slots, &mut self.incoming_slots);
        let open = outgoing.taken + incoming.taken;
        if cause.errno == libc::ENOMEM && !self.stopped.is_empty() {
            self.stopped.clear();
            return Ok(());
        }
        if cause.errno == libc::ENOMEM && open >= 2 {
            let goes_on = match side {
                Side::Origin => outgoing.divide(open, incoming),
                Side::Responder => incoming.divide(open, outgoing),
            };
            if goes_on {
                let (rank, out, into) = (self.shared.directory.rank, outgoing.limit, incoming.limit);
                self.diagnostics.info(format_args!(
                    "rank {rank} now has at most {out} outgoing and {into} incoming connections: {cause}"
                ));
                self.most_pairs = open;
                return Ok(());
            }
        }
        self.shared.check_rail(rail.into(), Some(peer))?;
        let action = format!("create a connection with {}", self.shared.directory.name(peer));
        let error = self.shared.resources.rails[usize::from(rail)].rail.cannot(&action, cause, QUEUE_BYTES);
        Err(error.evidence(format!("{open} connections are open")))
    }

    /// Destroys every queue pair. Once it returns, the devices touch no request's memory.
    pub fn halt(&mut self) {
        self.is_halted = true;
        self.outgoing.clear();
        self.incoming.clear();
        self.stopped.clear();
        self.inbox.halt();
        for lane in self.lanes.iter() {
            let mut state = lane.state.lock();
            let take = |connection: &mut Connection| {
                connection.stop(Status::Failed);
                (connection.queue.take(), connection.take_requests())
            };
            let _taken: Vec<_> = state.connections.iter_mut().map(take).collect();
            drop(state);
        }
    }
}
