//! Safe access to a rank's own part of a global array. A peer may write it at any time, so everything is a copy.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::layout::Map;
use super::out_of_range;
use crate::base::address_space::Access;
use crate::base::copy::{self, Line};
use crate::base::error::Result;
use crate::core::Job;
use crate::inspect::Site;

/// Consecutive elements of this rank's part of a [`GlobalArray`](crate::GlobalArray). A *position* counts from the
/// first of them, and an *index* is global.
///
/// ```
/// use rayon::prelude::*;
///
/// let job = farside::init()?;
/// let numbers = job.alloc_array::<u64>(10_000, farside::Layout::Block)?;
/// let chunks = numbers.local().chunks(1000);
/// chunks.par_iter().for_each(|chunk| chunk.update(|index, number| *number = index as u64));
/// let mine: u64 = chunks.par_iter().map(|chunk| chunk.iter().sum::<u64>()).sum();
/// # assert_eq!(mine, 49_995_000);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LocalPart<'job, T> {
    elements: *mut [T],
    /// The elements of the rank's part that come before these.
    skipped: usize,
    map: Map,
    rank: usize,
    /// The address of the job if it checks races, and otherwise 0. A reference would change this type's auto traits.
    checked_job: usize,
    job: PhantomData<&'job ()>,
}

// SAFETY: the memory is only ever touched through `base::copy`, which any thread may do.
unsafe impl<T> Send for LocalPart<'_, T> {}
// SAFETY: as above.
unsafe impl<T> Sync for LocalPart<'_, T> {}

impl<'job, T: Pod> LocalPart<'job, T> {
    /// # Safety
    /// The elements stay mapped for `'job`.
    pub(super) unsafe fn new(elements: *mut [T], map: Map, job: &'job Job) -> Self {
        let checked_job = job.checking().map_or(0, |_| std::ptr::from_ref(job).expose_provenance());
        LocalPart { elements, skipped: 0, map, rank: job.rank(), checked_job, job: PhantomData }
    }

    /// Tells the race checker, if it is on.
    #[inline(always)]
    #[track_caller]
    fn note(self, first: *const u8, count: usize, access: Access) {
        #[cold]
        #[track_caller]
        fn tell(job: &Job, first: *const u8, length: usize, access: Access) {
            if let Some(checking) = job.checking() {
                checking.touch(checking.locate(first, length), access, Site::of_caller().in_program());
                // An error is the job's failure, which its next call reports.
                let _ = checking.settle_if_due();
            }
        }
        // SAFETY: it is null, or the job that this borrows.
        if let Some(job) = unsafe { std::ptr::with_exposed_provenance::<Job>(self.checked_job).as_ref() } {
            tell(job, first, count * size_of::<T>(), access);
        }
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.elements.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The index of the element at `position`.
    #[inline]
    pub fn index_at(self, position: usize) -> usize {
        self.map.index(self.rank, self.skipped.saturating_add(position))
    }

    /// The position of the element with this index, if it is one of these.
    #[inline]
    pub fn position_of(self, index: usize) -> Option<usize> {
        let (rank, local) = self.map.place(index);
        local.checked_sub(self.skipped).filter(|&position| rank == self.rank && position < self.len())
    }

    /// Reads the element at `position`.
    #[inline]
    #[track_caller]
    pub fn load(self, position: usize) -> Result<T> {
        let mut value = [T::zeroed()];
        self.get(position, &mut value).map(|()| value[0])
    }

    /// Writes the element at `position`.
    #[inline]
    #[track_caller]
    pub fn store(self, position: usize, value: T) -> Result<()> {
        self.put(position, &[value])
    }

    /// Fills `values` with the elements from `position` on.
    #[inline]
    #[track_caller]
    pub fn get(self, position: usize, values: &mut [T]) -> Result<()> {
        let from = self.locate(position, values.len())?;
        self.note(from, values.len(), Access::Read);
        // SAFETY: the range has been checked.
        unsafe { copy::read(bytemuck::cast_slice_mut(values), from) };
        Ok(())
    }

    /// Writes `values` to the elements from `position` on.
    #[inline]
    #[track_caller]
    pub fn put(self, position: usize, values: &[T]) -> Result<()> {
        let to = self.locate(position, values.len())?;
        self.note(to, values.len(), Access::Write);
        // SAFETY: the range has been checked.
        unsafe { copy::write(to, bytemuck::cast_slice(values)) };
        Ok(())
    }

    /// Splits it into parts of `length` elements, or of one if that is 0, for threads. The last may be shorter.
    pub fn chunks(self, length: usize) -> Vec<LocalPart<'job, T>> {
        let length = length.max(1);
        (0..self.len())
            .step_by(length)
            .map(|first| self.slice(first..self.len().min(first.saturating_add(length))))
            .collect()
    }

