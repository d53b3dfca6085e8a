//! The floating-point operations of atomics and reductions. Each has one result, whoever computes it and whichever
//! operand comes first. The processor's own would leave a NaN's bits, and the sign of a least or greatest zero, open.

pub(crate) trait Exact: Copy {
    /// Any NaN becomes the same one: positive, quiet and without a payload.
    fn with_plain_nan(self) -> Self;

    /// IEEE 754's `minimumNumber`: -0 is less than +0, and a number is preferred to a NaN.
    fn least(self, other: Self) -> Self;

    /// Its `maximumNumber`.
    fn greatest(self, other: Self) -> Self;
}

macro_rules! exact {
    ($($float:ident)*) => {$(
        impl Exact for $float {
            #[inline(always)]
            fn with_plain_nan(self) -> Self {
                const PLAIN: $float = $float::from_bits($float::INFINITY.to_bits() | 1 << ($float::MANTISSA_DIGITS - 2));
                if self.is_nan() { PLAIN } else { self }
            }

            #[inline(always)]
            fn least(self, other: Self) -> Self {
                let takes_other = self.is_nan() | (!other.is_nan() & other.total_cmp(&self).is_lt());
                if takes_other { other.with_plain_nan() } else { self }
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                let takes_other = self.is_nan() | (!other.is_nan() & other.total_cmp(&self).is_gt());
                if takes_other { other.with_plain_nan() } else { self }
            }
        }
    )*};
}

exact!(f32 f64);
