//! Payloads that fit no message. The sender exposes one and sends the ticket. The receiver gets the bytes, and says so.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Rma;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::Lane;
use crate::base::private::PrivateAccess;
use crate::conduits::conduit::Incoming;
use crate::core::engine::{Engine, Letter, Recipient, Service};
use crate::core::memory::{Exposed, exposed};

/// The index of a segment whose payload has been fetched.
const RETURNED: u16 = 48;
const TAGS: Range<u16> = 48..56;

#[derive(Default)]
pub(in crate::core) struct Loans {
    /// By segment index.
    open: Mutex<HashMap<u32, (Exposed, Vec<u8>)>>,
    bytes: AtomicUsize,
}

impl Loans {
    pub(super) fn start(engine: &Engine) -> Arc<Loans> {
        let loans = Arc::new(Loans::default());
        engine.register(TAGS, loans.clone());
        loans
    }

    /// The bytes that are lent now.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(super) fn lend(&self, engine: &Engine, mut payload: Vec<u8>) -> Result<Vec<u8>> {
        // SAFETY: the vector stays in `open`, unused, until it has been withdrawn or the engine is dropped.
        let exposed = unsafe { exposed::expose_privately(engine, payload.as_mut_slice()) }?;
        let (ticket, index) = (exposed.ticket().to_vec(), exposed.memory().start.address().segment);
        self.bytes.fetch_add(payload.len(), Relaxed);
        self.open.lock().insert(index, (exposed, payload));
        Ok(ticket)
    }

    pub(super) fn fetch(&self, rma: &Rma, ticket: &[u8]) -> Result<Vec<u8>> {
        let (engine, memory) = (&*rma.engine, exposed::adopt_privately(&rma.engine, ticket)?);
        let index = memory.start.address().segment;
        if memory.rank() == engine.rank {
            return self
                .end(engine, index)
                .ok_or_else(|| Error::new(ErrorCode::BadArgument, "no such payload is lent"));
        }
        let mut payload = vec![0; memory.len()];
        let access = PrivateAccess::grant(&engine.routes.segments);
        let outcome = rma.get(memory, &mut payload);
        drop(access);
        exposed::forget_any(engine, memory)?;
        let to = Recipient { lane: Lane::current(), peer: memory.rank(), queue: RETURNED };
        engine.outbox.send(to, Letter::new(RETURNED, &index.to_ne_bytes()));
        outcome.map(|()| payload)
    }

    fn end(&self, engine: &Engine, index: u32) -> Option<Vec<u8>> {
        let (exposed, payload) = self.open.lock().remove(&index)?;
        exposed::withdraw(engine, exposed);
        self.bytes.fetch_sub(payload.len(), Relaxed);
        Some(payload)
    }
}

impl Service for Loans {
    fn handle(&self, engine: &Engine, message: Incoming<'_>) -> Option<()> {
        self.end(engine, u32::from_ne_bytes(message.bytes.try_into().ok()?)).map(drop)
    }
}
