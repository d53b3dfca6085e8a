//! Many ranks on one host: start-up, memory and an empty poll, before and after every rank has talked to every other.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use farside::ops::{Max, Sum};
use farside::{Job, Result};

use crate::gauges::{cpu_time, memory, now, report, since_launch};

pub fn play() -> Result<()> {
    let job = farside::init()?;
    let (start, start_cpu, ranks) = (since_launch(), cpu_time(), job.size() as f64);
    let fresh_memory = memory_together(&job)?;
    let fresh_poll = empty_poll(&job)?;
    let talk_cpu = talk(&job)?;
    let late_poll = empty_poll(&job)?;
    let talk_memory = memory_together(&job)? - fresh_memory;

    let pairs = ranks * (ranks - 1.0);
    report(&job, "start", start, Max)?;
    report(&job, "start-cpu-per-rank", start_cpu / ranks, Sum)?;
    report(&job, "memory-per-rank", fresh_memory / ranks, Sum)?;
    report(&job, "empty-poll", fresh_poll, Max)?;
    report(&job, "talk-cpu-per-pair", talk_cpu / pairs, Sum)?;
    report(&job, "talk-memory-per-pair", talk_memory / pairs, Sum)?;
    report(&job, "empty-poll-after-talk", late_poll, Max)?;
    job.finalize()
}

/// Shares of shared memory add up only if no rank maps more while another reads its own.
fn memory_together(job: &Job) -> Result<f64> {
    job.barrier()?;
    let bytes = memory();
    job.barrier().map(|()| bytes)
}

/// The median time of a poll on rank 0, once the others have gone to sleep. They give 0.
fn empty_poll(job: &Job) -> Result<f64> {
    const BATCH: usize = 1000;
    job.barrier()?;
    let mut times = [0.0; 31];
    if job.rank() == 0 {
        thread::sleep(Duration::from_millis(300));
        // What has arrived meanwhile goes in the first batch.
        for time in &mut times {
            let start = now();
            (0..BATCH).try_for_each(|_| job.poll())?;
            *time = (now() - start) / BATCH as f64;
        }
        times.sort_by(f64::total_cmp);
    }
    job.barrier().map(|()| times[times.len() / 2])
}

/// A put, a request and its reply between each pair of ranks. Returns the CPU time that this rank took.
fn talk(job: &Job) -> Result<f64> {
    static REPLIES: AtomicUsize = AtomicUsize::new(0);
    let count = job.register(|_, _| {
        REPLIES.fetch_add(1, Relaxed);
        Ok(())
    })?;
    let echo = job.register(move |token, _| token.reply(count, &[], &[]))?;
    let (inbox, rank, size) = (job.alloc::<u8>(job.size())?, job.rank(), job.size());

    let before = cpu_time();
    for peer in (1..size).map(|distance| (rank + distance) % size) {
        let _ = job.start_put(inbox.on(peer).at(rank), &[1])?;
        job.request(peer, echo, &[], &[])?;
    }
    job.flush()?;
    job.wait_for_messages(|| REPLIES.load(Relaxed) == size - 1)?;
    job.barrier()?;
    let cpu = cpu_time() - before;

    let mut heard = vec![0; size];
    job.get(inbox.on(rank), &mut heard)?;
    assert!(heard.iter().enumerate().all(|(peer, &mark)| mark == u8::from(peer != rank)), "a put is missing");
    Ok(cpu)
}
