//! The barrier between hosts, without I/O.
//!
//! In round r, node i sends what it knows to node i + 2^r and hears from node i - 2^r. After ceil(log2 n) rounds each
//! has heard, at some remove, from all. A node can be at most one barrier ahead of another, so two sets of rounds do.

use bytemuck::{Pod, Zeroable};

use super::vote::Vote;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Round {
    epoch: u32,
    round: u32,
    vote: Vote,
}

pub(super) struct Dissemination {
    node: usize,
    nodes: usize,
    epoch: u32,
    /// Once this node has arrived: the round that it waits in, and what it knows.
    waiting: Option<(usize, Vote)>,
    /// By the epoch's parity and the round.
    heard: [Vec<Option<Vote>>; 2],
}

impl Dissemination {
    pub fn new(node: usize, nodes: usize) -> Dissemination {
        let rounds = vec![None; nodes.next_power_of_two().ilog2() as usize];
        Dissemination { node, nodes, epoch: 0, waiting: None, heard: [rounds.clone(), rounds] }
    }

    /// This node arrives. Like `handle_round`, it gives the merged vote if that ends the barrier.
    pub fn handle_arrival(&mut self, vote: Vote, send: &mut impl FnMut(usize, Round)) -> Option<Vote> {
        self.enter(0, vote, send).or_else(|| self.advance(send))
    }

    pub fn handle_round(&mut self, message: Round, send: &mut impl FnMut(usize, Round)) -> Option<Vote> {
        if message.epoch.wrapping_sub(self.epoch) <= 1 {
            *self.heard[message.epoch as usize % 2].get_mut(message.round as usize)? = Some(message.vote);
        }
        self.advance(send)
    }

    fn advance(&mut self, send: &mut impl FnMut(usize, Round)) -> Option<Vote> {
        loop {
            let (round, known) = self.waiting?;
            let heard = self.heard[self.epoch as usize % 2][round].take()?;
            if let Some(outcome) = self.enter(round + 1, known.merge(heard), send) {
                return Some(outcome);
            }
        }
    }

    fn enter(&mut self, round: usize, vote: Vote, send: &mut impl FnMut(usize, Round)) -> Option<Vote> {
        if round == self.heard[0].len() {
            (self.waiting, self.epoch) = (None, self.epoch.wrapping_add(1));
            return Some(vote);
        }
        send((self.node + (1 << round)) % self.nodes, Round { epoch: self.epoch, round: round as u32, vote });
        self.waiting = Some((round, vote));
        None
    }
}

#[cfg(test)]
mod tests {
    use super::super::vote::{Ballot, Call};
    use super::*;

    /// Runs three barriers with every step in a seeded random order. One node misnames the second.
    fn simulate(nodes: usize) {
        let mut random = fastrand::Rng::with_seed(nodes as u64);
        let mut machines: Vec<_> = (0..nodes).map(|node| Dissemination::new(node, nodes)).collect();
        let mut steps: Vec<(usize, Option<Round>)> = (0..nodes).map(|node| (node, None)).collect();
        let (mut arrivals, mut passed, mut messages) = ([0; 3], vec![0; nodes], 0);
        while !steps.is_empty() {
            let (node, message) = steps.swap_remove(random.usize(..steps.len()));
            let epoch = passed[node];
            let mut send = |to, round| {
                messages += 1;
                steps.push((to, Some(round)));
            };
            let outcome = match message {
                Some(round) => machines[node].handle_round(round, &mut send),
                None => {
                    arrivals[epoch] += 1;
                    let name = u64::from(epoch == 1 && node == nodes / 2);
                    machines[node].handle_arrival(Vote::new(node, Ballot::new(Call::Barrier, [name, 0])), &mut send)
                }
            };
            if let Some(vote) = outcome {
                assert_eq!(arrivals[epoch], nodes, "node {node} left early");
                assert_eq!(vote.verdict().is_err(), epoch == 1 && nodes > 1);
                passed[node] += 1;
                steps.extend((passed[node] < 3).then_some((node, None)));
            }
        }
        assert!(passed.iter().all(|&count| count == 3));
        assert_eq!(messages, 3 * nodes * nodes.next_power_of_two().ilog2() as usize);
    }

    #[test]
    fn nobody_leaves_early_and_all_see_a_mismatch_in_logarithmic_rounds() {
        [1, 2, 3, 5, 8, 33, 1000, 10_000].into_iter().for_each(simulate);
    }
}
