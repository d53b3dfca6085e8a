//! Large segments: start-up, memory, and puts to words that lie all over one.

use farside::ops::{Max, Sum};
use farside::{Builder, Result};

use crate::gauges::{memory, now, report, since_launch};

/// The pages that are touched, whatever the segment's size: 32 MiB.
const WORDS: usize = 8192;
const PASSES: u64 = 31;

pub fn play(gib: usize) -> Result<()> {
    let job = Builder::new().set("FARSIDE_SEGMENT_SIZE", format!("{gib}GiB")).init()?;
    let table = job.alloc::<u64>((gib << 30) / 8)?.on(1);
    let (start, memory) = (since_launch(), memory());

    let (mut rng, share) = (fastrand::Rng::with_seed(1), table.len() / WORDS);
    let mut words: Vec<_> = (0..WORDS).map(|index| table.at(index * share + rng.usize(..share))).collect();
    rng.shuffle(&mut words);
    let mut times = [0.0; PASSES as usize];
    if job.rank() == 0 {
        // The first pass takes the page faults, and the median leaves it out.
        for (pass, time) in (1..=PASSES).zip(&mut times) {
            let start = now();
            words.iter().try_for_each(|&word| job.start_put(word, &[pass]).map(drop))?;
            job.flush()?;
            *time = (now() - start) / WORDS as f64;
        }
        times.sort_by(f64::total_cmp);
    }
    job.barrier()?;
    if job.rank() == 1 {
        words.iter().try_for_each(|&word| job.load(word).map(|value| assert_eq!(value, PASSES)))?;
    }

    report(&job, "start", start, Max)?;
    report(&job, "memory-per-rank", memory / 2.0, Sum)?;
    report(&job, "random-put", times[times.len() / 2], Max)?;
    job.finalize()
}
