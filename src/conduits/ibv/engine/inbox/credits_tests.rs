//! Drives the credits with every order of events that a network could give.

use std::collections::VecDeque;

use super::credits::*;
use crate::conduits::ibv::engine::header::{Content, Credit, Grant};

/// Senders, one receiver, and what is on its way in each direction. Notices overtake anything.
struct World {
    lender: Lender,
    held: Vec<HeldCredits>,
    messages: VecDeque<(usize, usize, Credit)>,
    notices: Vec<(usize, usize, Content, Grant)>,
    queued: [VecDeque<(usize, Credit)>; 3],
}

fn source(peer: usize) -> Source {
    Source { peer: peer as u32, lane: 0 }
}

impl World {
    fn new(peers: usize, budget: u32, largest_window: u16) -> World {
        let (lender, held) = (Lender::new(peers, budget, largest_window), (0..peers).map(|_| Default::default()));
        World { lender, held: held.collect(), messages: VecDeque::new(), notices: vec![], queued: Default::default() }
    }

    fn send(&mut self, peer: usize, class: usize, length: usize) -> bool {
        let credit = self.held[peer].spend(class, length);
        self.messages.extend(credit.map(|credit| (peer, class, credit)));
        if credit.is_none() && self.held[peer].should_ask(class) {
            self.notices.push((peer, class, Content::Ask, Grant::default()));
        }
        credit.is_some()
    }

    fn carry_message(&mut self) {
        if let Some((peer, class, credit)) = self.messages.pop_front() {
            self.lender.arrived(source(peer), class, credit);
            self.queued[class].push_back((peer, credit));
        }
    }

    fn carry_notice(&mut self, choice: usize) {
        if let Some(notice) = self.lender.notices.pop_front() {
            let grant = Grant::unpack(self.lender.grant_for(notice).pack());
            self.notices.push((notice.about.peer as usize, notice.class, notice.content, grant));
        }
        let Some(index) = choice.checked_rem(self.notices.len()) else { return };
        let (peer, class, content, grant) = self.notices.swap_remove(index);
        match content {
            Content::Ask => self.lender.asked(source(peer), class),
            Content::Return(count) => self.lender.returned(source(peer), class, count),
            Content::Recall => {
                self.notices.push((peer, class, Content::Return(self.held[peer].give_back(class)), grant))
            }
            _ => self.held[peer].add(grant),
        }
    }

    fn deliver(&mut self, class: usize) {
        if let Some((peer, credit)) = self.queued[class].pop_front() {
            self.lender.delivered(source(peer), class, credit);
        }
    }

    /// Lets everything arrive, and delivers all but class 0.
    fn settle(&mut self) {
        for _ in 0..300 {
            self.carry_message();
            self.carry_notice(0);
            (1..3).for_each(|class| self.deliver(class));
        }
    }
}

#[test]
fn no_order_of_events_overdraws_the_budget_or_leaves_a_sender_without_credit() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (peers, budget) = (random.usize(1..6), random.u32(1..40));
        let mut world = World::new(peers, budget, random.u16(1..200));
        for _ in 0..3000 {
            let (peer, class) = (random.usize(0..peers), random.usize(0..3));
            match random.u32(0..20) {
                0..6 => drop(world.send(peer, class, random.usize(0..2 * SMALL_BYTES))),
                6..10 => world.carry_message(),
                10..14 => world.carry_notice(random.usize(..)),
                14..18 => world.deliver(class),
                18 => world.held[peer].add(world.lender.grant_to(peer)),
                _ => world.lender.sweep(),
            }
            let full = world.queued[class].iter().filter(|(_, credit)| *credit == Credit::Full).count();
            assert!(full <= budget as usize && world.queued[class].len() <= full + peers, "seed {seed}");
            // Each takes a receive that no credit stands for.
            let asks = world.notices.iter().filter(|ask| (ask.0, ask.1, ask.2) == (peer, class, Content::Ask));
            assert!(asks.count() <= 1, "seed {seed}");
        }
        // Class 0 is never delivered from here on, as when its handler blocks. The others must not suffer.
        for (peer, class) in (0..peers).flat_map(|peer| [(peer, 1), (peer, 2)]) {
            let mut attempt = || {
                world.settle();
                world.send(peer, class, SMALL_BYTES + 1) || {
                    world.lender.sweep();
                    false
                }
            };
            assert!((0..8).any(|_| attempt()), "seed {seed}");
        }
    }
}

#[test]
fn a_busy_sender_gets_the_window_of_one_that_has_fallen_idle() {
    let mut world = World::new(2, 16, 16);
    for peer in [0, 1] {
        for _ in 0..10 {
            while world.send(peer, 1, 1000) {}
            world.settle();
            world.lender.sweep();
        }
        world.settle();
        // Credits that are owed come when the sender asks, so what counts is how much it can queue.
        for _ in 0..100 {
            world.send(peer, 1, 1000);
            world.carry_message();
            world.carry_notice(0);
        }
        assert_eq!((world.queued[1].len(), world.held[1 - peer].count(1)), (16, 1));
        world.settle();
    }
}

#[test]
fn a_single_small_message_draws_no_notice() {
    let mut world = World::new(1, 16, 16);
    assert!(world.send(0, 1, SMALL_BYTES));
    world.carry_message();
    world.deliver(1);
    assert!(world.notices.is_empty() && world.lender.notices.is_empty());
}
