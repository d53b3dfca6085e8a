//! Runs the hot paths for callgrind, in the same loops as `c/counts.c`.
//!
//! Rank 0 makes each loop inside [`counted`], and then prints its name and its number of turns. Rank 1 has done its
//! part beforehand and stays awake. So rank 0 neither waits nor has anybody to wake, and the count is repeatable.

use std::cell::Cell;
use std::ffi::c_int;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::yield_now;

use farside::ops::Sum;
use farside::{Error, GlobalSlice, Job, Message, Path, Result, Symmetric, Token};

use super::small::{WORDS, fetch_add, get, get_slice, load, put, put_slice, slice_loop, start_put, store};

const TURNS: u64 = 1000;
/// So few messages fit any queue.
const BURST: u64 = 16;
const FEW_CALLS: u64 = 3;
/// Enough that most calls find a busy peer's queues set up.
const MANY_CALLS: u64 = 63;

static TALLIED: AtomicU64 = AtomicU64::new(0);

pub fn play(job: &Job) -> Result<()> {
    let words = job.alloc::<u64>(WORDS)?.on(1);
    if job.path_to(1 - job.rank())? == Path::Smp {
        let stage = Stage { job, cues: job.alloc(1)?, given: Cell::new(0), taken: Cell::new(0) };
        stage.count_transfers(words)?;
        stage.count_messages()?;
        stage.count_collectives()?;
    } else if job.rank() == 0 {
        let process = libloading::os::unix::Library::this();
        // SAFETY: `c/still_clock.c` defines it with this type.
        let hold_clock = unsafe { process.get::<extern "C" fn(c_int)>(b"hold_clock") }.map_err(Error::other)?;
        for _ in 0..MANY_CALLS {
            hold_clock(1);
            sample("start-put", BURST, &|turns| start_put(job, words, turns))?;
            hold_clock(0);
            job.flush()?;
        }
    }
    job.barrier()
}

/// The ranks take turns by a word in each segment. Waiting for it runs no handler.
struct Stage<'job> {
    job: &'job Job,
    cues: Symmetric<u64>,
    given: Cell<u64>,
    taken: Cell<u64>,
}

/// Makes that many turns.
type Loop<'a> = &'a dyn Fn(u64) -> Result<u64>;

impl Stage<'_> {
    fn count_transfers(&self, words: GlobalSlice<u64>) -> Result<()> {
        let (job, word, slice) = (self.job, words.at(0), words.slice(..1));
        let alone = |name, operate: Loop<'_>| self.count(name, TURNS, operate, |_| self.give_cue());
        // A loop of puts leaves 1, its last turn's number, and so a loop of gets adds up to its turns.
        let summed = |sum: u64, turns: u64| Ok(sum).inspect(|&sum| assert_eq!(sum, turns));
        alone("put", &|turns| put(job, word, turns))?;
        alone("get", &|turns| summed(get(job, word, turns)?, turns))?;
        alone("fetch-add", &|turns| fetch_add(job, word, turns))?;
        alone("store", &|turns| store(job, word, turns))?;
        alone("load", &|turns| summed(load(job, word, turns)?, turns))?;
        alone("start-put", &|turns| start_put(job, words, turns))?;
        alone("put-slice", &|turns| put_slice(job, slice, turns))?;
        alone("get-slice", &|turns| summed(get_slice(job, slice, turns)?, turns))?;
        alone("slice-loop", &|turns| slice_loop(job, slice, turns))?;
        alone("poll", &|turns| (0..turns).try_for_each(|_| job.poll()).map(|()| 0))
    }

    fn count_messages(&self) -> Result<()> {
        let job = self.job;
        let tally = job.register(|_: Token<'_>, _: Message<'_>| {
            TALLIED.store(TALLIED.load(Relaxed) + 1, Relaxed);
            Ok(())
        })?;
        job.barrier()?;
        let peer = 1 - job.rank();
        let send = |turns: u64| (0..turns).try_for_each(|_| job.request(peer, tally, &[], &[])).map(|()| 0);
        let handle_up_to = |total: u64| {
            while TALLIED.load(Relaxed) < total {
                job.poll()?;
            }
            Ok(total)
        };
        self.count("send", BURST, &send, |call| handle_up_to(call * BURST).and_then(|_| self.give_cue()))?;
        let handle = |turns| handle_up_to(TALLIED.load(Relaxed) + turns);
        self.count("handle", BURST, &handle, |_| send(BURST).and_then(|_| self.give_cue()))
    }

    fn count_collectives(&self) -> Result<()> {
        let (job, world) = (self.job, self.job.world());
        self.count("barrier", 1, &|_| job.barrier().map(|()| 0), |_| {
            let mut pending = job.start_barrier(None)?;
            self.cue_and_spin(|| pending.test())?;
            pending.wait()
        })?;
        let all_reduce = |_| world.all_reduce_one(1u64, Sum).inspect(|&sum| assert_eq!(sum, 3));
        self.count("allreduce-8B", 1, &all_reduce, |_| {
            let mut pending = world.start_all_reduce(vec![2u64], Sum)?;
            self.cue_and_spin(|| pending.test())?;
            pending.wait().map(drop)
        })
    }

    /// `partner` is rank 1's part in each call. It gives the cue for rank 0 to begin.
    fn count(&self, name: &str, turns: u64, operate: Loop<'_>, partner: impl Fn(u64) -> Result<()>) -> Result<()> {
        (0..if turns == TURNS { FEW_CALLS } else { MANY_CALLS }).try_for_each(|call| {
            if self.job.rank() == 1 {
                self.await_cue()?;
                return partner(call);
            }
            self.give_cue()?;
            self.await_cue()?;
            sample(name, turns, operate)
        })
    }

    fn give_cue(&self) -> Result<()> {
        self.given.set(self.given.get() + 1);
        self.job.atomics().store(self.cues.on(1 - self.job.rank()).at(0), self.given.get())
    }

    fn await_cue(&self) -> Result<()> {
        self.taken.set(self.taken.get() + 1);
        while self.job.load(self.cues.on(self.job.rank()).at(0))? < self.taken.get() {
            yield_now();
        }
        Ok(())
    }

    fn cue_and_spin(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        self.give_cue()?;
        while !is_done()? {
            yield_now();
        }
        Ok(())
    }
}

fn sample(name: &str, turns: u64, operate: Loop<'_>) -> Result<()> {
    counted(black_box(operate), black_box(turns)).map(|_| println!("{name} {turns}"))
}

/// Callgrind finds it by name.
#[unsafe(no_mangle)]
#[inline(never)]
fn counted(operate: Loop<'_>, turns: u64) -> Result<u64> {
    black_box(operate(turns))
}
