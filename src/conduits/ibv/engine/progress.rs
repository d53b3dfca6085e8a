//! Polls completions and events, sends what was held back, and turns the first fault into the job's error.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::State;
use super::connection::Handshake;
use super::send_queue::Ticket;
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::bootstrap::{Network, Outage};
use crate::conduits::conduit::Polled;
use crate::conduits::ibv::survey::Fault;
use crate::conduits::ibv::verbs::{Event, Failure, Outcome, abi};

const COMPLETION_BATCH: usize = 32;

/// Events take a system call to read, so a program that never sleeps looks once in this many polls.
const POLLS_PER_EVENT_CHECK: u32 = 1024;

/// How long a peer has to say that it lives. One whose process has died is reported by the control tree long before.
const INQUIRY_PATIENCE: Duration = Duration::from_secs(3);

/// A process that dies takes its queue pairs and registrations with it, and the device may say so before the control
/// tree does. So the error of a request that fails at the far end stands only once that peer has proved to be alive.
pub struct Inquiry {
    pub peer: usize,
    error: Error,
    cause: String,
    deadline: Moment,
}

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
            return self.request_failed(completion);
        }
        if completion.wr_id & Ticket::RECEIVE != 0 {
            let Some(peer) = self.peer_of(completion.qp_num) else { return Ok(()) };
            return self.received(peer, completion).map_err(|failure| self.call_failed(Some(peer), failure));
        }
        let ticket = Ticket(completion.wr_id);
        if let Some(connection) = &mut self.connections[ticket.peer()] {
            connection.queue.retire(ticket, &mut self.resources.bounce);
            // Release: whoever sees a get complete sees its data.
            self.published.streams[ticket.peer()]
                .completed
                .store(connection.queue.transfers_retired, Ordering::Release);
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
                    let peer = self.peer_of(subject);
                    if self.inquiry.as_ref().is_some_and(|inquiry| peer == Some(inquiry.peer)) {
                        continue;
                    }
                    peer
                }
                abi::IBV_EVENT_DEVICE_FATAL | abi::IBV_EVENT_CQ_ERR | abi::IBV_EVENT_SRQ_ERR => None,
                abi::IBV_EVENT_PORT_ERR if subject == port && self.peers.remote > 0 => {
                    self.port_deadline = Some(Moment::now() + self.resources.link.patience());
                    continue;
                }
                _ => continue,
            };
            let cause = device.library.describe_event(kind);
            return Err(self.broken(peer, &cause, format!("the device reported: {cause}")));
        }
        if let Some(inquiry) = self.inquiry.as_mut().filter(|inquiry| inquiry.deadline.has_passed()) {
            // The inquiry stays open until the control tree has failed the job.
            inquiry.deadline = Moment::now() + INQUIRY_PATIENCE;
            let (peer, us, them) = (inquiry.peer, self.peers.name(self.rank), self.peers.name(inquiry.peer));
            let error = Error::new(ErrorCode::PeerLost, format!("{them} answers {us} neither over RDMA nor over TCP"));
            let error = error.evidence(&inquiry.cause).fix("check that the hosts are up, and on the network");
            let outage = Outage { peer, network: Network::Control, addresses: [None; 2], error };
            self.control.report_outage(outage).map_err(|error| self.fail(error))?;
        }
        let overdue = self.port_deadline.take_if(|deadline| deadline.has_passed());
        match overdue.and_then(|_| self.resources.link.own_fault(&self.during(None))) {
            Some(error) => Err(self.fail(error)),
            None => Ok(()),
        }
    }

    /// When `check_events` next has something to do unasked.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let first =
            self.port_deadline.into_iter().chain(self.inquiry.as_ref().map(|inquiry| inquiry.deadline)).min()?;
        Some(Instant::now() + first.rest().unwrap_or_default())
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
    fn request_failed(&mut self, completion: &abi::Wc) -> Result<()> {
        let peer = self.peer_of(completion.qp_num);
        if let Some(connection) = peer.and_then(|peer| self.connections[peer].as_mut()) {
            connection.queue.close();
        }
        // The job ends with the inquiry, whichever way that goes.
        if self.inquiry.is_some() {
            return Ok(());
        }
        // A flush is a consequence, and an event may have its cause.
        if completion.status == abi::IBV_WC_WR_FLUSH_ERR {
            self.check_events()?;
        }
        let status = self.resources.link.port.device.library.describe_status(completion.status);
        let cause = format!("a work request ended with {status}, vendor error {:#x}", completion.vendor_err);
        if let Some(error) = self.own_fault(peer, &cause) {
            return Err(self.fail(error));
        }
        let (peer, error) = match (peer, completion.status) {
            (Some(peer), abi::IBV_WC_RETRY_EXC_ERR) => (peer, self.silence(peer, &cause)),
            (Some(peer), abi::IBV_WC_REM_INV_REQ_ERR | abi::IBV_WC_REM_ACCESS_ERR | abi::IBV_WC_REM_OP_ERR) => {
                (peer, self.breakage(Some(peer), &status, cause.clone()))
            }
            _ => return Err(self.fail(self.breakage(peer, &status, cause))),
        };
        self.inquiry = Some(Inquiry { peer, error, cause, deadline: Moment::now() + INQUIRY_PATIENCE });
        self.tell(peer, Handshake::Inquire)
    }

    /// The peer lives, so the fault is the network's.
    pub(super) fn close_inquiry(&mut self) -> Result<()> {
        self.inquiry.take().map_or(Ok(()), |inquiry| Err(self.fail(inquiry.error)))
    }

    #[cold]
    pub(super) fn unreachable(&mut self, peer: usize, cause: &str) -> Error {
        self.fail(self.own_fault(Some(peer), cause).unwrap_or_else(|| self.silence(peer, cause)))
    }

    #[cold]
    fn broken(&mut self, peer: Option<usize>, cause: &str, detail: String) -> Error {
        self.fail(self.own_fault(peer, &detail).unwrap_or_else(|| self.breakage(peer, cause, detail)))
    }

    fn own_fault(&self, peer: Option<usize>, detail: &str) -> Option<Error> {
        self.resources.link.own_fault(&self.during(peer)).map(|error| error.evidence(detail))
    }

    fn silence(&self, peer: usize, cause: &str) -> Error {
        let (link, names) = (&self.resources.link, [self.peers.name(self.rank), self.peers.name(peer)]);
        let there = self.connections[peer].as_ref().and_then(|connection| connection.there.as_ref());
        let summary = format!("{} gets no answer over RDMA from {}", names[0], names[1]);
        link.unreachable(summary, [&names[0], &names[1]], there.unwrap_or(&link.address), cause)
            .fix("if traffic had passed before, run `farside doctor` on the second host: its port may be down")
    }

    fn breakage(&self, peer: Option<usize>, cause: &str, detail: String) -> Error {
        let fix = "look for the driver's messages in `dmesg` on both hosts, and run `farside doctor` there";
        let summary = format!("{cause} {}", self.during(peer));
        Fault::new(ErrorCode::IbvFailed, detail, fix).into_error(summary, &self.resources.link.address.name)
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
