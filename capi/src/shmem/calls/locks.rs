//! Locks in a symmetric `long`. Each is a queue of PEs, in which every PE waits on its own copy of the word.
//!
//! The low half of the word on one PE, the lock's home, is the last in the queue. The high half on each PE is the one
//! behind it, and a bit that says that it has the lock. PEs are stored plus one, so a free lock is all zeroes.

use std::ffi::c_int;

use farside::{Atomics, GlobalPtr, Signal};

use crate::base::check::checker;
use crate::base::error::{Result, fault};
use crate::shmem::objects::abi::Caller;
use crate::shmem::objects::runtime::{Runtime, runtime};

const GRANTED: u64 = 1 << 63;
const LOW_HALF: usize = if cfg!(target_endian = "little") { 0 } else { 4 };

struct Lock {
    runtime: &'static Runtime,
    address: usize,
    halves: Atomics<'static, u32>,
    own: GlobalPtr<u64>,
    last: GlobalPtr<u32>,
    /// This PE, plus one.
    me: u32,
}

impl Lock {
    fn at(address: usize) -> Result<Lock> {
        let runtime = runtime()?;
        let Runtime { job, memory, .. } = runtime;
        let own = memory.word::<u64>(address, job.rank())?;
        let last = memory.word(address + LOW_HALF, (own.offset() / 8) as usize % job.size())?;
        // Its atomics have two sizes. Each PE marks its own copy before any other is told of that, but not so its home's.
        if checker().is_some() {
            [job.rank(), last.rank()]
                .into_iter()
                .try_for_each(|rank| memory.locate(address, 8, rank).map(|it| job.allow_races(it)))?;
        }
        Ok(Lock { runtime, address, halves: job.atomics(), own, last, me: job.rank() as u32 + 1 })
    }

    fn is_held(&self) -> Result<bool> {
        Ok(self.runtime.job.atomics().load(self.own)? & GRANTED != 0)
    }

    /// Adds to the word of the PE that is stored as `pe`, and wakes that.
    fn tell(&self, pe: u32, bits: u64) -> Result<()> {
        if pe as usize > self.runtime.job.size() {
            return Err(fault!(
                BadArgument,
                "the lock at {:#x} was not 0 on every PE before its first use",
                self.address
            ));
        }
        Ok(self.runtime.job.signal(self.runtime.memory.word(self.address, pe as usize - 1)?, Signal::Add(bits))?)
    }

    fn set(&self) -> Result<()> {
        if self.is_held()? {
            return Err(fault!(BadArgument, "this PE already holds the lock at {:#x}", self.address));
        }
        match self.halves.swap(self.last, self.me)? {
            0 => self.tell(self.me, GRANTED),
            ahead => {
                self.tell(ahead, u64::from(self.me) << 32)?;
                Ok(self.runtime.job.wait_for_word(self.own, |word| word & GRANTED != 0).map(drop)?)
            }
        }
    }

    fn try_to_set(&self) -> Result<bool> {
        let was_free = self.halves.compare_swap(self.last, 0, self.me)? == 0;
        if was_free {
            self.tell(self.me, GRANTED)?
        } else {
            self.runtime.job.raw().poll_politely()?
        }
        Ok(was_free)
    }

    fn clear(&self) -> Result<()> {
        let (job, behind) = (self.runtime.job, |word: u64| ((word & !GRANTED) >> 32) as u32);
        if !self.is_held()? {
            return Err(fault!(BadArgument, "this PE does not hold the lock at {:#x}", self.address));
        }
        self.runtime.default_context.lane.flush()?;
        let is_last =
            behind(job.atomics().load(self.own)?) == 0 && self.halves.compare_swap(self.last, self.me, 0)? == self.me;
        let next = if is_last { None } else { Some(behind(job.wait_for_word(self.own, |word| behind(word) != 0)?)) };
        self.halves.store(self.runtime.memory.word(self.address + 4 - LOW_HALF, job.rank())?, 0)?;
        next.map_or(Ok(()), |next| self.tell(next, GRANTED))
    }
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_set_lock(caller: Caller, lock: usize) {
    caller.runs(|| Lock::at(lock)?.set())
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_test_lock(caller: Caller, lock: usize) -> c_int {
    caller.runs(|| Ok((!Lock::at(lock)?.try_to_set()?).into()))
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_clear_lock(caller: Caller, lock: usize) {
    caller.runs(|| Lock::at(lock)?.clear())
}
