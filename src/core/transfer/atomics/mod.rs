//! Atomic domains: the calls, and the choice of who performs an operation.

pub(crate) mod batch;
mod fetch;
mod nic;
pub(super) mod relayed;
mod word;

use std::any::type_name;
use std::marker::PhantomData;
use std::ptr::null_mut;

pub(crate) use self::batch::Update;
pub use self::fetch::Fetch;
pub use self::word::{Atomic, AtomicOp};
use super::event::Event;
use super::{CheckedRma, Rma, WordOperation};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::GlobalPtr;
use crate::inspect::races::Verb;
use crate::inspect::{Kind, Way};

/// Who performs the operations of an atomic domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mechanism {
    /// The caller's CPU if it has the word mapped, and otherwise the owner's, asked in a message.
    Cpu,
    /// The owner's network card, even for the owner's own operations.
    Nic,
}

/// An atomic domain: one-sided atomic operations on words of type `T`, which complete while their owner computes.
///
/// Operations on a word are atomic with each other if their domains have the same [`Mechanism`]. They are not atomic
/// with puts and gets. A load acquires, a store releases, and the others do both: a rank that sees an operation's
/// effect also sees what the caller had completed before it. A word must be aligned to its size.
///
/// ```
/// let job = farside::init()?;
/// let (atomics, counter) = (job.atomics::<u64>(), job.alloc::<u64>(1)?.on(0).at(0));
/// let ticket = atomics.fetch_add(counter, 1)?;
/// job.barrier()?;
/// assert!(ticket < atomics.load(counter)?);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Atomics<'job, T> {
    rma: &'job Rma,
    /// The set of operations that the domain has, above the set of those that a CPU performs. As one number, they let
    /// the domain travel in two registers.
    sets: u32,
    word: PhantomData<T>,
}

impl<'job, T: Atomic> Atomics<'job, T> {
    /// The domain with every operation.
    #[inline(always)]
    pub(in crate::core) fn complete(rma: &'job Rma) -> Self {
        Atomics::new(rma, T::OPERATIONS, T::OPERATIONS)
    }

    pub(in crate::core) fn limited(rma: &'job Rma, operations: &[AtomicOp]) -> Result<Self> {
        operations.iter().try_for_each(|&op| Atomics::<T>::complete(rma).require(op))?;
        let operations = operations.iter().fold(0, |set, op| set | op.bit());
        let by_cpu = if rma.cards_can::<T>(operations) { 0 } else { operations };
        Ok(Atomics::new(rma, operations, by_cpu))
    }
}

impl<'job, T> Atomics<'job, T> {
    #[inline(always)]
    fn new(rma: &'job Rma, operations: u16, by_cpu: u16) -> Self {
        Atomics { rma, sets: u32::from(operations) << 16 | u32::from(by_cpu), word: PhantomData }
    }

    #[inline(always)]
    fn operations(&self) -> u16 {
        (self.sets >> 16) as u16
    }

    #[inline(always)]
    fn by_cpu(&self) -> u16 {
        self.sets as u16
    }
}

/// The fetching operations that need only an operand.
macro_rules! fetching {
    ($($name:ident $op:ident $what:literal;)*) => {$(
        #[doc = concat!($what, ", and returns the old value.")]
        #[inline(always)]
        #[track_caller]
        pub fn $name(self, word: GlobalPtr<T>, operand: T) -> Result<T> {
            self.perform(AtomicOp::$op, word, operand, operand)
        }
    )*};
}

