//! Which rank owns each element of a global array, and where it keeps it.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::error::{Error, ErrorCode, Result};

/// How a global array's elements are dealt to the ranks, starting with rank 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// One block to each rank, of the length divided by the ranks and rounded up. The last ranks may have less, or none.
    Block,
    /// One element to each rank in turn.
    Cyclic,
    /// This many elements to each rank in turn.
    BlockCyclic(usize),
}

/// A layout, for one length and number of ranks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Map {
    pub length: usize,
    /// From 1 to the length, or 1 if that is 0.
    pub block: usize,
    pub ranks: usize,
}

/// Blocks of one rank that follow each other in its part.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    /// The global index of the first element.
    pub first: usize,
    pub block: usize,
    pub blocks: usize,
}

impl Map {
    pub fn new(length: usize, layout: Layout, ranks: usize) -> Result<Map> {
        let block = match layout {
            Layout::Block => length.div_ceil(ranks),
            Layout::Cyclic => 1,
            Layout::BlockCyclic(0) => {
                return Err(Error::new(ErrorCode::BadArgument, "a block has at least one element"));
            }
            Layout::BlockCyclic(block) => block.min(length),
        };
        Ok(Map { length, block: block.max(1), ranks })
    }

    /// The owner of an element, and its index in the owner's part.
    #[inline]
    pub fn place(self, index: usize) -> (usize, usize) {
        let (block, within) = divide(index, self.block);
        let (round, rank) = divide(block, self.ranks);
        (rank, round * self.block + within)
    }

    /// Undoes `place`.
    #[inline]
    pub fn index(self, rank: usize, local: usize) -> usize {
        (local / self.block)
            .saturating_mul(self.ranks)
            .saturating_add(rank)
            .saturating_mul(self.block)
            .saturating_add(local % self.block)
    }

    /// The elements in a rank's part. Rank 0 has the most.
    pub fn share(self, rank: usize) -> usize {
        let (blocks, rest) = (self.length / self.block, self.length % self.block);
        let last_round = match rank.cmp(&(blocks % self.ranks)) {
            std::cmp::Ordering::Less => self.block,
            std::cmp::Ordering::Equal => rest,
            std::cmp::Ordering::Greater => 0,
        };
        blocks / self.ranks * self.block + last_round
    }

    /// Deals out `count` items, each given with its owner, and leaves out the ranks that get none.
    #[inline]
    pub fn by_owner<I>(self, count: usize, items: impl Iterator<Item = (usize, I)>) -> Vec<(usize, Vec<I>)> {
        if self.ranks > count {
            let mut hands = BTreeMap::<usize, Vec<I>>::new();
            items.for_each(|(rank, item)| hands.entry(rank).or_default().push(item));
            return hands.into_iter().collect();
        }
        let mut hands: Vec<_> =
            (0..self.ranks).map(|rank| (rank, Vec::with_capacity(count / self.ranks * 5 / 4))).collect();
        items.for_each(|(rank, item)| hands[rank].1.push(item));
        hands.retain(|(_, hand)| !hand.is_empty());
        hands
    }

    /// Covers a range within the array: a part of a block at each end, and at most one stretch of whole ones a rank.
    pub fn stretches(self, Range { start, end }: Range<usize>) -> impl Iterator<Item = Stretch> {
        let head_end = start.checked_next_multiple_of(self.block).map_or(end, |edge| edge.min(end));
        let whole = (end - head_end) / self.block;
        let part = |range: Range<usize>| Stretch { first: range.start, block: range.len(), blocks: 1 };
        let middle = (0..whole.min(self.ranks)).map(move |skip| Stretch {
            first: head_end + skip * self.block,
            block: self.block,
            blocks: (whole - skip).div_ceil(self.ranks),
        });
        middle
            .chain([part(start..head_end), part(head_end + whole * self.block..end)])
            .filter(|stretch| stretch.block > 0)
    }
}

/// The quotient and remainder. Divisors are often powers of two, which need no division.
#[inline(always)]
fn divide(number: usize, divisor: usize) -> (usize, usize) {
    match divisor & (divisor - 1) {
        0 => (number >> divisor.trailing_zeros(), number & (divisor - 1)),
        _ => (number / divisor, number % divisor),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_element_has_one_place_and_stretches_cover_a_range_once(
            length in 0..200usize, block in 0..30usize, ranks in 1..9usize, cuts in any::<[usize; 2]>()
        ) {
            let map = Map::new(length, if block == 0 { Layout::Block } else { Layout::BlockCyclic(block) }, ranks).unwrap();
            let mut counts = vec![0; ranks];
            for index in 0..length {
                let (rank, local) = map.place(index);
                prop_assert_eq!((local, map.index(rank, local)), (counts[rank], index));
                counts[rank] += 1;
            }
            prop_assert_eq!(counts, (0..ranks).map(|rank| map.share(rank)).collect::<Vec<_>>());

            let [a, b] = cuts.map(|cut| cut % (length + 1));
            let mut covered = Vec::new();
            for Stretch { first, block, blocks } in map.stretches(a.min(b)..a.max(b)) {
                let (rank, local) = map.place(first);
                covered.extend((0..block * blocks).map(|step| map.index(rank, local + step)));
            }
            covered.sort();
            prop_assert_eq!(covered, (a.min(b)..a.max(b)).collect::<Vec<_>>());
        }
    }
}
