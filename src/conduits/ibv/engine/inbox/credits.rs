//! Flow control for messages, without I/O. It bounds what a rank holds undelivered, whatever the size of the job.
//!
//! For each class, each lane of each peer starts with one **small credit**, good for a message of [`SMALL_BYTES`]. A
//! **full credit** is good for any message, and is lent from a budget that all senders share. A sender that is out of
//! credit asks, and its window of full credits then doubles. When the budget runs out, credits pass from delivered
//! messages to the senders that wait, and are recalled from senders that have fallen idle.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::conduits::ibv::engine::header::{Content, Credit, Grant, SEQUENCES};

pub const SMALL_BYTES: usize = 256;

/// What one lane may send to one peer. Each class has 16 bits: a count of full credits, and two flags.
#[derive(Default, bytemuck::Zeroable)]
pub struct HeldCredits(AtomicU64);

const COUNT: u64 = 0x3fff;
const SMALL_SPENT: u64 = 0x4000;
const ASKED: u64 = 0x8000;

impl HeldCredits {
    #[inline]
    fn choose(bits: u64, length: usize) -> Option<Credit> {
        match bits & COUNT {
            0 => (length <= SMALL_BYTES && bits & SMALL_SPENT == 0).then_some(Credit::Small),
            _ => Some(Credit::Full),
        }
    }

    #[inline]
    pub fn covers(&self, class: usize, length: usize) -> bool {
        HeldCredits::choose(self.0.load(Relaxed) >> (16 * class), length).is_some()
    }

    #[inline]
    pub fn spend(&self, class: usize, length: usize) -> Option<Credit> {
        let shift = 16 * class;
        let spend = |bits: u64| match HeldCredits::choose(bits >> shift, length)? {
            Credit::Small => Some(bits | SMALL_SPENT << shift),
            Credit::Full => Some(bits - (1 << shift)),
        };
        HeldCredits::choose(self.0.fetch_update(Relaxed, Relaxed, spend).ok()? >> shift, length)
    }

    /// Whether to ask for more now: once, until that is answered. Credits that merely cross the question do not count, or
    /// a slow receiver would collect more questions than it has spare receives.
    pub fn should_ask(&self, class: usize) -> bool {
        let asked = ASKED << (16 * class);
        self.0.load(Relaxed) & asked == 0 && self.0.fetch_or(asked, Relaxed) & asked == 0
    }

    #[inline]
    pub fn add(&self, grant: Grant) {
        let (mut added, mut cleared) = (0, 0);
        for class in 0..3 {
            let flags = if grant.small[class] { SMALL_SPENT } else { 0 } | if grant.answers[class] { ASKED } else { 0 };
            added |= u64::from(grant.full[class]) << (16 * class);
            cleared |= flags << (16 * class);
        }
        let _ = self.0.fetch_update(Relaxed, Relaxed, |bits| Some((bits & !cleared) + added));
    }

    /// Gives up a class's full credits, and says how many they were.
    pub fn give_back(&self, class: usize) -> u16 {
        (self.0.fetch_and(!(COUNT << (16 * class)), Relaxed) >> (16 * class) & COUNT) as u16
    }

    /// Of both kinds.
    #[inline]
    pub fn count(&self, class: usize) -> u32 {
        let bits = self.0.load(Relaxed) >> (16 * class);
        (bits & COUNT) as u32 + u32::from(bits & SMALL_SPENT == 0)
    }
}

/// One lane of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub peer: u32,
    pub lane: u8,
}

/// A notice that waits to be sent.
#[derive(Clone, Copy, Debug)]
pub struct Notice {
    /// For a `Return`, the lane is this rank's own.
    pub about: Source,
    pub class: usize,
    pub content: Content,
}

/// What has been lent to one source for one class.
#[derive(Clone, Copy, Default)]
struct Window {
    /// Full credits: held by the source, spent on messages not yet delivered, or owed to it.
    size: u16,
    queued: u16,
    owed: u16,
    owes_small: bool,
    /// It has asked, and has had no full credit since.
    wants: bool,
    has_ever_asked: bool,
    /// It has sent, or been lent more, since the last sweep.
    is_active: bool,
    is_recalled: bool,
    /// Whether it is in the budget's lists.
    is_waiting: bool,
    is_borrower: bool,
}

impl Window {
    /// A source that sends only once is never answered.
    #[inline]
    fn is_due(&self) -> bool {
        let is_needed = self.wants || self.owed > self.size / 2 || (self.size == 0 && self.has_ever_asked);
        is_needed && (self.owed > 0 || self.owes_small)
    }
}

