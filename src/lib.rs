//! A PGAS runtime: one-sided put and get, active messages and barriers.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("farside runs on 64-bit Linux only");

mod base;
mod conduits;
#[cfg(any(feature = "cli", fuzzing))]
#[doc(hidden)]
pub mod tools;

pub use base::diagnostics::Level;
pub use base::error::{Error, ErrorClass, ErrorCode, Result};
