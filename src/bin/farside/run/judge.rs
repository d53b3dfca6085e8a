//! Decides when a job ends, what caused that, and its exit status. It does no I/O, and takes the time as an argument.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use farside::{Error, ErrorCode};
use libc::{SIGKILL, SIGPIPE};

use super::channel::{Event, Exit, Order, Report};
use super::signals::{self, Received};

/// After a failure, how long the other ranks have to end by themselves before `SIGTERM`.
const GRACE: Duration = Duration::from_millis(400);
/// How long they then have before `SIGKILL`.
const TERM_GRACE: Duration = Duration::from_secs(1);
/// How long ranks have to act on a signal that asks the job to end.
const SIGNAL_GRACE: Duration = Duration::from_secs(5);
/// Signals closer together than this are one request: `timeout`, for one, sends each twice.
const REPEAT: Duration = Duration::from_millis(200);
/// How long a job that was asked to end waits for a reader to take its last output.
const OUTPUT_GRACE: Duration = Duration::from_secs(2);

pub struct Judge {
    ranks: Vec<Rank>,
    running: usize,
    cause: Option<Cause>,
    /// The fewest joins of any rank that has ended well. A later init cannot be completed.
    last_init: u32,
    /// The first signal that asked the job to end.
    interrupt: Option<(i32, Instant)>,
    reader_gone: bool,
    /// We have begun to end the ranks, so how they end says nothing about the cause.
    forced: bool,
    /// Except for this rank, which caused the end by leaving, and may still be on its way to printing why.
    spared: Option<usize>,
    terminate_at: Option<Instant>,
    kill_at: Option<Instant>,
    give_up_at: Option<Instant>,
    given_up: bool,
    /// A fault that the keeper cannot print, since it came before the job's output began or after it was closed.
    unsaid: Option<String>,
    orders: VecDeque<Order>,
}

#[derive(Clone, Default)]
struct Rank {
    joins: u32,
    stage: Stage,
    /// The latest error that ended its init or its job.
    error: String,
    /// How it ended, unless we ended it.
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

enum Cause {
    /// This rank ended badly, or left the job and has yet to end.
    Rank(usize),
    Abort(usize, i32),
    Fault(Error, u8),
    /// Ranks outlasted this signal.
    Signal(i32),
}

impl Judge {
    pub fn new(ranks: usize) -> Judge {
        Judge {
            ranks: vec![Rank::default(); ranks],
            running: ranks,
            cause: None,
            last_init: u32::MAX,
            interrupt: None,
            reader_gone: false,
            forced: false,
            spared: None,
            terminate_at: None,
            kill_at: None,
            give_up_at: None,
            given_up: false,
            unsaid: None,
            orders: VecDeque::new(),
        }
    }

    pub fn handle_report(&mut self, report: Report, now: Instant) {
        match report {
            Report::Rank(rank, event) if self.running > 0 => self.handle_event(rank, event, now),
            Report::Fault(error, status) => {
                if self.running == 0 && self.cause.is_none() {
                    self.unsaid = Some(error.diagnosis());
                }
                self.blame(Cause::Fault(error, status), now);
            }
            Report::Refused(error, status) => {
                self.unsaid = Some(error.diagnosis());
                self.cause = Some(Cause::Fault(error, status));
            }
            Report::ReaderGone => self.reader_gone = true,
            Report::Rank(..) | Report::Done => {}
        }
    }

    fn handle_event(&mut self, rank: usize, event: Event, now: Instant) {
        let state = &mut self.ranks[rank];
        match event {
            Event::Joined => (state.stage, state.joins) = (Stage::Joined, state.joins + 1),
            Event::Finalized => state.stage = Stage::Outside,
            Event::Failed(number, text) => {
                state.stage = if number == ErrorCode::PeerLost.number() { Stage::LostPeer } else { Stage::Failed };
                state.error = text;
            }
            Event::Aborted(code) => self.blame(Cause::Abort(rank, code), now),
            Event::Left => self.blame(Cause::Rank(rank), now),
            Event::Ended(exit) => self.handle_exit(rank, exit, now),
        }
    }

