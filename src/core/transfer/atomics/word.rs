//! The types and operations of atomics, and how a CPU performs them on a word of segment memory.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use bytemuck::Pod;

use crate::base::float::Exact;

/// What an atomic operation does to a word. Integers wrap. Where floating-point arithmetic, `Min` or `Max` gives a NaN,
/// it is the positive quiet one without a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Leaves it as it is.
    Load,
    /// Replaces it with the operand.
    Store,
    /// Replaces it with the operand, for a caller who wants the old value.
    Swap,
    /// Replaces it with the operand if its bits equal the expected value's. It never fails spuriously.
    CompareSwap,
    /// Adds the operand.
    Add,
    /// Subtracts the operand.
    Subtract,
    /// Multiplies it by the operand.
    Multiply,
    /// Keeps the lesser of the two. -0 is less than +0, and of a number and a NaN it keeps the number.
    Min,
    /// Keeps the greater of the two. -0 is less than +0, and of a number and a NaN it keeps the number.
    Max,
    /// Bitwise, for integers only.
    And,
    /// Bitwise, for integers only.
    Or,
    /// Bitwise, for integers only.
    Xor,
}

impl AtomicOp {
    /// In the order of their numbers on the wire.
    pub(super) const ALL: [AtomicOp; 12] = {
        use AtomicOp::*;
        [Load, Store, Swap, CompareSwap, Add, Subtract, Multiply, Min, Max, And, Or, Xor]
    };

    /// Its member of a set of operations.
    #[inline(always)]
    pub(super) const fn bit(self) -> u16 {
        1 << self as u16
    }
}

/// A type that atomics work on: `u32`, `i32`, `u64`, `i64`, `f32` or `f64`.
pub trait Atomic: Word {}

/// The part of [`Atomic`] that is the library's own. Nobody else can name it.
pub trait Word: Pod + Send + Sync {
    /// Its number on the wire.
    #[doc(hidden)]
    const KIND: u8;
    /// The set of operations that it has.
    #[doc(hidden)]
    const OPERATIONS: u16;

    /// Its bits, extended with zeroes.
    #[doc(hidden)]
    fn to_word(self) -> u64;

    #[doc(hidden)]
    fn from_word(bits: u64) -> Self;

    /// Returns the old value, except that `Store` returns its operand.
    ///
    /// # Safety
    /// `word` is aligned, and lies in a mapped segment. The copies that may race with this count as atomic accesses,
    /// by the argument in `base::copy`.
    #[doc(hidden)]
    unsafe fn apply(word: *mut u8, op: AtomicOp, operand: Self, expected: Self) -> Self;
}

const EVERYTHING: u16 = (1 << AtomicOp::ALL.len()) - 1;

macro_rules! integer {
    ($type:ty, $unsigned:ty, $atomic:ty, $kind:literal) => {
        impl Atomic for $type {}

        impl Word for $type {
            const KIND: u8 = $kind;
            const OPERATIONS: u16 = EVERYTHING;

            #[inline(always)]
            fn to_word(self) -> u64 {
                u64::from(self as $unsigned)
            }

            #[inline(always)]
            fn from_word(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            unsafe fn apply(word: *mut u8, op: AtomicOp, operand: Self, expected: Self) -> Self {
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                let either = |(Ok(old) | Err(old)): Result<Self, Self>| old;
                match op {
                    AtomicOp::Load => word.load(Acquire),
                    AtomicOp::Store => {
                        word.store(operand, Release);
                        operand
                    }
                    AtomicOp::Swap => word.swap(operand, SeqCst),
                    AtomicOp::CompareSwap => either(word.compare_exchange(expected, operand, SeqCst, SeqCst)),
                    AtomicOp::Add => word.fetch_add(operand, SeqCst),
                    AtomicOp::Subtract => word.fetch_sub(operand, SeqCst),
                    AtomicOp::Multiply => {
                        either(word.fetch_update(SeqCst, SeqCst, |old| Some(old.wrapping_mul(operand))))
                    }
                    AtomicOp::Min => word.fetch_min(operand, SeqCst),
                    AtomicOp::Max => word.fetch_max(operand, SeqCst),
                    AtomicOp::And => word.fetch_and(operand, SeqCst),
                    AtomicOp::Or => word.fetch_or(operand, SeqCst),
                    AtomicOp::Xor => word.fetch_xor(operand, SeqCst),
                }
            }
        }
    };
}

macro_rules! float {
    ($type:ty, $bits:ty, $atomic:ty, $kind:literal) => {
        impl Atomic for $type {}

        impl Word for $type {
            const KIND: u8 = $kind;
            const OPERATIONS: u16 = EVERYTHING & !(AtomicOp::And.bit() | AtomicOp::Or.bit() | AtomicOp::Xor.bit());

            #[inline(always)]
            fn to_word(self) -> u64 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn from_word(bits: u64) -> Self {
                Self::from_bits(bits as $bits)
            }

            #[inline(always)]
            unsafe fn apply(word: *mut u8, op: AtomicOp, operand: Self, expected: Self) -> Self {
                let change: fn(Self, Self) -> Self = match op {
                    AtomicOp::Add => |old, operand| (old + operand).with_plain_nan(),
                    AtomicOp::Subtract => |old, operand| (old - operand).with_plain_nan(),
                    AtomicOp::Multiply => |old, operand| (old * operand).with_plain_nan(),
                    AtomicOp::Min => Self::least,
                    AtomicOp::Max => Self::greatest,
                    _ => {
                        // SAFETY: the caller's promise.
                        let old = unsafe { <$bits>::apply(word, op, operand.to_bits(), expected.to_bits()) };
                        return Self::from_bits(old);
                    }
                };
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                let step = |old: $bits| Some(change(Self::from_bits(old), operand).to_bits());
                let (Ok(old) | Err(old)) = word.fetch_update(SeqCst, SeqCst, step);
                Self::from_bits(old)
            }
        }
    };
}

integer!(u32, u32, AtomicU32, 0);
integer!(i32, u32, AtomicI32, 1);
integer!(u64, u64, AtomicU64, 2);
integer!(i64, u64, AtomicI64, 3);
float!(f32, u32, AtomicU32, 4);
float!(f64, u64, AtomicU64, 5);
