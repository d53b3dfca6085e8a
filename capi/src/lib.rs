//! The GASNet and OpenSHMEM interfaces for C, on top of farside's public API.
//!
//! The headers in `include` declare everything here, and hold the paths that are inline. A handle is a reference to
//! one of these modules' structures. The contract of an `unsafe` function is that of the C call it implements. No
//! panic reaches C, because one that would leave an `extern "C"` function aborts the process.
//!
//! From the bottom up, the layers are `base`, `tools`, and then the two interfaces, neither of which uses the other.

// Functions keep the spelling that C clients call them by.
#![allow(non_snake_case)]

mod base;
mod gasnet;
mod shmem;
mod tools;
