//! The ways in which a client learns that an operation is complete.

pub mod event;
pub mod implicit;
pub mod region;
