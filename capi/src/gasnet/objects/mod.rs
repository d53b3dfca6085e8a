//! The structures behind a client's handles.

pub mod client;
pub mod directory;
pub mod endpoint;
pub mod segment;
pub mod team;
pub mod topology;
pub mod windows;
