//! A bounded queue of messages in shared memory, for many senders and one receiver at a time.
//!
//! A message takes one cache-line slot, whose header word publishes it, so a short one costs the receiver a single
//! miss. A longer one also takes lines from a second ring. One compare-swap claims both, and no lock is held while a
//! sender fills them. Zeroed memory is an empty ring.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::base::copy::{prefetch_for_writing, seldom};
use crate::base::sync::{AtomicBool, AtomicU64, Plain};
use crate::conduits::conduit::MAX_TRAILER;

const LINE: usize = 64;
/// The most bytes that fit beside the header.
pub(super) const INLINE: usize = LINE - 8;
pub(super) const MAX_MESSAGE: usize = if cfg!(loom) { 2 * LINE } else { 8192 + MAX_TRAILER };
const SLOTS: u32 = if cfg!(loom) { 2 } else { 1024 };
const LINES: u32 = if cfg!(loom) { 2 } else { 2048 };
/// A message that starts near the end runs on into spare lines, so that its bytes are contiguous.
const ALL_LINES: usize = LINES as usize + MAX_MESSAGE.div_ceil(LINE);
/// The most messages delivered before their room is given back.
const BATCH: u32 = 256;
/// How many slots ahead a sender asks for the cache line. It asks twice, since a receiver that is close behind takes
/// lines back as its CPU reads ahead.
const PREFETCH: [u32; 2] = [32, 4];
/// How many messages in a row, with none received, make a sender a streaming one.
const STREAM: u32 = 4;

thread_local! {
    /// The messages that this thread has sent since it last received any.
    static STREAK: Cell<u32> = const { Cell::new(0) };
}

/// Whether this thread has put nothing in a ring since it last began to take from one.
#[inline]
pub(crate) fn has_only_received() -> bool {
    STREAK.get() == 0
}

#[repr(C)]
pub(super) struct Ring {
    senders: CachePadded<Senders>,
    /// The [`Cursor`] of the first message not yet delivered. Only the holder of `receiving` writes it.
    head: CachePadded<AtomicU64>,
    receiving: CachePadded<AtomicBool>,
    slots: [Slot; SLOTS as usize],
    lines: UnsafeCell<[[u8; LINE]; ALL_LINES]>,
    line_accesses: [Plain; ALL_LINES],
}

// SAFETY: a slot and its lines belong to the sender that claimed them until it stores the header, and then to the
// receiver until it stores the head.
unsafe impl Sync for Ring {}

#[derive(Default)]
struct Senders {
    /// The cursor of the next claim.
    tail: AtomicU64,
    /// Some earlier value of `head`, so that senders leave the receiver's line alone until the ring looks full.
    known_head: AtomicU64,
}

#[derive(Default)]
#[repr(C, align(64))]
struct Slot {
    header: AtomicU64,
    bytes: UnsafeCell<[u64; INLINE / 8]>,
    accesses: Plain,
}

/// Counts of slots and of lines, which wrap around.
#[derive(Clone, Copy)]
struct Cursor {
    slot: u32,
    line: u32,
}

impl Cursor {
    #[inline(always)]
    fn unpack(word: u64) -> Cursor {
        Cursor { slot: (word >> 32) as u32, line: word as u32 }
    }

    #[inline(always)]
    fn pack(self) -> u64 {
        u64::from(self.slot) << 32 | u64::from(self.line)
    }

    #[inline(always)]
    fn after(self, lines: u8) -> Cursor {
        Cursor { slot: self.slot.wrapping_add(1), line: self.line.wrapping_add(lines.into()) }
    }

    #[inline(always)]
    fn has_room(self, lines: u8, head: u64) -> bool {
        let head = Cursor::unpack(head);
        self.slot.wrapping_sub(head.slot) < SLOTS
            && (lines == 0 || self.after(lines).line.wrapping_sub(head.line) <= LINES)
    }

    /// The low byte of a header that is published on this lap. It is not 0 on the first.
    #[inline(always)]
    fn stamp(self) -> u8 {
        (self.slot / SLOTS + 1) as u8
    }
}

/// What a header says of its message, above the stamp and the number of lines.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub length: u16,
    pub source: u16,
    pub tag: u16,
}

/// Room for one message. Nothing behind it is delivered until it is published.
pub(super) struct Claim<'a> {
    slot: &'a Slot,
    pub bytes: &'a mut [u8],
    stamp: u8,
    lines: u8,
}

impl Claim<'_> {
    #[inline(always)]
    pub fn publish(self, Label { length, source, tag }: Label) {
        let label = u64::from(length) << 16 | u64::from(source) << 32 | u64::from(tag) << 48;
        self.slot.header.store(label | u64::from(self.lines) << 8 | u64::from(self.stamp), Release);
    }
}

