//! The job: it starts the parts of core, gives their calls to the program, and ends them. No other part knows it.

mod builder;
mod events;
mod exit;
mod functions;
mod lanes;
mod memory;
mod messages;
mod races;
mod raw;
mod shared;
mod start;
mod sync;
mod transfers;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::builder::{Builder, init, is_launched};
use self::exit::ExitThread;
pub use self::exit::{ExitPolicy, exit};
pub use self::functions::FunctionScope;
pub use self::lanes::Lane;
pub use self::races::RaceChecker;
pub use self::raw::RawJob;
pub use self::shared::SharedJob;
use self::start::Parts;
use super::engine::{Checker, Engine, Serve};
use super::memory::{Memory, SegmentSize, Source};
use super::messages::Messenger;
use super::sync::{Channels, Collective, end_cascade};
use super::transfer::Rma;
use crate::am;
use crate::base::error::{Error, ErrorCode, Result, merge};
use crate::base::lane::LaneSet;
use crate::base::segments::no_such_rank;
use crate::base::windows::WindowCache;
use crate::base::worker::Worker;
use crate::bootstrap::{end_process, flush_output};
use crate::conduits::conduit::Polled;
use crate::conduits::routes::Path;
use crate::inspect::status::Stage;
use crate::inspect::{CrashThread, Observed, Reason, Traffic, Watch, examine_self};

/// This rank's part in a job. Share it between threads by reference: any thread may make any one-sided call at any
/// time. Every rank makes the same collective calls in the same order, from one thread at a time.
///
/// End it with [`finalize`](Job::finalize). If it is only dropped, the other ranks get `PEER_LOST`.
pub struct Job {
    // What can change is behind a pointer, so that a loop over a `&Job` may keep these fields in registers.
    rma: Rma,
    /// Filled only by init, and only while nothing can end the job behind a `&Job`.
    cache: WindowCache,
    engine: Arc<Engine>,
    memory: Box<Memory>,
    messenger: Messenger,
    channels: Box<Channels>,
    /// `None` once the job has ended.
    threads: Box<Mutex<Option<Threads>>>,
}

#[derive(Default)]
struct Threads {
    service: Option<Worker>,
    exit: Option<ExitThread>,
    crash: Option<CrashThread>,
}

impl Job {
    fn new(Parts { engine, memory, channels, settings, first_host, .. }: Parts) -> Result<Job> {
        let rma = Rma::new(engine.clone());
        let mut job = Job {
            messenger: Messenger::new(rma.clone(), &settings, first_host),
            rma,
            cache: WindowCache::EMPTY,
            engine: engine.clone(),
            memory: Box::new(memory),
            channels: Box::new(channels),
            threads: Box::default(),
        };
        let on_this_rank = |error: Error| {
            engine.fail(merge([(engine.rank, engine.control.host_of(engine.rank), error)]).expect("there is one"))
        };
        let threads = job.threads.get_mut().insert(Threads::default());
        threads.crash = CrashThread::start(&engine.watch).map_err(on_this_rank)?;
        // It comes before the service thread, which may hear of an exit at once.
        threads.exit = ExitThread::start(&engine, settings).map_err(on_this_rank)?;
        engine.control.hand_over();
        let served = engine.clone();
        let serve = move |stop: &_| served.serve(stop, |code| exit::hear_of_exit(&served, code));
        threads.service = Some(Worker::spawn("farside-service", serve).map_err(on_this_rank)?);
        Ok(job)
    }

    /// The second half of init, which either gives every rank a job or ends them all in good order.
    fn attach_at_init(mut self, all_attach: bool) -> Result<Job> {
        let (engine, source) = (&*self.engine, Source::Shared(SegmentSize::Configured));
        let attached = if all_attach { self.attach_in_step(source) } else { self.attach_from(source, Serve::Internal) };
        if let Err(error) = attached {
            engine.control.report(&error);
            let _ = self.leave();
            return Err(error);
        }
        engine.diagnostics.debug(format_args!("rank {} {}", engine.rank, engine.control.describe_cost()));
        self.cache.fill(&self.rma.windows);
        Ok(self)
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.engine.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.engine.size
    }

    /// The job's conduit. Ranks on one host share memory under any of them.
    pub fn conduit(&self) -> Path {
        self.engine.routes.path
    }

    /// The way that data really travels to `rank`.
    pub fn path_to(&self, rank: usize) -> Result<Path> {
        if rank >= self.size() {
            return Err(no_such_rank(rank, self.size()));
        }
        Ok(if self.engine.routes.is_neighbour(rank) { Path::Smp } else { self.conduit() })
    }

    /// Collective: completes every put and get, runs the handlers of all messages still on their way, and frees
    /// everything. The process may then start another job.
    ///
    /// It also returns an error of an earlier message that no call has reported yet.
    #[track_caller]
    pub fn finalize(self) -> Result<()> {
        self.require_finalizable().and_then(|()| self.finish())
    }

    fn require_finalizable(&self) -> Result<()> {
        if self.is_forked() {
            return Err(Error::new(ErrorCode::Forked, "a forked child cannot finalize its parent's job"));
        }
        am::forget_guards();
        am::require_polling("finalize")
    }

