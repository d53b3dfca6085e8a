//! The job: its life cycle, segments and allocator, put and get, events, barriers and progress.

mod aggregator;
mod allocation;
mod array;
mod atomics;
mod attach;
mod barrier;
mod buffer;
mod builder;
mod event;
pub(crate) mod exchange;
mod exposed;
mod fallback;
mod group;
mod heap;
mod internal;
mod job;
mod lock;
mod messages;
mod nonblocking;
mod patterns;
mod progress;
mod quiesce;
mod raw;
mod remote;
mod rma;
mod runtime;
mod service;
mod signals;
mod sizing;
mod start;
mod traffic;
mod watch;

#[allow(unused_imports)]
pub use self::{attach::*, builder::*, job::*, raw::*, watch::*};
pub use barrier::PendingBarrier;
pub use buffer::Buffer;

pub use event::Event;
pub use exposed::Exposed;
pub use group::{Group, Implicit};

pub use aggregator::Aggregator;
pub use array::{GlobalArray, Layout, LocalPart};
pub use atomics::{Atomic, AtomicOp, Atomics, Fetch, Mechanism};
pub use lock::{Lock, LockGuard};
pub use nonblocking::{Scope, Transfer};
pub use patterns::{Dimension, Pattern, Piece};
pub use remote::{RemoteFunction, Reply};
pub use signals::Signal;
pub use sizing::SegmentSize;
pub use traffic::{Tally, Traffic};
