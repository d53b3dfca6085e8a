//! The job: its life cycle, segments and allocator, put and get, events, barriers and progress.

mod allocation;
mod attach;
mod barrier;
mod buffer;
mod builder;
mod event;
pub(crate) mod exchange;
mod fallback;
mod group;
mod heap;
mod internal;
mod job;
mod messages;
mod nonblocking;
mod progress;
mod raw;
mod rma;
mod runtime;
mod service;
mod sizing;
mod start;
mod traffic;
mod watch;

#[allow(unused_imports)]
pub use self::{attach::*, builder::*, job::*, raw::*, watch::*};
pub use barrier::PendingBarrier;
pub use buffer::Buffer;

pub use event::Event;
pub use group::{Group, Implicit};

pub use nonblocking::{Scope, Transfer};
pub use sizing::SegmentSize;
pub use traffic::{Tally, Traffic};
