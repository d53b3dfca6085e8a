//! How this process was started.
