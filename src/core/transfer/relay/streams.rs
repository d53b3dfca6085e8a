//! One lane's streams to all peers. One with nothing outstanding is only a count, and costs no work.

use std::collections::VecDeque;

use super::origin::Get;
use crate::conduits::conduit::Stream;

/// The streams and gets that stay allocated when nothing is outstanding.
const KEPT: usize = 16;

pub(super) struct Streams {
    /// By rank.
    peers: Box<[Peer]>,
    busy: Vec<Busy>,
    /// The queue of the last stream that fell idle, for the next.
    spare: VecDeque<Get>,
}

#[derive(Clone, Copy)]
enum Peer {
    /// With the number of its last operation.
    Idle(u64),
    /// With its index in `busy`.
    Busy(usize),
}

/// A stream with operations outstanding, or about to have.
pub(super) struct Busy {
    peer: usize,
    pub issued: u64,
    pub completed: u64,
    pub gets: VecDeque<Get>,
}

impl Streams {
    pub fn new(size: usize) -> Streams {
        let (busy, spare) = Default::default();
        Streams { peers: vec![Peer::Idle(0); size].into(), busy, spare }
    }

    #[inline]
    pub fn busy(&mut self, peer: usize) -> Option<&mut Busy> {
        let Peer::Busy(index) = self.peers[peer] else { return None };
        self.busy.get_mut(index)
    }

    /// The stream to `peer`, made busy. It stays so until `settle` finds nothing outstanding.
    #[inline]
    pub fn open(&mut self, peer: usize) -> &mut Busy {
        let index = match self.peers[peer] {
            Peer::Busy(index) => index,
            Peer::Idle(issued) => {
                let gets = std::mem::take(&mut self.spare);
                self.peers[peer] = Peer::Busy(self.busy.len());
                self.busy.push(Busy { peer, issued, completed: issued, gets });
                self.busy.len() - 1
            }
        };
        &mut self.busy[index]
    }

    /// Lets `apply` take an answer from `peer`. `None` if that has no operation outstanding.
    pub fn answer(&mut self, peer: usize, apply: impl FnOnce(&mut Busy) -> Option<()>) -> Option<()> {
        apply(self.busy(peer)?).map(|()| self.settle(peer))
    }

    /// Lets the stream to `peer` fall idle, if nothing is outstanding.
    fn settle(&mut self, peer: usize) {
        let Peer::Busy(index) = self.peers[peer] else { return };
        if self.busy[index].completed < self.busy[index].issued {
            return;
        }
        let Busy { issued, mut gets, .. } = self.busy.swap_remove(index);
        self.peers[peer] = Peer::Idle(issued);
        match self.busy.get(index) {
            Some(moved) => self.peers[moved.peer] = Peer::Busy(index),
            None if index == 0 => self.busy.shrink_to(KEPT),
            None => {}
        }
        gets.shrink_to(KEPT);
        self.spare = gets;
    }

    pub fn stream(&self, peer: usize) -> Stream {
        match self.peers[peer] {
            Peer::Idle(issued) => Stream { issued, completed: issued },
            Peer::Busy(index) => Stream { issued: self.busy[index].issued, completed: self.busy[index].completed },
        }
    }

    pub fn outstanding(&self) -> Vec<(usize, u64)> {
        self.busy.iter().filter(|busy| busy.completed < busy.issued).map(|busy| (busy.peer, busy.issued)).collect()
    }

    /// What is outstanding stays so.
    pub fn forget_gets(&mut self) {
        self.busy.iter_mut().for_each(|busy| busy.gets.clear());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_falls_idle_keeps_only_its_count_and_disturbs_no_other() {
        let mut streams = Streams::new(100);
        (0..100).for_each(|peer| streams.open(peer).issued = peer as u64 + 1);
        for (turn, peer) in (0..100).map(|turn| turn * 37 % 100).enumerate() {
            streams.settle(peer);
            assert_eq!(streams.outstanding().len(), 100 - turn);
            streams.busy(peer).unwrap().completed = peer as u64 + 1;
            streams.settle(peer);
            assert!(streams.busy(peer).is_none());
            assert!((0..100).all(|peer| streams.stream(peer).issued == peer as u64 + 1));
        }
        assert!(streams.busy.capacity() <= KEPT);
        assert_eq!(streams.open(7).completed, 8);
    }
}
