//! What this program does as a rank of a job: the measurements that `farside bench` does not make.

mod beside;
mod collectives;
mod counts;
mod gups;
mod heap;
mod heat;
pub mod irregular;
mod memory;
mod pieces;
mod scan;
mod small;
mod timing;

use farside::{Job, Result};

/// The argument that makes this program a rank. The next one names the part to play.
pub const FLAG: &str = "--as-rank";

/// Rank 0 prints the part's figure.
pub fn play(part: &str) -> Result<()> {
    if part.starts_with("heap") {
        crate::allocator::start_counting();
    }
    let job = farside::init()?;
    match part {
        "start" => job.barrier()?,
        "counts" => counts::play(&job)?,
        _ => {
            let figure = measure(&job, part)?;
            if job.rank() == 0 {
                println!("{figure}");
            }
        }
    }
    job.finalize()
}

fn measure(job: &Job, part: &str) -> Result<f64> {
    // Rank 0 also keeps the job's register and the root of the control tree, so its heap is not typical.
    let last = job.size() - 1;
    match part {
        "gups-one-sided" => gups::one_sided(job),
        "gups-batched" => gups::batched(job),
        "heat" => heat::step_time(job),
        "barrier" => collectives::barrier(job),
        "allreduce-8B" => collectives::all_reduce(job),
        "allreduce-8B-for-long" => collectives::all_reduce_for_long(job),
        "put-word" => small::put_word(job),
        "put-resolved" => small::put_resolved(job),
        "put-rate" => small::put_rate(job),
        "memory" => memory::after_all_to_all(job),
        "scan-array" => scan::array(job),
        "scan-vec" => Ok(scan::vec()),
        "put-beside-get" => Ok(beside::measure(job)?.put),
        "get-beside-puts" => Ok(beside::measure(job)?.get),
        "mean-put" => pieces::mean_put(job),
        "atomic-updates" => pieces::atomic_updates(job),
        "strided-put-16" => pieces::strided_put(job, 2),
        "strided-put-64" => pieces::strided_put(job, 8),
        "histogram" => irregular::histogram(job),
        "index-gather" => irregular::index_gather(job),
        "plain-call" => irregular::plain_call(job),
        "serde-call" => irregular::serde_call(job),
        "awaited-call" => irregular::awaited_call(job),
        "axpy" => irregular::axpy_in_place(job),
        "axpy-vec" => irregular::axpy_on_vec(),
        "word-count" => irregular::word_count(job),
        "word-count-alone" => irregular::word_count_alone(job),
        "tree-search" => irregular::tree_search(job),
        "tree-search-alone" => irregular::tree_search_alone(job),
        "heap-early" => heap::after_operations(job, 1_000_000),
        "heap-late" => heap::after_operations(job, 10_000_000),
        "heap-unused" => heap::when_idle(job, last),
        "heap-idle" => heap::after_greeting(job, last),
        "heap-idle-root" => heap::after_greeting(job, 0),
        _ => panic!("there is no part called {part}"),
    }
}
