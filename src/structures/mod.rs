//! Data structures over a job: arrays, grids, the map, locks and the aggregator. They use core's calls, and none of its state.

mod aggregator;
mod array;
mod grid;
mod lock;
mod map;

pub use self::aggregator::Aggregator;
pub use self::array::{GlobalArray, Layout, LocalPart, OwnedArray};
pub use self::grid::Grid;
pub use self::lock::{Lock, LockGuard};
pub use self::map::GlobalMap;
