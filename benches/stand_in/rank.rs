//! The work of each row. Rank 0 does it and prints one figure, while rank 1 sleeps in a barrier.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use farside::{GlobalSlice, Job, Result};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::common::Place;

const LARGE_GET: usize = 128 << 20;
const SPELL: Duration = Duration::from_millis(200);

pub fn run(work: &[String]) -> Result<()> {
    let job = farside::init()?;
    let (far, words) = (job.alloc::<u8>(LARGE_GET)?.on(1), job.alloc::<u64>(64)?.on(1));
    if job.rank() == 0 {
        let amount = || work[1].parse::<usize>().expect("a number");
        let figure = match work[0].as_str() {
            "put-beside-get" => put_beside_get(&job, far, words)?,
            "put-rate" => rate(&job, words, amount(), |word| job.start_put(word, &[1]).map(drop))?,
            "blocking-put-rate" => rate(&job, words, amount(), |word| job.put(word, &[1]))?,
            "heap-put" => bandwidth(amount(), |heap| job.put(far, heap))?,
            "heap-get" => bandwidth(amount(), |heap| job.get(far, heap))?,
            #[cfg(target_arch = "x86_64")]
            "put-instructions" => crate::steps::count(&job, words)?,
            other => panic!("no work is named {other}"),
        };
        println!("{figure}");
    }
    job.barrier()?;
    job.finalize()
}

/// The mean time of the puts that start during another thread's get, in percent of that.
fn put_beside_get(job: &Job, far: GlobalSlice<u8>, word: GlobalSlice<u64>) -> Result<f64> {
    let (mut target, is_over, start) = (job.buffer::<u8>(LARGE_GET)?, AtomicBool::new(false), Barrier::new(2));
    job.put(word, &[0])?;
    std::thread::scope(|scope| {
        let getter = scope.spawn(|| {
            // This connects its lane.
            job.get(far, &mut target[..])?;
            start.wait();
            let began = Instant::now();
            let outcome = job.get(far, &mut target[..]);
            is_over.store(true, Relaxed);
            outcome.map(|()| began.elapsed())
        });
        start.wait();
        let (mut total, mut count) = (Duration::ZERO, 0);
        std::thread::sleep(Duration::from_millis(1));
        while !is_over.load(Relaxed) {
            let began = Instant::now();
            job.put(word, &[1])?;
            (total, count) = (total + began.elapsed(), count + 1);
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(100.0 * (total / count).div_duration_f64(getter.join().unwrap()?))
    })
}

/// The puts a second of all threads together, each to a word of its own.
fn rate(
    job: &Job,
    words: GlobalSlice<u64>,
    threads: usize,
    put: impl Fn(GlobalSlice<u64>) -> Result<()> + Sync,
) -> Result<f64> {
    let (start, cpus) = (Barrier::new(threads), Place::pinned().cpus);
    let work = |thread: usize| {
        // The scheduler may take longer than the spell to move two threads apart.
        let mut cpu = CpuSet::new();
        cpu.set(cpus[thread % cpus.len()]);
        sched_setaffinity(None, &cpu).expect("the CPU is allowed");
        let (word, lane) = (words.slice(8 * thread..), job.raw().current_lane());
        job.put(word, &[0])?;
        start.wait();
        let (began, mut count) = (Instant::now(), 0);
        while began.elapsed() < SPELL {
            (0..4096).try_for_each(|_| put(word))?;
            count += 4096;
        }
        lane.flush().map(|()| f64::from(count) / began.elapsed().as_secs_f64())
    };
    std::thread::scope(|scope| {
        let all: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// The bytes a second of blocking transfers, one after another, on one piece of the heap.
fn bandwidth(bytes: usize, transfer: impl Fn(&mut [u8]) -> Result<()>) -> Result<f64> {
    let mut heap = vec![1; bytes];
    transfer(&mut heap)?;
    let (began, mut moved) = (Instant::now(), 0);
    while began.elapsed() < SPELL {
        transfer(&mut heap)?;
        moved += bytes;
    }
    Ok(moved as f64 / began.elapsed().as_secs_f64())
}
