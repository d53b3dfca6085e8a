//! Typed names for global memory. They are plain data with no address in them, and are checked when used.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::{Pod, Zeroable};

use crate::base::address::Address;

/// The offset of a pointer that was indexed out of its slice. No segment reaches it.
pub(crate) const POISON: u64 = u64::MAX;

/// One `T` in some rank's segment. It means the same on every rank, and can itself be put or sent.
///
/// ```
/// let job = farside::init()?;
/// let word = job.alloc::<u64>(4)?.on(0).at(3);
/// job.store(word, 7)?;
/// assert_eq!(job.load(word)?, 7);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[repr(C)]
pub struct GlobalPtr<T> {
    /// The segment index above the rank, so that one comparison accepts a valid rank's segment 0.
    pub(crate) place: u64,
    pub(crate) offset: u64,
    element: PhantomData<fn() -> T>,
}

/// A run of `T` in some rank's segment. Like [`GlobalPtr`], it is plain data.
///
/// Indexing never panics: out of range, it gives a pointer whose use is an `OUT_OF_BOUNDS` error.
///
/// ```
/// let job = farside::init()?;
/// let numbers = job.alloc::<u32>(8)?.on(0);
/// job.put(numbers.slice(2..5), &[1, 2, 3])?;
/// assert!(job.load(numbers.at(8)).is_err());
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[repr(C)]
pub struct GlobalSlice<T> {
    pub(crate) start: GlobalPtr<T>,
    length: usize,
}

/// A collective allocation: the same run of `T` in every rank's segment. See [`Job::alloc`](crate::Job::alloc).
#[repr(C)]
pub struct Symmetric<T>(pub(crate) GlobalSlice<T>);

impl<T> GlobalPtr<T> {
    /// The rank that owns the memory.
    #[inline]
    pub fn rank(self) -> usize {
        self.place as u32 as usize
    }

    /// The distance from the start of the segment, in bytes.
    #[inline]
    pub fn offset(self) -> u64 {
        self.offset
    }

    #[inline]
    pub(crate) fn address(self) -> Address {
        Address { rank: self.rank(), segment: (self.place >> 32) as u32, offset: self.offset }
    }

    #[inline]
    pub(crate) fn with_length(self, length: usize) -> GlobalSlice<T> {
        GlobalSlice { start: self, length }
    }

    #[inline]
    fn with_offset<U>(self, offset: u64) -> GlobalPtr<U> {
        GlobalPtr { place: self.place, offset, element: PhantomData }
    }
}

impl<T> GlobalSlice<T> {
    #[inline]
    pub(crate) fn new(address: Address, length: usize) -> GlobalSlice<T> {
        let place = u64::from(address.segment) << 32 | address.rank.min(u32::MAX as usize) as u64;
        GlobalSlice { start: GlobalPtr { place, offset: address.offset, element: PhantomData }, length }
    }

    /// The rank that owns the memory.
    #[inline]
    pub fn rank(self) -> usize {
        self.start.rank()
    }

    /// The distance from the start of the segment, in bytes.
    #[inline]
    pub fn offset(self) -> u64 {
        self.start.offset
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.length
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    /// The element at `index`.
    #[inline]
    pub fn at(self, index: usize) -> GlobalPtr<T> {
        self.start.with_offset(if index < self.length { self.offset_of(index) } else { POISON })
    }

    /// The elements in `range`.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> GlobalSlice<T> {
        let first = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => self.length,
        };
        let offset = if first <= end && end <= self.length { self.offset_of(first) } else { POISON };
        GlobalSlice { start: self.start.with_offset(offset), length: end.saturating_sub(first) }
    }

    /// The same bytes, as however many whole `U` fit. Alignment does not matter.
    #[inline]
    pub fn cast<U>(self) -> GlobalSlice<U> {
        let length = self.length.saturating_mul(size_of::<T>()).checked_div(size_of::<U>()).unwrap_or(0);
        GlobalSlice { start: self.start.with_offset(self.start.offset), length }
    }

    /// `index` is at most the length, so the product fits unless the slice is forged or its offset is already `POISON`.
    #[inline]
    fn offset_of(self, index: usize) -> u64 {
        // A branch, unlike a saturating sum, does not delay the address.
        self.start.offset.checked_add(index.wrapping_mul(size_of::<T>()) as u64).unwrap_or_else(|| {
            super::copy::seldom();
            POISON
        })
    }
}

impl<T> From<GlobalPtr<T>> for GlobalSlice<T> {
    #[inline]
    fn from(start: GlobalPtr<T>) -> GlobalSlice<T> {
        GlobalSlice { start, length: 1 }
    }
}

impl<T> Symmetric<T> {
    /// The part that `rank` owns.
    #[inline]
    pub fn on(self, rank: usize) -> GlobalSlice<T> {
        GlobalSlice::new(Address { rank, ..self.0.start.address() }, self.0.length)
    }

    /// The number of elements on each rank.
    pub fn len(self) -> usize {
        self.0.length
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

/// The traits of plain data, which a derive would give only if `T` had them too.
macro_rules! plain_data {
    ($name:ident, $this:ident => $fields:expr) => {
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> PartialEq for $name<T> {
            fn eq(&self, other: &Self) -> bool {
                let fields = |$this: &Self| $fields;
                fields(self) == fields(other)
            }
        }

        impl<T> Eq for $name<T> {}

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $this = self;
                f.debug_tuple(stringify!($name)).field(&$fields).finish()
            }
        }

        // SAFETY: the type is `repr(C)` and holds only 64-bit integers.
        unsafe impl<T> Zeroable for $name<T> {}
        // SAFETY: as above. Any value is harmless, since each use checks it.
        unsafe impl<T: 'static> Pod for $name<T> {}
    };
}

plain_data!(GlobalPtr, this => this.address());
plain_data!(GlobalSlice, this => (this.start.address(), this.length));
plain_data!(Symmetric, this => (this.0.start.offset, this.0.length));
