//! What the collectives need from core: a channel for each team, over boards in shared memory and links on the network,
//! and the means to advance a state machine on it.

mod board;
mod bytes;
mod channel;
mod links;
mod roster;
mod tasks;
mod turn;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};

use self::board::Board;
pub(crate) use self::bytes::{Scratch, Sink, Source};
use self::channel::Mate;
pub(crate) use self::channel::{Channel, End};
use self::links::Links;
pub(crate) use self::roster::{List, Nodes, Roster};
use self::tasks::Tasks;
pub(crate) use self::turn::{Purpose, Turn, destroyed, in_operator};
pub(super) use self::turn::{is_in_operator, require_outside_callbacks};
use super::job::Job;
pub(crate) use super::watch::Kind;
use crate::base::error::Result;
use crate::base::memory::{Mapping, whole_pages};
use crate::bootstrap::{Hosts, Neighbourhood};

/// The boards of each rank, touched only as they are used. The first is the world's.
const BOARDS: usize = 32;
const NO_BOARD: u32 = u32::MAX;

/// What a note says beside its bytes.
pub(crate) type Heading = [u64; 3];

/// An ordered stream of messages within a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Route {
    /// Between this member and the one with this rank.
    Direct(usize),
    /// From the member with this rank to all others on its node.
    Shared(usize),
}

/// All that one collective sees of the world. No method waits.
pub(crate) trait Port {
    fn roster(&self) -> &Roster;

    /// The most bytes in a note, or in a message beside a heading. It is the same on every member.
    fn note_room(&self) -> usize;

