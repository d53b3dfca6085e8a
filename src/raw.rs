//! For language runtimes and bindings, which manage memory, completion and the end of the process themselves. A Rust
//! program needs none of it. The C interface is built on this module.
//!
//! [`Job::raw`](crate::Job::raw) gives the calls, as a [`RawJob`].
//!
//! | To | Use |
//! |---|---|
//! | Put and get through a pointer | [`RawJob::start`], [`RawJob::start_put_pattern`], [`RawJob::window`] |
//! | The same for atomics | [`Atomics::start_raw`](crate::Atomics::start_raw) |
//! | The same for collectives | [`Team::start_broadcast_raw`](crate::Team::start_broadcast_raw), [`Reduction`] |
//! | Keep an event in a word, or keep none | [`Event::to_bits`](crate::Event::to_bits), [`Implicit`] |
//! | Order and complete one task's operations apart from the rest | [`RawJob::open_lane`], [`RawJob::current_lane`] |
//! | Open memory without a collective call | [`RawJob::expose`] |
//! | Build a payload in place | [`RawJob::prepare_request`], [`Token::prepare_reply`](crate::Token::prepare_reply) |
//! | Wait in a loop of its own | [`RawJob::waiter`], [`RawJob::poll_politely`] |
//! | Show its own source lines in stall reports | [`with_call_site`] |
//! | End the job when one rank exits | [`ExitPolicy`], [`exit`] |
//!
//! ```
//! use farside::raw::{Implicit, RawTransfer};
//!
//! let job = farside::init()?;
//! let (bytes, mut target) = (job.alloc::<u8>(4)?.on(0), [9; 4]);
//! // SAFETY: `target` is left alone until the wait ends.
//! let events = unsafe { job.raw().start(RawTransfer::get(bytes, target.as_mut_ptr())) }?;
//! job.raw().track(Implicit::Gets, events.done);
//! job.wait_all(job.raw().take_implicit(Implicit::Gets).events())?;
//! assert_eq!(target, [0; 4]);
//! # job.finalize()?;
//! # Ok::<(), farside::Error>(())
//! ```

pub use crate::am::{Draft, duplicate_token};
pub use crate::base::lane::LaneGuard;
pub use crate::collectives::Reduction;
pub use crate::core::{ExitPolicy, Exposed, Implicit, Lane, RawEvents, RawJob, RawTransfer, Waiter, exit};
pub use crate::inspect::with_call_site;
// Like the hidden methods, these serve only `capi`. They are not part of the API, and change without notice.
#[doc(hidden)]
pub use crate::{
    base::shareable::Shareable,
    core::RaceChecker,
    inspect::{call_site, with_caller},
};
