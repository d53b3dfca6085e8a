//! A rank's lanes, each made at first use.

use std::sync::Arc;

use super::SendLane;
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet, MAX_LANES, PerLane};
use crate::conduits::ibv::engine::shared::{Shared, Task};

pub struct Lanes {
    lanes: PerLane<SendLane>,
    /// Where locked memory or connections are too short for all, lanes that agree in these bits are carried as one.
    mask: usize,
    shared: Arc<Shared>,
}

impl Lanes {
    pub fn new(shared: &Arc<Shared>) -> Result<Lanes> {
        let lanes = Lanes { lanes: PerLane::default(), mask: shared.resources.lanes - 1, shared: shared.clone() };
        lanes.lanes.get_or_make(Lane::FIRST, || SendLane::new(0, shared)).equip(&shared.resources)?;
        Ok(lanes)
    }

    #[inline(always)]
    fn carrier(&self, lane: Lane) -> Lane {
        Lane::at(lane.index() & self.mask)
    }

    #[inline(always)]
    pub fn get(&self, lane: Lane) -> Option<&SendLane> {
        self.lanes.get(self.carrier(lane))
    }

    /// Like `get` in fewer steps, but it finds no lane that another carries.
    #[inline(always)]
    pub fn get_own(&self, lane: Lane) -> Option<&SendLane> {
        self.lanes.get(lane)
    }

    #[inline(always)]
    pub fn get_or_make(&self, lane: Lane) -> &SendLane {
        self.get(lane).unwrap_or_else(|| self.make(self.carrier(lane)))
    }

    #[cold]
    #[inline(never)]
    fn make(&self, lane: Lane) -> &SendLane {
        let (index, mut is_new) = (lane.index() as u8, false);
        let made = self.lanes.get_or_make(lane, || {
            is_new = true;
            SendLane::new(index, &self.shared)
        });
        if is_new {
            self.shared.tasks.add(Task::Equip(index));
        }
        made
    }

    /// A lane that is known to have been made.
    pub fn at(&self, index: u8) -> &SendLane {
        self.get(Lane::at(index.into())).expect("the lane has been used")
    }

    /// Those that carry any of `lanes`.
    #[inline(always)]
    pub fn among(&self, mut lanes: LaneSet) -> impl Iterator<Item = &SendLane> {
        if self.mask != MAX_LANES - 1 {
            lanes = lanes.fold(LaneSet::NONE, |all, lane| all | self.carrier(lane).into());
        }
        self.lanes.among(lanes).map(|(_, lane)| lane)
    }

    pub fn iter(&self) -> impl Iterator<Item = &SendLane> {
        self.lanes.all().map(|(_, lane)| lane)
    }

    /// Every lane that may have started an operation.
    pub fn used(&self) -> LaneSet {
        if self.mask == MAX_LANES - 1 { self.lanes.used() } else { LaneSet::ALL }
    }

    #[inline]
    pub fn are_several(&self) -> bool {
        self.lanes.used() != Lane::FIRST.into()
    }
}
