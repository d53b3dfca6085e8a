//! A rank's status server: a socket at which the job's owner, and other ranks, ask what it is doing.
//!
//! Questions bypass the control tree, because a stopped rank cuts that tree in two.

#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command lists jobs and shows stacks"))]
pub(crate) mod jobs;
mod listener;
mod outage;
mod queries;
mod stalls;
mod statuses;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use socket2::{SockAddr, Socket};

use self::listener::QueryListener;
use self::queries::{Answer, Queries, Question, Silence};
use self::stalls::{Action, StallDetector};
use super::status::page::{Contents, Snapshot, StatusPage};
use super::status::{Status, Subject, Wait};
use super::{Observed, stacks};
use crate::base::clock::Moment;
use crate::base::descriptors::Guarded;
use crate::base::diagnostics::Diagnostics;
use crate::base::process::proc_has_own_ids;
use crate::base::settings::Settings;
use crate::base::wait::NAP;
use crate::base::worker::spawn_with_signals_blocked;
use crate::bootstrap::link::Link;
use crate::bootstrap::{Control, Directory, Monitor, Outage, Poller, Verdict};

pub(crate) struct StatusServer {
    rank: usize,
    size: usize,
    family: u64,
    diagnostics: Diagnostics,
    page: Option<StatusPage>,
    directory: OnceLock<Arc<Directory>>,
    /// Once init has made the layers above.
    observed: OnceLock<Weak<dyn Observed>>,
    listener: Mutex<QueryListener>,
    detector: Mutex<StallDetector>,
    /// The step over the control tree that the program waits in, and since when.
    step: Mutex<Option<(u64, Moment)>>,
    is_open: AtomicBool,
}

impl StatusServer {
    pub fn new(rank: usize, size: usize, family: u64, settings: &Settings, diagnostics: &Diagnostics) -> Arc<Self> {
        let server = StatusServer {
            rank,
            size,
            family,
            diagnostics: diagnostics.clone(),
            page: StatusPage::new(),
            directory: OnceLock::new(),
            observed: OnceLock::new(),
            listener: Mutex::default(),
            detector: Mutex::new(StallDetector::new(settings, Moment::now())),
            step: Mutex::new(None),
            is_open: AtomicBool::new(true),
        };
        server.write_page(server.status());
        Arc::new(server)
    }

    pub fn observe(&self, observed: Weak<dyn Observed>) {
        let _ = self.observed.set(observed);
    }

    fn observed(&self) -> Option<Arc<dyn Observed>> {
        self.observed.get()?.upgrade()
    }

    fn directory(&self) -> Option<&Directory> {
        self.directory.get().map(Arc::as_ref)
    }

    fn status(&self) -> Status {
        let mut status = self.observed().map(|rank| rank.watch().sample(&*rank)).unwrap_or_default();
        if let Some((number, since)) = *self.step.lock() {
            let (subject, lasted) = (Subject::Step(number), since.elapsed());
            status.waits.push(Wait { subject, site: None, lasted, network: None, quiet: Duration::ZERO });
        }
        status
    }

    fn write_page(&self, status: Status) {
        let StatusServer { rank, size, family, .. } = *self;
        let contacts = self.directory().map(|directory| directory.contacts(rank));
        if let Some(page) = &self.page {
            page.write(Contents { rank, size, family, contacts, written: SystemTime::now(), status });
        }
    }

    /// The answer, unless it takes too long for the service thread and so is [`slow_answer`](Self::slow_answer)'s.
    fn answer(self: &Arc<Self>, question: &Question, directory: &Directory, control: &Control) -> Option<Answer> {
        match *question {
            Question::Stacks | Question::Try(..) => return None,
            Question::Directory => return Some(Answer::Directory(directory.clone())),
            Question::ReadPage(rank) => return Some(Answer::Snapshot(self.read_page(rank))),
            Question::Interface(address) => return Some(Answer::Fault(outage::interface_fault(address))),
            Question::Status { for_report } => {
                if for_report {
                    self.detector.lock().handle_report(Moment::now());
                }
                return Some(Answer::Status(self.status()));
            }
            Question::Aborting(ref error) => {
                self.detector.lock().handle_abort(Moment::now());
                control.expect_abort(error);
                let record = self.observed().map(|rank| rank.watch().record(rank.traffic()));
                return Some(Answer::Record(record.unwrap_or_default()));
            }
            Question::Stalled(stall) => {
                if self.detector.lock().handle_stall(stall, Moment::now()) {
                    self.report_stall(stall);
                }
            }
            // `farside run` ends it anyway, and would take an earlier death for the cause.
            Question::KillStopped(_) if control.is_under_farside_run() => {}
            Question::KillStopped(rank) => self.kill_if_stopped(rank),
            Question::End => control.abort_for_stall(),
        }
        Some(Answer::Done)
    }

