//! The udp conduit: reliable messages over datagrams.
