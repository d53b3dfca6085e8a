//! Jobs that stall, crash or exit, and what `farside where` and the job itself then say.

#![cfg(feature = "cli")]

mod asking;
#[path = "../common/mod.rs"]
mod common;
mod crashes;
mod exits;
mod hosts;

#[path = "../ssh/lab.rs"]
mod lab;
mod reports;
mod rig;
mod suspension;
mod traffic;
