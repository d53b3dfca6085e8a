//! Doing without a port that has failed, where there is another path, and using it again once it works.

use std::time::Duration;

use super::{Connector, Handshake};
use crate::base::clock::Moment;
use crate::base::error::Result;
use crate::conduits::ibv::engine::directory::{FailedEnd, Path};
use crate::conduits::ibv::engine::lane::connection::Status;
use crate::conduits::ibv::engine::lane::request::{Operation, Request};
use crate::conduits::ibv::engine::shared::ConnectionId;

/// The wait before a failed port is first tried again. It doubles, since each trial may wait a second for a route.
const FIRST_TRIAL: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct FailedPort {
    end: FailedEnd,
    /// One on which it has failed.
    path: Path,
    since: Moment,
    next_trial: Moment,
}

impl Connector {
    /// Makes streams avoid one end of a connection that has failed: this rank's if `is_ours`, and else the far one.
    pub(super) fn path_failed(&mut self, id: ConnectionId, is_ours: bool) {
        let (record, directory) = (&self.outgoing[&id], &self.shared.directory);
        let (path @ Path { rail, group, port, .. }, peer) = (record.path, record.path.responder as usize);
        let end = if is_ours { FailedEnd::Ours { rail } } else { FailedEnd::Theirs { group, port } };
        if directory.paths(id.lane, peer).len() == 1 || self.outages.iter().any(|outage| outage.end == end) {
            return;
        }
        let why = record
            .trouble
            .as_ref()
            .map_or("", |trouble| trouble.finding.as_ref().map_or(&trouble.cause, |error| error.summary()));
        let (ours, theirs) = (&self.shared.resources.rails[usize::from(rail)].rail.name, directory.port_name(path));
        let [us, them] = [directory.rank, peer].map(|rank| directory.name(rank));
        let warning =
            format!("going on without the rail from {ours} of {us} to {theirs} of {them}, until it works again: {why}");
        let now = Moment::now();
        self.outages.push(FailedPort { end, path, since: now, next_trial: now + FIRST_TRIAL });
        self.publish_outages();
        self.warn(warning);
    }

    /// A request has completed on a queue pair that was opened at `opened`.
    pub(super) fn path_works(&mut self, path: Path, opened: Moment) {
        let count = self.outages.len();
        self.outages.retain(|outage| !(outage.end.is_on(path) && outage.since <= opened));
        if self.outages.len() < count {
            self.publish_outages();
        }
    }

    fn publish_outages(&self) {
        *self.shared.failed_ends.write() = self.outages.iter().map(|outage| outage.end).collect();
        self.lanes.iter().for_each(|lane| lane.state.lock().reroute_idle_streams());
    }

    /// Sends a fence, on which nothing depends, over each failed port whose turn has come.
    pub(super) fn try_failed_ends(&mut self, now: Moment) -> Result<()> {
        let mut older = Vec::new();
        for outage in self.outages.iter_mut().filter(|outage| now >= outage.next_trial) {
            outage.next_trial = now + (now - outage.since).clamp(FIRST_TRIAL, LONGEST_WAIT);
            let mut state = self.lanes.at(0).state.lock();
            let index = state.connection_on(outage.path);
            if state.connections[index].status == Status::Closed && state.has_room_on(index) {
                state.issue(index, Request::new(Operation::Fence, outage.path.responder as usize), true)?;
            } else if state.connections[index].status == Status::Open {
                older.push(ConnectionId { lane: 0, index: index as u32 });
            }
        }
        // Only a queue pair that is newer than the failure shows that it is over, so the next trial needs a new one.
        older.into_iter().for_each(|id| self.retire(id));
        Ok(())
    }

    /// The job prints one warning. It goes to rank 0 through each host's first rank, which passes on only one.
    pub(super) fn warn(&mut self, warning: String) {
        if std::mem::replace(&mut self.has_warned, true) {
            return;
        }
        let rank = self.shared.directory.rank;
        match self.shared.directory.group_of(rank).ranks[0] as usize {
            _ if rank == 0 => self.diagnostics.warn(warning),
            first => self.tell(if first == rank { 0 } else { first }, Handshake::Warn(warning)),
        }
    }
}
