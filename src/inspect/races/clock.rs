//! Vector clocks, over timelines that are numbered as they appear.

use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Timeline {
    /// It advances whenever the strand releases.
    Strand { rank: u32, strand: u32 },
    /// It advances whenever the rank learns that operations are complete.
    Completions { rank: u32 },
    /// The fences that a rank has made on one lane towards one target.
    FencesMade { rank: u32, lane: u8, target: u32 },
    /// The same fences, as the target sees them: all writes before one have arrived.
    FencesPassed { rank: u32, lane: u8, target: u32 },
}

/// A time on a timeline. Times start at 1, so every clock knows of `Point::default()`.
#[derive(Clone, Copy, Default)]
pub(super) struct Point {
    pub line: usize,
    pub time: u64,
}

/// The number of each timeline, and its latest time.
#[derive(Default)]
pub(super) struct Timelines(HashMap<Timeline, Point>);

impl Timelines {
    pub fn latest(&self, timeline: Timeline) -> Option<Point> {
        self.0.get(&timeline).copied()
    }

    pub fn advance(&mut self, timeline: Timeline) -> Point {
        let line = self.0.len();
        let point = self.0.entry(timeline).or_insert(Point { line, time: 0 });
        point.time += 1;
        *point
    }
}

#[derive(Clone, Default)]
pub(super) struct Clock(Vec<u64>);

impl Clock {
    pub fn time_on(&self, line: usize) -> u64 {
        self.0.get(line).copied().unwrap_or(0)
    }

    pub fn knows(&self, point: Point) -> bool {
        self.time_on(point.line) >= point.time
    }

    pub fn learn(&mut self, Point { line, time }: Point) {
        self.0.resize(self.0.len().max(line + 1), 0);
        self.0[line] = self.0[line].max(time);
    }

    pub fn join(&mut self, other: &Clock) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }
}
