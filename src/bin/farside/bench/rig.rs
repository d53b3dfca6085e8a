//! What every benchmark runs on: the two ranks that exchange data, their memory, and ways for all ranks to keep in step.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use farside::{Buffer, Error, GlobalSlice, Job, Result, Symmetric};

use super::catalog::Benchmark;
use super::pattern::{self, Pattern};
use super::timing::{Batching, Pace, Round, Timings};

/// The segment is filled and checked through local memory of this size.
const PIECE: usize = 64 << 10;

/// The words of [`Rig::words`].
const ROUND: Range<usize> = 0..2;
const STOP: usize = 2;
pub const STAMP: usize = 3;
pub const COUNTER: usize = 4;
const WORDS: usize = 5;

/// Why a rank leaves the benchmarks early.
pub enum Stop {
    /// All ranks stop here, and can still finalize. A rank with an error prints it.
    Agreed(Option<Error>),
    /// A library call failed.
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

pub type Outcome<T> = Result<T, Stop>;

/// What a benchmark returns. The timings that count are rank 0's, and other ranks may have none.
pub type Measured = Outcome<Option<Timings>>;

pub struct Rig<'job> {
    pub job: &'job Job,
    /// Rank 0's partner: the last rank, which is the likeliest to be on another host.
    pub target: usize,
    /// Empty on the ranks in between.
    pub buffer: Buffer<'job, u8>,
    pub words: Symmetric<u64>,
    pub pace: Pace,
    /// How many of rank 0's threads operate at once.
    pub threads: usize,
    data: Symmetric<u8>,
}

impl<'job> Rig<'job> {
    /// The segment that holds a rig of `span` bytes.
    pub fn segment_size(span: usize) -> usize {
        span.next_multiple_of(PIECE) + PIECE
    }

    /// Collective. Makes room for `span` bytes in the segment and as many outside it.
    pub fn new(job: &'job Job, span: usize, budget: Duration, threads: usize) -> Result<Rig<'job>> {
        let (data, words, target) = (job.alloc(span)?, job.alloc(WORDS)?, job.size() - 1);
        job.put(words.on(job.rank()), &[0; WORDS])?;
        job.barrier()?;
        let buffer = job.buffer(if [0, target].contains(&job.rank()) { span } else { 0 })?;
        Ok(Rig { job, target, buffer, words, pace: Pace::new(budget), threads, data })
    }

    pub fn is_origin(&self) -> bool {
        self.job.rank() == 0
    }

    pub fn is_target(&self) -> bool {
        self.job.rank() == self.target
    }

    /// The first `length` bytes of `rank`'s room in the segment.
    pub fn data(&self, rank: usize, length: usize) -> GlobalSlice<u8> {
        self.data.on(rank).slice(0..length)
    }

    /// The path from rank 0 to the target, or its paths to all ranks if all take part, as in "smp+udp".
    pub fn path(&self, benchmark: Benchmark) -> Result<String> {
        let first = if benchmark.involves_all() { 1 } else { self.target };
        let paths = (first..=self.target).map(|rank| Ok(self.job.path_to(rank)?.to_string()));
        Ok(Vec::from_iter(paths.collect::<Result<BTreeSet<_>>>()?).join("+"))
    }

    /// Collective. Fills the first `length` bytes of the buffer and of the segment on both ends.
    pub fn prepare(&mut self, length: usize, buffer: Pattern, segment: Pattern) -> Result<()> {
        if self.is_origin() || self.is_target() {
            buffer.fill(0, &mut self.buffer[..length]);
            self.fill_segment(length, segment)?;
        }
        self.job.barrier()
    }

    /// Fills the first `length` bytes of this rank's segment.
    pub fn fill_segment(&self, length: usize, pattern: Pattern) -> Result<()> {
        let (own, mut bytes) = (self.data(self.job.rank(), length), vec![0; PIECE.min(length)]);
        pieces(0..length).try_for_each(|piece| {
            let bytes = &mut bytes[..piece.len()];
            pattern.fill(piece.start, bytes);
            self.job.put(own.slice(piece), bytes)
        })
    }

    /// Checks that this rank's segment holds what was sent to `range`.
    pub fn check_segment(&self, range: Range<usize>) -> Result<()> {
        let (own, mut bytes) = (self.data(self.job.rank(), range.end), vec![0; PIECE.min(range.len())]);
        pieces(range).try_for_each(|piece| {
            let bytes = &mut bytes[..piece.len()];
            self.job.get(own.slice(piece.clone()), bytes)?;
            pattern::check(self.job.rank(), piece.start, bytes)
        })
    }

    /// Collective. Times an operation that all ranks take part in, in rounds that rank 0 plans.
    pub fn measure_together(&self, batching: Batching, operate: impl FnMut(u64) -> Result<()>) -> Result<Timings> {
        let plan = self.words.on(0).slice(ROUND);
        let follow = |round: Round| {
            let mut words = [round.samples, round.batch];
            if self.is_origin() {
                self.job.put(plan, &words)?;
            }
            self.job.barrier()?;
            self.job.get(plan, &mut words)?;
            self.job.barrier()?;
            Ok(Round { samples: words[0], batch: words[1] })
        };
        self.pace.measure(batching, follow, operate)
    }

    /// Collective. Stops every rank if any has an error.
    pub fn agree(&self, mine: Result<()>) -> Outcome<()> {
        match mine {
            Err(error) => self.stop(Some(error)),
            Ok(()) if self.is_stopped()? => Err(Stop::Agreed(None)),
            Ok(()) => Ok(()),
        }
    }

    /// Takes the place of [`agree`](Rig::agree) on a rank that wants all to stop.
    pub fn stop(&self, error: Option<Error>) -> Outcome<()> {
        match self.job.store(self.words.on(0).at(STOP), 1).and_then(|()| self.is_stopped()) {
            Ok(_) => Err(Stop::Agreed(error)),
            Err(failure) => Err(Stop::Failed(error.unwrap_or(failure))),
        }
    }

    fn is_stopped(&self) -> Result<bool> {
        self.job.barrier()?;
        let stop = self.job.load(self.words.on(0).at(STOP))?;
        // No rank may set the word for a later step before all have read it for this one.
        self.job.barrier()?;
        Ok(stop != 0)
    }
}

fn pieces(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(PIECE).map(move |start| start..range.end.min(start + PIECE))
}
