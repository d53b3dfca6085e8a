//! Shadow memory: for each run of bytes in a segment, the accesses that a later one could still race with.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::clock::Clock;
use super::event::Mode;
use super::operation::Operation;

#[derive(Clone)]
pub(super) struct Access {
    pub operation: Arc<Operation>,
    pub mode: Mode,
    /// Whether it is to the operation's local buffer.
    pub is_lent: bool,
}

/// Runs that do not overlap, by their start.
#[derive(Default)]
pub(super) struct Shadow(BTreeMap<u64, Run>);

#[derive(Clone)]
struct Run {
    end: u64,
    accesses: Vec<Access>,
}

impl Shadow {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds an access that starts with the knowledge of `clock`, and tells `race` of each earlier one that races with it.
    pub fn add(&mut self, range: Range<u64>, new: &Access, clock: &Clock, mut race: impl FnMut(&Access, Range<u64>)) {
        self.split(range.start);
        self.split(range.end);
        let (mut gaps, mut covered) = (Vec::new(), range.start);
        for (&start, run) in self.0.range_mut(range.clone()) {
            gaps.extend(Some(std::mem::replace(&mut covered, run.end)..start).filter(|gap| !gap.is_empty()));
            run.accesses.retain(|old| {
                let is_ordered = Arc::ptr_eq(&old.operation, &new.operation) || old.operation.is_before(clock);
                // Races between a rank's own loads and stores are no business of farside's.
                let are_plain = [old, new]
                    .iter()
                    .all(|it| it.operation.stream.is_none() && it.operation.rank == new.operation.rank);
                if !is_ordered && !are_plain && old.mode.conflicts_with(new.mode) {
                    race(old, start..run.end);
                }
                // Whatever would race with such an access also races with the new one.
                !((is_ordered || old.operation.is_repeated_by(&new.operation)) && new.mode.covers(old.mode))
            });
            run.accesses.push(new.clone());
        }
        for gap in gaps.into_iter().chain(Some(covered..range.end)).filter(|gap| !gap.is_empty()) {
            self.0.insert(gap.start, Run { end: gap.end, accesses: vec![new.clone()] });
        }
        // A large write makes one run of many.
        if self.0.range(range.clone()).nth(1).is_some()
            && self.0.range(range.clone()).all(|(_, run)| run.accesses.len() == 1)
        {
            let starts: Vec<u64> = self.0.range(range.clone()).map(|(&start, _)| start).collect();
            starts.iter().for_each(|start| drop(self.0.remove(start)));
            self.0.insert(range.start, Run { end: range.end, accesses: vec![new.clone()] });
        }
    }

    /// Makes sure that no run reaches across `offset`.
    fn split(&mut self, offset: u64) {
        if let Some((_, run)) = self.0.range_mut(..offset).next_back().filter(|(_, run)| run.end > offset) {
            let rest = run.clone();
            run.end = offset;
            self.0.insert(offset, rest);
        }
    }

    pub fn retain(&mut self, mut matters: impl FnMut(&Operation) -> bool) {
        self.0.retain(|_, run| {
            run.accesses.retain(|access| matters(&access.operation));
            !run.accesses.is_empty()
        });
    }
}
