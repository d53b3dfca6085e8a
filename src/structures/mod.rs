//! Data structures over a job: global arrays, locks and the aggregator. They use core's calls, and none of its state.

mod aggregator;
mod array;
mod batches;
mod lock;

pub use self::aggregator::Aggregator;
pub use self::array::{GlobalArray, Layout, LocalPart};
pub use self::lock::{Lock, LockGuard};