    /// The elements, by value. `fold`, and what is built on it such as `sum` and `for_each`, is faster than a loop.
    #[inline]
    #[track_caller]
    pub fn iter(self) -> impl ExactSizeIterator<Item = T> + Send + use<'job, T> {
        self.note(self.address(0), self.len(), Access::Read);
        Elements(self)
    }

    /// Calls `change` with each element's index and a copy of it, and writes the copy back. This is not atomic: it may
    /// undo a put that comes meanwhile.
    #[inline]
    #[track_caller]
    pub fn update(self, mut change: impl FnMut(usize, &mut T)) {
        self.note(self.address(0), self.len(), Access::Write);
        let (mut index, mut left_in_block) = (self.index_at(0), self.map.block - self.skipped % self.map.block);
        let gap = self.map.block.wrapping_mul(self.map.ranks - 1);
        let mut change_next = |value: &mut T| {
            change(index, value);
            (index, left_in_block) = match left_in_block {
                1 => (index.wrapping_add(gap).wrapping_add(1), self.map.block),
                _ => (index + 1, left_in_block - 1),
            };
        };
        let (lines, rest) = self.lines();
        for line in lines {
            // SAFETY: `lines` gives only ranges within the elements.
            let mut values = unsafe { Line::read(line) };
            bytemuck::cast_slice_mut(&mut values.0).iter_mut().for_each(&mut change_next);
            // SAFETY: as above.
            unsafe { values.write(line) };
        }
        for (position, mut value) in Elements(rest).enumerate() {
            change_next(&mut value);
            // SAFETY: the iterator has just read these bytes.
            unsafe { copy::write(rest.address(position), bytemuck::bytes_of(&value)) };
        }
    }

    /// The addresses of as many whole lines as the elements fill, and the elements after those.
    #[inline(always)]
    fn lines(self) -> (impl Iterator<Item = *mut u8>, Self) {
        let fits = size_of::<Line>().is_multiple_of(size_of::<T>()) && align_of::<T>() <= align_of::<Line>();
        let each = if fits { size_of::<Line>() / size_of::<T>() } else { 0 };
        let lines = self.len().checked_div(each).unwrap_or(0);
        ((0..lines).map(move |line| self.address(line * each)), self.slice(lines * each..self.len()))
    }

    /// `range` lies within the elements.
    #[inline(always)]
    fn slice(self, range: Range<usize>) -> Self {
        let elements = std::ptr::slice_from_raw_parts_mut(self.address(range.start).cast(), range.len());
        LocalPart { elements, skipped: self.skipped + range.start, ..self }
    }

    #[inline(always)]
    fn address(self, position: usize) -> *mut u8 {
        self.elements.cast::<T>().wrapping_add(position).cast()
    }

    #[inline(always)]
    fn locate(self, position: usize, count: usize) -> Result<*mut u8> {
        let fits = position.checked_add(count).is_some_and(|end| end <= self.len());
        if fits { Ok(self.address(position)) } else { Err(out_of_range(position, count, self.len())) }
    }
}

/// The elements that are still to come.
struct Elements<'job, T>(LocalPart<'job, T>);

impl<T: Pod> Iterator for Elements<'_, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        let mut value = (!self.0.is_empty()).then(T::zeroed)?;
        // SAFETY: there is a first element.
        unsafe { copy::read(bytemuck::bytes_of_mut(&mut value), self.0.address(0)) };
        self.0 = self.0.slice(1..self.0.len());
        Some(value)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }

    /// A line at a time, so that the compiler can use vector instructions on the copy.
    #[inline(always)]
    fn fold<B, F: FnMut(B, T) -> B>(self, mut folded: B, mut fold: F) -> B {
        let (lines, rest) = self.0.lines();
        for line in lines {
            // SAFETY: `lines` gives only ranges within the elements.
            folded = bytemuck::cast_slice(&unsafe { Line::read(line) }.0).iter().copied().fold(folded, &mut fold);
        }
        for value in Elements(rest) {
            folded = fold(folded, value);
        }
        folded
    }
}

impl<T: Pod> ExactSizeIterator for Elements<'_, T> {}
