//! Transfers whose local memory another runtime vouches for.

use super::Rma;
use super::event::Event;
use super::launch::{LENT, Launched, Local, way_by};
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::pointer::GlobalSlice;
use crate::conduits::conduit::Mode;
use crate::core::engine::Serve;

/// A put or get between a global slice and as many bytes at a raw pointer. See [`RawJob::start`](crate::raw::RawJob::start).
#[derive(Clone, Copy)]
#[must_use]
pub struct RawTransfer {
    remote: GlobalSlice<u8>,
    local: Local,
    mode: Mode,
}

/// The two completions of a [`RawTransfer`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RawEvents {
    /// The local memory is free.
    pub released: Event,
    /// The data has arrived, which implies `released`.
    pub done: Event,
}

impl RawTransfer {
    /// Fills all of `to` from `source`.
    #[inline]
    pub fn put(to: GlobalSlice<u8>, source: *const u8) -> RawTransfer {
        RawTransfer { remote: to, local: Local::Source(source), mode: LENT }
    }

    /// Copies all of `from` to `target`.
    #[inline]
    pub fn get(from: GlobalSlice<u8>, target: *mut u8) -> RawTransfer {
        RawTransfer { remote: from, local: Local::Target(target), mode: LENT }
    }

    /// Says that the caller will wait at once, so that nothing is held back to travel with later transfers.
    #[inline]
    pub fn awaited(mut self) -> RawTransfer {
        self.mode.awaited = true;
        self
    }

    /// Says that the caller wants a put's source back soon, which is worth a copy unless it is large.
    #[inline]
    pub fn copied(mut self) -> RawTransfer {
        self.mode.lends_source = false;
        self
    }
}

impl RawTransfer {
    /// # Safety
    /// As for [`RawJob::start`](crate::raw::RawJob::start).
    #[inline]
    #[track_caller]
    pub(in crate::core) unsafe fn start(self, rma: &Rma) -> Result<RawEvents> {
        let RawTransfer { remote, local, mode } = self;
        // SAFETY: the caller's promise.
        let Launched { released, done } = unsafe { rma.launch(remote, local, remote.len(), mode) }?;
        self.note_write(rma, done);
        Ok(RawEvents { released, done })
    }

    /// # Safety
    /// As for `start`.
    #[track_caller]
    pub(in crate::core) unsafe fn try_start(self, rma: &Rma) -> Result<Option<RawEvents>> {
        let (engine, RawTransfer { remote, local, mode }) = (&*rma.engine, self);
        if engine.routes.segments.resolve(remote, remote.len())?.is_some()
            || remote.is_empty()
            || engine.checker.is_some()
        {
            // SAFETY: the caller's promise.
            return unsafe { self.start(rma) }.map(Some);
        }
        engine.require_alive()?;
        let (at, length, mode) = (remote.start.address(), remote.len(), Mode { lane: Lane::current(), ..mode });
        let rdma = engine.routes.network_for(at);
        // SAFETY: the caller's promise, and the range has been checked.
        let Some(first) = unsafe { rma.try_start(rdma, at, local, length, mode) }? else {
            return engine.poll(Serve::Internal).map(|_| None);
        };
        engine.watch.count_transfer(local.kind(), at.rank, length, way_by(rdma));
        // SAFETY: as above.
        let Launched { released, done } = unsafe { rma.launch_rest(Some(first), at, local, length, mode) }?;
        self.note_write(rma, done);
        Ok(Some(RawEvents { released, done }))
    }

    /// `launch` does not record an `awaited` put as outstanding. This call returns before the wait, so it records the put
    /// for unlocks.
    #[inline]
    fn note_write(self, rma: &Rma, done: Event) {
        if self.mode.awaited && matches!(self.local, Local::Source(_)) && done != Event::COMPLETE {
            rma.writers.note(Lane::current());
        }
    }
}
