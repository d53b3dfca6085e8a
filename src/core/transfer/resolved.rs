//! A global slice that has been looked up once, for many small accesses.

use bytemuck::Pod;

use super::Rma;
use crate::base::copy;
use crate::base::error::Result;
use crate::base::pointer::GlobalSlice;
use crate::base::segments::is_lone;

/// A global slice whose rank and segment have been checked. See [`Job::resolve`](crate::Job::resolve).
///
/// Its calls are one-sided, and do just what the job's calls of the same names do.
pub struct Resolved<'job, T> {
    /// The local address of the first `mapped` elements: all of them, or none.
    base: *mut T,
    mapped: usize,
    slice: GlobalSlice<T>,
    rma: &'job Rma,
}

// SAFETY: the memory at `base` is touched only through `base::copy`, which any thread may do.
unsafe impl<T> Send for Resolved<'_, T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Resolved<'_, T> {}

impl<'job, T: Pod> Resolved<'job, T> {
    pub(in crate::core) fn new(rma: &'job Rma, slice: GlobalSlice<T>) -> Result<Self> {
        let routes = &rma.engine.routes;
        // Exposed memory may be withdrawn while the result lives.
        let is_lasting = !routes.counting && !is_lone(slice.start.address().segment);
        let base = routes.segments.resolve(slice, slice.len())?.filter(|_| is_lasting);
        let (base, mapped) = base.map_or((std::ptr::dangling_mut(), 0), |base| (base.cast(), slice.len()));
        Ok(Resolved { base, mapped, slice, rma })
    }

    /// Puts one value at `index`.
    #[inline(always)]
    #[track_caller]
    pub fn store(&self, index: usize, value: T) -> Result<()> {
        if index >= self.mapped {
            return self.store_slowly(index, value);
        }
        // SAFETY: the element is mapped while the job lives.
        unsafe { copy::write(self.base.add(index).cast(), bytemuck::bytes_of(&value)) };
        Ok(())
    }

    /// Gets the value at `index`.
    #[inline(always)]
    #[track_caller]
    pub fn load(&self, index: usize) -> Result<T> {
        if index >= self.mapped {
            return self.load_slowly(index);
        }
        let mut value = T::zeroed();
        // SAFETY: as in `store`.
        unsafe { copy::read(bytemuck::bytes_of_mut(&mut value), self.base.add(index).cast()) };
        Ok(value)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn store_slowly(&self, index: usize, value: T) -> Result<()> {
        self.rma.store(self.slice.at(index), value)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn load_slowly(&self, index: usize) -> Result<T> {
        self.rma.load(self.slice.at(index))
    }
}

impl<T> Clone for Resolved<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Resolved<'_, T> {}

impl<T> std::fmt::Debug for Resolved<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Resolved").field(&self.slice).finish()
    }
}
