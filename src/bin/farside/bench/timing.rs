//! Times an operation for a fixed while: warms it up, chooses how many to time at once, and collects samples.

use std::time::{Duration, Instant};

use farside::Result;

/// A slow operation overruns its time to get this many samples.
const FEWEST_SAMPLES: usize = 5;
/// Batches grow so that a long run stays near this many samples.
const MOST_SAMPLES: u32 = 1 << 20;
/// A round cannot be cut short, so this bounds the overrun when an operation suddenly slows.
const LONGEST_ROUND: u64 = 256;

/// What a sample has to outlast.
#[derive(Clone, Copy)]
pub enum Batching {
    /// The clock. Operations are timed singly if they are slow enough.
    Latency,
    /// The wait for completion that ends each batch.
    Stream,
}

/// How long a point and its samples last.
#[derive(Clone, Copy)]
pub struct Pace {
    budget: Duration,
    /// The least time between two different readings of the clock.
    tick: Duration,
}

/// Samples that are taken back to back, with no decision between them. A round with none ends the measurement.
#[derive(Clone, Copy)]
pub struct Round {
    pub samples: u64,
    /// The operations in each sample.
    pub batch: u64,
}

pub struct Timings {
    pub batch: u64,
    /// How long each batch took, in ascending order.
    pub samples: Vec<Duration>,
}

impl Timings {
    /// The nanoseconds per operation that `percent` of the samples do not exceed.
    pub fn percentile(&self, percent: usize) -> f64 {
        let index = (self.samples.len() * percent).div_ceil(100) - 1;
        self.samples[index].as_nanos().max(1) as f64 / self.batch as f64
    }
}

impl Pace {
    pub fn new(budget: Duration) -> Pace {
        let tick = || {
            let start = Instant::now();
            std::iter::repeat_with(|| start.elapsed()).find(|elapsed| !elapsed.is_zero())
        };
        Pace { budget, tick: (0..32).filter_map(|_| tick()).min().unwrap_or_default() }
    }

    /// The time for one point.
    pub fn budget(self) -> Duration {
        self.budget
    }

    /// Times calls of `operate`, which makes the number of operations that it is given.
    ///
    /// Each round passes through `agree` first, so that ranks which operate together can all follow one rank's plan.
    pub fn measure(
        self,
        batching: Batching,
        mut agree: impl FnMut(Round) -> Result<Round>,
        mut operate: impl FnMut(u64) -> Result<()>,
    ) -> Result<Timings> {
        let start = Instant::now();
        let mut planner = Planner::new(self, batching);
        let mut round = agree(Round { samples: 1, batch: 1 })?;
        let mut times = Vec::with_capacity(LONGEST_ROUND as usize);
        while round.samples > 0 {
            times.clear();
            let mut before = Instant::now();
            for _ in 0..round.samples {
                operate(round.batch)?;
                let after = Instant::now();
                times.push(after - before);
                before = after;
            }
            round = agree(planner.handle_round(round.batch, &mut times, start.elapsed()))?;
        }
        planner.kept.samples.sort_unstable();
        Ok(planner.kept)
    }
}

/// Decides each round from the times of the last.
struct Planner {
    budget: Duration,
    shortest_sample: Duration,
    /// When warm-up ended.
    warm_since: Option<Duration>,
    kept: Timings,
}

impl Planner {
    fn new(Pace { budget, tick }: Pace, batching: Batching) -> Planner {
        // Reading the clock then adds about 1% to a sample.
        let measurable = (tick * 100).min(budget / 8).max(budget / MOST_SAMPLES);
        let shortest_sample = match batching {
            Batching::Latency => measurable,
            Batching::Stream => measurable.max(budget / 64),
        };
        Planner { budget, shortest_sample, warm_since: None, kept: Timings { batch: 1, samples: vec![] } }
    }

    fn handle_round(&mut self, batch: u64, times: &mut [Duration], now: Duration) -> Round {
        let typical = (*times.select_nth_unstable((times.len() - 1) / 2).1).max(Duration::from_nanos(1));
        // After warm-up, only a batch that proves far too short is worth starting again for.
        let enough = if self.warm_since.is_some() { self.shortest_sample / 4 } else { self.shortest_sample };
        if typical < enough {
            self.warm_since = None;
            self.kept.samples.clear();
            let growth = self.shortest_sample.div_duration_f64(typical).clamp(1.25, 4.0);
            return Round { samples: 1, batch: (batch as f64 * growth).ceil() as u64 };
        }
        match self.warm_since {
            None => self.warm_since = (now >= self.budget / 5).then_some(now),
            Some(since) => {
                self.kept.batch = batch;
                self.kept.samples.extend_from_slice(times);
                if now - since >= self.budget * 4 / 5 && self.kept.samples.len() >= FEWEST_SAMPLES {
                    return Round { samples: 0, batch };
                }
            }
        }
        Round { samples: ((self.budget / 20).div_duration_f64(typical) as u64).clamp(1, LONGEST_ROUND), batch }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACE: Pace = Pace { budget: Duration::from_millis(100), tick: Duration::from_nanos(20) };

    /// Plans against a virtual clock, on which sample number `index` of `batch` operations takes `cost(index, batch)` ns.
    fn simulate(batching: Batching, cost: impl Fn(u64, u64) -> u64) -> (Timings, Duration) {
        let mut planner = Planner::new(PACE, batching);
        let (mut round, mut index, mut now) = (Round { samples: 1, batch: 1 }, 0, Duration::ZERO);
        while round.samples > 0 {
            let indices = index..index + round.samples;
            let mut times: Vec<_> = indices.map(|index| Duration::from_nanos(cost(index, round.batch))).collect();
            index += round.samples;
            now += times.iter().sum();
            round = planner.handle_round(round.batch, &mut times, now);
        }
        planner.kept.samples.sort();
        (planner.kept, now)
    }

    #[test]
    fn a_fast_operation_is_batched_until_the_clock_hardly_counts() {
        let (timings, elapsed) = simulate(Batching::Latency, |_, batch| 20 + 2 * batch);
        assert!((2.0..2.03).contains(&timings.percentile(50)));
        assert!((100..110).contains(&elapsed.as_millis()));
    }

    #[test]
    fn a_slow_operation_is_timed_singly_so_that_its_tail_shows() {
        let (timings, _) =
            simulate(Batching::Latency, |index, batch| batch * if index % 50 == 7 { 90_000 } else { 10_000 });
        assert_eq!((timings.batch, timings.percentile(50), timings.percentile(99)), (1, 10_000.0, 90_000.0));
    }

    #[test]
    fn a_slow_first_operation_is_neither_kept_nor_believed() {
        let (timings, _) =
            simulate(Batching::Latency, |index, batch| if index == 0 { 1_000_000_000 } else { 20 + 2 * batch });
        assert!(timings.percentile(100) < 2.03);
    }

    #[test]
    fn a_stream_outlasts_its_wait_for_completion() {
        let (timings, _) = simulate(Batching::Stream, |_, batch| 20_000 + 100 * batch);
        assert!((100.0..102.0).contains(&timings.percentile(50)));
    }

    #[test]
    fn an_operation_longer_than_the_budget_gets_the_fewest_samples() {
        let (timings, _) = simulate(Batching::Stream, |_, batch| 1_000_000_000 * batch);
        assert_eq!((timings.batch, timings.samples.len()), (1, FEWEST_SAMPLES));
    }
}
