//! Atomics in internal messages, for words that are not mapped here. The owner's CPU performs them, so they are atomic
//! with those of every rank that has the word mapped.
//!
//! A message is any number of [`Update`]s and then an [`Order`]. It is one operation of the fallback's stream.

use bytemuck::{Pod, Zeroable};

use super::batch::{Update, apply_all};
use super::word::{Atomic, AtomicOp, Word};
use crate::base::address::Address;
use crate::base::error::Result;
use crate::core::event::Event;
use crate::core::fallback::{Answer, Sink};
use crate::core::internal::tag;
use crate::core::runtime::Runtime;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Order {
    /// Where the word with index 0 lies.
    offset: u64,
    expected: u64,
    segment: u32,
    kind: u8,
    op: u8,
    /// Not 0 if the origin wants the old value. There is then one update.
    fetches: u16,
}

impl Runtime {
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
        if result.is_null() && op != AtomicOp::CompareSwap {
            let (index, offset) = (at.offset / size_of::<T>() as u64, at.offset % size_of::<T>() as u64);
            let order = Order { offset, expected: 0, segment: at.segment, kind: T::KIND, op: op as u8, fetches: 0 };
            let update = Update { index: index as usize, operand: operands[0].to_word() };
            self.require_alive()?;
            let held = self.fallback.try_hold(&self.routes, at.rank, bytemuck::cast(order), bytemuck::cast(update));
            if let Some(sequence) = self.fatal(held)? {
                self.routes.activity.note_traffic();
                return Ok(Event::new(at.rank, false, sequence).in_segment(at.segment));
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
        let sink = (!result.is_null()).then(|| Sink::Flat(result.cast(), size_of::<T>()));
        // SAFETY: the caller's promise.
        unsafe {
            self.relay(
                (at.rank, at.segment),
                tag::ATOMIC,
                bytemuck::bytes_of(&update),
                bytemuck::bytes_of(&order),
                sink,
            )
        }
    }

    /// Starts the same operation on many checked words of one segment, in as few messages as they fit.
    #[track_caller]
    pub(super) fn relay_updates<T: Atomic>(
        &self,
        Address { rank, segment, offset }: Address,
        op: AtomicOp,
        updates: &[Update],
    ) -> Result<Event> {
        let order = Order { offset, expected: 0, segment, kind: T::KIND, op: op as u8, fetches: 0 };
        let most = (self.routes.max_message - size_of::<Order>()) / size_of::<Update>();
        updates.chunks(most).try_fold(Event::COMPLETE, |_, updates| {
            // SAFETY: nothing comes back.
            unsafe {
                self.relay(
                    (rank, segment),
                    tag::ATOMIC,
                    bytemuck::cast_slice(updates),
                    bytemuck::bytes_of(&order),
                    None,
                )
            }
        })
    }

    /// `None` if the message makes no sense.
    pub(in crate::core) fn handle_atomic(&self, source: usize, bytes: &[u8]) -> Option<()> {
        let (updates, order) = bytes.split_last_chunk::<{ size_of::<Order>() }>()?;
        let (updates, order) = (bytemuck::try_cast_slice(updates).ok()?, bytemuck::pod_read_unaligned::<Order>(order));
        self.fallback.apply(&self.segments, (source, order.segment), || match order.kind {
            u32::KIND => self.perform::<u32>(order, updates),
            i32::KIND => self.perform::<i32>(order, updates),
            u64::KIND => self.perform::<u64>(order, updates),
            i64::KIND => self.perform::<i64>(order, updates),
            f32::KIND => self.perform::<f32>(order, updates),
            f64::KIND => self.perform::<f64>(order, updates),
            _ => None,
        })
    }

    fn perform<T: Atomic>(&self, order: Order, updates: &[Update]) -> Option<Answer> {
        let op = *AtomicOp::ALL.get(usize::from(order.op))?;
        let words = updates.iter().map(|update| update.index).max()?.checked_add(1)?;
        let first = self.segments.own(order.segment, order.offset, words.checked_mul(size_of::<T>())?);
        let first = first.filter(|first| first.addr().is_multiple_of(size_of::<T>()))?;
        let &[Update { index: 0, operand }] = updates else {
            // SAFETY: the words are in bounds and aligned.
            unsafe { apply_all::<T>(first, op, updates) };
            return Some(Answer::Done(1));
        };
        // SAFETY: as above.
        let old = unsafe { T::apply(first, op, T::from_word(operand), T::from_word(order.expected)) };
        Some(if order.fetches == 0 { Answer::Done(1) } else { Answer::word(bytemuck::bytes_of(&old)) })
    }
}
