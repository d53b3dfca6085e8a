//! A channel: one member's end of one team, or of the job's own calls. Its collectives run one after another, in the order of their calls.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::board::{Board, Label, NOTE, Notes, PARCEL};
use super::gate::{Group, Stage};
use super::remote::Topic;
use super::{Claim, Common, JOB, LEAST_PUT, Port, PutRoute, Roster, Route, Source, tag};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::memory::Mapping;
use crate::core::engine::{Engine, EngineOf, Letter, Recipient};
use crate::inspect::TeamWatch;

/// The most data in an agreement that merges notes, or in which each member reads all the others.
const SMALL: usize = 4096;

/// Who may advance a channel.
pub(super) mod state {
    pub const FREE: u8 = 0;
    /// The thread that has its turn.
    pub const HELD: u8 = 1;
    /// Whichever thread holds the lock on the tasks.
    pub const QUEUED: u8 = 2;
    /// The next to take a turn, which first passes the barrier that this member has arrived at.
    pub const ARRIVED: u8 = 3;
    pub const DESTROYED: u8 = 4;
}

/// The real [`Port`]. Only whoever `state` names uses it as one, so the counters take plain loads and stores.
pub(crate) struct Channel {
    /// The same on every member, and different for any other team of theirs. The world's is 0.
    pub id: u64,
    pub roster: Roster,
    pub(super) engine: Arc<Engine>,
    pub(super) common: Arc<Common>,
    /// The team as stall reports see it.
    pub(super) watch: Arc<TeamWatch>,
    pub(super) this: Weak<Channel>,
    state: AtomicU8,
    /// The collectives that this member has finished.
    sequence: AtomicU64,
    /// Goes up whenever anything is sent or taken.
    moves: AtomicU32,
    /// Messages have been sent since the network was last pushed.
    unpushed: AtomicBool,
    /// The parcels that this member has posted.
    posted: AtomicU32,
    /// By number, the errors of [non-blocking barriers](super::arrival) that have not been waited for.
    pub(super) disputed_barriers: Mutex<BTreeMap<u64, Error>>,
    /// The members on this node, this one among them.
    seats: Box<[Seat]>,
    /// What the seats point into: the boards, or the notes of a member that is alone on its node.
    _memory: (Arc<Mapping>, Option<Arc<Notes>>),
}

struct Seat {
    /// Null if the member is alone on its node.
    board: *const Board,
    notes: *const Notes,
    job_rank: usize,
    /// Parcels for it, from it, and from it for all.
    sent: AtomicU16,
    taken: AtomicU16,
    shared: AtomicU16,
}

// SAFETY: boards and notes are `Sync`, and the seat's channel keeps them in place.
unsafe impl Send for Seat {}
// SAFETY: as above.
unsafe impl Sync for Seat {}

impl Seat {
    fn board(&self) -> &Board {
        // SAFETY: the seat's channel keeps the board mapped.
        unsafe { self.board.as_ref() }.expect("only members that share a node exchange parcels")
    }

    #[inline(always)]
    fn notes(&self) -> &Notes {
        // SAFETY: the seat's channel keeps them in place.
        unsafe { &*self.notes }
    }
}

