//! The put and get benchmarks. Rank 0 operates while the target waits at a barrier, and the receiver checks the data.
//!
//! Every operation's addresses and length pass through `black_box`, so the compiler cannot drop it, merge it with the
//! next or lift its checks out of the loop.

use std::hint::black_box;
use std::ops::Range;

use farside::Result;

use super::pattern::{self, Pattern};
use super::rig::{Measured, Rig};
use super::timing::{Batching, Timings};

pub fn put_latency(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let (job, remote) = (rig.job, rig.data(rig.target, bytes));
    run_puts(rig, Scatter::single(bytes), |rig| {
        let local = &rig.buffer[..bytes];
        rig.pace.measure(Batching::Latency, Ok, |count| {
            repeat(count, (remote, local), |(remote, local)| job.put(*remote, local))
        })
    })
}

pub fn get_latency(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let (job, remote) = (rig.job, rig.data(rig.target, bytes));
    run_gets(rig, Scatter::single(bytes), |rig| {
        let local = &mut rig.buffer[..bytes];
        rig.pace.measure(Batching::Latency, Ok, |count| {
            repeat(count, (remote, &mut *local), |(remote, local)| job.get(*remote, local))
        })
    })
}

pub fn put_rate(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let scatter = Scatter::new(bytes);
    let (job, remote) = (rig.job, rig.data(rig.target, scatter.span()));
    run_puts(rig, scatter, |rig| {
        let local = &rig.buffer[..];
        scatter.measure(rig, |turns| {
            job.scope(|scope| {
                let mut ranges = turns.map(|turn| scatter.range(black_box(turn)));
                ranges.try_for_each(|range| scope.put(remote.slice(range.clone()), &local[range]))
            })
        })
    })
}

pub fn get_rate(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let scatter = Scatter::new(bytes);
    let (job, remote, own) = (rig.job, rig.data(rig.target, scatter.span()), rig.data(0, scatter.span()));
    run_copies(rig, scatter, |rig| {
        scatter.measure(rig, |turns| {
            let mut ranges = turns.map(|turn| scatter.range(black_box(turn)));
            ranges.try_for_each(|range| job.start_copy(own.slice(range.clone()), remote.slice(range)).map(drop))?;
            job.flush()
        })
    })
}

pub fn put_bandwidth(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    run_puts(rig, Scatter::single(bytes), |rig| {
        rig.pace.measure(Batching::Stream, Ok, |count| stream_puts(rig, rig.target, bytes, count))
    })
}

pub fn get_bandwidth(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let (job, remote, own) = (rig.job, rig.data(rig.target, bytes), rig.data(0, bytes));
    run_copies(rig, Scatter::single(bytes), |rig| {
        rig.pace.measure(Batching::Stream, Ok, |count| {
            repeat(count, (own, remote), |(own, remote)| job.start_copy(*own, *remote).map(drop))?;
            job.flush()
        })
    })
}

/// A barrier ends each batch, so that it lasts until the slower direction is done.
pub fn put_bibandwidth(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    rig.prepare(bytes, Pattern::Sent, Pattern::Stale)?;
    let partner = (rig.is_origin() || rig.is_target()).then(|| rig.target - rig.job.rank());
    let timings = rig.measure_together(Batching::Stream, |count| {
        partner.map_or(Ok(()), |partner| stream_puts(rig, partner, bytes, count))?;
        rig.job.barrier()
    })?;
    rig.agree(partner.map_or(Ok(()), |_| rig.check_segment(0..bytes)))?;
    Ok(Some(timings))
}

fn stream_puts(rig: &Rig<'_>, rank: usize, bytes: usize, count: u64) -> Result<()> {
    let (remote, local) = (rig.data(rank, bytes), &rig.buffer[..bytes]);
    rig.job.scope(|scope| repeat(count, (remote, local), |(remote, local)| scope.put(*remote, local)))
}

/// Calls `operate` with operands that the compiler has to read afresh each time.
///
/// Passing them through `black_box` on every turn would store them too, which costs as much as a small put.
#[inline(always)]
fn repeat<T>(count: u64, mut operands: T, mut operate: impl FnMut(&mut T) -> Result<()>) -> Result<()> {
    let operands = black_box(&mut operands);
    for _ in 0..count {
        operate(operands)?;
        black_box(());
    }
    Ok(())
}

