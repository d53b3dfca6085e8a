//! The handle to a non-blocking collective, and the one way in which every such collective starts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::protocol::{self, Call, Form, Nothing};
use super::team::Team;
use crate::base::error::{Error, Result};
use crate::core::exchange::{End, Purpose};

/// A collective that is under way. Any thread may test it or wait for it, in any order with others.
///
/// It advances whenever one of this rank's threads polls or waits, in any call. If it is dropped, the collective still
/// takes place, and its result is lost.
#[must_use = "the result and any error come from `wait`"]
pub struct Pending<'job, R> {
    team: Team<'job>,
    purpose: Purpose,
    sequence: u64,
    outcome: Arc<Outcome<R>>,
}

struct Outcome<R> {
    is_ready: AtomicBool,
    value: Mutex<Option<Result<R>>>,
}

impl<R> Pending<'_, R> {
    /// Polls once, and says whether the collective has finished here, after which `wait` returns at once.
    pub fn test(&mut self) -> Result<bool> {
        let is_ready = self.team.job.test_task(|| self.outcome.is_ready.load(Acquire))?;
        match is_ready.then(|| self.outcome.value.lock()).as_deref() {
            Some(Some(Err(error))) => Err(error.clone()),
            _ => Ok(is_ready),
        }
    }

    /// Waits until the collective has finished here. Once it returns, even because the job has failed, nothing touches
    /// the collective's buffers.
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        let Pending { team, purpose, sequence, outcome } = self;
        team.job.wait_for_task((&team.channel, sequence), purpose, || outcome.is_ready.load(Acquire))?;
        outcome.value.lock().take().expect("it is ready")
    }
}

impl<R> std::fmt::Debug for Pending<'_, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pending {{ {} number {} }}", self.purpose.call, self.sequence)
    }
}

impl<'job> Team<'job> {
    /// Queues a collective.
    ///
    /// # Safety
    /// As for `Job::start_task`.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn start<R: Send + 'static, M: Future<Output = Result<R>> + Send + 'static>(
        &self,
        purpose: Purpose,
        machine: impl FnOnce(End<'static>) -> M + Send + 'static,
    ) -> Result<Pending<'job, R>> {
        let outcome = Arc::new(Outcome { is_ready: AtomicBool::new(false), value: Mutex::new(None) });
        let shared = outcome.clone();
        let task = |end| async move {
            let value = machine(end).await;
            *shared.value.lock() = Some(value);
            shared.is_ready.store(true, Release);
        };
        // SAFETY: the caller's promise.
        let sequence = unsafe { self.job.start_task(&self.channel, purpose, task) }?;
        Ok(Pending { team: self.clone(), purpose, sequence, outcome })
    }

    /// Queues the news that this member's arguments are bad, and gives the error for them.
    #[cold]
    #[track_caller]
    pub(super) fn start_refusal(&self, form: Form, error: Error) -> Error {
        let call = Call::refusal(form);
        // SAFETY: the machine only lends its end to the protocol.
        let started =
            unsafe { self.start(call.purpose(), move |end| async move { protocol::run(&end, &call, &Nothing).await }) };
        started.err().unwrap_or(error)
    }
}
