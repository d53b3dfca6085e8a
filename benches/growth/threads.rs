//! Several threads of rank 0 send to rank 1 at once: their total rate of 8-byte puts or short requests.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use farside::Result;
use farside::ops::{Max, Sum};

use crate::gauges::{now, report};

const NANOSECONDS: f64 = 0.2e9;
/// A thread's operations between looks at the clock, and the words that its puts go round.
const BATCH: usize = 2048;

pub fn play(kind: &str, threads: usize) -> Result<()> {
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    let job = farside::init()?;
    // Only one thread runs it, and a locked addition would be a large part of a message's cost.
    let count = job.register(|_, _| {
        HANDLED.store(HANDLED.load(Relaxed) + 1, Relaxed);
        Ok(())
    })?;
    let (table, are_puts) = (job.alloc::<u64>(threads * BATCH)?.on(1), kind == "puts");

    let start = now();
    let send = |thread: usize| {
        let (words, mut sent) = (table.slice(thread * BATCH..), 0);
        while sent == 0 || now() - start < NANOSECONDS {
            match are_puts {
                true => (0..BATCH).try_for_each(|at| job.start_put(words.at(black_box(at)), &[1]).map(drop))?,
                false => (0..BATCH).try_for_each(|at| job.request(1, count, &[at as u32], &[]))?,
            }
            sent += BATCH as u64;
        }
        Ok(sent)
    };
    let sent = thread::scope(|scope| {
        let senders = if job.rank() == 0 { threads } else { 0 };
        let senders: Vec<_> = (0..senders).map(|thread| scope.spawn(move || send(thread))).collect();
        senders.into_iter().map(|sender| sender.join().expect("a sender does not panic")).sum::<Result<u64>>()
    })?;
    // Rank 1 serves in the barrier, where it sleeps if there is nothing to do.
    job.barrier()?;
    job.quiesce()?;
    let rate = 1e9 * sent as f64 / (now() - start);

    let (mut words, sent) = (vec![0; table.len()], job.world().all_reduce_one(sent, Sum)?);
    job.get(table, &mut words)?;
    assert!(words.iter().all(|&word| word == u64::from(are_puts)), "a put is missing");
    assert_eq!(HANDLED.load(Relaxed), if job.rank() == 1 && !are_puts { sent } else { 0 });
    report(&job, "rate", rate, Max)?;
    job.finalize()
}
