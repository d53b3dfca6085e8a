//! HPC Challenge RandomAccess: random updates to a table spread over all ranks. `farside run -n 4 gups [LOG2_LENGTH]`.

use std::time::Instant;

use farside::ops::{Sum, Xor};
use farside::{AtomicOp, GlobalArray, Job, Layout};

/// The benchmark's rules let a rank look this many updates ahead.
const LOOK_AHEAD: usize = 1024;

/// The benchmark's random numbers are the powers of x, modulo x^64 + x^2 + x + 1.
fn next(random: u64) -> u64 {
    (random << 1) ^ ((random >> 63) * 7)
}

/// The number at place `n` of that sequence, by repeated squaring.
fn nth(n: usize) -> u64 {
    let square = |a: u64| (0..64).rev().fold(0, |product, bit| next(product) ^ ((a >> bit & 1) * a));
    (0..usize::BITS).rev().fold(1, |power, bit| if n >> bit & 1 == 1 { next(square(power)) } else { square(power) })
}

/// Makes this rank's share of four updates for each element, and returns the XOR of its numbers.
fn update(job: &Job, table: GlobalArray<'_, u64>) -> farside::Result<u64> {
    let [first, end] = [job.rank(), job.rank() + 1].map(|rank| 4 * table.len() * rank / job.size());
    let (mut random, mut checksum, mut batch) = (nth(first), 0, Vec::new());
    for start in (first..end).step_by(LOOK_AHEAD) {
        batch.clear();
        batch.extend((start..end.min(start + LOOK_AHEAD)).map(|_| {
            random = next(random);
            checksum ^= random;
            (random as usize & (table.len() - 1), random)
        }));
        table.start_update(job.atomics(), AtomicOp::Xor, &batch)?;
    }
    job.quiesce()?;
    Ok(checksum)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bits: u32 = std::env::args().nth(1).map_or(Ok(16), |text| text.parse())?;
    let job = farside::init()?;
    let world = job.world();
    let table = job.alloc_array::<u64>(2usize.saturating_pow(bits), Layout::Block)?;
    table.local().update(|index, value| *value = index as u64);
    job.barrier()?;

    let start = Instant::now();
    let checksum = update(&job, table)?;
    let rate = 4.0 * table.len() as f64 / start.elapsed().as_secs_f64();

    // Every number must have gone into the table, and the same updates again must undo them all.
    let local = table.local();
    let changes = || local.iter().enumerate().map(|(position, value)| value ^ local.index_at(position) as u64);
    assert_eq!(world.all_reduce_one(changes().fold(checksum, |all, change| all ^ change), Xor)?, 0);
    update(&job, table)?;
    assert_eq!(world.all_reduce_one(changes().filter(|&change| change != 0).count() as u64, Sum)?, 0);

    if job.rank() == 0 {
        println!("{} updates, none lost, at {:.4} GUPS", 4 * table.len(), rate / 1e9);
    }
    Ok(job.finalize()?)
}
