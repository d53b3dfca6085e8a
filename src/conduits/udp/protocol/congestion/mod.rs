//! How much may be in flight to a peer, and how fast it may leave.
//!
//! A window that halves on every loss cannot fill a link that loses 1% of datagrams, so only a round trip in which a
//! large share was lost counts as congestion.
//!
//! On a short path the window is a burst, which queues hold and acknowledgements clock. A lost datagram takes only itself
//! out of it. A long path holds far more than its queues do. There the window is what the path has been seen to deliver
//! in a round trip, and is spread over one: see [`search`] and [`pacer`].

mod pacer;
mod search;

use pacer::Pacer;
use search::Search;

use super::wire::Sequence;
use super::{MILLISECOND, Time};

/// What may be in flight before the peer or the path has said anything.
pub const INITIAL_WINDOW: u32 = 32 << 10;
/// The round trip from which a path is long. Below it, timers are too coarse to pace by.
const LONG: Time = MILLISECOND;
const MAX_WINDOW: u32 = 32 << 20;

/// What a datagram takes from a window: its bytes, and about what the kernel adds when it queues one.
#[inline]
pub fn cost(length: usize) -> u32 {
    length as u32 + 768
}

/// What is known of the path's capacity. It lasts while the peer is idle.
#[derive(Clone, Copy)]
pub struct Window {
    size: u32,
    /// No congestion yet, so the size doubles each round.
    slow_start: bool,
}

impl Window {
    pub const INITIAL: Window = Window { size: INITIAL_WINDOW, slow_start: true };
}

/// What else a flow knows, at one moment.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub now: Time,
    /// The round trip without queues, or 0; and what it has been lately.
    pub round_trip: Time,
    pub smoothed: Time,
    /// The cost of a full datagram.
    pub unit: u32,
    /// What the peer's socket can hold.
    pub peer_window: u32,
}

impl Circumstances {
    fn has_queue(&self) -> bool {
        self.smoothed > self.round_trip + self.round_trip / 2
    }
}

/// What happened in one round trip.
#[derive(Clone, Copy, Default)]
struct Round {
    began: Time,
    /// It ends when a later serial is echoed.
    end: Sequence,
    /// Datagrams, and the cost of those delivered.
    delivered: u32,
    lost: u32,
    delivered_cost: u32,
    /// The window held something back. One that is not used does not grow.
    limited: bool,
    /// The flow ran out of data, or came too late to use its rate.
    starved: bool,
}

impl Round {
    fn is_lossy(&self) -> bool {
        self.lost * 7 > self.delivered
    }

    fn is_congested(&self) -> bool {
        self.is_lossy() && self.lost >= 3
    }
}

pub struct Congestion {
    pub window: Window,
    round: Round,
    search: Search,
    pacer: Pacer,
}

impl Congestion {
    pub fn new(window: Window, serial: Sequence) -> Congestion {
        let round = Round { end: serial, starved: true, ..Round::default() };
        Congestion { window, round, search: Search::default(), pacer: Pacer::default() }
    }

    /// The cost that may be in flight, of which some is already `in_flight`.
    #[inline]
    pub fn limit(&mut self, path: Circumstances, in_flight: u32) -> u32 {
        if path.round_trip < LONG {
            return self.window.size.min(path.peer_window);
        }
        self.round.starved |= self.pacer.is_late(path.now);
        let credit = self.pacer.credit(path, self.rate(path));
        self.search.limit(self.window, path).min(in_flight.saturating_add(credit))
    }

    /// In cost for each nanosecond.
    fn rate(&self, path: Circumstances) -> f64 {
        f64::from(self.search.to_send(self.window, path.unit)) / path.round_trip as f64
    }

    #[inline]
    pub fn handle_sent(&mut self, cost: u32) {
        self.pacer.spend(cost);
    }

    /// The limit has held back a datagram that would make `in_flight`. Returns when to try again, unless that needs an
    /// acknowledgement.
    pub fn handle_blocked(&mut self, path: Circumstances, in_flight: u32) -> Option<Time> {
        self.round.limited = true;
        let is_paced = path.round_trip >= LONG && in_flight <= self.search.limit(self.window, path);
        is_paced.then(|| self.pacer.pause(path, self.rate(path)))
    }

    #[inline]
    pub fn handle_starved(&mut self) {
        self.round.starved = true;
    }

    #[inline]
    pub fn handle_delivered(&mut self, cost: u32) {
        let Congestion { window, round, .. } = self;
        (round.delivered, round.delivered_cost) = (round.delivered + 1, round.delivered_cost.saturating_add(cost));
        if window.slow_start && round.limited {
            window.size = window.size.saturating_add(cost);
        }
    }

    pub fn handle_lost(&mut self, path: Circumstances, cost: u32) {
        self.round.lost += 1;
        if path.round_trip < LONG {
            self.window = Window { size: self.window.size.saturating_sub(cost), slow_start: false };
        }
    }

    /// Ends the round if `echo` does.
    pub fn handle_echo(&mut self, path: Circumstances, echo: Sequence, last_sent: Sequence) {
        let (window, is_long) = (&mut self.window, path.round_trip >= LONG);
        if echo.since(self.round.end) > 0 {
            let round =
                std::mem::replace(&mut self.round, Round { began: path.now, end: last_sent, ..Round::default() });
            if is_long {
                self.search.end_round(window, &round, path);
            } else if round.is_congested() {
                window.size -= window.size / 3;
            } else if round.lost > 0 && path.has_queue() {
                // Large windows give up more than small ones gain, so that senders drift towards equal shares.
                window.size = window.size - window.size / 32 + if round.limited { path.unit } else { 0 };
            } else if round.limited && !round.is_lossy() {
                // The second term outgrows a steady loss of 1%.
                window.size = window.size.saturating_add(path.unit + window.size / 64);
            }
        }
        window.size =
            window.size.min(if is_long { MAX_WINDOW } else { path.peer_window.min(MAX_WINDOW) }).max(path.unit);
    }
}
