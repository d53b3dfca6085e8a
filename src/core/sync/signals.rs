//! Signals: atomic updates that wake their target and may follow a put, and the waits for them.

use std::ptr::null_mut;

use bytemuck::Pod;

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::{GlobalPtr, GlobalSlice};
use crate::base::segments::is_lone;
use crate::core::transfer::Mechanism;
use crate::core::transfer::atomics::apply_here;
use crate::core::transfer::{Atomic, AtomicOp, CheckedRma, Event, FOLLOWED, Rma, WordOperation, bytes_at};
use crate::inspect::Kind;
use crate::inspect::races::Verb;

/// What a signal does to its word. It is atomic with other signals, and with [`Job::atomics`](crate::Job::atomics).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// Writes this value.
    Set(u64),
    /// Adds this value.
    Add(u64),
}

#[track_caller]
pub(in crate::core) fn start_put_with_signal<T: Pod>(
    rma: &Rma,
    to: GlobalSlice<T>,
    values: &[T],
    word: GlobalPtr<u64>,
    signal: Signal,
) -> Result<Event> {
    let is_mapped = rma.resolve_word(word)?.is_some();
    if to.rank() != word.rank() {
        let summary = format!("a put to rank {} cannot signal a word on rank {}", to.rank(), word.rank());
        return Err(Error::new(ErrorCode::BadArgument, summary));
    }
    if rma.engine.checker.is_some() {
        return start_signal_after(rma, word, signal, rma.start_put_with(to, values, FOLLOWED)?);
    }
    // A signal that is a message cannot overtake the put. It must not follow one that is refused, though.
    if is_mapped || is_lone(to.start.address().segment) {
        rma.put(to, values)?;
    } else {
        rma.start_put_with(to, values, FOLLOWED)?;
    }
    start_signal(rma, word, signal)
}

#[track_caller]
pub(in crate::core) fn start_signal(rma: &Rma, word: GlobalPtr<u64>, signal: Signal) -> Result<Event> {
    start_signal_after(rma, word, signal, Event::COMPLETE)
}

/// Only the race checker is told which put the signal `follows`.
#[track_caller]
fn start_signal_after(rma: &Rma, word: GlobalPtr<u64>, signal: Signal, follows: Event) -> Result<Event> {
    let (op, operand) = match signal {
        Signal::Set(value) => (AtomicOp::Store, value),
        Signal::Add(value) => (AtomicOp::Add, value),
    };
    if let Some(checked) = CheckedRma::for_memory(rma, word.address()) {
        rma.resolve_word(word)?;
        let operation = WordOperation { verb: Verb::Signal, op, mechanism: Mechanism::Cpu, is_awaited: false, follows };
        return checked.word::<u64>(word.address(), operation, null_mut(), &mut || start_signal(rma, word, signal));
    }
    let mapped = rma.claim_word(Kind::Signal, word)?;
    let Some(mapped) = mapped else {
        // SAFETY: the word has been checked, and there is no result. Serving the message wakes the owner's threads.
        return unsafe { rma.relay_atomic_alone(word.address(), op, [operand; 2], null_mut()) };
    };
    // SAFETY: as above.
    let event = unsafe { apply_here(mapped, op, [operand; 2], null_mut()) };
    rma.engine.routes.doorbells.wake([word.rank()]);
    Ok(event)
}

/// Follows a wait that `word` has ended.
#[inline]
#[track_caller]
pub(in crate::core) fn note_observed<T>(rma: &Rma, word: GlobalPtr<T>) -> Result<()> {
    CheckedRma::of(rma).map_or(Ok(()), |checked| checked.checking.observe(bytes_at(word.address(), size_of::<T>())))
}

/// Checks words that this rank will wait for, and gives a way to read each by its index.
pub(in crate::core) fn own_words<T: Atomic>(rma: &Rma, words: GlobalSlice<T>) -> Result<impl Fn(usize) -> T> {
    if words.is_empty() {
        return Err(Error::new(ErrorCode::BadArgument, "a wait needs at least one word"));
    }
    rma.engine.routes.segments.resolve(words, words.len())?;
    let Some(first) = rma.resolve_word(words.at(0))?.filter(|_| words.rank() == rma.engine.rank) else {
        let summary = format!("rank {} cannot wait for a word on rank {}", rma.engine.rank, words.rank());
        return Err(Error::new(ErrorCode::BadArgument, summary).fix("have the signal sent to the rank that waits"));
    };
    Ok(move |index: usize| {
        assert!(index < words.len());
        // SAFETY: all the words are in bounds, and aligned as the first is.
        unsafe { T::apply(first.add(index * size_of::<T>()), AtomicOp::Load, T::zeroed(), T::zeroed()) }
    })
}
