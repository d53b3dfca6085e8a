//! Proves each path and feature with real traffic before anything depends on it.

pub(super) mod features;
pub(super) mod paths;
mod probe;
