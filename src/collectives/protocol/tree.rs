//! The tree through which nodes or ranks pass bulk data. It keeps neighbours in order, for operators that need it.

use std::ops::Range;

use crate::core::sync::Nodes;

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
