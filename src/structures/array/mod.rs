//! The global array: one index space over a collective allocation.

mod layout;
mod local;

use bytemuck::Pod;

pub use self::layout::Layout;
use self::layout::{Map, Stretch};
pub use self::local::LocalPart;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::{GlobalPtr, GlobalSlice, Symmetric};
use crate::core::sync::Collective;
use crate::core::{Atomic, AtomicOp, Atomics, Dimension, Group, Job, Local, Pattern, Piece, Scope, Serve, Update};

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
        let map = Map::new(length, layout, self.size());
        let key = [length as u64, map.as_ref().map_or(0, |map| map.block as u64)];
        self.voter(Collective::Array)?.vote(key, Serve::permitted())?;
        let map = map.map_err(|error| self.shared_error(error))?;
        Ok(GlobalArray { job: self, parts: self.alloc(map.share(0))?, map })
    }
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
        let own = self.job.local_address(self.part(self.job.rank())).ok().flatten();
        // SAFETY: it is a range of this rank's segment, which is mapped while the job lives.
        unsafe { LocalPart::new(own.expect("a rank has its own allocations mapped"), self.map, self.job.rank()) }
    }

    /// Reads one element.
    #[inline]
    #[track_caller]
    pub fn load(self, index: usize) -> Result<T> {
        self.require_range(index, 1)?;
        self.job.load(self.at(index))
    }

    /// Writes one element.
    #[inline]
    #[track_caller]
    pub fn store(self, index: usize, value: T) -> Result<()> {
        self.require_range(index, 1)?;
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

    /// Fills `values` with the elements at `indices`, in few messages to each owner.
    #[track_caller]
    pub fn gather(self, indices: &[usize], values: &mut [T]) -> Result<()> {
        self.job.scope(|scope| self.gather_in(scope, indices, values))
    }

    /// Starts a [`gather`](GlobalArray::gather), which is complete when the scope ends.
    #[track_caller]
    pub fn gather_in<'data>(self, scope: &Scope<'_, 'data>, indices: &[usize], values: &'data mut [T]) -> Result<()> {
        let (target, length) = (Local::Target(values.as_mut_ptr().cast()), values.len());
        self.pieces_by_owner(indices, length)?.into_iter().try_for_each(|(rank, pieces)| {
            // SAFETY: `values` is lent to the scope, and no two pieces name the same element of it.
            unsafe { scope.launch_pattern(self.parts.on(rank), target, length, Pattern::Vector(&pieces)) }
        })
    }

    /// Writes `values` to the elements at `indices`. Of two for one index, either may stay.
    #[track_caller]
    pub fn scatter(self, indices: &[usize], values: &[T]) -> Result<()> {
        self.job.wait_all(self.start_scatter(indices, values)?.events())
    }

    /// Starts a [`scatter`](GlobalArray::scatter). `values` has been copied by the time it returns.
    #[track_caller]
    pub fn start_scatter(self, indices: &[usize], values: &[T]) -> Result<Group> {
        let mut group = Group::new();
        for (rank, pieces) in self.pieces_by_owner(indices, values.len())? {
            group.add(self.job.start_put_pattern(self.parts.on(rank), values, Pattern::Vector(&pieces))?);
        }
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

    fn pieces_by_owner(self, indices: &[usize], values: usize) -> Result<Vec<(usize, Vec<Piece>)>> {
        if indices.len() != values {
            return Err(Error::new(
                ErrorCode::BadArgument,
                format!("{} indices came with {values} values", indices.len()),
            ));
        }
        indices.iter().try_for_each(|&index| self.require_range(index, 1))?;
        let places = indices.iter().map(|&index| self.map.place(index)).enumerate();
        Ok(self.by_owner(values, places.map(|(local, (rank, remote))| (rank, Piece { local, remote, count: 1 }))))
    }

    /// Starts after this rank, so that ranks do not all go to the same owner first, and their own share overlaps the rest.
    #[inline]
    fn by_owner<I>(self, count: usize, items: impl Iterator<Item = (usize, I)>) -> Vec<(usize, Vec<I>)> {
        let mut hands = self.map.by_owner(count, items);
        let later = hands.partition_point(|&(rank, _)| rank <= self.job.rank());
        hands.rotate_left(later);
        hands
    }

    #[inline]
    fn require_range(self, first: usize, count: usize) -> Result<()> {
        let fits = first.checked_add(count).is_some_and(|end| end <= self.len());
        if fits { Ok(()) } else { Err(out_of_range(first, count, self.len())) }
    }
}

impl<T: Atomic> GlobalArray<'_, T> {
    /// Applies `op` atomically to the element at each index, with its operand, in few messages to each owner.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let histogram = job.alloc_array::<u32>(10, farside::Layout::Block)?;
    /// histogram.update(job.atomics(), farside::AtomicOp::Add, &[(7, 1), (2, 1), (7, 1)])?;
    /// job.barrier()?;
    /// assert_eq!(histogram.load(7)? as usize, 2 * job.size());
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn update(self, atomics: Atomics<'_, T>, op: AtomicOp, updates: &[(usize, T)]) -> Result<()> {
        self.job.wait_all(self.start_update(atomics, op, updates)?.events())
    }

    /// Starts an [`update`](GlobalArray::update).
    #[track_caller]
    pub fn start_update(self, atomics: Atomics<'_, T>, op: AtomicOp, updates: &[(usize, T)]) -> Result<Group> {
        updates.iter().try_for_each(|&(index, _)| self.require_range(index, 1))?;
        atomics.require_for_batch(op)?;
        let placed = updates.iter().map(|&(index, operand)| {
            let (rank, index) = self.map.place(index);
            (rank, Update { index, operand: operand.to_word() })
        });
        let mut group = Group::new();
        for (rank, updates) in self.by_owner(updates.len(), placed) {
            // SAFETY: an element of the array lies within its owner's part.
            unsafe { atomics.start_batch(op, self.parts.on(rank), &updates, &mut group) }?;
        }
        Ok(group)
    }
}

#[cold]
fn out_of_range(first: usize, count: usize, length: usize) -> Error {
    let what =
        if count == 1 { format!("index {first} is") } else { format!("{count} elements from index {first} reach") };
    Error::new(ErrorCode::OutOfBounds, format!("{what} outside a global array of {length}"))
}
