//! Flow control for messages, without I/O. A credit stands for a posted receive, so no receiver is ever not ready.
//!
//! Each class on each connection has a window of receives. It starts small, and doubles out of the rank's spare
//! buffers when the sender says that it used its last credit. Credits travel with messages, or else in a *notice*.
//!
//! A notice needs a receive too. One may be sent on behalf of a class only when the peer has spent a credit that it
//! could not have had before the previous one. So at most one per class is unread, and [`NOTICES`] receives suffice.

/// The receives that a connection keeps posted for notices.
pub const NOTICES: u32 = 3;

/// The 32 bits of immediate data that go with a message or a notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// Each count has 4 bits.
    Message { class: usize, tag: u16, last_credit: bool, credits: [u32; 3] },
    /// Each count has 10 bits.
    Notice { credits: [u32; 3] },
}

impl Header {
    #[inline]
    pub fn pack(self) -> u32 {
        match self {
            Header::Message { class, tag, last_credit, credits: [a, b, c] } => {
                class as u32 | u32::from(last_credit) << 2 | a << 4 | b << 8 | c << 12 | u32::from(tag) << 16
            }
            Header::Notice { credits: [a, b, c] } => 3 | a << 2 | b << 12 | c << 22,
        }
    }

    #[inline]
    pub fn unpack(bits: u32) -> Header {
        match bits as usize & 3 {
            3 => Header::Notice { credits: [2, 12, 22].map(|shift| bits >> shift & 0x3ff) },
            class => {
                let credits = [4, 8, 12].map(|shift| bits >> shift & 0xf);
                Header::Message { class, tag: (bits >> 16) as u16, last_credit: bits & 4 != 0, credits }
            }
        }
    }
}

/// The buffers that all of a rank's windows grow from.
pub struct Budget {
    pub first_window: u32,
    pub largest_window: u32,
    pub spare: u32,
    /// The smallest window that could not grow since one last did. Much larger ones shrink to make room.
    pub poorest: Option<u32>,
}

#[derive(Default)]
struct Window {
    /// Receives that are posted or hold an undelivered message.
    size: u32,
    /// Posted, but not yet granted.
    owed: u32,
    granted: u64,
    received: u64,
    /// `received` has to reach this before the next notice for the class.
    next_notice: u64,
}

/// Both directions of one connection.
#[derive(Default)]
pub struct Credits {
    held: [u32; 3],
    /// The most ever held, which is as much as this end knows of the other's windows.
    most: [u32; 3],
    windows: [Window; 3],
}

impl Credits {
    /// The peer learns of the first window when it connects.
    pub fn new(window: u32) -> Credits {
        let window = |_| Window { size: window, granted: window.into(), ..Window::default() };
        Credits { held: [0; 3], most: [0; 3], windows: std::array::from_fn(window) }
    }

    #[inline]
    pub fn add(&mut self, credits: [u32; 3]) {
        self.held = std::array::from_fn(|class| self.held[class].saturating_add(credits[class]));
        self.most = std::array::from_fn(|class| self.most[class].max(self.held[class]));
    }

    pub fn left_of_most(&self) -> [(u32, u32); 3] {
        std::array::from_fn(|class| (self.held[class], self.most[class]))
    }

    /// The messages that have arrived, of all classes.
    pub fn received(&self) -> u64 {
        self.windows.iter().map(|window| window.received).sum()
    }

    #[inline]
    pub fn can_send(&self, class: usize) -> bool {
        self.held[class] > 0
    }

    /// Spends a credit, and grants what is owed.
    #[inline]
    pub fn send(&mut self, class: usize, tag: u16) -> Header {
        self.held[class] -= 1;
        Header::Message { class, tag, last_credit: self.held[class] == 0, credits: self.grant(0xf) }
    }

    #[inline]
    fn grant(&mut self, most: u32) -> [u32; 3] {
        self.windows.each_mut().map(|window| {
            let count = window.owed.min(most);
            window.owed -= count;
            window.granted += u64::from(count);
            count
        })
    }

    #[inline]
    pub fn arrived(&mut self, class: usize) {
        self.windows[class].received += 1;
    }

    /// How many more receives to post for a sender that ran out. Report those posted to `grow`.
    pub fn wanted(&self, class: usize, budget: &mut Budget) -> u32 {
        let size = self.windows[class].size;
        let wanted = size.min(budget.largest_window - size);
        if wanted > 0 && budget.spare == 0 {
            budget.poorest = Some(budget.poorest.map_or(size, |poorest| poorest.min(size)));
        }
        wanted.min(budget.spare)
    }

