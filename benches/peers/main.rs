//! farside beside its peers.

fn main() {}
