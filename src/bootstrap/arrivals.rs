//! Rank 0's record of who has arrived, from which it gives out positions in the control tree.
//!
//! Positions follow the order of arrival, so a rank's parent is always there already, and rank 0 keeps no socket but
//! its own children's.

use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::listener::Hello;
use super::tree::Tree;
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::machine::host_name;

/// The answer to a rank that has entered.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Placement {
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

pub(super) struct Arrivals {
    size: usize,
    /// By position. Like `positions`, it is empty once the job has formed.
    hellos: Vec<Hello>,
    /// By rank.
    positions: Vec<Option<usize>>,
    /// How many ranks have called only to give up.
    withdrawn: usize,
}

impl Arrivals {
    pub fn new(size: usize) -> Arrivals {
        let mut positions = vec![None; size];
        positions[0] = Some(0);
        let root = Hello { rank: 0, size, host: host_name(), places: Vec::new() };
        Arrivals { size, hellos: vec![root], positions, withdrawn: 0 }
    }

    /// Frees the record of a job that has formed.
    pub fn close(&mut self) {
        (self.hellos, self.positions) = Default::default();
    }

    pub fn is_closed(&self) -> bool {
        self.hellos.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.hellos.len() == self.positions.len()
    }

    /// A rank that gives up after it has been placed is counted already.
    pub fn count_withdrawal(&mut self, rank: usize) {
        self.withdrawn += usize::from(self.positions.get(rank) == Some(&None));
    }

    /// Whether a rank has yet to call, and so would not learn of a failure.
    pub fn has_untold(&self) -> bool {
        self.hellos.len() + self.withdrawn < self.positions.len()
    }

    /// Gives a rank its position and its parent.
    pub fn place(&mut self, hello: Hello) -> Result<(usize, Hello)> {
        let (Hello { rank, size, host, .. }, position) = (&hello, self.hellos.len());
        let expected = self.size;
        if *size != expected || *rank >= expected {
            let summary = format!("FARSIDE_SIZE is {expected} on rank 0 but {size} on rank {rank} ({host})");
            return Err(Error::new(ErrorCode::BadSetting, summary));
        }
        if self.is_closed() || self.positions[*rank].is_some() {
            let holder =
                self.positions.get(*rank).copied().flatten().map_or("the running job", |at| &self.hellos[at].host);
            let summary = format!("rank {rank} is claimed twice, by {holder} and by {host}");
            return Err(Error::new(ErrorCode::RankTaken, summary).fix("give each process its own FARSIDE_RANK"));
        }
        self.positions[*rank] = Some(position);
        self.hellos.push(hello);
        Ok((position, self.hellos[Tree::parent_position(position)].clone()))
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
    fn a_rank_that_is_placed_and_then_gives_up_is_not_taken_for_another() {
        let mut arrivals = Arrivals::new(3);
        arrivals.place(Hello { rank: 1, size: 3, host: host_name(), places: Vec::new() }).unwrap();
        arrivals.count_withdrawal(1);
        assert!(arrivals.has_untold());
        arrivals.count_withdrawal(2);
        assert!(!arrivals.has_untold());
    }
}
