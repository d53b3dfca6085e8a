//! The ibv conduit, as `farside doctor` sees it.

pub use crate::conduits::ibv::report::{DeviceReport, PortReport, Problem, Report, examine, status};
