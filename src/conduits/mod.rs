//! The transports, the trait that they share, and the route to each peer.

pub(crate) mod activity;
pub(crate) mod conduit;
pub(crate) mod counts;
pub(crate) mod doorbells;
pub(crate) mod ibv;
pub(crate) mod refusals;
pub(crate) mod routes;
pub(crate) mod setup;
mod smp;
pub(crate) mod software;
pub(crate) mod udp;

pub(crate) use setup::Setup;
