//! The transports, the trait that they share, and the route to each peer.

pub(crate) mod conduit;
pub(crate) mod ibv;
pub(crate) mod udp;
