//! Handlers on several threads at once. A conduit delivers a class on one thread at a time, so that thread copies each
//! request into a queue, and the pool's threads take them from there.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_queue::ArrayQueue;
use parking_lot::Mutex;

use super::handlers::is_for;
use super::{Chore, Engine, Serve};
use crate::am;
use crate::am::typed::{COUNTED, ECHO, FORWARD};
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::conduits::conduit::{Class, Incoming};
use crate::inspect::{Delivery, Reason};

/// With this many requests waiting, the thread that delivers the next runs it, which holds the senders back.
const MOST_WAITING: usize = 64;

pub(super) struct Pool {
    waiting: ArrayQueue<Request>,
    /// The number of the next request, and those of the requests whose handlers have not returned.
    unfinished: Mutex<(u64, BTreeSet<u64>)>,
}

struct Request {
    number: u64,
    source: usize,
    lane: Lane,
    tag: u16,
    /// Words, so that the payload is aligned.
    words: Vec<u64>,
    length: usize,
}

impl Default for Pool {
    fn default() -> Pool {
        Pool { waiting: ArrayQueue::new(MOST_WAITING), unfinished: Mutex::default() }
    }
}

impl Engine {
    /// Sends requests to the pool from now on, or else no longer. Only one thread at a time calls it.
    pub fn use_pool(&self, is_used: bool) {
        self.chores.set(Chore::Pool, is_used);
    }

    /// The work of a handler thread: it polls, and runs what the pool holds, until it is stopped or the job fails.
    pub fn run_handlers_until(&self, stop: &AtomicBool) -> Result<()> {
        let delivery = self.watch.add_handler_thread();
        let next = || Ok(self.pool.waiting.pop().map(Some).or(stop.load(Ordering::SeqCst).then_some(None)));
        while let Some(request) = self.wait(Reason::Work, Serve::Everything, next)? {
            self.run_pooled(&delivery, request)?;
        }
        Ok(())
    }

    /// Waits until the requests that the pool has now have been handled. It runs those that are still queued itself,
    /// since the caller may be the only thread that is free, or the pool's threads may have ended.
    #[track_caller]
    pub fn finish_pool(&self) -> Result<()> {
        let next = self.pool.unfinished.lock().0;
        let are_handled = || self.pool.unfinished.lock().1.first().is_none_or(|&oldest| oldest >= next);
        if are_handled() {
            return Ok(());
        }
        let delivery = self.watch.add_handler_thread();
        let mut queued = std::iter::from_fn(|| self.pool.waiting.pop()).take(MOST_WAITING);
        queued.try_for_each(|request| self.run_pooled(&delivery, request))?;
        // The caller may be delivering a class, which a task of the yield hook's could wait for.
        am::without_yielding(|| self.wait(Reason::Messages, Serve::Replies, || Ok(are_handled().then_some(()))))
    }

    fn run_pooled(&self, delivery: &Delivery, request: Request) -> Result<()> {
        let Request { number, source, lane, tag, words, length } = request;
        let message = Incoming { source, lane, tag, bytes: &bytemuck::cast_slice(&words)[..length] };
        let _on_lane = lane.enter();
        self.run_handler(delivery, (Class::Request, !self.routes.is_neighbour(source)), message);
        self.pool.unfinished.lock().1.remove(&number);
        // The handler may have done what another thread waits for.
        self.routes.doorbells.wake_threads();
        self.push()
    }

    /// Says whether the pool has taken the request. If not, the caller runs its handler.
    #[cold]
    pub(super) fn offer_to_pool(&self, Incoming { source, lane, tag, bytes }: Incoming<'_>) -> bool {
        // An echo's reply says that the requests before it have been handled. An error here is the job's failure, which
        // every wait reports.
        if is_for(ECHO, tag, bytes) {
            let _ = self.finish_pool();
            return false;
        }
        // A sender's flush must come after its earlier batches.
        if is_for(FORWARD | COUNTED, tag, bytes) {
            return false;
        }
        let mut unfinished = self.pool.unfinished.lock();
        let (next, numbers) = &mut *unfinished;
        let (number, words, length) = (*next, bytemuck::pod_collect_to_vec(bytes), bytes.len());
        let is_taken = self.pool.waiting.push(Request { number, source, lane, tag, words, length }).is_ok();
        if is_taken {
            *next += 1;
            numbers.insert(number);
            drop(unfinished);
            self.routes.doorbells.wake_threads();
        }
        is_taken
    }
}
