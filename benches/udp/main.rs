//! The udp conduit beside its peers.

fn main() {}
