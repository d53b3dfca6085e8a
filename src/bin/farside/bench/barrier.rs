//! The barrier benchmark.

use farside::Result;

use super::pattern::wrong_data;
use super::rig::{Measured, Rig, STAMP};
use super::timing::Batching;

pub fn latency(rig: &Rig<'_>) -> Measured {
    let timings = rig.measure_together(Batching::Latency, |count| (0..count).try_for_each(|_| rig.job.barrier()))?;
    let mut verdict = Ok(());
    for stamp in 1..=8 {
        let found = pass_stamp(rig, stamp)?;
        if found != stamp {
            verdict = Err(wrong_data(format!("rank {} left a barrier before its neighbour came", rig.job.rank())));
        }
    }
    rig.agree(verdict)?;
    Ok(Some(timings))
}

/// Writes `stamp` to the next rank, and returns what the previous one wrote here before a barrier.
fn pass_stamp(rig: &Rig<'_>, stamp: u64) -> Result<u64> {
    let job = rig.job;
    job.store(rig.words.on((job.rank() + 1) % job.size()).at(STAMP), stamp)?;
    job.barrier()?;
    let found = job.load(rig.words.on(job.rank()).at(STAMP))?;
    job.barrier()?;
    Ok(found)
}
