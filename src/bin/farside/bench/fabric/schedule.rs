//! Who sends to whom in each round of a test.

use super::super::catalog::Benchmark;

/// How many ways bisection pairs the halves. More than one tells a slow host from its partner.
const PAIRINGS: usize = 3;

/// Traffic from one end to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub from: usize,
    pub to: usize,
}

impl Flow {
    fn back(self) -> Flow {
        Flow { from: self.to, to: self.from }
    }
}

/// The flows of a round run at once, and no end sends two of them. Each end meets about `partners` others at most.
pub fn rounds(test: Benchmark, ends: usize, partners: usize) -> Vec<Vec<Flow>> {
    match test {
        Benchmark::Bisection => bisection(ends, partners),
        Benchmark::ManyToOne => {
            let into = |to| spread(ends - 1, partners).map(|step| Flow { from: (to + 1 + step) % ends, to }).collect();
            (0..ends).map(into).collect()
        }
        _ => all_pairs(ends, partners),
    }
}

/// A round-robin tournament: each end has one partner a round, and each direction has the link to itself.
fn all_pairs(ends: usize, partners: usize) -> Vec<Vec<Flow>> {
    // All but one of an even number sit in a circle. With an odd number, that one is missing and its partner rests.
    let circle = ends.next_multiple_of(2) - 1;
    let both_ways = |turn: usize| {
        let across = (1..=circle / 2).map(|step| ((turn + step) % circle, (turn + circle - step) % circle));
        let pairs = across.chain((circle < ends).then_some((turn, circle)));
        let there: Vec<_> = pairs.map(|(from, to)| Flow { from, to }).collect();
        let back = there.iter().map(|flow| flow.back()).collect();
        [there, back]
    };
    spread(circle, partners).flat_map(both_ways).collect()
}

/// The first half of the ends with the second, in both directions at once.
fn bisection(ends: usize, partners: usize) -> Vec<Vec<Flow>> {
    let (first, second) = (ends / 2, ends.div_ceil(2));
    let pairing = |shift: usize| {
        let there = (0..first).map(|from| Flow { from, to: first + (from + shift) % second });
        there.flat_map(|flow| [flow, flow.back()]).collect()
    };
    spread(second, partners.min(PAIRINGS)).map(pairing).collect()
}

/// Up to `most` of the numbers below `count`, evenly spaced.
fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> {
    let taken = count.min(most);
    (0..taken).map(move |index| index * count / taken)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn all_pairs_has_every_direction_once_and_no_end_twice_in_a_round() {
        for ends in 2..20 {
            let rounds = rounds(Benchmark::AllPairs, ends, usize::MAX);
            let flows: Vec<_> = rounds.concat();
            assert!(flows.iter().all(|flow| flow.from != flow.to && flow.from.max(flow.to) < ends));
            assert_eq!([flows.len(), BTreeSet::from_iter(&flows).len()], [ends * (ends - 1); 2]);
            assert!(rounds.len() <= 2 * ends);
            for round in rounds {
                assert_eq!(
                    BTreeSet::from_iter(round.iter().flat_map(|flow| [flow.from, flow.to])).len(),
                    2 * round.len()
                );
            }
        }
    }

    #[test]
    fn with_few_partners_every_end_still_sends_and_receives() {
        for test in [Benchmark::AllPairs, Benchmark::Bisection, Benchmark::ManyToOne] {
            for ends in [2, 3, 4, 5, 1000, 1001] {
                let rounds = rounds(test, ends, 2);
                let flows = rounds.concat();
                assert!(flows.len() <= 2 * ends);
                assert_eq!(BTreeSet::from_iter(flows.iter().map(|flow| flow.from)).len(), ends);
                assert_eq!(BTreeSet::from_iter(flows.iter().map(|flow| flow.to)).len(), ends);
                for round in rounds {
                    assert_eq!(BTreeSet::from_iter(round.iter().map(|flow| flow.from)).len(), round.len());
                }
            }
        }
    }

    #[test]
    fn every_flow_of_bisection_crosses_the_middle() {
        assert!(
            rounds(Benchmark::Bisection, 9, usize::MAX).concat().iter().all(|flow| (flow.from < 4) != (flow.to < 4))
        );
    }
}
