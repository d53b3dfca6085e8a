//! The bound on a rank's queue pairs of one direction, without I/O: who gets one next, and who gives one up.

use std::collections::VecDeque;

pub struct Slots<K> {
    pub limit: usize,
    /// How many are in use, whether by a connection that is opening, open or leaving.
    pub taken: usize,
    waiting: VecDeque<K>,
    /// The open connections, in the order in which they are considered for closing.
    open: VecDeque<K>,
    leaving: Vec<K>,
}

impl<K: Copy + PartialEq> Slots<K> {
    pub fn new(limit: usize) -> Slots<K> {
        Slots { limit, taken: 0, waiting: VecDeque::new(), open: VecDeque::new(), leaving: Vec::new() }
    }

    pub fn wait(&mut self, key: K) {
        self.waiting.push_back(key);
    }

    /// The next to get a slot, if one is free.
    pub fn admit(&mut self) -> Option<K> {
        let key = if self.taken < self.limit { self.waiting.pop_front()? } else { return None };
        self.taken += 1;
        Some(key)
    }

    /// Whether it is over its limit, and will give up a slot without waiting for any other rank to get one.
    pub fn is_shrinking(&self) -> bool {
        self.taken > self.limit && !(self.open.is_empty() && self.leaving.is_empty())
    }

    /// Divides `total` slots, at least two, with `other` after a connection of this direction could not be made. This one
    /// keeps no more than it has, so that it does not try again at once. It says whether this one will ever have a slot.
    pub fn divide<O: Copy + PartialEq>(&mut self, total: usize, other: &mut Slots<O>) -> bool {
        self.limit = self.taken.clamp(1, total / 2);
        other.limit = total - self.limit;
        self.taken > 0 || other.is_shrinking()
    }

    /// A connection has opened, and may now be asked to leave.
    pub fn opened(&mut self, key: K) {
        self.open.push_back(key);
    }

    /// The next to be asked to leave, if that is needed. It passes over those that `was_used` since it last looked,
    /// unless all were.
    pub fn evict(&mut self, mut was_used: impl FnMut(K) -> bool) -> Option<K> {
        if self.taken + self.waiting.len() <= self.limit + self.leaving.len() {
            return None;
        }
        let idle = self.open.iter().position(|&key| !was_used(key));
        self.open.rotate_left(idle.unwrap_or(0));
        self.open.pop_front().inspect(|&key| self.leaving.push(key))
    }

    pub fn release(&mut self, key: K) {
        self.taken -= 1;
        match self.leaving.iter().position(|&other| other == key) {
            Some(index) => drop(self.leaving.swap_remove(index)),
            None => self.open.retain(|&other| other != key),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_direction_that_ran_out_waits_for_the_other_or_fails() {
        for (held, others, are_open, limits) in
            [(6, 0, true, Some((3, 3))), (1, 9, false, Some((1, 9))), (0, 10, true, Some((1, 9))), (0, 10, false, None)]
        {
            let [mut failed, mut other] = [held, others].map(|taken| Slots { taken, ..Slots::new(100) });
            are_open.then(|| (0..others).for_each(|key| other.opened(key)));
            let goes_on = failed.divide(held + others, &mut other);
            assert_eq!(goes_on.then_some((failed.limit, other.limit)), limits);
            assert!(!goes_on || failed.taken >= failed.limit || other.is_shrinking());
        }
    }

    #[test]
    fn one_idle_connection_leaves_for_each_that_waits() {
        let mut slots = Slots::new(3);
        (0..5).for_each(|key| slots.wait(key));
        while let Some(key) = slots.admit() {
            slots.opened(key);
        }
        assert_eq!([(); 3].map(|()| slots.evict(|key| key == 0)), [Some(1), Some(2), None]);
        slots.release(2);
        assert_eq!((slots.admit(), slots.admit(), slots.evict(|_| false)), (Some(3), None, None));
    }
}