    /// Answers from a thread of its own.
    fn slow_answer(self: Arc<Self>, link: Link, question: Question) {
        let _ = spawn_with_signals_blocked("farside-stacks", move || {
            let answer = match question {
                Question::Try(rank, network) => self.try_to_reach(rank, network).map_or(Answer::Done, Answer::Reached),
                _ => Answer::Stacks(self.observed().map(|_| stacks::of_all_threads()).unwrap_or_default()),
            };
            self.listener.lock().answer(link, &answer);
        });
    }

    fn read_page(&self, rank: usize) -> Option<Snapshot> {
        let directory = self.directory().filter(|directory| rank < directory.size())?;
        statuses::read_page(directory, rank, directory.pid(rank))
    }

    /// Kills `rank` if it is on this host and stopped.
    fn kill_if_stopped(&self, rank: usize) {
        // In another PID namespace, the number would be somebody else's.
        let stopped = self.read_page(rank).filter(|page| page.is_stopped && proc_has_own_ids());
        if let Some(pid) = stopped.and_then(|page| Pid::from_raw(page.pid as i32)) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

impl Monitor for StatusServer {
    fn listen(&self, address: &SockAddr, poller: &Poller) -> io::Result<u16> {
        self.listener.lock().listen(address, poller)
    }

    fn open(&self, directory: Arc<Directory>) {
        let _ = self.directory.set(directory);
        self.write_page(self.status());
    }

    fn close(&self) -> Option<Guarded<Socket>> {
        self.is_open.store(false, Ordering::Relaxed);
        std::mem::take(&mut *self.listener.lock()).listener
    }

    fn set_step(&self, number: Option<u64>) {
        *self.step.lock() = number.map(|number| (number, Moment::now()));
    }

    fn rest(&self) -> Duration {
        self.detector.lock().next_look().rest_up_to(Duration::MAX).unwrap_or_default()
    }

    fn look(self: Arc<Self>, control: &Control) {
        if !self.detector.lock().next_look().has_passed() {
            return;
        }
        let mut status = self.status();
        self.write_page(status.clone());
        // Until the job has formed, `FARSIDE_JOIN_TIMEOUT` bounds the wait.
        status.waits.retain(|_| self.directory().is_some());
        let action = self.detector.lock().handle_status(&status, Moment::now());
        match action {
            Some(Action::Raise(stall)) => self.raise(stall),
            Some(Action::GiveUp) => control.abort_for_stall(),
            None => {}
        }
    }

    fn serve(self: Arc<Self>, control: &Control, poller: &Poller) {
        let Some(directory) = self.directory() else { return };
        let questions = self.listener.lock().admit(self.rank, &directory.token, poller);
        for (link, question) in questions {
            match self.answer(&question, directory, control) {
                Some(answer) => self.listener.lock().answer(link, &answer),
                None => self.clone().slow_answer(link, question),
            }
        }
    }

    fn locate(&self, outage: Outage) -> Verdict {
        self.find_culprit(outage)
    }

    fn finds_stopped(&self, rank: usize, control: &Control) -> bool {
        let Some(directory) = self.directory() else { return false };
        let Ok(mut queries) = Queries::new(directory.token) else { return false };
        queries.ask(directory.contact(rank), Question::Status { for_report: false }, 1000 * NAP);
        // That rank may be asking the same of this one.
        while control.check().is_ok() {
            if let Some((.., outcome)) = queries.next_before(Some(Moment::now() + 10 * NAP)) {
                return matches!(outcome, Err(Silence::Ignored));
            }
        }
        false
    }
}
