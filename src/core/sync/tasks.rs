//! Non-blocking collectives. Every poll by one of the program's threads advances the oldest of each team.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use parking_lot::Mutex;

use super::channel::{Channel, state};
use super::{Purpose, Turn};
use crate::am::require_outside_callbacks;
use crate::base::error::Result;
use crate::base::private::PrivateAccess;
use crate::conduits::conduit::Polled;
use crate::core::engine::{Chore, Engine, Serve};
use crate::inspect::{NumberedCall, Reason};

type Machine = Pin<Box<dyn Future<Output = ()> + Send>>;

/// [`Chore::Service`] is pending exactly while there are any, and changes under this lock.
#[derive(Default)]
pub(super) struct Tasks(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    busy: Vec<Queue>,
    /// The memory of the last queue to end, for the next to begin.
    spare: VecDeque<Machine>,
}

/// A channel in the state `QUEUED`, and its collectives.
struct Queue {
    machines: VecDeque<Machine>,
    channel: Arc<Channel>,
    last_call: NumberedCall,
}

impl Channel {
    /// Queues a collective and takes its first step if it is next. It returns its number. With a `turn`, the machine
    /// goes on with the collective that the turn has begun.
    #[track_caller]
    pub fn start_task(
        self: &Arc<Channel>,
        purpose: Purpose,
        turn: Option<Turn<'_>>,
        machine: impl Future<Output = ()> + Send + 'static,
    ) -> Result<u64> {
        require_outside_callbacks(purpose.collective.name())?;
        self.engine.require_alive()?;
        let machine = Box::pin(machine);
        let queues = &mut *self.common.tasks.0.lock();
        let has_begun = turn.map(std::mem::forget).is_some();
        let taken = self.try_change(if has_begun { state::HELD } else { state::FREE }, state::QUEUED);
        let index = match taken.or_else(|_| self.try_change(state::ARRIVED, state::QUEUED)) {
            Ok(before) => {
                let mut machines = std::mem::take(&mut queues.spare);
                if before == state::ARRIVED {
                    machines.push_back(Box::pin(self.clone().pass_arrival()));
                }
                queues.busy.push(Queue { machines, channel: self.clone(), last_call: purpose.numbered(0) });
                queues.busy.len() - 1
            }
            Err(state) => match queues.busy.iter().position(|queue| queue.channel.id == self.id) {
                Some(index) => index,
                None => return self.engine.require_alive().and(Err(self.unavailable(state, purpose))),
            },
        };
        let queue = &mut queues.busy[index];
        let sequence = self.sequence() + queue.machines.len() as u64;
        queue.last_call = purpose.numbered(sequence);
        if !has_begun {
            self.note_entry(queue.last_call, purpose.counted);
        }
        queue.machines.push_back(machine);
        // A thread that is rung for what comes after the first step must know that there is a task to advance.
        self.engine.chores.set(Chore::Service, true);
        self.engine.routes.doorbells.fencing.before_ringing();
        queues.advance(index);
        self.engine.chores.set(Chore::Service, !queues.busy.is_empty());
        Ok(sequence)
    }

    /// Polls once unless `is_done`, and says whether it is.
    pub fn test_task(&self, is_done: impl Fn() -> bool) -> Result<bool> {
        if is_done() {
            return Ok(true);
        }
        require_outside_callbacks("Pending::test")?;
        let polled = self.engine.poll(Serve::permitted()).and_then(|_| self.engine.require_alive());
        if is_done() { Ok(true) } else { polled.map(|()| false).inspect_err(|_| self.await_last_step()) }
    }

    #[inline]
    #[track_caller]
    pub fn wait_for_task(&self, sequence: u64, purpose: Purpose, is_done: impl Fn() -> bool) -> Result<()> {
        if is_done() {
            return Ok(());
        }
        require_outside_callbacks("Pending::wait")?;
        let reason = Reason::Collective(&self.watch, purpose.numbered(sequence));
        let outcome = self.engine.wait(reason, Serve::permitted(), || Ok(is_done().then_some(())));
        outcome.inspect_err(|_| self.await_last_step())
    }

    /// No step begins once the job has failed, so after this nothing touches a collective's buffers.
    fn await_last_step(&self) {
        drop(self.common.tasks.0.lock());
    }
}

impl Tasks {
    #[inline]
    pub fn try_lock(&self) -> Option<impl Sized> {
        self.0.try_lock()
    }

    /// The latest of the channel's collectives, if any is unfinished.
    pub fn last_call(&self, channel: &Channel) -> Option<NumberedCall> {
        self.0.lock().busy.iter().find(|queue| queue.channel.id == channel.id).map(|queue| queue.last_call)
    }

    /// For the program's threads alone, since it runs the program's operators.
    pub fn advance(&self, engine: &Engine) -> Polled {
        if require_outside_callbacks("poll").is_err() {
            return Polled::Idle;
        }
        let _no_access = PrivateAccess::suspend();
        let Some(mut queues) = self.0.try_lock() else { return Polled::Contended };
        if !(0..queues.busy.len()).rev().fold(false, |has_moved, index| queues.advance(index) | has_moved) {
            return Polled::Idle;
        }
        engine.chores.set(Chore::Service, !queues.busy.is_empty());
        Polled::Progress
    }

    pub fn clear(&self) {
        // An operator may be what drops the job, and then this lock is held.
        drop(self.0.try_lock().map(|mut queues| std::mem::take(&mut *queues)));
    }
}

impl Queues {
    /// Says whether anything happened. The last queue takes the place of one that ends.
    fn advance(&mut self, index: usize) -> bool {
        let Queue { machines, channel, .. } = &mut self.busy[index];
        let queued = machines.len();
        let (outcome, has_moved) = channel.step(|| {
            catch_unwind(AssertUnwindSafe(|| {
                while let Some(machine) = machines.front_mut()
                    && channel.engine.require_alive().is_ok()
                    && machine.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
                {
                    channel.end_call();
                    machines.pop_front();
                }
            }))
        });
        if let Err(panic) = outcome {
            // Dropping the payload could panic again.
            std::mem::forget(panic);
            channel.fail_for_operator();
        }
        if machines.len() == queued {
            return has_moved;
        }
        if machines.is_empty() {
            channel.release(state::FREE);
        }
        channel.engine.routes.doorbells.wake_threads();
        if machines.is_empty() {
            self.spare = self.busy.swap_remove(index).machines;
        }
        true
    }
}
