//! Every pattern as a sequence of rows: evenly spaced chunks of bytes, at both ends of a transfer.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Dimension, Pattern, Piece};
use crate::base::copy;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::segments::is_lone;

/// A row shorter than this costs more to describe than to carry, so a longer dimension goes innermost.
const SHORT_ROW: usize = 16;

/// Evenly spaced places: local addresses, or offsets into a segment.
#[derive(Clone, Copy)]
pub(in crate::core) struct Side {
    pub start: usize,
    pub stride: isize,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub local: Side,
    pub remote: Side,
    pub chunk: usize,
    pub count: usize,
}

/// What a pattern touches, in elements from the start of each slice.
#[derive(Default)]
pub(super) struct Reach {
    pub local: usize,
    pub remote: usize,
    pub elements: usize,
}

impl Side {
    #[inline]
    pub fn at(self, index: usize) -> usize {
        self.start.wrapping_add_signed(self.stride.wrapping_mul(index as isize))
    }

    pub fn skip(self, count: usize) -> Side {
        Side { start: self.at(count), ..self }
    }

    /// The bytes that `count` chunks span. `None` if there are none, or the range overflows.
    pub fn span(self, chunk: usize, count: usize) -> Option<Range<usize>> {
        let last = self.start.checked_add_signed(self.stride.checked_mul(count.checked_sub(1)?.try_into().ok()?)?)?;
        Some(self.start.min(last)..self.start.max(last).checked_add(chunk)?)
    }

    /// Chunks that lie one after another.
    pub fn packed(start: *const u8, chunk: usize) -> Side {
        Side { start: start.expose_provenance(), stride: chunk as isize }
    }
}

/// # Safety
/// Both sides are exposed addresses of `count` chunks, readable at `from` and writable at `to`.
#[inline(always)]
pub(in crate::core) unsafe fn copy_chunks(to: Side, from: Side, chunk: usize, count: usize) {
    let address = std::ptr::with_exposed_provenance_mut::<u8>;
    // SAFETY: the caller's promise.
    let each =
        |chunk: usize, index: usize| unsafe { copy::copy(address(to.at(index)), address(from.at(index)), chunk) };
    // With a constant length, each copy is a load and a store.
    match chunk {
        8 => (0..count).for_each(|index| each(8, index)),
        4 => (0..count).for_each(|index| each(4, index)),
        _ => (0..count).for_each(|index| each(chunk, index)),
    }
}

