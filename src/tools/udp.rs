//! The udp conduit, as `farside doctor` and the fuzzers see it.
