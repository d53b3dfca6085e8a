//! Counts of what a rank has sent, by the path that carried it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::kind::Kind;
use super::watch::Watch;

/// A count of operations and of their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Calls, however many pieces each took.
    pub operations: u64,
    /// The data, and a message's arguments.
    pub bytes: u64,
}

/// What this rank has started so far. The tallies stay 0 unless `FARSIDE_STATS` or `FARSIDE_TRACE` is set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Puts, gets, atomics and signals that were carried out in shared memory.
    pub mapped: Tally,
    /// Those that the network conduit made itself.
    pub native: Tally,
    /// Those that travelled in the library's own messages.
    pub relayed: Tally,
    /// Requests and replies through shared memory.
    pub near_messages: Tally,
    /// Requests and replies over the network.
    pub far_messages: Tally,
    /// The data that collectives handed to other ranks through shared memory, in pieces, once for each reader.
    pub near_collectives: Tally,
    /// The same over the network.
    pub far_collectives: Tally,
    /// Rarer events by name, such as retransmits. They are always counted, and the names depend on the conduit.
    pub events: Vec<(&'static str, u64)>,
}

#[derive(Default)]
struct Counter {
    operations: AtomicU64,
    bytes: AtomicU64,
}

impl Counter {
    fn add(&self, length: usize) {
        self.operations.fetch_add(1, Relaxed);
        self.bytes.fetch_add(length as u64, Relaxed);
    }

    fn read(&self) -> Tally {
        Tally { operations: self.operations.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    mapped: Counter,
    native: Counter,
    relayed: Counter,
    near_messages: Counter,
    far_messages: Counter,
    near_collectives: Counter,
    far_collectives: Counter,
    discards: AtomicU64,
    lost_errors: AtomicU64,
}

impl Counters {
    pub fn count_discard(&self) {
        self.discards.fetch_add(1, Relaxed);
    }

    pub fn count_lost_error(&self) {
        self.lost_errors.fetch_add(1, Relaxed);
    }
}

impl Watch {
    /// Counts one of the program's operations. A collective has no peer.
    #[inline(always)]
    pub fn count(&self, kind: Kind, peer: Option<usize>, bytes: usize) {
        if self.is_counting() {
            self.tally(None, kind, peer, bytes);
        }
    }

    /// Counts a put or get, and the way that it went.
    #[inline(always)]
    pub fn count_transfer(&self, kind: Kind, peer: usize, bytes: usize, way: Way) {
        if self.is_counting() {
            let Counters { mapped, native, relayed, .. } = &self.counters;
            self.tally(Some([mapped, native, relayed][way as usize]), kind, Some(peer), bytes);
        }
    }

    /// Counts a request or reply.
    #[inline(always)]
    pub fn count_sent(&self, (peer, is_near): (usize, bool), bytes: usize) {
        if self.is_counting() {
            let Counters { near_messages, far_messages, .. } = &self.counters;
            let path = if is_near { near_messages } else { far_messages };
            self.tally(Some(path), Kind::Message, Some(peer), bytes);
        }
    }

    /// Counts a piece of a collective's data. The caller has seen that statistics are being kept.
    #[cold]
    pub fn count_collective_piece(&self, (peer, is_near): (usize, bool), bytes: usize) {
        if bytes > 0 && peer != self.rank {
            let Counters { near_collectives, far_collectives, .. } = &self.counters;
            if is_near { near_collectives } else { far_collectives }.add(bytes);
            self.recorder.iter().for_each(|recorder| recorder.add_to_pair(peer, bytes));
        }
    }

    #[cold]
    #[inline(never)]
    fn tally(&self, path: Option<&Counter>, kind: Kind, peer: Option<usize>, bytes: usize) {
        path.into_iter().for_each(|path| path.add(bytes));
        self.recorder.iter().for_each(|recorder| recorder.add_operation(kind, peer, bytes));
    }

    /// `more` has the conduits' counters.
    pub fn traffic(&self, more: impl Iterator<Item = (&'static str, u64)>) -> Traffic {
        let counters = &self.counters;
        let mut events = vec![
            ("malformed messages", counters.discards.load(Relaxed)),
            ("errors not kept", counters.lost_errors.load(Relaxed)),
        ];
        events.extend(more);
        Traffic {
            mapped: counters.mapped.read(),
            native: counters.native.read(),
            relayed: counters.relayed.read(),
            near_messages: counters.near_messages.read(),
            far_messages: counters.far_messages.read(),
            near_collectives: counters.near_collectives.read(),
            far_collectives: counters.far_collectives.read(),
            events,
        }
    }
}

/// How a put or get travels.
#[derive(Clone, Copy)]
pub(crate) enum Way {
    Mapped,
    Native,
    Relayed,
}
