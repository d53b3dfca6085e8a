//! What core asks of a conduit: move tagged bytes between ranks and, where hardware helps, put and get.
//!
//! No method waits for a peer. Any thread may call any method at any time, the service thread among them, so no lock
//! that `poll`, `try_send` or the internal class needs may be held while a user class is being delivered.
//!
//! Order holds within one [lane](crate::base::lane) to one peer. A conduit should keep lanes from waiting for each
//! other, but is correct if it carries several as one, as smp does.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::refusals::Refusals;
use crate::base::address::Address;
use crate::base::error::{Error, Result};
use crate::base::lane::{Lane, LaneSet};
use crate::inspect::status::PeerState;

/// The bytes that a message may need besides its payload: 16 arguments, and a long payload's address and length.
pub(crate) const MAX_TRAILER: usize = 64 + 24;

/// The kinds of traffic. Each has its own credits, so that a full one never holds up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Class {
    /// User requests, taken only while the program polls.
    Request,
    /// User replies, likewise.
    Reply,
    /// The library's own operations, which the service thread takes if the program does not.
    Internal,
}

impl Class {
    pub const ALL: [Class; 3] = [Class::Request, Class::Reply, Class::Internal];
}

/// What a conduit can carry. It is the same on every rank.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most bytes in one message: at least 512 and [`MAX_TRAILER`].
    pub max_message: usize,
}

/// A message to send. Its bytes are `body` followed by `trailer`.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub class: Class,
    /// Opaque to the conduit.
    pub tag: u16,
    pub body: &'a [u8],
    pub trailer: &'a [u8],
}

impl Outgoing<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        self.body.len() + self.trailer.len()
    }
}

/// A message that has arrived.
#[derive(Clone, Copy)]
pub(crate) struct Incoming<'a> {
    pub source: usize,
    /// Where core sends what answers it. It is the same for all messages that `source` sent on one lane.
    pub lane: Lane,
    pub tag: u16,
    /// Starts on an 8-byte boundary.
    pub bytes: &'a [u8],
}

/// What a look for work found. Of two findings, the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Polled {
    /// Nothing.
    Idle,
    /// There may be work, but another thread holds it. The caller must not sleep for long.
    Contended,
    /// Something happened that a waiting thread may care about.
    Progress,
}

/// What the service thread sleeps on.
#[derive(Default)]
pub(crate) struct Sleep<'a> {
    /// One of these becomes readable when `poll` has work.
    pub descriptors: Vec<BorrowedFd<'a>>,
    /// When a timer needs `poll`.
    pub deadline: Option<Instant>,
}

/// A transport. An `Err` from a data operation or from `poll` fails the whole job, after which core calls `halt`.
pub(crate) trait Conduit: Send + Sync {
    fn limits(&self) -> Limits;

