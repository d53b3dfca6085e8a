//! The gate in every interleaving.

use super::super::vote::Call;
use super::*;
use crate::base::sync::model::check;

/// Each member's ballot in one barrier.
type Round = &'static [Ballot];

const LOOKS: usize = 2;
const NONE: Ballot = Ballot::ANONYMOUS;

const fn key(key: u64) -> Ballot {
    Ballot { call: Call::Alloc, key: Some([key, 0]), refuses: false }
}

/// Loom's atomics are not valid when zero, so the cells are built in place.
fn gates(members: usize) -> Vec<Gate> {
    let memory = Arc::new(Mapping::private(Gate::footprint(members)).unwrap());
    for index in 0..=members {
        let cell = Cell {
            count: AtomicU32::new(0),
            opened: AtomicU32::new(0),
            _own_line: [0; 56],
            vote: Vote::NONE.into(),
            has_vote: false.into(),
            vote_accesses: Plain::default(),
        };
        // SAFETY: the mapping has room for these cells, and is aligned to a page.
        unsafe { memory.at(0).cast::<Cell>().add(index).write(cell) };
    }
    (0..members).map(|index| Gate::new(memory.clone(), 0, &Vec::from_iter(0..members), index)).collect()
}

/// Before each barrier a member writes memory of its own, which all read after it. Gives the barriers that it arrived at.
///
/// It stops if the gate stays shut for a few looks, since loom lets two threads that spin starve a third.
fn take_part(gate: &Gate, rounds: &[Round], data: &[Vec<Plain>]) -> u32 {
    for (epoch, (ballots, data)) in (0..).zip(rounds.iter().zip(data)) {
        data[gate.index].write();
        // SAFETY: each member arrives once at each barrier, and only the last opens it.
        let outcome = unsafe {
            if let Some(has_votes) = gate.arrive(ballots[gate.index]) {
                assert_eq!(gate.epoch(), epoch);
                gate.open(epoch, has_votes.then(|| gate.merge_votes()));
            }
            (0..LOOKS).inspect(|_| loom::thread::yield_now()).find_map(|_| gate.passed(epoch))
        };
        let Some(outcome) = outcome.map(Option::<&Vote>::copied) else { return epoch + 1 };
        data.iter().for_each(Plain::read);
        let votes = ballots.iter().enumerate().map(|(rank, &ballot)| Vote::new(rank, ballot));
        let has_votes = ballots.iter().any(|ballot| ballot.key.is_some());
        assert_eq!(outcome, has_votes.then(|| votes.fold(Vote::NONE, Vote::merge)));
    }
    rounds.len() as u32
}

fn pass(preemptions: usize, rounds: &'static [Round]) {
    check(preemptions, move || {
        let data = rounds.iter().map(|ballots| ballots.iter().map(|_| Plain::default()).collect());
        let data = Arc::new(Vec::from_iter(data));
        let mut members = gates(rounds[0].len()).into_iter().map(|gate| {
            let data = data.clone();
            move || (take_part(&gate, rounds, &data), gate)
        });
        let first = members.next().unwrap();
        let others = Vec::from_iter(members.map(loom::thread::spawn));
        let (arrivals, gate) = first();
        let reached_by_all = others.into_iter().map(|thread| thread.join().unwrap().0).fold(arrivals, u32::min);
        assert_eq!(gate.epoch(), reached_by_all);
    });
}

#[test]
fn one_set_of_counters_and_votes_serves_barrier_after_barrier() {
    const ROUNDS: &[Round] = &[&[key(1), key(2)], &[NONE, key(3)], &[NONE, NONE], &[key(4), NONE]];
    pass(3, ROUNDS);
}

#[test]
fn writes_and_votes_cross_the_levels_of_the_tree() {
    const ROUNDS: &[Round] = &[&[key(1), NONE, NONE], &[NONE, NONE, key(2)]];
    pass(2, ROUNDS);
}
