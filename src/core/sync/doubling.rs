//! Recursive doubling: who exchanges with whom in each round. It keeps neighbours in order, for operators that need it.

/// One place in recursive doubling. To leave a power of two, some of the first places act for the next one too.
pub(crate) struct Doubling {
    place: usize,
    rounds: u32,
    /// How many act for another.
    proxies: usize,
}

impl Doubling {
    pub fn new(count: usize, place: usize) -> Doubling {
        Doubling { place, rounds: count.ilog2(), proxies: count - (1 << count.ilog2()) }
    }

    /// The place that acts for this one.
    pub fn proxy(&self) -> Option<usize> {
        (self.place < 2 * self.proxies && self.place % 2 == 1).then(|| self.place - 1)
    }

    /// The place that this one acts for.
    pub fn client(&self) -> Option<usize> {
        (self.place < 2 * self.proxies && self.place.is_multiple_of(2)).then_some(self.place + 1)
    }

    /// One for each round, for a place without a proxy.
    pub fn partners(&self) -> impl Iterator<Item = usize> + use<> {
        let Doubling { place, rounds, proxies } = *self;
        let own = if place < 2 * proxies { place / 2 } else { place - proxies };
        (0..rounds).map(move |round| own ^ (1 << round)).map(move |other| other + other.min(proxies))
    }
}
