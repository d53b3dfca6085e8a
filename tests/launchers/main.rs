//! Jobs that others start: Slurm, Hydra, Open MPI's `mpirun`, and a runtime that embeds the library.

#![cfg(feature = "cli")]

mod addresses;
#[path = "../common/mod.rs"]
mod common;
mod each;
mod embedding;
mod faults;
#[allow(dead_code, reason = "the udp tests use more of it")]
#[path = "../udp/lab.rs"]
mod lab;
mod memory;
#[allow(dead_code, reason = "the example uses more of it")]
#[path = "../../examples/beside_mpi/mpi.rs"]
mod mpi;
mod nesting;
mod rig;
mod slurm;
