//! The latest collective calls of each team, from which a report learns who has arrived and who disagrees.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use super::kind::Kind;
use super::site::{SharedSite, Site};
use super::watch::Watch;

/// How many calls a team remembers. A rank can be this far ahead of one that waits, and still be found to disagree.
const KEPT: usize = 4;
const NO_ROOT: u32 = u32::MAX;

/// One collective call on a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NumberedCall {
    pub kind: Kind,
    /// Counts the team's calls, and may wrap.
    pub sequence: u32,
    /// As the program gave it.
    pub root: Option<u32>,
    /// What every member must agree on, or 0.
    pub bytes: u64,
}

/// One team, as reports see it. They forget the team when the last reference goes.
pub(crate) struct TeamWatch {
    /// With the first member, it tells teams apart. The job's own sequence of barriers has none.
    pub id: Option<u64>,
    /// Whether its members read each other's notes, and use no gate.
    pub is_flat: bool,
    pub(super) size: usize,
    pub(super) member: Box<dyn Fn(usize) -> usize + Send + Sync>,
    /// The call that made it.
    pub(super) made: SharedSite,
    calls: [Slot; KEPT],
}

/// Only the thread that makes the team's call writes one. A reader that races with it may see parts of two calls, but
/// then the rank is not stuck.
#[derive(Default)]
struct Slot {
    /// Orders this rank's calls on all teams. It is 0 in an empty slot.
    stamp: AtomicU64,
    bytes: AtomicU64,
    sequence: AtomicU32,
    root: AtomicU32,
    kind: AtomicU8,
    site: SharedSite,
}

impl TeamWatch {
    #[track_caller]
    pub fn note_making(&self) {
        self.made.store(Site::of_caller());
    }

    /// The number of the first call that this rank has not entered.
    pub fn next_sequence(&self) -> u32 {
        self.calls().last().map_or(0, |(_, call, _)| call.sequence.wrapping_add(1))
    }

    /// The calls that it remembers, oldest first, each with its stamp.
    pub(super) fn calls(&self) -> Vec<(u64, NumberedCall, Site)> {
        let read = |slot: &Slot| {
            let stamp = Some(slot.stamp.load(Acquire)).filter(|&stamp| stamp != 0)?;
            let call = NumberedCall {
                kind: Kind::ALL[usize::from(slot.kind.load(Relaxed))],
                sequence: slot.sequence.load(Relaxed),
                root: Some(slot.root.load(Relaxed)).filter(|&root| root != NO_ROOT),
                bytes: slot.bytes.load(Relaxed),
            };
            Some((stamp, call, slot.site.load()))
        };
        let mut calls: Vec<_> = self.calls.iter().filter_map(read).collect();
        calls.sort_by_key(|&(stamp, ..)| stamp);
        calls
    }
}

impl Watch {
    /// Makes a team known to reports. `id` is the same on every member, and `member` turns a place in the team into a
    /// rank of the job. The service thread calls it, so it must not wait.
    pub fn watch_team(
        &self,
        id: Option<u64>,
        (size, is_flat): (usize, bool),
        member: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Arc<TeamWatch> {
        let team = Arc::new(TeamWatch {
            id,
            is_flat,
            size,
            member: Box::new(member),
            made: SharedSite::default(),
            calls: Default::default(),
        });
        let mut teams = self.teams.lock();
        // Sweeping only when the list would grow keeps making many teams linear.
        if teams.len() == teams.capacity() {
            teams.retain(|team: &Weak<TeamWatch>| team.strong_count() > 0);
        }
        teams.push(Arc::downgrade(&team));
        team
    }

    /// Notes that this rank has entered a collective call, and counts it. It says whether calls are being counted.
    #[inline(always)]
    #[track_caller]
    pub fn begin_collective(&self, team: &TeamWatch, call: NumberedCall, counted: usize) -> bool {
        // Two threads may take the same stamp, and then either call passes for the later.
        let stamp = self.stamp.load(Relaxed) + 1;
        self.stamp.store(stamp, Relaxed);
        let slot = &team.calls[call.sequence as usize % KEPT];
        slot.bytes.store(call.bytes, Relaxed);
        slot.sequence.store(call.sequence, Relaxed);
        slot.root.store(call.root.unwrap_or(NO_ROOT), Relaxed);
        slot.kind.store(call.kind as u8, Relaxed);
        slot.site.store(Site::of_caller());
        slot.stamp.store(stamp, Release);
        let is_counting = self.is_counting();
        is_counting.then(|| self.count(call.kind, None, counted));
        is_counting
    }
}
