//! The buffers of a collective. Its input and output may be the same memory, so these are pointers and not references.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::base::copy::move_bytes;

/// Bytes to read.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    start: *const u8,
    length: usize,
    lifetime: PhantomData<&'a [u8]>,
}

/// Bytes to read and write.
#[derive(Clone, Copy)]
pub(crate) struct Sink<'a>(Source<'a>);

// SAFETY: all copies of a source or sink belong to one collective, which one thread at a time advances.
unsafe impl Send for Source<'_> {}
// SAFETY: as above.
unsafe impl Sync for Source<'_> {}

impl<'a> Source<'a> {
    pub const EMPTY: Source<'a> = Source { start: NonNull::dangling().as_ptr(), length: 0, lifetime: PhantomData };

    #[inline(always)]
    pub fn new<T: Pod>(values: &'a [T]) -> Source<'a> {
        Source { start: values.as_ptr().cast(), length: size_of_val(values), lifetime: PhantomData }
    }

    /// # Safety
    /// For `'a`, the bytes are readable, and nothing but the collective writes them.
    #[inline(always)]
    pub unsafe fn from_raw(start: *const u8, length: usize) -> Source<'a> {
        if length == 0 { Source::EMPTY } else { Source { start, length, lifetime: PhantomData } }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Source<'a> {
        assert!(range.start <= range.end && range.end <= self.length);
        Source { start: self.start.wrapping_add(range.start), length: range.end - range.start, ..self }
    }

    /// The value that these bytes start with.
    #[inline(always)]
    pub fn read<T: Pod>(self) -> T {
        // SAFETY: `slice` checks the length, and any bytes are a `T`.
        unsafe { self.slice(0..size_of::<T>()).start.cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// Nothing writes the bytes while the reference lives.
    pub unsafe fn as_slice(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl<'a> Sink<'a> {
    pub const EMPTY: Sink<'a> = Sink(Source::EMPTY);

    #[inline(always)]
    pub fn new<T: Pod>(values: &'a mut [T]) -> Sink<'a> {
        Sink(Source { length: size_of_val(values), start: values.as_mut_ptr().cast(), lifetime: PhantomData })
    }

    /// # Safety
    /// For `'a`, the bytes are writable, and nothing but the collective touches them.
    #[inline(always)]
    pub unsafe fn from_raw(start: *mut u8, length: usize) -> Sink<'a> {
        // SAFETY: the caller's promise.
        Sink(unsafe { Source::from_raw(start, length) })
    }

    #[inline(always)]
    pub fn as_mut_ptr(self) -> *mut u8 {
        self.0.start.cast_mut()
    }

    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Sink<'a> {
        Sink(self.0.slice(range))
    }

    /// Copies all of `from` to `offset`. They may overlap.
    #[inline(always)]
    pub fn write(self, offset: usize, from: Source<'_>) {
        let to = self.slice(offset..offset + from.length).as_mut_ptr();
        // SAFETY: `slice` has checked the range.
        unsafe {
            match from.length {
                0 => {}
                8 => to.cast::<u64>().write_unaligned(from.read()),
                _ if to.cast_const() == from.start => {}
                length => move_bytes(to, from.start, length),
            }
        }
    }
}

impl<'a> Deref for Sink<'a> {
    type Target = Source<'a>;

    #[inline(always)]
    fn deref(&self) -> &Source<'a> {
        &self.0
    }
}

#[repr(align(16))]
struct Aligned(#[allow(dead_code, reason = "it gives the size")] [u8; 16]);

/// Memory of the library's own, aligned as `malloc` aligns. Its users write each byte before they read it.
pub(crate) struct Scratch {
    memory: NonNull<[MaybeUninit<Aligned>]>,
    length: usize,
}

// SAFETY: it owns its memory, and is shared only as a sink is.
unsafe impl Send for Scratch {}
// SAFETY: as above.
unsafe impl Sync for Scratch {}

impl Scratch {
    pub fn new(length: usize) -> Scratch {
        Scratch { memory: Box::leak(Box::new_uninit_slice(length.div_ceil(size_of::<Aligned>()))).into(), length }
    }

    pub fn copy_of(bytes: Source<'_>) -> Scratch {
        let scratch = Scratch::new(bytes.len());
        scratch.sink().write(0, bytes);
        scratch
    }

    pub fn sink(&self) -> Sink<'_> {
        // SAFETY: the allocation holds `length` bytes, and no reference to it exists.
        unsafe { Sink::from_raw(self.memory.as_ptr().cast(), self.length) }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: the pointer came from this kind of box.
        drop(unsafe { Box::from_raw(self.memory.as_ptr()) });
    }
}