impl Pattern<'_> {
    /// If it is one row that runs upwards at both ends: the elements in a chunk, the dimension of the chunks, and how
    /// many elements it spans locally and remotely.
    #[inline(always)]
    pub(super) fn as_one_row(self) -> Option<(usize, Dimension, [usize; 2])> {
        let (chunk, row) = match self {
            Pattern::Strided(&[row]) => (1, row),
            Pattern::Strided(&[chunk, row]) if chunk == Dimension::contiguous(chunk.count) => (chunk.count, row),
            _ => return None,
        };
        let span =
            |stride: isize| usize::try_from(stride).ok()?.checked_mul(row.count.checked_sub(1)?)?.checked_add(chunk);
        let spans = [span(row.local_stride)?, span(row.remote_stride)?];
        if row.local_stride as usize == chunk && row.remote_stride as usize == chunk {
            return (chunk > 0).then_some((spans[0], Dimension::contiguous(1), spans));
        }
        // A count whose product overflows is an error, which the general path gives.
        chunk.checked_mul(row.count).is_some_and(|elements| elements > 0).then_some((chunk, row, spans))
    }

    /// The contiguous runs that the elements of a pattern form, if it has any.
    pub(super) fn chunks(self, reach: &Reach) -> usize {
        match self {
            Pattern::Strided(dimensions) => reach.elements / simplify(dimensions).0,
            Pattern::Indexed(indices) => indices.len(),
            Pattern::Vector(pieces) => pieces.iter().filter(|piece| piece.count > 0).count(),
        }
    }

    pub(super) fn reach(self) -> Result<Reach> {
        let reach = match self {
            Pattern::Strided(dimensions) if dimensions.iter().any(|dimension| dimension.count == 0) => {
                Some(Reach::default())
            }
            Pattern::Strided(dimensions) => strided_reach(dimensions),
            Pattern::Indexed(indices) => {
                let (remote, count) = (indices.iter().max().map_or(Some(0), |most| most.checked_add(1)), indices.len());
                remote.map(|remote| Reach { local: count, remote, elements: count })
            }
            Pattern::Vector(pieces) => {
                pieces.iter().filter(|piece| piece.count > 0).try_fold(Reach::default(), |reach, piece| {
                    Some(Reach {
                        local: reach.local.max(piece.local.checked_add(piece.count)?),
                        remote: reach.remote.max(piece.remote.checked_add(piece.count)?),
                        elements: reach.elements.checked_add(piece.count)?,
                    })
                })
            }
        };
        reach.ok_or_else(|| Error::new(ErrorCode::OutOfBounds, "a pattern's counts, strides or indices overflow"))
    }

    /// Visits the rows of a pattern that is not empty, and whose reach has been checked at both ends. Elements have
    /// `size` bytes, and the two slices start at `local` and `remote`.
    pub(super) fn for_each_row(
        self,
        size: usize,
        [local, remote]: [usize; 2],
        mut visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let side = |start: usize, index: usize, stride: isize| Side {
            start: start.wrapping_add(index.wrapping_mul(size)),
            stride: stride.wrapping_mul(size as isize),
        };
        let mut piece = |Piece { local: here, remote: there, count }: Piece| {
            visit(Row { local: side(local, here, 0), remote: side(remote, there, 0), chunk: count * size, count: 1 })
        };
        match self {
            Pattern::Indexed(indices) => {
                indices.iter().enumerate().try_for_each(|(local, &remote)| piece(Piece { local, remote, count: 1 }))
            }
            Pattern::Vector(pieces) => pieces.iter().copied().filter(|piece| piece.count > 0).try_for_each(piece),
            Pattern::Strided(dimensions) => {
                let (chunk, mut dimensions) = simplify(dimensions);
                let first = |stride: fn(&Dimension) -> isize| -> usize {
                    dimensions
                        .iter()
                        .map(|dimension| stride(dimension).min(0).unsigned_abs() * (dimension.count - 1))
                        .sum()
                };
                let first = [first(|dimension| dimension.local_stride), first(|dimension| dimension.remote_stride)];
                let inner = if dimensions.is_empty() { Dimension::contiguous(1) } else { dimensions.remove(0) };
                walk(&dimensions, first, &mut |[here, there]| {
                    let (local, remote) =
                        (side(local, here, inner.local_stride), side(remote, there, inner.remote_stride));
                    visit(Row { local, remote, chunk: chunk * size, count: inner.count })
                })
            }
        }
    }

    /// Like `for_each_row`, for a segment that is not mapped here. If its owner could refuse a part, the very last chunk
    /// is one that ends farthest into it.
    pub(super) fn for_each_row_in(
        self,
        segment: u32,
        size: usize,
        starts: [usize; 2],
        mut visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        if !is_lone(segment) {
            return self.for_each_row(size, starts, visit);
        }
        let end = |row: &Row| row.remote.span(row.chunk, row.count).map(|span| span.end);
        let mut farthest: Option<Row> = None;
        self.for_each_row(size, starts, |row| match farthest {
            Some(held) if end(&row) < end(&held) => visit(row),
            _ => farthest.replace(row).map_or(Ok(()), &mut visit),
        })?;
        let Some(row) = farthest else { return Ok(()) };
        let reverse = |side: Side| Side { start: side.at(row.count - 1), stride: side.stride.wrapping_neg() };
        visit(if row.remote.stride < 0 {
            Row { local: reverse(row.local), remote: reverse(row.remote), ..row }
        } else {
            row
        })
    }
}

fn strided_reach(dimensions: &[Dimension]) -> Option<Reach> {
    let extent = |stride: fn(&Dimension) -> isize| {
        dimensions.iter().try_fold(1usize, |extent, dimension| {
            extent.checked_add(stride(dimension).unsigned_abs().checked_mul(dimension.count - 1)?)
        })
    };
    let elements = dimensions.iter().try_fold(1usize, |product, dimension| product.checked_mul(dimension.count))?;
    let (local, remote) = (extent(|dimension| dimension.local_stride)?, extent(|dimension| dimension.remote_stride)?);
    Some(Reach { local, remote, elements })
}

/// The elements that are contiguous at both ends, and the dimensions left, innermost first. No count is 0, and their
/// product fits a word.
fn simplify(dimensions: &[Dimension]) -> (usize, SmallVec<[Dimension; 4]>) {
    let mut rest: SmallVec<[Dimension; 4]> =
        dimensions.iter().copied().filter(|dimension| dimension.count > 1).collect();
    rest.sort_by_key(|dimension| dimension.remote_stride.unsigned_abs());
    let mut chunk = 1;
    let continues = |chunk: usize, Dimension { local_stride, remote_stride, .. }: &Dimension| {
        usize::try_from(*local_stride) == Ok(chunk) && local_stride == remote_stride
    };
    while let Some(index) = rest.iter().position(|dimension| continues(chunk, dimension)) {
        chunk *= rest.remove(index).count;
    }
    if let Some(long) = rest.iter().position(|dimension| dimension.count >= SHORT_ROW) {
        rest[..=long].rotate_right(1);
    }
    (chunk, rest)
}

/// Visits every combination of the dimensions' indices, as local and remote elements. Each dimension at least doubles
/// a count that fits a word, which bounds the depth.
fn walk(
    dimensions: &[Dimension],
    [local, remote]: [usize; 2],
    visit: &mut dyn FnMut([usize; 2]) -> Result<()>,
) -> Result<()> {
    let Some((outer, inner)) = dimensions.split_last() else { return visit([local, remote]) };
    let (local, remote) =
        (Side { start: local, stride: outer.local_stride }, Side { start: remote, stride: outer.remote_stride });
    (0..outer.count).try_for_each(|index| walk(inner, [local.at(index), remote.at(index)], visit))
}
