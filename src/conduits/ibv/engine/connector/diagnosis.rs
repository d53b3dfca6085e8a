//! When to give up on a connection, and the error that says why.

use std::collections::VecDeque;

use super::Connector;
use super::origin::Stage;
use super::recovery::Trouble;
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::conduits::ibv::engine::directory::Path;
use crate::conduits::ibv::engine::lane::connection::FailedRequest;
use crate::conduits::ibv::engine::lane::request::{Operation, Request};
use crate::conduits::ibv::engine::shared::ConnectionId;
use crate::conduits::ibv::rail::PortAddress;

/// Why a connection cannot be resumed.
pub enum Unrecoverable {
    /// A key was wrong, for memory that cannot be withdrawn.
    Protection(FailedRequest),
    AnswerLost,
    Unknown,
}

impl Connector {
    /// A little early, so that the error that names a port comes before the control tree's, which may use the same link.
    pub(super) fn is_overdue(&self, trouble: &Trouble, now: Moment) -> bool {
        self.patience.is_some_and(|patience| now - trouble.since > patience.mul_f32(0.9))
    }

    /// A connection that is being repaired must not wait for ever for the control tree.
    pub(super) fn require_answer(&mut self, id: ConnectionId, now: Moment) -> Result<()> {
        let record = &self.outgoing[&id];
        let Some(trouble) = record.trouble.as_ref().filter(|trouble| self.is_overdue(trouble, now)) else {
            return Ok(());
        };
        let (rail, peer) = (usize::from(record.path.rail), record.path.responder as usize);
        if self.connection(id).requests.iter().all(|request| matches!(request.operation, Operation::Fence)) {
            return Ok(());
        }
        if self.shared.directory.paths(id.lane, peer).iter().all(|path| path.rail == record.path.rail) {
            self.shared.check_rail(rail, Some(peer)).map_err(|error| self.conclude(error, trouble))?;
        }
        match record.stage {
            Stage::Closing { since, .. } if !trouble.is_only_slow && Some(now - since) > self.patience => {
                let [us, them] = [self.shared.directory.rank, peer].map(|rank| self.shared.directory.name(rank));
                let error =
                    Error::new(ErrorCode::PeerLost, format!("{them} answers {us} neither over RDMA nor over TCP"));
                let error = error.evidence(&trouble.cause).fix("check that the hosts are up, and on the network");
                if let Stage::Closing { since, .. } = &mut self.record(id).stage {
                    *since = now;
                }
                self.control.report_silence(peer, error)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn give_up(
        &self,
        path: Path,
        there: Option<&PortAddress>,
        trouble: &Trouble,
        rest: &VecDeque<Request>,
    ) -> Error {
        let mut error = trouble.finding.clone().unwrap_or_else(|| {
            let error = self.silence(path.rail.into(), path.responder as usize, there, &trouble.cause);
            let is_long = rest.front().is_some_and(|request| request.length > 256);
            if is_long { error.fix("if a switch's MTU has been lowered, set FARSIDE_IBV_MTU") } else { error }
        });
        if self.shared.resources.rails.len() > 1
            && rest.iter().any(|request| matches!(request.operation, Operation::Atomic(_)))
        {
            error = error.fix("NIC atomics cannot move to another port; FARSIDE_IBV_ATOMICS=off avoids them");
        }
        self.conclude(error, trouble)
    }

    fn conclude(&self, error: Error, trouble: &Trouble) -> Error {
        let (seconds, attempts) = (trouble.since.elapsed().as_secs_f32(), trouble.attempts);
        let error = error.evidence(format!("no progress for {seconds:.1} s, in {attempts} attempts"));
        error.fix("to outlast a longer outage, raise FARSIDE_LINK_TIMEOUT")
    }

    /// The error for a peer that does not answer over RDMA, though both ports are up.
    pub(super) fn silence(&self, rail: usize, peer: usize, there: Option<&PortAddress>, cause: &str) -> Error {
        let [us, them] = [self.shared.directory.rank, peer].map(|rank| self.shared.directory.name(rank));
        let rail = &self.shared.resources.rails[rail].rail;
        rail.unreachable(format!("{us} gets no answer over RDMA from {them}"), [&us, &them], there, cause)
    }

    pub(super) fn describe_failure(&self, id: ConnectionId, failure: FailedRequest) -> String {
        let library = &self.shared.resources.rails[usize::from(self.outgoing[&id].path.rail)].rail.device.library;
        format!(
            "a work request ended with {}, vendor error {:#x}",
            library.describe_status(failure.status),
            failure.vendor_error
        )
    }

    pub(super) fn explain(&self, id: ConnectionId, why: Unrecoverable) -> Error {
        let record = &self.outgoing[&id];
        let (rail, peer) = (usize::from(record.path.rail), record.path.responder as usize);
        let (what, finding, fix) = match why {
            Unrecoverable::Protection(failure) => {
                return self.shared.broken(
                    rail,
                    Some(peer),
                    "a work request was refused",
                    self.describe_failure(id, failure),
                );
            }
            Unrecoverable::AnswerLost => (
                "the answer to a NIC atomic was lost",
                "the atomic has been performed, so it cannot be sent again",
                "set FARSIDE_IBV_ATOMICS=off: atomics then travel as messages, which outlast a failed connection",
            ),
            Unrecoverable::Unknown => (
                "nobody knows whether a request was performed",
                "the responder's device does not report how many packets it has taken",
                "raise FARSIDE_IBV_TIMEOUT, so that the device's own retries outlast the outage",
            ),
        };
        let [us, them] = [self.shared.directory.rank, peer].map(|rank| self.shared.directory.name(rank));
        let error = Error::new(ErrorCode::IbvFailed, format!("the connection from {us} to {them} failed, and {what}"));
        let causes = record.trouble.iter().flat_map(|trouble| {
            [Some(trouble.cause.as_str()), trouble.finding.as_ref().map(Error::summary)].into_iter().flatten()
        });
        causes.fold(error, Error::evidence).evidence(finding).fix(fix)
    }
}
