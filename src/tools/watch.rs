//! Asking a running job what it is doing.
