//! Polls completions and events, sends what was held back, and turns the first fault into the job's error.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::State;
use super::send_queue::Ticket;
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::conduits::conduit::Polled;
use crate::conduits::ibv::survey::Fault;
use crate::conduits::ibv::verbs::{Event, Failure, Outcome, abi};

const COMPLETION_BATCH: usize = 32;

/// Events take a system call to read, so a program that never sleeps looks once in this many polls.
const POLLS_PER_EVENT_CHECK: u32 = 1024;

impl State {
    pub(super) fn poll(&mut self) -> Result<Polled> {
        if !self.is_running()? {
            return Ok(Polled::Idle);
        }
        let mut progress = std::mem::take(&mut self.news);
        let mut room = [MaybeUninit::uninit(); COMPLETION_BATCH];
        for index in 0..self.completions.len() {
            let completions =
                self.completions[index].0.poll(&mut room).map_err(|cause| self.call_failed(None, cause))?;
            progress |= !completions.is_empty();
            completions.iter().try_for_each(|completion| self.complete(completion))?;
        }
        if !self.pending.is_empty() {
            self.push()?;
        }
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_EVENT_CHECK) {
            self.check_events()?;
        }
        Ok(if progress { Polled::Progress } else { Polled::Idle })
    }

    #[inline]
    fn is_running(&self) -> Result<bool> {
        match &self.failure {
            Some(error) if !self.halted => Err(error.clone()),
            _ => Ok(!self.halted),
        }
    }

    #[inline]
    fn complete(&mut self, completion: &abi::Wc) -> Result<()> {
        if completion.status != abi::IBV_WC_SUCCESS {
            return Err(self.request_failed(completion));
        }
        if completion.wr_id & Ticket::RECEIVE != 0 {
            let Some(peer) = self.peer_of(completion.qp_num) else { return Ok(()) };
            return self.received(peer, completion).map_err(|failure| self.call_failed(Some(peer), failure));
        }
        let ticket = Ticket(completion.wr_id);
        if let Some(connection) = &mut self.connections[ticket.peer()] {
            connection.queue.retire(ticket, &mut self.resources.bounce);
            // Release: whoever sees a get complete sees its data.
            self.published.streams[ticket.peer()][1].store(connection.queue.transfers_retired, Ordering::Release);
        }
        Ok(())
    }

    fn peer_of(&self, queue_pair: u32) -> Option<usize> {
        self.numbers.binary_search_by_key(&queue_pair, |&(number, _)| number).ok().map(|index| self.numbers[index].1)
    }

    /// Follows a request's issue. `waits` says that it has joined a batch.
    #[inline(always)]
    pub(super) fn issued(&mut self, peer: usize, outcome: Outcome<()>, waits: bool) -> Result<()> {
        if waits {
            self.mark_pending(peer);
        }
        outcome.map_err(|failure| self.call_failed(Some(peer), failure))
    }

    #[inline]
    pub(super) fn mark_pending(&mut self, peer: usize) {
        if let Some(connection) = self.connections[peer].as_mut().filter(|connection| !connection.is_pending) {
            connection.is_pending = true;
            self.pending.push(peer);
            self.published.needs_push.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn push(&mut self) -> Result<()> {
        self.is_running()?;
        // A notice that stays behind waits for a completion or the peer's word, and so for a poll.
        self.published.needs_push.store(false, Ordering::Relaxed);
        for index in (0..self.pending.len()).rev() {
            let peer = self.pending[index];
            match self.send_pending(peer) {
                Ok(true) => {}
                Ok(false) => drop(self.pending.swap_remove(index)),
                Err(failure) => return Err(self.call_failed(Some(peer), failure)),
            }
        }
        Ok(())
    }

    /// Whether there is anything to sleep on.
    pub(super) fn arm(&mut self) -> Result<bool> {
        if !self.is_running()? {
            return Ok(false);
        }
        self.check_events()?;
        let armed = self
            .resources
            .channel
            .clear()
            .and_then(|()| self.completions.iter().try_for_each(|(queue, _)| queue.arm()));
        armed.map(|()| true).map_err(|failure| self.call_failed(None, failure))
    }

    /// A port that goes down gets as long to come back as a request's retries take, whether or not one is in flight.
    fn check_events(&mut self) -> Result<()> {
        let (device, port) = (self.resources.link.port.device.clone(), u32::from(self.resources.link.port.number));
        while let Some(Event { kind, subject }) = device.next_event().map_err(|cause| self.call_failed(None, cause))? {
            let peer = match kind {
                abi::IBV_EVENT_QP_FATAL | abi::IBV_EVENT_QP_REQ_ERR | abi::IBV_EVENT_QP_ACCESS_ERR => {
                    self.peer_of(subject)
                }
                abi::IBV_EVENT_DEVICE_FATAL | abi::IBV_EVENT_CQ_ERR | abi::IBV_EVENT_SRQ_ERR => None,
                abi::IBV_EVENT_PORT_ERR if subject == port && self.peers.remote > 0 => {
                    self.port_deadline = Some(Instant::now() + self.resources.link.patience());
                    continue;
                }
                _ => continue,
            };
            let cause = device.library.describe_event(kind);
            return Err(self.broken(peer, &cause, format!("the device reported: {cause}")));
        }
        let overdue = self.port_deadline.take_if(|deadline| *deadline <= Instant::now());
        match overdue.and_then(|_| self.resources.link.own_fault(&self.during(None))) {
            Some(error) => Err(self.fail(error)),
            None => Ok(()),
        }
    }

    /// Keeps the first error, since all later ones follow from it, and returns it.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) -> Error {
        self.failure.get_or_insert(error).clone()
    }

    #[cold]
    pub(super) fn call_failed(&mut self, peer: Option<usize>, failure: Failure) -> Error {
        self.broken(peer, &format!("{} failed", failure.call), failure.to_string())
    }

    #[cold]
    fn request_failed(&mut self, completion: &abi::Wc) -> Error {
        // A flush is a consequence, and an event may have its cause.
        if completion.status == abi::IBV_WC_WR_FLUSH_ERR
            && let Err(error) = self.check_events()
        {
            return error;
        }
        let status = self.resources.link.port.device.library.describe_status(completion.status);
        let detail = format!("a work request ended with {status}, vendor error {:#x}", completion.vendor_err);
        match self.peer_of(completion.qp_num) {
            Some(peer) if completion.status == abi::IBV_WC_RETRY_EXC_ERR => self.unreachable(peer, &detail),
            peer => self.broken(peer, &status, detail),
        }
    }

    #[cold]
    pub(super) fn unreachable(&mut self, peer: usize, cause: &str) -> Error {
        let (link, names) = (&self.resources.link, [self.peers.name(self.rank), self.peers.name(peer)]);
        let there = self.connections[peer].as_ref().and_then(|connection| connection.there.as_ref());
        let error = link.own_fault(&self.during(Some(peer))).map(|error| error.evidence(cause)).unwrap_or_else(|| {
            let summary = format!("{} gets no answer over RDMA from {}", names[0], names[1]);
            link.unreachable(summary, [&names[0], &names[1]], there.unwrap_or(&link.address), cause)
                .fix("if traffic had passed before, run `farside doctor` on the second host: its port may be down")
        });
        self.fail(error)
    }

    #[cold]
    fn broken(&mut self, peer: Option<usize>, cause: &str, detail: String) -> Error {
        let (link, during) = (&self.resources.link, self.during(peer));
        let error = link.own_fault(&during).map(|error| error.evidence(&detail)).unwrap_or_else(|| {
            let fix = "look for the driver's messages in `dmesg` on both hosts, and run `farside doctor` there";
            Fault::new(ErrorCode::IbvFailed, detail, fix).into_error(format!("{cause} {during}"), &link.address.name)
        });
        self.fail(error)
    }

    /// Ends a summary with the peer concerned, or else with all that are connected.
    fn during(&self, peer: Option<usize>) -> String {
        let mut peers: Vec<usize> =
            peer.map_or_else(|| self.connected().map(|(peer, _)| peer).collect(), |peer| vec![peer]);
        peers.sort_unstable();
        match peers[..] {
            [] => "while no peer was connected".into(),
            [peer] => format!("on the connection to {}", self.peers.name(peer)),
            _ => format!("on the connections to {}", name_ranks(peers)),
        }
    }
}
