//! Large segments: start-up, memory, and puts to words that lie all over one, beside the CPU's own stores.

use farside::ops::{Max, Sum};
use farside::{Builder, GlobalPtr, Result};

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
    let (mut put, mut bare) = (0.0, 0.0);
    if job.rank() == 0 {
        put = time(|pass| {
            words.iter().try_for_each(|&word| job.start_put(word, &[pass]).map(drop))?;
            job.flush()
        })?;
    }
    job.barrier()?;
    if job.rank() == 1 {
        words.iter().try_for_each(|&word| job.load(word).map(|value| assert_eq!(value, PASSES)))?;
        let address = |&word: &GlobalPtr<u64>| Ok(job.local_address(word.into())?.expect("it is ours").cast::<u64>());
        let addresses = words.iter().map(address).collect::<Result<Vec<_>>>()?;
        bare = time(|pass| {
            // SAFETY: the words are in this rank's segment, and the puts to them are complete.
            addresses.iter().for_each(|address| unsafe { address.write_volatile(pass) });
            Ok(())
        })?;
    }

    report(&job, "start", start, Max)?;
    report(&job, "memory-per-rank", memory / 2.0, Sum)?;
    report(&job, "random-put", put, Max)?;
    report(&job, "random-bare-store", bare, Max)?;
    job.finalize()
}

/// The median time for one word. That leaves out the first pass, which takes the page faults.
fn time(mut write_all: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for pass in 1..=PASSES {
        let start = now();
        write_all(pass)?;
        times.push((now() - start) / WORDS as f64);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}
