//! The bottom layer: errors, settings, segment memory and waiting.

pub(crate) mod address;
pub(crate) mod address_space;
pub(crate) mod clock;
pub(crate) mod copy;
pub(crate) mod descriptors;
pub(crate) mod diagnostics;
pub(crate) mod encoding;
pub(crate) mod error;
pub(crate) mod file_address;
pub(crate) mod float;
pub(crate) mod framing;
#[cfg(any(feature = "cli", fuzzing))]
pub(crate) mod hostlist;
pub(crate) mod interfaces;
pub(crate) mod lane;
pub(crate) mod limits;
pub(crate) mod machine;
pub(crate) mod memory;
pub(crate) mod numa;
pub(crate) mod pointer;
pub(crate) mod private;
pub(crate) mod process;
pub(crate) mod refusal;
pub(crate) mod scoped;
pub(crate) mod segments;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command lists settings"))]
pub(crate) mod settings;
pub(crate) mod shareable;
pub(crate) mod slurm;
pub(crate) mod sync;
pub(crate) mod threads;
pub(crate) mod wait;
pub(crate) mod windows;
pub(crate) mod worker;
