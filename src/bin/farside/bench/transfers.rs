//! The put and get benchmarks. Rank 0 operates while the target waits at a barrier, and the receiver checks the data.
//! Each of its threads has places of its own.
//!
//! Every operation's addresses and length pass through `black_box`, so the compiler cannot drop it, merge it with the
//! next or lift its checks out of the loop.

use std::hint::black_box;
use std::ops::Range;

use farside::Result;

use super::pattern::{self, Pattern};
use super::rig::{Measured, Rig};
use super::threads;
use super::timing::{Batching, Timings};

pub fn put_latency(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let (job, places) = (rig.job, Scatter::single(bytes));
    run_puts(rig, places, |rig| {
        let workers = places.parts(rig.threads).map(|part| {
            let (remote, local) = (rig.data(rig.target, part.end).slice(part.clone()), &rig.buffer[part]);
            move |count| repeat(count, (remote, local), |(remote, local)| job.put(*remote, local))
        });
        threads::measure((rig.pace, Batching::Latency), workers, || Ok(()))
    })
}

pub fn get_latency(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let (job, places) = (rig.job, Scatter::single(bytes));
    let remote = rig.data(rig.target, places.span_of(rig.threads));
    run_gets(rig, places, |rig| {
        let (mut rest, mut start) = (&mut rig.buffer[..], 0);
        let workers = places.parts(rig.threads).map(|part| {
            let local =
                &mut rest.split_off_mut(..part.end - start).expect("the buffer holds all")[part.start - start..];
            start = part.end;
            let remote = remote.slice(part);
            move |count| repeat(count, (remote, &mut *local), |(remote, local)| job.get(*remote, local))
        });
        threads::measure((rig.pace, Batching::Latency), workers, || Ok(()))
    })
}

pub fn put_rate(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let scatter = Scatter::new(bytes);
    let (job, remote) = (rig.job, rig.data(rig.target, scatter.span_of(rig.threads)));
    run_puts(rig, scatter, |rig| {
        let local = &rig.buffer[..];
        scatter.measure(rig, |part, turns| {
            let (remote, local) = (remote.slice(part.clone()), &local[part]);
            job.scope(|scope| {
                let mut ranges = turns.map(|turn| scatter.range(black_box(turn)));
                ranges.try_for_each(|range| scope.put(remote.slice(range.clone()), &local[range]))
            })
        })
    })
}

pub fn get_rate(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let scatter = Scatter::new(bytes);
    let (job, [remote, own]) = (rig.job, [rig.target, 0].map(|rank| rig.data(rank, scatter.span_of(rig.threads))));
    run_copies(rig, scatter, |rig| {
        scatter.measure(rig, |part, turns| {
            let (remote, own) = (remote.slice(part.clone()), own.slice(part));
            let mut ranges = turns.map(|turn| scatter.range(black_box(turn)));
            ranges.try_for_each(|range| job.start_copy(own.slice(range.clone()), remote.slice(range)).map(drop))?;
            job.raw().current_lane().flush()
        })
    })
}

pub fn put_bandwidth(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let places = Scatter::single(bytes);
    run_puts(rig, places, |rig| {
        let workers =
            places.parts(rig.threads).map(|part| move |count| stream_puts(rig, rig.target, part.clone(), count));
        threads::measure((rig.pace, Batching::Stream), workers, || Ok(()))
    })
}

pub fn get_bandwidth(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    let (job, places) = (rig.job, Scatter::single(bytes));
    run_copies(rig, places, |rig| {
        let workers = places.parts(rig.threads).map(|part| {
            let [own, remote] = [0, rig.target].map(|rank| rig.data(rank, part.end).slice(part.clone()));
            move |count| {
                repeat(count, (own, remote), |(own, remote)| job.start_copy(*own, *remote).map(drop))?;
                job.raw().current_lane().flush()
            }
        });
        threads::measure((rig.pace, Batching::Stream), workers, || Ok(()))
    })
}

/// A barrier ends each batch, so that it lasts until the slower direction is done.
pub fn put_bibandwidth(rig: &mut Rig<'_>, bytes: usize) -> Measured {
    rig.prepare(bytes, Pattern::Sent, Pattern::Stale)?;
    let partner = (rig.is_origin() || rig.is_target()).then(|| rig.target - rig.job.rank());
    let timings = rig.measure_together(Batching::Stream, |count| {
        partner.map_or(Ok(()), |partner| stream_puts(rig, partner, 0..bytes, count))?;
        rig.job.barrier()
    })?;
    rig.agree(partner.map_or(Ok(()), |_| rig.check_segment(0..bytes)))?;
    Ok(Some(timings))
}

