//! The bottom layer: errors, settings, segment memory and waiting.

pub(crate) mod address;
pub(crate) mod diagnostics;
pub(crate) mod error;
pub(crate) mod settings;
