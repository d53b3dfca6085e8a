//! Where the ranks of a job across hosts meet.

pub use crate::bootstrap::Root;
