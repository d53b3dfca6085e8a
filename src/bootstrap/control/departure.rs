//! The ways in which a job ends over the control tree: finalize, abort, and an exit that all ranks join.

use std::time::Duration;

use super::{Control, State, failure_line};
use crate::base::clock::Moment;
use crate::base::error::{Error, Result};
use crate::base::wait::NAP;
use crate::bootstrap::STALLED;
use crate::bootstrap::poller::Ready;
use crate::bootstrap::tree::{Exit, Frame};

/// How long rank 0 has to say which exit code came first. It may be stopped.
const RULING: Duration = Duration::from_secs(2);

impl Control {
    /// Collective: the last gather. After it, ranks may go without being missed.
    pub fn leave(&self) -> Result<()> {
        let mut state = self.state.lock();
        // A rank that starts again must not find this job's listener.
        state.admission = Default::default();
        state.leaving = true;
        drop(state);
        self.exchange(Ok(Vec::new()), None).map(drop)
    }

    /// Sends this rank's statistics and trace to rank 0. They are there once a later gather or departure is over.
    pub fn send_record(&self, record: Vec<u8>) {
        if !record.is_empty() {
            self.state.lock().handle(self.rank(), Frame::Record(record.into()));
        }
    }

    /// On rank 0: the records that have come.
    pub fn take_records(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.state.lock().tree.records)
    }

    /// Tells the launcher and every rank to end with `code`.
    pub fn abort(&self, code: i32) {
        let mut state = self.state.lock();
        match &state.launcher {
            Some(launcher) => launcher.tell(&format!("abort {code}")),
            None => self.diagnostics.warn(format_args!("rank {} aborted the job with code {code}", self.rank())),
        }
        state.reported = true;
        state.handle(self.rank(), Frame::Abort { code });
    }

    /// Proposes that the job end with `code`, and returns the code that came first. `None` if the job has failed.
    pub fn agree_on_exit(&self, code: i32) -> Option<i32> {
        let exit = Exit { rank: self.rank(), code };
        self.state.lock().handle(self.rank(), Frame::Propose(exit));
        self.serve_until(RULING, |state| state.tree.exit.is_some() || state.tree.failure.is_some());
        let mut state = self.state.lock();
        if state.tree.failure.is_none() {
            state.handle(self.rank(), Frame::Exit(exit));
        }
        state.tree.exit.map(|exit| exit.code)
    }

    /// During an exit: makes the other ranks wait for this one without a limit.
    pub fn ask_for_time(&self) {
        self.state.lock().handle(self.rank(), Frame::AskForTime);
    }

    pub fn is_asked_for_time(&self) -> bool {
        self.state.lock().tree.is_asked_for_time
    }

    /// During an exit: says that this rank is ready to go.
    pub fn declare_ready(&self, is_cut_short: bool) {
        self.state.lock().handle(self.rank(), Frame::Ready(is_cut_short.then_some(self.rank()).into_iter().collect()));
    }

    /// Whether all ranks are ready within `patience`.
    pub fn await_release(&self, patience: Duration) -> bool {
        self.serve_until(patience, |state| state.tree.is_released);
        self.state.lock().tree.is_released
    }

    /// Lets every rank go. If this rank has to name ranks that were cut short, it gets the rank that exited first, and them.
    pub fn release(&self) -> Option<(usize, Vec<usize>)> {
        let mut state = self.state.lock();
        state.handle(self.rank(), Frame::Release);
        let mut cut_short = std::mem::take(&mut state.tree.cut_short);
        cut_short.sort_unstable();
        Some((state.tree.exit?.rank, cut_short)).filter(|(_, ranks)| !ranks.is_empty())
    }

    /// The last word of a rank that has departed. Its last exit handlers may take `grace`.
    pub fn announce_exit(&self, code: i32, grace: Duration) {
        // Closing its link would now look to the rank like the launcher's end.
        if let Some(launcher) = self.state.lock().launcher.take() {
            launcher.tell(&format!("exit {code} {}", grace.as_millis()));
        }
    }

    /// It serves the tree itself, since the service thread may be stuck behind a thread that a signal has interrupted.
    fn serve_until(&self, patience: Duration, is_over: impl Fn(&State) -> bool) {
        let deadline = Moment::now() + patience;
        let mut state = self.state.lock();
        while !is_over(&state) && !deadline.has_passed() {
            self.served.wait_for(&mut state, 5 * NAP);
            state.read_links(&Ready::All, &self.poller);
            state.follow_search(self.rank());
        }
    }

    /// The job is about to end with `error` because of a stall, so a link that closes from now on means only that.
    pub fn expect_abort(&self, error: &Error) {
        let mut state = self.state.lock();
        state.is_aborting = true;
        if !std::mem::replace(&mut state.reported, true) {
            state.launcher.iter().for_each(|launcher| launcher.tell(&failure_line(error)));
        }
    }

    pub fn abort_for_stall(&self) {
        self.state.lock().handle(self.rank(), Frame::Abort { code: STALLED });
    }

    pub fn is_under_farside_run(&self) -> bool {
        self.state.lock().launcher.is_some()
    }
}
