//! The job, for calls that cannot do without one.

use farside::Job;

use super::error::{Fault, fault};
use super::process::JOB;

#[inline(always)]
pub fn job() -> &'static Job {
    JOB.get().unwrap_or_else(|| too_early().end_job())
}

#[cold]
pub fn too_early() -> Fault {
    fault!(NotAttached, "a call came before gex_Client_Init or gasnet_init had succeeded")
}
