//! Stall reports: noticing that a wait has lasted too long, and having one rank report it for the whole job.
//!
//! The rank that waits asks a **reporter**: the first of ranks 0, 1, 2, 4, 8... that answers. The reporter reports a wait
//! only if it began after the last report and is not for the same collective call, so a stall is reported once
//! however many ranks share it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::StatusServer;
use super::queries::{Answer, Queries, Question};
use super::statuses::{collect_statuses, read_page};
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::Settings;
use crate::base::settings::watch::{STALL_ABORT, STALL_WARN};
use crate::base::worker::spawn_with_signals_blocked;
use crate::bootstrap::Directory;
use crate::inspect::status::{CallId, Presence, Report, Status, Subject};

/// The longest time between two looks at a rank's waits.
const PERIOD: Duration = Duration::from_millis(500);
/// How long a rank has to answer a question on which a report or the job's end depends.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long after a fatal stall a rank ends by itself, should the reporter fail to end it.
const LAST_RESORT: Duration = Duration::from_secs(30);

/// Decides when a wait needs a report. It does no I/O, and takes the time as an argument.
pub(super) struct StallDetector {
    warn: Option<Duration>,
    abort: Option<Duration>,
    last_look: Moment,
    /// Waits that began before this have been passed to a reporter by this rank.
    raised: Option<Moment>,
    /// Waits that began before this have been in a report.
    reported: Option<Moment>,
    /// The call that this rank last reported.
    call: Option<CallId>,
    /// Once a stall is fatal.
    deadline: Option<Moment>,
    is_ending_job: bool,
}

/// A wait or a handler that has lasted too long.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stall {
    lasted: Duration,
    call: Option<CallId>,
    is_fatal: bool,
}

impl Stall {
    /// All that a rank is in the middle of, however briefly.
    fn candidates(status: &Status) -> impl Iterator<Item = Stall> {
        let waits = status.waits.iter().map(|wait| {
            let call = if let Subject::Collective(call, _) = &wait.subject { Some(call.id()) } else { None };
            Stall { lasted: wait.lasted, call, is_fatal: false }
        });
        waits.chain(status.handlers.iter().map(|handling| Stall {
            lasted: handling.lasted,
            call: None,
            is_fatal: false,
        }))
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Raise(Stall),
    GiveUp,
}

impl StallDetector {
    pub fn new(settings: &Settings, now: Moment) -> StallDetector {
        let abort = settings.get(&STALL_ABORT);
        let warn = settings.get(&STALL_WARN).filter(|&warn| abort.is_none_or(|abort| warn < abort));
        let (raised, reported, call, deadline, is_ending_job) = Default::default();
        StallDetector { warn, abort, last_look: now, raised, reported, call, deadline, is_ending_job }
    }

    pub fn next_look(&self) -> Moment {
        let shortest = self.warn.or(self.abort).unwrap_or(Duration::MAX);
        self.last_look + (shortest / 4).clamp(PERIOD / 50, PERIOD)
    }

    pub fn handle_status(&mut self, status: &Status, now: Moment) -> Option<Action> {
        self.last_look = now;
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            return Some(Action::GiveUp);
        }
        let exceeding = |limit: Option<Duration>| {
            Stall::candidates(status).filter(move |wait| limit.is_some_and(|limit| wait.lasted >= limit))
        };
        if let Some(wait) = exceeding(self.abort).next().filter(|_| self.deadline.is_none()) {
            self.set_deadline(now);
            return Some(Action::Raise(Stall { is_fatal: true, ..wait }));
        }
        let wait = exceeding(self.warn).find(|wait| !began_before(wait.lasted, self.raised.max(self.reported), now))?;
        self.raised = Some(now);
        Some(Action::Raise(wait))
    }

    /// For a reporter: whether this stall needs a report.
    pub fn handle_stall(&mut self, stall: Stall, now: Moment) -> bool {
        let is_new = self.is_unanswered(stall, now);
        if is_new {
            self.is_ending_job |= stall.is_fatal;
            self.call = stall.call;
            self.handle_report(now);
        }
        is_new
    }

