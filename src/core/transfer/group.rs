//! Groups of events: the program's own, and the implicit ones that each thread has.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use super::Rma;
use super::event::Event;

/// Any number of events, in memory that grows only with the number of peers.
///
/// ```
/// let job = farside::init()?;
/// let numbers = job.alloc::<usize>(100)?.on(0);
/// let mut group = farside::Group::new();
/// for index in 0..100 {
///     group.add(job.start_put(numbers.at(index), &[index])?);
/// }
/// job.wait_all(group.events())?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// The latest event of each stream, sorted by stream. Operations that can be refused have streams of their own here,
    /// and also an event that stands for the refusals from the earliest of them onward.
    events: Vec<Event>,
}

impl Group {
    /// An empty group.
    pub const fn new() -> Group {
        Group { events: Vec::new() }
    }

    /// Adds an event.
    #[inline]
    pub fn add(&mut self, event: Event) {
        self.merge(event, Event::later);
    }

    /// Adds an event that is known to be its stream's latest, however long ago the one before it was.
    #[inline]
    pub(super) fn add_latest(&mut self, event: Event) {
        self.merge(event, |_, latest| latest);
    }

    #[inline]
    fn merge(&mut self, event: Event, pick: impl FnOnce(Event, Event) -> Event) {
        if event == Event::COMPLETE {
            return;
        }
        match self.events.binary_search_by_key(&event.stream(), |known| known.stream()) {
            Ok(index) => {
                let known = self.events[index];
                self.events[index] = pick(known, event);
                if event.is_refusable() {
                    self.keep_refusals_of(if self.events[index] == known { event } else { known });
                }
            }
            Err(index) => self.events.insert(index, event),
        }
    }

    #[inline(never)]
    fn keep_refusals_of(&mut self, dropped: Event) {
        let onward = dropped.onward();
        match self.events.binary_search_by_key(&onward.stream(), |known| known.stream()) {
            Ok(index) if self.events[index].later(onward) != onward => self.events[index] = onward,
            Ok(_) => {}
            Err(index) => self.events.insert(index, onward),
        }
    }

    /// A few events that have all happened once all that were added have.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Forgets every event.
    pub fn clear(&mut self) {
        self.events.clear();
    }
}

/// The implicit groups that each thread has, for code that keeps no events of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Implicit {
    /// For puts that have reached their targets.
    Puts,
    /// For gets that have arrived.
    Gets,
    /// For sources that may be used again.
    SourceReuse,
    /// For atomic operations that have taken effect, and whose results have arrived.
    Atomics,
}

/// One group of each kind for each job, by its serial number, that this thread has events of.
type Groups = Vec<(u64, [Group; 4])>;

thread_local! {
    /// It has no destructor, because `exit` runs those before the program's exit handlers, which may still wait.
    static IMPLICIT: RefCell<ManuallyDrop<Groups>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    static SWEEPER: Sweeper = const { Sweeper };
}

/// Frees a thread's groups when it ends, except those with events that it has yet to wait for.
struct Sweeper;

impl Drop for Sweeper {
    fn drop(&mut self) {
        IMPLICIT.with_borrow_mut(|jobs| {
            forget_idle(jobs);
            jobs.shrink_to_fit();
        });
    }
}

fn forget_idle(jobs: &mut Groups) {
    jobs.retain(|(_, groups)| groups.iter().any(|group| !group.events.is_empty()));
}

impl Rma {
    /// Runs `act` on one of this thread's groups.
    pub fn with_implicit<T>(&self, kind: Implicit, act: impl FnOnce(&mut Group) -> T) -> T {
        IMPLICIT.with_borrow_mut(|jobs| {
            let index = jobs.iter().position(|&(serial, _)| serial == self.serial).unwrap_or_else(|| {
                let _ = SWEEPER.try_with(|_| ());
                forget_idle(jobs);
                jobs.push((self.serial, Default::default()));
                jobs.len() - 1
            });
            act(&mut jobs[index].1[kind as usize])
        })
    }
}
