//! Connection requests in a job that is large enough to have leaders.

use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

use crate::jobs::Job;

#[test]
fn ranks_behind_different_leaders_connect_and_reconnect() {
    // Bound but not listening: rank 0 can have the port, and nothing else is given it.
    let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    reservation.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    reservation.set_reuse_address(true).unwrap();
    let port = reservation.local_addr().unwrap().as_socket().unwrap().port();
    // Ranks that spell the root differently have no leader in common, as if they were on different hosts.
    let root = |rank: usize| format!("127.0.0.1:{}{port}", "0".repeat(rank % 4));
    let job = Job::new("brief", 18).set("FARSIDE_IBV_CONNECTIONS", "2");
    (0..18).fold(job, |job, rank| job.set_on(rank, "FARSIDE_ROOT", &root(rank))).passes();
}