/// Runs a benchmark that moves `places` from rank 0's buffer to the target's segment.
fn run_puts(rig: &mut Rig<'_>, places: Scatter, measure: impl FnOnce(&Rig<'_>) -> Result<Timings>) -> Measured {
    rig.prepare(places.span(), Pattern::Sent, Pattern::Stale)?;
    let timings = rig.is_origin().then(|| measure(rig)).transpose()?;
    rig.job.barrier()?;
    rig.agree(places.ranges().filter(|_| rig.is_target()).try_for_each(|range| rig.check_segment(range)))?;
    Ok(timings)
}

/// Runs a benchmark that moves `places` from the target's segment to rank 0's buffer.
fn run_gets(rig: &mut Rig<'_>, places: Scatter, measure: impl FnOnce(&mut Rig<'_>) -> Result<Timings>) -> Measured {
    rig.prepare(places.span(), Pattern::Stale, Pattern::Sent)?;
    let timings = rig.is_origin().then(|| measure(rig)).transpose()?;
    let mut ranges = places.ranges().filter(|_| rig.is_origin());
    rig.agree(ranges.try_for_each(|range| pattern::check(0, range.start, &rig.buffer[range])))?;
    Ok(timings)
}

/// Runs a benchmark that moves `places` from the target's segment to rank 0's. Such gets borrow nothing, so any number
/// can be in flight, as puts from one buffer can.
fn run_copies(rig: &mut Rig<'_>, places: Scatter, measure: impl FnOnce(&Rig<'_>) -> Result<Timings>) -> Measured {
    rig.prepare(places.span(), Pattern::Stale, if rig.is_target() { Pattern::Sent } else { Pattern::Stale })?;
    let timings = rig.is_origin().then(|| measure(rig)).transpose()?;
    rig.agree(places.ranges().filter(|_| rig.is_origin()).try_for_each(|range| rig.check_segment(range)))?;
    Ok(timings)
}

/// Slots that start on cache lines of their own, in an order that keeps consecutive operations apart.
#[derive(Clone, Copy)]
pub struct Scatter {
    bytes: usize,
    stride: usize,
    /// A power of two.
    slots: usize,
}

impl Scatter {
    /// Up to 4,096 slots in 1 MiB, and never so few that an operation adjoins the last.
    pub fn new(bytes: usize) -> Scatter {
        let stride = bytes.max(1).next_multiple_of(64);
        Scatter { bytes, stride, slots: 1 << ((1 << 20) / stride).clamp(4, 4096).ilog2() }
    }

    fn single(bytes: usize) -> Scatter {
        Scatter { bytes, stride: bytes, slots: 1 }
    }

    pub fn span(self) -> usize {
        self.slots * self.stride
    }

    /// The bytes of operation number `turn`. The multiplier is odd, so each lap visits every slot.
    fn range(self, turn: usize) -> Range<usize> {
        let start = (turn.wrapping_mul(2531) & (self.slots - 1)) * self.stride;
        start..start + self.bytes
    }

    fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.slots).map(move |turn| self.range(turn))
    }

    /// Times batches of turns, then finishes the first lap if they did not, so that every slot can be checked.
    fn measure(self, rig: &Rig<'_>, mut operate: impl FnMut(Range<usize>) -> Result<()>) -> Result<Timings> {
        let mut turns = 0..0;
        let timings = rig.pace.measure(Batching::Stream, Ok, |count| {
            turns = turns.end..turns.end + count as usize;
            operate(turns.clone())
        })?;
        operate(turns.end..self.slots)?;
        Ok(timings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lap_visits_every_slot_and_no_operation_continues_the_last() {
        for bytes in [1, 8, 64, 1000, 65536, 5 << 20] {
            let scatter = Scatter::new(bytes);
            let mut ranges: Vec<_> = scatter.ranges().collect();
            assert!(ranges.windows(2).all(|pair| pair[0].end != pair[1].start), "{bytes}");
            ranges.sort_by_key(|range| range.start);
            assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start), "{bytes}");
            assert!(ranges.last().unwrap().end <= scatter.span());
        }
    }
}