    /// Copies and sends a message, or returns `false` with no effect if there is no room or no connection yet.
    ///
    /// Messages of one class on one lane to one peer arrive exactly once and in order. One may be held back to travel
    /// with later ones, until the lane's next `push` or `poll`, which the service thread makes within 2 ms if the
    /// program does not. After `false`, the lane's `poll` that finds room again reports progress.
    ///
    /// Core sends the internal class under a lock, so for that class any system call is left to `send_due`.
    fn try_send(&self, lane: Lane, peer: usize, message: Outgoing<'_>) -> Result<bool>;

    /// Follows one or more `try_send`s of the internal class, and does what they left undone.
    fn send_due(&self, _lane: Lane, _peer: usize) -> Result<()> {
        Ok(())
    }

    /// Whether `try_send` would now take a message of `length` bytes. Like it, this starts a connection.
    fn has_room(&self, lane: Lane, peer: usize, class: Class, length: usize) -> Result<bool>;

    /// Takes what has arrived on any lane into queues. For `lanes`, it also notes completions, runs timers, and sends
    /// what is due. It skips a lane that another thread holds, and then gives at least [`Polled::Contended`].
    fn poll(&self, lanes: LaneSet) -> Result<Polled>;

    /// Hands `deliver` a bounded batch of one class's queued messages, and returns their credits.
    ///
    /// `deliver` never unwinds. It may send, poll, and receive other classes, and for a user class may take any time.
    /// Only one thread at a time delivers a class; others get [`Polled::Contended`]. So [`Polled::Idle`] means that
    /// every message queued before has been delivered.
    fn receive(&self, class: Class, deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled;

    /// Sends what was held back on `lanes`. Core calls it after delivering messages, and before it waits.
    fn push(&self, lanes: LaneSet) -> Result<()>;

    /// Arranges for the next arrival to wake the service thread. Core polls once more before it sleeps.
    fn arm(&self) -> Result<Sleep<'_>>;

    /// Follows a sleep that one of `arm`'s descriptors has ended.
    fn handle_wake_up(&self) {}

    /// Arranges for this rank's doorbell to ring when `peer` has room, unless a `poll` will report that. It comes between
    /// a sleeper's announcement and its fence.
    fn ask_for_room(&self, _peer: usize) {}

    /// Notes which messages are queued for this rank now, for `has_delivered_marked`. Only a conduit whose `try_send`
    /// puts a message in its target's queue needs to: `quiesce` sends echoes through any other.
    fn mark_queued(&self, _class: Class) {}

    /// Whether the messages that `mark_queued` last noted have all been delivered.
    fn has_delivered_marked(&self, _class: Class) -> bool {
        true
    }

    /// Whether every message sent so far is in its target's queues, where a `poll` and `receive` there will find it.
    fn is_drained(&self) -> bool;

    /// Takes bytes that the same conduit on `source` sent over the control tree. The service thread calls it.
    fn handle_control(&self, _source: usize, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Stops for good. Once it returns, the conduit and its hardware no longer touch the buffer of any put or get.
    fn halt(&self);

    /// Stops all use of its descriptors, which the program has closed. Its data paths do not check them.
    fn give_up_descriptors(&self);

    /// Counts of notable events, such as retransmits or dropped datagrams.
    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// How the exchange with `peer` stands or, without one, with a peer that owes an acknowledgement. It is for
    /// reports, and starts no connection.
    fn describe(&self, _peer: Option<usize>) -> Option<(usize, PeerState)> {
        None
    }
}

/// Puts and gets. Those on one lane to one peer form a stream: they are numbered from 1 and complete in that order, so
/// an event is only a lane, a peer and a number. Core has checked the remote bounds, and lengths are not 0.
///
/// An `Err` fails the job, except for `NOT_ATTACHED`: another thread has just forgotten the memory, and nothing started.
pub(crate) trait Transfers: Send + Sync {
    /// Starts to put the first part of `source`, or returns `None` with no effect if there is no room.
    ///
    /// # Safety
    /// `source` is readable for `length` bytes: during the call and, if it is [held](LocalBuffer::Held), until the
    /// operation completes or the conduit halts. It may lie in a segment, so only `base::copy` may read it.
    unsafe fn try_put(&self, to: Address, source: *const u8, length: usize, mode: Mode) -> Result<Option<Started>>;

    /// Starts to get the first part of the range, or returns `None` with no effect if there is no room.
    ///
    /// # Safety
    /// `target` is writable for `length` bytes until the operation completes or the conduit halts. It may lie in a
    /// segment, so only `base::copy` may write it.
    unsafe fn try_get(&self, from: Address, target: *mut u8, length: usize, mode: Mode) -> Result<Option<Started>>;

    /// How far a stream has come. The data of completed gets is visible to the caller. It takes no lock.
    fn stream(&self, lane: Lane, peer: usize) -> Stream;

    /// Makes sure that polling the lane will see the stream complete up to `sequence`, though it was not
    /// [`Mode::awaited`]. Core calls it again after each poll until then.
    fn hasten(&self, lane: Lane, peer: usize, sequence: u64) -> Result<()>;

    /// The lanes that have ever started an operation, or more.
    fn lanes(&self) -> LaneSet;

    /// Every peer whose stream on `lane` has operations outstanding, with the last number issued. Its cost follows
    /// their number, and not that of the peers ever used.
    fn outstanding(&self, lane: Lane) -> Vec<(usize, u64)>;

    /// Those of the lane's completed operations that their targets refused. `None` if it has had none.
    fn refusals(&self, lane: Lane) -> Option<&Refusals>;
}

/// How the caller will treat a put or get. The lane comes first, so that it takes no shift to put in or out.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Mode {
    pub lane: Lane,
    /// It waits for completion at once, so the operation should not be held back.
    pub awaited: bool,
    /// It leaves a put's source alone until completion. If not, the source should be copied.
    pub lends_source: bool,
    /// It sends the same peer a message next, which a small put may wait for.
    pub followed: bool,
}

/// A put or get that is under way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Started {
    /// How many bytes it covers: at least 1. Core starts the rest in further calls.
    pub length: usize,
    pub sequence: u64,
    pub buffer: LocalBuffer,
}

/// What a transfer that has started does with its local buffer. It takes a whole word, because padding in [`Started`]
/// is copied in pieces that stall the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum LocalBuffer {
    Free,
    /// It is in use until completion. Core waits for that if the source was not lent.
    Held,
}

