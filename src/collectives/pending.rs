//! The handle to a non-blocking collective, and the one way in which every such collective starts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::protocol::{self, Call, Nothing};
use super::team::Team;
use crate::base::error::{Error, Result};
use crate::core::sync::{Channel, Collective, Purpose, Turn};
use crate::core::{Awaiting, EngineOf, Job, Operation, OperationFuture, Watchable, Watcher, into_future};

/// A collective that is under way. Any thread may test it or wait for it, in any order with others.
///
/// It advances whenever one of this rank's threads polls or waits, in any call. If it is dropped, the collective still
/// takes place, and its result is lost.
#[must_use = "the result and any error come from `wait`"]
pub struct Pending<'job, R>(State<'job, R>);

enum State<'job, R> {
    Finished(&'job Job, Result<R>),
    Queued {
        team: Team<'job>,
        purpose: Purpose,
        sequence: u64,
        outcome: Arc<Outcome<R>>,
    },
    /// A barrier that needs no task, with its number and what it gives.
    Arrived(Team<'job>, u64, fn() -> R),
}

struct Outcome<R> {
    is_ready: AtomicBool,
    value: Mutex<Option<Result<R>>>,
}

impl<'job, R> Pending<'job, R> {
    #[inline(always)]
    pub(super) fn finished(job: &'job Job, value: Result<R>) -> Self {
        Pending(State::Finished(job, value))
    }

    #[inline(always)]
    pub(super) fn arrived(team: Team<'job>, sequence: u64, value: fn() -> R) -> Self {
        Pending(State::Arrived(team, sequence, value))
    }

    /// Says whether the collective has finished here, after which `wait` returns at once. If not, it polls once first.
    #[inline]
    pub fn test(&mut self) -> Result<bool> {
        if let State::Queued { team, outcome, .. } = &self.0
            && team.channel.test_task(|| outcome.is_ready())?
        {
            self.0 = State::Finished(team.job, outcome.take());
        }
        if let &State::Arrived(ref team, sequence, value) = &self.0
            && team.channel.test_task(|| team.channel.has_passed(sequence))?
        {
            self.0 = State::Finished(team.job, team.channel.take_verdict(sequence).map(|()| value()));
        }
        match &self.0 {
            State::Finished(_, Ok(_)) => Ok(true),
            State::Finished(job, Err(error)) => job.channels().world.conclude(Err(error.clone())),
            State::Queued { .. } | State::Arrived(..) => Ok(false),
        }
    }

    /// Waits until the collective has finished here. Once it returns, even because the job has failed, nothing touches
    /// the collective's buffers. The exception is `IN_HANDLER`, here or from `test`: that call was refused, and the
    /// collective goes on.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        match self.0 {
            State::Finished(job, value) => job.channels().world.conclude(value),
            State::Queued { team, purpose, sequence, outcome } => {
                team.channel.wait_for_task(sequence, purpose, || outcome.is_ready())?;
                team.channel.conclude(outcome.take())
            }
            State::Arrived(Team { channel, .. }, sequence, value) => {
                channel.wait_for_task(sequence, Purpose::new(Collective::Barrier), || channel.has_passed(sequence))?;
                channel.conclude(channel.take_verdict(sequence).map(|()| value()))
            }
        }
    }
}

impl<R: Send + 'static> Watchable for Pending<'_, R> {
    fn engine(&self) -> EngineOf<'_> {
        let (State::Finished(job, _)
        | State::Queued { team: Team { job, .. }, .. }
        | State::Arrived(Team { job, .. }, ..)) = &self.0;
        job.channels().world.engine()
    }

    fn watch(&self, watcher: Watcher) -> Result<()> {
        match &self.0 {
            State::Finished(..) => Ok(()),
            State::Queued { outcome, .. } => {
                let outcome = outcome.clone();
                Awaiting::wake_when(self.engine().0, watcher, move || outcome.is_ready())
            }
            &State::Arrived(ref team, sequence, _) => {
                let channel = Arc::clone(&team.channel);
                Awaiting::wake_when(self.engine().0, watcher, move || channel.has_passed(sequence))
            }
        }
    }
}

impl<R: Send + 'static> Operation for Pending<'_, R> {
    type Value = R;

    fn test(&mut self) -> Result<bool> {
        Pending::test(self)
    }

    fn wait(self) -> Result<R> {
        Pending::wait(self)
    }
}

into_future!([R: Send + 'static] Pending<'_, R>);

impl<R> Outcome<R> {
    fn is_ready(&self) -> bool {
        self.is_ready.load(Acquire)
    }

    fn take(&self) -> Result<R> {
        self.value.lock().take().expect("it is ready, and is taken once")
    }
}

impl<R> std::fmt::Debug for Pending<'_, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            State::Finished(..) => f.write_str("Pending { finished }"),
            State::Arrived(_, sequence, _) => write!(f, "Pending {{ barrier number {sequence} }}"),
            State::Queued { purpose, sequence, .. } => {
                write!(f, "Pending {{ {} number {sequence} }}", purpose.collective.name())
            }
        }
    }
}

impl<'job> Team<'job> {
    /// Queues a collective, or the rest of the one that `turn` began.
    #[inline(never)]
    #[track_caller]
    pub(super) fn start<R: Send + 'static, M: Future<Output = Result<R>> + Send + 'static>(
        &self,
        purpose: Purpose,
        turn: Option<Turn<'_>>,
        machine: impl FnOnce(Arc<Channel>) -> M + Send + 'static,
    ) -> Result<Pending<'job, R>> {
        let outcome = Arc::new(Outcome { is_ready: AtomicBool::new(false), value: Mutex::new(None) });
        let shared = outcome.clone();
        let channel = Arc::clone(&self.channel);
        let task = async move {
            let value = machine(channel).await;
            *shared.value.lock() = Some(value);
            shared.is_ready.store(true, Release);
        };
        let sequence = self.channel.start_task(purpose, turn, task)?;
        Ok(Pending(State::Queued { team: self.clone(), purpose, sequence, outcome }))
    }

    /// Queues the news that this member's arguments are bad, and gives the error for them.
    #[cold]
    #[track_caller]
    pub(super) fn start_refusal(&self, collective: Collective, error: Error) -> Error {
        let call = Call::refusal(collective);
        let started =
            self.start(call.purpose(), None, move |port| async move { protocol::run(&*port, &call, &Nothing).await });
        started.err().unwrap_or(error)
    }
}
