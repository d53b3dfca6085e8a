//! Decides when a job ends, what caused that, and its exit status. It does no I/O, and takes the time as an argument.

mod explanation;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use farside::tools::Moment;
use farside::tools::launch::{DROPPED_PATIENCE, exit_status};
use farside::{Error, ErrorCode};
use libc::{SIGKILL, SIGTERM};

use super::Host;
use super::channel::{Event, Exit, Order};
use super::signals::{self, Received};

/// How long ranks have between `SIGTERM` and `SIGKILL`.
const TERM_GRACE: Duration = Duration::from_secs(1);
/// The least time that ranks have to act on a signal that asks the job to end, or to run their exit handlers.
const SIGNAL_GRACE: Duration = Duration::from_secs(5);
/// Signals closer together than this are one request: `timeout`, for one, sends each twice.
const REPEAT: Duration = Duration::from_millis(200);
/// How long the far side of an outage may take to notice it, after the near side has.
const OTHER_SIDE: Duration = Duration::from_secs(10);
/// How long a job that was asked to end waits for a reader to take its last output.
const OUTPUT_GRACE: Duration = Duration::from_secs(2);

pub struct OutcomeTracker {
    ranks: Vec<Rank>,
    /// The hosts, if messages should name them.
    hosts: Vec<Host>,
    /// After a failure, how long the other ranks have to end by themselves before `SIGTERM`.
    grace: Duration,
    /// The same after the ranks have agreed to exit.
    exit_grace: Duration,
    running: usize,
    cause: Option<Cause>,
    /// The best account of an outage: the first that names a culprit, or else the first.
    outage: Option<Outage>,
    /// The first abort that no failure brought about, with its rank.
    abort: Option<(usize, i32)>,
    /// The fewest joins of any rank that has ended well. A later init cannot be completed.
    last_init: u32,
    /// The latest init, counted in joins, whose ranks agreed to exit with 0, and when all should have said so.
    agreed_end: Option<u32>,
    agreed_by: Option<Moment>,
    /// The first signal that asked the job to end.
    interrupt: Option<(i32, Moment)>,
    reader_gone: bool,
    terminate_at: Option<Moment>,
    kill_at: Option<Moment>,
    give_up_at: Option<Moment>,
    given_up: bool,
    /// A line that the keeper cannot print, since it came before the job's output began or after it was closed.
    unsaid: Option<String>,
    orders: VecDeque<Order>,
}

#[derive(Clone, Default)]
struct Rank {
    joins: u32,
    stage: Stage,
    /// The latest error that ended its init or its job.
    error: String,
    /// If it has dropped its job: until when it may go on, since it prints its error only after its destructors.
    spared_until: Option<Moment>,
    /// Its keeper has begun to end it, or is lost.
    forced: bool,
    ended: bool,
    /// How it ended, unless it was forced to.
    exit: Option<Exit>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// Before init, or after finalize.
    #[default]
    Outside,
    Joined,
    /// The library gave it an error. Rank 0 prints the diagnosis, if it gets that far.
    Failed,
    /// The library gave it `PEER_LOST`, and leaves it to us to say why.
    LostPeer,
}

struct Outage {
    reporter: usize,
    has_culprit: bool,
    diagnosis: String,
    /// No rank is signalled before this, since one on the other side may yet name the culprit.
    open_until: Option<Moment>,
}

enum Cause {
    /// This rank ended badly, or left the job and has yet to end.
    Rank(usize),
    Abort(usize, i32),
    /// The ranks agreed to end with this code.
    Exit(i32),
    Fault(Error, u8),
    /// Ranks outlasted this signal.
    Signal(i32),
}

impl OutcomeTracker {
    pub fn new(ranks: usize, hosts: &[Host], grace: Duration) -> OutcomeTracker {
        OutcomeTracker {
            hosts: hosts.to_vec(),
            grace,
            exit_grace: grace.max(SIGNAL_GRACE),
            ranks: vec![Rank::default(); ranks],
            running: ranks,
            cause: None,
            outage: None,
            abort: None,
            last_init: u32::MAX,
            agreed_end: None,
            agreed_by: None,
            interrupt: None,
            reader_gone: false,
            terminate_at: None,
            kill_at: None,
            give_up_at: None,
            given_up: false,
            unsaid: None,
            orders: VecDeque::new(),
        }
    }

    /// No rank was started, because of this error.
    pub fn refuse_start(&mut self, error: Error, status: u8) {
        self.cause = Some(Cause::Fault(error, status));
        self.unsaid = self.last_line();
    }

    /// No rank was started, because this signal came first.
    pub fn interrupt_start(&mut self, signal: i32) {
        self.cause = Some(Cause::Signal(signal));
        self.unsaid = self.last_line();
    }

    pub fn handle_reader_gone(&mut self) {
        self.reader_gone = true;
    }

