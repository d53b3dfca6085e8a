//! Lanes, and which one a thread is on.
//!
//! A lane is the unit of order: operations on one lane to one peer keep their order, and lanes share no lock, queue or
//! count. A thread gets the least used lane at its first operation over the network, and gives it back when it ends.
//! Lane 0 also carries collectives, so a program with one thread uses no other.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, fence};

/// Every rank can receive on this many lanes, however many its own threads use.
pub(crate) const MAX_LANES: usize = 32;
/// A job with this many ranks has one lane, since an event then has no bits left to name another.
pub(crate) const MAX_RANKS_WITH_LANES: usize = 1 << 19;

/// In a thread-local value, no lane yet.
const NONE: u8 = u8::MAX;

/// By lane, the threads and handles that have it.
static USERS: [AtomicU32; MAX_LANES] = [const { AtomicU32::new(0) }; MAX_LANES];
/// How many lanes are given out.
static COUNT: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    static CURRENT: Cell<u8> = const { Cell::new(NONE) };
    /// The thread's own lane, which it is on unless it has entered another. It outlives `HOME_CLAIM`, for the calls
    /// that other destructors and exit handlers make.
    static HOME: Cell<u8> = const { Cell::new(NONE) };
    static HOME_CLAIM: Cell<Option<LaneClaim>> = const { Cell::new(None) };
}

/// The index of a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane(u8);

impl Lane {
    pub const FIRST: Lane = Lane(0);

    /// Only the low bits count, so any index names a lane.
    #[inline(always)]
    pub fn at(index: usize) -> Lane {
        Lane((index % MAX_LANES) as u8)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0) % MAX_LANES
    }

    /// The lane of the calling thread's operations.
    #[inline(always)]
    pub fn current() -> Lane {
        match CURRENT.get() {
            NONE => Lane::move_home(),
            index => Lane(index),
        }
    }

    #[cold]
    fn move_home() -> Lane {
        let home = Lane::home();
        CURRENT.set(home.0);
        home
    }

    /// The calling thread's own lane.
    pub fn home() -> Lane {
        if HOME.get() == NONE {
            let claim = LaneClaim::least_used();
            HOME.set(claim.lane().0);
            let _ = HOME_CLAIM.try_with(|home| home.set(Some(claim)));
        }
        Lane(HOME.get())
    }

    /// Puts a thread of the library's on the first lane, without counting as one of its users.
    pub fn share_first() {
        HOME.set(Lane::FIRST.0);
    }

    /// Whether any thread or handle has a lane other than the first.
    pub fn are_several_taken() -> bool {
        USERS[1..].iter().any(|users| users.load(Relaxed) > 0)
    }

    /// Sets how many lanes are given out from now on, in the whole process.
    pub fn set_count(count: usize) {
        COUNT.store(count.clamp(1, MAX_LANES), Relaxed);
    }

    /// Puts the calling thread on this lane while the result lives.
    #[inline]
    pub fn enter(self) -> LaneGuard {
        LaneGuard { before: CURRENT.replace(self.0), thread: PhantomData }
    }
}

/// Keeps a thread on a lane. See [`Lane::enter`](crate::raw::Lane::enter).
#[derive(Debug)]
#[must_use = "the thread is on the lane only while this lives"]
pub struct LaneGuard {
    before: u8,
    thread: PhantomData<*const ()>,
}

impl Drop for LaneGuard {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.before);
    }
}

/// Counts as one user of a lane.
#[derive(Debug)]
pub(crate) struct LaneClaim(Lane);

impl LaneClaim {
    pub fn least_used() -> LaneClaim {
        loop {
            let all = USERS.iter().take(COUNT.load(Relaxed)).map(|users| users.load(Relaxed));
            let (users, index) = all.zip(0..).min().expect("there is a lane");
            if USERS[index].compare_exchange(users, users + 1, Relaxed, Relaxed).is_ok() {
                return LaneClaim(Lane::at(index));
            }
        }
    }

    pub fn of(lane: Lane) -> LaneClaim {
        USERS[lane.index()].fetch_add(1, Relaxed);
        LaneClaim(lane)
    }

    #[inline]
    pub fn lane(&self) -> Lane {
        self.0
    }
}

