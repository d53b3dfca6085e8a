//! Repairing a connection that has failed, so that each of its requests takes effect exactly once.
//!
//! The origin stops its queue pair, and then the responder stops its own and reports the number of the first packet that
//! it has not taken. The origin knows each request's packets, and so which were performed. The rest go on a new queue
//! pair, on the same path or another. A refused request is handled alike, but its error says how far the responder came.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::diagnosis::Unrecoverable;
use super::origin::{RefusalCause, Stage};
use super::{CloseReason, Connector, Handshake, Report};
use crate::base::clock::Moment;
use crate::base::error::{Error, Result};
use crate::base::refusal::Refusal;
use crate::conduits::ibv::engine::Atomicity;
use crate::conduits::ibv::engine::directory::Path;
use crate::conduits::ibv::engine::lane::LaneState;
use crate::conduits::ibv::engine::lane::connection::Status;
use crate::conduits::ibv::engine::lane::request::{Fate, Held, Operation, Request};
use crate::conduits::ibv::engine::shared::ConnectionId;
use crate::conduits::ibv::rail::PACKET_MASK;
use crate::conduits::ibv::verbs::abi;

/// How much longer than the device's own retries a connection may go without a completion.
const STALL_MARGIN: Duration = Duration::from_secs(2);

/// A rank that takes longer than this to answer over the control tree was not running.
const LATE_ANSWER: Duration = Duration::from_secs(1);

/// The pause before the second attempt, which doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A failure that has not been followed by any progress yet. It moves with the requests, from path to path.
#[derive(Clone)]
pub struct Trouble {
    /// The last sign of progress.
    pub since: Moment,
    pub attempts: u32,
    pub cause: String,
    /// What one end has found wrong, the latest time that either did.
    pub finding: Option<Error>,
    /// No device has reported anything, so the peer may only be stopped, and out of receives.
    pub is_only_slow: bool,
}

impl Trouble {
    /// `None` for at once.
    pub fn next_attempt(&self) -> Option<Moment> {
        let doublings = self.attempts.checked_sub(2)?.min(16);
        Some(Moment::now() + (FIRST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE))
    }
}

impl Connector {
    pub(super) fn note_trouble(&mut self, id: ConnectionId, cause: String, finding: Option<Error>) -> &mut Trouble {
        let record = self.record(id);
        let since = if matches!(record.stage, Stage::Open { .. }) { record.progress.1 } else { Moment::now() };
        record.has_failed = true;
        let first = || Trouble { since, attempts: 0, cause: cause.clone(), finding: None, is_only_slow: false };
        let trouble = record.trouble.get_or_insert_with(first);
        (trouble.attempts, trouble.finding, trouble.is_only_slow) = (trouble.attempts + 1, finding, false);
        trouble.cause = cause;
        trouble
    }

    /// Ends an open connection's trouble if a request has completed, and says how long none has.
    pub(super) fn note_progress(&mut self, id: ConnectionId, now: Moment) -> Duration {
        let (completed, posted) = {
            let connection = self.connection(id);
            (connection.completed, connection.posted)
        };
        let record = self.record(id);
        let has_moved = completed != record.progress.0;
        if has_moved || posted == 0 {
            record.progress = (completed, now);
        }
        let idle = now - record.progress.1;
        if has_moved && let Stage::Open { since, .. } = record.stage {
            let path = record.path;
            record.trouble = None;
            self.path_works(path, since);
        }
        idle
    }

