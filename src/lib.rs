//! A PGAS runtime: each rank of a job has a segment of one global address space, which any rank can put to and get
//! from without its owner's help. It also has [atomics](Atomics), [global arrays](GlobalArray), active messages,
//! and [teams](Team) with collectives. One binary runs over shared memory, RDMA or UDP, chosen when it starts.
//!
//! ```
//! fn main() -> farside::Result<()> {
//!     let job = farside::init()?;
//!     let inbox = job.alloc::<u64>(1)?;
//!     let next = (job.rank() + 1) % job.size();
//!     job.put(inbox.on(next), &[job.rank() as u64])?;
//!     job.barrier()?;
//!     println!("{} heard from {}", job.rank(), job.load(inbox.on(job.rank()).at(0))?);
//!     job.finalize()
//! }
//! ```
//!
//! Start it with `farside run -n 4 PROGRAM`. Everything happens through [`Job`]. Each call is *one-sided*, which any
//! thread may make at any time, or *collective*, which every rank makes in the same order.
//!
//! | To | Start at |
//! |---|---|
//! | Join a job | [`init`], [`Builder`], [`start_ranks`], [`SharedJob`] |
//! | Get global memory | [`Job::alloc`], [`Job::alloc_array`], [`GlobalMap`] |
//! | Compute on a rank's part as a slice | [`OwnedArray`], [`Grid`] |
//! | Copy to and from it | [`Job::put`], [`Job::get`], [`Job::scope`], [`Pattern`] |
//! | Update it in place | [`Job::atomics`], [`Job::signal`], [`Job::lock`] |
//! | Run code on another rank | [`Job::function`], [`Job::with_functions`], [`Job::register_function`], [`Job::aggregator`], [`Job::register`] |
//! | Wait, or await | [`Operation`], [`Job::wait`], [`Job::flush`], [`Job::barrier`], [`Job::quiesce`] |
//! | Combine or share values | [`Job::world`], [`ops`] |
//! | Test on several processes | [`testing`] |
//! | Build a language runtime on it | [`raw`] |
//!
//! Functions and some collectives take any serde [`Value`]. Global memory holds plain data, which [`bytemuck::Pod`] marks.
//! A program needs no dependency of its own for that:
//!
//! ```
//! use farside::bytemuck::{Pod, Zeroable};
//!
//! #[derive(Clone, Copy, Pod, Zeroable)]
//! #[bytemuck(crate = "farside::bytemuck")]
//! #[repr(C)]
//! struct Particle {
//!     position: [f64; 3],
//!     mass: f64,
//! }
//!
//! let job = farside::init()?;
//! let particles = job.alloc::<Particle>(100)?;
//! assert_eq!(job.load(particles.on(0).at(0))?.mass, 0.0);
//! # job.finalize()?;
//! # Ok::<(), farside::Error>(())
//! ```

mod am;
mod base;
mod bootstrap;
mod collectives;
mod conduits;
mod core;
mod inspect;
mod opaque;
pub mod raw;
mod starter;
mod structures;
pub mod testing;
#[cfg(any(feature = "cli", fuzzing))]
#[doc(hidden)]
pub mod tools;

pub use bytemuck;

pub use self::am::{Handler, HandlerGuard, MAX_ARGS, Message, Token};
pub use self::base::diagnostics::Level;
pub use self::base::error::{Error, ErrorClass, ErrorCode, Result};
pub use self::base::pointer::{GlobalPtr, GlobalSlice, Symmetric};
pub use self::collectives::{Pending, Team, ops};
pub use self::conduits::routes::Path;
pub use self::core::{
    Atomic, AtomicOp, Atomics, Buffer, Builder, Call, CallContext, Completion, Dimension, Event, Fetch, Function,
    FunctionScope, Group, Job, Mechanism, Operation, OperationFuture, Pattern, PendingBarrier, Piece, RemoteFunction,
    Reply, Resolved, Scope, Segment, SegmentSize, SharedJob, Signal, Transfer, Value, init, is_launched,
};
pub use self::inspect::{Tally, Traffic};
pub use self::starter::start_ranks;
pub use self::structures::{Aggregator, GlobalArray, GlobalMap, Grid, Layout, LocalPart, Lock, LockGuard, OwnedArray};
