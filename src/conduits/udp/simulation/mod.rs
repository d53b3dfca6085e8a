//! Runs the protocol between simulated ranks, and checks every byte that they move.

pub mod fuzz;
mod network;
#[cfg(test)]
mod sharing;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use network::{Choices, Conditions, Wire};

use super::protocol::wire::Sequence;
use super::protocol::{Config, Endpoint, MAX_MESSAGE, MILLISECOND, Memory, NEVER, Station, Time, Unreachable};
use crate::base::address::Address;
use crate::base::lane::Lane;
use crate::conduits::conduit::{Class, Outgoing};

const TOKEN: u64 = 0x0123_4567_89ab_cdef;
/// Segment 0 has a region of this length for each actor to put into. Segment 1 is this much noise, to get from.
const REGION: usize = 256 << 10;

#[derive(Clone)]
struct Segments(Rc<RefCell<[Vec<u8>; 2]>>);

// SAFETY: the range is checked, and the vectors never move or grow.
unsafe impl Memory for Segments {
    fn locate(&self, segment: u32, offset: u64, length: usize) -> Option<*mut u8> {
        let mut segments = self.0.borrow_mut();
        let bytes = segments.get_mut(segment as usize)?;
        (offset.checked_add(length as u64)? <= bytes.len() as u64)
            .then(|| bytes.as_mut_ptr().wrapping_add(offset as usize))
    }
}

/// Something for a rank to do, with its length.
#[derive(Clone, Copy, Debug)]
enum Operation {
    Send(Class, usize),
    Put(usize),
    Get(usize),
}

impl Operation {
    fn random(choices: &mut Choices) -> Operation {
        let longest = choices.pick(&[8, 8, 80, 80, 1500, 1500, 9000, 70_000]);
        // Now and then one is long enough not to be copied.
        let longest = if longest > MAX_MESSAGE && choices.percent(25) { REGION } else { longest };
        let length = if longest == REGION { longest - choices.below(60_000) } else { choices.below(longest + 1) };
        match choices.below(5) {
            class @ 0..3 => Operation::Send(Class::ALL[class], length.min(MAX_MESSAGE)),
            3 => Operation::Put(length.max(1)),
            _ => Operation::Get(length.max(1)),
        }
    }
}

/// A put or get that is under way, of the noise at `offset`.
struct Transfer {
    sequence: u64,
    offset: usize,
    length: usize,
    /// Where a get's data goes.
    target: Option<Vec<u8>>,
}

/// What a rank has to do with one peer, and how far it has come.
#[derive(Default)]
struct Pair {
    plan: VecDeque<Operation>,
    transfers: VecDeque<Transfer>,
    /// Where the next transfer starts.
    offset: usize,
    sent: [usize; 3],
}

/// One lane of one rank.
struct Actor {
    station: Arc<Station>,
    endpoint: Endpoint<Segments>,
    segments: Segments,
    pairs: BTreeMap<usize, Pair>,
    /// By source and class.
    received: BTreeMap<(usize, usize), usize>,
    /// While set, the rank takes no user message.
    computing: bool,
    wake_at: Time,
}

/// What the ranks of a simulation have in common.
#[derive(Clone, Copy)]
struct Setup {
    ranks: usize,
    lanes: usize,
    start: u32,
    ceiling: u16,
    receive_buffer: usize,
    timeout: Time,
}

impl Setup {
    const PAIR: Setup = Setup { ranks: 2, lanes: 1, start: 0, ceiling: 1472, receive_buffer: 8 << 20, timeout: NEVER };

    fn station(&self, rank: usize) -> Arc<Station> {
        let Setup { receive_buffer, timeout, .. } = *self;
        let config = Config { rank, token: TOKEN, start: Sequence(self.start), receive_buffer, timeout };
        Station::new(config, (0..self.ranks).map(|_| self.ceiling))
    }

    fn endpoint(&self, rank: usize, segments: &Segments) -> Endpoint<Segments> {
        Endpoint::new(self.station(rank), Lane::FIRST, segments.clone())
    }
}

struct World {
    wire: Wire,
    /// Every rank's first lane, then every rank's second, and so on.
    actors: Vec<Actor>,
    ranks: usize,
    noise: Vec<u8>,
    /// Operations planned and not yet seen to be complete.
    unfinished: usize,
    /// Whether each put or get waits for the one before.
    blocking: bool,
}

impl World {
    fn new(setup: Setup, conditions: Conditions, choices: Choices) -> World {
        let noise: Vec<u8> = (0..REGION as u32).map(|at| (at.wrapping_mul(at ^ 0x9e37_79b9) >> 13) as u8 | 1).collect();
        let ranks: Vec<_> = (0..setup.ranks).map(|rank| (setup.station(rank), Segments(Rc::default()))).collect();
        let actor = |index: usize| {
            let ((station, segments), (pairs, received)) = (ranks[index % setup.ranks].clone(), Default::default());
            let endpoint = Endpoint::new(station.clone(), Lane::at(index / setup.ranks), segments.clone());
            Actor { station, endpoint, segments, pairs, received, computing: false, wake_at: NEVER }
        };
        let (wire, actors) = (Wire::new(setup.ranks, conditions, choices), (0..setup.ranks * setup.lanes).map(actor));
        World { wire, actors: actors.collect(), ranks: setup.ranks, noise, unfinished: 0, blocking: false }
    }