    fn is_unanswered(&self, Stall { lasted, call, is_fatal }: Stall, now: Moment) -> bool {
        let is_known = began_before(lasted, self.reported, now) || (call.is_some() && call == self.call);
        !self.is_ending_job && (is_fatal || !is_known)
    }

    /// A wait that is too young to count in this report may still draw one of its own.
    pub fn handle_report(&mut self, now: Moment) {
        self.reported = Some(now - self.least());
    }

    /// How long a wait must have lasted to count in a report.
    fn least(&self) -> Duration {
        self.warn.or(self.abort).unwrap_or(Duration::MAX).min(Duration::from_secs(2)) / 2
    }

    /// A reporter is ending the job.
    pub fn handle_abort(&mut self, now: Moment) {
        self.is_ending_job = true;
        self.set_deadline(now);
    }

    fn set_deadline(&mut self, now: Moment) {
        self.deadline.get_or_insert(now + LAST_RESORT);
    }
}

fn began_before(lasted: Duration, moment: Option<Moment>, now: Moment) -> bool {
    moment.is_some_and(|moment| lasted >= now - moment)
}

impl StatusServer {
    /// Finds a reporter, on a thread of its own.
    pub(super) fn raise(self: &Arc<StatusServer>, stall: Stall) {
        let (server, raised) = (self.clone(), Moment::now());
        let _ = spawn_with_signals_blocked("farside-stall", move || {
            let directory = server.directory()?;
            // Low ranks go first, and their report spares the reporter most of the other queries.
            std::thread::sleep(Duration::from_millis(server.rank.min(1000) as u64));
            let powers = std::iter::successors(Some(1), |rank| Some(2 * rank)).take_while(|&rank| rank < server.size);
            let mut queries = Queries::new(directory.token).ok()?;
            for reporter in [0].into_iter().chain(powers).chain([server.size - 1, server.rank]) {
                let stall = Stall { lasted: stall.lasted + raised.elapsed(), ..stall };
                if !server.detector.lock().is_unanswered(stall, Moment::now()) {
                    break;
                }
                if read_page(directory, reporter, directory.pid(reporter)).is_none_or(|snapshot| !snapshot.is_stopped) {
                    queries.ask(directory.contact(reporter), Question::Stalled(stall), PATIENCE);
                    if queries.next().is_some_and(|(.., outcome)| outcome.is_ok()) {
                        break;
                    }
                }
            }
            Some(())
        });
    }

    /// Does the reporter's work, on a thread of its own.
    pub(super) fn report_stall(self: &Arc<StatusServer>, stall: Stall) {
        let server = self.clone();
        let _ = spawn_with_signals_blocked("farside-report", move || {
            if let Some(Err(error)) = server.directory().map(|directory| server.report(directory, stall)) {
                server.diagnostics.warn(format_args!("the job has stalled, and rank {} met {error}", server.rank));
            }
        });
    }

    fn report(&self, directory: &Directory, Stall { lasted, is_fatal, .. }: Stall) -> Result<()> {
        let findings = collect_statuses(directory, &HashMap::new(), true)?;
        let least = self.detector.lock().least().min(lasted / 2);
        let report = Report::new(&findings, least);
        if !is_fatal {
            let mut waits = findings.iter().flat_map(|finding| &finding.status).flat_map(Stall::candidates);
            if waits.any(|wait| wait.lasted >= least) && self.is_open.load(Ordering::Relaxed) {
                let lines: Vec<&str> = report.lines().map(String::as_str).collect();
                self.diagnostics.warn(format_args!("stall: {}", lines.join("\n  ")));
            }
            return Ok(());
        }
        let error = Error::new(ErrorCode::Stalled, &report.conclusions[0]);
        let diagnosis = report.lines().skip(1).fold(error.clone(), Error::evidence);
        self.diagnostics.error(&diagnosis.fix("if the job is only slow, raise FARSIDE_STALL_ABORT"));
        let presences: Vec<Presence> = findings.iter().map(|finding| finding.presence).collect();
        self.end_job(directory, &presences, error)
    }

