//! The shapes in which nodes or ranks talk to each other. Both keep neighbours in order, for operators that need it.

use std::ops::Range;

use crate::core::exchange::Nodes;

/// The root of a collective.
#[derive(Clone, Copy)]
pub(super) struct Root {
    pub rank: usize,
    pub node: usize,
}

impl Root {
    /// The rank that speaks for a node.
    pub fn speaker(self, nodes: &Nodes, node: usize) -> usize {
        if node == self.node { self.rank } else { nodes.leaders.at(node) }
    }
}

/// One place in a binary search tree, so each subtree is a range.
pub(super) struct Tree {
    pub parent: Option<usize>,
    /// The subtrees below and above this place. One may be empty.
    pub lower: Range<usize>,
    pub higher: Range<usize>,
}

impl Tree {
    pub fn new(count: usize, root: usize, place: usize) -> Tree {
        let (mut parent, mut top, mut range) = (None, root, 0..count);
        while top != place {
            range = if place < top { range.start..top } else { top + 1..range.end };
            parent = Some(std::mem::replace(&mut top, range.start.midpoint(range.end)));
        }
        Tree { parent, lower: range.start..place, higher: place + 1..range.end }
    }

    pub fn top_of(subtree: &Range<usize>) -> Option<usize> {
        (!subtree.is_empty()).then(|| subtree.start.midpoint(subtree.end))
    }

    pub fn children(&self) -> [Option<usize>; 2] {
        [Tree::top_of(&self.lower), Tree::top_of(&self.higher)]
    }
}

/// One place in recursive doubling. To leave a power of two, some of the first places act for the next one too.
pub(super) struct Doubling {
    place: usize,
    rounds: u32,
    /// How many act for another.
    proxies: usize,
}

impl Doubling {
    pub fn new(count: usize, place: usize) -> Doubling {
        Doubling { place, rounds: count.ilog2(), proxies: count - (1 << count.ilog2()) }
    }

    /// The place that acts for this one.
    pub fn proxy(&self) -> Option<usize> {
        (self.place < 2 * self.proxies && self.place % 2 == 1).then(|| self.place - 1)
    }

    /// The place that this one acts for.
    pub fn ward(&self) -> Option<usize> {
        (self.place < 2 * self.proxies && self.place.is_multiple_of(2)).then_some(self.place + 1)
    }

    /// One for each round, for a place without a proxy.
    pub fn partners(&self) -> impl Iterator<Item = usize> + use<> {
        let Doubling { place, rounds, proxies } = *self;
        let own = if place < 2 * proxies { place / 2 } else { place - proxies };
        (0..rounds).map(move |round| own ^ (1 << round)).map(move |other| other + other.min(proxies))
    }
}