    /// Shows this member's one note of this collective to its node.
    fn post_note(&self, heading: Heading, bytes: Source<'_>);

    /// The note of a member of this node, once it has been posted.
    fn note(&self, seat: usize) -> Option<(Heading, Source<'_>)>;

    /// For statistics: `used` gives the bytes of this member's note that the member with a rank will use.
    fn count_note(&self, _used: impl Fn(usize) -> usize) {}

    /// The most bytes in one message. It is the same at both ends.
    fn piece(&self, route: Route) -> usize;

    /// Sends a message that is not empty, if there is room. Messages to different members may compete for room.
    fn try_send(&self, route: Route, bytes: Source<'_>) -> bool;

    /// Hands `take` the next message, if it has come.
    fn try_receive(&self, route: Route, take: impl FnOnce(Source<'_>)) -> bool;
}

pub(crate) struct Exchange {
    world: Arc<Channel>,
    links: Links,
    tasks: Tasks,
    memory: Arc<Mapping>,
    offset: usize,
    host: usize,
    /// The cards that this rank has made.
    cards: AtomicU32,
}

/// What a rank tells the others in order to form a team with them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Card {
    pub job_rank: u32,
    /// Differs between the cards of one rank, and is not 0.
    serial: u32,
    /// The leader of its neighbourhood.
    neighbourhood: u32,
    /// The board that it has reserved, among its neighbourhood's. Without one, it is a node of its own.
    board: u32,
}

impl Exchange {
    /// The shared bytes that `neighbours` ranks need: whole pages.
    pub(super) fn footprint(neighbours: usize) -> usize {
        if neighbours > 1 { whole_pages(neighbours * BOARDS * size_of::<Board>()) } else { 0 }
    }

    /// `memory` has [`footprint`](Exchange::footprint) zeroes at `offset`, a multiple of the page size. `leaders` has
    /// the lowest rank of each neighbourhood, in order.
    pub(super) fn new(
        memory: Arc<Mapping>,
        offset: usize,
        neighbourhood: &Neighbourhood,
        leaders: &[usize],
        hosts: &Hosts,
        is_crowded: bool,
    ) -> Exchange {
        let (ranks, rank) = (&neighbourhood.ranks, neighbourhood.ranks[neighbourhood.index]);
        let by_host = || (0..hosts.count()).flat_map(|host| hosts.ranks_on(host));
        let size = by_host().count();
        let is_in_order = leaders.len() == size || by_host().is_sorted();
        let roster = Roster::new(rank, List::counting(size), List::new(leaders), ranks.as_slice().into(), is_in_order);
        let mate = |(index, &rank)| Mate::new(board_in(&memory, offset, index * BOARDS), rank);
        let mates = ranks.iter().enumerate().filter(|_| ranks.len() > 1).map(mate).collect();
        let (links, tasks, cards) = Default::default();
        let world = Arc::new(Channel::new(0, roster.crowded(is_crowded), mates));
        Exchange { world, links, tasks, memory, offset, host: hosts.index_of(rank), cards }
    }

    fn board(&self, index: usize) -> &Board {
        board_in(&self.memory, self.offset, index)
    }
}

fn board_in(memory: &Mapping, offset: usize, index: usize) -> &Board {
    let end = memory.at(offset + (index + 1) * size_of::<Board>());
    // SAFETY: `at` has checked that the mapping reaches the board's end, and a board is valid when zero.
    unsafe { &*end.cast::<Board>().sub(1) }
}

impl Job {
    #[inline(always)]
    pub(crate) fn world_channel(&self) -> &Arc<Channel> {
        &self.runtime.exchange.world
    }

    /// What a collective that has run to its end returns: the members' disagreement, or else a handler's error.
    #[inline(always)]
    pub(crate) fn end_collective<T>(&self, verdict: Result<T>) -> Result<T> {
        let value = verdict.map_err(|error| self.runtime.shared(error))?;
        self.runtime.take_deferred().map(|()| value)
    }

    /// See [`Port::note_room`].
    #[inline(always)]
    pub(crate) fn note_room(&self) -> usize {
        self.runtime.note_room()
    }

    /// The same on the ranks of one host, even if they do not share memory.
    pub(crate) fn host_number(&self) -> usize {
        self.runtime.exchange.host
    }

    /// A card must go to `open_channel` or to `discard_card`.
    pub(crate) fn make_card(&self) -> Card {
        let (exchange, Neighbourhood { ranks, index, .. }) = (&self.runtime.exchange, &self.runtime.neighbourhood);
        let mut own = index * BOARDS + 1..(index + 1) * BOARDS;
        let board = own.find(|&board| ranks.len() > 1 && exchange.board(board).try_reserve());
        Card {
            job_rank: self.rank() as u32,
            serial: exchange.cards.fetch_add(1, Ordering::Relaxed) % u32::MAX + 1,
            neighbourhood: ranks[0] as u32,
            board: board.map_or(NO_BOARD, |board| board as u32),
        }
    }

    pub(crate) fn discard_card(&self, card: Card) {
        if card.board != NO_BOARD {
            self.runtime.exchange.board(card.board as usize).leave();
        }
    }

    /// The end of the member with `rank`, in the team whose members gave these cards.
    #[track_caller]
    pub(crate) fn open_channel(&self, cards: &[Card], rank: usize) -> Channel {
        let exchange = &self.runtime.exchange;
        let node = |rank: usize| match cards[rank] {
            Card { board: NO_BOARD, job_rank, .. } => (job_rank, false),
            Card { neighbourhood, .. } => (neighbourhood, true),
        };
        let mut seen = HashSet::new();
        let leaders: Vec<usize> = (0..cards.len()).filter(|&rank| seen.insert(node(rank))).collect();
        let is_in_order = (1..cards.len()).filter(|&rank| node(rank) != node(rank - 1)).count() + 1 == leaders.len();
        let ranks: Box<[usize]> = (0..cards.len()).filter(|&other| node(other) == node(rank)).collect();
        let board = |rank: usize| exchange.board(cards[rank].board as usize);
        let mates = if ranks.len() > 1 {
            board(rank).admit(ranks.len());
            ranks.iter().map(|&rank| Mate::new(board(rank), cards[rank].job_rank as usize)).collect()
        } else {
            self.discard_card(cards[rank]);
            Box::default()
        };
        let job_ranks: Vec<usize> = cards.iter().map(|card| card.job_rank as usize).collect();
        let roster = Roster::new(rank, List::new(&job_ranks), List::new(&leaders), ranks, is_in_order)
            .crowded(exchange.world.roster.is_crowded);
        let channel = Channel::new(u64::from(cards[0].job_rank) << 32 | u64::from(cards[0].serial), roster, mates);
        channel.watch(&self.runtime).note_making();
        channel
    }
}
