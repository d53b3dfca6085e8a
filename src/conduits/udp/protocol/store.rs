//! The bytes of a flow's datagrams, from when they are packed until they are acknowledged.
//!
//! Consecutive datagrams lie side by side, since the kernel copies a train faster from one range than from many.

use std::collections::VecDeque;

use super::pool::Pool;
use super::wire::HEADER;

/// The kernel copies faster from the start of a cache line.
pub const LINE: usize = 64;

/// The bytes before the first whole line of a buffer, which stay unused.
#[inline]
pub fn lead(buffer: &[u8]) -> usize {
    buffer.as_ptr().addr().wrapping_neg() % LINE
}

/// Where one datagram lies.
#[derive(Clone, Copy)]
pub struct Extent {
    chunk: u32,
    start: u32,
    length: u32,
}

impl Extent {
    pub fn len(self) -> usize {
        self.length as usize
    }
}

/// Datagrams are added at the back, where the last one may grow, and removed at the front.
#[derive(Default)]
pub struct Store {
    chunks: VecDeque<Vec<u8>>,
    /// The number of the first chunk.
    first: u32,
}

impl Store {
    /// Starts a datagram with room for `size` bytes and for its header, in a new chunk of `capacity` if need be.
    #[inline]
    pub fn start(&mut self, size: usize, capacity: impl FnOnce() -> usize, pool: &mut Pool) -> Extent {
        if self.chunks.back().is_none_or(|chunk| chunk.capacity() - chunk.len() < size) {
            let mut chunk = pool.take(capacity() + LINE);
            chunk.resize(lead(&chunk), 0);
            self.chunks.push_back(chunk);
        }
        let (chunk, tail) = (self.first.wrapping_add(self.chunks.len() as u32 - 1), self.tail());
        let start = tail.len() as u32;
        tail.extend_from_slice(&[0; HEADER]);
        Extent { chunk, start, length: 0 }
    }

    /// An extent for a datagram of `length` bytes that are not here. It keeps its place in the order of the chunks.
    #[inline]
    pub fn placeholder(&self, length: usize) -> Extent {
        let chunk = self.first.wrapping_add(self.chunks.len().saturating_sub(1) as u32);
        Extent { chunk, start: 0, length: length as u32 }
    }

    /// Ends the `last` datagram with some `padding`.
    #[inline]
    pub fn finish(&mut self, last: Extent, padding: usize) -> Extent {
        let tail = self.tail();
        if padding > 0 {
            tail.resize(tail.len() + padding, 0);
        }
        Extent { length: tail.len() as u32 - last.start, ..last }
    }

    /// The chunk that ends with the last datagram. It must not be grown beyond its capacity.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        self.chunks.back_mut().expect("a datagram has been started")
    }

    /// The `last` datagram with all that has been added to it, and the room that its chunk has left.
    #[inline]
    pub fn measure(&self, last: Extent) -> (Extent, usize) {
        let (length, capacity) = self.chunks.back().map_or((0, 0), |chunk| (chunk.len(), chunk.capacity()));
        (Extent { length: length as u32 - last.start, ..last }, capacity - length)
    }

    #[inline]
    pub fn get(&self, extent: Extent) -> &[u8] {
        &self.chunks[extent.chunk.wrapping_sub(self.first) as usize][extent.start as usize..][..extent.len()]
    }

    /// It borrows no other part of the chunk, since another thread may be sending that.
    #[inline]
    pub fn header_mut(&mut self, extent: Extent) -> &mut [u8] {
        let (chunk, start) = (&mut self.chunks[extent.chunk.wrapping_sub(self.first) as usize], extent.start as usize);
        assert!(start + HEADER <= chunk.len());
        // SAFETY: the range has been checked.
        unsafe { std::slice::from_raw_parts_mut(chunk.as_mut_ptr().add(start), HEADER) }
    }

    /// The datagrams from `first` to `last`, as one range for each chunk.
    pub fn runs(&self, first: Extent, last: Extent) -> impl Iterator<Item = &[u8]> {
        let [from, to] = [first, last].map(|extent| extent.chunk.wrapping_sub(self.first) as usize);
        (from..=to).map(move |index| {
            let chunk = &self.chunks[index];
            let end = if index == to { last.start as usize + last.len() } else { chunk.len() };
            &chunk[if index == from { first.start as usize } else { lead(chunk) }..end]
        })
    }

    /// Frees the chunks before that of the `oldest` datagram still needed.
    #[inline]
    pub fn free_before(&mut self, oldest: Option<Extent>, pool: &mut Pool) {
        while oldest.is_none_or(|oldest| oldest.chunk != self.first)
            && let Some(chunk) = self.chunks.pop_front()
        {
            self.first = self.first.wrapping_add(1);
            pool.give(chunk);
        }
    }
}
