//! Allocating and freeing memory in segment 0, collectively or alone.

use bytemuck::Pod;
use bytesize::ByteSize;

use super::barrier::{Ballot, Call};
use super::heap::{Block, Side};
use super::job::Job;
use super::progress::Serve;
use super::runtime::Runtime;
use crate::base::address::Address;
use crate::base::copy;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::{GlobalSlice, Symmetric};

/// Allocation. New memory is zero, unless the program has written outside its allocations, and starts on a cache line.
///
/// A pointer into freed memory still names those bytes: using it is a mistake, but not an unsafe one.
impl Job {
    /// Collective: allocates `count` elements at the same offset on every rank. It succeeds or fails on all, and
    /// once it returns, any rank's part may be used.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let counters = job.alloc::<u64>(16)?;
    /// assert_eq!(job.load(counters.on(0).at(15))?, 0);
    /// job.free(counters)?;
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn alloc<T: Pod>(&self, count: usize) -> Result<Symmetric<T>> {
        let (runtime, size, align) = (&*self.runtime, bytes::<T>(count), align_of::<T>() as u64);
        let mut turn = runtime.take_turn(Call::Alloc)?;
        let offset = runtime.allocate(Side::Collective, size, align);
        let ballot = Ballot { refuses: offset.is_none(), ..Ballot::new(Call::Alloc, [size, align]) };
        let error = match (turn.vote(ballot, Serve::permitted()), offset) {
            (Ok(None), Some(offset)) => {
                return Ok(Symmetric(GlobalSlice::new(Address { rank: 0, segment: 0, offset }, count)));
            }
            (Ok(refuser), _) => runtime.shared(runtime.no_room(refuser.unwrap_or(runtime.rank), size)),
            (Err(error), _) => error,
        };
        offset.map(|offset| runtime.heap.lock().free(Side::Collective, offset));
        Err(error)
    }

    /// Collective: frees an allocation, once every rank's puts and gets are complete.
    #[track_caller]
    pub fn free<T>(&self, allocation: Symmetric<T>) -> Result<()> {
        let (runtime, address) = (&*self.runtime, allocation.0.start.address());
        let mut turn = runtime.take_turn(Call::Free)?;
        runtime.flush()?;
        let refuses = address.segment != 0 || !runtime.heap.lock().is_live(Side::Collective, address.offset);
        if turn.vote(Ballot { refuses, ..Ballot::new(Call::Free, [address.offset, 0]) }, Serve::permitted())?.is_some()
        {
            return Err(runtime.shared(not_live("collective", address)));
        }
        runtime.heap.lock().free(Side::Collective, address.offset);
        Ok(())
    }

    /// One-sided: allocates `count` elements in this rank's segment. Other ranks learn of them as of any other data.
    pub fn alloc_local<T: Pod>(&self, count: usize) -> Result<GlobalSlice<T>> {
        let (rank, size) = (self.rank(), bytes::<T>(count));
        let offset = self.runtime.allocate(Side::Local, size, align_of::<T>() as u64);
        Ok(GlobalSlice::new(
            Address { rank, segment: 0, offset: offset.ok_or_else(|| self.runtime.no_room(rank, size))? },
            count,
        ))
    }

    /// One-sided: frees what [`alloc_local`](Job::alloc_local) gave this rank.
    pub fn free_local<T>(&self, allocation: GlobalSlice<T>) -> Result<()> {
        let address = allocation.start.address();
        let is_ours = address.rank == self.rank() && address.segment == 0;
        if is_ours && self.runtime.heap.lock().free(Side::Local, address.offset) {
            Ok(())
        } else {
            Err(not_live("local", address))
        }
    }
}

impl Runtime {
    fn allocate(&self, side: Side, size: u64, align: u64) -> Option<u64> {
        let Block { offset, used_before } = self.heap.lock().allocate(side, size, align)?;
        for part in used_before {
            let length = (part.end - part.start) as usize;
            if let Some(start) = self.segments.own(0, part.start, length) {
                // SAFETY: `own` has checked the range.
                unsafe { copy::zero(start, length) };
            }
        }
        Some(offset)
    }

    fn no_room(&self, rank: usize, size: u64) -> Error {
        let Some(span) = self.segments.span(rank, 0) else {
            return Error::new(ErrorCode::NotAttached, "there is no segment to allocate from")
                .fix("call `Job::attach` first");
        };
        let summary = format!(
            "no room for {} in rank {rank}'s segment of {}; FARSIDE_SEGMENT_SIZE or `Job::attach` sets its size",
            ByteSize(size),
            ByteSize(span.length)
        );
        Error::new(ErrorCode::SegmentFull, summary).fix("make the segment larger, or free what is no longer used")
    }
}

fn bytes<T>(count: usize) -> u64 {
    count.saturating_mul(size_of::<T>()) as u64
}

fn not_live(kind: &str, Address { rank, offset, .. }: Address) -> Error {
    Error::new(
        ErrorCode::BadFree,
        format!("offset {offset} on rank {rank} is not the start of a live {kind} allocation of the caller's"),
    )
}
