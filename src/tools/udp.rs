//! The udp conduit, as `farside doctor` and the fuzzers see it.

#[cfg(fuzzing)]
pub use crate::conduits::udp::simulation::fuzz::{datagrams as fuzz_datagrams, network as fuzz_network};
use crate::{Result, tools::Settings};

/// One line on the addresses and offloads that a job would find here. It sends nothing.
pub fn status(settings: &Settings) -> Result<String> {
    crate::conduits::udp::status(settings)
}
