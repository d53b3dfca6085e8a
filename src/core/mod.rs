//! The job. Each module adds its own calls to [`Job`], over the state that they all share in `runtime`.
//!
//! | Topic | Modules |
//! |---|---|
//! | Life cycle | `builder`, `start`, `job`, `runtime` |
//! | Making progress | `progress`, `wait`, `service`, `internal` |
//! | Memory | `attach`, `sizing`, `allocation`, `heap`, `buffer`, `exposed` |
//! | Put and get | `rma`, `nonblocking`, `patterns`, `array`, `raw`, `fallback` |
//! | Completion | `event`, `group`, `quiesce` |
//! | Synchronising | `atomics`, `signals`, `lock`, `barrier`, `exchange` |
//! | Active messages | `messages`, `remote`, `aggregator` |
//! | Watching | `watch`, `traffic` |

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
mod wait;
mod watch;

pub use aggregator::Aggregator;
pub use array::{GlobalArray, Layout, LocalPart};
pub use atomics::{Atomic, AtomicOp, Atomics, Fetch, Mechanism};
pub use attach::Segment;
pub use barrier::PendingBarrier;
pub use buffer::Buffer;
pub use builder::{Builder, init, is_launched};
pub use event::Event;
pub use exposed::Exposed;
pub use group::{Group, Implicit};
pub use job::Job;
pub use lock::{Lock, LockGuard};
pub use nonblocking::{Scope, Transfer};
pub use patterns::{Dimension, Pattern, Piece};
pub use raw::{RawEvents, RawJob, RawTransfer};
pub use remote::{RemoteFunction, Reply};
pub use signals::Signal;
pub use sizing::SegmentSize;
pub use traffic::{Tally, Traffic};
pub use wait::Waiter;
pub use watch::{ExitPolicy, exit, with_call_site};
