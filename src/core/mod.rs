//! The job and its parts. Each part owns its state and uses only those listed after it.
//!
//! | Part | Its work |
//! |---|---|
//! | `job` | Starts and ends the others, and gives their calls to the program |
//! | `sync` | Barriers, the agreement that opens every collective call, signals, quiescence |
//! | `messages` | Requests, remote functions, the handler thread |
//! | `transfer` | Put and get, patterns, atomics, and the events of their completion |
//! | `memory` | Segments, the allocator, registered and exposed memory |
//! | `engine` | Polling, waiting, the service thread, internal messages, failure |

mod engine;
mod job;
mod memory;
mod messages;
pub(crate) mod sync;
mod transfer;

pub(crate) use self::engine::Serve;
pub(crate) use self::engine::{Awaiting, EngineOf, Watchable, Watcher, into_future};
pub use self::engine::{Operation, OperationFuture, Waiter};
pub use self::job::{
    Builder, ExitPolicy, FunctionScope, Job, Lane, RaceChecker, RawJob, SharedJob, exit, init, is_launched,
};
pub use self::memory::{Buffer, Exposed, Segment, SegmentSize};
pub(crate) use self::messages::Batches;
pub use self::messages::{Call, CallContext, Function, RemoteFunction, Reply, Value};
pub use self::sync::{PendingBarrier, Signal};
pub(crate) use self::transfer::Local;
pub(crate) use self::transfer::atomics::Update;
pub use self::transfer::{
    Atomic, AtomicOp, Atomics, Completion, Dimension, Event, Fetch, Group, Implicit, Mechanism, Pattern, Piece,
    RawEvents, RawTransfer, Resolved, Scope, Transfer,
};
