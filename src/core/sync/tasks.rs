//! Non-blocking collectives. Every poll by one of the program's threads advances the oldest of each team.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};

use parking_lot::Mutex;

use super::channel::{Channel, End, state};
use super::turn::{Purpose, Turn, operator_panicked, require_outside_callbacks, unavailable};
use crate::base::error::Result;
use crate::conduits::conduit::Polled;
use crate::core::job::Job;
use crate::core::progress::Serve;
use crate::core::runtime::Runtime;
use crate::core::wait::Reason;
use crate::core::watch::Collective;

type Machine = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Default)]
pub(super) struct Tasks {
    lanes: Mutex<Lanes>,
    occupied: AtomicBool,
}

#[derive(Default)]
struct Lanes {
    busy: Vec<Lane>,
    /// The queue of the last lane to end, for the next to begin.
    spare: VecDeque<Machine>,
}

/// A channel in the state `QUEUED`, and its collectives.
struct Lane {
    /// Dropped first, since its machines borrow the channel.
    queue: VecDeque<Machine>,
    channel: Arc<Channel>,
    last_call: Collective,
}

impl Tasks {
    /// The latest of the channel's collectives, if any is unfinished.
    pub fn last_call(&self, channel: &Channel) -> Option<Collective> {
        self.lanes.lock().busy.iter().find(|lane| lane.channel.id == channel.id).map(|lane| lane.last_call)
    }
}

impl Job {
    /// Queues the machine that `build` makes and takes its first step if it is next. It returns its number.
    /// With a `turn`, the machine goes on with the collective that the turn began.
    ///
    /// # Safety
    /// The end's lifetime is a pretence: the machine keeps it to itself, and does not use it when it is dropped.
    #[track_caller]
    pub(crate) unsafe fn start_task<M: Future<Output = ()> + Send + 'static>(
        &self,
        channel: &Arc<Channel>,
        purpose: Purpose,
        turn: Option<Turn<'_>>,
        build: impl FnOnce(End<'static>) -> M,
    ) -> Result<u64> {
        let (runtime, tasks) = (&*self.runtime, &self.runtime.exchange.tasks);
        require_outside_callbacks(purpose.call)?;
        runtime.require_alive()?;
        // SAFETY: the runtime owns the lane, the lane keeps the channel, and only they advance the machine.
        let end = unsafe { End { runtime: &*Arc::as_ptr(&self.runtime), channel: &*Arc::as_ptr(channel) } };
        let machine = Box::pin(build(end));
        let mut guard = tasks.lanes.lock();
        let lanes = &mut *guard;
        let has_begun = turn.map(std::mem::forget).is_some();
        if has_begun {
            channel.release(state::QUEUED);
        }
        let index = match if has_begun { Ok(state::HELD) } else { channel.try_take(state::QUEUED) } {
            Ok(_) => {
                let queue = std::mem::take(&mut lanes.spare);
                lanes.busy.push(Lane { queue, channel: channel.clone(), last_call: purpose.numbered(0) });
                lanes.busy.len() - 1
            }
            Err(state) => match lanes.busy.iter().position(|lane| lane.channel.id == channel.id) {
                Some(index) => index,
                None => return runtime.require_alive().and(Err(unavailable(state, purpose.call))),
            },
        };
        let lane = &mut lanes.busy[index];
        let sequence = channel.sequence() + lane.queue.len() as u64;
        lane.last_call = purpose.numbered(sequence);
        if !has_begun {
            runtime.begin_collective(channel.watch(runtime), lane.last_call, purpose.counted);
        }
        lane.queue.push_back(machine);
        // A thread that is rung for what comes after the first step must know that there is a task to advance.
        tasks.occupied.store(true, Relaxed);
        runtime.routes.smp.fencing().light();
        runtime.advance_lane(lanes, index);
        tasks.occupied.store(!lanes.busy.is_empty(), Relaxed);
        Ok(sequence)
    }

    /// Polls once unless `is_done`, and says whether it is.
    pub(crate) fn test_task(&self, is_done: impl Fn() -> bool) -> Result<bool> {
        if is_done() {
            return Ok(true);
        }
        require_outside_callbacks("Pending::test")?;
        let polled = self.runtime.poll(Serve::permitted()).and_then(|_| self.runtime.require_alive());
        if is_done() { Ok(true) } else { polled.map(|()| false).inspect_err(|_| self.await_last_step()) }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn wait_for_task(
        &self,
        (channel, sequence): (&Channel, u64),
        purpose: Purpose,
        is_done: impl Fn() -> bool,
    ) -> Result<()> {
        if is_done() {
            return Ok(());
        }
        require_outside_callbacks("Pending::wait")?;
        let reason = Reason::Team(channel.watch(&self.runtime), purpose.numbered(sequence));
        let outcome = self.runtime.wait(reason, Serve::permitted(), || Ok(is_done().then_some(())));
        outcome.inspect_err(|_| self.await_last_step())
    }

    /// No step begins once the job has failed, so after this nothing touches a collective's buffers.
    fn await_last_step(&self) {
        drop(self.runtime.exchange.tasks.lanes.lock());
    }
}

impl Runtime {
    #[inline(always)]
    pub(in crate::core) fn has_tasks(&self) -> bool {
        self.exchange.tasks.occupied.load(Relaxed)
    }

    /// For the program's threads alone, since it runs the program's operators.
    #[inline(never)]
    pub(in crate::core) fn advance_tasks(&self) -> Polled {
        let tasks = &self.exchange.tasks;
        if require_outside_callbacks("poll").is_err() {
            return Polled::Idle;
        }
        let Some(mut lanes) = tasks.lanes.try_lock() else { return Polled::Contended };
        let has_moved =
            (0..lanes.busy.len()).rev().fold(false, |any, index| self.advance_lane(&mut lanes, index) | any);
        if !has_moved {
            return Polled::Idle;
        }
        tasks.occupied.store(!lanes.busy.is_empty(), Relaxed);
        Polled::Progress
    }

    /// Says whether anything happened. The last lane takes the place of one that ends.
    fn advance_lane(&self, lanes: &mut Lanes, index: usize) -> bool {
        let Lane { queue, channel, .. } = &mut lanes.busy[index];
        let (end, queued) = (End { runtime: self, channel }, queue.len());
        let (outcome, has_moved) = end.step(|| {
            catch_unwind(AssertUnwindSafe(|| {
                while let Some(machine) = queue.front_mut()
                    && self.require_alive().is_ok()
                    && machine.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
                {
                    end.finish();
                    queue.pop_front();
                }
            }))
        });
        if let Err(panic) = outcome {
            // Dropping the payload could panic again.
            std::mem::forget(panic);
            self.fail(operator_panicked(self.rank));
        }
        if queue.len() == queued {
            return has_moved;
        }
        if queue.is_empty() {
            channel.release(state::FREE);
            lanes.spare = lanes.busy.swap_remove(index).queue;
        }
        self.routes.smp.wake_threads();
        true
    }
}
