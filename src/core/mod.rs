//! The job: its life cycle, segments and allocator, put and get, events, barriers and progress.

mod allocation;
mod attach;
mod barrier;
mod buffer;
mod builder;
mod event;
mod fallback;
mod group;
mod heap;
mod internal;
mod job;
mod messages;
mod nonblocking;
mod progress;
mod rma;
mod runtime;
mod service;
mod sizing;
mod start;
mod traffic;

pub use attach::Segment;
pub use barrier::PendingBarrier;
pub use buffer::Buffer;
pub use builder::{Builder, init};
pub use event::Event;
pub use group::{Group, Implicit};
pub use job::Job;
pub use nonblocking::{Scope, Transfer};
pub use sizing::SegmentSize;
pub use traffic::{Tally, Traffic};
