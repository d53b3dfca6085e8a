//! Operations over internal messages: put and get for memory that is neither mapped here nor in reach of a conduit's
//! own, and the stream that atomics and packed pieces share with them.
//!
//! Internal messages between two ranks keep their order, so nothing on the wire is numbered. The target applies each
//! piece of a put and owes a `DONE` for it; for a get it owes the `DATA`; and for whatever it cannot apply it owes a
//! `REFUSED`. So every operation has exactly one answer. The target pays in order, and counts `DONE`s together.
//! An origin has at most [`WINDOW`] operations outstanding with a peer, which bounds what the peer can owe.

mod held;
mod origin;
mod streams;
mod target;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

pub(super) use self::origin::Sink;
use self::streams::Streams;
pub(super) use self::target::Answer;
use super::event::Event;
use super::progress::Serve;
use super::runtime::Runtime;
use super::wait::Reason;
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Outgoing};
use crate::conduits::refusals::Refusals;

const WINDOW: u64 = 8192;
/// The most packed gets outstanding with a peer, which keeps a whole message ready for each.
const GATHER_WINDOW: usize = 64;
/// The most data in one message.
const PIECE: usize = 8192;

pub(super) struct Fallback {
    streams: Mutex<Streams>,
    /// Whether a stream may hold a message back. It changes only under that lock.
    holds: AtomicBool,
    /// What this rank owes, to each rank that it owes anything.
    debts: Mutex<BTreeMap<usize, VecDeque<Answer>>>,
    in_debt: AtomicBool,
    pub refusals: Refusals,
}

/// A place in the receiver's segments.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Place {
    segment: u32,
    offset: u64,
}

/// A `GET` message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Range {
    place: Place,
    length: u64,
}

impl Fallback {
    pub fn new(size: usize) -> Fallback {
        let (holds, debts, in_debt, refusals) = Default::default();
        Fallback { streams: Mutex::new(Streams::new(size)), holds, debts, in_debt, refusals }
    }

    #[inline(always)]
    pub fn owes_answers(&self) -> bool {
        self.in_debt.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn holds_messages(&self) -> bool {
        self.holds.load(Ordering::Relaxed)
    }
}

impl Runtime {
    /// Sends one operation of the stream to `peer`, on one of its segments, once there is room.
    /// The peer answers with data if there is a sink.
    ///
    /// # Safety
    /// The memory of `sink` is writable until the event has happened or a wait has failed.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn relay(
        &self,
        (peer, segment): (usize, u32),
        tag: u16,
        body: &[u8],
        trailer: &[u8],
        sink: Option<Sink>,
    ) -> Result<Event> {
        let message = Outgoing { class: Class::Internal, tag, body, trailer };
        let sequence = self.wait(Reason::Room(peer, Class::Internal), Serve::Internal, || {
            self.require_alive()?;
            // SAFETY: the caller's promise.
            let issued = unsafe { self.fallback.issue(&self.routes, peer, message, sink.as_ref()) };
            self.routes.activity.note_traffic();
            self.fatal(issued)
        })?;
        Ok(Event::new(peer, false, sequence).in_segment(segment))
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