    fn handle_exit(&mut self, rank: usize, exit: Exit, now: Instant) {
        let state = &mut self.ranks[rank];
        state.exit = (!self.forced || self.spared == Some(rank)).then_some(exit);
        if exit != Exit::Code(0) || state.stage != Stage::Outside {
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
    fn blame(&mut self, cause: Cause, now: Instant) {
        let replaces = match (&self.cause, &cause) {
            (None, _) => true,
            _ if self.forced => false,
            // The library ends the other ranks of an aborted job, and one of them may be heard first.
            (Some(Cause::Rank(first)), Cause::Abort(_, code)) if self.may_have_been_aborted(*first, *code) => true,
            (Some(first), _) => self.is_consequence(first) && !self.is_consequence(&cause),
        };
        if self.cause.is_none() && self.running > 0 {
            self.terminate_at = Some(now + GRACE);
        }
        if replaces {
            self.cause = Some(cause);
        }
    }

    fn is_consequence(&self, cause: &Cause) -> bool {
        let (Cause::Rank(rank) | Cause::Abort(rank, _)) = *cause else { return false };
        self.ranks[rank].stage == Stage::LostPeer
    }

    fn may_have_been_aborted(&self, rank: usize, code: i32) -> bool {
        let Rank { stage, exit, .. } = self.ranks[rank];
        stage == Stage::Joined && exit == Some(Exit::Code(abort_status(code)))
    }

    pub fn handle_signal(&mut self, &Received { signal, from_terminal }: &Received, now: Instant) {
        if !signals::ENDING.contains(&signal) {
            return self.orders.push_back(Order::Signal { signal, from_terminal });
        }
        match self.interrupt {
            _ if self.running == 0 => _ = self.give_up_at.get_or_insert(now + OUTPUT_GRACE),
            Some((_, first)) if now < first + REPEAT => {}
            Some(_) => self.kill_at = Some(now),
            None => {
                self.orders.push_back(Order::Signal { signal, from_terminal });
                self.kill_at.get_or_insert(now + SIGNAL_GRACE);
            }
        }
        self.interrupt.get_or_insert((signal, now));
    }

    /// When [`handle_time`](Judge::handle_time) next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        [self.terminate_at, self.kill_at, self.give_up_at].into_iter().flatten().min()
    }

    pub fn handle_time(&mut self, now: Instant) {
        let due = |deadline: &mut Option<Instant>| deadline.take_if(|at| *at <= now).is_some();
        if due(&mut self.terminate_at) {
            self.kill_at = self.kill_at.into_iter().chain([now + TERM_GRACE]).min();
            self.spared = if let Some(Cause::Rank(rank)) = self.cause { Some(rank) } else { None };
            self.force(Order::Terminate { spared: self.spared });
        }
        if due(&mut self.kill_at) {
            (self.spared, self.terminate_at) = (None, None);
            self.force(Order::Signal { signal: SIGKILL, from_terminal: false });
        }
        self.given_up |= due(&mut self.give_up_at);
        if self.given_up || self.forced {
            self.cause = self.cause.take().or(self.interrupt.map(|(signal, _)| Cause::Signal(signal)));
        }
    }

    fn force(&mut self, order: Order) {
        self.forced = true;
        self.orders.push_back(order);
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
            Some(Cause::Abort(_, code)) => abort_status(code),
            Some(Cause::Fault(_, status)) => status,
            Some(Cause::Signal(signal)) => Exit::Signal(signal).status(),
        }
    }

    fn last_line(&self) -> Option<String> {
        let ended_by = |signal| format!("the job was ended by {}", signals::name(signal));
        let text = match *self.cause.as_ref()? {
            Cause::Fault(ref error, _) => return Some(error.diagnosis()),
            Cause::Signal(signal) => ended_by(signal),
            Cause::Abort(rank, code) => format!("rank {rank} aborted the job with code {code}"),
            Cause::Rank(rank) => match (self.ranks[rank].exit, self.ranks[rank].stage) {
                // As quiet as any other command before `| head`.
                (Some(Exit::Signal(SIGPIPE)), _) if self.reader_gone => return None,
                (Some(Exit::Signal(signal)), _) if self.interrupt.is_some_and(|(ours, _)| ours == signal) => {
                    ended_by(signal)
                }
                (Some(Exit::Code(_)), Stage::Failed) if self.ranks[0].stage == Stage::Failed => {
                    format!("the job failed with status {}", self.status())
                }
                (Some(exit), Stage::Failed | Stage::LostPeer) => {
                    format!("rank {rank} {exit} after {}", self.ranks[rank].error)
                }
                (None, _) => format!("rank {rank} left the job without finalizing"),
                (Some(exit @ Exit::Code(0)), _) => format!("rank {rank} {exit} without finalizing"),
                (Some(exit), _) => format!("rank {rank} {exit}"),
            },
        };
        Some(format!("farside: {text}"))
    }
}

/// An exit status has 8 bits, and a code such as 256 must not pass for success.
fn abort_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}

#[cfg(test)]
mod tests {
    use libc::SIGTERM;

    use super::*;

    fn peer_lost() -> Event {
        Event::Failed(ErrorCode::PeerLost.number(), "PEER_LOST: rank 1 is gone".into())
    }

