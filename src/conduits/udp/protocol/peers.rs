//! The table of peers, and indexes of those that need attention, so that the others cost no work.

use std::collections::BTreeSet;

use super::flow::{Dormant, Flow};
use super::wire::Sequence;
use super::{NEVER, TRAIN_BYTES, Time};

pub enum Peer {
    /// With the longest datagram that the interfaces allow.
    Unused(u16),
    Dormant(Box<Dormant>),
    Active(Box<Flow>),
}

// With its entry in the directory and the allocator's overhead, an idle peer stays well within 256 bytes.
const _: () = assert!(size_of::<Peer>() + size_of::<Dormant>() <= 160);

pub struct Peers {
    pub all: Vec<Peer>,
    start: Sequence,
    active: BTreeSet<u32>,
    /// The active peers that may have something to send.
    pub listed: Vec<u32>,
    /// Each flow's `timer`, unless that is `NEVER`.
    timers: BTreeSet<(Time, u32)>,
}

impl Peers {
    pub fn new(start: Sequence, ceilings: impl Iterator<Item = u16>) -> Peers {
        let all = ceilings.map(|ceiling| Peer::Unused(ceiling.min(TRAIN_BYTES as u16))).collect();
        Peers { all, start, active: BTreeSet::new(), listed: Vec::new(), timers: BTreeSet::new() }
    }

    /// The flow to `peer`, listed for the next `transmit`.
    #[inline(always)]
    pub fn touch(&mut self, peer: usize) -> &mut Flow {
        if !matches!(self.all[peer], Peer::Active(_)) {
            self.wake(peer);
        }
        let flow = self.all[peer].flow();
        if !std::mem::replace(&mut flow.listed, true) {
            self.listed.push(peer as u32);
        }
        flow
    }

    #[cold]
    fn wake(&mut self, peer: usize) {
        let dormant = match &self.all[peer] {
            Peer::Unused(ceiling) => Dormant::new(self.start, *ceiling),
            Peer::Dormant(dormant) => **dormant,
            Peer::Active(_) => return,
        };
        self.all[peer] = Peer::Active(Box::new(Flow::wake(peer, &dormant)));
        self.active.insert(peer as u32);
    }

    /// Frees a flow whose timer has just been taken.
    pub fn retire(&mut self, peer: usize, dormant: Dormant) {
        self.all[peer] = Peer::Dormant(Box::new(dormant));
        self.active.remove(&(peer as u32));
    }

    /// Brings an active peer's timer forward to `deadline`. A timer is never put back: it fires, and is set afresh.
    #[inline]
    pub fn set_timer(&mut self, peer: usize, deadline: Time) {
        let timer = &mut self.all[peer].flow().timer;
        if deadline < *timer {
            self.timers.remove(&(std::mem::replace(timer, deadline), peer as u32));
            self.timers.insert((deadline, peer as u32));
        }
    }

    pub fn next_timer(&self) -> Time {
        self.timers.first().map_or(NEVER, |&(timer, _)| timer)
    }

    /// Clears a timer that is due, and returns its peer.
    pub fn take_timer(&mut self, now: Time) -> Option<usize> {
        self.timers.first().filter(|&&(timer, _)| timer <= now)?;
        let peer = self.timers.pop_first()?.1 as usize;
        self.all[peer].flow().timer = NEVER;
        Some(peer)
    }

    /// How many peers are active.
    pub fn active(&self) -> usize {
        self.active.len()
    }

    pub fn flows(&self) -> impl Iterator<Item = (usize, &Flow)> {
        self.active.iter().filter_map(|&peer| match &self.all[peer as usize] {
            Peer::Active(flow) => Some((peer as usize, &**flow)),
            _ => None,
        })
    }
}

impl Peer {
    /// The flow of a peer that is listed, has a timer or waits to be probed.
    #[inline(always)]
    pub fn flow(&mut self) -> &mut Flow {
        let Peer::Active(flow) = self else { unreachable!("only an idle flow is retired") };
        flow
    }
}
