//! The ibv conduit beside its peers.

fn main() {}
