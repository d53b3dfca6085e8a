//! Active messages.
//!
//! A client's handler has the same index in farside. What arrives says which form to call it in: a payload makes a
//! message medium, one that has landed makes it long, and otherwise it is short. The few messages that this would
//! mistake travel inside an envelope.

pub mod envelope;
mod handlers;
mod prepare;
mod send;

pub use envelope::{MAX_NOTICE, max_medium, register_envelope};
pub use handlers::{LegacyEntry, register_legacy};
pub use send::notify;
