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

#[path = "../structures/aggregator.rs"]
mod aggregator;
#[path = "job/memory.rs"]
mod allocation;
#[path = "../structures/array/mod.rs"]
mod array;
#[path = "transfer/atomics/mod.rs"]
mod atomics;
#[path = "memory/attach.rs"]
mod attach;
#[path = "sync/barrier.rs"]
mod barrier;
#[path = "memory/buffer.rs"]
mod buffer;
#[path = "job/builder.rs"]
mod builder;
#[path = "transfer/event.rs"]
mod event;
#[path = "sync/mod.rs"]
pub(crate) mod exchange;
#[path = "memory/exposed.rs"]
mod exposed;
#[path = "transfer/relay/mod.rs"]
mod fallback;
#[path = "transfer/group.rs"]
mod group;
#[path = "memory/heap.rs"]
mod heap;
#[path = "engine/internal.rs"]
mod internal;
#[path = "job/mod.rs"]
mod job;
#[path = "../structures/lock.rs"]
mod lock;
#[path = "job/messages.rs"]
mod messages;
#[path = "transfer/nonblocking.rs"]
mod nonblocking;
#[path = "transfer/patterns/mod.rs"]
mod patterns;
#[path = "engine/progress.rs"]
mod progress;
#[path = "sync/quiesce.rs"]
mod quiesce;
#[path = "job/raw.rs"]
mod raw;
#[path = "messages/remote.rs"]
mod remote;
#[path = "transfer/launch.rs"]
mod rma;
#[path = "engine/mod.rs"]
mod runtime;
#[path = "engine/service.rs"]
mod service;
#[path = "sync/signals.rs"]
mod signals;
#[path = "memory/sizing.rs"]
mod sizing;
#[path = "job/start.rs"]
mod start;
#[path = "../inspect/traffic.rs"]
mod traffic;
#[path = "engine/wait.rs"]
mod wait;
#[path = "../inspect/mod.rs"]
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
