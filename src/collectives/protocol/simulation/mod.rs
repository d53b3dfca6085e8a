//! A team of any size in one thread. Members take their steps in a seeded random order, with as little buffering as a
//! port may have, and every message carries a clock that counts the rounds before it.

mod tests;

use std::cell::{Cell, OnceCell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use super::{Call, Combine, run};
use crate::base::error::Result;
use crate::core::exchange::{Heading, List, Port, Roster, Route, Scratch, Source};

#[derive(Clone, Copy, Debug)]
struct Shape {
    size: usize,
    per_host: usize,
    /// Whether ranks are dealt to hosts in turn, and not in blocks.
    is_cyclic: bool,
    is_crowded: bool,
    /// A send waits for the readers of the one this many before it.
    slots: usize,
    note_room: usize,
    /// The most bytes in a message between hosts. Within one it is twice that.
    piece: usize,
}

impl Shape {
    fn new(size: usize, per_host: usize) -> Shape {
        Shape { size, per_host, is_cyclic: false, is_crowded: false, slots: 8, note_room: 4096, piece: 8192 }
    }

    fn rosters(self) -> impl Iterator<Item = Roster> {
        let Shape { size, per_host, is_cyclic, .. } = self;
        let hosts = size.div_ceil(per_host);
        let leaders = List::Strided { first: 0, step: if is_cyclic { 1 } else { per_host as isize }, length: hosts };
        (0..size).map(move |rank| {
            let first = rank - rank % per_host;
            let mates = match is_cyclic {
                true => (rank % hosts..size).step_by(hosts).collect(),
                false => (first..size.min(first + per_host)).collect(),
            };
            Roster::new(rank, List::counting(size), leaders.clone(), mates, !is_cyclic || hosts == 1 || hosts == size)
                .crowded(self.is_crowded)
        })
    }

    /// Runs `member` on every rank, for at most `calls` collectives. It gives the rounds of the slowest of those.
    fn simulate(self, seed: u64, calls: usize, member: impl AsyncFn(&Member<'_>)) -> usize {
        let desk = |roster| Desk {
            roster,
            inbox: RefCell::default(),
            slots: RefCell::new(vec![None; self.slots]),
            sent: Cell::new(0),
            notes: (0..calls).map(|_| OnceCell::new()).collect(),
            is_awake: Cell::new(true),
        };
        let (desks, awake) = (self.rosters().map(desk).collect(), RefCell::new((0..self.size).collect()));
        let world = World { shape: self, desks, awake, rounds: Cell::new(0) };
        let start = |desk| -> Option<Pin<Box<dyn Future<Output = ()>>>> {
            let (world, member) = (&world, &member);
            Some(Box::pin(
                async move { member(&Member { world, desk, call: Cell::new(0), clock: Cell::new(0) }).await },
            ))
        };
        let mut machines: Vec<_> = world.desks.iter().map(start).collect();
        let mut random = fastrand::Rng::with_seed(seed);
        while let Some(rank) = world.pick(&mut random) {
            let context = &mut Context::from_waker(Waker::noop());
            machines[rank].take_if(|machine| machine.as_mut().poll(context).is_ready());
        }
        assert_eq!(machines.iter().position(Option::is_some), None, "a rank is stuck: {self:?}, seed {seed}");
        assert!(world.desks.iter().all(|desk| desk.inbox.borrow().is_empty()), "a message is left: {self:?}");
        world.rounds.get()
    }
}

struct World {
    shape: Shape,
    desks: Vec<Desk>,
    awake: RefCell<Vec<usize>>,
    rounds: Cell<usize>,
}

/// What others can see of a member.
struct Desk {
    roster: Roster,
    inbox: RefCell<Vec<(Route, Rc<Message>)>>,
    /// A slot is free once only it holds its message.
    slots: RefCell<Vec<Option<Rc<Message>>>>,
    sent: Cell<usize>,
    notes: Vec<OnceCell<(Heading, Message)>>,
    is_awake: Cell<bool>,
}

struct Message {
    clock: usize,
    bytes: Scratch,
}

impl World {
    fn pick(&self, random: &mut fastrand::Rng) -> Option<usize> {
        let mut awake = self.awake.borrow_mut();
        let index = (!awake.is_empty()).then(|| random.usize(..awake.len()))?;
        self.desks[awake[index]].is_awake.set(false);
        Some(awake.swap_remove(index))
    }

    fn wake(&self, rank: usize) {
        if !self.desks[rank].is_awake.replace(true) {
            self.awake.borrow_mut().push(rank);
        }
    }
}

struct Member<'a> {
    world: &'a World,
    desk: &'a Desk,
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

    fn write(&self, bytes: Source<'_>) -> Message {
        Message { clock: self.clock.get() + 1, bytes: Scratch::copy_of(bytes) }
    }

    fn read<'a>(&self, message: &'a Message) -> Source<'a> {
        self.clock.set(self.clock.get().max(message.clock));
        *message.bytes.sink()
    }
}

impl Port for Member<'_> {
    fn roster(&self) -> &Roster {
        &self.desk.roster
    }

    fn note_room(&self) -> usize {
        self.world.shape.note_room
    }

    fn post_note(&self, heading: Heading, bytes: Source<'_>) {
        assert!(self.desk.notes[self.call.get()].set((heading, self.write(bytes))).is_ok());
        self.roster().nodes.mates.iter().for_each(|&mate| self.world.wake(mate));
    }

    fn note(&self, seat: usize) -> Option<(Heading, Source<'_>)> {
        let (heading, note) = self.world.desks[self.roster().nodes.mates[seat]].notes[self.call.get()].get()?;
        Some((*heading, self.read(note)))
    }

    fn piece(&self, route: Route) -> usize {
        let (Route::Direct(rank) | Route::Shared(rank)) = route;
        self.world.shape.piece << usize::from(self.roster().nodes.seat_of(rank).is_some())
    }

    fn try_send(&self, route: Route, bytes: Source<'_>) -> bool {
        let (rank, mut slots) = (self.roster().rank, self.desk.slots.borrow_mut());
        let slot = &mut slots[self.desk.sent.get() % self.world.shape.slots];
        if slot.as_ref().is_some_and(|message| Rc::strong_count(message) > 1) {
            return false;
        }
        assert!(!bytes.is_empty() && bytes.len() <= self.piece(route));
        let message = slot.insert(Rc::new(self.write(bytes)));
        self.desk.sent.set(self.desk.sent.get() + 1);
        let deliver = |reader: usize, route| {
            self.world.desks[reader].inbox.borrow_mut().push((route, message.clone()));
            self.world.wake(reader);
        };
        match route {
            Route::Direct(reader) => deliver(reader, Route::Direct(rank)),
            Route::Shared(_) => {
                self.roster().nodes.mates.iter().filter(|&&mate| mate != rank).for_each(|&mate| deliver(mate, route));
            }
        }
        true
    }

    fn try_receive(&self, route: Route, take: impl FnOnce(Source<'_>)) -> bool {
        let mut inbox = self.desk.inbox.borrow_mut();
        let Some(index) = inbox.iter().position(|&(from, _)| from == route) else { return false };
        take(self.read(&inbox.remove(index).1));
        let (Route::Direct(sender) | Route::Shared(sender)) = route;
        if self.world.desks[sender].sent.get() >= self.world.shape.slots {
            self.world.wake(sender);
        }
        true
    }
}