/// The numbers of the last operation started, and of the last one complete, on a stream.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stream {
    pub issued: u64,
    pub completed: u64,
}

/// A network conduit: it has native put and get, and knows the memory that they work on. A message sent after a put
/// on the same lane to the same peer is delivered only once the put's data is in place.
pub(crate) trait Rdma: Conduit + Transfers {
    /// Whether anything has been sent or received on a lane other than the first.
    fn has_several_lanes(&self) -> bool;

    /// Whether each peer is sure to see the lane's puts and NIC atomics take effect before any that the lane starts
    /// after this call. If not, core waits for their completion instead.
    fn try_fence(&self, lane: Lane) -> bool;

    /// Whether a forked child lacks the pages that are registered.
    fn hides_pages_from_children(&self) -> bool {
        false
    }

    /// The largest segment that could still be registered, if there is a limit, and the error that explains it.
    fn segment_limit(&self) -> Option<(u64, Error)>;

    /// Opens this rank's part of a segment to its peers, and returns what they need to reach it. `length` may be 0.
    /// If the attach fails on another rank, core calls `unregister(base)` and uses the index again.
    ///
    /// # Safety
    /// The memory stays mapped until `unregister`, or until the conduit is dropped.
    unsafe fn register_segment(&self, segment: u32, base: *mut u8, length: usize) -> Result<Vec<u8>>;

    /// Takes what `register_segment` returned on each rank, before any put or get names the segment.
    fn adopt_segment(&self, segment: u32, descriptions: &[Vec<u8>]) -> Result<()>;

    /// Like `adopt_segment`, for a segment that only `rank` has.
    fn adopt_lone_segment(&self, _segment: u32, _rank: usize, _description: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Undoes `adopt_lone_segment`.
    fn forget_lone_segment(&self, _segment: u32, _rank: usize) {}

    /// Ends what `register_segment` did for a lone segment of this rank's, which has left the segment table. Once it
    /// returns, no peer's operation touches that memory. Other segments may lie over it.
    fn unregister_lone_segment(&self, segment: u32);

    /// Makes puts from and gets into this local memory zero-copy.
    ///
    /// # Safety
    /// As for `register_segment`.
    unsafe fn register_buffer(&self, base: *mut u8, length: usize) -> Result<()>;

    /// Ends the registration at `base`. No operation on that memory is outstanding.
    fn unregister(&self, base: *mut u8);

    /// Atomics that network cards perform. Either every rank has them, or none.
    fn atomics(&self) -> Option<&dyn NicAtomics> {
        None
    }
}

/// What a network card can do to a 64-bit word, in the host's byte order.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NicOp {
    Add(u64),
    CompareSwap { expected: u64, value: u64 },
}

/// Atomics that the card of a word's owner performs. They join the streams of puts and gets, and may be addressed to
/// any rank, this one and its neighbours included.
pub(crate) trait NicAtomics: Send + Sync {
    /// Whether they are atomic with those of CPUs. It is the same on every rank.
    fn agree_with_cpus(&self) -> bool;

    /// Starts an operation on a word that is in bounds and aligned, and gives its number in the stream, or `None` with
    /// no effect if there is no room.
    ///
    /// # Safety
    /// `result` is null, or writable for 8 bytes until the operation completes or the conduit halts.
    unsafe fn try_atomic(&self, at: Address, op: NicOp, result: *mut u8, mode: Mode) -> Result<Option<u64>>;
}
