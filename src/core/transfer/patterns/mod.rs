//! Strided, indexed and vector puts and gets.

pub(super) mod packed;
mod rows;

pub(super) use self::packed::Landing;
use self::packed::Packer;
use self::rows::Reach;
pub(super) use self::rows::{Side, copy_chunks};
use super::event::Event;
use super::launch::{COPIED, LENT, Launched, Local};
use super::{CheckedRma, Rma, bytes_at};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::GlobalSlice;
use crate::inspect::{Kind, Way};

/// Pieces of this many bytes on average travel by themselves, and smaller ones are packed.
const LARGE_PIECE: usize = 4096;

/// Which elements of a local slice go with which of a global one. If it writes an element twice, either value may stay.
///
/// ```
/// use farside::{Dimension, Pattern};
///
/// let job = farside::init()?;
/// let matrix = job.alloc::<u32>(3 * 4)?.on(0);
/// let column = [Dimension { count: 3, local_stride: 1, remote_stride: 4 }];
/// job.put_pattern(matrix.slice(2..), &[10, 20, 30], Pattern::Strided(&column))?;
///
/// let mut ends = [0; 2];
/// job.get_pattern(matrix, &mut ends, Pattern::Indexed(&[10, 2]))?;
/// assert_eq!(ends, [30, 10]);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Pattern<'a> {
    /// A grid of any number of dimensions, in any order. At each end, the lowest element that it touches is the first
    /// of the slice, so a negative stride starts at the top and walks down.
    Strided(&'a [Dimension]),
    /// For each local element in turn, its index in the global slice.
    Indexed(&'a [usize]),
    /// Runs of any lengths.
    Vector(&'a [Piece]),
}

/// One dimension of a [`Pattern::Strided`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// Its length. If any is 0, nothing is transferred.
    pub count: usize,
    /// The elements from one index to the next, in the local slice.
    pub local_stride: isize,
    /// The same in the global slice.
    pub remote_stride: isize,
}

/// One run of a [`Pattern::Vector`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The index of its first element in the local slice.
    pub local: usize,
    /// The same in the global slice.
    pub remote: usize,
    /// Its length in elements, which may be 0.
    pub count: usize,
}

impl Dimension {
    /// `count` elements that are adjacent at both ends.
    #[inline]
    pub const fn contiguous(count: usize) -> Dimension {
        Dimension { count, local_stride: 1, remote_stride: 1 }
    }
}

