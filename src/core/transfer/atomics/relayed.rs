//! Atomics in internal messages, for words that are not mapped here. The owner's CPU performs them, so they are atomic
//! with those of every rank that has the word mapped.
//!
//! A message is any number of [`Update`]s and then an [`Order`]. It is one operation of the relay's stream.

use bytemuck::{Pod, Zeroable};

use super::batch::{Update, apply_all};
use super::word::{Atomic, AtomicOp, Word};
use crate::base::address::Address;
use crate::base::address_space::ADDRESS_SPACE;
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::segments::{SegmentTable, is_lone};
use crate::conduits::software::Unfilled;
use crate::core::engine::Letter;
use crate::core::transfer::relay::{Answer, Answered, tag};
use crate::core::transfer::{Event, Rma};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Order {
    /// Where the word with index 0 lies.
    offset: u64,
    expected: u64,
    kind: u8,
    op: u8,
    /// Not 0 if the origin wants the old values.
    fetches: u16,
    segment: u32,
}

impl Rma {
    /// Starts one operation on a word that has been checked. One that fetches nothing may share a message.
    ///
    /// # Safety
    /// `result` is null, or writable until the event has happened or a wait has failed.
    #[track_caller]
    #[inline]
    pub(super) unsafe fn relay_atomic<T: Atomic>(
        &self,
        at: Address,
        op: AtomicOp,
        operands: [T; 2],
        result: *mut T,
    ) -> Result<Event> {
        // A shared message counts its words from the segment's start, where the address space has no memory.
        if result.is_null() && op != AtomicOp::CompareSwap && at.segment != ADDRESS_SPACE {
            let (index, offset) = (at.offset / size_of::<T>() as u64, at.offset % size_of::<T>() as u64);
            let order = Order { offset, expected: 0, segment: at.segment, kind: T::KIND, op: op as u8, fetches: 0 };
            let update = Update { index: index as usize, operand: operands[0].to_word() };
            self.engine.require_alive()?;
            let lane = Lane::current();
            let letter = letter(std::slice::from_ref(&update), &order);
            let joined = if is_lone(at.segment) { None } else { self.relay.join_queued(lane, at.rank, letter) };
            if let Some(sequence) = joined.or_else(|| self.relay.issue_shared(lane, at.rank, letter)) {
                self.writers.note(lane);
                return Ok(Event::new(lane, at.rank, false, sequence).in_segment(at.segment));
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.relay_atomic_alone(at, op, operands, result) }
    }

    /// # Safety
    /// As for `relay_atomic`.
    #[track_caller]
    pub(in crate::core) unsafe fn relay_atomic_alone<T: Atomic>(
        &self,
        at: Address,
        op: AtomicOp,
        [operand, expected]: [T; 2],
        result: *mut T,
    ) -> Result<Event> {
        let update = Update { index: 0, operand: operand.to_word() };
        let fetches = (!result.is_null()).into();
        let order = Order {
            offset: at.offset,
            expected: expected.to_word(),
            segment: at.segment,
            kind: T::KIND,
            op: op as u8,
            fetches,
        };
        let answered =
            (!result.is_null()).then(|| Answered::Flat(Unfilled { target: result.cast(), remaining: size_of::<T>() }));
        // SAFETY: the caller's promise.
        unsafe { self.issue((at.rank, at.segment), letter(&[update], &order), answered) }
    }

    /// Starts the same operation on many checked words of one segment, in as few messages as they fit.
    ///
    /// # Safety
    /// `olds` is null, or has room for each update until the events given to `track` have happened or a wait has failed.
    #[track_caller]
    pub(super) unsafe fn relay_updates<T: Atomic>(
        &self,
        Address { rank, segment, offset }: Address,
        op: AtomicOp,
        updates: &[Update],
        olds: *mut T,
        track: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let order =
            Order { offset, expected: 0, segment, kind: T::KIND, op: op as u8, fetches: (!olds.is_null()).into() };
        let most = (self.engine.routes.max_message - size_of::<Order>()) / size_of::<Update>();
        updates.chunks(most).enumerate().try_for_each(|(chunk, updates)| {
            let rest =
                Unfilled { target: olds.wrapping_add(chunk * most).cast(), remaining: updates.len() * size_of::<T>() };
            let answered = (!olds.is_null()).then_some(Answered::Flat(rest));
            // SAFETY: the caller's promise.
            unsafe { self.issue((rank, segment), letter(updates, &order), answered) }.map(&mut *track)
        })
    }
}

#[inline]
fn letter<'a>(updates: &'a [Update], order: &'a Order) -> Letter<'a> {
    Letter { tag: tag::ATOMIC, body: bytemuck::cast_slice(updates), trailer: bytemuck::bytes_of(order) }
}

/// The owner's side. `bytes` is the message without its segment. `None` if a word is out of bounds or misaligned.
pub(in crate::core::transfer) fn perform(segments: &SegmentTable, segment: u32, bytes: &[u8]) -> Option<Answer> {
    const REST: usize = std::mem::offset_of!(Order, segment);
    let (updates, rest) = bytes.split_last_chunk::<REST>()?;
    let (updates, mut order) = (bytemuck::try_cast_slice(updates).ok()?, Order { segment, ..Order::zeroed() });
    bytemuck::bytes_of_mut(&mut order)[..REST].copy_from_slice(rest);
    match order.kind {
        u32::KIND => perform_on::<u32>(segments, order, updates),
        i32::KIND => perform_on::<i32>(segments, order, updates),
        u64::KIND => perform_on::<u64>(segments, order, updates),
        i64::KIND => perform_on::<i64>(segments, order, updates),
        f32::KIND => perform_on::<f32>(segments, order, updates),
        f64::KIND => perform_on::<f64>(segments, order, updates),
        _ => None,
    }
}

fn perform_on<T: Atomic>(segments: &SegmentTable, order: Order, updates: &[Update]) -> Option<Answer> {
    let op = *AtomicOp::ALL.get(usize::from(order.op))?;
    let words = updates.iter().map(|update| update.index).max()?.checked_add(1)?;
    let first = segments.own(order.segment, order.offset, words.checked_mul(size_of::<T>())?);
    let first = first.filter(|first| first.addr().is_multiple_of(size_of::<T>()))?;
    let &[Update { index: 0, operand }] = updates else {
        if order.fetches != 0 {
            let word = |update: &Update| first.wrapping_add(update.index * size_of::<T>());
            // SAFETY: the words are in bounds and aligned.
            let fetch =
                |update: &Update| unsafe { T::apply(word(update), op, T::from_word(update.operand), T::zeroed()) };
            return Some(Answer::Bytes(bytemuck::cast_slice(&updates.iter().map(fetch).collect::<Vec<T>>()).to_vec()));
        }
        // SAFETY: the words are in bounds and aligned.
        unsafe { apply_all::<T>(first, op, updates) };
        return Some(Answer::Done);
    };
    // SAFETY: as above.
    let old = unsafe { T::apply(first, op, T::from_word(operand), T::from_word(order.expected)) };
    let mut word = [0; 8];
    word[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&old));
    Some(if order.fetches == 0 { Answer::Done } else { Answer::Word(word, size_of::<T>()) })
}