impl Ring {
    /// [`claim`](Ring::claim) for at most [`INLINE`] bytes, in one try that makes no call. It may fail with room left.
    #[inline(always)]
    pub fn try_claim_slot(&self, length: usize) -> Option<Claim<'_>> {
        assert!(length <= INLINE);
        let tail = Cursor::unpack(self.senders.tail.load(Acquire));
        tail.has_room(0, self.senders.known_head.load(Acquire)).then(|| self.try_claim_at(tail, 0, length))?
    }

    /// Claims room for `length` bytes, at most [`MAX_MESSAGE`], unless the ring is full.
    #[inline(always)]
    pub fn claim(&self, length: usize) -> Option<Claim<'_>> {
        assert!(length <= MAX_MESSAGE);
        let lines = lines_for(length);
        loop {
            if let Some(claim) = self.try_claim_at(self.tail_with_room(lines)?, lines, length) {
                return Some(claim);
            }
        }
    }

    /// `tail` has room for `lines`, which are enough for `length` bytes.
    #[inline(always)]
    fn try_claim_at(&self, tail: Cursor, lines: u8, length: usize) -> Option<Claim<'_>> {
        self.senders.tail.compare_exchange(tail.pack(), tail.after(lines).pack(), AcqRel, Relaxed).ok()?;
        // A compare-swap waits for the last message's stores, so a stream needs its lines to be ours beforehand. In an
        // exchange, that would only make the receiver miss when it looks at the next slot.
        if STREAK.replace(STREAK.get().wrapping_add(1)) >= STREAM {
            for ahead in PREFETCH {
                prefetch_for_writing(self.slot(tail.slot.wrapping_add(ahead)));
            }
        }
        // SAFETY: the claim gives this thread the slot and the lines, which hold at least `length` bytes.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.bytes(tail, lines, Plain::write), length) };
        Some(Claim { slot: self.slot(tail.slot), bytes, stamp: tail.stamp(), lines })
    }

    /// Starts to fetch the next slot's cache line, for a message that is likely to follow at once.
    #[inline(always)]
    pub fn anticipate(&self) {
        prefetch_for_writing(self.slot(Cursor::unpack(self.senders.tail.load(Relaxed)).slot));
    }

    pub fn has_room(&self, length: usize) -> bool {
        self.tail_with_room(lines_for(length)).is_some()
    }

    #[inline(always)]
    fn tail_with_room(&self, lines: u8) -> Option<Cursor> {
        let tail = Cursor::unpack(self.senders.tail.load(Acquire));
        match tail.has_room(lines, self.senders.known_head.load(Acquire)) {
            true => Some(tail),
            false => self.look_at_head(lines),
        }
    }

    #[cold]
    fn look_at_head(&self, lines: u8) -> Option<Cursor> {
        // The head comes first, so the tail cannot be behind it.
        let head = self.head.load(Acquire);
        let tail = Cursor::unpack(self.senders.tail.load(Acquire));
        if !tail.has_room(lines, head) {
            return None;
        }
        self.senders.known_head.store(head, Release);
        Some(tail)
    }

    /// The source of the next message, if there may be one. It takes no lock and writes nothing.
    #[inline(always)]
    pub fn peek(&self) -> Option<u16> {
        let head = Cursor::unpack(self.head.load(Relaxed));
        let header = self.slot(head.slot).header.load(Relaxed);
        (header as u8 == head.stamp()).then_some((header >> 32) as u16)
    }

    /// How many messages have been claimed, wrapping around.
    pub fn claimed(&self) -> u32 {
        Cursor::unpack(self.senders.tail.load(Acquire)).slot
    }

    /// Whether that many have been delivered. The count is a recent one.
    pub fn has_delivered(&self, count: u32) -> bool {
        count.wrapping_sub(Cursor::unpack(self.head.load(Acquire)).slot).wrapping_sub(1) >= SLOTS
    }

    /// Delivers a batch of messages in order, or returns `false` if another thread is doing so.
    #[inline(always)]
    pub fn drain(&self, mut deliver: impl FnMut(Label, &[u8])) -> bool {
        if self.receiving.compare_exchange(false, true, Acquire, Relaxed).is_err() {
            return false;
        }
        let first = Cursor::unpack(self.head.load(Relaxed));
        let mut head = first;
        STREAK.set(0);
        loop {
            let header = self.slot(head.slot).header.load(Acquire);
            if header as u8 != head.stamp() {
                break;
            }
            let lines = (header >> 8) as u8;
            let label =
                Label { length: (header >> 16) as u16, source: (header >> 32) as u16, tag: (header >> 48) as u16 };
            let (start, length) = if lines == 0 && usize::from(label.length) <= INLINE {
                (self.bytes(head, 0, Plain::read), usize::from(label.length))
            } else {
                seldom();
                if head.line.wrapping_sub(first.line) > LINES / 4 {
                    break;
                }
                (self.bytes(head, lines.max(1), Plain::read), usize::from(label.length).min(MAX_MESSAGE))
            };
            head = head.after(lines);
            // SAFETY: the header published these bytes, and no sender claims them again before the head moves.
            deliver(label, unsafe { std::slice::from_raw_parts(start, length) });
            if head.slot.wrapping_sub(first.slot) == BATCH {
                break;
            }
        }
        self.head.store(head.pack(), Release);
        self.receiving.store(false, Release);
        true
    }

    #[inline(always)]
    fn slot(&self, count: u32) -> &Slot {
        &self.slots[(count % SLOTS) as usize]
    }

    #[inline(always)]
    fn bytes(&self, at: Cursor, lines: u8, access: impl Fn(&Plain)) -> *mut u8 {
        if lines == 0 {
            access(&self.slot(at.slot).accesses);
            return self.slot(at.slot).bytes.get().cast();
        }
        let first = (at.line % LINES) as usize;
        self.line_accesses.iter().skip(first).take(lines.into()).for_each(access);
        self.lines.get().cast::<u8>().wrapping_add(first * LINE)
    }
}

#[inline(always)]
fn lines_for(length: usize) -> u8 {
    if length <= INLINE { 0 } else { length.div_ceil(LINE) as u8 }
}

#[cfg(test)]
#[path = "ring_tests.rs"]
mod tests;