/// Operations that return once they have taken effect.
impl<T: Atomic> Atomics<'_, T> {
    /// Reads the word.
    #[inline(always)]
    #[track_caller]
    pub fn load(self, word: GlobalPtr<T>) -> Result<T> {
        self.perform(AtomicOp::Load, word, T::zeroed(), T::zeroed())
    }

    /// Writes the word.
    #[inline(always)]
    #[track_caller]
    pub fn store(self, word: GlobalPtr<T>, value: T) -> Result<()> {
        self.update(AtomicOp::Store, word, value)
    }

    /// Writes `value` if the word has the bits of `expected`, and returns the old value.
    #[inline(always)]
    #[track_caller]
    pub fn compare_swap(self, word: GlobalPtr<T>, expected: T, value: T) -> Result<T> {
        self.perform(AtomicOp::CompareSwap, word, value, expected)
    }

    fetching! {
        swap Swap "Writes the word";
        fetch_add Add "Adds to the word";
        fetch_sub Subtract "Subtracts from the word";
        fetch_mul Multiply "Multiplies the word";
        fetch_min Min "Lowers the word to at most `operand`";
        fetch_max Max "Raises the word to at least `operand`";
        fetch_and And "Clears the bits that `operand` lacks";
        fetch_or Or "Sets the bits that `operand` has";
        fetch_xor Xor "Flips the bits that `operand` has";
    }

    /// Performs any operation but `CompareSwap`, without fetching.
    #[inline(always)]
    #[track_caller]
    pub fn update(self, op: AtomicOp, word: GlobalPtr<T>, operand: T) -> Result<()> {
        self.rma.await_event(self.start_update(op, word, operand)?)
    }

    #[inline(always)]
    #[track_caller]
    fn perform(self, op: AtomicOp, word: GlobalPtr<T>, operand: T, expected: T) -> Result<T> {
        match self.locate(op, word) {
            // SAFETY: `locate` has checked the word.
            Some(word) => Ok(unsafe { T::apply(word, op, operand, expected) }),
            None => {
                let mut old = operand;
                self.perform_slowly(op, word, expected, &mut old).map(|()| old)
            }
        }
    }

    /// `value` brings the operand, and takes the old value. Returning that would cost the fast path a test.
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn perform_slowly(self, op: AtomicOp, word: GlobalPtr<T>, expected: T, value: &mut T) -> Result<()> {
        // SAFETY: `value` outlives the wait, which ends only on completion or once the conduits have halted.
        self.rma.await_event(unsafe { self.start_slowly(op, word, [*value, expected], value, true) }?)
    }
}

/// Operations that do not wait. Those under way together may take effect in any order; [`Job::flush`](crate::Job::flush) completes all.
impl<'job, T: Atomic> Atomics<'job, T> {
    /// Starts any operation but `CompareSwap`, without fetching.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let (atomics, bins) = (job.atomics::<f64>(), job.alloc::<f64>(4)?.on(0));
    /// for sample in 0..100 {
    ///     atomics.start_update(farside::AtomicOp::Add, bins.at(sample % 4), 0.5)?;
    /// }
    /// job.flush()?;
    /// assert_eq!(atomics.load(bins.at(3))?, 12.5);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn start_update(self, op: AtomicOp, word: GlobalPtr<T>, operand: T) -> Result<Event> {
        require_one_operand(op)?;
        // SAFETY: there is no result.
        unsafe { self.start_raw(op, word, operand, operand, null_mut()) }
    }

    /// Starts any operation but `CompareSwap` and `Store`, and fetches the old value.
    #[track_caller]
    pub fn start_fetch(self, op: AtomicOp, word: GlobalPtr<T>, operand: T) -> Result<Fetch<'job, T>> {
        require_one_operand(op)?;
        Fetch::start(self, op, word, [operand, operand])
    }

    /// Starts a [`compare_swap`](Atomics::compare_swap).
    #[track_caller]
    pub fn start_compare_swap(self, word: GlobalPtr<T>, expected: T, value: T) -> Result<Fetch<'job, T>> {
        Fetch::start(self, AtomicOp::CompareSwap, word, [value, expected])
    }

    /// Starts any operation. Only `CompareSwap` looks at `expected`. Unless `result` is null, the old value is there
    /// once the event has happened; `Store` has none.
    ///
    /// # Safety
    /// `result` is null, or stays writable and unused until the event has happened or a wait for it has failed.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn start_raw(
        self,
        op: AtomicOp,
        word: GlobalPtr<T>,
        operand: T,
        expected: T,
        result: *mut T,
    ) -> Result<Event> {
        match self.locate(op, word).filter(|_| op != AtomicOp::Store || result.is_null()) {
            // SAFETY: `locate` has checked the word, and the caller vouches for the result.
            Some(word) => Ok(unsafe { apply_here(word, op, [operand, expected], result) }),
            // SAFETY: the caller's promise.
            None => unsafe { self.start_slowly(op, word, [operand, expected], result, false) },
        }
    }

    /// Who performs this domain's operations.
    pub fn mechanism(self) -> Mechanism {
        if self.by_cpu() == self.operations() { Mechanism::Cpu } else { Mechanism::Nic }
    }

    /// The word's address, if this CPU may perform `op` on it without further ado. Segment 0 starts on a page.
    #[inline(always)]
    fn locate(self, op: AtomicOp, word: GlobalPtr<T>) -> Option<*mut u8> {
        let is_plain = self.by_cpu() & op.bit() != 0 && word.offset().is_multiple_of(size_of::<T>() as u64);
        if is_plain { self.rma.windows.locate(word.into(), 1) } else { None }
    }

    #[inline(never)]
    #[track_caller]
    unsafe fn start_slowly(
        self,
        op: AtomicOp,
        word: GlobalPtr<T>,
        operands: [T; 2],
        result: *mut T,
        awaited: bool,
    ) -> Result<Event> {
        self.require(op)?;
        if !result.is_null() {
            require_fetching(op)?;
        }
        let rma = self.rma;
        if let Some(checked) = CheckedRma::for_memory(rma, word.address()) {
            rma.resolve_word(word)?;
            let (mechanism, follows) = (self.mechanism(), Event::COMPLETE);
            let operation = WordOperation { verb: Verb::Atomic, op, mechanism, is_awaited: awaited, follows };
            // SAFETY: the caller's promise.
            let launch = &mut || unsafe { self.start_slowly(op, word, operands, result, true) };
            return checked.word(word.address(), operation, result, launch);
        }
        if self.mechanism() == Mechanism::Nic
            && let Some(cards) = rma.cards()
        {
            // SAFETY: the caller's promise.
            return unsafe { rma.start_on_card(cards, word, op, operands, result, awaited) };
        }
        let mapped = rma.claim_word(Kind::Atomic, word)?;
        // SAFETY: the word has been checked, and the caller vouches for the result.
        unsafe {
            match mapped {
                Some(mapped) => Ok(apply_here(mapped, op, operands, result)),
                None => rma.relay_atomic(word.address(), op, operands, result),
            }
        }
    }

    fn require(self, op: AtomicOp) -> Result<()> {
        let summary = match op.bit() {
            bit if self.operations() & bit != 0 => return Ok(()),
            bit if T::OPERATIONS & bit != 0 => format!("this atomic domain was made without `{op:?}`"),
            _ => format!("`{}` has no atomic `{op:?}`", type_name::<T>()),
        };
        Err(Error::new(ErrorCode::BadArgument, summary))
    }
}

