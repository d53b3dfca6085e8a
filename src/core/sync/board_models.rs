//! Boards in every interleaving.

use std::sync::Arc;

use bytemuck::Zeroable;
use loom::thread;

use super::*;
use crate::base::memory::Mapping;
use crate::base::sync::model::{check, spin_until};

/// A board in a mapping, since one would not fit the stack of a thread of loom's.
#[derive(Clone)]
struct Shared(Arc<Mapping>);

impl Notes {
    pub fn for_model() -> Notes {
        let note = |_| Note {
            stamp: Default::default(),
            claim: Claim::zeroed().into(),
            bytes: [0; NOTE].into(),
            accesses: Plain::default(),
        };
        Notes { gate: Gate::default(), ring: std::array::from_fn(note) }
    }
}

impl Shared {
    /// Loom's atomics are not valid when zero, so they are built in place.
    fn new() -> Shared {
        let memory = Mapping::private(size_of::<Board>()).unwrap();
        let board = memory.at(0).cast::<Board>();
        // SAFETY: the mapping has room for a board, and is aligned to a page.
        unsafe {
            (&raw mut (*board).headers).write(Default::default());
            (&raw mut (*board).readers).write(Default::default());
            (&raw mut (*board).tenants).write(Default::default());
            (&raw mut (*board).notes).write(Notes::for_model());
            (&raw mut (*board).slot_accesses).write(Default::default());
        }
        Shared(Arc::new(memory))
    }

    fn board(&self) -> &Board {
        // SAFETY: `new` built it.
        unsafe { &*self.0.at(0).cast() }
    }

    fn post_note(&self, sequence: u64, bytes: &[u8]) {
        // SAFETY: the models keep to the order of agreements.
        unsafe { self.board().notes.post(sequence, Claim::zeroed(), Source::new(bytes)) };
    }

    fn expect_note(&self, sequence: u64, expected: &[u8]) {
        // SAFETY: as above.
        assert_eq!(unsafe { spin_until(|| self.board().notes.read(sequence)).1.as_slice() }, expected);
    }

    fn post(&self, count: u32, label: Label, readers: u32, bytes: &[u8]) {
        // SAFETY: the models have one writer, and as many readers as they say.
        spin_until(|| unsafe { self.board().try_post(count, label, readers, Source::new(bytes)) }.then_some(()));
    }

    /// Says whether this reader was the last.
    fn expect(&self, label: Label, expected: &[u8]) -> bool {
        // SAFETY: as above.
        spin_until(|| unsafe { self.board().try_take(label, |bytes| assert_eq!(bytes.as_slice(), expected)) })
    }
}

const fn for_all(number: u16) -> Label {
    Label { seat: Label::ALL, number }
}

/// Their lengths differ, so a stale length shows too.
const TEXTS: [&[u8]; 3] = [b"a", b"bb", b"ccc"];

#[test]
fn a_note_is_written_again_only_after_it_has_been_read() {
    check(3, || {
        let agree = |own: Shared, other: Shared| {
            for (sequence, text) in (0..).zip(TEXTS) {
                own.post_note(sequence, text);
                other.expect_note(sequence, text);
            }
        };
        let boards = [Shared::new(), Shared::new()];
        let [first, second] = boards.clone();
        let other_member = thread::spawn(move || agree(second, first));
        let [first, second] = boards;
        agree(first, second);
        other_member.join().unwrap();
    });
}

#[test]
fn parcels_arrive_whole_as_their_slots_are_used_again() {
    check(3, || {
        let writer = Shared::new();
        let reader = writer.clone();
        let label = |number| Label { seat: 1, number };
        let reader = thread::spawn(move || (0..).zip(TEXTS).all(|(number, text)| reader.expect(label(number), text)));
        (0..).zip(TEXTS).for_each(|(number, text)| writer.post(number.into(), label(number), 1, text));
        assert!(reader.join().unwrap());
    });
}

#[test]
fn a_slot_is_free_once_all_its_readers_have_left() {
    check(2, || {
        let writer = Shared::new();
        writer.post(0, for_all(0), 2, TEXTS[0]);
        let readers = [writer.clone(), writer.clone()].map(|it| thread::spawn(move || it.expect(for_all(0), TEXTS[0])));
        writer.post(SLOTS as u32, for_all(1), 2, TEXTS[1]);
        let [first, second] = readers.map(|reader| reader.join().unwrap());
        assert!(first != second, "exactly one reader is the last");
    });
}

#[test]
fn a_board_goes_to_a_new_team_empty_and_only_after_the_old_one_has_left() {
    check(3, || {
        let writer = Shared::new();
        let (board, other_member) = (writer.board(), writer.clone());
        assert!(board.try_reserve());
        let other_member = thread::spawn(move || {
            other_member.expect_note(0, TEXTS[0]);
            other_member.expect(for_all(0), TEXTS[0]);
            other_member.expect_note(0, TEXTS[0]);
            other_member.board().leave();
        });
        board.admit(2);
        writer.post_note(0, TEXTS[0]);
        writer.post(0, for_all(0), 1, TEXTS[0]);
        board.leave();
        spin_until(|| board.try_reserve().then_some(()));
        // SAFETY: nothing is posted, so nothing is read.
        assert!(unsafe { board.notes.read(0).is_none() && board.try_take(for_all(0), |_| ()).is_none() });
        writer.post_note(0, TEXTS[1]);
        other_member.join().unwrap();
    });
}
