//! An array whose owner may borrow its part as a slice, because nobody else can reach that except in a collective phase.
//!
//! Why the references are sound:
//!
//! 1. The parts lie in a [private](crate::base::segments::Span::is_private) segment. Every call that takes a global
//!    pointer refuses it there, be the pointer stale or forged. Only the calls of a [`GlobalArray`] over these parts get
//!    [access](crate::base::segments::PrivateAccess), for their own duration, and they stay within the parts.
//!    Votes have shown that the segment is private on every rank, and that the parts are the same bytes on all.
//! 2. Such an array exists only inside `share`, which holds `&mut self`, so on that rank no slice is alive.
//! 3. `share` gives it out after a vote that every rank has entered `share` on this allocation, so no slice is alive
//!    anywhere.
//! 4. A rank may borrow again only after a second vote, at which each rank arrives once its array is gone and all its
//!    operations are complete. The votes also order memory.
//! 5. A rank that leaves `share` in any other way cannot know that the others have, so it never borrows or shares again.
//!    That keeps the two votes in step. The memory is reused only after a vote that every rank has given up its array.

use bytemuck::Pod;

use super::GlobalArray;
use super::layout::{Layout, Map};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::Symmetric;
use crate::core::Job;
use crate::core::sync::Collective;

/// An array whose parts are ordinary slices to their owners, for ndarray, faer or rayon. Other ranks reach it only
/// inside [`share`](OwnedArray::share). It takes shared memory of its own, beside the first segment.
///
/// ```
/// let job = farside::init()?;
/// let mut squares = farside::OwnedArray::<usize>::new(&job, 100, farside::Layout::Block)?;
/// let indices = squares.indices();
/// squares.local_mut()?.iter_mut().zip(indices).for_each(|(square, index)| *square = index * index);
/// assert_eq!(squares.share(|all| all.load(99))?, 9801);
/// squares.free()?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
///
/// What `share` gives cannot leave it:
///
/// ```compile_fail
/// # let job = farside::init()?;
/// # let mut numbers = farside::OwnedArray::<u8>::new(&job, 100, farside::Layout::Block)?;
/// let escaped = numbers.share(|all| Ok(all.local()))?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Debug)]
pub struct OwnedArray<'job, T> {
    job: &'job Job,
    parts: Symmetric<T>,
    map: Map,
    own: *mut [T],
    /// A `share` has begun and not ended on all ranks.
    is_shared: bool,
}

// SAFETY: it owns its part as a `Box<[T]>` would.
unsafe impl<T: Send> Send for OwnedArray<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for OwnedArray<'_, T> {}

impl<'job, T: Pod> OwnedArray<'job, T> {
    /// Collective: allocates an array of `length` zeroes.
    #[track_caller]
    pub fn new(job: &'job Job, length: usize, layout: Layout) -> Result<Self> {
        let map = super::agree_on_map(job, length, layout)?;
        let (parts, first) = job.alloc_private::<T>(map.share(0))?;
        Ok(OwnedArray {
            job,
            parts,
            map,
            own: std::ptr::slice_from_raw_parts_mut(first, map.share(job.rank())),
            is_shared: false,
        })
    }

    /// The number of elements on all ranks together.
    pub fn len(&self) -> usize {
        self.map.length
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The indices of this rank's elements, in their order.
    pub fn indices(&self) -> impl ExactSizeIterator<Item = usize> + Clone + use<T> {
        let (map, rank) = (self.map, self.job.rank());
        (0..self.own.len()).map(move |position| map.index(rank, position))
    }

    /// This rank's elements. It fails only if a [`share`](OwnedArray::share) has failed.
    #[inline]
    pub fn local(&self) -> Result<&[T]> {
        // SAFETY: the part is aligned and mapped while the job lives, and by the argument above nobody else touches it.
        self.require_unshared().map(|()| unsafe { &*self.own })
    }

    /// The same, to change them.
    #[inline]
    pub fn local_mut(&mut self) -> Result<&mut [T]> {
        // SAFETY: as in `local`.
        self.require_unshared().map(|()| unsafe { &mut *self.own })
    }

    /// Collective: runs `work` on the whole array, between two barriers. All operations are complete when it returns.
    /// Pointers into the array, as from [`at`](GlobalArray::at), cannot be used with the job's own calls.
    ///
    /// If a barrier fails or `work` panics, other ranks may still be using this rank's part, so the array can only be freed.
    #[track_caller]
    pub fn share<R>(&mut self, work: impl FnOnce(GlobalArray<'_, T>) -> Result<R>) -> Result<R> {
        self.require_unshared()?;
        // A call that is refused before its vote gives no rank access, and leaves the array as it was.
        drop(self.job.voter(Collective::Share)?);
        self.is_shared = true;
        self.job.vote_on_private(Collective::Share, self.parts)?;
        let value = work(GlobalArray { job: self.job, parts: self.parts, map: self.map });
        let ended = self.job.vote_on_private(Collective::Share, self.parts);
        self.is_shared = ended.is_err();
        value.and_then(|value| ended.map(|()| value))
    }

    /// Collective: frees the array. One that is only dropped keeps its memory until the job ends.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.job.free_private(self.parts)
    }

    #[inline]
    fn require_unshared(&self) -> Result<()> {
        if !self.is_shared {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::CollectiveInProgress,
            "a `share` of this array failed, so other ranks may still be using it",
        ))
    }
}
