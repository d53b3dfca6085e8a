//! HPC Challenge's RandomAccess on two ranks, in the two forms that the C programs have. Both give updates a second.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farside::{AtomicOp, Job, Layout, Message, Result, Token};

use super::timing::mean_nanoseconds;

/// The updates that the rules let a rank look ahead.
pub const BATCH: usize = 1024;
/// The words on each rank.
pub const WORDS: usize = 1 << 20;

pub fn seed(rank: usize) -> u64 {
    0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(rank as u64 + 1)
}

pub fn next(random: &mut u64) -> u64 {
    *random = (*random << 1) ^ if (*random as i64) < 0 { 7 } else { 0 };
    *random
}

fn owner(value: u64) -> usize {
    value as usize / WORDS % 2
}

/// Atomic updates, which the owner takes no part in. Each batch is complete before the next.
pub fn one_sided(job: &Job) -> Result<f64> {
    let (table, atomics) = (job.alloc_array::<u64>(2 * WORDS, Layout::Block)?, job.atomics::<u64>());
    table.local().update(|_, word| *word = 0);
    job.barrier()?;
    let (mut random, mut batch, mut batches) = (seed(job.rank()), [(0, 0); BATCH], 0);
    let time = mean_nanoseconds(job, |count| {
        for _ in 0..count {
            batch.fill_with(|| (next(&mut random) as usize % (2 * WORDS), random));
            table.update(atomics, AtomicOp::Xor, &batch)?;
        }
        batches += count;
        job.barrier()
    })?;
    check(table.local().iter().collect(), job.rank(), batches);
    Ok(1e9 * 2.0 * BATCH as f64 / time)
}

/// Each batch is sorted by owner, and the owner applies its share without atomic instructions.
pub fn batched(job: &Job) -> Result<f64> {
    static APPLIED: AtomicU64 = AtomicU64::new(0);
    let (rank, peer) = (job.rank(), 1 - job.rank());
    // The table lies in the segment, as the other libraries' do, so that all have the same size of page.
    let part = job.alloc::<u64>(WORDS)?.on(rank);
    job.put(part, &vec![0; WORDS])?;
    let table = Table(job.local_address(part)?.expect("a rank maps its own segment").cast());
    let bucket = job.register(move |_: Token<'_>, message: Message<'_>| {
        table.apply(message.payload().chunks_exact(8).map(bytemuck::pod_read_unaligned));
        APPLIED.fetch_add(1, Relaxed);
        Ok(())
    })?;
    job.barrier()?;
    let (mut random, mut buckets, mut batches) = (seed(rank), [[0; BATCH]; 2], 0);
    let time = mean_nanoseconds(job, |count| {
        for _ in 0..count {
            let counts = sort_batch(&mut random, &mut buckets);
            job.request(peer, bucket, &[], bytemuck::cast_slice(&buckets[peer][..counts[peer]]))?;
            table.apply(buckets[rank][..counts[rank]].iter().copied());
            job.poll()?;
        }
        batches += count;
        job.wait_for_messages(|| APPLIED.load(Relaxed) == batches)?;
        job.barrier()
    })?;
    let mut words = vec![0; WORDS];
    job.get(part, &mut words)?;
    check(words, rank, batches);
    Ok(1e9 * 2.0 * BATCH as f64 / time)
}

/// `WORDS` words of this rank's segment.
#[derive(Clone, Copy)]
struct Table(*mut u64);

// SAFETY: the job has no handler thread, so only the thread that calls the library uses the table.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    fn apply(self, values: impl Iterator<Item = u64>) {
        // SAFETY: the index is in bounds, the words stay allocated, and no peer addresses them.
        values.for_each(|value| unsafe { *self.0.add(value as usize % WORDS) ^= value });
    }
}

/// Draws a batch into a bucket for each owner, and returns how many each got.
fn sort_batch(random: &mut u64, buckets: &mut [[u64; BATCH]; 2]) -> [usize; 2] {
    let mut second = 0;
    for drawn in 0..BATCH {
        let value = next(random);
        (buckets[0][drawn - second], buckets[1][second]) = (value, value);
        second += owner(value);
    }
    [BATCH - second, second]
}

/// Undoes what both ranks should have done to this rank's words, which must leave zeros.
fn check(mut words: Vec<u64>, rank: usize, batches: u64) {
    for mut random in [seed(0), seed(1)] {
        let values = (0..batches * BATCH as u64).map(|_| next(&mut random));
        values.filter(|&value| owner(value) == rank).for_each(|value| words[value as usize % WORDS] ^= value);
    }
    assert!(words.iter().all(|&word| word == 0), "the table is wrong");
}