    /// `from` is an actor, and `to` a rank.
    fn plan(&mut self, from: usize, to: usize, operations: impl IntoIterator<Item = Operation>) {
        if self.actors[to].segments.0.borrow()[0].is_empty() {
            *self.actors[to].segments.0.borrow_mut() = [vec![0; self.actors.len() * REGION], self.noise.clone()];
        }
        for operation in operations {
            self.actors[from].pairs.entry(to).or_default().plan.push_back(operation);
            self.unfinished += 1;
        }
        self.wire.schedule(self.wire.now, from, Vec::new());
    }

    /// Plans `count` random operations from each actor to each other rank.
    fn plan_randomly(&mut self, count: usize) {
        let ranks = self.ranks;
        let pairs = (0..self.actors.len() * ranks).map(|pair| (pair / ranks, pair % ranks));
        for (from, to) in pairs.filter(|(from, to)| from % ranks != *to) {
            let operations: Vec<_> = (0..count).map(|_| Operation::random(&mut self.wire.choices)).collect();
            self.plan(from, to, operations);
        }
    }

    /// Runs until nothing is unfinished or `span` has passed, and returns how long it took.
    fn run(&mut self, span: Time) -> Result<Time, Unreachable> {
        let start = self.wire.now;
        while self.unfinished > 0 && self.step(start + span)? {}
        Ok(self.wire.now - start)
    }

    /// Runs to the end, and checks that the ranks then fall silent and that no put lands a second time.
    fn finish(&mut self) -> Time {
        let limit = 3_600_000 * MILLISECOND;
        let took = self.run(limit).expect("nobody gives up");
        assert_eq!(self.unfinished, 0, "every operation completes");
        let limit = self.wire.now + limit;
        while self.step(limit).expect("nobody gives up") {}
        let zeroes = vec![0; REGION];
        for actor in &self.actors {
            assert!(actor.endpoint.is_drained() && actor.endpoint.outstanding().is_empty());
            assert_eq!(actor.endpoint.deadline(), NEVER, "an idle rank has no timer");
            assert!(actor.segments.0.borrow()[0].chunks(REGION).all(|region| region == zeroes), "a put landed twice");
            let counters = actor.endpoint.counters();
            assert_eq!((counters.stray, counters.malformed, counters.out_of_bounds), (0, 0, 0));
        }
        took
    }

    /// Runs the next event, if there is one by `limit`.
    fn step(&mut self, limit: Time) -> Result<bool, Unreachable> {
        let Some((mut index, datagram)) = self.wire.next_event(limit) else { return Ok(false) };
        let now = self.wire.now;
        if !datagram.is_empty() {
            index += self.ranks * self.actors[index].station.split_by_lane(&mut &datagram[..]).0.index();
            self.actors[index].endpoint.handle_datagrams(now, &datagram);
        }
        let endpoint = &mut self.actors[index].endpoint;
        endpoint.transmit(now);
        endpoint.handle_timeout(now)?;
        self.deliver(index);
        let mut pairs = std::mem::take(&mut self.actors[index].pairs);
        for (&peer, pair) in &mut pairs {
            self.complete(index, peer, pair);
            while self.start(index, peer, pair).is_some() {}
        }
        let actor = &mut self.actors[index];
        actor.pairs = pairs;
        actor.endpoint.transmit(now);
        send(&mut actor.endpoint, &mut self.wire);
        let deadline = actor.endpoint.deadline();
        if deadline < actor.wake_at || actor.wake_at <= now {
            actor.wake_at = deadline;
            if deadline != NEVER {
                self.wire.schedule(deadline, index, Vec::new());
            }
        }
        Ok(true)
    }

    /// Checks that messages come once, whole and in order.
    fn deliver(&mut self, index: usize) {
        let actor = &mut self.actors[index];
        for class in Class::ALL.into_iter().filter(|&class| class == Class::Internal || !actor.computing) {
            if !actor.endpoint.has_messages(class) {
                continue;
            }
            let batch = actor.endpoint.take_messages(class);
            for message in batch.iter(Lane::FIRST) {
                let number = actor.received.entry((message.source, class as usize)).or_default();
                assert_eq!(message.tag, message_tag(*number, message.bytes.len()), "out of order, or cut short");
                assert!(self.noise[*number % 4096..].starts_with(message.bytes), "a message is garbled");
                (*number, self.unfinished) = (*number + 1, self.unfinished - 1);
            }
            actor.endpoint.release(class, batch);
        }
    }

    /// Checks the transfers that are said to be complete. A put is then wiped, so that a second landing shows.
    fn complete(&mut self, index: usize, peer: usize, pair: &mut Pair) {
        let completed = self.actors[index].endpoint.counts().get(peer).completed;
        while pair.transfers.front().is_some_and(|transfer| transfer.sequence <= completed) {
            let Some(Transfer { offset, length, mut target, .. }) = pair.transfers.pop_front() else { break };
            let mut segments = self.actors[peer].segments.0.borrow_mut();
            let landed = &mut target.as_deref_mut().unwrap_or(&mut segments[0][index * REGION + offset..])[..length];
            assert!(*landed == self.noise[offset..offset + length], "a transfer is complete without its data");
            landed.copy_from_slice(&vec![0; length]);
            self.unfinished -= 1;
        }
    }

