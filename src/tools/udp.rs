//! The udp conduit, as `farside doctor` and the fuzzers see it.

use crate::{Result, tools::Settings};

/// One line on the addresses and offloads that a job would find here. It sends nothing.
pub fn status(settings: &Settings) -> Result<String> {
    crate::conduits::udp::status(settings)
}
