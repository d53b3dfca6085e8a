//! The origin's side of a connection: opening it when it has requests, and closing it when its slot is needed.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::recovery::Trouble;
use super::responder::OpenRequest;
use super::{CloseReason, Connector, Handshake, Report, Side};
use crate::base::clock::Moment;
use crate::base::error::{Error, Result};
use crate::conduits::ibv::engine::directory::Path;
use crate::conduits::ibv::engine::lane::connection::{Connection, Status};
use crate::conduits::ibv::engine::lane::send_queue::{FenceTarget, Fencing, SendQueue};
use crate::conduits::ibv::engine::shared::ConnectionId;
use crate::conduits::ibv::rail::{Endpoint, PortAddress, is_no_route};
use crate::conduits::ibv::verbs::{CallError, CallResult, CompletionQueue, QueuePair, QueueSizes, abi};

/// What the connector knows of a connection that is not closed.
pub struct Outgoing {
    pub path: Path,
    pub stage: Stage,
    pub trouble: Option<Trouble>,
    /// This attempt to use the path has failed.
    pub has_failed: bool,
    /// The responder's port, once it has accepted.
    pub there: Option<PortAddress>,
    /// Its count of completed requests, and when that was last seen to change or nothing was posted.
    pub progress: (u64, Moment),
    /// The same count, when it was last considered for closing.
    used: u64,
}