    /// The job cannot go on, and should end with `status`.
    pub fn handle_fault(&mut self, error: Error, status: u8, now: Moment) {
        if self.running > 0 {
            self.blame(Cause::Fault(error, status), now);
        } else if self.status() == 0 {
            self.unsaid = Some(error.diagnosis());
            self.cause = Some(Cause::Fault(error, status));
        }
    }

    /// Nothing more will be heard of the host that has these ranks.
    pub fn handle_loss(&mut self, ranks: Range<usize>, error: Error, now: Moment) {
        self.handle_fault(error, 1, now);
        for rank in ranks {
            self.handle_event(rank, Event::Forced, now);
            self.handle_event(rank, Event::Ended(Exit::Signal(SIGKILL)), now);
        }
    }

    pub fn handle_event(&mut self, rank: usize, event: Event, now: Moment) {
        let Some(state) = self.ranks.get_mut(rank).filter(|state| !state.ended) else { return };
        match event {
            Event::Ended(exit) => self.handle_exit(rank, exit, now),
            Event::Forced => state.forced = true,
            // What it says may still explain an earlier failure, but is never the cause.
            Event::Aborted(_) | Event::Exiting(..) | Event::Dropped | Event::Left if state.forced => {}
            Event::Joined => (state.stage, state.joins, state.spared_until) = (Stage::Joined, state.joins + 1, None),
            Event::Outage { has_culprit, diagnosis } => {
                let open_until = (!has_culprit).then(|| now + OTHER_SIDE);
                self.handle_outage(Outage { reporter: rank, has_culprit, diagnosis, open_until });
            }
            Event::Finalized => state.stage = Stage::Outside,
            Event::Failed(number, text) => {
                state.stage = if number == ErrorCode::PeerLost.number() { Stage::LostPeer } else { Stage::Failed };
                state.error = text;
            }
            Event::Aborted(code) => {
                self.abort = self.abort.or((state.stage != Stage::LostPeer).then_some((rank, code)));
                self.blame(Cause::Abort(rank, code), now);
            }
            // The rank may be a script with more steps to run, so this is like finalize.
            Event::Exiting(0, _) => {
                state.stage = Stage::Outside;
                if self.agreed_end.replace(state.joins) != Some(state.joins) {
                    self.agreed_by = Some(now + self.exit_grace);
                }
            }
            Event::Exiting(code, grace) => {
                self.exit_grace = self.exit_grace.max(grace);
                self.blame(Cause::Exit(code), now);
            }
            Event::Dropped => {
                state.spared_until = Some(now + DROPPED_PATIENCE);
                self.blame(Cause::Rank(rank), now);
            }
            Event::Left => self.blame(Cause::Rank(rank), now),
        }
    }

    fn handle_outage(&mut self, outage: Outage) {
        let host = |rank| self.hosts.iter().position(|host| host.ranks.contains(&rank));
        match &mut self.outage {
            Some(first) if first.has_culprit || !outage.has_culprit => {
                first.open_until.take_if(|_| host(first.reporter) != host(outage.reporter));
            }
            best => *best = Some(outage),
        }
    }

    fn handle_exit(&mut self, rank: usize, exit: Exit, now: Moment) {
        let state = &mut self.ranks[rank];
        (state.ended, state.exit) = (true, (!state.forced).then_some(exit));
        if state.forced {
            // The job has its cause already.
        } else if exit != Exit::Code(0) || state.stage != Stage::Outside {
            self.blame(Cause::Rank(rank), now);
        } else if state.joins < self.last_init {
            self.last_init = state.joins;
            self.orders.push_back(Order::Gone { rank, joins: state.joins, exit });
        }
        self.running -= 1;
        if self.running == 0 {
            (self.terminate_at, self.kill_at) = (None, None);
            self.give_up_at = self.interrupt.map(|_| now + OUTPUT_GRACE);
            self.orders.push_back(Order::Finish(self.last_line()));
        }
    }

    /// Keeps the first real cause, and starts to end the job.
    fn blame(&mut self, cause: Cause, now: Moment) {
        let cause = match cause {
            Cause::Rank(rank) if self.ignores_agreed_end(&self.ranks[rank]) => Cause::Exit(0),
            cause => cause,
        };
        let replaces =
            self.cause.as_ref().is_none_or(|first| self.is_consequence(first) && !self.is_consequence(&cause));
        if self.cause.is_none() && self.running > 0 {
            let grace = if let Cause::Exit(_) = cause { self.exit_grace } else { self.grace };
            self.terminate_at = Some(now + grace);
        }
        if replaces {
            self.cause = Some(cause);
        }
        // The library ends the other ranks of an aborted job, and one of them may be heard to leave or end first.
        if let (Some(Cause::Rank(first)), Some((rank, code))) = (&self.cause, self.abort)
            && self.may_have_been_aborted(*first, code)
        {
            self.cause = Some(Cause::Abort(rank, code));
        }
    }

