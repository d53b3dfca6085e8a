//! A channel: one member's end of one team. Its collectives run one after another, in the order of their calls.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::board::{Board, Label, NOTE, PARCEL};
use super::bytes::Source;
use super::links::{Topic, Trailer};
use super::roster::Roster;
use super::{Heading, Port, Route};
use crate::core::runtime::Runtime;
use crate::core::watch::TeamWatch;

/// Who may advance a channel.
pub(super) mod state {
    pub const FREE: u8 = 0;
    /// The thread that is in a blocking collective.
    pub const HELD: u8 = 1;
    /// Whichever thread holds the lock on the tasks.
    pub const QUEUED: u8 = 2;
    pub const DESTROYED: u8 = 3;
}

/// Only the thread that `state` names changes the counters, so their accesses are plain loads and stores.
pub(crate) struct Channel {
    /// The same on every member, and different for any other team of theirs. The world's is 0.
    pub id: u64,
    pub roster: Roster,
    state: AtomicU8,
    /// The collectives that this member has finished.
    sequence: AtomicU64,
    /// Goes up whenever anything is sent or taken.
    moves: AtomicU32,
    /// Messages have been sent since the network was last pushed.
    unpushed: AtomicBool,
    /// The parcels that this member has posted.
    posted: AtomicU32,
    /// By seat.
    mates: Box<[Mate]>,
    watch: OnceLock<Arc<TeamWatch>>,
}

/// A member on this node, which may be this one.
pub(super) struct Mate {
    board: *const Board,
    job_rank: usize,
    /// Parcels for it, from it, and from it for all.
    sent: AtomicU16,
    taken: AtomicU16,
    shared: AtomicU16,
}

// SAFETY: a board is `Sync`, and is reached only through an `End`, whose runtime keeps it mapped.
unsafe impl Send for Mate {}
// SAFETY: as above.
unsafe impl Sync for Mate {}

impl Mate {
    pub fn new(board: &Board, job_rank: usize) -> Mate {
        let (sent, taken, shared) = Default::default();
        Mate { board, job_rank, sent, taken, shared }
    }
}

impl Channel {
    /// `mates` is empty for a member that is alone on its node.
    pub(super) fn new(id: u64, roster: Roster, mates: Box<[Mate]>) -> Channel {
        let (state, sequence, moves, unpushed, posted, watch) = Default::default();
        Channel { id, roster, state, sequence, moves, unpushed, posted, mates, watch }
    }

    /// The team as stall reports see it.
    #[inline(always)]
    pub(super) fn watch(&self, runtime: &Runtime) -> &TeamWatch {
        self.watch.get_or_init(|| {
            let job_ranks = self.roster.job_ranks.clone();
            runtime.watch_team(self.id, self.roster.size, move |rank| job_ranks.at(rank))
        })
    }

    #[inline(always)]
    pub fn sequence(&self) -> u64 {
        self.sequence.load(Relaxed)
    }

    pub fn is_destroyed(&self) -> bool {
        self.state.load(Relaxed) == state::DESTROYED
    }

    /// Takes a free channel, or gives its state.
    #[inline(always)]
    pub(super) fn try_take(&self, state: u8) -> Result<u8, u8> {
        self.state.compare_exchange(state::FREE, state, Acquire, Relaxed)
    }

    #[inline(always)]
    pub(super) fn release(&self, state: u8) {
        self.state.store(state, Release);
    }
}

/// The real [`Port`]. Only the thread that may advance the channel uses one.
#[derive(Clone, Copy)]
pub(crate) struct End<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) channel: &'a Channel,
}

