//! Operations that their targets have refused, kept until the program asks how they ended.
//!
//! Only an operation on exposed memory can be refused, since the owner may withdraw that at any time. A refused
//! operation still completes in its turn, so the operations behind it go on.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::base::refusal::Refusal;

/// The most runs kept for one peer. Beyond that the two oldest become one, so an operation that lay between them
/// counts as refused too. No refused operation ever counts as done.
const MOST_RUNS: usize = 1024;

/// A refusal is recorded before its operation is seen to be complete, and that completion orders the accesses here.
#[derive(Default)]
pub(crate) struct Refusals {
    /// By peer, oldest first.
    runs: Mutex<BTreeMap<usize, VecDeque<Run>>>,
    is_used: AtomicBool,
}

/// Consecutive operations of one stream, refused for one reason.
struct Run {
    first: u64,
    last: u64,
    refusal: Refusal,
    is_reported: bool,
}

impl Refusals {
    #[cold]
    pub fn record(&self, peer: usize, sequence: u64, refusal: Refusal) {
        let mut all = self.runs.lock();
        let runs = all.entry(peer).or_default();
        match runs.back_mut() {
            Some(run) if (run.last + 1, run.refusal, run.is_reported) == (sequence, refusal, false) => {
                run.last = sequence;
            }
            _ => runs.push_back(Run { first: sequence, last: sequence, refusal, is_reported: false }),
        }
        if runs.len() > MOST_RUNS {
            let oldest = runs.pop_front().expect("there are many");
            runs[0].first = oldest.first;
            runs[0].is_reported &= oldest.is_reported;
        }
        self.is_used.store(true, Relaxed);
    }

    /// Why one of these operations was refused, if any was.
    pub fn find(&self, peer: usize, sequences: RangeInclusive<u64>) -> Option<Refusal> {
        if !self.is_used.load(Relaxed) {
            return None;
        }
        let all = self.runs.lock();
        let runs = all.get(&peer)?;
        let run = runs.get(runs.partition_point(|run| run.last < *sequences.start()))?;
        (run.first <= *sequences.end()).then_some(run.refusal)
    }

    /// The program has been told of this refusal. That covers every piece of its transfer.
    pub fn mark_reported(&self, peer: usize, refusal: Refusal) {
        let mut all = self.runs.lock();
        all.get_mut(&peer).into_iter().flatten().for_each(|run| run.is_reported |= run.refusal == refusal);
    }

    /// A refusal that the program has not been told of, and its peer.
    pub fn unreported(&self) -> Option<(usize, Refusal)> {
        if !self.is_used.load(Relaxed) {
            return None;
        }
        let all = self.runs.lock();
        all.iter().find_map(|(&peer, runs)| Some((peer, runs.iter().find(|run| !run.is_reported)?.refusal)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_no_refused_operation_ever_counts_as_done() {
        let (refusals, refusal) = (Refusals::default(), Refusal::new(70, false));
        let count = 3 * MOST_RUNS as u64;
        (1..=count).for_each(|index| refusals.record(1, 2 * index, refusal));
        let is_refused = |sequence| refusals.find(1, sequence..=sequence).is_some();
        assert_eq!(refusals.runs.lock()[&1].len(), MOST_RUNS);
        assert!((1..=count).all(|index| is_refused(2 * index)));
        assert!((count - 1000..=count).all(|index| !is_refused(2 * index + 1)) && !is_refused(1));
        assert_eq!((refusals.unreported(), refusals.find(0, 0..=u64::MAX)), (Some((1, refusal)), None));
        refusals.mark_reported(1, refusal);
        assert!(refusals.unreported().is_none() && is_refused(2));
    }
}
