//! What the comparisons share: probes that measure one figure each, rows that set ours beside others', and a run that
//! interleaves them and prints ratios.
//!
//! ```ignore
//! let place = Place::pinned().env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", "lo");
//! let row = Row::new("round-trip", Unit::Nanoseconds, farside_bench(&place, "am-latency", 8, &["--conduit", "udp"]))
//!     .against(limit(&place, "udp-round-trip"), Target::AtMost(1.3))
//!     .beside(ucx(&place, "ucp_am_lat", 8, 20_000, UcxFigure::RoundTrip, &[]));
//! common::run("udp over loopback", vec![row])
//! ```

// Each benchmark uses a different part.
#![allow(dead_code, unused_imports)]

pub mod open_mpi;
mod place;
mod probes;
mod rows;
mod samples;
mod table;

pub use place::{Place, compile, output};
pub use probes::{FARSIDE, SECONDS, UcxFigure, farside_bench, limit, number, ucx};
pub use rows::{Failure, Outcome, Probe, Row, Target, run};
pub use samples::{Samples, Unit};
