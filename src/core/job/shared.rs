//! A job that threads, tasks and handlers own together.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Job;
use crate::base::error::Result;
use crate::base::segments::job_has_ended;
use crate::base::windows::WindowCache;

/// A handle to a job that can be cloned and moved anywhere, and has all the job's calls.
///
/// ```
/// let job = farside::SharedJob::from(farside::init()?);
/// let (word, own) = (job.alloc::<u64>(1)?.on(0).at(0), job.clone());
/// let own = std::thread::spawn(move || own.store(word, 7).map(|()| own)).join().unwrap()?;
/// job.finalize()?;
/// assert!(own.load(word).is_err());
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedJob(Arc<(Job, AtomicBool)>);

impl From<Job> for SharedJob {
    fn from(mut job: Job) -> SharedJob {
        // Finalize makes later puts fail by closing the windows, and could not close a copy of them.
        job.cache = WindowCache::EMPTY;
        SharedJob(Arc::new((job, AtomicBool::new(false))))
    }
}

impl SharedJob {
    /// Collective: [`Job::finalize`], by one handle on each rank. Transfers, atomics, collective calls and
    /// [`Function`](crate::Function)s then fail with `PEER_LOST`, as does whatever is still awaited. Other requests reach nobody.
    /// The memory stays mapped until the last handle is dropped.
    #[track_caller]
    pub fn finalize(self) -> Result<()> {
        let (job, has_ended) = &*self.0;
        // A call that is refused leaves the job as it was, since other handles may be using it.
        job.require_finalizable()?;
        if has_ended.swap(true, Ordering::SeqCst) {
            return Err(job_has_ended());
        }
        let outcome = job.finish();
        job.end();
        outcome
    }
}

impl Deref for SharedJob {
    type Target = Job;

    #[inline]
    fn deref(&self) -> &Job {
        &self.0.0
    }
}
