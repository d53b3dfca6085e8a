//! What an OpenSHMEM program has: symmetric memory, teams and contexts, and the runtime that holds them.

pub mod abi;
pub mod context;
pub mod fork;
pub mod globals;
pub mod memory;
pub mod runtime;
pub mod team;
