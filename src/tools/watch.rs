//! Finding running jobs, and asking them what they are doing.

pub use crate::inspect::server::jobs::{RunningJob, Survey};
pub use crate::inspect::status::Stack;

/// "rank 5" or "ranks 0-4,6-7", for ranks in rising order.
pub fn name_ranks(ranks: &[usize]) -> String {
    crate::base::error::name_ranks(ranks.iter().copied())
}
