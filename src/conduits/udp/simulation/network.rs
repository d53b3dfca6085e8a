//! A network on a virtual clock that loses, repeats, delays and queues datagrams as its choices decide.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::IoSlice;

use crate::conduits::udp::protocol::{MICROSECOND, Network, Time, Train};

/// The source of every choice: a fuzzer's bytes while they last, and then a seeded generator (SplitMix64).
pub struct Choices {
    script: std::vec::IntoIter<u8>,
    state: u64,
}

impl Choices {
    pub fn new(seed: u64, script: &[u8]) -> Choices {
        Choices { script: Vec::from(script).into_iter(), state: seed }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        if let Some(byte) = self.script.next() {
            return usize::from(byte) * bound / 256;
        }
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound.max(1) as u64) as usize
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        chance > 0 && self.below(100) < chance
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// How the network behaves. Chances are in percent, for each datagram.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub loss: usize,
    pub duplication: usize,
    /// The chance that the sender's socket is full.
    pub refusal: usize,
    pub latency: Time,
    /// Up to this much is added to the latency, which reorders datagrams.
    pub jitter: Time,
    /// Longer datagrams vanish.
    pub longest: usize,
    /// The bytes that may wait for the link into a rank, and the nanoseconds that it takes for each.
    pub queue: usize,
    pub byte_time: Time,
}

impl Conditions {
    pub const CLEAN: Conditions = Conditions {
        loss: 0,
        duplication: 0,
        refusal: 0,
        latency: 10 * MICROSECOND,
        jitter: 0,
        longest: 1472,
        queue: 4 << 20,
        byte_time: 1,
    };
}

/// The time, the order of entry, the rank to run, and the datagram that it receives, if any.
type Event = (Time, usize, usize, Vec<u8>);

pub struct Wire {
    pub now: Time,
    pub conditions: Conditions,
    pub choices: Choices,
    /// Every datagram offered, and those that found a queue full.
    pub datagrams: usize,
    pub overflows: usize,
    events: BinaryHeap<Reverse<Event>>,
    entered: usize,
    /// By rank: when its link has carried all that is queued.
    busy_until: Vec<Time>,
}

impl Wire {
    pub fn new(ranks: usize, conditions: Conditions, choices: Choices) -> Wire {
        let (events, busy_until) = (BinaryHeap::new(), vec![0; ranks]);
        Wire { now: 0, conditions, choices, datagrams: 0, overflows: 0, events, entered: 0, busy_until }
    }

    pub fn schedule(&mut self, at: Time, rank: usize, datagram: Vec<u8>) {
        self.entered += 1;
        self.events.push(Reverse((at, self.entered, rank, datagram)));
    }

    /// Moves the clock to the next event, unless that is after `limit`.
    pub fn next_event(&mut self, limit: Time) -> Option<(usize, Vec<u8>)> {
        self.events.peek().filter(|Reverse((at, ..))| *at <= limit)?;
        let Reverse((at, _, rank, datagram)) = self.events.pop()?;
        self.now = self.now.max(at);
        Some((rank, datagram))
    }

    fn carry(&mut self, peer: usize, datagram: &[u8]) {
        let Conditions { loss, duplication, latency, jitter, longest, queue, byte_time, .. } = self.conditions;
        self.datagrams += 1;
        if datagram.len() > longest || self.choices.percent(loss) {
            return;
        }
        let carried = self.busy_until[peer].max(self.now) + datagram.len() as Time * byte_time;
        if carried - self.now > queue as Time * byte_time {
            self.overflows += 1;
            return;
        }
        self.busy_until[peer] = carried;
        // A copy may come long after its original.
        for spread in
            [jitter, 50 * (latency + jitter)].into_iter().take(1 + usize::from(self.choices.percent(duplication)))
        {
            let delay = if spread == 0 { 0 } else { self.choices.below(spread as usize) as Time };
            self.schedule(carried + latency + delay, peer, datagram.to_vec());
        }
    }
}

impl Network for Wire {
    fn send(&mut self, peer: usize, datagram: &[u8]) -> bool {
        self.send_train(peer, Train { length: datagram.len(), count: 1, runs: &[IoSlice::new(datagram)] }) == 1
    }

    fn send_train(&mut self, peer: usize, train: Train<'_>) -> usize {
        let (count, train) = (train.count, train.datagrams().collect::<Vec<_>>());
        assert_eq!(train.len(), count);
        let (last, rest) = train.split_last().expect("a train is not empty");
        assert!(rest.iter().all(|datagram| datagram.len() == train[0].len()) && last.len() <= train[0].len());
        assert!(train.len() <= 64 && train.iter().map(|datagram| datagram.len()).sum::<usize>() <= 65_507);
        let taken =
            if self.choices.percent(self.conditions.refusal) { self.choices.below(train.len()) } else { train.len() };
        train[..taken].iter().for_each(|datagram| self.carry(peer, datagram));
        taken
    }
}
