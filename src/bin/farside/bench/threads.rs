//! Times work that several of rank 0's threads do at once.

use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use farside::Result;

use super::timing::{Batching, Pace, Timings};

/// Like [`Pace::measure`], with a thread for each of `workers`. All make each batch together, and `finish` ends it.
pub fn measure(
    (pace, batching): (Pace, Batching),
    workers: impl IntoIterator<Item = impl FnMut(u64) -> Result<()> + Send>,
    mut finish: impl FnMut() -> Result<()>,
) -> Result<Timings> {
    let mut others = Vec::from_iter(workers);
    let mut first = others.remove(0);
    if others.is_empty() {
        return pace.measure(batching, Ok, |count| first(count).and_then(|()| finish()));
    }
    // Threads meet before and after each batch. A batch of 0 ends them.
    let (meeting, batch) = (&Barrier::new(others.len() + 1), &AtomicU64::new(0));
    let begin = |count: u64| {
        batch.store(count, Relaxed);
        meeting.wait();
    };
    std::thread::scope(|scope| {
        let threads = others.into_iter().map(|mut work| {
            scope.spawn(move || {
                let mut outcome = Ok(());
                loop {
                    meeting.wait();
                    let count @ 1.. = batch.load(Relaxed) else { return outcome };
                    outcome = outcome.and_then(|()| work(count));
                    meeting.wait();
                }
            })
        });
        let threads: Vec<_> = threads.collect();
        // A batch has to outlast the meetings.
        let timings = pace.measure(Batching::Stream, Ok, |count| {
            begin(count);
            let outcome = first(count);
            meeting.wait();
            outcome.and_then(|()| finish())
        });
        begin(0);
        threads.into_iter().try_for_each(|thread| thread.join().expect("no benchmark panics")).and(timings)
    })
}
