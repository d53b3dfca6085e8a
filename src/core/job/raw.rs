//! What another runtime needs to build on: transfers whose local memory it vouches for, and looks that never wait.

use std::cell::Cell;
use std::convert::Infallible;

use super::event::Event;
use super::job::Job;
use super::progress::Serve;
use super::rma::{LENT, Launched, Local};
use super::traffic::Way;
use super::wait::Reason;
use super::watch::Kind;
use crate::am;
use crate::base::address::Address;
use crate::base::error::{Error, Result};
use crate::base::pointer::GlobalSlice;
use crate::base::segments::no_such_rank;
use crate::base::wait::Crowding;
use crate::conduits::conduit::{Class, MAX_TRAILER, Mode, Polled};

/// How many polls in a row find nothing before a rank that shares its CPU gives that up.
const IDLE_POLLS: u32 = 64;

/// A job's calls for language runtimes. See [the module](crate::raw).
#[derive(Clone, Copy, Debug)]
pub struct RawJob<'job> {
    pub(super) job: &'job Job,
}

impl Job {
    /// One-sided: the calls that only language runtimes need. [`raw`](crate::raw) has an example.
    #[inline(always)]
    pub fn raw(&self) -> RawJob<'_> {
        RawJob { job: self }
    }
}

/// A put or get between a global slice and as many bytes at a raw pointer. See [`RawJob::start`].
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

/// Transfers, room and polling. All are one-sided.
impl RawJob<'_> {
    /// Starts a transfer. After an error, nothing touches the local memory.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let (bytes, source) = (job.alloc::<u8>(3)?.on(0), [1, 2, 3]);
    /// // SAFETY: `source` outlives the wait.
    /// let events = unsafe { job.raw().start(farside::raw::RawTransfer::put(bytes, source.as_ptr())) }?;
    /// job.wait(events.done)?;
    /// assert_eq!(job.load(bytes.at(2))?, 3);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    ///
    /// # Safety
    /// The local memory is as long as the slice. It stays valid, and otherwise unused, until `released` has happened
    /// or a wait for it has failed.
    #[inline]
    #[track_caller]
    pub unsafe fn start(self, RawTransfer { remote, local, mode }: RawTransfer) -> Result<RawEvents> {
        // SAFETY: the caller's promise.
        let Launched { released, done } = unsafe { self.job.runtime.launch(remote, local, remote.len(), mode) }?;
        Ok(RawEvents { released, done })
    }

    /// Like [`start`](RawJob::start), but gives `None`, with no effect, if it would have to wait before it could
    /// begin. A long transfer that has begun may still wait.
    ///
    /// # Safety
    /// As for `start`.
    #[track_caller]
    pub unsafe fn try_start(self, transfer: RawTransfer) -> Result<Option<RawEvents>> {
        let (runtime, RawTransfer { remote, local, mode }) = (&*self.job.runtime, transfer);
        if runtime.segments.resolve(remote, remote.len())?.is_some() || remote.is_empty() {
            // SAFETY: the caller's promise.
            return unsafe { self.start(transfer) }.map(Some);
        }
        runtime.require_alive()?;
        let (at, length) = (remote.start.address(), remote.len());
        let rdma = runtime.routes.network_to(at.rank);
        // SAFETY: the caller's promise, and the range has been checked.
        let Some(first) = unsafe { runtime.try_start(rdma, at, local, length, mode) }? else {
            return runtime.poll(Serve::Internal).map(|_| None);
        };
        let kind = if matches!(local, Local::Source(_)) { Kind::Put } else { Kind::Get };
        runtime.count_transfer(kind, at.rank, length, if rdma.is_some() { Way::Native } else { Way::Relayed });
        // SAFETY: as above.
        let Launched { released, done } = unsafe { runtime.launch_rest(Some(first), at, local, length, mode) }?;
        Ok(Some(RawEvents { released, done }))
    }

    /// Where `rank`'s first segment is mapped here, if the caller may copy to and from it in place of put and get. It
    /// may not while operations are being counted or traced.
    pub fn window(self, rank: usize) -> Option<*mut [u8]> {
        let length = self.job.runtime.segments.span(rank, 0)?.length as usize;
        let whole = GlobalSlice::<u8>::new(Address { rank, segment: 0, offset: 0 }, length);
        Some(std::ptr::slice_from_raw_parts_mut(self.job.windows.locate(whole, length)?, length))
    }

    /// Whether a request with this much payload could go to `rank` without waiting. Another sender may be quicker.
    pub fn has_room_for_request(self, rank: usize, payload: usize) -> Result<bool> {
        self.has_room(rank, Class::Request, payload)
    }

    /// The same for a reply. A handler may call it.
    pub fn has_room_for_reply(self, rank: usize, payload: usize) -> Result<bool> {
        self.has_room(rank, Class::Reply, payload)
    }

    fn has_room(self, rank: usize, class: Class, payload: usize) -> Result<bool> {
        let runtime = &*self.job.runtime;
        if rank >= runtime.size {
            return Err(no_such_rank(rank, runtime.size));
        }
        let length = payload.min(self.job.max_medium()) + MAX_TRAILER;
        let look = || runtime.fatal(runtime.routes.conduit_to(rank).has_room(rank, class, length));
        Ok(look()? || runtime.poll(Serve::Internal).and_then(|_| look())?)
    }

    /// Fails the job on every rank, which prints the [first failure](Job::failure) once, and returns that. It suits an
    /// error that many ranks have and none can pass on, such as a collective's.
    pub fn fail(self, error: Error) -> Error {
        self.job.runtime.fail(error)
    }

    /// Makes the calling thread a [handler thread](Job::start_handler_thread), whose wait never counts as a stall. It
    /// returns only with an error: the job's failure, or that of one message.
    #[track_caller]
    pub fn run_handlers(self) -> Result<Infallible> {
        am::require_polling("run_handlers")?;
        self.job.runtime.wait(Reason::Work, Serve::Everything, || self.job.runtime.take_deferred().map(|()| None))
    }

    /// [`poll`](Job::poll), for a program that polls in a loop of its own. Where ranks share CPUs, a run of polls that
    /// find nothing ends in a yield, since the awaited rank may need this CPU.
    #[inline]
    pub fn poll_politely(self) -> Result<()> {
        thread_local! {
            static IDLE: Cell<u32> = const { Cell::new(0) };
        }
        am::require_outside_handlers("poll")?;
        let runtime = &*self.job.runtime;
        let polled = runtime.poll(Serve::permitted())?;
        if runtime.crowding == Crowding::Crowded {
            IDLE.set(if polled == Polled::Progress { 0 } else { IDLE.get() + 1 });
            if IDLE.get() == IDLE_POLLS {
                IDLE.set(0);
                std::thread::yield_now();
            }
        }
        runtime.require_alive()?;
        runtime.take_deferred()
    }
}
