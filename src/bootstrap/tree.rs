//! The control tree's protocol, without I/O: all-gather, messages between ranks, and news of the job's end.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::parts::Parts;
use crate::base::error::Error;

/// The most children of one node.
pub(super) const FAN_OUT: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Frame {
    /// Upwards: each rank's part, from a whole subtree.
    Gather(Vec<(usize, Vec<u8>)>),
    /// Downwards: every part, by rank.
    Gathered(Parts),
    Routed {
        from: usize,
        to: usize,
        bytes: Vec<u8>,
    },
    Failed(Error),
    Abort {
        code: i32,
    },
    /// Upwards: one rank's statistics and trace.
    Record(Box<[u8]>),
    /// Upwards: a rank wants the job to exit. The root takes the first.
    Propose(Exit),
    Exit(Exit),
    /// A rank needs longer than the grace period, and is entitled to it.
    AskForTime,
    /// Upwards: a whole subtree is ready to exit. These of its ranks had to be cut short.
    Ready(Vec<usize>),
    /// Every rank is.
    Release,
    /// This rank has dropped its job, and its process goes on.
    Dropped(usize),
}

/// The code that a rank exited with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Exit {
    pub rank: usize,
    pub code: i32,
}

/// One rank's node. Neighbours are named by their ranks.
#[derive(Default)]
pub(super) struct Tree {
    pub rank: usize,
    parent: Option<usize>,
    children: Vec<usize>,
    /// How many children it has once all have joined.
    family: usize,
    /// By rank, the index of the child that leads there, as learnt from gathers. It stays empty on a leaf.
    routes: Vec<Option<u8>>,
    parts: Vec<(usize, Vec<u8>)>,
    /// The children, and this rank itself, whose parts are in.
    heard: Vec<usize>,
    /// Frames to send, each with its neighbour.
    pub transmits: VecDeque<(usize, Frame)>,
    /// The outcome of the gather, until it is taken.
    pub gathered: Option<Parts>,
    /// Messages for this rank, each with its source.
    pub messages: VecDeque<(usize, Vec<u8>)>,
    /// The first failure heard of.
    pub failure: Option<Error>,
    /// The first abort heard of.
    pub abort: Option<i32>,
    /// The exit that ends the job.
    pub exit: Option<Exit>,
    pub is_asked_for_time: bool,
    /// Ranks that were cut short, until they are passed upwards.
    pub cut_short: Vec<usize>,
    /// The first rank heard to have dropped its job.
    pub dropped: Option<usize>,
    /// The children, and this rank itself, that are ready to exit or have gone.
    ready: Vec<usize>,
    pub is_released: bool,
    /// At the root.
    pub records: Vec<Vec<u8>>,
}

impl Tree {
    /// Positions number the nodes breadth first, from 0 at the root.
    pub fn new(rank: usize, size: usize, position: usize, parent: Option<usize>) -> Tree {
        let family = size.saturating_sub(position * FAN_OUT + 1).min(FAN_OUT);
        Tree { rank, parent, family, routes: vec![None; if family > 0 { size } else { 0 }], ..Tree::default() }
    }

    pub fn parent_position(position: usize) -> usize {
        (position - 1) / FAN_OUT
    }

    pub fn awaits_children(&self) -> bool {
        self.children.len() < self.family
    }

    /// The neighbour that a gather waits for here, and whether that is a child.
    pub fn awaited(&self) -> Option<(usize, bool)> {
        let child = self.children.iter().find(|child| !self.heard.is_empty() && !self.heard.contains(child));
        child.map(|&child| (child, true)).or(self.parent.map(|parent| (parent, false)))
    }

    pub fn adopt(&mut self, child: usize) {
        self.children.push(child);
        self.transmits.extend(self.failure.clone().map(|failure| (child, Frame::Failed(failure))));
    }

    /// Takes a frame from a neighbour, or from this rank itself.
    pub fn handle(&mut self, from: usize, frame: Frame) {
        match frame {
            Frame::Gather(parts) => self.collect(from, parts),
            Frame::Gathered(ref parts) => {
                self.gathered = Some(parts.clone());
                self.flood(from, frame);
            }
            Frame::Routed { from, to, bytes } if to == self.rank => self.messages.push_back((from, bytes)),
            Frame::Routed { to, .. } => {
                let child = self.routes.get(to).copied().flatten().map(|index| self.children[usize::from(index)]);
                let next = child.or(self.parent).filter(|&next| next != from);
                self.transmits.extend(next.map(|next| (next, frame)));
            }
            Frame::Failed(ref error) if self.failure.is_none() && self.exit.is_none() => {
                self.failure = Some(error.clone());
                self.flood(from, frame);
            }
            Frame::Abort { code } if self.abort.is_none() => {
                self.abort = Some(code);
                self.flood(from, frame);
            }
            Frame::Record(record) if self.parent.is_none() => self.records.push(record.into()),
            Frame::Propose(exit) if self.parent.is_none() => self.handle(self.rank, Frame::Exit(exit)),
            Frame::Record(_) | Frame::Propose(_) => self.transmits.extend(self.parent.map(|to| (to, frame))),
            Frame::Exit(exit) if self.exit.is_none() && self.failure.is_none() => {
                self.exit = Some(exit);
                self.flood(from, frame);
            }
            Frame::AskForTime if !self.is_asked_for_time => {
                self.is_asked_for_time = true;
                self.flood(from, frame);
            }
            Frame::Dropped(rank) if self.dropped.is_none() => {
                self.dropped = Some(rank);
                self.flood(from, frame);
            }
            Frame::Ready(cut_short) => {
                self.cut_short.extend(cut_short);
                self.stop_awaiting(from);
            }
            Frame::Release if !self.is_released => {
                self.is_released = true;
                self.flood(from, frame);
            }
            Frame::Failed(_) | Frame::Abort { .. } | Frame::Exit(_) | Frame::Release => {}
            Frame::AskForTime | Frame::Dropped(_) => {}
        }
    }