    /// The collective part of finalize.
    #[track_caller]
    fn finish(&self) -> Result<()> {
        let engine = &*self.engine;
        self.messenger.stop_handler_threads();
        engine.awaiting.stop(engine);
        engine.finish_pool()?;
        let mut voter = self.voter(Collective::Finalize)?;
        engine.watch.set_stage(Stage::Finalizing);
        Checker::of(engine).inspect(|checking| checking.report_unsent());
        if self.messenger.has_cascades() {
            end_cascade(&mut voter, &self.rma, &self.messenger)?;
        }
        // The first round brings in all requests, the second their replies, and the third news of dropped replies.
        for _ in 0..3 {
            self.rma.flush()?;
            engine.drain()?;
            voter.vote([0; 2], Serve::Everything)?;
            engine.wait(Reason::Drain, Serve::Everything, || {
                Ok((engine.poll(Serve::Everything)? == Polled::Idle).then_some(()))
            })?;
        }
        let races = Checker::of(engine).map_or(Ok(Ok(())), Checker::verdict)?;
        engine.control.send_record(engine.watch.record(engine.traffic()));
        self.leave()?;
        engine.watch.publish_records(engine.control.take_records());
        engine.take_deferred().and_then(|()| self.rma.take_refusal(LaneSet::ALL)).and(races)
    }

    /// Collective: the last step, after which a rank that goes is not missed.
    fn leave(&self) -> Result<()> {
        self.rma.flush()?;
        self.engine.drain()?;
        self.engine.routes.activity.while_asleep(|| self.engine.control.leave())
    }

    /// One-sided: ends every rank with exit status `code`, after flushing its output. In a forked child, it ends only
    /// that child.
    pub fn abort(&self, code: i32) -> ! {
        if !self.is_forked() {
            flush_output(None);
            examine_self(self.watch(), &format!("aborted with code {code}"));
            self.engine.control.abort(code);
        }
        end_process(code)
    }

    /// The error that has ended the job on every rank, if one has. The job has printed it, or left that to its launcher.
    ///
    /// ```
    /// let job = farside::init()?;
    /// assert!(job.alloc::<u8>(usize::MAX).is_err() && job.failure().is_none());
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn failure(&self) -> Option<Error> {
        self.engine.require_alive().err()
    }

    /// One-sided: this rank's traffic so far.
    ///
    /// ```
    /// let job = farside::Builder::new().set("FARSIDE_STATS", "on").init()?;
    /// job.store(job.alloc::<u64>(1)?.on(0).at(0), 1)?;
    /// assert_eq!(job.traffic().mapped.bytes, 8);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn traffic(&self) -> Traffic {
        self.engine.traffic()
    }

    /// One-sided: the calls that only language runtimes need. [`raw`](crate::raw) has an example.
    #[inline(always)]
    pub fn raw(&self) -> RawJob<'_> {
        RawJob { job: self }
    }
}

/// For teams and data structures.
impl Job {
    pub(crate) fn is_forked(&self) -> bool {
        self.engine.is_forked()
    }

    #[inline(always)]
    pub(crate) fn watch(&self) -> &Watch {
        &self.engine.watch
    }

    pub(crate) fn checking(&self) -> Option<Checker<'_>> {
        Checker::of(&self.engine)
    }

    /// Keeps an error that has no caller, for a later call to return.
    pub(crate) fn defer_error(&self, error: Error) {
        self.engine.defer_error(error);
    }

    /// Notes that the other ranks of the collective call that is ending get `error` too.
    pub(crate) fn shared_error(&self, error: Error) -> Error {
        self.engine.shared(error)
    }
}

impl Job {
    /// Stops the threads and every operation, on this rank alone. The memory stays mapped.
    fn end(&self) {
        let (engine, threads) = (&self.engine, self.threads.lock().take());
        let Some(Threads { service, exit, crash }) = threads else { return };
        engine.fail_if_shared();
        Checker::of(engine).inspect(|checking| checking.before_failing());
        exit.into_iter().for_each(|thread| thread.stop(engine.require_alive().is_err()));
        crash.into_iter().for_each(CrashThread::stop);
        service.into_iter().for_each(|thread| thread.stop(|| engine.routes.activity.wake_service()));
        engine.control.close();
        // The handler thread may be waiting for a peer, and must give up.
        engine.shut_down();
        self.messenger.stop_handler_threads();
        engine.awaiting.stop(engine);
        engine.routes.segments.close();
        engine.awaiting.wake_all(engine);
        engine.handlers.typed.free_all();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.engine.is_forked() {
            // The threads and the connections are the parent's.
            let handler_threads = std::mem::take(self.messenger.handler_threads.get_mut());
            return std::mem::forget((self.engine.clone(), self.threads.get_mut().take(), handler_threads));
        }
        self.end();
        // A handle may have started threads since the job ended.
        self.messenger.stop_handler_threads();
        self.channels.close();
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Job {{ rank {} of {} on {} }}", self.rank(), self.size(), self.conduit())
    }
}
