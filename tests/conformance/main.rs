//! What every conduit must do, on real processes.
//!
//! Each test runs on smp, and on udp with shared memory off. If `FARSIDE_CONDUIT` is set, it runs only as the
//! environment says: that is how the system tests take it to ibv, and across hosts. `CONFORMANCE_FIVE_RANKS` gives
//! jobs of three or four ranks five, which not every test can take.

mod atomics;
mod barriers;
mod collectives;
mod edges;
mod errors;
mod functions;
mod lanes;
mod memory;
mod messages;
mod model;
mod patterns;
mod raw;
mod stand_in;
mod teams;
mod threads;
mod transfers;
mod withdrawn;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use farside::testing::Test;
use farside::{ErrorCode, GlobalSlice, Job, Result};

fn configurations(ranks: usize) -> Vec<Test> {
    let ranks = if ranks > 2 && std::env::var_os("CONFORMANCE_FIVE_RANKS").is_some() { ranks.max(5) } else { ranks };
    let test = Test::new(ranks).set("FARSIDE_SEGMENT_SIZE", "6MiB");
    match std::env::var_os("FARSIDE_CONDUIT").filter(|_| std::env::var_os("CONFORMANCE_DEFAULTS").is_none()) {
        Some(_) => vec![test],
        None => {
            // The ranks repeat this choice, and see the conduit that is set here.
            let test = test.set("CONFORMANCE_DEFAULTS", 1);
            let udp = test.clone().set("FARSIDE_CONDUIT", "udp").set("FARSIDE_SHARED_MEMORY", "off");
            vec![test.set("FARSIDE_CONDUIT", "smp"), udp]
        }
    }
}

#[track_caller]
fn everywhere(ranks: usize, body: impl Fn(&Job) -> Result<()>) {
    for test in configurations(ranks) {
        test.run(&body);
    }
}

/// Runs `body` on `bytes` of each rank's first segment, and then on as much of the ranks' own memory, which not even
/// a neighbour can map.
#[track_caller]
fn on_both_kinds_of_memory(
    ranks: usize,
    bytes: usize,
    body: impl Fn(&Job, &dyn Fn(usize) -> GlobalSlice<u8>) -> Result<()>,
) {
    everywhere(ranks, |job| {
        let shared = job.alloc::<u8>(bytes)?;
        body(job, &|rank| shared.on(rank))?;
        let own = job.attach_memory(vec![0; bytes].leak())?;
        body(job, &|rank| job.segment(own, rank).unwrap())
    });
}

/// The rank furthest away: on another host, if there are two.
fn opposite(job: &Job) -> usize {
    (job.rank() + job.size() / 2) % job.size()
}

fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

fn fetch(job: &Job, from: GlobalSlice<u8>) -> Result<Vec<u8>> {
    let mut bytes = vec![0xee; from.len()];
    job.get(from, &mut bytes).map(|()| bytes)
}

#[track_caller]
fn code<T>(outcome: Result<T>) -> ErrorCode {
    outcome.err().expect("the call should have failed").code()
}

/// A count that handlers share with the test.
#[derive(Clone, Default)]
struct Count(Arc<AtomicUsize>);

impl Count {
    fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst)
    }

    fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    /// A handler that only counts.
    fn handler(&self, job: &Job) -> Result<farside::Handler> {
        let count = self.clone();
        job.register(move |_, _| {
            count.add();
            Ok(())
        })
    }

    #[track_caller]
    fn reach(&self, job: &Job, total: usize) -> Result<()> {
        job.wait_for_messages(|| self.get() >= total)
    }
}
