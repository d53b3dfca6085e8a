//! Waiting for a collective step over the control tree, with or without the service thread.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::{Control, State};
use crate::base::error::Result;
use crate::base::wait::{NAP, await_readable};
use crate::bootstrap::end_process;
use crate::bootstrap::table::Table;
use crate::bootstrap::tree::{Contribution, Frame};

/// What a rank keeps doing while it waits for a gather.
pub(super) struct SideWork<'a> {
    pub work: &'a mut dyn FnMut(),
    /// Readable when there is work. Without one, the rank looks every millisecond.
    pub socket: Option<BorrowedFd<'a>>,
}

impl Control {
    /// Collective. The outer error is the job's failure, and the inner one is merged from the ranks' parts.
    pub(super) fn exchange(&self, part: Result<Vec<u8>>, idle: Option<SideWork<'_>>) -> Result<Result<Table>> {
        let mut state = self.state.lock();
        // After a failure this rank may have skipped a step, and its part would pass for that step's.
        state.require_going()?;
        state.handle(self.rank(), Frame::Gather(Contribution::new(self.rank(), part)));
        let number = state.steps;
        drop(state);
        self.during_step(number, || self.await_outcome(idle))
    }

    /// Shows the program as waiting in step `number` while `wait` runs.
    pub(super) fn during_step<T>(&self, number: u64, wait: impl FnOnce() -> T) -> T {
        self.monitor.set_step(Some(number));
        let outcome = wait();
        self.monitor.set_step(None);
        outcome
    }

    fn await_outcome(&self, mut idle: Option<SideWork<'_>>) -> Result<Result<Table>> {
        let (timeout, socket) = (idle.is_some().then_some(NAP), idle.as_ref().and_then(|side| side.socket));
        loop {
            idle.iter_mut().for_each(|side| (side.work)());
            let mut state = self.state.lock();
            // An outcome counts before a failure, which may only be a quicker rank that has gone on to exit.
            if let Some(outcome) = state.tree.gathered.take() {
                state.steps += 1;
                return Ok(outcome);
            }
            state.require_going()?;
            match (state.has_service_thread, timeout) {
                (true, Some(timeout)) => drop(self.served.wait_for(&mut state, timeout)),
                (true, None) => self.served.wait(&mut state),
                (false, _) => {
                    drop(state);
                    let rest = self.rest();
                    match socket {
                        Some(socket) => drop(await_readable(&[self.descriptor(), socket], Some(rest))),
                        None => self.poller.sleep(Some(rest.min(timeout.unwrap_or(Duration::MAX)))),
                    }
                    self.serve();
                    self.look();
                }
            }
        }
    }

    /// Waits until `socket` is readable or the job fails, and keeps the tree served meanwhile.
    pub(in crate::bootstrap) fn await_socket(&self, socket: BorrowedFd<'_>) -> Result<()> {
        let state = self.state.lock();
        let (number, is_served) = (state.steps, state.has_service_thread);
        drop(state);
        let watched = if is_served { vec![socket] } else { vec![socket, self.descriptor()] };
        self.during_step(number, || {
            loop {
                self.check()?;
                if await_readable(&watched, Some(100 * NAP))[0] {
                    return Ok(());
                }
            }
        })
    }

    /// For a part of init that waits by itself: keeps the tree served, and gives the job's failure if it has one.
    pub fn check(&self) -> Result<()> {
        if !self.state.lock().has_service_thread {
            self.serve();
            self.look();
        }
        self.state.lock().require_going()
    }

    /// Shows `work`, which calls [`check`](Control::check), as a wait for the other ranks.
    pub fn while_waiting<T>(&self, work: impl FnOnce() -> T) -> T {
        let number = self.state.lock().steps;
        self.during_step(number, work)
    }
}

impl State {
    /// Until there is a service thread to do so, it ends the process of a job that has been aborted.
    pub(super) fn require_going(&self) -> Result<()> {
        if let Some(code) = self.tree.abort.filter(|_| !self.has_service_thread) {
            end_process(code);
        }
        self.tree.failure.clone().map_or(Ok(()), Err)
    }
}
