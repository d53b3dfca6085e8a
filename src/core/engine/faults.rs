//! How a job fails, and the errors of single messages that wait for a call to return them.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Engine;
use crate::base::error::{Error, Result};
use crate::base::segments::job_has_ended;

/// Errors beyond this many, waiting for the program to poll, are counted and not kept.
const MOST_DEFERRED: usize = 16;

#[derive(Default)]
pub(super) struct Faults {
    /// The job's first failure. Once it is set, no transfer touches a local buffer.
    failure: OnceLock<Error>,
    /// Errors of single messages, which arise where nobody can be handed them.
    deferred: Mutex<VecDeque<Error>>,
    has_deferred: AtomicBool,
    /// The last error that a collective call gave all its ranks, and this rank's count of collective calls then.
    shared: Mutex<Option<(u64, Error)>>,
}

impl Engine {
    /// Fails the job for good, here and on every other rank, and returns its first failure.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        let mut first = false;
        let failure = self.faults.failure.get_or_init(|| {
            first = true;
            let failure = self.control.fail(error);
            self.halt();
            failure
        });
        if first {
            self.routes.doorbells.own().force();
            self.control.report(failure);
            (self.on_failure)();
        }
        failure.clone()
    }

    /// Ends every transfer and every wait, on this rank alone.
    pub fn shut_down(&self) {
        self.faults.failure.get_or_init(|| {
            self.halt();
            job_has_ended()
        });
        self.routes.doorbells.own().force();
    }

    /// Stops every transfer. Afterwards, nothing touches a buffer that the program lent.
    fn halt(&self) {
        self.give_up_closed_descriptors();
        self.routes.conduits().for_each(|conduit| conduit.halt());
        self.services().for_each(|service| service.halt());
    }

    /// Fails the job if a conduit has.
    #[inline(always)]
    pub fn fatal<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.fail(error))
    }

    #[inline(always)]
    pub fn require_alive(&self) -> Result<()> {
        match self.faults.failure.get() {
            None => Ok(()),
            Some(failure) => Err(failure.clone()),
        }
    }

    /// Notes that the other ranks of the collective call that is ending get `error` too.
    #[cold]
    pub fn shared(&self, error: Error) -> Error {
        *self.faults.shared.lock() = Some((self.watch.collective_calls(), error.clone()));
        error
    }

    /// For a rank that is giving up. If its last collective call failed everywhere, that is why, and so the job prints
    /// that error once instead of every rank's losing every other.
    pub fn fail_if_shared(&self) {
        let shared = self.faults.shared.lock().take().filter(|&(calls, _)| calls == self.watch.collective_calls());
        shared.map(|(_, error)| self.fail(error));
    }

    pub fn defer_error(&self, error: Error) {
        let mut deferred = self.faults.deferred.lock();
        if deferred.len() < MOST_DEFERRED {
            deferred.push_back(error);
        } else {
            self.watch.counters.count_lost_error();
        }
        self.faults.has_deferred.store(true, Ordering::Relaxed);
    }

    /// Hands over the oldest deferred error.
    #[inline(always)]
    pub fn take_deferred(&self) -> Result<()> {
        if self.faults.has_deferred.load(Ordering::Relaxed) { self.pop_deferred() } else { Ok(()) }
    }

    #[cold]
    fn pop_deferred(&self) -> Result<()> {
        let mut deferred = self.faults.deferred.lock();
        let oldest = deferred.pop_front();
        self.faults.has_deferred.store(!deferred.is_empty(), Ordering::Relaxed);
        oldest.map_or(Ok(()), Err)
    }
}
