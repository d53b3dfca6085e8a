//! The calls of a running job, a file for each chapter of the interface.

pub mod am;
mod atomics;
mod barrier;
mod collectives;
mod endpoints;
mod polling;
mod rma;
mod segments;
mod system;
mod teams;
mod threads;
mod vis;
