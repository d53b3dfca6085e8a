//! The functions of `gasnet_tools.h`, which has their contracts. None needs a job.

mod basics;
mod environment;
mod failure;
mod format;
mod host;
mod numbers;
mod time;

pub use self::basics::{is_on, parse_yes_no, say, variable};
pub use self::host::physical_memory;
pub use self::numbers::{parse_int, parse_real};
