//! What a runtime tells the race checker on its program's behalf.

use super::{Job, RawJob};
use crate::base::address_space::Access;
use crate::base::error::Result;
use crate::core::engine::Checker;
use crate::core::transfer::{CheckedRma, Event};
use crate::inspect::Site;
use crate::inspect::races::{self, Bytes, Link};

/// Tells the race checker what a runtime's program does where farside cannot see. Each call's place in reports is the
/// [call site](crate::raw::with_caller). No pointer is read or written.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RaceChecker<'job>(&'job Job);

impl<'job> RaceChecker<'job> {
    /// `None` unless `FARSIDE_CHECK` is on.
    #[inline]
    pub fn of(job: RawJob<'job>) -> Option<RaceChecker<'job>> {
        job.job.engine.checker.is_some().then_some(RaceChecker(job.job))
    }

    fn checking(self) -> Checker<'job> {
        Checker::of(&self.0.engine).expect("`of` has seen it")
    }

    fn locate(self, memory: *const [u8]) -> Bytes {
        self.checking().locate(memory.cast(), memory.len())
    }

    /// The program has loaded these bytes, or stored them.
    #[track_caller]
    pub fn access(self, memory: *const [u8], is_store: bool) -> Result<()> {
        let access = if is_store { Access::Write } else { Access::Read };
        self.checking().touch(self.locate(memory), access, Site::of_caller());
        self.checking().settle_if_due()
    }

    /// The program may not change these bytes until the operation with this event is complete.
    pub fn lend_source(self, event: Event, memory: *const [u8]) {
        CheckedRma::of(&self.0.rma).inspect(|checked| checked.lend(event, self.locate(memory), Access::Read));
    }

    /// A wait or a test has seen what it wanted in the word at this address.
    #[track_caller]
    pub fn observe(self, word: *const u8) -> Result<()> {
        self.checking().observe(self.checking().locate(word, 1))
    }

    /// [`Job::allow_races`], by address.
    pub fn allow(self, memory: *const [u8]) {
        let bytes = self.locate(memory);
        self.checking().note(|log| log.push(races::Event::Allow(bytes)));
    }

    /// Whether the checker has reported anything, once it has read all that this rank has done.
    #[track_caller]
    pub fn has_findings(self) -> Result<bool> {
        self.checking().verdict().map(|verdict| verdict.is_err())
    }

    /// Makes this thread a **strand**, and gives the number that it had. Strands are ordered only by what the checker is
    /// told. Every thread starts as part of strand 0, in which whatever happens first is ordered first.
    pub fn switch_strand(strand: u32) -> u32 {
        races::switch_strand(strand)
    }

    /// What this strand has done comes before what follows a later [`acquire`](RaceChecker::acquire) of `name` on this rank.
    #[track_caller]
    pub fn release(self, name: u64) -> Result<()> {
        self.checking()
            .note(|log| log.push(races::Event::Release(Link::Threads { rank: self.checking().rank(), name })));
        self.checking().settle_if_due()
    }

    /// See [`release`](RaceChecker::release).
    #[track_caller]
    pub fn acquire(self, name: u64) -> Result<()> {
        self.checking()
            .note(|log| log.push(races::Event::Acquire(Link::Threads { rank: self.checking().rank(), name })));
        self.checking().settle_if_due()
    }
}