impl End<'_> {
    /// Runs one step of a collective, and says whether anything moved.
    #[inline]
    pub(super) fn step<T>(&self, step: impl FnOnce() -> T) -> (T, bool) {
        let Channel { moves, unpushed, .. } = self.channel;
        let before = moves.load(Relaxed);
        let outcome = step();
        if unpushed.load(Relaxed) {
            unpushed.store(false, Relaxed);
            // A failure ends the caller's wait.
            let _ = self.runtime.send_what_is_owed();
            self.runtime.routes.activity.note_traffic();
        }
        (outcome, moves.load(Relaxed) != before)
    }

    /// Goes on to the next collective.
    #[inline(always)]
    pub(super) fn finish(&self) {
        if self.channel.roster.nodes.mates.len() != self.channel.roster.size {
            self.runtime.exchange.links.close(self.topic());
        }
        self.channel.sequence.store(self.channel.sequence() + 1, Relaxed);
    }

    pub(super) fn leave_boards(&self) {
        self.channel.mates.iter().for_each(|mate| self.board(mate).leave());
    }

    #[inline(always)]
    fn topic(&self) -> Topic {
        Topic { team: self.channel.id, sequence: self.channel.sequence() as u32 }
    }

    #[inline(always)]
    fn board(&self, mate: &Mate) -> &Board {
        // SAFETY: the board is in the runtime's mapping.
        unsafe { &*mate.board }
    }

    #[inline(always)]
    fn own(&self) -> &Mate {
        &self.channel.mates[self.channel.roster.nodes.seat]
    }

    #[inline(always)]
    fn count_move(&self) {
        self.channel.moves.store(self.channel.moves.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    fn wake(&self, mates: &[Mate]) {
        self.runtime.routes.smp.wake_each(mates.iter().map(|mate| mate.job_rank));
    }

    fn try_post(&self, seat: u16, count: &AtomicU16, readers: &[Mate], bytes: Source<'_>) -> bool {
        let (label, posted) = (Label { seat, number: count.load(Relaxed) }, self.channel.posted.load(Relaxed));
        let others = readers.len() - usize::from(seat == Label::ALL);
        // SAFETY: this is the member's own board, and the members agreed on the collective that has them read.
        if !unsafe { self.board(self.own()).try_post(posted, label, others as u32, bytes) } {
            return false;
        }
        count.store(label.number.wrapping_add(1), Relaxed);
        self.channel.posted.store(posted.wrapping_add(1), Relaxed);
        self.wake(readers);
        true
    }

    fn try_take(&self, from: &Mate, seat: u16, count: &AtomicU16, take: impl FnOnce(Source<'_>)) -> bool {
        let label = Label { seat, number: count.load(Relaxed) };
        // SAFETY: the label names this member, and `count` moves on.
        let Some(is_free) = (unsafe { self.board(from).try_take(label, take) }) else { return false };
        count.store(label.number.wrapping_add(1), Relaxed);
        if is_free {
            self.wake(std::slice::from_ref(from));
        }
        true
    }

    fn message_room(&self) -> usize {
        (self.runtime.routes.max_message - size_of::<Trailer>()).min(8192)
    }
}

impl Runtime {
    #[inline(always)]
    pub(super) fn note_room(&self) -> usize {
        NOTE.min(self.routes.max_message - size_of::<Trailer>() - size_of::<Heading>())
    }
}

impl Port for End<'_> {
    #[inline(always)]
    fn roster(&self) -> &Roster {
        &self.channel.roster
    }

    #[inline(always)]
    fn note_room(&self) -> usize {
        self.runtime.note_room()
    }

    #[inline(always)]
    fn post_note(&self, heading: Heading, bytes: Source<'_>) {
        // SAFETY: this is the member's own board, and an agreement posts once.
        unsafe { self.board(self.own()).post_note(self.channel.sequence(), heading, bytes) };
        self.wake(&self.channel.mates);
        self.count_move();
    }

    #[inline(always)]
    fn note(&self, seat: usize) -> Option<(Heading, Source<'_>)> {
        // SAFETY: an end lasts no longer than one collective.
        unsafe { self.board(&self.channel.mates[seat]).note(self.channel.sequence()) }
    }

    #[inline(always)]
    fn count_note(&self, used: impl Fn(usize) -> usize) {
        if self.runtime.is_counting() {
            let Roster { nodes, job_ranks, .. } = self.roster();
            nodes.mates.iter().for_each(|&rank| self.runtime.count_collective_piece(job_ranks.at(rank), used(rank)));
        }
    }

    fn piece(&self, route: Route) -> usize {
        match route {
            Route::Direct(rank) if self.roster().nodes.seat_of(rank).is_none() => self.message_room(),
            _ => PARCEL,
        }
    }

    fn try_send(&self, route: Route, bytes: Source<'_>) -> bool {
        let Channel { roster, mates, unpushed, .. } = self.channel;
        let is_sent = match route {
            Route::Shared(_) => self.try_post(Label::ALL, &self.own().shared, mates, bytes),
            Route::Direct(rank) => match roster.nodes.seat_of(rank) {
                Some(seat) => self.try_post(seat as u16, &mates[seat].sent, &mates[seat..=seat], bytes),
                None => {
                    // Even a refusal may have started a connection.
                    unpushed.store(true, Relaxed);
                    self.runtime.try_send_on_link(self.topic(), roster.job_ranks.at(rank), bytes)
                }
            },
        };
        match route {
            _ if !(is_sent && self.runtime.is_counting()) => {}
            Route::Shared(_) => self.count_note(|_| bytes.len()),
            Route::Direct(rank) => self.runtime.count_collective_piece(roster.job_ranks.at(rank), bytes.len()),
        }
        is_sent.then(|| self.count_move()).is_some()
    }

    fn try_receive(&self, route: Route, take: impl FnOnce(Source<'_>)) -> bool {
        let Channel { roster, mates, unpushed, .. } = self.channel;
        let (Route::Direct(rank) | Route::Shared(rank)) = route;
        let is_taken = match (route, roster.nodes.seat_of(rank).map(|seat| &mates[seat])) {
            (Route::Shared(_), Some(mate)) => self.try_take(mate, Label::ALL, &mate.shared, take),
            (Route::Direct(_), Some(mate)) => self.try_take(mate, roster.nodes.seat as u16, &mate.taken, take),
            (_, None) => {
                let data = self.runtime.try_take_from_link(self.topic(), roster.job_ranks.at(rank));
                if self.runtime.owes_messages() {
                    unpushed.store(true, Relaxed);
                }
                data.map(|data| take(*data.sink())).is_some()
            }
        };
        is_taken.then(|| self.count_move()).is_some()
    }
}
