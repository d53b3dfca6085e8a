//! An operation as the machine remembers it, and the points from which it is known to be complete.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::clock::{Clock, Point};
use super::event::{Stream, Verb};

pub(super) struct Operation {
    pub rank: u32,
    pub verb: Verb,
    pub site: Arc<str>,
    /// With its sequence number. A load or a store has none.
    pub stream: Option<(Stream, u64)>,
    /// The first collective call that its rank entered while it was under way.
    pub missed: OnceLock<Arc<str>>,
    points: Mutex<SmallVec<[Point; 2]>>,
}

impl Operation {
    pub fn new(rank: u32, verb: Verb, site: Arc<str>, stream: Option<(Stream, u64)>) -> Arc<Operation> {
        Arc::new(Operation { rank, verb, site, stream, missed: OnceLock::new(), points: Mutex::default() })
    }

    pub fn sequence(&self) -> u64 {
        self.stream.map_or(0, |(_, sequence)| sequence)
    }

    /// Whoever knows of `point` knows that it is complete. It says whether that timeline is new to it.
    pub fn complete_at(&self, point: Point) -> bool {
        let mut points = self.points.lock();
        let is_new = points.iter().all(|known| known.line != point.line || point.time == 0);
        points.extend(is_new.then_some(point));
        is_new
    }

    /// From now on it races with nothing.
    pub fn forget(&self) {
        self.complete_at(Point::default());
    }

    pub fn is_before(&self, clock: &Clock) -> bool {
        self.points.lock().iter().any(|&point| clock.knows(point))
    }

    /// Whether it is certain to be complete when `later`, of the same call, is.
    pub fn is_repeated_by(&self, later: &Operation) -> bool {
        let stream = |operation: &Operation| operation.stream.map(|(stream, _)| (operation.rank, stream));
        self.stream.is_some() && stream(self) == stream(later) && self.site == later.site
    }
}
