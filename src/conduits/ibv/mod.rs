//! The ibv conduit: RDMA over InfiniBand and RoCE. `docs/ibv.md` has the design.

mod assignment;
mod engine;
mod fabric;
mod groups;
mod memlock;
mod proof;
mod rail;
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) mod report;
mod start;
mod survey;
mod tuning;
mod verbs;

pub(crate) use start::open;
