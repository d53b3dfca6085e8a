//! The route to each peer: shared memory to a neighbour, and the network conduit to anybody else.

use std::fmt;
use std::sync::Arc;

use super::Setup;
use super::activity::Activity;
use super::conduit::{Class, Conduit, Incoming, MAX_TRAILER, Outgoing, Polled, Rdma};
use super::doorbells::Doorbells;
use super::smp::Smp;
pub(crate) use super::smp::{Reservation, has_only_received};
use crate::base::address::Address;
use crate::base::error::{Error, Result};
use crate::base::lane::{Lane, LaneSet};
use crate::base::memory::Mapping;
use crate::base::segments::SegmentTable;
use crate::base::wait::Fencing;
use crate::bootstrap::Neighbourhood;

/// Internal protocols copy and queue their messages, and gain nothing from longer ones.
const MAX_INTERNAL: usize = 8192 + MAX_TRAILER;

/// The way that data travels to a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Path {
    /// Shared memory.
    Smp,
    /// UDP datagrams.
    Udp,
    /// InfiniBand or RoCE.
    Ibv,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Path::Smp => "smp",
            Path::Udp => "udp",
            Path::Ibv => "ibv",
        })
    }
}

pub(crate) struct Routes {
    smp: Smp,
    network: Option<Box<dyn Rdma>>,
    /// The network conduit's name, or smp if there is none.
    pub path: Path,
    /// The most bytes in an internal message.
    pub max_message: usize,
    max_medium: usize,
    pub doorbells: Doorbells,
    pub activity: Activity,
    /// Statistics or a trace are being kept, so nothing may take a short cut past the counting.
    pub counting: bool,
    /// It comes after the network conduit, so that memory is unmapped only once that no longer has it registered.
    pub segments: Arc<SegmentTable>,
}

impl Routes {
    /// The shared bytes that `neighbours` ranks need: whole pages.
    pub fn footprint(neighbours: usize) -> usize {
        Doorbells::footprint(neighbours) + Smp::footprint(neighbours)
    }

    /// Collective. `memory` is the neighbourhood's, and starts with [`footprint`](Routes::footprint) zeroes.
    pub fn open(
        setup: &Setup<'_>,
        (memory, neighbourhood): (&Arc<Mapping>, &Neighbourhood),
        fencing: Fencing,
        counting: bool,
    ) -> Result<Routes> {
        let local = Doorbells::new(memory.clone(), neighbourhood, setup.size, fencing).and_then(|doorbells| {
            let offset = Doorbells::footprint(neighbourhood.ranks.len());
            Ok((
                Smp::open(memory.clone(), offset, neighbourhood, doorbells.clone())?,
                doorbells,
                Activity::new(neighbourhood.ranks.len() < setup.size)?,
            ))
        });
        setup.control.agree(local.as_ref().map(drop).map_err(Error::clone))?;
        let (smp, doorbells, activity) = local?;
        let (path, network) = setup.open_network()?.map_or((Path::Smp, None), |(path, conduit)| (path, Some(conduit)));
        let limit = network.as_ref().map_or(usize::MAX, |network| network.limits().max_message);
        let (limit, segments) = (limit.min(smp.limits().max_message), setup.segments.clone());
        let (max_message, max_medium) = (limit.min(MAX_INTERNAL), limit - MAX_TRAILER);
        Ok(Routes { smp, network, path, max_message, max_medium, doorbells, activity, counting, segments })
    }

    /// Whether `peer` shares memory with this rank, or is this rank.
    #[inline(always)]
    pub fn is_neighbour(&self, peer: usize) -> bool {
        self.doorbells.is_neighbour(peer)
    }

    /// The most bytes in an active message's payload.
    #[inline(always)]
    pub fn max_medium(&self) -> usize {
        self.max_medium
    }

    pub fn conduits(&self) -> impl Iterator<Item = &dyn Conduit> {
        std::iter::once(&self.smp as &dyn Conduit).chain(self.rdma().map(|network| network as &dyn Conduit))
    }

    /// The network conduit, if it is the one that carries traffic to `peer`.
    #[inline]
    pub fn network_to(&self, peer: usize) -> Option<&dyn Rdma> {
        self.network.as_deref().filter(|_| !self.is_neighbour(peer))
    }

    /// The network conduit, if its own put and get reach this memory.
    #[inline]
    pub fn network_for(&self, at: Address) -> Option<&dyn Rdma> {
        self.network_to(at.rank).filter(|_| self.segments.is_registered(at.segment))
    }

    #[inline]
    pub fn conduit_to(&self, peer: usize) -> &dyn Conduit {
        self.network_to(peer).map_or(&self.smp, |network| network as &dyn Conduit)
    }

    #[inline]
    pub fn rdma(&self) -> Option<&dyn Rdma> {
        self.network.as_deref()
    }

    #[inline(always)]
    pub fn try_send(&self, lane: Lane, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        match self.network_to(peer) {
            None => self.smp.try_send(lane, peer, message),
            Some(network) => {
                let sent = network.try_send(lane, peer, message);
                self.activity.note_traffic();
                sent
            }
        }
    }

    /// Delivers a batch of one class from each conduit.
    #[inline(always)]
    pub fn receive(&self, class: Class, mut deliver: impl FnMut(Incoming<'_>)) -> Polled {
        let near = self.smp.receive(class, &mut deliver);
        self.network.as_ref().map_or(near, |network| near.max(network.receive(class, &mut deliver)))
    }

    /// Sends what the network conduit has held back on the lanes that `lanes` gives, if there is such a conduit.
    #[inline]
    pub fn push(&self, lanes: impl FnOnce() -> LaneSet) -> Result<()> {
        self.network.as_ref().map_or(Ok(()), |network| network.push(lanes()))
    }
}

/// The short cuts of messages between neighbours. They make no virtual call, so that they can be inlined.
impl Routes {
    /// The most bytes that [`send_small_nearby`](Routes::send_small_nearby) takes.
    pub const SMALL: usize = Smp::SMALL;

    /// Sends, if `peer` is a neighbour and has room.
    #[inline(always)]
    pub fn send_nearby(&self, peer: usize, message: Outgoing<'_>) -> bool {
        self.smp.send(peer, message)
    }

    /// One try at [`send_nearby`](Routes::send_nearby), which is short enough to inline anywhere.
    #[inline(always)]
    pub fn send_small_nearby(&self, peer: usize, message: Outgoing<'_>) -> bool {
        self.smp.send_small(peer, message)
    }

    /// Claims room for a message of `length` bytes that is built in place, if `peer` is a neighbour and has any.
    pub fn reserve_nearby(&self, peer: usize, class: Class, length: usize) -> Option<Reservation<'_>> {
        self.smp.reserve(peer, class, length)
    }

    /// Whether a neighbour's message of this class is waiting.
    #[inline(always)]
    pub fn has_nearby_mail(&self, class: Class) -> bool {
        if class == Class::Internal { self.smp.has_mail(class) } else { self.smp.expect_mail(class) }
    }

    /// Looks for neighbours that have stalled halfway through a send to this rank. While there are any, only
    /// [`Conduit::receive`] is sure to deliver the messages of the others.
    pub fn find_stalled_senders(&self) -> bool {
        self.smp.find_gaps()
    }

    /// [`Conduit::receive`] for neighbours' messages, once `has_nearby_mail` has found one.
    #[inline(always)]
    pub fn receive_nearby(&self, class: Class, deliver: impl FnMut(Incoming<'_>)) -> Polled {
        self.smp.drain(class, deliver)
    }
}
