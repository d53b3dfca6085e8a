//! Finding running jobs, and asking them what they are doing.

pub use crate::inspect::server::jobs::{RunningJob, Survey};
pub use crate::inspect::status::Stack;
