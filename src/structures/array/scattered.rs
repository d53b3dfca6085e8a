//! A global array's operations on many scattered elements at once.
//!
//! Where every part is mapped, the elements are visited in the order given. Otherwise they are sorted by owner first.

use bytemuck::Pod;

use super::GlobalArray;
use crate::base::copy;
use crate::base::error::{Error, ErrorCode, Result};
use crate::core::{Atomic, AtomicOp, Atomics, Group, Local, Mechanism, Pattern, Piece, Scope, Update};

/// The updates that are placed at a time, so that they stay in the cache until they are applied.
const CHUNK: usize = 1024;
/// The elements that a gather asks for before it reads any.
const GROUP: usize = 128;

impl<T: Pod> GlobalArray<'_, T> {
    /// Fills `values` with the elements at `indices`, in few messages to each owner.
    #[track_caller]
    pub fn gather(self, indices: &[usize], values: &mut [T]) -> Result<()> {
        self.job.scope(|scope| self.gather_in(scope, indices, values))
    }

    /// Starts a [`gather`](GlobalArray::gather), which is complete when the scope ends.
    #[track_caller]
    pub fn gather_in<'data>(self, scope: &Scope<'_, 'data>, indices: &[usize], values: &'data mut [T]) -> Result<()> {
        self.require_indices(indices.iter().copied(), values.len())?;
        let _access = self.access();
        if let Some(parts) = self.mapped_parts(indices.len()) {
            // The cache misses of a whole group overlap.
            let mut sources = [std::ptr::null_mut(); GROUP];
            for (values, indices) in values.chunks_mut(GROUP).zip(indices.chunks(GROUP)) {
                for (source, &index) in sources.iter_mut().zip(indices) {
                    let (rank, local) = self.map.place(index);
                    *source = parts[rank].wrapping_add(local);
                    copy::prefetch(*source);
                }
                for (value, source) in values.iter_mut().zip(&sources) {
                    // SAFETY: an element of the array lies within its owner's part.
                    unsafe { copy::read(bytemuck::bytes_of_mut(value), source.cast()) };
                }
            }
            return Ok(());
        }
        let (target, length) = (Local::Target(values.as_mut_ptr().cast()), values.len());
        self.pieces_by_owner(indices).into_iter().try_for_each(|(rank, pieces)| {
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
        self.require_indices(indices.iter().copied(), values.len())?;
        let (_access, mut group) = (self.access(), Group::new());
        if let Some(parts) = self.mapped_parts(indices.len()) {
            for (value, &index) in values.iter().zip(indices) {
                let (rank, local) = self.map.place(index);
                // SAFETY: an element of the array lies within its owner's part.
                unsafe { copy::write(parts[rank].add(local).cast(), bytemuck::bytes_of(value)) };
            }
            return Ok(group);
        }
        for (rank, pieces) in self.pieces_by_owner(indices) {
            group.add(self.job.start_put_pattern(self.parts.on(rank), values, Pattern::Vector(&pieces))?);
        }
        Ok(group)
    }

    /// The address of each rank's part, if all are mapped and `count` accesses pay for looking them up.
    fn mapped_parts(self, count: usize) -> Option<Vec<*mut T>> {
        let address = |rank: usize| Some(self.job.local_address(self.parts.on(rank)).ok()??.cast());
        let is_worthwhile = self.map.ranks <= count && !self.job.watch().is_counting();
        is_worthwhile.then(|| (0..self.map.ranks).map(address).collect())?
    }

    #[inline]
    fn require_indices(self, indices: impl ExactSizeIterator<Item = usize> + Clone, values: usize) -> Result<()> {
        if indices.len() != values {
            return Err(Error::new(
                ErrorCode::BadArgument,
                format!("{} indices came with {values} values", indices.len()),
            ));
        }
        indices.into_iter().try_for_each(|index| self.require_range(index, 1))
    }

    fn pieces_by_owner(self, indices: &[usize]) -> Vec<(usize, Vec<Piece>)> {
        let places = indices.iter().map(|&index| self.map.place(index)).enumerate();
        self.by_owner(indices.len(), places.map(|(local, (rank, remote))| (rank, Piece { local, remote, count: 1 })))
    }

    /// Starts after this rank, so that ranks do not all go to the same owner first, and their own share overlaps the rest.
    #[inline]
    fn by_owner<I>(self, count: usize, items: impl Iterator<Item = (usize, I)>) -> Vec<(usize, Vec<I>)> {
        let mut hands = self.map.by_owner(count, items);
        let later = hands.partition_point(|&(rank, _)| rank <= self.job.rank());
        hands.rotate_left(later);
        hands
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
        self.require_indices(updates.iter().map(|update| update.0), updates.len())?;
        atomics.require_for_batch(op)?;
        let (_access, mut group) = (self.access(), Group::new());
        if let Some(parts) = self.mapped_parts(updates.len()).filter(|_| atomics.mechanism() == Mechanism::Cpu) {
            // The parts lie in one mapping, in the order of their ranks and a whole number of pages apart.
            let skips: Vec<usize> = parts.iter().map(|part| (part.addr() - parts[0].addr()) / size_of::<T>()).collect();
            let mut placed = Vec::with_capacity(CHUNK.min(updates.len()));
            for chunk in updates.chunks(CHUNK) {
                placed.clear();
                placed.extend(
                    chunk
                        .iter()
                        .map(|&update| self.place(update))
                        .map(|(rank, update)| Update { index: skips[rank] + update.index, ..update }),
                );
                // SAFETY: each index is that of an element within its owner's part, which is aligned.
                unsafe { atomics.apply_mapped(op, parts[0], &placed) };
            }
            return Ok(group);
        }
        for (rank, updates) in self.by_owner(updates.len(), updates.iter().map(|&update| self.place(update))) {
            // SAFETY: an element of the array lies within its owner's part.
            unsafe { atomics.start_batch(op, self.parts.on(rank), &updates, &mut group) }?;
        }
        Ok(group)
    }

    /// Like [`update`](GlobalArray::update) with any operation but `Store`, and gives each element's value before its
    /// update. Updates of one element take effect in any order.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let cursors = job.alloc_array::<u64>(10, farside::Layout::Cyclic)?;
    /// let tickets = cursors.fetch_update(job.atomics(), farside::AtomicOp::Add, &[(7, 1), (7, 1)])?;
    /// assert_ne!(tickets[0], tickets[1]);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn fetch_update(self, atomics: Atomics<'_, T>, op: AtomicOp, updates: &[(usize, T)]) -> Result<Vec<T>> {
        self.require_indices(updates.iter().map(|update| update.0), updates.len())?;
        let placed = updates.iter().map(|&update| self.place(update)).enumerate();
        let hands = self.by_owner(updates.len(), placed.map(|(position, (rank, update))| (rank, (position, update))));
        let batches = hands.iter().map(|(rank, hand)| (self.parts.on(*rank), hand.iter().map(|item| item.1).collect()));
        let _access = self.access();
        // SAFETY: an element of the array lies within its owner's part.
        let fetched = unsafe { atomics.fetch_batches(op, &batches.collect::<Vec<_>>()) }?;
        let mut olds = vec![T::zeroed(); updates.len()];
        hands.iter().flat_map(|(_, hand)| hand).zip(fetched).for_each(|(&(position, _), old)| olds[position] = old);
        Ok(olds)
    }

    #[inline(always)]
    fn place(self, (index, operand): (usize, T)) -> (usize, Update) {
        let (rank, index) = self.map.place(index);
        (rank, Update { index, operand: operand.to_word() })
    }
}
