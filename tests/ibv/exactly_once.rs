//! A program that checks that every put, message and atomic takes effect exactly once. The flaps benchmark runs it too.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use farside::AtomicOp::{Add, Load};
use farside::{Message, Result, Token};

const MOST: usize = 640 << 10;

/// Each rank works on the next with every kind of request, for `ROUNDS` rounds or until the file `STOP_FILE` exists.
///
/// A put that came twice would show: its target clears the word once it has seen it, and later expects another value.
pub fn run(job: &farside::Job) -> Result<()> {
    let next = (job.rank() + 1) % job.size();
    let (words, area) = (job.alloc::<u64>(3)?, job.alloc::<u8>(MOST)?.on(next));
    let ([flag, sum, stop], atomics) =
        ([0, 1, 2].map(|index| move |rank| words.on(rank).at(index)), job.atomic_domain::<u64>(&[Add, Load])?);
    let arrived = Arc::new(AtomicU32::new(0));
    let count = arrived.clone();
    let check = job.register(move |_: Token<'_>, message: Message<'_>| {
        assert_eq!(message.args()[0], count.fetch_add(1, Relaxed), "a message was lost, repeated or overtaken");
        assert!(message.payload() == pattern(message.args()[0] as usize, message.payload().len()));
        Ok(())
    })?;
    let (rounds, stop_file) =
        (std::env::var("ROUNDS").map_or(u64::MAX, |text| text.parse().unwrap()), std::env::var("STOP_FILE"));
    let (mut random, mut round) = (fastrand::Rng::with_seed(job.rank() as u64), 0);
    job.barrier()?;
    eprintln!("putting");
    while job.load(stop(job.rank()))? == 0 {
        round += 1;
        let most = [3000, 3000, 100_000, MOST][round as usize % 4];
        let sent = pattern(round as usize, random.usize(1..most));
        let put = job.start_put(area, &sent)?;
        for index in 0..3 {
            let number = 3 * (round as u32 - 1) + index;
            job.request(
                next,
                check,
                &[number],
                &pattern(number as usize, random.usize(..job.max_medium()) >> (4 * index)),
            )?;
            atomics.start_update(Add, sum(next), 1)?;
        }
        job.start_put(flag(next), &[round])?;
        job.wait_until(|| job.load(flag(job.rank())) != Ok(0))?;
        assert_eq!(job.load(flag(job.rank()))?, round, "a put came twice");
        job.store(flag(job.rank()), 0)?;
        job.wait(put)?;
        let mut back = vec![0; sent.len()];
        job.get(area, &mut back)?;
        assert!(back == sent, "wrong data in round {round}");
        job.flush()?;
        job.barrier()?;
        assert_eq!(job.load(flag(job.rank()))?, 0, "a put came twice");
        assert_eq!(atomics.load(sum(next))?, 3 * round, "an atomic was lost or repeated");
        if job.rank() == 0 && (round == rounds || stop_file.as_ref().is_ok_and(|file| std::fs::exists(file).unwrap())) {
            (0..job.size()).try_for_each(|rank| job.store(stop(rank), 1))?;
        }
        job.barrier()?;
    }
    job.wait_for_messages(|| u64::from(arrived.load(Relaxed)) == 3 * round)?;
    let repaired =
        job.traffic().events.iter().find(|(name, _)| *name == "connections repaired").map_or(0, |(_, count)| *count);
    eprintln!("{round} rounds, {repaired} connections repaired");
    Ok(())
}

pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}