pub enum Stage {
    /// It has failed, and tries again then.
    Paused(Moment),
    AwaitingSlot,
    Opening {
        pair: Arc<QueuePair>,
        ours: Endpoint,
    },
    Open {
        pair: Arc<QueuePair>,
        since: Moment,
    },
    /// It has sent `Close`. A pair that has failed is kept until its completions have been taken.
    Closing {
        pair: Option<Arc<QueuePair>>,
        since: Moment,
        report: Option<Report>,
        refusal: RefusalCause,
        /// How many ranks have yet to answer a `Ping`.
        pings: usize,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RefusalCause {
    NoRefusal,
    Asked,
    Known { exists: bool },
}

impl Outgoing {
    pub fn is_paused(&self) -> bool {
        matches!(self.stage, Stage::Paused(_))
    }

    /// Whether it has a queue pair that was stopped with requests posted.
    pub fn is_stopped(&self) -> bool {
        matches!(self.stage, Stage::Closing { pair: Some(_), .. })
    }
}

impl Connector {
    pub(super) fn connection(&self, id: ConnectionId) -> parking_lot::MappedMutexGuard<'_, Connection> {
        MutexGuard::map(self.lanes.at(id.lane).state.lock(), |state| &mut state.connections[id.index as usize])
    }

    pub(super) fn record(&mut self, id: ConnectionId) -> &mut Outgoing {
        self.outgoing.get_mut(&id).expect("the connection is not closed")
    }

    /// Takes charge of a connection that has requests, some of which may have met `trouble`.
    pub(super) fn want(&mut self, id: ConnectionId, trouble: Option<Trouble>) {
        if let Some(record) = self.outgoing.get_mut(&id) {
            record.trouble = record.trouble.take().or(trouble);
            return;
        }
        let (path, completed, status) = {
            let connection = self.connection(id);
            (connection.path, connection.completed, connection.status)
        };
        if status != Status::Opening {
            return;
        }
        let stage = trouble.as_ref().and_then(Trouble::next_attempt).map_or(Stage::AwaitingSlot, Stage::Paused);
        if matches!(stage, Stage::AwaitingSlot) {
            self.outgoing_slots.wait(id);
        }
        let progress = (completed, Moment::now());
        self.outgoing
            .insert(id, Outgoing { path, stage, trouble, has_failed: false, there: None, progress, used: completed });
    }

    /// Opens what there is room for, and makes room for the rest. It says whether it has tried to open any.
    pub(super) fn admit_outgoing(&mut self) -> Result<bool> {
        let mut has_tried = false;
        while !self.must_wait_for(&self.incoming_slots)
            && let Some(id) = self.outgoing_slots.admit()
        {
            has_tried = true;
            self.open(id)?;
        }
        loop {
            let (lanes, records) = (&self.lanes, &mut self.outgoing);
            let was_used = |id: ConnectionId| {
                let connection = &lanes.at(id.lane).state.lock().connections[id.index as usize];
                let seen = records.get_mut(&id).map(|record| std::mem::replace(&mut record.used, connection.completed));
                !connection.requests.is_empty() || seen != Some(connection.completed)
            };
            let Some(id) = self.outgoing_slots.evict(was_used) else { return Ok(has_tried) };
            self.retire(id);
        }
    }

    fn open(&mut self, id: ConnectionId) -> Result<()> {
        let record = self.record(id);
        let (path, follows_failure) = (record.path, record.trouble.is_some());
        let (rail, responder) = (usize::from(path.rail), path.responder as usize);
        if let Err(error) = self.check_rail_if(follows_failure, rail, responder) {
            return self.hear_reject(id, error);
        }
        match self.create_pair(id, rail) {
            Ok((pair, ours)) => {
                let request = OpenRequest { port: path.port, endpoint: ours.clone(), follows_failure };
                self.record(id).stage = Stage::Opening { pair: Arc::new(pair), ours };
                self.tell(responder, Handshake::Open(id, request));
                Ok(())
            }
            Err(cause) => {
                self.outgoing_slots.release(id);
                self.outgoing_slots.wait(id);
                self.lower_limits(Side::Origin, path.rail, responder, cause)
            }
        }
    }

    fn create_pair(&self, id: ConnectionId, index: usize) -> CallResult<(QueuePair, Endpoint)> {
        let (resources, lane) = (&self.shared.resources, &self.lanes.at(id.lane).state);
        let (rail, channel) = (&resources.rails[index].rail, &resources.rails[index].channel);
        let known = lane.lock().completions.iter().find(|(its, _)| *its == index).map(|(_, queue)| queue.clone());
        let completions = known.map(Ok).unwrap_or_else(|| {
            let queue = CompletionQueue::new(&rail.device, 2 * resources.lane_requests as u32, Some(channel))?;
            lane.lock().completions.push((index, queue.clone()));
            self.shared.send_completions.lock().push((index, queue.clone()));
            // The service thread may be asleep, having armed only the others.
            queue.arm().map(|()| queue)
        })?;
        let sizes = QueueSizes { receives: 1, ..resources.sizes };
        let pair = match resources.uses_xrc() {
            true => QueuePair::xrc_sender(&rail.domain, &completions, sizes)?,
            false => QueuePair::new(&rail.domain, &completions, None, sizes)?,
        };
        if pair.inline < sizes.inline {
            return Err(CallError { call: "ibv_create_qp", errno: libc::EMSGSIZE });
        }
        rail.bind(&pair, 0).map(|ours| (pair, ours))
    }

    pub(super) fn hear_accept(&mut self, id: ConnectionId, theirs: &Endpoint, fence: FenceTarget) -> Result<()> {
        let shared = self.shared.clone();
        let record = self.record(id);
        let Stage::Opening { pair, ours } = &record.stage else { return Ok(()) };
        let (pair, ours, index, responder) =
            (pair.clone(), ours.clone(), usize::from(record.path.rail), record.path.responder);
        let rail = &shared.resources.rails[index].rail;
        record.there = Some(theirs.port.clone());
        if let Err(cause) = rail.connect(&pair, &ours, theirs) {
            let error = self.explain_no_route(index, responder as usize, &theirs.port, cause)?;
            self.note_trouble(id, cause.to_string(), Some(error));
            self.outgoing_slots.release(id);
            self.start_closing(id, None, CloseReason::Settled);
            return Ok(());
        }
        record.stage = Stage::Open { pair: pair.clone(), since: Moment::now() };
        record.progress.1 = Moment::now();
        self.outgoing_slots.opened(id);
        self.counts.opened += 1;

        // Without a link between the two ends, an answer stops short only if its memory is withdrawn.
        let doubts = rail.cuts_reads_short;
        let gets = doubts && ours.port.gid.bytes != theirs.port.gid.bytes;
        let fencing =
            Fencing { puts: shared.directory.group_of(responder as usize).fences_puts, gets, lone_gets: doubts };
        let (address, keys) = shared.resources.scratch();
        let scratch = abi::Sge { addr: address as u64, length: 1, lkey: keys[index] };
        let packets = [ours.port.mtu.min(theirs.port.mtu), ours.first_packet];
        let mut state = self.lanes.at(id.lane).state.lock();
        let connection = &mut state.connections[id.index as usize];
        connection.queue = Some(SendQueue::new(pair, index, packets, fencing, scratch, fence));
        (connection.status, connection.room) = (Status::Open, shared.resources.sizes.sends);
        state.flush(id.index as usize)
    }

    /// Also follows this rank's own finding that its port cannot be used.
    pub(super) fn hear_reject(&mut self, id: ConnectionId, error: Error) -> Result<()> {
        self.note_trouble(id, error.summary().to_owned(), Some(error));
        self.outgoing_slots.release(id);
        self.shared.report_progress();
        self.resume(id, Report::default(), RefusalCause::NoRefusal)
    }

    /// Makes an open connection give up its slot, once what it has posted has completed.
    pub(super) fn retire(&mut self, id: ConnectionId) {
        let mut connection = self.connection(id);
        if connection.status == Status::Open {
            connection.stop(Status::Closing);
            drop(connection);
            self.counts.evicted += 1;
            self.close_drained(id);
        }
    }

    pub(super) fn close_drained(&mut self, id: ConnectionId) {
        let mut connection = self.connection(id);
        if connection.status == Status::Closing && connection.posted == 0 && connection.queue.take().is_some() {
            drop(connection);
            self.note_progress(id, Moment::now());
            self.outgoing_slots.release(id);
            self.start_closing(id, None, CloseReason::Settled);
        }
    }

    pub(super) fn start_closing(&mut self, id: ConnectionId, pair: Option<Arc<QueuePair>>, reason: CloseReason) {
        let record = self.record(id);
        record.stage =
            Stage::Closing { pair, since: Moment::now(), report: None, refusal: RefusalCause::NoRefusal, pings: 0 };
        let responder = record.path.responder as usize;
        self.tell(responder, Handshake::Close(id, reason));
    }

    pub(super) fn check_rail_if(&self, has_failed: bool, rail: usize, peer: usize) -> Result<()> {
        let is_suspect = has_failed || self.shared.resources.rails[rail].rail.is_suspect();
        if is_suspect { self.shared.check_rail(rail, Some(peer)) } else { Ok(()) }
    }

    /// Why a pair could not be connected, if that may pass. Any other cause fails the job.
    pub(super) fn explain_no_route(
        &self,
        rail: usize,
        peer: usize,
        there: &PortAddress,
        cause: CallError,
    ) -> Result<Error> {
        match self.shared.check_rail(rail, Some(peer)) {
            Err(error) => Ok(error),
            Ok(()) if is_no_route(cause) => {
                Ok(self.silence(rail, peer, Some(there), &format!("no route to that address ({cause})")))
            }
            Ok(()) => Err(self.shared.call_failed(rail, Some(peer), cause)),
        }
    }
}
