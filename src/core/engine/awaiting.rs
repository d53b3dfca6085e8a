//! The thread that waits in place of tasks, and wakes each when its operation is complete. It starts at the first await
//! that has to wait, and polls only while there is one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use parking_lot::{Condvar, Mutex};

use super::{Engine, Serve, Watcher};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::worker::Worker;
use crate::inspect::Reason;

/// Says whether an operation is over. It may own memory that the operation uses, and is dropped only after it has said
/// so, or once the conduits have halted.
type Condition = Box<dyn FnMut() -> bool + Send>;

#[derive(Default)]
pub(crate) struct Awaiting {
    state: Mutex<State>,
    has_work: Condvar,
    is_busy: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Those that the thread has not taken yet. A call needs none, since its reply wakes the task.
    conditions: Vec<(Condition, Waker)>,
    thread: Option<Worker>,
    is_stopped: bool,
}

impl Awaiting {
    /// Whether any task is waiting.
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    /// Wakes the watcher once `is_over` holds, or the job has failed.
    pub fn wake_when(
        engine: &Arc<Engine>,
        watcher: Watcher,
        is_over: impl FnMut() -> bool + Send + 'static,
    ) -> Result<()> {
        engine.awaiting.state.lock().conditions.push((Box::new(is_over), watcher.into_waker()));
        Awaiting::rouse(engine)?;
        // The thread may be asleep in a wait for the others.
        engine.routes.doorbells.wake_threads();
        Ok(())
    }

    /// Wakes the watcher once the call with this number has its reply, or the job has failed.
    pub fn wake_on_reply(engine: &Arc<Engine>, watcher: Watcher, call: u32) -> Result<()> {
        engine.handlers.typed.calls.wake_on_reply(call, watcher.into_waker());
        Awaiting::rouse(engine)
    }

    fn rouse(engine: &Arc<Engine>) -> Result<()> {
        let mut state = engine.awaiting.state.lock();
        if state.thread.is_none() && !state.is_stopped {
            let engine = engine.clone();
            state.thread = Some(Worker::spawn("farside-async", move |stop| Awaiting::run(&engine, stop))?);
        }
        engine.awaiting.is_busy.store(true, Relaxed);
        engine.awaiting.has_work.notify_one();
        Ok(())
    }

    fn run(engine: &Engine, stop: &AtomicBool) {
        let (Awaiting { state, has_work, is_busy }, calls) = (&engine.awaiting, &engine.handlers.typed.calls);
        let mut conditions: Vec<(Condition, Waker)> = Vec::new();
        while !stop.load(SeqCst) {
            let mut locked = state.lock();
            if conditions.is_empty() && locked.conditions.is_empty() && calls.awaited().is_none() {
                is_busy.store(false, Relaxed);
                if !locked.is_stopped {
                    has_work.wait(&mut locked);
                }
                continue;
            }
            drop(locked);
            // Each completion starts a new wait, so that only a real stall looks like one.
            let awaited = calls.awaited();
            let wait = || {
                engine.wait(Reason::Messages, Serve::Everything, || {
                    conditions.append(&mut state.lock().conditions);
                    let over =
                        conditions.extract_if(.., |(is_over, _)| is_over()).map(|(_, waker)| waker.wake()).count();
                    let is_idle = conditions.is_empty() && awaited.is_none();
                    Ok((over > 0 || is_idle || calls.awaited() != awaited || stop.load(SeqCst)).then_some(()))
                })
            };
            // A waker or the yield hook may panic, and the conditions must outlast the transfers.
            let outcome = catch_unwind(AssertUnwindSafe(wait)).map_err(std::mem::forget).unwrap_or_else(|()| {
                let summary = format!("a task's waker panicked on rank {}", engine.rank);
                Err(engine.fail(Error::new(ErrorCode::HandlerPanicked, summary)))
            });
            if outcome.is_err() {
                state.lock().conditions.append(&mut conditions);
                engine.awaiting.wake_all(engine);
            }
        }
        state.lock().conditions.append(&mut conditions);
    }

    /// Ends the thread. Tasks that still wait are woken when the job has ended.
    pub fn stop(&self, engine: &Engine) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        let thread = state.thread.take();
        drop(state);
        thread.into_iter().for_each(|thread| {
            thread.stop(|| {
                self.has_work.notify_one();
                engine.routes.doorbells.wake_threads();
            });
        });
    }

    /// For a job that has failed or ended, so that its conduits have halted.
    pub fn wake_all(&self, engine: &Engine) {
        let conditions = std::mem::take(&mut self.state.lock().conditions);
        for waker in conditions.into_iter().map(|(_, waker)| waker).chain(engine.handlers.typed.calls.take_wakers()) {
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake())).map_err(std::mem::forget);
        }
    }
}