#[derive(Clone, Default)]
struct Account {
    windows: [Window; 3],
    /// The number of its next message.
    sequence: u16,
    has_notice: bool,
}

#[derive(Default)]
struct Peer {
    lanes: Vec<Account>,
    /// The lane of the last message delivered, whose credits travel with the next message to the peer.
    last_lane: u8,
}

/// One class's credits.
#[derive(Clone, Default)]
struct Budget {
    spare: u32,
    /// Sources that have asked, and have no window at all.
    waiting: VecDeque<Source>,
    borrowers: Vec<Source>,
    /// The smallest window that could not grow since the last sweep. Much larger ones shrink to make room.
    poorest: Option<u16>,
}

/// The receiver's side.
pub struct Lender {
    peers: Vec<Option<Box<Peer>>>,
    budgets: [Budget; 3],
    largest_window: u16,
    /// The full credits that are lent, and have not come back with a message.
    pub unfilled: u32,
    /// How many sources have been heard from.
    pub sources: u32,
    pub notices: VecDeque<Notice>,
}

impl Lender {
    /// Each class gets `budget` credits, which is at least 1.
    pub fn new(ranks: usize, budget: u32, largest_window: u16) -> Lender {
        let budgets = std::array::from_fn(|_| Budget { spare: budget, ..Budget::default() });
        let peers = bytemuck::zeroed_vec(ranks);
        Lender { peers, budgets, largest_window, unfilled: 0, sources: 0, notices: VecDeque::new() }
    }

    #[inline]
    fn account(&mut self, source: Source) -> &mut Account {
        let (lanes, lane) = (&mut self.peers[source.peer as usize].get_or_insert_default().lanes, source.lane.into());
        if lanes.len() <= lane {
            self.sources += (lane + 1 - lanes.len()) as u32;
            lanes.reserve_exact(lane + 1 - lanes.len());
            lanes.resize(lane + 1, Account::default());
        }
        &mut lanes[lane]
    }

    /// How far a message is ahead of the one that should come next from its source.
    #[inline]
    pub fn gap(&mut self, source: Source, sequence: u16) -> u16 {
        sequence.wrapping_sub(self.account(source).sequence) % SEQUENCES
    }

    /// The next message from `source` has been queued.
    #[inline]
    pub fn arrived(&mut self, source: Source, class: usize, credit: Credit) {
        let (account, full) = (self.account(source), u16::from(credit == Credit::Full));
        account.sequence = (account.sequence + 1) % SEQUENCES;
        account.windows[class].is_active = true;
        account.windows[class].queued += full;
        self.unfilled -= u32::from(full);
    }

    #[inline]
    pub fn delivered(&mut self, source: Source, class: usize, credit: Credit) {
        let Budget { spare, ref waiting, poorest, .. } = self.budgets[class];
        let is_awaited = !waiting.is_empty();
        self.peers[source.peer as usize].get_or_insert_default().last_lane = source.lane;
        let window = &mut self.account(source).windows[class];
        if credit == Credit::Small {
            window.owes_small = true;
            if window.size == 0 && window.has_ever_asked {
                self.widen(source, class);
            }
            return self.check_notice(source);
        }
        window.queued -= 1;
        let is_rich = poorest.is_some_and(|poorest| window.size > 2 * poorest.max(1) && spare < poorest.into());
        window.owed += u16::from(!is_awaited && !is_rich);
        self.unfilled += 1;
        if is_awaited || is_rich {
            self.reclaim(source, class, 1);
        }
        self.check_notice(source);
    }

    pub fn asked(&mut self, source: Source, class: usize) {
        let window = &mut self.account(source).windows[class];
        (window.wants, window.has_ever_asked) = (true, true);
        self.widen(source, class);
        self.reclaim(source, class, 0);
        self.check_notice(source);
    }

    pub fn returned(&mut self, source: Source, class: usize, count: u16) {
        self.account(source).windows[class].is_recalled = false;
        self.reclaim(source, class, count);
    }

    /// Doubles a window, as far as the budget allows.
    fn widen(&mut self, source: Source, class: usize) {
        let size = self.account(source).windows[class].size;
        let (wanted, budget) = (size.max(2).min(self.largest_window - size), &mut self.budgets[class]);
        if wanted > 0 && budget.spare == 0 {
            budget.poorest = Some(budget.poorest.map_or(size, |poorest| poorest.min(size)));
        }
        let count = u32::from(wanted).min(budget.spare) as u16;
        self.lend(source, class, count);
    }