    /// Every rank learns why before any ends, so that none takes another's end for the cause.
    fn end_job(&self, directory: &Directory, presences: &[Presence], error: Error) -> Result<()> {
        let mut queries = Queries::new(directory.token)?;
        let running: Vec<usize> = (0..self.size).filter(|&rank| presences[rank] == Presence::Running).collect();
        running
            .iter()
            .for_each(|&rank| queries.ask(directory.contact(rank), Question::Aborting(error.clone()), PATIENCE));
        let record = |(_, _, outcome)| if let Ok(Answer::Record(bytes)) = outcome { Some(bytes) } else { None };
        let records = queries.by_ref().filter_map(record).collect();
        self.observed().inspect(|observed| observed.watch().publish_records(records));

        let responders: HashMap<usize, usize> =
            running.iter().map(|&rank| (directory.host_index(rank), rank)).collect();
        for rank in (0..self.size).filter(|&rank| matches!(presences[rank], Presence::Stopped(_))) {
            let responder = responders.get(&directory.host_index(rank)).copied().unwrap_or(self.rank);
            queries.ask(directory.contact(responder), Question::KillStopped(rank), PATIENCE);
        }
        queries.by_ref().for_each(drop);
        for rank in running.into_iter().filter(|&rank| rank != self.rank) {
            queries.ask(directory.contact(rank), Question::End, PATIENCE);
        }
        queries.by_ref().for_each(drop);
        queries.ask(directory.contact(self.rank), Question::End, PATIENCE);
        queries.for_each(drop);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::status::Wait;

    /// What the detector does in the seconds of `looks`, during a wait that began at second `began`.
    fn actions(
        detector: &mut StallDetector,
        start: Moment,
        began: u64,
        looks: std::ops::Range<u64>,
    ) -> Vec<(u64, Action)> {
        let look = |second| {
            let (subject, lasted) = (Subject::Step(0), Duration::from_secs(second - began));
            let waits = vec![Wait { subject, site: None, lasted, network: None, quiet: lasted }];
            let now = start + Duration::from_secs(second);
            Some((second, detector.handle_status(&Status { waits, ..Status::default() }, now)?))
        };
        looks.filter_map(look).collect()
    }

    fn raise(seconds: u64, is_fatal: bool) -> Action {
        Action::Raise(Stall { lasted: Duration::from_secs(seconds), call: None, is_fatal })
    }

    #[test]
    fn by_default_each_stall_is_raised_once_and_none_is_fatal() {
        let start = Moment::now();
        let mut detector = StallDetector::new(&Settings::default(), start);
        assert_eq!(actions(&mut detector, start, 0, 0..100_000), [(60, raise(60, false))]);
        assert_eq!(actions(&mut detector, start, 100_000, 100_000..101_000), [(100_060, raise(60, false))]);
    }

    #[test]
    fn a_rank_that_comes_late_to_a_reported_call_draws_no_second_report() {
        let (start, minute) = (Moment::now(), Duration::from_secs(60));
        let mut reporter = StallDetector::new(&Settings::default(), start);
        let stall = |sequence| Stall { lasted: minute, call: Some((None, sequence)), is_fatal: false };
        let reports =
            [(7, 1), (7, 3), (8, 5)].map(|(call, at)| reporter.handle_stall(stall(call), start + at * minute));
        assert_eq!(reports, [true, false, true]);
    }

    #[test]
    fn a_stall_that_began_just_before_another_was_looked_into_is_still_reported() {
        let start = Moment::now();
        let raises = |report_at| {
            let mut detector = StallDetector::new(&Settings::default(), start);
            detector.handle_report(start + Duration::from_millis(report_at));
            actions(&mut detector, start, 10, 10..200).len()
        };
        assert_eq!([10_100, 12_000].map(raises), [1, 0]);
    }

    #[test]
    fn a_fatal_stall_that_no_reporter_ends_is_given_up() {
        let start = Moment::now();
        let settings = Settings::from_sources(&[("FARSIDE_STALL_ABORT".into(), "20".into())], []);
        let mut detector = StallDetector::new(&settings, start);
        assert_eq!(actions(&mut detector, start, 0, 0..51), [(20, raise(20, true)), (50, Action::GiveUp)]);
    }
}
