//! A team of any size in one thread. Members take their steps in a seeded random order, with as little buffering as a
//! port may have, and every message carries a clock that counts the rounds before it.

mod tests;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use super::{Call, Combine, run};
use crate::base::error::Result;
use crate::core::sync::{Claim, Group, List, Port, Roster, Route, Scratch, Source, Stage};

#[derive(Clone, Copy, Debug)]
struct Shape {
    size: usize,
    per_host: usize,
    /// Whether ranks are dealt to hosts in turn, and not in blocks.
    is_cyclic: bool,
    /// A send waits for the readers of the one this many before it.
    slots: usize,
    note_room: usize,
    /// The most bytes in a message between hosts. Within one it is twice that.
    piece: usize,
}

impl Shape {
    fn new(size: usize, per_host: usize) -> Shape {
        Shape { size, per_host, is_cyclic: false, slots: 8, note_room: 4096, piece: 8192 }
    }

    fn rosters(self) -> impl Iterator<Item = Roster> {
        let Shape { size, per_host, is_cyclic, .. } = self;
        let hosts = size.div_ceil(per_host);
        let leaders = List::Strided { first: 0, step: if is_cyclic { 1 } else { per_host as isize }, length: hosts };
        (0..size).map(move |rank| {
            let first = rank - rank % per_host;
            let local_ranks = match is_cyclic {
                true => (rank % hosts..size).step_by(hosts).collect(),
                false => (first..size.min(first + per_host)).collect(),
            };
            Roster::new(
                rank,
                List::counting(size),
                leaders.clone(),
                local_ranks,
                !is_cyclic || hosts == 1 || hosts == size,
            )
        })
    }

    /// Runs `member` on every rank, for at most `calls` collectives. It gives the rounds of the slowest of those.
    fn simulate(self, seed: u64, calls: usize, member: impl AsyncFn(&Member<'_>)) -> usize {
        let exterior = |roster| Exterior {
            roster,
            inbox: RefCell::default(),
            slots: RefCell::new(vec![None; self.slots]),
            sent: Cell::new(0),
            notes: (0..calls).map(|_| Versions::default()).collect(),
            counters: RefCell::default(),
            stage: Cell::new(None),
            is_awake: Cell::new(true),
        };
        let (exteriors, awake) = (self.rosters().map(exterior).collect(), RefCell::new((0..self.size).collect()));
        let world = World { shape: self, exteriors, awake, rounds: Cell::new(0) };
        let start = |exterior| -> Option<Pin<Box<dyn Future<Output = ()>>>> {
            let (world, member) = (&world, &member);
            Some(Box::pin(
                async move { member(&Member { world, exterior, call: Cell::new(0), clock: Cell::new(0) }).await },
            ))
        };
        let mut machines: Vec<_> = world.exteriors.iter().map(start).collect();
        let mut random = fastrand::Rng::with_seed(seed);
        while let Some(rank) = world.pick(&mut random) {
            let context = &mut Context::from_waker(Waker::noop());
            machines[rank].take_if(|machine| machine.as_mut().poll(context).is_ready());
        }
        assert_eq!(machines.iter().position(Option::is_some), None, "a rank is stuck: {self:?}, seed {seed}");
        assert!(
            world.exteriors.iter().all(|exterior| exterior.inbox.borrow().is_empty()),
            "a message is left: {self:?}"
        );
        world.rounds.get()
    }
}

struct World {
    shape: Shape,
    exteriors: Vec<Exterior>,
    awake: RefCell<Vec<usize>>,
    rounds: Cell<usize>,
}

/// What others can see of a member.
struct Exterior {
    roster: Roster,
    inbox: RefCell<Vec<(Route, Rc<Message>)>>,
    /// A slot is free once only it holds its message.
    slots: RefCell<Vec<Option<Rc<Message>>>>,
    sent: Cell<usize>,
    /// For each call.
    notes: Vec<Versions>,
    /// By depth, for the groups that start at this seat: the parts that have arrived, whether any has a note, and when.
    counters: RefCell<HashMap<usize, (usize, bool, usize)>>,
    /// The call, its stage, whether there is a note, and who set it when.
    stage: Cell<Option<Opening>>,
    is_awake: Cell<bool>,
}

type Opening = (usize, Stage, bool, (usize, usize));

/// A note, and each that has been posted over it.
#[derive(Default)]
struct Versions(OnceCell<Box<(Claim, Message, Versions)>>);

impl Versions {
    fn all(&self) -> impl Iterator<Item = &(Claim, Message, Versions)> {
        std::iter::successors(self.0.get(), |version| version.2.0.get()).map(|version| &**version)
    }
}

struct Message {
    writer: usize,
    clock: usize,
    bytes: Scratch,
}

impl World {
    fn pick(&self, random: &mut fastrand::Rng) -> Option<usize> {
        let mut awake = self.awake.borrow_mut();
        let index = (!awake.is_empty()).then(|| random.usize(..awake.len()))?;
        self.exteriors[awake[index]].is_awake.set(false);
        Some(awake.swap_remove(index))
    }

