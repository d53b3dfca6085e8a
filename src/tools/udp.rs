//! The udp conduit, as `farside doctor` sees it.

use super::Settings;
use crate::Result;

/// One line on the addresses and offloads that a job would find here. It sends nothing.
pub fn status(settings: &Settings) -> Result<String> {
    crate::conduits::udp::status(settings)
}
