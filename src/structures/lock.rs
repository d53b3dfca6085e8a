//! The distributed lock: a queue of ranks, after Mellor-Crummey and Scott, behind a queue of each rank's threads.
//!
//! A rank swaps itself into the tail on the lock's home, tells the rank before it, and then waits on a word of its own.
//! So taking or passing on the lock costs at most two operations on other ranks, however long the wait.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use bytemuck::{Pod, Zeroable};

use crate::am;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::{GlobalPtr, Symmetric};
use crate::core::{Job, Serve, Signal};
use crate::inspect::{Kind, LockId, Reason};

/// A lock's words on each rank. A rank is stored as its number plus one, so that 0 is nobody.
#[derive(Clone, Copy)]
enum Word {
    /// On the home: the last rank in the queue.
    Tail,
    /// The rank after this one.
    Next,
    /// Not 0 once the rank before this one has let go.
    Granted,
    /// The tickets given to this rank's threads, and the one whose turn it is.
    Tickets,
    Serving,
    /// The thread that holds the lock.
    Holder,
}

const WORDS: usize = Word::Holder as usize + 1;

/// A lock for all threads of all ranks. Ranks get it in the order that they asked, and so do one rank's threads. It is
/// plain data, like a global pointer.
///
/// ```
/// let job = farside::init()?;
/// let (lock, balance) = (job.alloc_lock()?, job.alloc::<i64>(1)?.on(0).at(0));
/// let guard = job.lock(lock)?;
/// job.store(balance, job.load(balance)? + 10)?;
/// guard.unlock()?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Lock(Symmetric<u64>);

/// Holds a [`Lock`] until it is unlocked or dropped.
#[must_use = "the lock is held only while the guard lives"]
pub struct LockGuard<'job> {
    queue: Queue<'job>,
    /// The holder is a thread.
    thread: PhantomData<*const ()>,
}

/// Locks.
impl Job {
    /// Collective: allocates a lock, which takes a cache line of each segment. Successive ones have different homes.
    #[track_caller]
    pub fn alloc_lock(&self) -> Result<Lock> {
        self.alloc(WORDS).map(Lock)
    }

    /// Collective: frees a lock that nobody holds.
    #[track_caller]
    pub fn free_lock(&self, lock: Lock) -> Result<()> {
        self.free(lock.0)
    }

    /// One-sided: runs handlers until this thread holds `lock`.
    #[track_caller]
    pub fn lock(&self, lock: Lock) -> Result<LockGuard<'_>> {
        let (queue, atomics) = (Queue::new(self, lock)?, self.atomics());
        if atomics.load(queue.own(Word::Holder))? == this_thread() {
            return Err(Error::new(ErrorCode::LockMisused, "this thread already holds the lock that it asks for"));
        }
        let ticket = atomics.fetch_add(queue.own(Word::Tickets), 1)?;
        queue.wait(Word::Serving, Serve::permitted(), |serving| serving == ticket)?;
        queue.reset()?;
        if let Some(before) = atomics.swap(queue.tail(), queue.me())?.checked_sub(1) {
            self.start_signal(queue.on(before as usize, Word::Next), Signal::Set(queue.me()))?;
            queue.wait(Word::Granted, Serve::permitted(), |granted| granted != 0)?;
        }
        queue.hold()
    }

    /// One-sided: takes `lock` if nobody holds it or is waiting for it.
    #[track_caller]
    pub fn try_lock(&self, lock: Lock) -> Result<Option<LockGuard<'_>>> {
        let (queue, atomics) = (Queue::new(self, lock)?, self.atomics());
        let serving = atomics.load(queue.own(Word::Serving))?;
        if atomics.compare_swap(queue.own(Word::Tickets), serving, serving.wrapping_add(1))? != serving {
            return Ok(None);
        }
        queue.reset()?;
        match atomics.compare_swap(queue.tail(), 0, queue.me())? {
            0 => queue.hold().map(Some),
            _ => queue.call_next_thread().map(|()| None),
        }
    }
}

