//! The race checker. Each rank keeps a [`Log`] of what it does, and one [`Machine`] for the job reads all the logs.
//!
//! An operation is ordered before another if it is known to be *complete* where the other starts. Knowledge travels in
//! vector clocks, along synchronisation. Where the log cannot tell which release an acquire saw, the acquire counts as
//! having seen all that came before it. So the machine may miss a race, but reports none that the API rules out.

mod clock;
mod event;
mod log;
mod machine;
#[cfg(test)]
mod model;
mod operation;
mod report;
mod shadow;

pub(crate) use self::event::{Bytes, Event, Link, Meeting, Mode, Stream, StreamClass, Verb};
pub(crate) use self::log::{Log, switch_strand};
pub(crate) use self::machine::{Machine, Output};
