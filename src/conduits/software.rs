//! Put and get in software: what udp and core's relay both do with the pieces of a transfer.
//!
//! The target answers gets in order, a part at a time, so nothing but that order ties data to its get.

use crate::base::address_space::ADDRESS_SPACE;
use crate::base::copy;
use crate::base::refusal::Refusal;
use crate::base::segments::SegmentTable;

/// This rank's segments.
///
/// # Safety
/// An address from `locate` can be read and written through `base::copy`, for `length` bytes. Whoever uses a lone
/// segment's address keeps that segment from being withdrawn meanwhile.
pub(crate) unsafe trait Memory {
    fn locate(&self, segment: u32, offset: u64, length: usize) -> Option<*mut u8>;

    /// What to tell a rank whose operation on `segment` cannot be applied.
    #[cold]
    fn refusal(&self, segment: u32) -> Refusal {
        Refusal::new(segment, self.locate(segment, 0, 0).is_some())
    }

    /// Applies one part of a peer's put.
    #[inline]
    fn write(&self, segment: u32, offset: u64, bytes: &[u8]) -> Result<(), Refusal> {
        let target = self.locate(segment, offset, bytes.len()).ok_or_else(|| self.refusal(segment))?;
        // SAFETY: `locate` vouches for the range.
        unsafe { copy::copy(target, bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

// SAFETY: `own` checks the bounds, and the table keeps attached segments mapped.
unsafe impl Memory for std::sync::Arc<SegmentTable> {
    #[inline]
    fn locate(&self, segment: u32, offset: u64, length: usize) -> Option<*mut u8> {
        self.own(segment, offset, length)
    }

    #[cold]
    fn refusal(&self, segment: u32) -> Refusal {
        let fault = self.address_space.fault().filter(|_| segment == ADDRESS_SPACE);
        fault.map_or_else(|| Refusal::new(segment, self.locate(segment, 0, 0).is_some()), Refusal::of_fault)
    }
}

/// How much of the `remaining` bytes at `offset` goes into `room`: all, or up to a word boundary so that none is torn.
#[inline]
pub(crate) fn part(offset: u64, remaining: usize, room: usize) -> usize {
    if remaining <= room { remaining } else { room - (offset as usize + room) % 8 }
}

/// At the target: what remains to be sent of a peer's get.
#[derive(Clone, Copy)]
pub(crate) struct Unsent {
    pub segment: u32,
    pub offset: u64,
    pub remaining: usize,
}

impl Unsent {
    /// Where it starts. It is looked up for each part, since a lone segment may be withdrawn in between.
    #[inline]
    pub fn locate(&self, memory: &impl Memory) -> Result<*const u8, Refusal> {
        let start = memory.locate(self.segment, self.offset, self.remaining);
        start.map(<*mut u8>::cast_const).ok_or_else(|| memory.refusal(self.segment))
    }

    /// Moves past a part that has been sent, and says whether that was the last.
    #[inline]
    pub fn advance(&mut self, part: usize) -> bool {
        (self.offset, self.remaining) = (self.offset + part as u64, self.remaining - part);
        self.remaining == 0
    }
}

/// At the origin: where the rest of a get's data goes.
#[derive(Clone, Copy)]
pub(crate) struct Unfilled {
    pub target: *mut u8,
    pub remaining: usize,
}

// SAFETY: whoever starts a get lends its target until it completes, to whichever thread polls.
unsafe impl Send for Unfilled {}

impl Unfilled {
    /// Copies as many of the first `bytes` as it still lacks, and gives their number.
    ///
    /// # Safety
    /// The get is outstanding, so its target is still lent.
    #[inline]
    pub unsafe fn fill(&mut self, bytes: &[u8]) -> usize {
        let length = self.remaining.min(bytes.len());
        // SAFETY: the caller's promise.
        unsafe { copy::copy(self.target, bytes.as_ptr(), length) };
        (self.target, self.remaining) = (self.target.wrapping_add(length), self.remaining - length);
        length
    }
}
