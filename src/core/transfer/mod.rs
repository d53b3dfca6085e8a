//! Remote memory access: put and get, patterns, atomics, and the events of their completion.
//!
//! A mapped peer's memory is copied at once. Anything else goes to the network conduit's own put and get, or else to the
//! relay over internal messages.

pub(crate) mod atomics;
mod checked;
mod completion;
mod event;
mod flush;
mod group;
mod launch;
mod loans;
mod nonblocking;
mod operations;
mod patterns;
mod piecewise;
mod raw;
mod relay;
mod resolved;

use std::sync::Arc;

pub use self::atomics::{Atomic, AtomicOp, Atomics, Fetch, Mechanism};
pub(super) use self::checked::{CheckedRma, WordOperation, as_condition, bytes_at};
pub use self::event::Event;
use self::flush::Writers;
pub use self::group::{Group, Implicit};
pub(crate) use self::launch::{Direction, FOLLOWED, Local};
use self::loans::Loans;
pub use self::nonblocking::{Scope, Transfer};
pub use self::operations::Completion;
pub use self::patterns::{Dimension, Pattern, Piece};
pub(super) use self::piecewise::Piecewise;
use self::piecewise::Unfinished;
pub use self::raw::{RawEvents, RawTransfer};
use self::relay::Relay;
pub use self::resolved::Resolved;
use super::engine::{Engine, RemoteMemory};
use crate::base::error::Result;
use crate::base::pointer::GlobalSlice;
use crate::base::windows::Windows;

/// Clones share everything. The job holds one by value, so that a mapped put follows no pointer to reach `windows`.
#[derive(Clone)]
pub(crate) struct Rma {
    pub(in crate::core) windows: Windows,
    pub(in crate::core) engine: Arc<Engine>,
    relay: Arc<Relay>,
    writers: Arc<Writers>,
    unfinished: Arc<Unfinished>,
    pub(in crate::core) loans: Arc<Loans>,
    /// Differs between the jobs of one process.
    serial: u64,
}

impl Rma {
    pub fn new(engine: Arc<Engine>) -> Rma {
        static SERIAL: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let serial = SERIAL.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Rma {
            windows: engine.routes.segments.windows(),
            relay: Relay::start(&engine),
            writers: Arc::default(),
            unfinished: Arc::default(),
            loans: Loans::start(&engine),
            engine,
            serial,
        }
    }
}

impl RemoteMemory for Rma {
    fn put_ahead(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()> {
        // The relay's messages are of another class than the one that follows, which could overtake them.
        let event = self.start_put_with(to, bytes, FOLLOWED)?;
        if event.is_native() { Ok(()) } else { self.await_event(event) }
    }

    fn put_bytes(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()> {
        self.put(to, bytes)
    }

    fn get_bytes(&self, from: GlobalSlice<u8>, bytes: &mut [u8]) -> Result<()> {
        self.get(from, bytes)
    }

    fn lend(&self, payload: Vec<u8>) -> Result<Vec<u8>> {
        self.loans.lend(&self.engine, payload)
    }

    fn fetch_lent(&self, ticket: &[u8]) -> Result<Vec<u8>> {
        self.loans.fetch(self, ticket)
    }
}

impl std::fmt::Debug for Rma {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.engine.rank, self.engine.size)
    }
}
