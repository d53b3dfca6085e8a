//! The all-reduce and broadcast benchmarks, on all ranks.
//!
//! The first element changes with every operation and is checked at once, so a stale result shows. The rest is checked
//! at the end.

use farside::ops::Sum;

use super::pattern::{self, Pattern, wrong_data};
use super::rig::{Measured, Rig};
use super::timing::Batching;

/// Sums `f64`s, which are whole and small, so that the result is exact in any order.
pub fn all_reduce(rig: &Rig<'_>, bytes: usize) -> Measured {
    let (team, rank, size) = (rig.job.world(), rig.job.rank(), rig.job.size());
    let share = |index: usize, rank: usize| (index % 1021 + rank) as f64;
    let total = |index: usize| size as f64 * (share(index, 0) + share(index, size - 1)) / 2.0;
    let (mut input, mut output) = (rig.job.buffer::<f64>(bytes / 8)?, rig.job.buffer::<f64>(bytes / 8)?);
    input.iter_mut().enumerate().for_each(|(index, value)| *value = share(index, rank));
    let (input, output) = (&mut input[..], &mut output[..]);

    let (mut turn, mut wrong) = (0, None);
    let timings = rig.measure_together(Batching::Latency, |count| {
        (0..count).try_for_each(|_| {
            turn += 1;
            input.iter_mut().take(1).for_each(|first| *first = share(turn, rank));
            team.all_reduce(input, output, Sum)?;
            if let Some(&first) = output.first().filter(|&&first| first != total(turn)) {
                wrong = Some((0, first, total(turn)));
            }
            Ok(())
        })
    })?;
    let mut rest = output.iter().enumerate().skip(1).map(|(index, &found)| (index, found, total(index)));
    rig.agree(match wrong.or(rest.find(|(_, found, expected)| found != expected)) {
        None => Ok(()),
        Some((index, found, expected)) => {
            Err(wrong_data(format!("element {index} of a sum on rank {rank} is {found}, not {expected}")))
        }
    })?;
    Ok(Some(timings))
}

/// From rank 0. A collective ends on no rank before all have entered it, so the root cannot run ahead.
pub fn broadcast(rig: &Rig<'_>, bytes: usize) -> Measured {
    let (team, rank) = (rig.job.world(), rig.job.rank());
    let mut data = rig.job.buffer::<u8>(bytes)?;
    let data = &mut data[..];
    if rig.is_origin() { Pattern::Sent } else { Pattern::Stale }.fill(0, data);

    let (mut turn, mut is_stale) = (0_u8, false);
    let timings = rig.measure_together(Batching::Latency, |count| {
        (0..count).try_for_each(|_| {
            turn = turn.wrapping_add(1);
            data.iter_mut().take(usize::from(rank == 0)).for_each(|first| *first = turn);
            team.broadcast(0, data)?;
            is_stale |= data.first().is_some_and(|&first| first != turn);
            Ok(())
        })
    })?;
    Pattern::Sent.fill(0, &mut data[..bytes.min(1)]);
    rig.agree(match is_stale {
        true => Err(wrong_data(format!("a broadcast left rank {rank} with the data of another"))),
        false => pattern::check(rank, 0, data),
    })?;
    Ok(Some(timings))
}
