//! The agreement on one node, over the real gate and notes, in every interleaving.

use std::cell::Cell;
use std::sync::Arc;

use super::*;
use crate::base::sync::Plain;
use crate::base::sync::model::check;
use crate::core::sync::agreement::{Merging, arrive, outcome};
use crate::core::sync::board::Notes;
use crate::core::sync::{Claim, Collective, List, Port, Roster, Route, Source};

/// Each member's name for one barrier.
type Round = &'static [Option<u64>];

const LOOKS: usize = 2;

struct Member {
    roster: Roster,
    seats: Arc<[Notes]>,
    sequence: Cell<u64>,
}

impl Port for Member {
    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn note_room(&self) -> usize {
        0
    }

    fn post_note(&self, seat: usize, claim: Claim, bytes: Source<'_>) {
        // SAFETY: the model checks that the agreement keeps this promise.
        unsafe { self.seats[seat].post(self.sequence.get(), claim, bytes) }
    }

    fn note(&self, seat: usize) -> Option<(Claim, Source<'_>)> {
        // SAFETY: as above.
        unsafe { self.seats[seat].read(self.sequence.get()) }
    }

    fn wake_node(&self) {}

    fn count_in(&self, group: Group, has_note: bool) -> Option<bool> {
        self.seats[group.first].gate.count_in(group, has_note)
    }

    fn set_stage(&self, stage: Stage, has_note: bool) {
        self.seats[0].gate.set_stage(self.sequence.get(), stage, has_note);
    }

    fn is_at(&self, stage: Stage) -> Option<bool> {
        self.seats[0].gate.is_at(self.sequence.get(), stage)
    }

    fn piece(&self, _: Route) -> usize {
        unreachable!("one node sends no message")
    }

    fn try_send(&self, _: Route, _: Source<'_>) -> bool {
        unreachable!("one node sends no message")
    }

    fn try_receive(&self, _: Route, _: impl FnOnce(Source<'_>)) -> bool {
        unreachable!("one node sends no message")
    }
}

/// Before each barrier a member writes memory of its own, which all read after it. Gives the barriers that it arrived at.
///
/// It stops if the gate stays shut for a few looks, since loom lets two threads that spin starve a third.
fn take_part(member: &Member, rounds: &[Round], data: &[Vec<Plain>]) -> u64 {
    let rank = member.roster.rank;
    for (sequence, (names, data)) in (0..).zip(rounds.iter().zip(data)) {
        member.sequence.set(sequence);
        data[rank].write();
        let claim = names[rank].map_or(Claim::anonymous(rank), |name| Claim::new(rank, Collective::Barrier, [name, 0]));
        arrive(member, claim, Source::EMPTY, Merging::default());
        let opened = (0..LOOKS).inspect(|_| loom::thread::yield_now()).find_map(|_| member.is_at(Stage::Open));
        let Some(has_note) = opened else { return sequence + 1 };
        data.iter().for_each(Plain::read);
        let given = || names.iter().flatten().copied();
        let expected = (given().min() == given().max()).then(|| given().next());
        assert_eq!(outcome(member, has_note).ok().map(|(claim, _)| claim.name()), expected);
    }
    rounds.len() as u64
}

fn pass(preemptions: usize, rounds: &'static [Round]) {
    check(preemptions, move || {
        let size = rounds[0].len();
        let data = Arc::new(Vec::from_iter(rounds.iter().map(|_| (0..size).map(|_| Plain::default()).collect())));
        let seats: Arc<[Notes]> = (0..size).map(|_| Notes::for_model()).collect();
        let mut members = (0..size).map(|rank| {
            let roster = Roster::new(rank, List::counting(size), List::counting(1), (0..size).collect(), true);
            let (member, data) = (Member { roster, seats: seats.clone(), sequence: Cell::new(0) }, data.clone());
            move || take_part(&member, rounds, &data)
        });
        let first = members.next().unwrap();
        let others = Vec::from_iter(members.map(loom::thread::spawn));
        let arrivals = first();
        let reached_by_all = others.into_iter().map(|thread| thread.join().unwrap()).fold(arrivals, u64::min);
        assert!(seats[0].gate.is_at(reached_by_all - 1, Stage::Open).is_some());
    });
}

#[test]
fn one_set_of_counters_and_notes_serves_barrier_after_barrier() {
    pass(3, &[&[Some(1), Some(2)], &[None, Some(3)], &[None, None], &[Some(4), None]]);
}

#[test]
fn writes_and_claims_cross_the_levels_of_the_tree() {
    pass(2, &[&[Some(1), None, None], &[None, None, Some(2)]]);
}
