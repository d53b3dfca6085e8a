//! The control tree's protocol, without I/O: forming, all-gather, messages between ranks, and news of the job's end.
//!
//! Below rank 0 are the hosts' leaders, and below each leader the other ranks of its host. Rank 0 leads nobody, so it
//! carries no message between two other ranks.

mod forming;
mod gather;
#[cfg(test)]
mod simulation;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::forming::Forming;
pub(super) use self::forming::silent_rank;
pub(super) use self::gather::Contribution;
use super::address::Place;
use super::directory::{LEADERS, Location};
use super::table::{Table, TableStore};
use crate::base::error::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Frame {
    /// Upwards: ranks that have joined.
    Arrived(Vec<Location>),
    /// Upwards: the sender has mapped its host's table store.
    ReadsStore,
    /// Downwards: the receiver's children have this long to answer `Present`.
    RollCall(Duration),
    Present,
    /// Upwards: the parts of a whole subtree.
    Gather(Contribution),
    /// Downwards: the job's layout the first time, and from then on the outcome of a gather.
    Tables(Vec<Table>),
    /// The same, by their places in the host's store.
    TablesAt(Vec<Range<usize>>),
    /// Downwards: the merged error of a gather in which ranks failed.
    Rejected(Error),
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
    /// A message as one leader has given it to a shortcut to another. The tree carries it if that link breaks.
    Numbered {
        from: usize,
        to: usize,
        number: u64,
        frame: Box<Frame>,
    },
}

/// The code that a rank exited with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Exit {
    pub rank: usize,
    pub code: i32,
}

/// Where a message goes next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hop {
    Link(usize),
    /// Straight to the leader of another host.
    Shortcut(usize),
}

/// One rank's node. Its parent and children are named by their ranks.
#[derive(Default)]
pub(super) struct Tree {
    pub rank: usize,
    pub size: usize,
    pub parent: Option<usize>,
    children: Vec<usize>,
    is_leader: bool,
    /// By rank, the index of the child that leads there. It stays empty on a leaf.
    routes: Vec<Option<u8>>,
    forming: Forming,
    /// Once the job has formed: the tables of its [`Directory`](super::Directory).
    pub layout: Option<Vec<Table>>,
    store: Option<TableStore>,
    /// The children that have mapped the store.
    store_readers: Vec<usize>,
    /// What has come for the gather under way, and from how many of the children and this rank itself.
    collected: Contribution,
    contributors: usize,
    /// Frames to send, each with the rank that it goes to.
    pub transmits: VecDeque<(usize, Frame)>,
    /// Frames to send, each with the leader that is at the end of a shortcut.
    pub shortcuts: VecDeque<(usize, Frame)>,
    /// The outcome of the gather, until it is taken.
    pub gathered: Option<Result<Table>>,
    /// Messages for this rank, each with its source.
    pub messages: VecDeque<(usize, Vec<u8>)>,
    /// The first failure heard of.
    pub failure: Option<Error>,
    /// The first abort heard of.
    pub abort: Option<i32>,
    /// The exit that ends the job.
    pub exit: Option<Exit>,
    /// Whether a proposal has gone up from here. Later ones could not be first.
    has_proposed: bool,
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
    /// A leader's `store` is the one that it writes to.
    pub fn new(rank: usize, size: usize, parent: Option<usize>, is_leader: bool, store: Option<TableStore>) -> Tree {
        let reads_store = parent.filter(|_| store.is_some() && !is_leader);
        let transmits = reads_store.map(|parent| (parent, Frame::ReadsStore)).into_iter().collect();
        Tree { rank, size, parent, is_leader, store, transmits, ..Tree::default() }
    }

    /// Only before the job has formed or failed.
    pub fn adopt(&mut self, child: usize) {
        self.children.push(child);
    }