impl Channel {
    /// `board` gives a seat's board in `memory`. It is not asked for a member that is alone on its node.
    pub(super) fn new<'a>(
        (engine, common): (Arc<Engine>, Arc<Common>),
        id: u64,
        roster: Roster,
        memory: &'a Arc<Mapping>,
        board: impl Fn(usize) -> &'a Board,
    ) -> Arc<Channel> {
        let private: Option<Arc<Notes>> = (roster.nodes.local_ranks.len() == 1).then(|| Notes::private().into());
        let seat = |(seat, &rank): (usize, &usize)| {
            let (board, notes) = match &private {
                Some(notes) => (std::ptr::null(), Arc::as_ptr(notes)),
                None => (std::ptr::from_ref(board(seat)), &raw const board(seat).notes),
            };
            let (sent, taken, shared) = Default::default();
            Seat { board, notes, job_rank: roster.job_ranks.at(rank), sent, taken, shared }
        };
        let (seats, job_ranks) =
            (roster.nodes.local_ranks.iter().enumerate().map(seat).collect(), roster.job_ranks.clone());
        let watch = engine
            .watch
            .watch_team((id != JOB).then_some(id), (roster.size, roster.is_flat), move |rank| job_ranks.at(rank));
        let (state, sequence, moves, unpushed, posted, disputed_barriers) = Default::default();
        let _memory = (memory.clone(), private);
        Arc::new_cyclic(|this| Channel {
            this: this.clone(),
            id,
            roster,
            engine,
            common,
            watch,
            state,
            sequence,
            moves,
            unpushed,
            posted,
            disputed_barriers,
            seats,
            _memory,
        })
    }

    #[inline(always)]
    pub fn sequence(&self) -> u64 {
        self.sequence.load(Acquire)
    }

    pub fn engine(&self) -> EngineOf<'_> {
        EngineOf(&self.engine)
    }

    pub fn is_destroyed(&self) -> bool {
        self.state.load(Relaxed) == state::DESTROYED
    }

    /// What a collective that has run to its end returns: the members' disagreement, or else a handler's error.
    #[inline(always)]
    pub fn conclude<T>(&self, verdict: Result<T>) -> Result<T> {
        let value = verdict.map_err(|error| self.engine.shared(error))?;
        self.engine.take_deferred().map(|()| value)
    }

    /// On failure it gives the state that it found.
    #[inline(always)]
    pub(super) fn try_change(&self, from: u8, to: u8) -> Result<u8, u8> {
        self.state.compare_exchange(from, to, Acquire, Relaxed)
    }

    #[inline(always)]
    pub(super) fn release(&self, state: u8) {
        self.state.store(state, Release);
    }

    #[cold]
    pub(super) fn fail_for_operator(&self) {
        let summary = format!("a reduction's operator panicked on rank {}", self.engine.rank);
        self.engine.fail(Error::new(ErrorCode::HandlerPanicked, summary));
    }

    /// Runs one step of a collective, and says whether anything moved.
    #[inline]
    pub(super) fn step<T>(&self, step: impl FnOnce() -> T) -> (T, bool) {
        let Channel { moves, unpushed, .. } = self;
        let before = moves.load(Relaxed);
        let outcome = step();
        if unpushed.load(Relaxed) {
            unpushed.store(false, Relaxed);
            // A failure ends the caller's wait.
            let _ = self.engine.send_queued();
        }
        (outcome, moves.load(Relaxed) != before)
    }

    /// Goes on to the next collective.
    #[inline(always)]
    pub(super) fn end_call(&self) {
        if self.roster.nodes.local_ranks.len() != self.roster.size {
            self.common.streams.close(self.topic());
        }
        self.sequence.store(self.sequence() + 1, Release);
    }

    /// Whether every member on this node has posted its note. Unlike the port's calls, any thread may ask.
    #[inline(always)]
    pub(super) fn are_all_posted(&self) -> bool {
        let sequence = self.sequence();
        self.seats.iter().all(|seat| seat.notes().posted_length(sequence).is_some())
    }

    pub(super) fn leave_boards(&self) {
        self.seats.iter().filter(|seat| !seat.board.is_null()).for_each(|seat| seat.board().leave());
    }

    #[inline(always)]
    pub(super) fn topic(&self) -> Topic {
        Topic { channel: self.id, sequence: self.sequence() as u32 }
    }

    #[inline(always)]
    fn own(&self) -> &Seat {
        &self.seats[self.roster.nodes.seat]
    }

    #[inline(always)]
    pub(super) fn count_move(&self) {
        self.moves.store(self.moves.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Follows a message that was sent outside the port.
    pub(super) fn count_message(&self) {
        self.unpushed.store(true, Relaxed);
        self.count_move();
    }

    #[inline(always)]
    fn wake(&self, seats: &[Seat]) {
        self.engine.routes.doorbells.wake(seats.iter().map(|member| member.job_rank));
    }

    fn try_post(&self, seat: u16, count: &AtomicU16, readers: &[Seat], bytes: Source<'_>) -> bool {
        let (label, posted) = (Label { seat, number: count.load(Relaxed) }, self.posted.load(Relaxed));
        let others = readers.len() - usize::from(seat == Label::ALL);
        // SAFETY: this is the member's own board, and the members agreed on the collective that has them read.
        if !unsafe { self.own().board().try_post(posted, label, others as u32, bytes) } {
            return false;
        }
        count.store(label.number.wrapping_add(1), Relaxed);
        self.posted.store(posted.wrapping_add(1), Relaxed);
        self.wake(readers);
        true
    }

    fn try_take(&self, from: &Seat, seat: u16, count: &AtomicU16, take: impl FnOnce(Source<'_>)) -> bool {
        let label = Label { seat, number: count.load(Relaxed) };
        // SAFETY: the label names this member, and `count` moves on.
        let Some(is_free) = (unsafe { from.board().try_take(label, take) }) else { return false };
        count.store(label.number.wrapping_add(1), Relaxed);
        if is_free {
            self.wake(std::slice::from_ref(from));
        }
        true
    }

    /// The job's own votes are no part of the program's traffic.
    #[inline(always)]
    fn is_counting(&self) -> bool {
        self.engine.watch.is_counting() && self.id != JOB
    }

    /// For statistics.
    #[inline]
    pub(super) fn count_piece(&self, peer: usize, bytes: usize) {
        if self.is_counting() {
            self.engine.watch.count_collective_piece((peer, self.engine.routes.is_neighbour(peer)), bytes);
        }
    }

    /// Tells a leader whose program may be computing that its part can begin.
    #[inline(never)]
    fn call_leader(&self) {
        let leader = Recipient::on_first_lane(self.seats[0].job_rank, tag::GATHERED);
        self.engine.outbox.send(leader, Letter::new(tag::GATHERED, &[]));
    }

    fn message_room(&self) -> usize {
        (self.engine.routes.max_message - size_of::<Topic>()).min(8192)
    }
}

impl Port for Channel {
    #[inline(always)]
    fn roster(&self) -> &Roster {
        &self.roster
    }

    #[inline(always)]
    fn note_room(&self) -> usize {
        SMALL.min(NOTE).min(self.engine.routes.max_message - size_of::<Topic>() - size_of::<Claim>())
    }

    #[inline(always)]
    fn post_note(&self, seat: usize, claim: Claim, bytes: Source<'_>) {
        // SAFETY: the agreement posts only the member's own note, or one that it has merged into memory of its own.
        unsafe { self.seats[seat].notes().post(self.sequence(), claim, bytes) };
        self.count_move();
    }

    #[inline(always)]
    fn note(&self, seat: usize) -> Option<(Claim, Source<'_>)> {
        // SAFETY: the agreement reads a note only once nobody but this member can post it again.
        unsafe { self.seats[seat].notes().read(self.sequence()) }
    }

    #[inline(always)]
    fn wake_node(&self) {
        if !self.engine.routes.doorbells.wake_all(self.seats.len()) {
            self.wake(&self.seats);
        }
    }

    #[inline(always)]
    fn count_in(&self, group: Group, has_note: bool) -> Option<bool> {
        self.seats[group.first].notes().gate.count_in(group, has_note)
    }

    #[inline(always)]
    fn set_stage(&self, stage: Stage, has_note: bool) {
        self.seats[0].notes().gate.set_stage(self.sequence(), stage, has_note);
        match stage {
            Stage::Open => self.wake_node(),
            Stage::Gathered if self.roster.nodes.seat == 0 => {}
            Stage::Gathered if self.id == JOB => self.call_leader(),
            Stage::Gathered => self.wake(&self.seats[..1]),
        }
    }

    #[inline(always)]
    fn is_at(&self, stage: Stage) -> Option<bool> {
        self.seats[0].notes().gate.is_at(self.sequence(), stage)
    }

    #[inline(always)]
    fn count_note(&self, used: impl Fn(usize) -> usize) {
        if self.is_counting() {
            let Roster { nodes, job_ranks, .. } = self.roster();
            nodes.local_ranks.iter().for_each(|&rank| self.count_piece(job_ranks.at(rank), used(rank)));
        }
    }

    fn piece(&self, route: Route) -> usize {
        match route {
            Route::Direct(rank) if self.roster().nodes.seat_of(rank).is_none() => self.message_room(),
            _ => PARCEL,
        }
    }

    fn put_route(&self, route: Route, length: usize) -> Option<PutRoute<'_>> {
        let (Route::Direct(rank), LEAST_PUT..) = (route, length) else { return None };
        let peer = self.roster.job_ranks.at(rank);
        Some(PutRoute { channel: self, network: self.engine.routes.network_to(peer)?, peer })
    }

    fn try_send(&self, route: Route, bytes: Source<'_>) -> bool {
        let Channel { roster, seats, unpushed, .. } = self;
        let is_sent = match route {
            Route::Shared(_) => self.try_post(Label::ALL, &self.own().shared, seats, bytes),
            Route::Direct(rank) => match roster.nodes.seat_of(rank) {
                Some(seat) => self.try_post(seat as u16, &seats[seat].sent, &seats[seat..=seat], bytes),
                None => {
                    unpushed.store(true, Relaxed);
                    self.common.streams.try_send(&self.engine.outbox, self.topic(), roster.job_ranks.at(rank), bytes)
                }
            },
        };
        match route {
            _ if !(is_sent && self.is_counting()) => {}
            Route::Shared(_) => self.count_note(|_| bytes.len()),
            Route::Direct(rank) => self.count_piece(roster.job_ranks.at(rank), bytes.len()),
        }
        is_sent.then(|| self.count_move()).is_some()
    }

    fn try_receive(&self, route: Route, take: impl FnOnce(Source<'_>)) -> bool {
        let Channel { roster, seats, unpushed, .. } = self;
        let (Route::Direct(rank) | Route::Shared(rank)) = route;
        let is_taken = match (route, roster.nodes.seat_of(rank).map(|seat| &seats[seat])) {
            (Route::Shared(_), Some(member)) => self.try_take(member, Label::ALL, &member.shared, take),
            (Route::Direct(_), Some(member)) => self.try_take(member, roster.nodes.seat as u16, &member.taken, take),
            (_, None) => {
                let taken = self.common.streams.try_take(&self.engine.outbox, self.topic(), roster.job_ranks.at(rank));
                if taken.as_ref().is_some_and(|&(_, has_sent)| has_sent) {
                    unpushed.store(true, Relaxed);
                }
                taken.map(|(data, _)| take(*data.sink())).is_some()
            }
        };
        is_taken.then(|| self.count_move()).is_some()
    }
}
