//! Datagrams whose data stays where it is, in a lent source or a segment, and is read again if they are lost.
//!
//! Each transmission copies it into the batch, which is in the cache. A copy in the store would not be, by the time
//! that the kernel reads it.

use super::super::pool::Pool;
use super::super::wire::{self, HEADER};
use super::{Body, Outbound};
use crate::base::copy::copy;
use crate::conduits::software::part;

/// Data, and the frame that it goes in.
#[derive(Clone, Copy)]
pub struct Lent {
    pub source: *const u8,
    pub length: u32,
    /// The segment of a put. Data for a get has none.
    pub segment: Option<u32>,
    /// Where it lies, or goes, in the segment.
    pub offset: u64,
}

// SAFETY: the memory is lent to whichever thread holds the endpoint.
unsafe impl Send for Lent {}

impl Lent {
    /// Adds the frame to `bytes`, which has room for it.
    ///
    /// # Safety
    /// The data is still lent.
    #[inline(always)]
    pub unsafe fn write(&self, bytes: &mut Vec<u8>) {
        let length = self.length as usize;
        match self.segment {
            Some(segment) => bytes.extend_from_slice(&wire::put_head(segment, self.offset, length)),
            None => bytes.extend_from_slice(&wire::data_head(length)),
        }
        // SAFETY: the caller's promise.
        unsafe { append(bytes, self.source, length) };
    }
}

impl Outbound {
    /// Queues the first part of `data` as at most `datagrams` datagrams of its own, and returns its length.
    ///
    /// # Safety
    /// That part is readable until its datagrams are acknowledged, or `transmit` is no longer called.
    pub unsafe fn lend(&mut self, mut data: Lent, datagrams: usize, pool: &mut Pool) -> usize {
        let head = HEADER + if data.segment.is_some() { wire::PUT_HEAD } else { wire::DATA_HEAD };
        let (size, whole) = (self.size(), data.length);
        self.finish_last(0);
        let (mut length, mut total, full) = (0, 0, self.store.placeholder(size));
        for _ in 0..datagrams {
            let part = part(data.offset, data.length as usize, size - head) as u32;
            length = if part < data.length { size } else { head + part as usize };
            let extent = if length == size { full } else { self.store.placeholder(length) };
            self.add(extent, Body::Lent(Lent { length: part, ..data }));
            (data.source, data.offset) = (data.source.wrapping_add(part as usize), data.offset + u64::from(part));
            (data.length, total) = (data.length - part, total + length);
            if data.length == 0 {
                break;
            }
        }
        self.backlog += total - length;
        pool.charge(total);
        (whole - data.length) as usize
    }
}

/// Adds `length` bytes that may lie in a segment to `bytes`.
///
/// # Safety
/// `source` is readable for `length` bytes.
#[inline]
pub unsafe fn append(bytes: &mut Vec<u8>, source: *const u8, length: usize) {
    let room = &mut bytes.spare_capacity_mut()[..length];
    // SAFETY: `room` has `length` bytes, which the copy initializes.
    unsafe {
        copy(room.as_mut_ptr().cast(), source, length);
        bytes.set_len(bytes.len() + length);
    }
}