    fn wake(&self, rank: usize) {
        if !self.exteriors[rank].is_awake.replace(true) {
            self.awake.borrow_mut().push(rank);
        }
    }
}

struct Member<'a> {
    world: &'a World,
    exterior: &'a Exterior,
    call: Cell<usize>,
    clock: Cell<usize>,
}

impl Member<'_> {
    async fn run(&self, call: Call<'_>, combine: &dyn Combine) -> Result<()> {
        let call = call.with(combine);
        call.check(self.roster())?;
        let verdict = run(self, &call, combine).await;
        self.call.set(self.call.get() + 1);
        self.world.rounds.set(self.world.rounds.get().max(self.clock.take()));
        verdict
    }

    fn seat(&self, seat: usize) -> &Exterior {
        &self.world.exteriors[self.roster().nodes.local_ranks[seat]]
    }

    fn write(&self, bytes: Source<'_>) -> Message {
        Message { writer: self.roster().rank, clock: self.clock.get(), bytes: Scratch::copy_of(bytes) }
    }

    /// Learning of another member's step takes a round.
    fn hear(&self, rank: usize, clock: usize) {
        self.clock.set(self.clock.get().max(clock + usize::from(rank != self.roster().rank)));
    }

    fn read<'a>(&self, message: &'a Message) -> Source<'a> {
        self.hear(message.writer, message.clock);
        *message.bytes.sink()
    }
}

impl Port for Member<'_> {
    fn roster(&self) -> &Roster {
        &self.exterior.roster
    }

    fn note_room(&self) -> usize {
        self.world.shape.note_room
    }

    fn post_note(&self, seat: usize, claim: Claim, bytes: Source<'_>) {
        let first = &self.seat(seat).notes[self.call.get()];
        let free = first.all().last().map_or(first, |version| &version.2);
        free.0.get_or_init(|| Box::new((claim, self.write(bytes), Versions::default())));
    }

    fn note(&self, seat: usize) -> Option<(Claim, Source<'_>)> {
        let (claim, note, _) = self.seat(seat).notes[self.call.get()].all().last()?;
        Some((*claim, self.read(note)))
    }

    fn wake_node(&self) {
        self.roster().nodes.local_ranks.iter().for_each(|&other| self.world.wake(other));
    }

    fn count_in(&self, group: Group, has_note: bool) -> Option<bool> {
        let mut counters = self.seat(group.first).counters.borrow_mut();
        let (count, has_any, clock) = counters.remove(&group.depth).unwrap_or_default();
        if count + 1 < group.parts {
            counters.insert(group.depth, (count + 1, has_any || has_note, clock.max(self.clock.get() + 1)));
            return None;
        }
        self.clock.set(self.clock.get().max(clock));
        Some(has_any || has_note)
    }

    fn set_stage(&self, stage: Stage, has_note: bool) {
        self.seat(0).stage.set(Some((self.call.get(), stage, has_note, (self.roster().rank, self.clock.get()))));
        self.wake_node();
    }

    fn is_at(&self, stage: Stage) -> Option<bool> {
        let (call, found, has_note, (setter, clock)) = self.seat(0).stage.get()?;
        ((call, found) == (self.call.get(), stage)).then(|| {
            self.hear(setter, clock);
            has_note
        })
    }

    fn piece(&self, route: Route) -> usize {
        let (Route::Direct(rank) | Route::Shared(rank)) = route;
        self.world.shape.piece << usize::from(self.roster().nodes.seat_of(rank).is_some())
    }

    fn try_send(&self, route: Route, bytes: Source<'_>) -> bool {
        let (rank, mut slots) = (self.roster().rank, self.exterior.slots.borrow_mut());
        let slot = &mut slots[self.exterior.sent.get() % self.world.shape.slots];
        if slot.as_ref().is_some_and(|message| Rc::strong_count(message) > 1) {
            return false;
        }
        assert!(!bytes.is_empty() && bytes.len() <= self.piece(route));
        let message = slot.insert(Rc::new(self.write(bytes)));
        self.exterior.sent.set(self.exterior.sent.get() + 1);
        let deliver = |reader: usize, route| {
            self.world.exteriors[reader].inbox.borrow_mut().push((route, message.clone()));
            self.world.wake(reader);
        };
        match route {
            Route::Direct(reader) => deliver(reader, Route::Direct(rank)),
            Route::Shared(_) => {
                self.roster()
                    .nodes
                    .local_ranks
                    .iter()
                    .filter(|&&other| other != rank)
                    .for_each(|&other| deliver(other, route));
            }
        }
        true
    }

    fn try_receive(&self, route: Route, take: impl FnOnce(Source<'_>)) -> bool {
        let mut inbox = self.exterior.inbox.borrow_mut();
        let Some(index) = inbox.iter().position(|&(from, _)| from == route) else { return false };
        take(self.read(&inbox.remove(index).1));
        let (Route::Direct(sender) | Route::Shared(sender)) = route;
        if self.world.exteriors[sender].sent.get() >= self.world.shape.slots {
            self.world.wake(sender);
        }
        true
    }
}
