//! What a rank's log says.

use serde::{Deserialize, Serialize};

/// A range of one rank's memory. Outside its segments, the segment is `ADDRESS_SPACE` and the start is an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bytes {
    pub rank: u32,
    pub segment: u32,
    pub start: u64,
    pub length: u64,
}

impl Bytes {
    pub fn end(self) -> u64 {
        self.start.saturating_add(self.length)
    }

    /// The rank and the segment.
    pub fn region(self) -> (u32, u32) {
        (self.rank, self.segment)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    Read,
    Write,
    /// Two are atomic together if their words start at the same offset and have the same `domain`.
    Atomic {
        writes: bool,
        start: u64,
        domain: u8,
    },
}

impl Mode {
    pub fn writes(self) -> bool {
        matches!(self, Mode::Write | Mode::Atomic { writes: true, .. })
    }

    fn word(self) -> Option<(u64, u8)> {
        if let Mode::Atomic { start, domain, .. } = self { Some((start, domain)) } else { None }
    }

    pub fn conflicts_with(self, other: Mode) -> bool {
        (self.writes() || other.writes()) && (self.word().is_none() || self.word() != other.word())
    }

    /// Whether all that conflicts with `other` conflicts with this.
    pub fn covers(self, other: Mode) -> bool {
        (self.writes() || !other.writes()) && (self.word().is_none() || self.word() == other.word())
    }
}

/// What reports call an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Verb {
    Put,
    Get,
    Atomic,
    Signal,
    Load,
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum StreamClass {
    /// Puts, signals, and atomics that fetch nothing. A fence orders these and the fetches.
    Writes,
    Gets,
    Fetches,
    /// Operations whose call waits for them, which says nothing of any other.
    Awaited,
    /// The reading of a put's source, which is complete when the put is, or before.
    Sources,
}

/// Operations that complete in order: a wait for one completes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stream {
    pub lane: u8,
    pub target: u32,
    pub class: StreamClass,
}

/// Something that one side releases and another acquires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Link {
    Messages {
        from: u32,
        to: u32,
    },
    /// Between the strands of one rank.
    Threads {
        rank: u32,
        name: u64,
    },
}

/// A collective call: its team's id, and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Meeting(pub Option<u64>, pub u32);

/// A `site` or a `name` is the index of one of the rank's texts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Event {
    Text(String),
    /// The events that follow are this strand's. A strand is a thread whose synchronisation with the rank's others is
    /// in the log. All other threads count as strand 0, in the order in which they wrote to the log.
    Strand(u32),
    /// A load or a store, which is complete at once.
    Plain {
        site: u32,
        bytes: Bytes,
        writes: bool,
    },
    /// An operation starts. Sequence numbers rise within a rank.
    Start {
        site: u32,
        verb: Verb,
        stream: Stream,
        sequence: u64,
    },
    /// The operation that started last accesses its target.
    Remote(Bytes, Mode),
    /// An operation that is under way accesses the local memory that it was lent.
    Lent {
        stream: Stream,
        sequence: u64,
        bytes: Bytes,
        writes: bool,
    },
    /// Whoever observes the word knows that the last operation has arrived, and the one in its stream that it `follows`.
    Publish {
        word: Bytes,
        follows: Option<u64>,
    },
    Observe(Bytes),
    /// The stream's operations up to this one are complete.
    Complete(Stream, u64),
    /// All operations are complete on the lanes whose bits are set, to one target or to all.
    Flush {
        lanes: u64,
        target: Option<u32>,
    },
    Fence {
        lane: u8,
        target: Option<u32>,
    },
    Release(Link),
    Acquire(Link),
    Arrive {
        meeting: Meeting,
        members: u32,
        name: u32,
        site: u32,
        element: Option<u32>,
    },
    Depart(Meeting),
    /// The same bytes on every rank, or without a site on this one alone.
    Allocate {
        bytes: Bytes,
        site: Option<u32>,
    },
    Free {
        start: u64,
        site: u32,
    },
    /// The program races on these on purpose.
    Allow(Bytes),
    /// Aggregated items had been neither flushed nor quiesced by the job's end, or when their map was read.
    Unsent {
        items: u64,
        site: u32,
        is_read: bool,
    },
    /// Rank `to` wants to hear when the machine has come this far.
    Mark {
        to: u32,
        number: u64,
    },
}
