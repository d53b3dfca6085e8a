//! The route to each peer: shared memory to a neighbour, and the network conduit to anybody else.

use std::fmt;

use super::activity::Activity;
use super::conduit::{Class, Conduit, Incoming, MAX_TRAILER, Outgoing, Polled, Rdma};
use super::smp::Smp;
use crate::base::error::Result;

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
    pub smp: Smp,
    pub network: Option<Box<dyn Rdma>>,
    /// The network conduit's name, or smp if there is none.
    pub path: Path,
    /// The most bytes that every route takes in a message.
    pub max_message: usize,
    pub activity: Activity,
    /// Statistics or a trace are being kept, so nothing may take a short cut past the counting.
    pub counting: bool,
    /// A poll has more to do than look at shared memory.
    pub has_detours: bool,
}

impl Routes {
    pub fn new(smp: Smp, network: Option<(Path, Box<dyn Rdma>)>, activity: Activity, counting: bool) -> Routes {
        let (path, network) = network.map_or((Path::Smp, None), |(path, conduit)| (path, Some(conduit)));
        let limit = network.as_ref().map_or(usize::MAX, |network| network.limits().max_message);
        let (max_message, has_detours) = (limit.min(smp.limits().max_message), network.is_some() || counting);
        Routes { smp, network, path, max_message, activity, counting, has_detours }
    }

    /// The most bytes in an active message's payload.
    #[inline(always)]
    pub fn max_medium(&self) -> usize {
        self.max_message - MAX_TRAILER
    }

    pub fn conduits(&self) -> impl Iterator<Item = &dyn Conduit> {
        std::iter::once(&self.smp as &dyn Conduit).chain(self.rdma().map(|network| network as &dyn Conduit))
    }

    /// The network conduit, if it is the one that carries traffic to `peer`.
    #[inline]
    pub fn network_to(&self, peer: usize) -> Option<&dyn Rdma> {
        self.network.as_deref().filter(|_| !self.smp.reaches(peer))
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
    pub fn try_send(&self, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        match self.network_to(peer) {
            None => self.smp.try_send(peer, message),
            Some(network) => network.try_send(peer, message),
        }
    }

    /// Delivers a batch of one class from each conduit.
    #[inline(always)]
    pub fn receive(&self, class: Class, mut deliver: impl FnMut(Incoming<'_>)) -> Polled {
        let near = self.smp.receive(class, &mut deliver);
        self.network.as_ref().map_or(near, |network| near.max(network.receive(class, &mut deliver)))
    }

    /// Sends what the network conduit has held back.
    #[inline]
    pub fn push(&self) -> Result<()> {
        self.network.as_ref().map_or(Ok(()), |network| network.push())
    }
}
