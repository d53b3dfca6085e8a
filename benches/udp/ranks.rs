//! Measurements that `farside bench` does not make. This program runs them as the ranks of a job; one prints.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use farside::{Job, Result};

use crate::updates;

pub const FLAG: &str = "--as-rank";

/// Runs the measurement that the command line names after [`FLAG`], if it names one.
pub fn main() -> Option<ExitCode> {
    let name = std::env::args().skip_while(|argument| argument != FLAG).nth(1)?;
    let run = || {
        let job = farside::init()?;
        // Rank 0 also keeps the job's register and the root of the control tree.
        let reporter = if matches!(name.as_str(), "heap-unused" | "heap-idle") { job.size() - 1 } else { 0 };
        let figure = match name.as_str() {
            "mean-put" => mean_put(&job),
            "atomic-updates" => updates::atomic_updates(&job),
            "gups" => updates::gups(&job),
            "strided-put-16" => updates::strided_put(&job, 2),
            "strided-put-64" => updates::strided_put(&job, 8),
            "heap-early" => heap_after(&job, 1_000_000),
            "heap-late" => heap_after(&job, 10_000_000),
            "heap-unused" => Ok(idle_heap()),
            "heap-idle" | "heap-idle-root" => heap_after_greeting(&job, reporter),
            _ => panic!("there is no measurement called {name}"),
        }?;
        if job.rank() == reporter {
            println!("{figure}");
        }
        job.finalize()
    };
    Some(run().map_err(|error| eprintln!("{}", error.diagnosis())).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// The mean time of a blocking 8-byte put. A median would hide the puts that met a loss.
fn mean_put(job: &Job) -> Result<f64> {
    const PUTS: u64 = 20_000;
    let word = job.alloc::<u64>(1)?.on(1).at(0);
    let mut start = Instant::now();
    if job.rank() == 0 {
        (0..PUTS / 10).try_for_each(|_| job.store(word, 0))?;
        start = Instant::now();
        (1..=PUTS).try_for_each(|value| job.store(word, value))?;
    }
    let mean = start.elapsed().as_nanos() as f64 / PUTS as f64;
    job.barrier()?;
    assert_eq!(job.load(word)?, PUTS);
    Ok(mean)
}

/// The heap once both ranks have made `operations` puts, gets and requests, and have gone quiet.
fn heap_after(job: &Job, operations: usize) -> Result<f64> {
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
    Ok(idle_heap())
}

/// The heap once `greeter` has put to every peer, and they have all gone quiet.
fn heap_after_greeting(job: &Job, greeter: usize) -> Result<f64> {
    let word = job.alloc::<u64>(1)?;
    if job.rank() == greeter {
        (0..job.size()).try_for_each(|peer| job.store(word.on(peer).at(0), 1))?;
    }
    job.barrier()?;
    assert_eq!(job.load(word.on(job.rank()).at(0))?, 1);
    Ok(idle_heap())
}

fn idle_heap() -> f64 {
    std::thread::sleep(Duration::from_millis(500));
    HEAP.load(Relaxed) as f64
}

static HEAP: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