fn stream_puts(rig: &Rig<'_>, rank: usize, part: Range<usize>, count: u64) -> Result<()> {
    let (remote, local) = (rig.data(rank, part.end).slice(part.clone()), &rig.buffer[part]);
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
    rig.prepare(places.span_of(rig.threads), Pattern::Sent, Pattern::Stale)?;
    let timings = rig.is_origin().then(|| measure(rig)).transpose()?;
    rig.job.barrier()?;
    rig.agree(places.ranges(rig.threads).filter(|_| rig.is_target()).try_for_each(|range| rig.check_segment(range)))?;
    Ok(timings)
}

/// Runs a benchmark that moves `places` from the target's segment to rank 0's buffer.
fn run_gets(rig: &mut Rig<'_>, places: Scatter, measure: impl FnOnce(&mut Rig<'_>) -> Result<Timings>) -> Measured {
    rig.prepare(places.span_of(rig.threads), Pattern::Stale, Pattern::Sent)?;
    let timings = rig.is_origin().then(|| measure(rig)).transpose()?;
    let mut ranges = places.ranges(rig.threads).filter(|_| rig.is_origin());
    rig.agree(ranges.try_for_each(|range| pattern::check(0, range.start, &rig.buffer[range])))?;
    Ok(timings)
}

/// Runs a benchmark that moves `places` from the target's segment to rank 0's. Such gets borrow nothing, so any number
/// can be in flight, as puts from one buffer can.
fn run_copies(rig: &mut Rig<'_>, places: Scatter, measure: impl FnOnce(&Rig<'_>) -> Result<Timings>) -> Measured {
    rig.prepare(
        places.span_of(rig.threads),
        Pattern::Stale,
        if rig.is_target() { Pattern::Sent } else { Pattern::Stale },
    )?;
    let timings = rig.is_origin().then(|| measure(rig)).transpose()?;
    rig.agree(places.ranges(rig.threads).filter(|_| rig.is_origin()).try_for_each(|range| rig.check_segment(range)))?;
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

    pub fn single(bytes: usize) -> Scatter {
        Scatter { bytes, stride: bytes, slots: 1 }
    }

    /// The bytes that this many threads use.
    pub fn span_of(self, threads: usize) -> usize {
        self.parts(threads).last().map_or(0, |part| part.end)
    }

    /// Where each thread's slots lie. No two threads share a pair of cache lines.
    fn parts(self, threads: usize) -> impl Iterator<Item = Range<usize>> {
        let span = self.slots * self.stride;
        (0..threads).map(move |thread| thread * span.next_multiple_of(128)).map(move |start| start..start + span)
    }

    /// The bytes of operation number `turn`. The multiplier is odd, so each lap visits every slot.
    fn range(self, turn: usize) -> Range<usize> {
        let start = (turn.wrapping_mul(2531) & (self.slots - 1)) * self.stride;
        start..start + self.bytes
    }

    fn ranges(self, threads: usize) -> impl Iterator<Item = Range<usize>> {
        let within = move |start: usize| (0..self.slots).map(move |turn| start + self.range(turn).start);
        self.parts(threads).flat_map(move |part| within(part.start)).map(move |start| start..start + self.bytes)
    }

    /// Times batches of turns in each thread's part, after a whole lap, so that every slot can be checked.
    fn measure(
        self,
        rig: &Rig<'_>,
        operate: impl Fn(Range<usize>, Range<usize>) -> Result<()> + Sync,
    ) -> Result<Timings> {
        self.parts(rig.threads).try_for_each(|part| operate(part, 0..self.slots))?;
        let workers = self.parts(rig.threads).map(|part| {
            let (operate, mut turns) = (&operate, 0..0);
            move |count| {
                turns = turns.end..turns.end + count as usize;
                operate(part.clone(), turns.clone())
            }
        });
        threads::measure((rig.pace, Batching::Stream), workers, || Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lap_visits_every_slot_and_no_operation_continues_the_last() {
        for bytes in [1, 8, 64, 1000, 65536, 5 << 20] {
            let scatter = Scatter::new(bytes);
            let mut ranges: Vec<_> = scatter.ranges(3).collect();
            assert!(ranges.windows(2).all(|pair| pair[0].end != pair[1].start), "{bytes}");
            ranges.sort_by_key(|range| range.start);
            assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start), "{bytes}");
            assert!(ranges.last().unwrap().end <= scatter.span_of(3));
        }
    }
}
