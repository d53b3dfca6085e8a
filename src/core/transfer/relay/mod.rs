//! The relay: put and get over internal messages, for memory that is neither mapped here nor in reach of a conduit's
//! own. Atomics and packed pieces join the same streams.
//!
//! Operations on one lane between two ranks keep their order, so nothing on the wire is numbered. The target gives each exactly one
//! answer, in order: a `DONE`, its `DATA`, or a `REFUSED`. An origin has at most [`WINDOW`] operations outstanding with
//! a peer on a lane, which bounds the answers that the peer has to queue.

mod origin;
mod streams;
mod target;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

pub(super) use self::origin::Answered;
use self::streams::Streams;
pub(super) use self::target::Answer;
use crate::base::lane::PerLane;
use crate::conduits::conduit::Incoming;
use crate::conduits::counts::StreamCounts;
use crate::conduits::refusals::Refusals;
use crate::core::engine::{Engine, Outbox, Service, split_tag};

/// The tags of the relay's messages. Each goes with the origin's lane, as in [`Letter::about`](crate::core::engine::Letter::about).
pub(super) mod tag {
    pub const ALL: std::ops::Range<u16> = 8..32;
    /// A piece of a put: its bytes and where they go.
    pub const PUT: u16 = 8;
    /// A range to send back.
    pub const GET: u16 = 9;
    /// Atomic operations.
    pub const ATOMIC: u16 = 10;
    /// Small pieces of a put, packed.
    pub const SCATTER: u16 = 11;
    /// Small pieces to pack and send back.
    pub const GATHER: u16 = 12;
    /// One byte for each operation that has been applied, and has no data to give.
    pub const DONE: u16 = 13;
    /// The next bytes of the oldest operation's data.
    pub const DATA: u16 = 14;
    /// Why the oldest operation was not applied.
    pub const REFUSED: u16 = 15;
}

const WINDOW: u64 = 8192;
/// The most packed gets outstanding with a peer, which keeps a whole message ready for each.
const GATHER_WINDOW: usize = 64;
/// The most data in one message.
const PIECE: usize = 8192;

pub(super) struct Relay {
    outbox: Arc<Outbox>,
    size: usize,
    lanes: PerLane<RelayLane>,
    /// It is read under a lane's lock, before anything touches a lent buffer.
    is_halted: AtomicBool,
}

struct RelayLane {
    streams: Mutex<Streams>,
    /// A copy of the numbers in `streams`, written under its lock.
    counts: StreamCounts,
    refusals: Refusals,
}

/// A place in the receiver's segments.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Place {
    offset: u64,
    segment: u32,
}

/// A `GET` message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Range {
    place: Place,
    length: u64,
}

impl Relay {
    pub fn start(engine: &Engine) -> Arc<Relay> {
        let (lanes, is_halted) = Default::default();
        let relay = Arc::new(Relay { outbox: engine.outbox.clone(), size: engine.size, lanes, is_halted });
        engine.register(tag::ALL, relay.clone());
        relay
    }
}

impl Service for Relay {
    fn handle(&self, engine: &Engine, message: Incoming<'_>) -> Option<()> {
        let ((tag, lane), Incoming { source, bytes, .. }) = (split_tag(message.tag), message);
        match tag {
            tag::DONE => self.handle_done(lane, source, bytes.len()),
            tag::DATA => self.handle_data(lane, source, bytes),
            tag::REFUSED => self.handle_refused(lane, source, bytes),
            _ => target::serve(engine, message),
        }
    }

    fn halt(&self) {
        self.is_halted.store(true, Ordering::SeqCst);
        self.lanes.all().for_each(|(_, lane)| lane.streams.lock().forget_gets());
    }
}

/// Runs `send` on a private copy of at most [`PIECE`] bytes, since no reference may point into a segment.
///
/// # Safety
/// `source` is readable for `length` bytes.
#[inline]
unsafe fn with_copy<T>(source: *const u8, length: usize, send: impl FnOnce(&[u8]) -> T) -> T {
    let mut piece = [std::mem::MaybeUninit::<u8>::uninit(); PIECE];
    let piece = piece[..length].as_mut_ptr().cast();
    // SAFETY: the copy initialises the `length` bytes that the slice covers.
    send(unsafe {
        crate::base::copy::copy(piece, source, length);
        std::slice::from_raw_parts(piece, length)
    })
}