    pub fn grow(&mut self, class: usize, count: u32, budget: &mut Budget) {
        self.windows[class].size += count;
        self.windows[class].owed += count;
        budget.spare -= count;
        budget.poorest = budget.poorest.filter(|_| count == 0);
    }

    /// Takes back a delivered message's buffer. If this says so, post it again before the next grant.
    #[inline]
    pub fn delivered(&mut self, class: usize, budget: &mut Budget) -> bool {
        let window = &mut self.windows[class];
        if budget.poorest.is_some_and(|poorest| window.size > 2 * poorest && budget.spare < poorest) {
            window.size -= 1;
            budget.spare += 1;
            return false;
        }
        window.owed += 1;
        true
    }

    /// The class on whose behalf a notice should go now: its sender has no credit, or is owed most of its window.
    #[inline]
    pub fn notice_due(&self) -> Option<usize> {
        self.windows.iter().position(|window| {
            let needed = window.owed > window.size / 2 || (window.owed > 0 && window.received == window.granted);
            needed && window.received >= window.next_notice
        })
    }

    pub fn notice(&mut self, class: usize) -> Header {
        self.windows[class].next_notice = self.windows[class].granted + 1;
        Header::Notice { credits: self.grant(0x3ff) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// One end of a connection, with the receives that its device holds.
    struct End {
        credits: Credits,
        budget: Budget,
        posted: u32,
        completions: VecDeque<u32>,
        queued: [u32; 3],
    }

    impl End {
        fn new(window: u32, largest_window: u32, spare: u32) -> End {
            let mut credits = Credits::new(window);
            credits.add([window; 3]);
            let budget = Budget { first_window: window, largest_window, spare, poorest: None };
            End { credits, budget, posted: 3 * window + NOTICES, completions: VecDeque::new(), queued: [0; 3] }
        }

        fn accept(&mut self, header: Header) {
            assert_eq!(Header::unpack(header.pack()), header);
            self.posted = self.posted.checked_sub(1).expect("receiver not ready");
            self.completions.push_back(header.pack());
        }

        fn poll(&mut self) {
            match self.completions.pop_front().map(Header::unpack) {
                Some(Header::Notice { credits }) => {
                    self.posted += 1;
                    self.credits.add(credits);
                }
                Some(Header::Message { class, last_credit, credits, .. }) => {
                    self.credits.add(credits);
                    self.credits.arrived(class);
                    self.queued[class] += 1;
                    let more = if last_credit { self.credits.wanted(class, &mut self.budget) } else { 0 };
                    self.credits.grow(class, more, &mut self.budget);
                    self.posted += more;
                }
                None => {}
            }
        }

        fn deliver(&mut self, class: usize) {
            if self.queued[class] > 0 {
                self.queued[class] -= 1;
                self.posted += u32::from(self.credits.delivered(class, &mut self.budget));
            }
        }

        fn notify(&mut self, other: &mut End) {
            if let Some(class) = self.credits.notice_due() {
                other.accept(self.credits.notice(class));
            }
        }
    }

    #[test]
    fn no_order_of_events_finds_a_receiver_not_ready_or_leaves_a_class_without_credit() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (window, largest, spare) = (random.u32(1..=2), random.u32(2..70), random.u32(0..60));
            let (mut a, mut b) = (&mut End::new(window, largest, spare), &mut End::new(window, largest, spare));
            for _ in 0..2000 {
                let class = random.usize(0..3);
                for _ in 0..random.u32(1..8) {
                    match random.u32(0..5) {
                        0 if a.credits.can_send(class) => b.accept(a.credits.send(class, random.u16(..))),
                        1 => a.poll(),
                        2 => a.deliver(class),
                        3 => a.notify(b),
                        _ => {}
                    }
                }
                std::mem::swap(&mut a, &mut b);
            }
            // Class 0 is never delivered from here on, as when its handler blocks. The others must not suffer.
            for _ in 0..1000 {
                a.poll();
                (1..3).for_each(|class| a.deliver(class));
                a.notify(b);
                std::mem::swap(&mut a, &mut b);
            }
            assert!((1..3).all(|class| a.credits.can_send(class) && b.credits.can_send(class)), "seed {seed}");
        }
    }

    #[test]
    fn a_large_window_shrinks_for_a_peer_that_found_no_spare_buffer() {
        let budget = &mut Budget { first_window: 2, largest_window: 32, spare: 14, poorest: None };
        let (mut rich, poor) = (Credits::new(2), Credits::new(2));
        for _ in 0..3 {
            rich.grow(0, rich.wanted(0, budget), budget);
        }
        assert_eq!(poor.wanted(0, budget), 0);
        assert_eq!([(); 3].map(|()| rich.delivered(0, budget)), [false, false, true]);
        assert_eq!(poor.wanted(0, budget), 2);
    }
}
