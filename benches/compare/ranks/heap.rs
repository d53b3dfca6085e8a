//! The bytes that a rank holds on its heap after traffic, by an allocator that counts them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use farside::{Job, Result};

use crate::allocator;

/// The heap once both ranks have made `operations` puts, gets and requests, and have gone quiet.
pub fn after_operations(job: &Job, operations: usize) -> Result<f64> {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    let handler = job.register(|_, _| {
        HANDLED.fetch_add(1, Relaxed);
        Ok(())
    })?;
    let (peer, rounds) = (1 - job.rank(), operations / 3000);
    let words = job.alloc::<u64>(1000)?.on(peer);
    let mut fetched = [[0]; 1000];
    for round in 0..rounds as u64 {
        (0..1000).try_for_each(|at| job.start_put(words.at(at), &[round]).and(job.request(peer, handler, &[], &[])))?;
        job.flush()?;
        job.scope(|scope| {
            fetched.iter_mut().enumerate().try_for_each(|(at, word)| scope.get(words.at(at), word).map(drop))
        })?;
        assert_eq!(fetched, [[round]; 1000]);
    }
    job.wait_for_messages(|| HANDLED.load(Relaxed) == rounds * 1000)?;
    job.barrier()?;
    when_idle(job, 0)
}

/// The heap once `greeter` has put to every peer, and they have all gone quiet.
pub fn after_greeting(job: &Job, greeter: usize) -> Result<f64> {
    let word = job.alloc::<u64>(1)?;
    if job.rank() == greeter {
        (0..job.size()).try_for_each(|peer| job.store(word.on(peer).at(0), 1))?;
    }
    job.barrier()?;
    assert_eq!(job.load(word.on(job.rank()).at(0))?, 1);
    when_idle(job, greeter)
}

/// The heap on `rank` once the job has been quiet for a while.
pub fn when_idle(job: &Job, rank: usize) -> Result<f64> {
    std::thread::sleep(Duration::from_millis(500));
    let bytes = allocator::held() as f64;
    // Traffic from a rank that woke early would wake the peers of one that has yet to look.
    std::thread::sleep(Duration::from_millis(500));
    job.world().broadcast_one(rank, bytes)
}
