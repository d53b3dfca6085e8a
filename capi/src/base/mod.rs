//! What every call needs: the process's job, errors, and the types that the headers share.

pub mod abi;
pub mod check;
pub mod error;
pub mod job;
pub mod process;
pub mod sanitizer;
pub mod site;