    /// Looks after every connection's timers.
    pub(super) fn watch(&mut self, now: Moment) -> Result<()> {
        for id in self.outgoing.keys().copied().collect::<Vec<_>>() {
            let record = &self.outgoing[&id];
            let allowed = self.shared.resources.rails[usize::from(record.path.rail)].rail.patience() + STALL_MARGIN;
            match record.stage {
                Stage::Paused(until) if now >= until => {
                    self.record(id).stage = Stage::AwaitingSlot;
                    self.outgoing_slots.wait(id);
                }
                Stage::Open { .. } => {
                    let stalled_for = self.note_progress(id, now);
                    if stalled_for > allowed {
                        self.repair_stalled(id)?;
                    }
                }
                Stage::Opening { .. } | Stage::Closing { .. } => self.require_answer(id, now)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// A work request has ended in error.
    pub(super) fn repair(&mut self, id: ConnectionId) -> Result<()> {
        let (failure, refused) = {
            let connection = self.connection(id);
            let request = connection.failure.and_then(|failure| connection.requests.get(failure.position));
            (connection.failure, request.map(|request| (request.peer, request.segment, request.lone.is_some())))
        };
        let Some((failure, Stage::Open { .. })) = failure.zip(self.outgoing.get(&id).map(|record| &record.stage))
        else {
            return Ok(());
        };
        self.note_progress(id, Moment::now());
        let refused = refused.filter(|_| failure.status == abi::IBV_WC_REM_ACCESS_ERR);
        if refused.is_none_or(|(.., is_lone)| !is_lone) {
            self.note_trouble(id, self.describe_failure(id, failure), None);
        }
        self.stop(id, if refused.is_some() { CloseReason::Settled } else { CloseReason::Failed })?;
        // A process that dies takes its registrations with it, so even a refusal needs the word of a peer that lives.
        if let (Some((peer, segment, _)), Stage::Closing { refusal, .. }) = (refused, &mut self.record(id).stage) {
            *refusal = RefusalCause::Asked;
            self.tell(peer as usize, Handshake::Explain(id, segment));
        }
        Ok(())
    }

    /// A stopped rank posts no receives, so a message to it can hold a connection up. The repair waits for that rank. On
    /// XRC it need not be the responder, nor the target of the oldest request, since only a batch's last is signalled.
    fn repair_stalled(&mut self, id: ConnectionId) -> Result<()> {
        let mut connection = self.connection(id);
        if connection.status == Status::Failed {
            return Ok(());
        }
        connection.stop(Status::Failed);
        let receivers: BTreeSet<u32> = (connection.requests.iter().take(connection.posted))
            .filter(|request| {
                matches!(request.operation, Operation::Send(_)) && request.peer != connection.path.responder
            })
            .map(|request| request.peer)
            .collect();
        drop(connection);
        self.note_trouble(id, "no request completed, and the device reported nothing".into(), None).is_only_slow = true;
        self.stop(id, CloseReason::Failed)?;
        if let Stage::Closing { pings, .. } = &mut self.record(id).stage {
            *pings = receivers.len();
            receivers.into_iter().for_each(|peer| self.tell(peer as usize, Handshake::Ping(id)));
        }
        Ok(())
    }

    fn stop(&mut self, id: ConnectionId, reason: CloseReason) -> Result<()> {
        let record = &self.outgoing[&id];
        let (Stage::Open { pair, .. }, Path { rail, responder, .. }) = (&record.stage, record.path) else {
            return Ok(());
        };
        pair.stop().map_err(|cause| self.shared.call_failed(rail.into(), Some(responder as usize), cause))?;
        self.start_closing(id, Some(pair.clone()), reason);
        Ok(())
    }

    pub(super) fn hear_closed(&mut self, id: ConnectionId, answer: Report) -> Result<()> {
        if let Stage::Closing { report, .. } = &mut self.record(id).stage {
            *report = Some(answer);
        }
        self.resume_when_answered(id)
    }

    pub(super) fn hear_explained(&mut self, id: ConnectionId, exists: bool) -> Result<()> {
        if let Stage::Closing { refusal, .. } = &mut self.record(id).stage {
            *refusal = RefusalCause::Known { exists };
        }
        self.resume_when_answered(id)
    }

    pub(super) fn hear_pong(&mut self, id: ConnectionId) -> Result<()> {
        if let Stage::Closing { pings, .. } = &mut self.record(id).stage {
            *pings -= 1;
        }
        self.resume_when_answered(id)
    }

    fn resume_when_answered(&mut self, id: ConnectionId) -> Result<()> {
        let record = self.record(id);
        let Stage::Closing { pair, since, report, refusal, pings } = &mut record.stage else { return Ok(()) };
        let Some(report) = report.take_if(|_| *refusal != RefusalCause::Asked && *pings == 0) else { return Ok(()) };
        let refusal = *refusal;
        // A rank that was not running explains a stall, so neither the path nor the time counts against the connection.
        let was_stopped = since.elapsed() > LATE_ANSWER && report.fault.is_none();
        if record.trouble.take_if(|trouble| trouble.is_only_slow && was_stopped).is_some() {
            record.has_failed = false;
        }
        if pair.is_some() {
            self.outgoing_slots.release(id);
            self.counts.repaired += 1;
        }
        self.resume(id, report, refusal)
    }

    /// Neither end of the connection has a queue pair that runs. Ends the requests that were performed, and sends the
    /// others on their way again.
    pub(super) fn resume(&mut self, id: ConnectionId, mut report: Report, refusal: RefusalCause) -> Result<()> {
        let lanes = self.lanes.clone();
        let (lane, index, path) = (&lanes.at(id.lane).state, id.index as usize, self.outgoing[&id].path);
        let has_failed = self.outgoing[&id].has_failed;
        if has_failed {
            let own = self.shared.check_rail(path.rail.into(), Some(path.responder as usize)).err();
            let is_ours = own.is_some();
            if let Some(trouble) = &mut self.record(id).trouble {
                trouble.finding = own.or(report.fault.take()).or(trouble.finding.take());
            }
            self.path_failed(id, is_ours);
        }

        let mut state = lane.lock();
        while self.outgoing[&id].is_stopped() && state.take_completions()? > 0 {}
        state.connections[index].stop(Status::Failed);
        let had_completed = state.connections[index].completed;
        let sorted = self.sort_out(id, &mut state, report.next_packet, refusal);
        let connection = &mut state.connections[index];
        let (queue, has_moved) = (connection.queue.take(), connection.completed != had_completed);
        (connection.failure, connection.has_unfenced_message) = (None, false);
        LaneState::unlock(state);
        drop(queue);
        let rest = sorted.map_err(|error| self.explain(id, error))?;

        let mut record = self.outgoing.remove(&id).expect("the connection is not closed");
        if let Some(trouble) = record.trouble.as_mut().filter(|_| has_moved) {
            (trouble.since, trouble.attempts) = (Moment::now(), 1);
        }
        let is_overdue = |trouble: &&Trouble| trouble.attempts > 1 && self.is_overdue(trouble, Moment::now());
        if let Some(trouble) = record.trouble.as_ref().filter(is_overdue).filter(|_| has_failed && !rest.is_empty()) {
            return Err(self.give_up(path, record.there.as_ref(), trouble, &rest));
        }
        drop(record.stage);
        self.redirect(id, rest, record.trouble)
    }

    /// Takes all of a connection's requests, ends those that are over, and gives the others.
    fn sort_out(
        &self,
        id: ConnectionId,
        state: &mut LaneState,
        next_packet: Option<u32>,
        cause: RefusalCause,
    ) -> Result<VecDeque<Request>, Unrecoverable> {
        let connection = &mut state.connections[id.index as usize];
        let (failure, (requests, posted)) = (connection.failure, connection.take_requests());
        let (mtu, first_packet) = connection.queue.as_ref().map_or((1, 0), |queue| (queue.mtu, queue.next_packet));
        let packets = |request: &Request| request.packets(mtu) + u32::from(request.is_fenced);
        let sent: u64 = requests.iter().take(posted).map(|request| u64::from(packets(request))).sum();
        let mut taken = next_packet
            .map(|next| next.wrapping_sub(first_packet) & PACKET_MASK)
            .filter(|&taken| u64::from(taken) <= sent);

        let (acknowledged, mut refusal) = (failure.map_or(0, |failure| failure.position), None);
        if let Some(failure) =
            failure.filter(|failure| [abi::IBV_WC_REM_ACCESS_ERR, abi::IBV_WC_LOC_PROT_ERR].contains(&failure.status))
        {
            let segment = requests.get(acknowledged).and_then(|request| request.lone.as_ref());
            let (Some(segment), RefusalCause::Known { exists }) = (segment, cause) else {
                return Err(Unrecoverable::Protection(failure));
            };
            segment.is_withdrawn.fetch_or(!exists, Relaxed);
            // The responder stopped at this one. If it is a get, the send queue has held back all but reads behind it.
            (taken, refusal) = (Some(0), Some(exists));
        }

        let mut rest = VecDeque::new();
        for (position, mut request) in requests.into_iter().enumerate() {
            let fate = match position < posted || matches!(request.operation, Operation::Fence) {
                true => request.fate(position < acknowledged, taken, mtu),
                false => Fate::Repeat { skip: 0 },
            };
            taken = taken.map(|taken| taken.saturating_sub(packets(&request)));
            let exists = refusal.filter(|_| position == acknowledged).or(request.is_withdrawn().then_some(false));
            match (fate, exists) {
                (Fate::AnswerLost, _) => return Err(Unrecoverable::AnswerLost),
                (Fate::Unknown, _) => return Err(Unrecoverable::Unknown),
                (Fate::Repeat { skip }, None) => {
                    state.connections[id.index as usize].completed += u64::from(skip > 0);
                    (request.local, request.remote) = (request.local + skip as usize, request.remote + u64::from(skip));
                    (request.length, request.is_fenced) = (request.length - skip, false);
                    rest.push_back(request);
                }
                (_, exists) => {
                    let refusal =
                        exists.filter(|_| fate != Fate::Done).map(|exists| Refusal::new(request.segment, exists));
                    state.connections[id.index as usize].completed +=
                        u64::from(!matches!(request.operation, Operation::Fence));
                    state.finish(request, refusal);
                }
            }
        }
        Ok(rest)
    }

    /// Gives requests to the connections that their streams should use now. Until then the old one stays failed, which
    /// keeps those streams from issuing more.
    fn redirect(&mut self, id: ConnectionId, mut requests: VecDeque<Request>, trouble: Option<Trouble>) -> Result<()> {
        let (shared, lanes, old) = (self.shared.clone(), self.lanes.clone(), self.connection(id).path);
        let attempt = trouble.as_ref().map_or(0, |trouble| trouble.attempts as usize);
        // By peer: whether it has an atomic here, and then its path.
        let mut needs_home = HashMap::<u32, bool>::new();
        for request in &requests {
            let is_atomic = matches!(request.operation, Operation::Atomic(_)) && shared.atomicity != Atomicity::Global;
            *needs_home.entry(request.peer).or_default() |= is_atomic;
        }
        let stays = shared.works(old);
        let choose = |(&peer, &home)| {
            (peer, if stays { old } else { shared.choose_path(id.lane, peer as usize, home, attempt) })
        };
        let paths: HashMap<u32, Path> = needs_home.iter().map(choose).collect();
        for request in &mut requests {
            let (peer, path) = (request.peer as usize, paths[&request.peer]);
            shared.address(request, shared.far_end(peer, path));
            if path.rail != old.rail && matches!(request.held, Held::Registration(_)) {
                // SAFETY: the request has not completed, so its memory is still lent.
                let registered = unsafe { shared.register(request, path.rail.into()) };
                registered.map_err(|cause| shared.call_failed(path.rail.into(), Some(peer), cause))?;
            }
        }

        let (mut state, mut targets) = (lanes.at(id.lane).state.lock(), Vec::new());
        state.connections[id.index as usize].status = Status::Closed;
        for request in requests {
            let (peer, index) = (request.peer as usize, state.connection_on(paths[&request.peer]));
            if !request.is_stripe && state.stream(peer).connection != Some(index) {
                state.route(peer, paths[&request.peer]);
                state.stream(peer).needs_home = needs_home[&request.peer];
            }
            let connection = &mut state.connections[index];
            connection.push(request);
            if connection.status == Status::Closed {
                connection.status = Status::Opening;
            }
            targets.extend((!targets.contains(&index)).then_some(index));
        }
        if !stays {
            state.reroute_idle_streams();
        }
        targets.iter().try_for_each(|&index| state.flush(index))?;
        drop(state);
        targets.into_iter().for_each(|index| self.want(ConnectionId { index: index as u32, ..id }, trouble.clone()));
        Ok(())
    }
}
