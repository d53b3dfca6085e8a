//! Transfers whose local memory another runtime vouches for.

use super::Rma;
use super::event::Event;
use super::launch::{LENT, Launched, Local};
use crate::base::address::Address;
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::pointer::GlobalSlice;
use crate::conduits::conduit::Mode;
use crate::core::engine::Serve;
use crate::inspect::Way;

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

impl Rma {
    /// # Safety
    /// As for [`RawJob::start`](crate::raw::RawJob::start).
    #[inline]
    #[track_caller]
    pub unsafe fn start_raw(&self, RawTransfer { remote, local, mode }: RawTransfer) -> Result<RawEvents> {
        // SAFETY: the caller's promise.
        let Launched { released, done } = unsafe { self.launch(remote, local, remote.len(), mode) }?;
        Ok(RawEvents { released, done })
    }

    /// # Safety
    /// As for `start_raw`.
    #[track_caller]
    pub unsafe fn try_start_raw(&self, transfer: RawTransfer) -> Result<Option<RawEvents>> {
        let (engine, RawTransfer { remote, local, mode }) = (&*self.engine, transfer);
        if engine.routes.segments.resolve(remote, remote.len())?.is_some() || remote.is_empty() {
            // SAFETY: the caller's promise.
            return unsafe { self.start_raw(transfer) }.map(Some);
        }
        engine.require_alive()?;
        let (at, length, mode) = (remote.start.address(), remote.len(), Mode { lane: Lane::current(), ..mode });
        let rdma = engine.routes.network_to(at.rank);
        // SAFETY: the caller's promise, and the range has been checked.
        let Some(first) = unsafe { self.try_start(rdma, at, local, length, mode) }? else {
            return engine.poll(Serve::Internal).map(|_| None);
        };
        engine.watch.count_transfer(
            local.kind(),
            at.rank,
            length,
            if rdma.is_some() { Way::Native } else { Way::Relayed },
        );
        // SAFETY: as above.
        let Launched { released, done } = unsafe { self.launch_rest(Some(first), at, local, length, mode) }?;
        Ok(Some(RawEvents { released, done }))
    }

    /// All of `rank`'s first segment, if it is on the fast path.
    pub fn window(&self, rank: usize) -> Option<*mut [u8]> {
        let length = self.engine.routes.segments.span(rank, 0)?.length as usize;
        let whole = GlobalSlice::<u8>::new(Address { rank, segment: 0, offset: 0 }, length);
        Some(std::ptr::slice_from_raw_parts_mut(self.windows.locate(whole, length)?, length))
    }
}
