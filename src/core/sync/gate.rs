//! The gate at which the members of a node meet, in shared memory.
//!
//! Members count themselves in at the leaves of a tree of counters, and the last in each group carries on upwards. The
//! last of all moves the gate on, so nobody relies on a member that has already arrived. Nobody can arrive at the next
//! agreement before this one opens, and that one cannot open before all have arrived, so one set of counters is enough.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::base::sync::AtomicU32;

/// The most parts in a group.
pub(super) const RADIX: usize = if cfg!(loom) { 2 } else { 8 };
/// Enough for the 65,535 ranks that a host may have.
const DEPTHS: usize = 6;
/// Added to a count beside 1, by a part that has a note.
const NOTED: u32 = 1 << 16;

/// A group in the tree: `parts` members or smaller groups, whose first seats are `stride` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Group {
    /// Its first seat, which holds its counter and its merged note.
    pub first: usize,
    pub stride: usize,
    pub parts: usize,
    /// The root's is 0.
    pub depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// All of the node has arrived, and its leader is to agree with the other nodes.
    Gathered = 2,
    /// The agreement is over.
    Open = 4,
}

/// One seat's share of the gate. Zeroed memory is a gate at which nobody has arrived.
#[derive(Default)]
pub(super) struct Gate {
    /// By depth: the counter of the group that starts at this seat.
    levels: [CachePadded<Level>; DEPTHS],
}

#[derive(Default)]
struct Level {
    count: AtomicU32,
    /// Only seat 0's root has one, on the line that the last to arrive has just written. From the lowest bit: whether
    /// there is a note, the stage, and the number of the agreement.
    stage: AtomicU32,
}

impl Group {
    /// The groups from a seat's own to the root, on a node of `seats` members.
    pub fn path(seat: usize, seats: usize) -> Box<[Group]> {
        let strides =
            || std::iter::successors(Some(1), |stride| Some(stride * RADIX)).take_while(|&stride| stride < seats);
        let depths = strides().count();
        let group = |(level, stride): (usize, usize)| {
            let first = seat - seat % (stride * RADIX);
            Group { first, stride, parts: (seats - first).div_ceil(stride).min(RADIX), depth: depths - 1 - level }
        };
        strides().enumerate().map(group).collect()
    }

    /// The first seat of each part.
    pub fn seats(self) -> impl Iterator<Item = usize> + Clone {
        (0..self.parts).map(move |part| self.first + part * self.stride)
    }
}

impl Gate {
    /// [`Port::count_in`](super::Port::count_in), on the group's first seat. The last sees all that the others wrote.
    #[inline(always)]
    pub fn count_in(&self, group: Group, has_note: bool) -> Option<bool> {
        let (count, step) = (&self.levels[group.depth].count, if has_note { 1 + NOTED } else { 1 });
        let total = count.fetch_add(step, AcqRel) + step;
        ((total % NOTED) as usize == group.parts).then(|| {
            count.store(0, Relaxed);
            total >= NOTED
        })
    }

    #[inline(always)]
    pub fn set_stage(&self, sequence: u64, stage: Stage, has_note: bool) {
        self.levels[0].stage.store(word(sequence, stage) | u32::from(has_note), Release);
    }

    #[inline(always)]
    pub fn is_at(&self, sequence: u64, stage: Stage) -> Option<bool> {
        let found = self.levels[0].stage.load(Acquire);
        (found & !1 == word(sequence, stage)).then_some(found & 1 == 1)
    }

    /// Forgets the last team's last agreement.
    pub fn reset(&self) {
        self.levels[0].stage.store(0, Relaxed);
    }
}

#[inline(always)]
fn word(sequence: u64, stage: Stage) -> u32 {
    (sequence as u32) << 3 | stage as u32
}

#[cfg(all(test, loom))]
#[path = "gate_models.rs"]
mod models;
