//! The global array: one index space over a collective allocation.

mod layout;
mod local;
mod owned;
mod scattered;

use bytemuck::Pod;

pub use self::layout::Layout;
use self::layout::{Map, Stretch};
pub use self::local::LocalPart;
pub use self::owned::OwnedArray;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::{GlobalPtr, GlobalSlice, Symmetric};
use crate::base::private::PrivateAccess;
use crate::core::sync::Collective;
use crate::core::{Dimension, Group, Job, Local, Pattern, Scope, Serve};

/// An array whose elements are spread over all ranks, as a shared array of UPC is. It is a handle: copy it freely.
///
/// Every call but [`free`](GlobalArray::free) is one-sided. One with an index out of range transfers nothing.
///
/// ```
/// let job = farside::init()?;
/// let squares = job.alloc_array::<usize>(100, farside::Layout::Cyclic)?;
/// squares.local().update(|index, square| *square = index * index);
/// job.barrier()?;
///
/// let mut some = [0; 3];
/// squares.gather(&[99, 2, 10], &mut some)?;
/// assert_eq!(some, [9801, 4, 100]);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct GlobalArray<'job, T> {
    job: &'job Job,
    parts: Symmetric<T>,
    map: Map,
}

impl Job {
    /// Collective: allocates a global array of `length` zeroes.
    #[track_caller]
    pub fn alloc_array<T: Pod>(&self, length: usize, layout: Layout) -> Result<GlobalArray<'_, T>> {
        let map = agree_on_map(self, length, layout)?;
        Ok(GlobalArray { job: self, parts: self.alloc(map.share(0))?, map })
    }
}

/// Collective: the map that all ranks have asked for.
#[track_caller]
fn agree_on_map(job: &Job, length: usize, layout: Layout) -> Result<Map> {
    let map = Map::new(length, layout, job.size());
    let key = [length as u64, map.as_ref().map_or(0, |map| map.block as u64)];
    job.voter(Collective::Array)?.vote(key, Serve::permitted())?;
    map.map_err(|error| job.shared_error(error))
}

impl<'job, T: Pod> GlobalArray<'job, T> {
    /// The number of elements on all ranks together.
    pub fn len(self) -> usize {
        self.map.length
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The element at `index`, for puts, gets and atomics. Out of range, its use is an `OUT_OF_BOUNDS` error.
    #[inline]
    pub fn at(self, index: usize) -> GlobalPtr<T> {
        let (rank, local) = self.map.place(index);
        self.parts.on(rank).at(if index < self.len() { local } else { usize::MAX })
    }

    /// The rank that owns the element at `index`.
    #[inline]
    pub fn owner(self, index: usize) -> usize {
        self.map.place(index).0
    }

    /// The elements that `rank` owns, in the order of their indices.
    pub fn part(self, rank: usize) -> GlobalSlice<T> {
        self.parts.on(rank).slice(..self.map.share(rank))
    }

    /// The elements that this rank owns.
    pub fn local(self) -> LocalPart<'job, T> {
        let own = self.job.own_address(self.part(self.job.rank()));
        // SAFETY: it is a range of this rank's segment, which is mapped while the job lives.
        unsafe { LocalPart::new(own, self.map, self.job) }
    }

    /// Reads one element.
    #[inline]
    #[track_caller]
    pub fn load(self, index: usize) -> Result<T> {
        self.require_range(index, 1)?;
        let _access = self.access();
        self.job.load(self.at(index))
    }

    /// Writes one element.
    #[inline]
    #[track_caller]
    pub fn store(self, index: usize, value: T) -> Result<()> {
        self.require_range(index, 1)?;
        let _access = self.access();
        self.job.store(self.at(index), value)
    }

    /// Fills `values` with the elements from `first` on.
    #[track_caller]
    pub fn get(self, first: usize, values: &mut [T]) -> Result<()> {
        self.job.scope(|scope| self.get_in(scope, first, values))
    }

    /// Starts a [`get`](GlobalArray::get), which is complete when the scope ends.
    #[track_caller]
    pub fn get_in<'data>(self, scope: &Scope<'_, 'data>, first: usize, values: &'data mut [T]) -> Result<()> {
        let (start, length) = (values.as_mut_ptr(), values.len());
        self.for_each_stretch(first, length, |remote, skip, pattern| {
            // SAFETY: `values` is lent to the scope, and no two stretches name the same element of it.
            unsafe { scope.launch_pattern(remote, Local::Target(start.add(skip).cast()), length - skip, pattern) }
        })
    }

    /// Writes `values` to the elements from `first` on.
    #[track_caller]
    pub fn put(self, first: usize, values: &[T]) -> Result<()> {
        self.job.wait_all(self.start_put(first, values)?.events())
    }

    /// Starts a [`put`](GlobalArray::put). `values` has been copied by the time it returns.
    #[track_caller]
    pub fn start_put(self, first: usize, values: &[T]) -> Result<Group> {
        let mut group = Group::new();
        self.for_each_stretch(first, values.len(), |remote, skip, pattern| {
            self.job.start_put_pattern(remote, &values[skip..], pattern).map(|event| group.add(event))
        })?;
        Ok(group)
    }

    /// Collective: frees the array, as [`Job::free`] does.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.job.free(self.parts)
    }

    /// Visits the remote slices of a range, each with its first element's index in the range and its pattern.
    fn for_each_stretch(
        self,
        first: usize,
        length: usize,
        mut visit: impl FnMut(GlobalSlice<T>, usize, Pattern<'_>) -> Result<()>,
    ) -> Result<()> {
        self.require_range(first, length)?;
        let _access = self.access();
        self.map.stretches(first..first + length).try_for_each(|Stretch { first: start, block, blocks }| {
            let (rank, local) = self.map.place(start);
            let round = block.saturating_mul(self.map.ranks) as isize;
            let rounds = Dimension { count: blocks, local_stride: round, remote_stride: block as isize };
            visit(
                self.parts.on(rank).slice(local..),
                start - first,
                Pattern::Strided(&[Dimension::contiguous(block), rounds]),
            )
        })
    }

    /// Any array outside the first segment is an [`OwnedArray`]'s, while that is shared.
    #[inline]
    fn access(self) -> Option<PrivateAccess> {
        (self.parts.0.start.address().segment != 0).then(|| self.job.private_access())
    }

    #[inline]
    fn require_range(self, first: usize, count: usize) -> Result<()> {
        let fits = first.checked_add(count).is_some_and(|end| end <= self.len());
        if fits { Ok(()) } else { Err(out_of_range(first, count, self.len())) }
    }
}

#[cold]
fn out_of_range(first: usize, count: usize, length: usize) -> Error {
    let what =
        if count == 1 { format!("index {first} is") } else { format!("{count} elements from index {first} reach") };
    Error::new(ErrorCode::OutOfBounds, format!("{what} outside a global array of {length}"))
}
