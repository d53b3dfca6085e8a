//! The handle to a job, and the ways that it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::barrier::{Ballot, Call};
use super::progress::Serve;
use super::runtime::Runtime;
use super::service::Worker;
use super::wait::Reason;
use super::watch::{Coroner, Usher};
use crate::am;
use crate::base::error::{Error, ErrorCode, Result, merge};
use crate::base::segments::{Windows, no_such_rank};
use crate::base::status::Stage;
use crate::bootstrap::{end_process, flush_output};
use crate::conduits::conduit::Polled;
use crate::conduits::routes::Path;

/// This rank's part in a job. Share it between threads by reference: any thread may make any one-sided call at any
/// time. Every rank makes the same collective calls in the same order, from one thread at a time.
///
/// End it with [`finalize`](Job::finalize). If it is only dropped, the other ranks get `PEER_LOST`.
pub struct Job {
    pub(super) windows: Windows,
    pub(super) runtime: Arc<Runtime>,
    /// Boxed, so that nothing in a `&Job` can change and a loop may keep `windows` in registers.
    pub(super) handler_thread: Box<Mutex<Option<Worker>>>,
    service_thread: Option<Worker>,
    usher: Option<Usher>,
    coroner: Option<Coroner>,
    process: u32,
    /// Differs between the jobs of one process.
    pub(super) serial: u64,
}

impl Job {
    pub(super) fn new(runtime: Runtime) -> Result<Job> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let runtime = Arc::new(runtime);
        let mut job = Job {
            windows: runtime.segments.windows(),
            runtime: runtime.clone(),
            handler_thread: Box::default(),
            service_thread: None,
            usher: None,
            coroner: None,
            process: std::process::id(),
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
        };
        let on_this_rank =
            |error: Error| merge([(runtime.rank, runtime.control.host_of(runtime.rank), error)]).expect("there is one");
        job.coroner = runtime.fatal(Coroner::start(&runtime).map_err(on_this_rank))?;
        // It comes before the service thread, which may hear of an exit at once.
        job.usher = runtime.fatal(Usher::start(&runtime).map_err(on_this_rank))?;
        runtime.control.hand_over(Arc::<Runtime>::downgrade(&runtime));
        let served = runtime.clone();
        let spawned = Worker::spawn("farside-service", move |stop| served.serve(stop)).map_err(on_this_rank);
        job.service_thread = Some(job.runtime.fatal(spawned)?);
        Ok(job)
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.runtime.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.runtime.size
    }

    /// The job's conduit. Ranks on one host share memory under any of them.
    pub fn conduit(&self) -> Path {
        self.runtime.routes.path
    }

    /// The way that data really travels to `rank`.
    pub fn path_to(&self, rank: usize) -> Result<Path> {
        if rank >= self.size() {
            return Err(no_such_rank(rank, self.size()));
        }
        Ok(if self.runtime.routes.smp.reaches(rank) { Path::Smp } else { self.conduit() })
    }

    /// Collective: completes every put and get, runs the handlers of all messages still on their way, and frees
    /// everything. The process may then start another job.
    ///
    /// It also returns an error of an earlier message that no call has reported yet.
    #[track_caller]
    pub fn finalize(self) -> Result<()> {
        if self.is_forked() {
            return Err(Error::new(ErrorCode::Forked, "a forked child cannot finalize its parent's job"));
        }
        am::forget_guards();
        am::require_polling("finalize")?;
        self.stop_handler_thread();
        let runtime = &*self.runtime;
        let mut turn = runtime.take_turn(Call::Finalize)?;
        runtime.set_stage(Stage::Finalizing);
        // The first round brings in all requests, the second their replies, and the third news of dropped replies.
        for _ in 0..3 {
            runtime.flush()?;
            runtime.drain()?;
            turn.vote(Ballot::new(Call::Finalize, [0; 2]), Serve::Everything)?;
            runtime.wait(Reason::Drain, Serve::Everything, || {
                Ok((runtime.poll(Serve::Everything)? == Polled::Idle).then_some(()))
            })?;
        }
        runtime.send_record();
        self.leave()?;
        runtime.publish_records();
        runtime.take_deferred().and_then(|()| runtime.take_refusal())
    }

    /// Collective: the last step, after which a rank that goes is not missed.
    pub(super) fn leave(&self) -> Result<()> {
        self.runtime.flush()?;
        self.runtime.drain()?;
        self.runtime.routes.activity.while_asleep(|| self.runtime.control.leave())
    }

    /// One-sided: ends every rank with exit status `code`, after flushing its output. In a forked child, it ends only
    /// that child.
    pub fn abort(&self, code: i32) -> ! {
        if !self.is_forked() {
            flush_output(None);
            self.runtime.examine_self(&format!("aborted with code {code}"));
            self.runtime.control.abort(code);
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
        self.runtime.require_alive().err()
    }

    pub(super) fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }

    fn stop_handler_thread(&self) {
        if let Some(thread) = self.handler_thread.lock().take() {
            thread.stop(|| self.runtime.routes.smp.wake_threads());
        }
    }
}

impl Runtime {
    /// Waits until every message sent has reached its target's queues.
    #[track_caller]
    pub fn drain(&self) -> Result<()> {
        self.wait(Reason::Drain, Serve::permitted(), || {
            Ok((!self.owes_messages() && self.routes.conduits().all(|conduit| conduit.is_drained())).then_some(()))
        })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.is_forked() {
            // The threads and the connections are the parent's.
            return std::mem::forget((
                self.runtime.clone(),
                self.service_thread.take(),
                self.usher.take(),
                self.coroner.take(),
                self.handler_thread.get_mut().take(),
            ));
        }
        self.runtime.fail_if_shared();
        self.usher.take().into_iter().for_each(|usher| usher.stop(self.failure().is_some()));
        self.coroner.take().into_iter().for_each(Coroner::stop);
        if let Some(thread) = self.service_thread.take() {
            thread.stop(|| self.runtime.routes.activity.wake_service());
        }
        self.runtime.control.close();
        // The handler thread may be waiting for a peer, and must give up.
        self.runtime.shut_down();
        self.stop_handler_thread();
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Job {{ rank {} of {} on {} }}", self.rank(), self.size(), self.conduit())
    }
}
