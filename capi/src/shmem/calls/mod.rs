//! The functions of `shmem_backend.h`.

mod atomics;
mod collectives;
mod contexts;
mod heap;
mod locks;
mod start;
mod teams;
mod transfers;
mod variables;
mod waits;
