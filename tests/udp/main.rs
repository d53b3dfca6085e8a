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

/// Threads exchange blocks of all sizes with the next rank, each on a lane of its own, and check every byte.
fn exchange_on_threads(job: &Job, rounds: u64) -> Result<()> {
    const THREADS: usize = 6;
    const WORDS: usize = 1 << 16;
    let (blocks, peer) = (job.alloc::<u64>(THREADS * WORDS)?, (job.rank() + 1) % job.size());
    let sums = job.alloc::<u64>(1)?;
    let exchange = |thread: usize| {
        (0..rounds).try_for_each(|round| {
            let length = WORDS >> ((thread as u64 + 3 * round) % 17);
            let words: Vec<u64> = (0..length as u64).map(|at| at << 32 | round << 8 | thread as u64).collect();
            let (block, mut fetched) = (blocks.on(peer).slice(thread * WORDS..).slice(..length), vec![0; length]);
            job.start_put_with_signal(block, &words, sums.on(peer).at(0), farside::Signal::Add(1))?;
            job.flush_to(peer)?;
            job.get(block, &mut fetched).map(|()| assert!(fetched == words))
        })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || exchange(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    job.barrier()?;
    assert_eq!(job.load(sums.on(job.rank()).at(0))?, THREADS as u64 * rounds);
    job.barrier()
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