impl Rma {
    /// Checks and starts a transfer. All of it goes into one stream, so the last event stands for the whole: if the
    /// target refuses any piece, it refuses the one that comes last and reaches farthest. A put's source is free on
    /// return, and after an error nothing touches the local memory.
    ///
    /// # Safety
    /// The local memory holds those of its first `length` elements that the pattern names. For a get it stays valid and
    /// unused until the event or a failed wait.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn launch_pattern<T>(
        &self,
        remote: GlobalSlice<T>,
        local: Local,
        length: usize,
        pattern: Pattern<'_>,
    ) -> Result<Event> {
        // Planning would take far longer than copying a short row to a neighbour.
        if size_of::<T>() > 0
            && let Some((chunk, row, [here, there])) = pattern.as_one_row()
            && here <= length
            && let Some(mapped) = self.windows.locate(remote, there)
        {
            let side = |start: *const u8, stride: isize| Side {
                start: start.expose_provenance(),
                stride: stride.wrapping_mul(size_of::<T>() as isize),
            };
            let (to, from) = match local {
                Local::Source(source) => (side(mapped, row.remote_stride), side(source, row.local_stride)),
                Local::Target(target) => (side(target, row.local_stride), side(mapped, row.remote_stride)),
            };
            // SAFETY: both ends have been checked, and the caller vouches for the local one.
            unsafe { copy_chunks(to, from, chunk * size_of::<T>(), row.count) };
            return Ok(Event::COMPLETE);
        }
        // SAFETY: the caller's promise.
        unsafe { self.launch_any_pattern(remote, local, length, pattern) }
    }

    #[inline(never)]
    #[track_caller]
    unsafe fn launch_any_pattern<T>(
        &self,
        remote: GlobalSlice<T>,
        local: Local,
        length: usize,
        pattern: Pattern<'_>,
    ) -> Result<Event> {
        let reach = pattern.reach()?;
        if reach.local > length {
            let summary = format!("a pattern spans {} elements of a local slice of {length}", reach.local);
            return Err(Error::new(ErrorCode::OutOfBounds, summary));
        }
        let mapped = self.engine.routes.segments.resolve(remote, reach.remote)?;
        if reach.elements == 0 || size_of::<T>() == 0 {
            return Ok(Event::COMPLETE);
        }
        if let Some(checked) = CheckedRma::for_memory(self, remote.start.address()) {
            let (first, mut pieces) = (remote.start.address(), Vec::new());
            pattern.for_each_row(size_of::<T>(), [0, 0], |row| {
                pieces.extend((0..row.count).map(|index| bytes_at(first.advance(row.remote.at(index)), row.chunk)));
                Ok(())
            })?;
            // SAFETY: the caller's promise.
            let launch = &mut || unsafe { self.launch_any_pattern(remote, local, length, pattern) };
            return checked.pattern(pieces, local.direction(), launch);
        }
        // SAFETY: both ends have been checked, and the caller vouches for the local one.
        unsafe { self.launch_rows(remote.cast(), mapped, local, size_of::<T>(), pattern, reach) }
    }

    #[track_caller]
    unsafe fn launch_rows(
        &self,
        remote: GlobalSlice<u8>,
        mapped: Option<*mut u8>,
        local: Local,
        size: usize,
        pattern: Pattern<'_>,
        reach: Reach,
    ) -> Result<Event> {
        let (is_get, start) = match local {
            Local::Source(source) => (false, source.expose_provenance()),
            Local::Target(target) => (true, target.expose_provenance()),
        };
        let kind = if is_get { Kind::StridedGet } else { Kind::StridedPut };
        let count =
            |way: Way| self.engine.watch.count_transfer(kind, remote.rank(), reach.elements.saturating_mul(size), way);
        if let Some(mapped) = mapped {
            count(Way::Mapped);
            pattern.for_each_row(size, [start, mapped.expose_provenance()], |row| {
                let (to, from) = if is_get { (row.local, row.remote) } else { (row.remote, row.local) };
                // SAFETY: the caller's promise.
                unsafe { copy_chunks(to, from, row.chunk, row.count) };
                Ok(())
            })?;
            return Ok(Event::COMPLETE);
        }
        let address = remote.start.address();
        if reach.elements / pattern.chunks(&reach) * size < LARGE_PIECE {
            count(Way::Relayed);
            let mut packer = Packer::new(self, address.rank, address.segment, local.direction());
            // SAFETY: the caller's promise.
            pattern.for_each_row_in(address.segment, size, [start, address.offset as usize], |row| unsafe {
                packer.add(row)
            })?;
            // SAFETY: as above.
            return unsafe { packer.finish() };
        }
        // Its pieces count towards the paths and pairs.
        self.engine.watch.count(kind, None, reach.elements.saturating_mul(size));
        let mut whole = Launched::default();
        let started = pattern.for_each_row_in(address.segment, size, [start, 0], |row| {
            (0..row.count).try_for_each(|index| {
                let here = std::ptr::with_exposed_provenance_mut(row.local.at(index));
                let (local, mode) = if is_get { (Local::Target(here), LENT) } else { (Local::Source(here), COPIED) };
                // SAFETY: the caller's promise, and for a put the wait below.
                let piece = unsafe { self.launch(remote.slice(row.remote.at(index)..), local, row.chunk, mode) }?;
                whole.done = piece.done;
                if !is_get && piece.released != Event::COMPLETE {
                    whole.released = piece.released;
                }
                Ok(())
            })
        });
        self.settle(if started.is_ok() { whole.released } else { whole.done })?;
        started.map(|()| whole.done)
    }
}
