//! The udp conduit on real sockets: over loopback, and as system tests between network namespaces.

#[path = "../common/mod.rs"]
mod common;
mod lab;
mod loopback;
mod namespaces;

use farside::{Job, Result};

/// One of the conduit's counters.
fn event(job: &Job, name: &str) -> u64 {
    job.traffic().events.iter().find(|(event, _)| *event == name).expect("udp has this counter").1
}

/// Each rank puts a mebibyte to the rank `distance` on, and gets it back, `rounds` times.
fn exchange(job: &Job, distance: usize, rounds: u64) -> Result<()> {
    const WORDS: u64 = 1 << 17;
    let (block, peer) = (job.alloc::<u64>(WORDS as usize)?, (job.rank() + distance) % job.size());
    assert_eq!(job.path_to(peer)?.to_string(), "udp");
    let mut fetched = vec![0; WORDS as usize];
    for round in 0..rounds {
        let words: Vec<u64> = (0..WORDS).map(|at| at << 32 | round << 16 | job.rank() as u64).collect();
        job.put(block.on(peer), &words)?;
        job.get(block.on(peer), &mut fetched)?;
        assert!(fetched == words);
    }
    job.free(block)
}

/// Where this process's one UDP socket listens.
fn own_socket() -> std::net::SocketAddr {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let addresses = descriptors.filter_map(|entry| {
        // SAFETY: the descriptor is only asked about, which does no harm even if it has just been closed.
        let descriptor =
            unsafe { std::os::fd::BorrowedFd::borrow_raw(entry.ok()?.file_name().to_str()?.parse().ok()?) };
        let socket = socket2::SockRef::from(&descriptor);
        socket.local_addr().ok()?.as_socket().filter(|_| socket.r#type().ok() == Some(socket2::Type::DGRAM))
    });
    let addresses: Vec<_> = addresses.collect();
    assert_eq!(addresses.len(), 1, "{addresses:?}");
    addresses[0]
}
