//! The table of peers, and indexes of those that need attention, so that the others cost no work.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::flow::{Dormant, Flow};
use super::operations::Ledger;
use super::wire::Sequence;
use super::{NEVER, Station, Time};
use crate::conduits::counts::StreamCounts;

pub enum Peer {
    Dormant(Dormant),
    Active(Box<Flow>),
}

// With its entries in the tables and the allocator's overhead, an idle peer stays within 256 bytes.
const _: () = assert!(size_of::<Peer>() <= 128);

pub struct Peers {
    /// `None` until a peer is first used, so that a lane touches only the pages of those that it talks to.
    all: Box<[Option<Box<Peer>>]>,
    pub counts: Arc<StreamCounts>,
    station: Arc<Station>,
    active: BTreeSet<u32>,
    /// The active peers that may have something to send.
    pub listed: Vec<u32>,
    /// The peers with puts or gets outstanding. Each one's flow knows its place here.
    busy: Vec<u32>,
    /// Each flow's `timer`, unless that is `NEVER`.
    timers: BTreeSet<(Time, u32)>,
}

impl Peers {
    pub fn new(station: Arc<Station>) -> Peers {
        let (size, (active, listed, busy, timers)) = (station.ceilings.len(), Default::default());
        let (all, counts) = (bytemuck::zeroed_slice_box(size), Arc::new(StreamCounts::new(size)));
        Peers { all, counts, station, active, listed, busy, timers }
    }

    #[inline(always)]
    pub fn get(&self, peer: usize) -> Option<&Peer> {
        self.all[peer].as_deref()
    }

    /// The flow of a peer that is listed, has a timer or waits to be probed.
    #[inline(always)]
    pub fn flow(&mut self, peer: usize) -> &mut Flow {
        flow_in(&mut self.all[peer])
    }

    /// The flow to `peer`, listed for the next `transmit`.
    #[inline(always)]
    pub fn touch(&mut self, peer: usize) -> &mut Flow {
        if !matches!(self.get(peer), Some(Peer::Active(_))) {
            self.wake(peer);
        }
        let flow = flow_in(&mut self.all[peer]);
        if !std::mem::replace(&mut flow.listed, true) {
            self.listed.push(peer as u32);
        }
        flow
    }

    #[cold]
    fn wake(&mut self, peer: usize) {
        let unused = || Peer::Dormant(Dormant::new(self.station.config.start, self.station.ceilings[peer]));
        let entry = &mut **self.all[peer].get_or_insert_with(|| Box::new(unused()));
        if let Peer::Dormant(dormant) = entry {
            *entry = Peer::Active(Box::new(Flow::wake(peer, dormant)));
            self.active.insert(peer as u32);
        }
    }

    /// The accounts with a peer that has been used.
    #[inline]
    pub fn ledger(&mut self, peer: usize) -> &mut Ledger {
        match self.all[peer].as_deref_mut().expect("the peer has been used") {
            Peer::Dormant(dormant) => &mut dormant.ledger,
            Peer::Active(flow) => &mut flow.operations.ledger,
        }
    }

    /// The next datagram to apply from `peer`.
    pub fn next_expected(&self, peer: usize) -> Sequence {
        match self.get(peer) {
            None => self.station.config.start,
            Some(Peer::Dormant(dormant)) => dormant.inbound.next,
            Some(Peer::Active(flow)) => flow.inbound.position.next,
        }
    }

    /// Follows whatever may have started or completed an active peer's puts and gets. Returns the last number issued.
    #[inline(always)]
    pub fn publish(&mut self, peer: usize) -> u64 {
        let flow = flow_in(&mut self.all[peer]);
        let stream = flow.operations.stream(&flow.outbound);
        self.counts.set(peer, stream);
        match (flow.place_among_busy, stream.completed < stream.issued) {
            (None, true) => {
                flow.place_among_busy = Some(self.busy.len() as u32);
                self.busy.push(peer as u32);
            }
            (Some(place), false) => {
                flow.place_among_busy = None;
                self.busy.swap_remove(place as usize);
                if let Some(&moved) = self.busy.get(place as usize) {
                    self.flow(moved as usize).place_among_busy = Some(place);
                }
            }
            _ => {}
        }
        stream.issued
    }

    pub fn busy(&self) -> impl Iterator<Item = usize> {
        self.busy.iter().map(|&peer| peer as usize)
    }

    pub fn trim(&mut self) {
        self.listed.shrink_to_fit();
        self.busy.shrink_to_fit();
    }

    /// Frees a flow whose timer has just been taken.
    pub fn retire(&mut self, peer: usize, dormant: Dormant) {
        self.all[peer] = Some(Box::new(Peer::Dormant(dormant)));
        self.active.remove(&(peer as u32));
    }

    /// Brings an active peer's timer forward to `deadline`. A timer is never put back: it fires, and is set afresh.
    #[inline]
    pub fn set_timer(&mut self, peer: usize, deadline: Time) {
        let timer = &mut flow_in(&mut self.all[peer]).timer;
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
        self.flow(peer).timer = NEVER;
        Some(peer)
    }

    /// How many peers are active.
    pub fn active(&self) -> usize {
        self.active.len()
    }

    pub fn flows(&self) -> impl Iterator<Item = (usize, &Flow)> {
        self.active.iter().filter_map(|&peer| match self.get(peer as usize)? {
            Peer::Active(flow) => Some((peer as usize, &**flow)),
            Peer::Dormant(_) => None,
        })
    }
}

#[inline(always)]
fn flow_in(entry: &mut Option<Box<Peer>>) -> &mut Flow {
    let Some(Peer::Active(flow)) = entry.as_deref_mut() else { unreachable!("only an idle flow is retired") };
    flow
}