    fn lend(&mut self, source: Source, class: usize, count: u16) {
        let window = &mut self.account(source).windows[class];
        (window.size, window.owed, window.is_active) = (window.size + count, window.owed + count, true);
        if count > 0 && !std::mem::replace(&mut window.is_borrower, true) {
            self.budgets[class].borrowers.push(source);
        }
        self.budgets[class].spare -= u32::from(count);
        self.unfilled += u32::from(count);
    }

    /// Takes credits out of a window, and lends what is spare to those that wait, one each.
    fn reclaim(&mut self, source: Source, class: usize, count: u16) {
        let window = &mut self.account(source).windows[class];
        window.size -= count;
        if window.size == 0 && window.wants && !std::mem::replace(&mut window.is_waiting, true) {
            self.budgets[class].waiting.push_back(source);
        }
        self.budgets[class].spare += u32::from(count);
        self.unfilled -= u32::from(count);
        while self.budgets[class].spare > 0
            && let Some(next) = self.budgets[class].waiting.pop_front()
        {
            let window = &mut self.account(next).windows[class];
            window.is_waiting = false;
            let count = u16::from(window.size == 0);
            self.lend(next, class, count);
            self.check_notice(next);
        }
    }

    /// Whether `sweep` should be called now and then.
    pub fn is_short(&self) -> bool {
        self.budgets.iter().any(|budget| budget.poorest.is_some() || !budget.waiting.is_empty())
    }

    /// Where credits are short, takes them back from the sources that have been idle since the last call.
    pub fn sweep(&mut self) {
        for class in 0..3 {
            if self.budgets[class].poorest.take().is_none() && self.budgets[class].waiting.is_empty() {
                continue;
            }
            for source in std::mem::take(&mut self.budgets[class].borrowers) {
                let window = &mut self.account(source).windows[class];
                let is_idle = !(std::mem::take(&mut window.is_active) || window.wants && window.owed > 0);
                let ungranted = if is_idle { std::mem::take(&mut window.owed) } else { 0 };
                let recalls = is_idle && !window.is_recalled && window.size > window.queued + ungranted;
                window.is_recalled |= recalls;
                window.is_borrower = window.size > ungranted;
                if window.is_borrower {
                    self.budgets[class].borrowers.push(source);
                }
                self.notices.extend(recalls.then_some(Notice { about: source, class, content: Content::Recall }));
                self.reclaim(source, class, ungranted);
            }
        }
    }

    #[inline]
    fn check_notice(&mut self, source: Source) {
        let account = self.account(source);
        if !account.has_notice && account.windows.iter().any(Window::is_due) {
            account.has_notice = true;
            self.notices.push_back(Notice { about: source, class: 0, content: Content::Grant });
        }
    }

    /// The credits that go with a notice, which has been taken out of `notices`.
    pub fn grant_for(&mut self, notice: Notice) -> Grant {
        if notice.content != Content::Grant {
            return Grant::default();
        }
        self.account(notice.about).has_notice = false;
        let grant = self.grant(notice.about);
        self.check_notice(notice.about);
        grant
    }

    /// The credits that go with a message to `peer`.
    #[inline]
    pub fn grant_to(&mut self, peer: usize) -> Grant {
        let lane = self.peers[peer].as_ref().map(|peer| peer.last_lane);
        lane.map_or_else(Grant::default, |lane| self.grant(Source { peer: peer as u32, lane }))
    }

    #[inline]
    fn grant(&mut self, source: Source) -> Grant {
        let mut grant = Grant { lane: source.lane, ..Grant::default() };
        for (class, window) in self.account(source).windows.iter_mut().enumerate() {
            let count = window.owed.min(Grant::MOST);
            window.owed -= count;
            grant.answers[class] = count > 0 && std::mem::take(&mut window.wants);
            (grant.full[class], grant.small[class]) = (count as u8, std::mem::take(&mut window.owes_small));
        }
        grant
    }

    /// One source's part of `unfilled`.
    pub fn unfilled_by(&mut self, source: Source) -> u32 {
        self.account(source).windows.iter().map(|window| u32::from(window.size - window.queued)).sum()
    }

    /// Changes whenever a message comes from `peer`.
    pub fn progress_of(&self, peer: usize) -> u64 {
        self.peers[peer].iter().flat_map(|peer| &peer.lanes).map(|account| u64::from(account.sequence)).sum()
    }
}
