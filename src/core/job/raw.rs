//! What another runtime needs to build on: the handle to its calls, and looks and waits of its own.

use std::cell::Cell;
use std::convert::Infallible;

use super::Job;
use crate::am;
use crate::base::error::{Error, Result};
use crate::base::lane::Lane;
use crate::base::segments::no_such_rank;
use crate::base::wait::Crowding;
use crate::conduits::conduit::{Class, MAX_TRAILER, Polled};
use crate::core::engine::{Serve, Waiter};
use crate::inspect::{Reason, call_site};

/// How many polls in a row find nothing before a rank that shares its CPU gives that up.
const IDLE_POLLS: u32 = 64;

/// A job's calls for language runtimes. See [the module](crate::raw).
#[derive(Clone, Copy, Debug)]
pub struct RawJob<'job> {
    pub(super) job: &'job Job,
}

/// Room and polling. All are one-sided.
impl RawJob<'_> {
    /// Whether a request with this much payload could go to `rank` without waiting. Another sender may be quicker.
    pub fn has_room_for_request(self, rank: usize, payload: usize) -> Result<bool> {
        self.has_room(rank, Class::Request, payload)
    }

    /// The same for a reply. A handler may call it.
    pub fn has_room_for_reply(self, rank: usize, payload: usize) -> Result<bool> {
        self.has_room(rank, Class::Reply, payload)
    }

    fn has_room(self, rank: usize, class: Class, payload: usize) -> Result<bool> {
        let engine = &*self.job.engine;
        if rank >= engine.size {
            return Err(no_such_rank(rank, engine.size));
        }
        let length = payload.min(self.job.max_medium()) + MAX_TRAILER;
        let look = || engine.fatal(engine.routes.conduit_to(rank).has_room(Lane::current(), rank, class, length));
        Ok(look()? || engine.poll(Serve::Internal).and_then(|_| look())?)
    }

    /// Fails the job on every rank, which prints the [first failure](Job::failure) once, and returns that. It suits an
    /// error that many ranks have and none can pass on, such as a collective's. The [call site](call_site) joins it.
    #[doc(hidden)]
    pub fn fail(self, error: Error) -> Error {
        let site = call_site().map(|site| format!("rank {} found it at {site}", self.job.rank()));
        self.job.engine.fail(site.into_iter().fold(error, Error::evidence))
    }

    /// Returns once the requests that this rank has sent itself have been handled, and their replies too.
    #[track_caller]
    #[doc(hidden)]
    pub fn deliver_own(self) -> Result<()> {
        am::require_polling("deliver_own")?;
        let engine = &*self.job.engine;
        engine.deliver_queued(Class::Request)?;
        engine.finish_pool()?;
        engine.deliver_queued(Class::Reply)?;
        engine.take_deferred()
    }

    /// Has the service thread call `hook` about twice a second until a rank exits, in place of any earlier one. A
    /// runtime whose inline code never polls can use it to make that code take a slow path now and then. It must not
    /// call farside, or wait.
    #[doc(hidden)]
    pub fn set_periodic_hook(self, hook: fn()) {
        *self.job.engine.periodic_hook.lock() = Some(hook);
    }

    /// Makes the calling thread a [handler thread](Job::start_handler_thread), whose wait never counts as a stall. It
    /// returns only with an error: the job's failure, or that of one message.
    #[track_caller]
    pub fn run_handlers(self) -> Result<Infallible> {
        am::require_polling("run_handlers")?;
        self.job.engine.wait(Reason::Work, Serve::Everything, || self.job.engine.take_deferred().map(|()| None))
    }

    /// [`poll`](Job::poll), for a program that polls in a loop of its own. Where ranks share CPUs, a run of polls that
    /// find nothing ends in a yield, since the awaited rank may need this CPU.
    #[inline]
    pub fn poll_politely(self) -> Result<()> {
        thread_local! {
            static IDLE: Cell<u32> = const { Cell::new(0) };
        }
        am::require_outside_handlers("poll")?;
        let engine = &*self.job.engine;
        let polled = engine.poll(Serve::permitted())?;
        if engine.crowding == Crowding::Crowded {
            IDLE.set(if polled == Polled::Progress { 0 } else { IDLE.get() + 1 });
            if IDLE.get() == IDLE_POLLS {
                IDLE.set(0);
                std::thread::yield_now();
            }
        }
        engine.require_alive()?;
        engine.take_deferred()
    }
}

impl<'job> RawJob<'job> {
    pub(crate) fn job(self) -> &'job Job {
        self.job
    }

    /// One-sided: starts a wait like that of [`wait_until`](crate::Job::wait_until), with the loop left to the caller.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let flag = job.alloc::<u64>(1)?.on(0).at(0);
    /// job.store(flag, 1)?;
    /// let mut waiter = job.raw().waiter()?;
    /// while job.load(flag)? == 0 {
    ///     waiter.step()?;
    /// }
    /// # drop(waiter);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn waiter(self) -> Result<Waiter<'job>> {
        Waiter::begin(&self.job.engine)
    }
}