impl Drop for LaneClaim {
    fn drop(&mut self) {
        USERS[self.0.index()].fetch_sub(1, Relaxed);
    }
}

/// Any number of lanes. It iterates over them from the lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaneSet(pub u32);

impl LaneSet {
    pub const ALL: LaneSet = LaneSet(u32::MAX);
    pub const NONE: LaneSet = LaneSet(0);

    #[inline]
    pub fn holds(self, lane: Lane) -> bool {
        self & lane.into() != LaneSet::NONE
    }
}

impl From<Lane> for LaneSet {
    #[inline(always)]
    fn from(lane: Lane) -> LaneSet {
        LaneSet(1 << lane.index())
    }
}

impl std::ops::BitOr for LaneSet {
    type Output = LaneSet;

    #[inline(always)]
    fn bitor(self, other: LaneSet) -> LaneSet {
        LaneSet(self.0 | other.0)
    }
}

impl std::ops::BitAnd for LaneSet {
    type Output = LaneSet;

    #[inline(always)]
    fn bitand(self, other: LaneSet) -> LaneSet {
        LaneSet(self.0 & other.0)
    }
}

impl Iterator for LaneSet {
    type Item = Lane;

    #[inline(always)]
    fn next(&mut self) -> Option<Lane> {
        let lowest = (self.0 != 0).then(|| Lane::at(self.0.trailing_zeros() as usize))?;
        self.0 &= self.0 - 1;
        Some(lowest)
    }
}

/// A value for each lane, made when that lane is first used.
///
/// Whoever stops all lanes sets a flag and then visits [`all`](PerLane::all). A thread that makes a lane meanwhile is
/// either visited or sees the flag afterwards, since both fence.
pub(crate) struct PerLane<T> {
    values: [OnceLock<Box<T>>; MAX_LANES],
    made: AtomicU32,
}

impl<T> Default for PerLane<T> {
    fn default() -> PerLane<T> {
        PerLane { values: [const { OnceLock::new() }; MAX_LANES], made: AtomicU32::new(0) }
    }
}

impl<T> PerLane<T> {
    #[inline(always)]
    pub fn get(&self, lane: Lane) -> Option<&T> {
        self.values[lane.index()].get().map(Box::as_ref)
    }

    #[inline(always)]
    pub fn get_or_make(&self, lane: Lane, make: impl FnOnce() -> T) -> &T {
        self.values[lane.index()].get_or_init(|| {
            self.made.fetch_or(LaneSet::from(lane).0, SeqCst);
            fence(SeqCst);
            Box::new(make())
        })
    }

    /// The lanes that have a value, or are about to.
    #[inline(always)]
    pub fn used(&self) -> LaneSet {
        LaneSet(self.made.load(Acquire))
    }

    /// Those of `lanes` that have a value.
    #[inline(always)]
    pub fn among(&self, lanes: LaneSet) -> impl Iterator<Item = (Lane, &T)> {
        (lanes & self.used()).filter_map(|lane| Some((lane, self.get(lane)?)))
    }

    /// Every value, also one that is being made. A `make` that panics would block this for good.
    pub fn all(&self) -> impl Iterator<Item = (Lane, &T)> {
        fence(SeqCst);
        self.used().map(|lane| (lane, &**self.values[lane.index()].wait()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_spread_evenly_and_a_lane_is_free_again_when_its_thread_ends() {
        Lane::set_count(4);
        let mut claims: Vec<_> = (0..8).map(|_| LaneClaim::least_used()).collect();
        assert!(claims.iter().map(|claim| claim.lane().index()).eq([0, 1, 2, 3, 0, 1, 2, 3]));
        claims.remove(2);
        for _ in 0..3 {
            assert_eq!(std::thread::spawn(Lane::current).join().unwrap(), Lane::at(2));
        }
    }

    #[test]
    fn entering_nests() {
        Lane::share_first();
        let outer = Lane::at(7).enter();
        drop((Lane::at(9).enter(), assert_eq!(Lane::current(), Lane::at(9))));
        assert_eq!((Lane::current(), Lane::home()), (Lane::at(7), Lane::FIRST));
        drop(outer);
        assert_eq!(Lane::current(), Lane::FIRST);
    }
}
