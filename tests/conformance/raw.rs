//! Transfers whose local memory the caller vouches for.
