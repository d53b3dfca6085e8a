//! Who is in a team, and which members share memory.

use std::sync::Arc;

use super::gate::{Group, RADIX};

/// One member's view of its team. Except in `job_ranks`, ranks are the team's.
pub(crate) struct Roster {
    pub rank: usize,
    pub size: usize,
    pub job_ranks: List,
    /// The members, grouped by the memory that they share.
    pub nodes: Nodes,
    /// Whether each node's ranks are consecutive.
    pub is_in_order: bool,
    /// Whether the members are so few, and so close, that each reads all the others' notes instead of using the gate.
    pub is_flat: bool,
    /// Each member as a node of its own.
    pub(super) singles: Nodes,
}

/// A grouping of a team's members, numbered in the order of their lowest ranks.
pub(crate) struct Nodes {
    /// The lowest rank of each.
    pub leaders: List,
    /// This member's node.
    pub index: usize,
    /// The ranks of this member's node, in order.
    pub local_ranks: Box<[usize]>,
    /// This member's place in `local_ranks`.
    pub seat: usize,
    /// The groups of the gate that it is in, from the smallest.
    pub(super) path: Box<[Group]>,
}

impl Roster {
    /// `local_ranks` has `rank` in it, and `leaders` has the first of `local_ranks`.
    pub fn new(rank: usize, job_ranks: List, leaders: List, local_ranks: Box<[usize]>, is_in_order: bool) -> Roster {
        let size = job_ranks.len();
        let index = leaders.position(local_ranks[0]).expect("a node has a leader");
        let (seat, is_flat) =
            (local_ranks.partition_point(|&other| other < rank), size <= RADIX && local_ranks.len() == size);
        let nodes = Nodes { leaders, index, seat, path: Group::path(seat, local_ranks.len()), local_ranks };
        let singles =
            Nodes { leaders: List::counting(size), index: rank, local_ranks: [rank].into(), seat: 0, path: [].into() };
        Roster { rank, size, job_ranks, nodes, is_in_order, is_flat, singles }
    }

    /// Nodes whose ranks are consecutive, for work that must follow the order of ranks.
    pub fn nodes_in_order(&self) -> &Nodes {
        if self.is_in_order { &self.nodes } else { &self.singles }
    }
}

impl Nodes {
    #[inline]
    pub fn count(&self) -> usize {
        self.leaders.len()
    }

    /// Whether this member is the first of its node, and there are other nodes.
    #[inline(always)]
    pub fn leads_among_others(&self) -> bool {
        self.seat == 0 && self.count() > 1
    }

    #[inline]
    pub fn seat_of(&self, rank: usize) -> Option<usize> {
        self.local_ranks.binary_search(&rank).ok()
    }
}

/// Distinct ranks. Evenly spaced ones, such as the world's, take no memory.
#[derive(Clone)]
pub(crate) enum List {
    Strided {
        first: usize,
        step: isize,
        length: usize,
    },
    Table {
        ranks: Arc<[u32]>,
        /// The positions in the order of their ranks. It is empty if the ranks ascend.
        sorted: Arc<[u32]>,
    },
}

impl List {
    pub fn counting(length: usize) -> List {
        List::Strided { first: 0, step: 1, length }
    }

    /// `ranks` is not empty.
    pub fn new(ranks: &[usize]) -> List {
        let step = ranks.get(1).map_or(1, |&second| second as isize - ranks[0] as isize);
        if ranks.windows(2).all(|pair| pair[1] as isize - pair[0] as isize == step) {
            return List::Strided { first: ranks[0], step, length: ranks.len() };
        }
        let mut sorted: Vec<u32> = if ranks.is_sorted() { Vec::new() } else { (0..ranks.len() as u32).collect() };
        sorted.sort_unstable_by_key(|&position| ranks[position as usize]);
        List::Table { ranks: ranks.iter().map(|&rank| rank as u32).collect(), sorted: sorted.into() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            List::Strided { length, .. } => *length,
            List::Table { ranks, .. } => ranks.len(),
        }
    }

    /// `position` is less than the length.
    #[inline]
    pub fn at(&self, position: usize) -> usize {
        match self {
            List::Strided { first, step, .. } => first.wrapping_add_signed(step * position as isize),
            List::Table { ranks, .. } => ranks[position] as usize,
        }
    }

    pub fn position(&self, rank: usize) -> Option<usize> {
        let rank = u32::try_from(rank).ok()?;
        match self {
            List::Strided { first, step, length } => {
                let distance = rank as isize - *first as isize;
                usize::try_from(distance / step).ok().filter(|position| distance % step == 0 && position < length)
            }
            List::Table { ranks, sorted } if sorted.is_empty() => ranks.binary_search(&rank).ok(),
            List::Table { ranks, sorted } => {
                let found = sorted.binary_search_by_key(&rank, |&position| ranks[position as usize]);
                found.ok().map(|index| sorted[index] as usize)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_translates_both_ways_and_even_spacing_needs_no_table() {
        let lists: [(&[usize], bool); 5] =
            [(&[4], true), (&[1, 4, 7], true), (&[6, 4, 2], true), (&[0, 1, 5], false), (&[5, 0, 7, 1], false)];
        for (ranks, is_strided) in lists {
            let list = List::new(ranks);
            assert_eq!(matches!(list, List::Strided { .. }), is_strided);
            assert!((0..list.len()).map(|position| list.at(position)).eq(ranks.iter().copied()));
            for rank in (0..12).chain([usize::MAX]) {
                assert_eq!(list.position(rank), ranks.iter().position(|&other| other == rank));
            }
        }
    }
}
