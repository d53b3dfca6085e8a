//! Finding the end of a **cascade**, in which messages cause messages. It is Dijkstra and Scholten's method, without I/O.
//!
//! Every counted message is acknowledged. A rank is *engaged* until its handlers have returned and its own messages have
//! been acknowledged. At first the program engages it, and when that ends it arrives at a vote. A later message engages
//! it again, and that one's acknowledgement waits until the engagement ends. So while there is work anywhere, a chain of
//! missing acknowledgements leads to a rank that has not arrived, and one vote is enough however deep the cascade.
//!
//! Acknowledgements are counts, and are sent only while a rank waits for the end.

use foldhash::HashMap;

#[derive(Default)]
pub(crate) struct Cascade {
    acknowledged: u64,
    running: usize,
    /// How many handlers have started.
    started: u64,
    engagement: Engagement,
    /// By source, the messages that may be acknowledged at once.
    owed: HashMap<usize, u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Engagement {
    #[default]
    Program,
    Message(usize),
    None,
}

/// Names a moment at which no handler was running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lull(u64);

impl Cascade {
    pub fn handle_acknowledgement(&mut self, count: u64) {
        self.acknowledged += count;
    }

    #[inline]
    pub fn begin_handler(&mut self, source: usize) {
        (self.running, self.started) = (self.running + 1, self.started + 1);
        match self.engagement {
            Engagement::None => self.engagement = Engagement::Message(source),
            _ => *self.owed.entry(source).or_default() += 1,
        }
    }

    #[inline]
    pub fn end_handler(&mut self) {
        self.running -= 1;
    }

    pub fn started(&self) -> u64 {
        self.started
    }

    pub fn lull(&self) -> Option<Lull> {
        (self.running == 0).then_some(Lull(self.started))
    }

    /// Ends the engagement if it can. Since `lull`, the caller has sent all that handlers had left in batches.
    /// `sent` is the rank's count of messages now, in which each is counted before it leaves.
    pub fn try_disengage(&mut self, lull: Lull, sent: u64) {
        if self.lull() == Some(lull) && self.acknowledged == sent {
            self.change_engagement(Engagement::None);
        }
    }

    /// Whether the rank may arrive at the vote.
    pub fn has_left_program(&self) -> bool {
        self.engagement != Engagement::Program
    }

    /// Follows the vote.
    pub fn return_to_program(&mut self) {
        self.change_engagement(Engagement::Program);
    }

    /// The acknowledgements to send, as ranks and counts.
    pub fn take_owed(&mut self) -> Vec<(usize, u64)> {
        self.owed.drain().collect()
    }

    fn change_engagement(&mut self, to: Engagement) {
        if let Engagement::Message(source) = std::mem::replace(&mut self.engagement, to) {
            *self.owed.entry(source).or_default() += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Handlers overlap, leave messages in batches, and race with the steps of the wait. The network keeps no order.
    #[test]
    fn all_ranks_arrive_once_the_cascade_has_ended_and_never_before() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (size, mut fuel) = (random.usize(1..6), random.usize(0..60));
            let mut ranks: Vec<Cascade> = (0..size).map(|_| Cascade::default()).collect();
            let (mut batched, mut lulls) = (vec![vec![random.usize(..size)]; size], vec![None; size]);
            let (mut messages, mut acknowledgements, mut handlers) = (Vec::new(), Vec::new(), Vec::new());
            let mut sent = vec![0; size];
            for step in 0.. {
                assert!(step < 100_000, "seed {seed} never ends");
                let rank = random.usize(..size);
                match random.u32(..6) {
                    0 if !messages.is_empty() => {
                        let (source, target): (usize, usize) = messages.swap_remove(random.usize(..messages.len()));
                        ranks[target].begin_handler(source);
                        handlers.push(target);
                    }
                    1 if !handlers.is_empty() => {
                        let (rank, count) = (handlers.swap_remove(random.usize(..handlers.len())), random.usize(..4));
                        batched[rank].extend((0..count.min(fuel)).map(|_| random.usize(..size)));
                        fuel = fuel.saturating_sub(count);
                        ranks[rank].end_handler();
                    }
                    2 if !acknowledgements.is_empty() => {
                        let (to, count): (usize, u64) =
                            acknowledgements.swap_remove(random.usize(..acknowledgements.len()));
                        ranks[to].handle_acknowledgement(count);
                    }
                    3 => {
                        lulls[rank] = ranks[rank].lull();
                        sent[rank] += batched[rank].len() as u64;
                        messages.extend(batched[rank].drain(..).map(|target| (rank, target)));
                    }
                    4 => lulls[rank].take().into_iter().for_each(|lull| ranks[rank].try_disengage(lull, sent[rank])),
                    _ => acknowledgements.extend(ranks[rank].take_owed()),
                }
                if ranks.iter().all(Cascade::has_left_program) {
                    let is_quiet = messages.is_empty() && handlers.is_empty() && batched.iter().all(Vec::is_empty);
                    assert!(is_quiet, "seed {seed} ends too soon");
                    break;
                }
            }
        }
    }
}
