//! Giving out places in the control tree: rank 0 does so for the hosts' leaders, and each leader for its host's ranks.
//!
//! Places follow the order of arrival, so a rank's parent is always there already, and nobody keeps a socket but those
//! to its own parent and children.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::listener::Hello;
use crate::base::error::Error;

/// The children that one placer gives a rank.
const FAN_OUT: usize = 16;

/// The answer to a rank that has asked to join.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Placed(Position),
    /// The link is now part of the tree, or a shortcut.
    Adopted,
    /// The job has failed, and rank 0 says why.
    Failed(Error),
    /// The job goes on without this caller.
    Refused(Error),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Position {
    /// Counts the ranks that this placer has placed, from 1.
    pub number: usize,
    /// The distance from rank 0.
    pub depth: usize,
    pub parent: Hello,
    /// Whether the parent is the placer, which has made the caller's link part of the tree.
    pub is_adopted: bool,
    /// From a leader: the address by which its host has reached rank 0.
    pub ip: Option<IpAddr>,
}

pub(super) struct Placer {
    /// By number, each with its depth. The first is the placer's own.
    placed: Vec<(Hello, usize)>,
    ip: Option<IpAddr>,
}

impl Placer {
    pub fn new(own: Hello, depth: usize, ip: Option<IpAddr>) -> Placer {
        Placer { placed: vec![(own, depth)], ip }
    }

    /// Fills the places breadth first. But the leader of rank 0's host is a child of rank 0 however late it comes, or
    /// that host would take in each table twice: in parts on the way up, and whole on the way down.
    pub fn place(&mut self, hello: Hello) -> Position {
        let (number, own) = (self.placed.len(), &self.placed[0].0);
        let is_beside = |other: &Hello| other.host == own.host;
        let is_first_beside = is_beside(&hello) && !self.placed[1..].iter().any(|(other, _)| is_beside(other));
        let above = if is_first_beside { 0 } else { (number - 1) / FAN_OUT };
        let (parent, depth) = self.placed[above].clone();
        self.placed.push((hello, depth + 1));
        Position { number, depth: depth + 1, parent, is_adopted: above == 0, ip: self.ip }
    }
}

/// Whether a job has too many ranks for all to be children of rank 0. Otherwise it needs no leaders, and a rank that is
/// stopped then stands between no two others, unless it is rank 0.
pub(super) fn needs_leaders(size: usize) -> bool {
    size > FAN_OUT + 1
}
