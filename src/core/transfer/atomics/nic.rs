//! Atomics that network cards perform: which domains get them, and how an operation becomes one of a card's two.
//!
//! A card could store or swap only in a loop of compare-swaps, which takes more round trips than a message and may
//! starve. So a domain with those is the CPUs'.

use std::sync::atomic::{Ordering, fence};

use super::apply_here;
use super::word::{Atomic, AtomicOp, Word};
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::pointer::GlobalPtr;
use crate::conduits::conduit::{Mode, NicAtomics, NicOp};
use crate::core::engine::Serve;
use crate::core::transfer::launch::LENT;
use crate::core::transfer::{Event, Rma};
use crate::inspect::{Kind, Reason, Way};

const OPERATIONS: u16 =
    AtomicOp::Load.bit() | AtomicOp::Add.bit() | AtomicOp::Subtract.bit() | AtomicOp::CompareSwap.bit();

impl Rma {
    pub(super) fn cards(&self) -> Option<&dyn NicAtomics> {
        self.engine.routes.rdma()?.atomics()
    }

    /// Whether the job's cards can perform this set of operations on `T`.
    pub(super) fn cards_can<T: Atomic>(&self, operations: u16) -> bool {
        [u64::KIND, i64::KIND].contains(&T::KIND) && operations & !OPERATIONS == 0 && self.cards().is_some()
    }

    /// Checks a word, and starts an operation that the cards can perform.
    ///
    /// # Safety
    /// `result` is null, or writable until the event has happened or a wait has failed.
    #[track_caller]
    pub(super) unsafe fn start_on_card<T: Atomic>(
        &self,
        cards: &dyn NicAtomics,
        word: GlobalPtr<T>,
        op: AtomicOp,
        operands: [T; 2],
        result: *mut T,
        awaited: bool,
    ) -> Result<Event> {
        let (mapped, at) = (self.resolve_word(word)?.filter(|_| cards.agree_with_cpus()), word.address());
        self.engine.watch.count_transfer(
            Kind::Atomic,
            at.rank,
            8,
            if mapped.is_some() { Way::Mapped } else { Way::Native },
        );
        if let Some(mapped) = mapped {
            // SAFETY: the word has been checked, and the caller vouches for the result.
            return Ok(unsafe { apply_here(mapped, op, operands, result) });
        }
        let [operand, expected] = operands.map(T::to_word);
        let op = match op {
            AtomicOp::Add => NicOp::Add(operand),
            AtomicOp::Subtract => NicOp::Add(operand.wrapping_neg()),
            AtomicOp::CompareSwap => NicOp::CompareSwap { expected, value: operand },
            // A card's read is not promised to be atomic with its atomics.
            AtomicOp::Load => NicOp::Add(0),
            _ => unreachable!("the cards' domains have no other operation"),
        };
        // The release: puts to mapped memory leave this CPU before the card hears of the operation. The acquire is the
        // load that finds the stream complete.
        fence(Ordering::SeqCst);
        let mode = Mode { lane: Lane::current(), awaited, ..LENT };
        let sequence = self.engine.wait(Reason::Transfer(at.rank), Serve::Internal, || {
            self.engine.require_alive()?;
            // SAFETY: the word has been checked, and the caller vouches for the result.
            let started = unsafe { cards.try_atomic(at, op, result.cast(), mode) };
            self.engine.routes.activity.note_traffic();
            self.fatal_unless_forgotten(started)
        })?;
        self.writers.note(mode.lane);
        Ok(Event::new(mode.lane, at.rank, true, sequence).in_segment(at.segment))
    }
}
