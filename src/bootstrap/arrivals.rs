//! Rank 0's record of who has arrived, from which it gives out positions in the control tree.
//!
//! Positions follow the order of arrival, so a rank's parent is always there already, and rank 0 keeps no socket but
//! its own children's.

use serde::{Deserialize, Serialize};

use super::door::Hello;
use super::identity::Identity;
use super::tree::Tree;
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::machine::host_name;

/// The answer to a rank that has entered.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Seat {
        position: usize,
        parent: Hello,
    },
    /// From a parent other than rank 0: the link is now part of the tree.
    Adopted,
    /// The job has failed, and rank 0 says why.
    Failed(Error),
    /// The job goes on without this caller.
    Refused(Error),
}

pub(super) struct Register {
    size: usize,
    /// By position. Like `positions`, it is empty once the job has formed.
    arrivals: Vec<Hello>,
    /// By rank.
    positions: Vec<Option<usize>>,
    /// How many ranks have called only to give up.
    quitters: usize,
}

impl Register {
    pub fn new(size: usize) -> Register {
        let mut positions = vec![None; size];
        positions[0] = Some(0);
        let root = Hello { rank: 0, size, host: host_name(), places: Vec::new() };
        Register { size, arrivals: vec![root], positions, quitters: 0 }
    }

    /// Frees the record of a job that has formed.
    pub fn close(&mut self) {
        (self.arrivals, self.positions) = Default::default();
    }

    pub fn is_closed(&self) -> bool {
        self.arrivals.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.arrivals.len() == self.positions.len()
    }

    /// A rank that gives up after it has been seated is counted already.
    pub fn count_quitter(&mut self, rank: usize) {
        self.quitters += usize::from(self.positions.get(rank) == Some(&None));
    }

    /// Whether a rank has yet to call, and so would not learn of a failure.
    pub fn has_untold(&self) -> bool {
        self.arrivals.len() + self.quitters < self.positions.len()
    }

    /// Gives a rank its position and its parent.
    pub fn seat(&mut self, hello: Hello) -> Result<(usize, Hello)> {
        let (Hello { rank, size, host, .. }, position) = (&hello, self.arrivals.len());
        let expected = self.size;
        if *size != expected || *rank >= expected {
            let summary = format!("FARSIDE_SIZE is {expected} on rank 0 but {size} on rank {rank} ({host})");
            return Err(Error::new(ErrorCode::BadSetting, summary));
        }
        if self.is_closed() || self.positions[*rank].is_some() {
            let holder =
                self.positions.get(*rank).copied().flatten().map_or("the running job", |at| &self.arrivals[at].host);
            let summary = format!("rank {rank} is claimed twice, by {holder} and by {host}");
            return Err(Error::new(ErrorCode::RankTaken, summary).fix("give each process its own FARSIDE_RANK"));
        }
        self.positions[*rank] = Some(position);
        self.arrivals.push(hello);
        Ok((position, self.arrivals[Tree::parent_position(position)].clone()))
    }

    pub fn missing(&self, identity: &Identity, wrong_keys: usize) -> Error {
        let ranks = name_ranks((0..self.positions.len()).filter(|&rank| self.positions[rank].is_none()));
        let summary = format!("{ranks} did not arrive at {} within {:?}", identity.root, identity.patience);
        let error = Error::new(ErrorCode::RankMissing, summary);
        match wrong_keys {
            0 if identity.has_ticket() => error.fix("look for a rank that died, or a firewall that blocks TCP"),
            0 => error.fix("check that every rank was started with this FARSIDE_ROOT, or raise FARSIDE_JOIN_TIMEOUT"),
            _ => error
                .evidence(format!("callers turned away for a wrong job key: {wrong_keys}"))
                .fix("give every rank the same FARSIDE_JOB_KEY"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_is_seated_and_then_gives_up_is_not_taken_for_another() {
        let mut register = Register::new(3);
        register.seat(Hello { rank: 1, size: 3, host: host_name(), places: Vec::new() }).unwrap();
        register.count_quitter(1);
        assert!(register.has_untold());
        register.count_quitter(2);
        assert!(!register.has_untold());
    }
}
