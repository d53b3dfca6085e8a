//! How this process was started, and where the ranks of a job across hosts meet.

pub use crate::bootstrap::{Root, describe_launcher as launcher};