    /// Stops waiting for a neighbour, or for this rank, during an exit. Without its parent, a node is a root.
    pub fn stop_awaiting(&mut self, rank: usize) {
        if self.parent == Some(rank) {
            self.parent = None;
        } else if self.ready.contains(&rank) {
            return;
        } else {
            self.ready.push(rank);
        }
        match self.parent {
            _ if self.ready.len() <= self.children.len() => {}
            Some(parent) => self.transmits.push_back((parent, Frame::Ready(std::mem::take(&mut self.cut_short)))),
            None => self.handle(self.rank, Frame::Release),
        }
    }

    /// A child starts the next gather only after this one's outcome, so gathers need no numbers.
    fn collect(&mut self, from: usize, parts: Vec<(usize, Vec<u8>)>) {
        let child = self.children.iter().position(|&child| child == from).map(|index| index as u8);
        for (rank, _) in &parts {
            if let Some(route) = self.routes.get_mut(*rank) {
                *route = child;
            }
        }
        self.parts.extend(parts);
        self.heard.push(from);
        if self.heard.len() <= self.family {
            return;
        }
        self.heard.clear();
        let mut parts = std::mem::take(&mut self.parts);
        match self.parent {
            Some(parent) => self.transmits.push_back((parent, Frame::Gather(parts))),
            None => {
                parts.sort_unstable_by_key(|&(rank, _)| rank);
                self.handle(self.rank, Frame::Gathered(parts.into_iter().map(|(_, part)| part).collect()));
            }
        }
    }

    fn flood(&mut self, from: usize, frame: Frame) {
        let neighbours = self.parent.iter().chain(&self.children).filter(|&&neighbour| neighbour != from);
        self.transmits.extend(neighbours.map(|&neighbour| (neighbour, frame.clone())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::ErrorCode;

    /// A tree whose ranks arrived in a seeded order, after one gather.
    fn gathered(size: usize) -> (Vec<Tree>, usize) {
        let mut order: Vec<usize> = (0..size).collect();
        fastrand::Rng::with_seed(size as u64).shuffle(&mut order[1..]);
        let mut nodes: Vec<Tree> = (0..size).map(|_| Tree::default()).collect();
        for (position, &rank) in order.iter().enumerate() {
            let parent = (position > 0).then(|| order[Tree::parent_position(position)]);
            nodes[rank] = Tree::new(rank, size, position, parent);
            parent.into_iter().for_each(|parent| nodes[parent].adopt(rank));
        }
        for &rank in &order {
            nodes[rank].handle(rank, Frame::Gather(vec![(rank, rank.to_le_bytes().to_vec())]));
        }
        let rounds = settle(&mut nodes);
        (nodes, rounds)
    }

    fn settle(nodes: &mut [Tree]) -> usize {
        (0..)
            .take_while(|_| {
                let sent = nodes.iter_mut().flat_map(|node| {
                    let from = node.rank;
                    node.transmits.drain(..).map(move |(to, frame)| (from, to, frame))
                });
                sent.collect::<Vec<_>>().into_iter().map(|(from, to, frame)| nodes[to].handle(from, frame)).count() > 0
            })
            .count()
    }

    #[test]
    fn a_gather_reaches_every_rank_in_logarithmic_rounds() {
        for (size, depth) in [(1, 0), (2, 1), (17, 1), (18, 2), (1000, 3)] {
            let (nodes, rounds) = gathered(size);
            let expected: Parts = (0..size).map(|rank| rank.to_le_bytes().to_vec()).collect();
            assert!(nodes.iter().all(|node| node.gathered.as_ref() == Some(&expected) && !node.awaits_children()));
            assert_eq!(rounds, 2 * depth);
        }
    }

    #[test]
    fn a_message_reaches_its_rank_alone() {
        let (mut nodes, _) = gathered(300);
        for (from, node) in nodes.iter_mut().enumerate() {
            node.handle(from, Frame::Routed { from, to: (from + 7) % 300, bytes: vec![1] });
        }
        settle(&mut nodes);
        assert!(nodes.iter().all(|node| node.messages == [((node.rank + 293) % 300, vec![1])]));
    }

    #[test]
    fn all_take_one_of_many_exit_codes_and_none_goes_before_the_last_is_ready() {
        let (mut nodes, _) = gathered(300);
        for (rank, node) in nodes.iter_mut().enumerate().skip(7) {
            node.handle(rank, Frame::Propose(Exit { rank, code: rank as i32 }));
        }
        settle(&mut nodes);
        assert!(nodes[0].exit.is_some() && nodes.iter().all(|node| node.exit == nodes[0].exit));
        for rank in 0..300 {
            assert!(nodes.iter().all(|node| !node.is_released));
            nodes[rank].handle(rank, Frame::Ready(Vec::from_iter((rank % 100 == 99).then_some(rank))));
            settle(&mut nodes);
        }
        assert!(nodes.iter().all(|node| node.is_released));
        nodes[0].cut_short.sort();
        assert_eq!(nodes[0].cut_short, [99, 199, 299]);
    }

    #[test]
    fn a_failure_reaches_everyone() {
        let (mut nodes, _) = gathered(300);
        let error = Error::new(ErrorCode::PeerLost, "gone");
        nodes[123].handle(123, Frame::Failed(error.clone()));
        settle(&mut nodes);
        assert!(nodes.iter().all(|node| node.failure.as_ref() == Some(&error)));
    }
}