    /// A job whose ranks have all joined, and then done `events`.
    fn after(ranks: usize, events: impl IntoIterator<Item = (usize, Event)>, now: Instant) -> Judge {
        let mut judge = Judge::new(ranks);
        for (rank, event) in (0..ranks).map(|rank| (rank, Event::Joined)).chain(events) {
            judge.handle_report(Report::Rank(rank, event), now);
        }
        judge
    }

    fn exited(code: u8) -> Event {
        Event::Ended(Exit::Code(code))
    }

    fn verdict(judge: &Judge) -> (u8, String) {
        (judge.status(), judge.last_line().unwrap_or_default())
    }

    /// Runs the clock out, and lists each signal sent with its time.
    fn signals_sent(judge: &mut Judge, start: Instant) -> Vec<(i32, Duration)> {
        let mut sent = vec![];
        let mut next = Some(start);
        while let Some(now) = next {
            judge.handle_time(now);
            while let Some(order) = judge.poll_order() {
                match order {
                    Order::Signal { signal, .. } => sent.push((signal, now - start)),
                    Order::Terminate { .. } => sent.push((SIGTERM, now - start)),
                    _ => {}
                }
            }
            next = judge.deadline();
        }
        sent
    }

    #[test]
    fn a_lost_peer_is_the_cause_even_if_it_is_heard_of_last() {
        let events =
            [(0, peer_lost()), (0, exited(1)), (1, Event::Left), (1, Event::Ended(Exit::Signal(libc::SIGSEGV)))];
        assert_eq!(verdict(&after(2, events, Instant::now())), (139, "farside: rank 1 was killed by SIGSEGV".into()));
    }

    #[test]
    fn a_lost_peer_is_explained_if_nothing_else_went_wrong() {
        let judge = after(2, [(0, peer_lost()), (1, peer_lost()), (0, exited(1)), (1, exited(1))], Instant::now());
        assert_eq!(verdict(&judge), (1, "farside: rank 0 exited with status 1 after PEER_LOST: rank 1 is gone".into()));
    }

    #[test]
    fn an_abort_outranks_the_exits_that_it_caused_but_no_earlier_failure() {
        let job = |first| [(0, Event::Left), (0, exited(first)), (1, Event::Aborted(5)), (1, exited(5))];
        assert_eq!(
            verdict(&after(2, job(5), Instant::now())),
            (5, "farside: rank 1 aborted the job with code 5".into())
        );
        assert_eq!(verdict(&after(2, job(3), Instant::now())), (3, "farside: rank 0 exited with status 3".into()));
    }

    #[test]
    fn only_abort_code_0_is_success() {
        assert_eq!([0, 3, 256, -1].map(abort_status), [0, 3, 1, 255]);
    }

    #[test]
    fn a_failed_job_is_killed_well_within_two_seconds() {
        let start = Instant::now();
        let mut judge = after(2, [(1, exited(3))], start);
        assert_eq!(signals_sent(&mut judge, start), [(SIGTERM, GRACE), (SIGKILL, Duration::from_millis(1400))]);
    }

    #[test]
    fn a_rank_that_left_is_spared_sigterm_and_its_late_status_counts() {
        let start = Instant::now();
        let mut judge = after(2, [(1, Event::Left)], start);
        judge.handle_time(start + GRACE);
        assert!(matches!(judge.poll_order(), Some(Order::Terminate { spared: Some(1) })));
        judge.handle_report(Report::Rank(1, exited(101)), start + GRACE);
        assert_eq!(verdict(&judge), (101, "farside: rank 1 exited with status 101".into()));
    }

    #[test]
    fn our_own_signal_is_not_blamed_on_a_rank_that_left() {
        let start = Instant::now();
        let mut judge = after(1, [(0, Event::Left)], start);
        signals_sent(&mut judge, start);
        judge.handle_report(Report::Rank(0, Event::Ended(Exit::Signal(SIGKILL))), start + GRACE + TERM_GRACE);
        assert_eq!(verdict(&judge), (1, "farside: rank 0 left the job without finalizing".into()));
    }

    #[test]
    fn ranks_have_a_while_to_handle_a_signal_unless_it_is_repeated() {
        let start = Instant::now();
        for (gap, killed) in [(REPEAT / 2, SIGNAL_GRACE), (REPEAT * 2, REPEAT * 2)] {
            let mut judge = after(1, [], start);
            for at in [start, start + gap] {
                judge.handle_signal(&Received { signal: SIGTERM, from_terminal: false }, at);
            }
            assert_eq!(signals_sent(&mut judge, start), [(SIGTERM, Duration::ZERO), (SIGKILL, killed)]);
            assert_eq!(verdict(&judge), (143, "farside: the job was ended by SIGTERM".into()));
        }
    }
}
