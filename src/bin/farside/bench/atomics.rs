//! The fetch-add benchmark. Rank 0 counts up a word of the target's, and checks every value that it fetches.

use std::hint::black_box;

use farside::{AtomicOp, Result};

use super::pattern::wrong_data;
use super::rig::{COUNTER, Measured, Rig};
use super::timing::Batching;

pub fn fetch_add(rig: &Rig<'_>) -> Measured {
    // The NIC does them if it can, as it would for a program that asks only for these.
    let atomics = rig.job.atomic_domain::<u64>(&[AtomicOp::Add, AtomicOp::Load])?;
    let word = rig.words.on(rig.target).at(COUNTER);
    let (mut added, mut wrong) = (0, 0);
    let add = |count: u64| -> Result<()> {
        let (mut operands, mut differences) = ((atomics, word), 0);
        let operands = black_box(&mut operands);
        for expected in added..added + count {
            differences |= operands.0.fetch_add(operands.1, 1)? ^ expected;
            black_box(());
        }
        (added, wrong) = (added + count, wrong | differences);
        Ok(())
    };
    let timings = rig.is_origin().then(|| rig.pace.measure(Batching::Latency, Ok, add)).transpose()?;
    let is_wrong = rig.is_origin() && (wrong != 0 || atomics.load(word)? != added);
    let error = || wrong_data(format!("{added} fetch-adds on rank {} did not count up one by one", rig.target));
    rig.agree(if is_wrong { Err(error()) } else { Ok(()) })?;
    Ok(timings)
}
