//! The allocator's bookkeeping for a segment. It lives in private memory, where no put can reach it.
//!
//! Collective blocks grow from the bottom and local ones from the top. Where a collective block goes depends on
//! collective calls alone, so it is the same on every rank; whether it fits depends on each rank's local blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

/// Blocks start on cache lines, so that two never share one.
const GRAIN: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::core) enum Side {
    Collective,
    Local,
}

#[derive(Default)]
pub(super) struct Heap {
    /// A whole number of grains.
    length: u64,
    /// By side.
    arenas: [Arena; 2],
}

/// A block that has been handed out.
pub(super) struct Block {
    pub offset: u64,
    /// The parts that earlier blocks have used. The rest is still zero.
    pub used_before: [Range<u64>; 2],
}

/// One side's blocks, by distance from its own end of the segment.
#[derive(Default)]
struct Arena {
    /// Where the last live block ends.
    frontier: u64,
    /// The furthest that the frontier has been.
    high_water: u64,
    /// Free ranges before the frontier, never adjacent: by start, and again by length.
    holes: BTreeMap<u64, u64>,
    holes_by_length: BTreeSet<(u64, u64)>,
    /// By the offset that the program knows.
    live: HashMap<u64, Range<u64>>,
}

impl Heap {
    pub fn new(length: u64) -> Heap {
        Heap { length: length - length % GRAIN, arenas: Default::default() }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// The bytes between the two sides.
    pub fn gap(&self) -> u64 {
        self.length - self.arenas[0].frontier - self.arenas[1].frontier
    }

    /// `align` is a power of two.
    pub fn allocate(&mut self, side: Side, size: u64, align: u64) -> Option<Block> {
        let size = size.max(1).checked_next_multiple_of(GRAIN)?;
        let span = size.checked_add(align.saturating_sub(GRAIN))?;
        let (gap, marks) = (self.gap(), [0, 1].map(|side| self.arenas[side].high_water));
        let arena = &mut self.arenas[side as usize];
        let start = arena.take(span, gap)?;
        let offset = if side == Side::Collective { start } else { self.length - start - span }.next_multiple_of(align);
        arena.live.insert(offset, start..start + span);
        let end = offset + size;
        let low = offset..marks[0].clamp(offset, end);
        let high = (self.length - marks[1]).clamp(low.end, end)..end;
        Some(Block { offset, used_before: [low, high] })
    }

    pub fn is_live(&self, side: Side, offset: u64) -> bool {
        self.arenas[side as usize].live.contains_key(&offset)
    }

    /// Returns `false` if no such block is live.
    pub fn free(&mut self, side: Side, offset: u64) -> bool {
        let arena = &mut self.arenas[side as usize];
        arena.live.remove(&offset).map(|range| arena.give_back(range)).is_some()
    }
}

impl Arena {
    /// The best-fitting hole, or else room at the frontier.
    fn take(&mut self, span: u64, gap: u64) -> Option<u64> {
        if let Some(&(length, start)) = self.holes_by_length.range((span, 0)..).next() {
            self.fill_hole(start);
            self.dig_hole(start + span..start + length);
            return Some(start);
        }
        let start = self.frontier;
        self.frontier += Some(span).filter(|&span| span <= gap)?;
        self.high_water = self.high_water.max(self.frontier);
        Some(start)
    }

    fn give_back(&mut self, Range { mut start, mut end }: Range<u64>) {
        if let Some((&before, _)) = self.holes.range(..start).next_back().filter(|&(_, &hole_end)| hole_end == start) {
            self.fill_hole(before);
            start = before;
        }
        end = self.fill_hole(end).unwrap_or(end);
        if end == self.frontier { self.frontier = start } else { self.dig_hole(start..end) }
    }

    fn dig_hole(&mut self, hole: Range<u64>) {
        if !hole.is_empty() {
            self.holes.insert(hole.start, hole.end);
            self.holes_by_length.insert((hole.end - hole.start, hole.start));
        }
    }

    /// Removes the hole at `start`, and gives its end.
    fn fill_hole(&mut self, start: u64) -> Option<u64> {
        let end = self.holes.remove(&start)?;
        self.holes_by_length.remove(&(end - start, start));
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LENGTH: usize = 1 << 14;

    proptest! {
        #[test]
        fn blocks_are_aligned_disjoint_zeroed_and_all_come_back(
            steps in prop::collection::vec((any::<bool>(), any::<bool>(), 0..2000u64, 0..10u32), 1..150)
        ) {
            let (mut heap, mut live) = (Heap::new(LENGTH as u64 + 13), Vec::new());
            // For each byte: whether it is in a live block, and whether it has been written.
            let mut bytes = vec![(false, false); LENGTH];
            for (frees, is_local, size, shift) in steps {
                let side = if is_local { Side::Local } else { Side::Collective };
                if frees && !live.is_empty() {
                    let (side, range): (Side, Range<usize>) = live.swap_remove(size as usize % live.len());
                    prop_assert!(heap.free(side, range.start as u64) && !heap.free(side, range.start as u64));
                    bytes[range].fill((false, true));
                } else if let Some(Block { offset, used_before }) = heap.allocate(side, size, 1 << shift) {
                    prop_assert_eq!(offset % (1 << shift), 0);
                    used_before.into_iter().flatten().for_each(|at| bytes[at as usize].1 = false);
                    let range = offset as usize..(offset + size) as usize;
                    prop_assert!(bytes[range.clone()].iter().all(|&byte| byte == (false, false)));
                    bytes[range.clone()].fill((true, true));
                    live.push((side, range));
                }
            }
            live.into_iter().for_each(|(side, range)| assert!(heap.free(side, range.start as u64)));
            prop_assert_eq!(heap.gap(), LENGTH as u64);
        }
    }
}
