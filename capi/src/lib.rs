//! The GASNet-EX and GASNet-1 interfaces for C, on top of farside's public API.
//!
//! The headers in `include` declare everything here, and hold the paths that are inline. A handle is a reference to
//! one of these modules' structures. The contract of an `unsafe` function is that of the C call it implements. No
//! panic reaches C, because one that would leave an `extern "C"` function aborts the process.

// Functions keep the spelling that C clients call them by.
#![allow(non_snake_case)]

mod abi;
mod am;
mod atomics;
mod barrier;
mod client;
mod collectives;
mod directory;
mod endpoint;
mod error;
mod event;
mod implicit;
mod init;
mod polling;
mod rma;
mod sanitizer;
mod segment;
mod site;
mod spawn;
mod system;
mod team;
mod threads;
mod tools;
mod variables;
mod vis;
mod windows;
