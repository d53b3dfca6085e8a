//! The calls of a running job, a file for each chapter of the interface.

pub mod am;
mod atomics;
mod barrier;
mod collectives;
mod endpoints;
mod legacy_collectives;
mod memory_kinds;
mod polling;
mod rma;
pub mod segments;
mod system;
mod teams;
mod threads;
mod vis;
