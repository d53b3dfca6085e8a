//! Signals: atomic updates that wake their target and may follow a put, and the waits for them.

use std::ptr::null_mut;

use bytemuck::Pod;

use super::atomics::{Atomic, AtomicOp, apply_here};
use super::event::Event;
use super::job::Job;
use super::progress::Serve;
use super::rma::FOLLOWED;
use super::runtime::Runtime;
use super::wait::Reason;
use super::watch::Kind;
use crate::am;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::{GlobalPtr, GlobalSlice};
use crate::base::segments::is_lone;

/// What a signal does to its word. It is atomic with other signals, and with [`Job::atomics`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// Writes this value.
    Set(u64),
    /// Adds this value.
    Add(u64),
}

/// Signals. All of these are one-sided.
impl Job {
    /// Puts `values` and then signals `word`, which is on the same rank. Whoever sees the signal sees the values.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let (inbox, arrivals) = (job.alloc::<f32>(2)?, job.alloc::<u64>(1)?);
    /// let next = (job.rank() + 1) % job.size();
    /// job.put_with_signal(inbox.on(next), &[1.5, 2.5], arrivals.on(next).at(0), farside::Signal::Add(1))?;
    /// job.wait_for_word(arrivals.on(job.rank()).at(0), |count| count >= 1)?;
    /// assert_eq!(job.load(inbox.on(job.rank()).at(1))?, 2.5);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn put_with_signal<T: Pod>(
        &self,
        to: impl Into<GlobalSlice<T>>,
        values: &[T],
        word: GlobalPtr<u64>,
        signal: Signal,
    ) -> Result<()> {
        self.wait(self.start_put_with_signal(to, values, word, signal)?)
    }

    /// Starts a [`put_with_signal`](Job::put_with_signal). `values` has been copied by the time it returns.
    #[track_caller]
    pub fn start_put_with_signal<T: Pod>(
        &self,
        to: impl Into<GlobalSlice<T>>,
        values: &[T],
        word: GlobalPtr<u64>,
        signal: Signal,
    ) -> Result<Event> {
        let to = to.into();
        let is_mapped = self.runtime.resolve_word(word)?.is_some();
        if to.rank() != word.rank() {
            let summary = format!("a put to rank {} cannot signal a word on rank {}", to.rank(), word.rank());
            return Err(Error::new(ErrorCode::BadArgument, summary));
        }
        // A signal that is a message cannot overtake the put. It must not follow one that is refused, though.
        if is_mapped || is_lone(to.start.address().segment) {
            self.put(to, values)?;
        } else {
            self.runtime.start_put(to, values, FOLLOWED)?;
        }
        self.start_signal(word, signal)
    }

    /// Signals `word`, and returns once that has taken effect.
    #[track_caller]
    pub fn signal(&self, word: GlobalPtr<u64>, signal: Signal) -> Result<()> {
        self.wait(self.start_signal(word, signal)?)
    }

    /// Starts a [`signal`](Job::signal).
    #[track_caller]
    pub fn start_signal(&self, word: GlobalPtr<u64>, signal: Signal) -> Result<Event> {
        let (op, operand) = match signal {
            Signal::Set(value) => (AtomicOp::Store, value),
            Signal::Add(value) => (AtomicOp::Add, value),
        };
        let runtime = &*self.runtime;
        let mapped = runtime.claim_word(Kind::Signal, word)?;
        let Some(mapped) = mapped else {
            // SAFETY: the word has been checked, and there is no result. Serving the message wakes the owner's threads.
            return unsafe { runtime.relay_atomic_alone(word.address(), op, [operand; 2], null_mut()) };
        };
        // SAFETY: as above.
        let event = unsafe { apply_here(mapped, op, [operand; 2], null_mut()) };
        runtime.routes.smp.wake(word.rank());
        Ok(event)
    }

    /// Runs handlers until a word of this rank's meets `condition`, and returns its value then. A signal wakes the wait
    /// at once; it notices a put or an atomic within a millisecond.
    #[track_caller]
    pub fn wait_for_word<T: Atomic>(&self, word: GlobalPtr<T>, mut condition: impl FnMut(T) -> bool) -> Result<T> {
        self.wait_for_any_word(word.into(), |_, value| condition(value)).map(|(_, value)| value)
    }

    /// Like [`wait_for_word`](Job::wait_for_word), for any one of several. `condition` is given an index and a value,
    /// and the first pair that meets it is returned.
    #[track_caller]
    pub fn wait_for_any_word<T: Atomic>(
        &self,
        words: GlobalSlice<T>,
        mut condition: impl FnMut(usize, T) -> bool,
    ) -> Result<(usize, T)> {
        am::require_outside_handlers("wait_for_word")?;
        let runtime = &*self.runtime;
        let load = runtime.own_words(words)?;
        runtime.wait(Reason::Signal(words.offset()), Serve::permitted(), || {
            runtime.take_deferred()?;
            Ok((0..words.len()).map(|index| (index, load(index))).find(|&(index, value)| condition(index, value)))
        })
    }
}

impl Runtime {
    /// Checks words that this rank will wait for, and gives a way to read each by its index.
    pub(super) fn own_words<T: Atomic>(&self, words: GlobalSlice<T>) -> Result<impl Fn(usize) -> T> {
        if words.is_empty() {
            return Err(Error::new(ErrorCode::BadArgument, "a wait needs at least one word"));
        }
        self.segments.resolve(words, words.len())?;
        let Some(first) = self.resolve_word(words.at(0))?.filter(|_| words.rank() == self.rank) else {
            let summary = format!("rank {} cannot wait for a word on rank {}", self.rank, words.rank());
            return Err(Error::new(ErrorCode::BadArgument, summary).fix("have the signal sent to the rank that waits"));
        };
        Ok(move |index: usize| {
            assert!(index < words.len());
            // SAFETY: all the words are in bounds, and aligned as the first is.
            unsafe { T::apply(first.add(index * size_of::<T>()), AtomicOp::Load, T::zeroed(), T::zeroed()) }
        })
    }
}