impl LockGuard<'_> {
    /// One-sided: completes this rank's puts and atomics, so that the next holder sees them, and lets go. Dropping the
    /// guard does the same, and leaves an error to a later call.
    #[track_caller]
    pub fn unlock(self) -> Result<()> {
        let queue = ManuallyDrop::new(self).queue;
        queue.job.complete_writes()?;
        queue.release()
    }

    /// One-sided: like [`unlock`](LockGuard::unlock), but completes only the operations of this thread's
    /// [lane](crate::raw::Lane). It suits a rank whose other threads keep non-blocking puts or atomics under way.
    #[track_caller]
    pub fn unlock_lane(self) -> Result<()> {
        let queue = ManuallyDrop::new(self).queue;
        queue.job.complete_lane()?;
        queue.release()
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        if !self.queue.job.is_forked()
            && let Err(error) = self.queue.job.complete_writes().and_then(|()| self.queue.release())
        {
            self.queue.job.defer_error(error);
        }
    }
}

/// This rank's view of a lock.
#[derive(Clone, Copy)]
struct Queue<'job> {
    job: &'job Job,
    words: Symmetric<u64>,
    id: LockId,
}

impl<'job> Queue<'job> {
    fn new(job: &'job Job, Lock(words): Lock) -> Result<Queue<'job>> {
        am::require_outside_handlers("lock")?;
        let offset = words.on(0).offset();
        Ok(Queue { job, words, id: LockId { home: (offset / 64) as usize % job.size(), offset } })
    }

    fn me(self) -> u64 {
        self.job.rank() as u64 + 1
    }

    fn on(self, rank: usize, word: Word) -> GlobalPtr<u64> {
        self.words.on(rank).at(word as usize)
    }

    fn own(self, word: Word) -> GlobalPtr<u64> {
        self.on(self.job.rank(), word)
    }

    fn tail(self) -> GlobalPtr<u64> {
        self.on(self.id.home, Word::Tail)
    }

    /// Whoever changes one of this rank's words does so with a signal.
    #[track_caller]
    fn wait(self, word: Word, serve: Serve, condition: impl Fn(u64) -> bool) -> Result<u64> {
        self.job.await_signal(self.own(word), (Reason::Lock(self.id), serve), condition)
    }

    fn reset(self) -> Result<()> {
        [Word::Next, Word::Granted].into_iter().try_for_each(|word| self.job.atomics().store(self.own(word), 0))
    }

    #[track_caller]
    fn hold(self) -> Result<LockGuard<'job>> {
        self.job.atomics().store(self.own(Word::Holder), this_thread())?;
        self.job.watch().holding(self.id);
        self.job.watch().count(Kind::Lock, Some(self.id.home), 0);
        Ok(LockGuard { queue: self, thread: PhantomData })
    }

    /// The holder's operations are complete.
    #[track_caller]
    fn release(self) -> Result<()> {
        let (job, atomics) = (self.job, self.job.atomics());
        job.watch().released(self.id);
        atomics.store(self.own(Word::Holder), 0)?;
        if atomics.load(self.own(Word::Next))? != 0 || atomics.compare_swap(self.tail(), self.me(), 0)? != self.me() {
            let next = self.wait(Word::Next, Serve::Internal, |next| next != 0)? - 1;
            job.start_signal(self.on(next as usize, Word::Granted), Signal::Set(1))?;
            job.send_held_back()?;
        }
        self.call_next_thread()
    }

    fn call_next_thread(self) -> Result<()> {
        self.job.signal(self.own(Word::Serving), Signal::Add(1))
    }
}

/// Never 0, and different for each thread that the process has had.
fn this_thread() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering};
    static THREADS: AtomicU64 = AtomicU64::new(1);
    thread_local!(static THIS: u64 = THREADS.fetch_add(1, Ordering::Relaxed));
    THIS.with(|&this| this)
}
