//! How the tree learns that it is whole. Each rank's location is passed up, and once rank 0 has them all, the job's
//! layout comes down.
//!
//! A leader holds arrivals back and passes them on together, so that rank 0 does not hear from each rank.

use std::time::Duration;

use super::{Frame, Tree};
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::bootstrap::directory::{Directory, Location};
use crate::bootstrap::key::Nonce;
use crate::bootstrap::table::Table;

/// Between two reports, a leader waits for this fraction of the time since it joined, within these bounds. So reports
/// are few however many ranks arrive, and the last of them is late by no more than that fraction.
const HOLD_DIVISOR: u32 = 16;
const SHORTEST_HOLD: Duration = Duration::from_millis(1);
const LONGEST_HOLD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Forming {
    /// Those that have not been passed up. On rank 0, that is all of them.
    held: Vec<Location>,
    /// The ranks of this subtree that have arrived.
    count: usize,
    joined: Option<Moment>,
    next_report: Option<Moment>,
    roll_call: Option<RollCall>,
    /// Whether every rank of this subtree has answered a roll call.
    is_called: bool,
}

/// A rank that is stopped holds back the arrivals below it. So before rank 0 calls any rank missing, each rank makes
/// sure that its children answer.
struct RollCall {
    patience: Duration,
    deadline: Option<Moment>,
    awaited: Vec<usize>,
}

impl Tree {
    pub fn has_formed(&self) -> bool {
        self.layout.is_some()
    }

    /// On rank 0: whether every other rank has arrived.
    pub fn is_whole(&self) -> bool {
        self.has_formed() || (self.rank == 0 && self.forming.count + 1 == self.size)
    }

    /// On rank 0.
    pub fn has_arrived(&self, rank: usize) -> bool {
        rank == 0 || self.child_toward(rank).is_some()
    }

    /// On rank 0: whether the roll call is over, so that any rank that has not arrived is really missing.
    pub fn is_called(&self) -> bool {
        self.forming.is_called
    }

    /// On rank 0: an error if another process has arrived as `rank`.
    pub fn require_free(&self, rank: usize, host: &str) -> Result<()> {
        if !self.has_arrived(rank) {
            return Ok(());
        }
        let holder = match self.forming.held.iter().find(|location| location.rank == rank) {
            _ if self.has_formed() => "the running job".into(),
            holder => holder.map_or_else(crate::base::machine::host_name, |location| location.host.clone()),
        };
        let summary = format!("rank {rank} is claimed twice, by {holder} and by {host}");
        Err(Error::new(ErrorCode::RankTaken, summary).fix("give each process its own FARSIDE_RANK"))
    }

    /// On rank 0, once the tree [is whole](Tree::is_whole): sends the layout down.
    pub fn form(&mut self, own: Location, salt: Nonce) {
        let mut all = std::mem::take(&mut self.forming.held);
        all.push(own);
        all.sort_unstable_by_key(|location| location.rank);
        self.distribute(Directory::lay_out(&all, salt), None);
    }

    /// Does what is due at `now` while the job forms, and says when to call it again.
    pub fn advance(&mut self, now: Moment) -> Option<Moment> {
        let forming = &mut self.forming;
        let since_joining = now - *forming.joined.get_or_insert(now);
        let may_wait = self.is_leader && forming.count + 1 < self.size && self.failure.is_none();
        let mut due = forming.next_report.filter(|&at| may_wait && now < at && !forming.held.is_empty());
        if due.is_none() && !forming.held.is_empty() {
            forming.next_report = Some(now + (since_joining / HOLD_DIVISOR).clamp(SHORTEST_HOLD, LONGEST_HOLD));
            self.report_arrivals();
        }
        if let Some(RollCall { patience, deadline, awaited }) = &mut self.forming.roll_call {
            let (deadline, rank) = (*deadline.get_or_insert(now + *patience), awaited[0]);
            due = Some(due.map_or(deadline, |due| due.min(deadline)));
            if deadline <= now {
                self.handle(self.rank, Frame::Failed(silent_rank(rank)));
            }
        }
        due
    }

    pub(super) fn take_arrivals(&mut self, from: usize, locations: Vec<Location>) {
        let child = self.children.iter().rposition(|&child| child == from).map(|index| index as u8);
        for location in locations {
            if let Some(Err(error)) = (self.rank == 0).then(|| self.require_free(location.rank, &location.host)) {
                self.handle(self.rank, Frame::Failed(error));
                continue;
            }
            if child.is_some() {
                self.routes.resize(self.size, None);
                self.routes[location.rank] = child;
            }
            self.forming.count += 1;
            self.forming.held.push(location);
        }
        // A second claim to some rank can come this late, and must reach rank 0.
        if self.has_formed() || self.failure.is_some() {
            self.report_arrivals();
        }
    }

    pub(super) fn report_arrivals(&mut self) {
        if let Some(parent) = self.parent.filter(|_| !self.forming.held.is_empty()) {
            self.transmits.push_back((parent, Frame::Arrived(std::mem::take(&mut self.forming.held))));
        }
    }

    /// Each level has less patience than the one above, so the silent rank is named by its own parent.
    pub(super) fn call_roll(&mut self, patience: Duration) {
        self.transmits.extend(self.children.iter().map(|&child| (child, Frame::RollCall(patience * 3 / 4))));
        self.forming.roll_call = Some(RollCall { patience, deadline: None, awaited: self.children.clone() });
        self.take_presence(None);
    }

    pub(super) fn take_presence(&mut self, child: Option<usize>) {
        let Some(call) = &mut self.forming.roll_call else { return };
        call.awaited.retain(|&awaited| Some(awaited) != child);
        if call.awaited.is_empty() {
            (self.forming.roll_call, self.forming.is_called) = (None, true);
            self.report_arrivals();
            self.transmits.extend(self.parent.map(|parent| (parent, Frame::Present)));
        }
    }

    pub(super) fn finish_forming(&mut self, layout: Vec<Table>) {
        self.report_arrivals();
        (self.forming, self.layout) = (Forming::default(), Some(layout));
    }
}

pub(in crate::bootstrap) fn silent_rank(rank: usize) -> Error {
    Error::new(ErrorCode::RankMissing, format!("rank {rank} joined the job and then did not answer"))
        .fix("look for a rank that is stopped, or raise FARSIDE_JOIN_TIMEOUT")
}
