//! What the benchmarks share: probes that measure one figure each, rows that set ours beside others', and a run that
//! interleaves them and prints ratios.
//!
//! ```ignore
//! let ours = Probe::new("farside", || number(&output(Place::pinned().command("ours")?.arg("8"))?));
//! let row = Row::new("round-trip", Unit::Nanoseconds, ours).against(theirs, Target::AtMost(0.8));
//! common::run("Over loopback", vec![row])
//! ```

#![allow(dead_code, unused_imports, reason = "each benchmark uses a different part")]

mod place;
mod probe;
pub mod process;
mod report;
mod rows;
mod run;
mod samples;
mod table;
pub mod verdict;

pub use place::{FARSIDE, Place, number, output};
pub use probe::{BARE, C, Failure, GASNET, OPEN_MPI, Outcome, Probe, RUST, UCX};
pub use report::{Figure, Report};
pub use rows::{Row, Target};
pub use run::{Options, conclude, run};
pub use samples::{Samples, Unit};