    fn start(&mut self, index: usize, peer: usize, pair: &mut Pair) -> Option<()> {
        let (endpoint, operation) = (&mut self.actors[index].endpoint, pair.plan.front_mut()?);
        let putting = matches!(operation, Operation::Put(_));
        let remaining = match operation {
            &mut Operation::Send(class, length) => {
                let number = &mut pair.sent[class as usize];
                let (body, trailer) =
                    self.noise[*number % 4096..][..length].split_at(length - length.min(*number % 89));
                let message = Outgoing { class, tag: message_tag(*number, length), body, trailer };
                let room = endpoint.has_room(peer, class, length);
                assert_eq!(endpoint.try_send(peer, message), room);
                *number += usize::from(room);
                room.then_some(0)?
            }
            Operation::Put(length) | Operation::Get(length) => {
                let offset = if pair.offset + *length > REGION { 0 } else { pair.offset };
                // The region is a ring, and its oldest transfer must not be overrun.
                let overruns = |oldest: &Transfer| match oldest.offset < pair.offset {
                    true => offset == 0 && oldest.offset < *length,
                    false => offset == 0 || oldest.offset < offset + *length,
                };
                if pair.transfers.front().is_some_and(|oldest| self.blocking || overruns(oldest)) {
                    return None;
                }
                let mut target = (!putting).then(|| vec![0; *length]);
                let at = |segment, offset: usize| Address { rank: peer, segment, offset: offset as u64 };
                // SAFETY: both buffers have `length` bytes, and are kept until the transfer completes.
                let started = unsafe {
                    match &mut target {
                        None => {
                            let (to, source) = (at(0, index * REGION + offset), self.noise[offset..].as_ptr());
                            match endpoint.would_borrow(to, *length) {
                                true => endpoint.try_put_lent(to, source, *length),
                                false => endpoint.try_put(to, source, *length),
                            }
                        }
                        Some(target) => endpoint.try_get(at(1, offset), target.as_mut_ptr(), *length),
                    }
                }?;
                pair.transfers.push_back(Transfer {
                    sequence: started.sequence,
                    offset,
                    length: started.length,
                    target,
                });
                (pair.offset, *length) = (offset + started.length, *length - started.length);
                *length
            }
        };
        match remaining {
            0 => drop(pair.plan.pop_front()),
            _ => self.unfinished += 1,
        }
        let now = self.wire.now;
        endpoint.dispatch(peer, self.blocking, || now);
        Some(())
    }
}

/// Sends all that the endpoint has decided on, until the network refuses.
fn send(endpoint: &mut Endpoint<Segments>, wire: &mut Wire) {
    while let Some(mut batch) = endpoint.take_batch(|| wire.now) {
        // SAFETY: the endpoint is borrowed.
        unsafe { batch.send(wire) };
        endpoint.return_batch(batch, || wire.now);
    }
}

fn message_tag(number: usize, length: usize) -> u16 {
    (number + 31 * length) as u16
}

/// A few ranks do random things over a network whose faults are random too.
fn run_random_world(mut choices: Choices, operations: usize) {
    let setup = Setup {
        ranks: 2 + choices.below(2),
        lanes: choices.pick(&[1, 1, 2]),
        // Most runs cross the point where the numbers wrap, or where their sign changes.
        start: choices.pick(&[0, i32::MAX as u32, u32::MAX]).wrapping_sub(choices.below(200) as u32),
        ceiling: choices.pick(&[1472, 1472, 8972, 65_507, 548]),
        receive_buffer: choices.pick(&[128 << 10, 416 << 10, 8 << 20]),
        timeout: NEVER,
    };
    let conditions = Conditions {
        loss: choices.pick(&[0, 1, 10, 20, 30]),
        duplication: choices.pick(&[0, 5, 30]),
        refusal: choices.pick(&[0, 0, 20]),
        latency: choices.pick(&[2_000, 50_000, 20_000_000]),
        jitter: choices.pick(&[0, 20_000, 2_000_000]),
        longest: choices.pick(&[65_507, 65_507, 1472, 1372, 548]),
        queue: choices.pick(&[80 << 10, 4 << 20]),
        ..Conditions::CLEAN
    };
    let mut world = World::new(setup, conditions, choices);
    world.blocking = world.wire.choices.percent(20);
    world.plan_randomly(operations);
    // Part of the way through, the path may narrow. Afterwards the flows go dormant, and must wake correctly.
    let span = world.wire.choices.below(20) as Time * conditions.latency;
    world.run(span).expect("nobody gives up");
    world.wire.conditions.longest = conditions.longest.min(world.wire.choices.pick(&[65_507, 65_507, 1252, 548]));
    world.finish();
    world.plan_randomly(operations / 4);
    world.finish();
}
