//! Applies an operator to runs of bytes, whether its type is known at compile time or not.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::ops::Operator;
use super::protocol::Combine;
use crate::am::in_operator;
use crate::core::sync::{Scratch, Sink, Source};

/// An operator with the size of its elements, for [`Team::start_reduce_raw`](crate::Team::start_reduce_raw).
pub struct Reduction(pub(super) Box<dyn Combine + Send>);

impl Reduction {
    /// `operator` on elements of type `T`, at any alignment. For a built-in operator it allocates nothing.
    pub fn new<T: Pod>(operator: impl Operator<T> + Send + 'static) -> Reduction {
        Reduction(Box::new(Typed::new(operator)))
    }

    /// An operator on elements of `size` bytes. `operator(left, right, count)` combines each of `count` elements at
    /// `left` with the one at `right`, and stores the result at `right`. The two never overlap. Each lies a whole
    /// number of elements into the caller's buffers, or into memory that is aligned to 16 bytes.
    ///
    /// # Safety
    /// `operator` touches only those elements, and writes only at `right`.
    pub unsafe fn from_raw(
        size: usize,
        operator: impl Fn(*const u8, *mut u8, usize) + Send + Sync + 'static,
    ) -> Reduction {
        Reduction(Box::new(Raw { size, operator }))
    }
}

impl std::fmt::Debug for Reduction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Reduction {{ elements of {} bytes }}", self.0.unit())
    }
}

pub(super) struct Typed<T, O>(pub O, PhantomData<fn(T)>);

impl<T: Pod, O: Operator<T>> Typed<T, O> {
    #[inline(always)]
    pub fn new(operator: O) -> Self {
        Typed(operator, PhantomData)
    }

    #[inline(always)]
    fn run(&self, work: impl FnOnce()) {
        if O::CODE == [0; 2] { in_operator(work) } else { work() }
    }

    /// Turns the scan of the ranks below `rank` into one that starts from `initial`.
    pub fn start_from(&self, initial: T, rank: usize, values: &mut [T]) {
        let start = |value: &mut T| *value = if rank == 0 { initial } else { self.0.apply(initial, *value) };
        self.run(|| values.iter_mut().for_each(start));
    }

    /// # Safety
    /// All three hold `count` elements.
    #[inline(always)]
    unsafe fn each(&self, out: *mut T, left: *const T, right: *const T, count: usize) {
        for index in 0..count {
            // SAFETY: the caller's promise.
            unsafe {
                let result = self.0.apply(left.add(index).read_unaligned(), right.add(index).read_unaligned());
                out.add(index).write_unaligned(result);
            }
        }
    }

    /// # Safety
    /// As for `each`.
    #[inline(never)]
    unsafe fn many(&self, out: *mut T, left: *const T, right: *const T, count: usize) {
        // SAFETY: the caller's promise. A loop is vectorised only if the compiler sees which pointers are equal.
        unsafe {
            match out.cast_const() {
                same if same == left => self.each(out, out, right, count),
                same if same == right => self.each(out, left, out, count),
                _ => self.each(out, left, right, count),
            }
        }
    }
}

impl<T: Pod, O: Operator<T>> Combine for Typed<T, O> {
    #[inline(always)]
    fn unit(&self) -> usize {
        size_of::<T>()
    }

    #[inline(always)]
    fn code(&self) -> [u8; 2] {
        O::CODE
    }

    #[inline(always)]
    fn combine(&self, out: Sink<'_>, left: Source<'_>, right: Source<'_>) {
        assert!(out.len() == left.len() && out.len() == right.len());
        let count = out.len().checked_div(size_of::<T>()).unwrap_or(0);
        let (out, left, right) = (out.as_mut_ptr().cast(), left.as_ptr().cast(), right.as_ptr().cast());
        // SAFETY: all three hold `count` elements.
        self.run(|| unsafe {
            if count == 1 { self.each(out, left, right, 1) } else { self.many(out, left, right, count) }
        });
    }
}

struct Raw<F> {
    size: usize,
    operator: F,
}

impl<F: Fn(*const u8, *mut u8, usize) + Sync> Combine for Raw<F> {
    fn unit(&self) -> usize {
        self.size
    }

    fn code(&self) -> [u8; 2] {
        [0; 2]
    }

    fn combine(&self, out: Sink<'_>, left: Source<'_>, right: Source<'_>) {
        assert!(out.len() == left.len() && out.len() == right.len());
        if out.is_empty() {
            return;
        }
        let aside = (out.as_ptr() == left.as_ptr()).then(|| Scratch::copy_of(left));
        let left = aside.as_ref().map_or(left, |aside| *aside.sink());
        out.write(0, right);
        in_operator(|| (self.operator)(left.as_ptr(), out.as_mut_ptr(), out.len() / self.size));
    }
}
