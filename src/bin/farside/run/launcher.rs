//! The process that the user started: it connects the outcome tracker to the keepers, to signals and to the clock.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use farside::tools::Moment;
use farside::tools::launch::{LaunchSettings, merge_by_host};
use farside::{Error, ErrorCode, Result, tools};
use rustix::process::Signal;

use super::assignment::Assignment;
use super::channel::{Order, Report};
use super::local::LocalKeeper;
use super::outcome::OutcomeTracker;
use super::remote::{Relays, Route};
use super::signals::{self, Signals};
use super::{Host, Plan, random_text, system};

/// After one host has refused the job, how long others have to add theirs to the same message.
const REFUSALS: Duration = Duration::from_millis(500);

/// The keepers of all a job's hosts, wherever they are.
pub trait Keepers {
    /// Gives every keeper the order.
    fn order(&mut self, order: Order);

    /// Sleeps until there may be reports, `signals` can be read or `deadline` passes. Each report comes with its
    /// host's index. `Done` comes once, for all hosts.
    fn wait(&mut self, signals: BorrowedFd<'_>, deadline: Option<Moment>) -> io::Result<Vec<(usize, Report)>>;

    /// This process is about to stop, and its silence should not be taken for its loss.
    fn rest(&mut self) {}

    /// Ends what is left of the job.
    fn close(self: Box<Self>) -> Result<()>;
}

/// Runs a job to its end, and returns the status to exit with. A job that failed has already said why.
///
/// Call it while the process has one thread, since another thread would take the signals meant for the job. They stay
/// blocked afterwards, so that one that comes too late for the job does not replace its status.
pub fn launch(plan: Plan) -> Result<ExitCode> {
    let hosts = &plan.placement.hosts[..];
    if hosts.is_empty() {
        return Err(tools::error(ErrorCode::BadArgument, "the job has no host", None));
    }
    let text = |text: &std::ffi::OsString| text.to_string_lossy().into_owned();
    let added: Vec<_> = plan.environment.iter().map(|(name, value)| (text(name), text(value))).collect();
    let settings = LaunchSettings::load(&added)?;
    let (routes, whole) = (Route::choose(&plan.placement, &settings)?, Assignment::whole(&plan)?);
    let root = format!("@farside-root-{}", random_text()?);

    let signals = Signals::take(&signals::passed_on()).map_err(|cause| system("take signals", cause))?;
    let (keepers, named): (Box<dyn Keepers>, _) = if let [Route::Here] = routes[..] {
        let keeper = LocalKeeper::start([Stdio::inherit(), Stdio::inherit(), Stdio::inherit()])?;
        keeper.channel.send(&Order::Prepare(Box::new(whole)));
        (Box::new(keeper), &[][..])
    } else {
        (Box::new(Relays::start(hosts, routes, whole, &settings)?), hosts)
    };
    let tracker = OutcomeTracker::new(plan.placement.ranks(), named, settings.grace);
    let mut launcher = Launcher { tracker, keepers, signals, named };
    let outcome =
        launcher.start_ranks(hosts.len(), root).and_then(|ready| if ready { launcher.supervise() } else { Ok(()) });

    let Launcher { tracker, keepers, signals, .. } = launcher;
    keepers.close()?;
    outcome.map_err(|cause| system("wait for the job", cause))?;
    if let Some(line) = tracker.unsaid() {
        // A reader that never reads must not make this process deaf.
        signals.release();
        crate::console::say(line);
    }
    Ok(tracker.status().into())
}

struct Launcher<'a> {
    tracker: OutcomeTracker,
    keepers: Box<dyn Keepers>,
    signals: Signals,
    /// The hosts, if messages should name them.
    named: &'a [Host],
}

impl Launcher<'_> {
    /// Starts the ranks once every host is ready for its own, and says whether that happened.
    fn start_ranks(&mut self, mut awaited: usize, mut root: String) -> io::Result<bool> {
        let (mut refusals, mut deadline) = (vec![], None);
        while awaited > 0 && !deadline.is_some_and(Moment::has_passed) {
            for (host, report) in self.keepers.wait(self.signals.as_fd(), deadline)? {
                match report {
                    Report::Ready(reserved) => root = reserved.unwrap_or(root),
                    Report::Refused(error, status) => refusals.push((host, error, status)),
                    Report::Lost(error) => refusals.push((host, error, 1)),
                    Report::Done => return Ok(false),
                    _ => continue,
                }
                awaited = awaited.saturating_sub(1);
            }
            deadline = deadline.or((!refusals.is_empty()).then(|| Moment::now() + REFUSALS));
            match self.signals.next().map(|received| received.signal) {
                Some(signal) if signals::ENDING.contains(&signal) => {
                    self.tracker.interrupt_start(signal);
                    return Ok(false);
                }
                Some(libc::SIGTSTP) => self.stop()?,
                _ => {}
            }
        }
        refusals.sort_by_key(|&(host, ..)| host);
        let Some((_, first, status)) = refusals.first().cloned() else {
            self.keepers.order(Order::Start { root });
            return Ok(true);
        };
        let alike = refusals.into_iter().filter(|(_, error, _)| error.code() == first.code());
        self.tracker.refuse_start(self.locate(alike.map(|(host, error, _)| (host, error)).collect()), status);
        Ok(false)
    }

    /// Returns when the keepers are done, or the tracker will wait for them no longer.
    fn supervise(&mut self) -> io::Result<()> {
        while !self.tracker.has_given_up() {
            let reports = self.keepers.wait(self.signals.as_fd(), self.tracker.deadline())?;
            let (now, received) = (Moment::now(), self.signals.next());
            if let Some(received) = &received {
                self.tracker.handle_signal(received, now);
            }
            for (host, report) in reports {
                match report {
                    Report::Done => return Ok(()),
                    Report::Rank(rank, event) => self.tracker.handle_event(rank, event, now),
                    Report::ReaderGone => self.tracker.handle_reader_gone(),
                    Report::OutputFailed(error) => self.tracker.handle_fault(error, 1, now),
                    Report::Fault(error, status) => {
                        self.tracker.handle_fault(self.locate(vec![(host, error)]), status, now)
                    }
                    Report::Lost(error) => {
                        self.tracker.handle_loss(self.named[host].ranks.clone(), self.locate(vec![(host, error)]), now);
                    }
                    Report::Ready(_) | Report::Refused(..) => {}
                }
            }
            self.tracker.handle_time(now);
            while let Some(order) = self.tracker.poll_order() {
                self.keepers.order(order);
            }
            if received.is_some_and(|received| received.signal == libc::SIGTSTP) {
                self.stop()?;
            }
        }
        Ok(())
    }

    /// The shell takes the job for stopped when this process is. Its `SIGCONT` is passed on in turn.
    fn stop(&mut self) -> io::Result<()> {
        self.keepers.rest();
        Ok(rustix::process::kill_process(rustix::process::getpid(), Signal::STOP)?)
    }

    /// One error for those of at least one host, which says where they happened.
    fn locate(&self, mut errors: Vec<(usize, Error)>) -> Error {
        if self.named.is_empty() {
            return errors.remove(0).1;
        }
        let place = |(host, error): (usize, Error)| (self.named[host].ranks.clone(), &*self.named[host].name, error);
        merge_by_host(errors.into_iter().map(place)).expect("every host has a rank")
    }
}
