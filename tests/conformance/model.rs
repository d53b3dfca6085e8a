//! Seeded random operations against a model of memory. `MODEL_SEED` picks other sequences.
//!
//! Every rank draws the same operations and keeps the whole model, but performs only its own. Within a phase a rank
//! touches only its stripe of each segment, and stripes change hands at each barrier.

use std::ops::Range;

use crate::*;

const RANKS: usize = 5;
const STRIPE: usize = 40_000;

#[test]
fn random_operations_leave_memory_as_the_model_says() {
    let seed = std::env::var("MODEL_SEED").map_or(1, |seed| seed.parse().unwrap());
    on_both_kinds_of_memory(RANKS, RANKS * STRIPE, |job, memory| {
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), vec![vec![0u8; RANKS * STRIPE]; RANKS]);
        let acknowledged = Count::default();
        let done = acknowledged.handler(job)?;
        let landed = job.register(move |token, _| token.reply(done, &[], &[]))?;
        job.barrier()?;
        for phase in 0..8 {
            // Ranges with a put of this rank's that nothing has waited for.
            let mut unsettled: Vec<(usize, Range<usize>)> = Vec::new();
            for step in 0..200 {
                let (actor, kind) = (random.usize(..RANKS), random.u8(..8));
                let length = random.usize(..=[16, 300, STRIPE / 2][step % 3]);
                let mut place = || {
                    let start = (actor + phase) % RANKS * STRIPE + random.usize(..=STRIPE - length);
                    (random.usize(..RANKS), start..start + length)
                };
                let ((rank, range), (other, other_range)) = (place(), place());
                let overlaps = |(a, x): (usize, &Range<usize>), (b, y): (usize, &Range<usize>)| {
                    a == b && x.start < y.end && y.start < x.end
                };
                let is_copy = kind == 4 && !overlaps((rank, &range), (other, &other_range));
                let bytes = match kind {
                    4 if is_copy => model[other][other_range.clone()].to_vec(),
                    0..=4 => pattern(random.usize(..), length),
                    _ => model[rank][range.clone()].to_vec(),
                };
                model[rank][range.clone()].copy_from_slice(&bytes);
                if actor != job.rank() {
                    continue;
                }
                if unsettled.iter().any(|(at, pending)| {
                    overlaps((*at, pending), (rank, &range)) || overlaps((*at, pending), (other, &other_range))
                }) {
                    job.flush()?;
                    unsettled.clear();
                }
                let (slice, mut read) = (memory(rank).slice(range.clone()), bytes.clone());
                if kind > 4 {
                    read.fill(0xee);
                }
                match kind {
                    0 => job.put(slice, &bytes)?,
                    1 => job.start_put(slice, &bytes).map(|_| unsettled.push((rank, range)))?,
                    2 => job.start_put_owned(slice, bytes.clone())?.release().map(|_| unsettled.push((rank, range)))?,
                    3 => {
                        let expected = acknowledged.get() + 1;
                        job.request_long(slice, landed, &[], &bytes)?;
                        acknowledged.reach(job, expected)?;
                    }
                    4 if is_copy => job.wait(job.start_copy(slice, memory(other).slice(other_range))?)?,
                    4 => job.scope(|scope| scope.put(slice, &bytes))?,
                    5 => job.get(slice, &mut read)?,
                    6 => read = job.start_get(slice, read)?.wait()?,
                    _ => job.scope(|scope| scope.get(slice, &mut read))?,
                }
                assert!(read == bytes, "seed {seed}, phase {phase}, step {step}");
            }
            job.flush()?;
            job.barrier()?;
            assert!(fetch(job, memory(job.rank()))? == model[job.rank()], "seed {seed}, phase {phase}");
            job.barrier()?;
        }
        Ok(())
    });
}