impl Rma {
    /// [`resolve_word`](Rma::resolve_word) for an operation of a CPU's, which it counts.
    #[inline]
    pub(in crate::core) fn claim_word<T>(&self, kind: Kind, word: GlobalPtr<T>) -> Result<Option<*mut u8>> {
        let mapped = self.resolve_word(word)?;
        self.engine.watch.count_transfer(
            kind,
            word.rank(),
            size_of::<T>(),
            if mapped.is_some() { Way::Mapped } else { Way::Relayed },
        );
        Ok(mapped)
    }

    /// Checks a word's bounds and alignment, and gives its local address if it has one.
    #[inline]
    pub(in crate::core) fn resolve_word<T>(&self, word: GlobalPtr<T>) -> Result<Option<*mut u8>> {
        let size = size_of::<T>();
        // The first segment starts on a page.
        if self.windows.is_far(word.place as usize, word.offset, size) && word.offset.is_multiple_of(size as u64) {
            return Ok(None);
        }
        self.resolve_any_word(word)
    }

    #[inline(never)]
    fn resolve_any_word<T>(&self, word: GlobalPtr<T>) -> Result<Option<*mut u8>> {
        let (mapped, size) = (self.engine.routes.segments.resolve(word.into(), 1)?, size_of::<T>());
        if self.engine.routes.segments.is_aligned(word.address(), size) {
            return Ok(mapped);
        }
        let summary =
            format!("the word at offset {} on rank {} is not aligned to {size} bytes", word.offset(), word.rank());
        Err(Error::new(ErrorCode::Misaligned, summary))
    }
}

/// # Safety
/// `word` is mapped and aligned, and `result` is null or writable.
#[inline(always)]
pub(in crate::core) unsafe fn apply_here<T: Atomic>(
    word: *mut u8,
    op: AtomicOp,
    [operand, expected]: [T; 2],
    result: *mut T,
) -> Event {
    // SAFETY: the caller's promise.
    unsafe {
        let old = T::apply(word, op, operand, expected);
        if !result.is_null() {
            result.write_unaligned(old);
        }
    }
    Event::COMPLETE
}

#[inline(always)]
fn require_one_operand(op: AtomicOp) -> Result<()> {
    if op != AtomicOp::CompareSwap {
        return Ok(());
    }
    Err(Error::new(ErrorCode::BadArgument, "`CompareSwap` needs an expected value").fix("call `compare_swap`"))
}

fn require_fetching(op: AtomicOp) -> Result<()> {
    if op != AtomicOp::Store {
        return Ok(());
    }
    Err(Error::new(ErrorCode::BadArgument, "`Store` fetches nothing").fix("use `Swap`"))
}
