//! Watching a job: what each rank is doing, reports of stalls, stack traces, statistics and traces.
#![allow(dead_code, unused_imports, reason = "their callers are on their way")]

mod kind;
mod locks;
mod site;
mod teams;

use std::sync::Weak;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

pub(crate) use self::kind::Kind;
use self::locks::Held;
pub(crate) use self::locks::LockId;
pub use self::site::with_call_site;
pub(crate) use self::teams::{Collective, TeamWatch};

/// What the program's threads note as they go, for the service thread to read.
pub(crate) struct Watch {
    /// Counts this rank's collective calls.
    stamp: AtomicU64,
    job: TeamWatch,
    teams: Mutex<Vec<Weak<TeamWatch>>>,
    held: Held,
}

impl Default for Watch {
    fn default() -> Watch {
        let job = TeamWatch::new(None, 0, Box::new(|rank| rank));
        Watch { stamp: AtomicU64::new(0), job, teams: Mutex::default(), held: Held::default() }
    }
}