    fn ignores_agreed_end(&self, rank: &Rank) -> bool {
        rank.stage != Stage::Outside && Some(rank.joins) == self.agreed_end
    }

    fn is_consequence(&self, cause: &Cause) -> bool {
        let (Cause::Rank(rank) | Cause::Abort(rank, _)) = *cause else { return false };
        self.ranks[rank].stage == Stage::LostPeer
    }

    fn may_have_been_aborted(&self, rank: usize, code: i32) -> bool {
        let Rank { stage, exit, .. } = self.ranks[rank];
        stage == Stage::Joined && exit == Some(Exit::Code(exit_status(code)))
    }

    pub fn handle_signal(&mut self, &Received { signal, from_terminal }: &Received, now: Moment) {
        if !signals::ENDING.contains(&signal) {
            return self.orders.push_back(Order::Signal { signal, from_terminal });
        }
        match self.interrupt {
            _ if self.running == 0 => _ = self.give_up_at.get_or_insert(now + OUTPUT_GRACE),
            Some((_, first)) if now < first + REPEAT => {}
            Some(_) => self.kill_at = Some(now),
            None => {
                self.orders.push_back(Order::Signal { signal, from_terminal });
                self.kill_by(now + SIGNAL_GRACE.max(self.grace));
            }
        }
        self.interrupt.get_or_insert((signal, now));
    }

    /// When [`handle_time`](OutcomeTracker::handle_time) next has something to do.
    pub fn deadline(&self) -> Option<Moment> {
        [self.agreed_by, self.terminate_time(), self.kill_at, self.give_up_at].into_iter().flatten().min()
    }

    pub fn handle_time(&mut self, now: Moment) {
        let due = |deadline: &mut Option<Moment>| deadline.take_if(|at| *at <= now).is_some();
        if due(&mut self.agreed_by) && self.ranks.iter().any(|rank| !rank.ended && self.ignores_agreed_end(rank)) {
            self.cause.get_or_insert(Cause::Exit(0));
            self.terminate_at = Some(now);
        }
        if due(&mut self.terminate_time()) {
            self.terminate_at = None;
            self.kill_by(now + TERM_GRACE);
            // The rank that caused the end by leaving may still be on its way to printing why.
            let spared = if let Some(Cause::Rank(rank)) = self.cause { Some(rank) } else { None };
            self.orders.push_back(Order::Force { signal: SIGTERM, spared });
        }
        if due(&mut self.kill_at) {
            self.terminate_at = None;
            let dropped_rank = self.dropped_rank().filter(|&(_, until)| now < until && self.interrupt.is_none());
            self.kill_at = dropped_rank.map(|(_, until)| until);
            self.orders.push_back(Order::Force { signal: SIGKILL, spared: dropped_rank.map(|(rank, _)| rank) });
            // Whoever interrupted the job does not want to wait for a silent host.
            self.give_up_at = self.interrupt.map(|_| now + OUTPUT_GRACE);
            self.blame_interrupt();
        }
        if due(&mut self.give_up_at) {
            self.given_up = true;
            self.blame_interrupt();
            self.unsaid = if self.running > 0 { self.last_line() } else { self.unsaid.take() };
        }
    }

    fn terminate_time(&self) -> Option<Moment> {
        Some(self.terminate_at?).max(self.outage.as_ref().and_then(|outage| outage.open_until))
    }

    fn kill_by(&mut self, deadline: Moment) {
        self.kill_at = self.kill_at.into_iter().chain([deadline]).min();
    }

    /// The rank that ended the job by dropping it, and until when it is spared.
    fn dropped_rank(&self) -> Option<(usize, Moment)> {
        let Some(Cause::Rank(rank)) = self.cause else { return None };
        Some((rank, self.ranks[rank].spared_until?))
    }

    fn blame_interrupt(&mut self) {
        self.cause = self.cause.take().or(self.interrupt.map(|(signal, _)| Cause::Signal(signal)));
    }

    pub fn poll_order(&mut self) -> Option<Order> {
        self.orders.pop_front()
    }

    /// Whether to stop waiting for the job's output to be read.
    pub fn has_given_up(&self) -> bool {
        self.given_up
    }

    /// What the launcher still has to print itself.
    pub fn unsaid(&self) -> Option<&str> {
        self.unsaid.as_deref()
    }

    pub fn status(&self) -> u8 {
        match self.cause {
            None => 0,
            Some(Cause::Rank(rank)) => self.ranks[rank].exit.map_or(1, Exit::status).max(1),
            Some(Cause::Abort(_, code) | Cause::Exit(code)) => exit_status(code),
            Some(Cause::Fault(_, status)) => status,
            Some(Cause::Signal(signal)) => Exit::Signal(signal).status(),
        }
    }
}
