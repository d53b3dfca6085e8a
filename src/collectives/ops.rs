//! The operators of reductions and scans.
//!
//! ```
//! use farside::ops::{Max, Sum};
//!
//! let job = farside::init()?;
//! let world = job.world();
//! assert_eq!(world.all_reduce_one(1, Sum)?, job.size());
//! assert_eq!(world.all_reduce_one(0.5, Max)?, 0.5);
//! let longer = |a: [f32; 2], b: [f32; 2]| if b[0].hypot(b[1]) > a[0].hypot(a[1]) { b } else { a };
//! assert_eq!(world.all_reduce_one([3.0, 4.0], longer)?, [3.0, 4.0]);
//! # job.finalize()?;
//! # Ok::<(), farside::Error>(())
//! ```

use self::sealed::Apply;
use crate::base::float::Exact;
use crate::core::sync::{OPERATORS, TYPES};

/// Combines two values. It must be associative, but need not be commutative: the first comes from lower ranks.
///
/// This module's are operators, and so is any `Fn(T, T) -> T`. No other type can be. A closure runs on the program's own
/// threads, inside library calls, and may not call a collective. If it panics, the job fails.
pub trait Operator<T>: Apply<T> {}

mod sealed {
    /// The part of an operator that is the library's own. Nobody else can name it.
    pub trait Apply<T>: Sync {
        /// Names a built-in operator and its type, so that ranks can check that they agree.
        #[doc(hidden)]
        const CODE: [u8; 2] = [0; 2];

        #[doc(hidden)]
        fn apply(&self, left: T, right: T) -> T;
    }
}

impl<T, F: Fn(T, T) -> T + Sync> Operator<T> for F {}

impl<T, F: Fn(T, T) -> T + Sync> Apply<T> for F {
    #[inline(always)]
    fn apply(&self, left: T, right: T) -> T {
        self(left, right)
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        $($(#[$doc])* #[derive(Clone, Copy, Debug)] pub struct $name;)*
    };
}

operators! {
    /// Adds. Integers wrap around.
    Sum,
    /// Multiplies. Integers wrap around.
    Product,
    /// The least. -0 is less than +0, and it is NaN only if all are.
    Min,
    /// The greatest. -0 is less than +0, and it is NaN only if all are.
    Max,
    /// Bitwise and, of integers.
    And,
    /// Bitwise or, of integers.
    Or,
    /// Bitwise exclusive or, of integers.
    Xor,
}

macro_rules! implement {
    ($type:ident, |$left:ident, $right:ident| $($operator:ident => $result:expr,)*) => {$(
        impl Operator<$type> for $operator {}

        impl Apply<$type> for $operator {
            const CODE: [u8; 2] = [position(&OPERATORS, stringify!($operator)), position(&TYPES, stringify!($type))];

            #[inline(always)]
            fn apply(&self, $left: $type, $right: $type) -> $type {
                $result
            }
        }
    )*};
}

macro_rules! types {
    (integers: $($integer:ident)*; floats: $($float:ident)*;) => {
        $(implement! { $integer, |left, right|
            Sum => left.wrapping_add(right),
            Product => left.wrapping_mul(right),
            Min => left.min(right),
            Max => left.max(right),
            And => left & right,
            Or => left | right,
            Xor => left ^ right,
        })*
        $(implement! { $float, |left, right|
            Sum => (left + right).with_plain_nan(),
            Product => (left * right).with_plain_nan(),
            Min => left.least(right),
            Max => left.greatest(right),
        })*
    };
}

types! {
    integers: u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize;
    floats: f32 f64;
}

/// The index of `name` among `names`. Without one, the build fails.
const fn position(names: &[&str], name: &str) -> u8 {
    const fn are_equal(left: &[u8], right: &[u8]) -> bool {
        match (left, right) {
            ([a, left @ ..], [b, right @ ..]) => *a == *b && are_equal(left, right),
            _ => left.len() == right.len(),
        }
    }
    let mut index = 0;
    while !are_equal(names[index].as_bytes(), name.as_bytes()) {
        index += 1;
    }
    index as u8
}