    /// Takes a frame from the parent or a child, from a shortcut, or from this rank itself.
    pub fn handle(&mut self, from: usize, frame: Frame) {
        match frame {
            Frame::Arrived(locations) => self.take_arrivals(from, locations),
            Frame::ReadsStore => self.store_readers.push(from),
            Frame::RollCall(patience) => self.call_roll(patience),
            Frame::Present => self.take_presence(Some(from)),
            Frame::Gather(contribution) => self.collect(contribution),
            Frame::Tables(tables) => self.distribute(tables, None),
            Frame::TablesAt(places) => {
                let tables = self.store.iter().flat_map(|store| places.iter().map(|at| store.at(at.clone())));
                self.distribute(tables.collect(), Some(places));
            }
            Frame::Rejected(ref error) => {
                self.gathered = Some(Err(error.clone()));
                self.flood(from, frame);
            }
            Frame::Routed { from, to, bytes } if to == self.rank => self.messages.push_back((from, bytes)),
            Frame::Routed { from: source, to, .. } => match self.next_hop(source, to) {
                Some(Hop::Shortcut(leader)) => self.shortcuts.push_back((leader, frame)),
                Some(Hop::Link(next)) if next != from => self.transmits.push_back((next, frame)),
                _ => {}
            },
            Frame::Numbered { .. } => self.detour(frame),
            Frame::Failed(ref error) if self.failure.is_none() && self.exit.is_none() => {
                self.failure = Some(error.clone());
                self.report_arrivals();
                // Until the job has formed, two links may claim the same rank.
                self.flood(if self.has_formed() { from } else { usize::MAX }, frame);
            }
            Frame::Abort { code } if self.abort.is_none() => {
                self.abort = Some(code);
                self.flood(from, frame);
            }
            Frame::Record(record) if self.parent.is_none() => self.records.push(record.into()),
            Frame::Propose(exit) if self.parent.is_none() => self.handle(self.rank, Frame::Exit(exit)),
            Frame::Propose(_) if std::mem::replace(&mut self.has_proposed, true) => {}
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

    /// Stops waiting for the parent or a child, or for this rank, during an exit. Without its parent, a node is a root.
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

    /// A message leaves its host by a shortcut, unless a link of the tree leads straight there. Rank 0's take the tree.
    pub fn next_hop(&self, source: usize, to: usize) -> Option<Hop> {
        let along_tree = self.child_toward(to).or(self.parent);
        let leaders = self.layout.as_ref().map(|layout| &layout[LEADERS]).filter(|_| self.is_leader && to != 0);
        let leader = leaders.filter(|leaders| leaders.get(source) == Some(self.rank)).and_then(|all| all.get(to));
        let far_leader = leader.filter(|&leader| leader != self.rank && Some(leader) != along_tree);
        far_leader.map(Hop::Shortcut).or(along_tree.map(Hop::Link))
    }

    /// Sends through the tree a message that its shortcut cannot carry.
    pub fn detour(&mut self, frame: Frame) {
        if let Frame::Routed { to, .. } | Frame::Numbered { to, .. } = frame {
            self.transmits.extend(self.child_toward(to).or(self.parent).map(|next| (next, frame)));
        }
    }

    /// Where `leader` accepts shortcuts.
    pub fn places_of(&self, leader: usize) -> Vec<Place> {
        let entry = self.layout.as_ref().and_then(|layout| layout[LEADERS].get::<(usize, Vec<Place>)>(leader));
        entry.unwrap_or_default().1
    }

    /// Whether other leaders may open shortcuts to this rank.
    pub fn takes_shortcuts(&self) -> bool {
        // Rank 0 counts as its own leader.
        self.is_leader && self.layout.as_ref().is_some_and(|layout| layout[LEADERS].count() > 2)
    }

    fn child_toward(&self, rank: usize) -> Option<usize> {
        Some(self.children[usize::from((*self.routes.get(rank)?)?)])
    }

    fn flood(&mut self, from: usize, frame: Frame) {
        let linked = self.parent.iter().chain(&self.children).filter(|&&rank| rank != from);
        self.transmits.extend(linked.map(|&rank| (rank, frame.clone())));
    }
}
