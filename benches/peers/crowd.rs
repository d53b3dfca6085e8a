//! The costs of many ranks on one host: the time to start and end, and the memory that they hold after an all-to-all.

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use farside::{Message, Result, Token};

use crate::common::{Failure, Outcome, Probe, number, output};
use crate::own_job;

/// Each rank sends this many requests to every rank: enough to fill queues, and to count as a busy peer.
const REQUESTS: usize = 32;
const PAYLOAD: [u8; 1024] = [0x5a; 1024];

/// The nanoseconds for `farside run` to start `ranks` ranks, which meet at a barrier and end.
pub fn start_probe(ranks: usize) -> Probe {
    Probe::new("farside", move || {
        let mut command = own_job(ranks, &[], "start")?;
        let start = Instant::now();
        output(&mut command)?;
        Ok(start.elapsed().as_nanos() as f64)
    })
}

pub fn start_and_end() -> Result<()> {
    let job = farside::init()?;
    job.barrier()?;
    job.finalize()
}

/// The mean of the bytes that each rank reports.
pub fn memory_probe(ranks: usize) -> Probe {
    Probe::new("farside, per rank", move || {
        let reports =
            output(&mut own_job(ranks, &[], "all-to-all")?)?.lines().map(number).collect::<Outcome<Vec<_>>>()?;
        match reports.len() {
            count if count == ranks => Ok(reports.iter().sum::<f64>() / ranks as f64),
            count => Err(Failure::Broken(format!("{count} of {ranks} ranks reported"))),
        }
    })
}

/// Exchanges requests and replies with every rank, then prints this rank's memory while all are still alive.
pub fn all_to_all() -> Result<()> {
    static REPLIES: AtomicUsize = AtomicUsize::new(0);
    let job = farside::init()?;
    let count = job.register(|_: Token<'_>, message: Message<'_>| {
        assert_eq!(message.payload(), PAYLOAD);
        REPLIES.fetch_add(1, Relaxed);
        Ok(())
    })?;
    let echo =
        job.register(move |token: Token<'_>, message: Message<'_>| token.reply(count, &[], message.payload()))?;
    job.barrier()?;
    for distance in 1..=job.size() {
        let peer = (job.rank() + distance) % job.size();
        (0..REQUESTS).try_for_each(|_| job.request(peer, echo, &[], &PAYLOAD))?;
    }
    job.wait_for_messages(|| REPLIES.load(Relaxed) == REQUESTS * job.size())?;
    job.barrier()?;
    println!("{}", 1024 * (proportional_kib() + page_table_kib()));
    job.barrier()?;
    job.finalize()
}

/// Private memory and this process's share of shared memory, in all mappings but segments.
fn proportional_kib() -> u64 {
    let (mut total, mut in_segment) = (0, false);
    for line in fs::read_to_string("/proc/self/smaps").expect("/proc is mounted").lines() {
        // A mapping opens with its addresses, and its other lines with a name and a colon.
        if !line.split(' ').next().is_some_and(|word| word.ends_with(':')) {
            in_segment = line.contains("memfd:farside-segment");
        } else if !in_segment {
            total += kib(line, "Pss:").unwrap_or(0);
        }
    }
    total
}

fn page_table_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    status.lines().find_map(|line| kib(line, "VmPTE:")).expect("Linux reports page tables")
}

fn kib(line: &str, name: &str) -> Option<u64> {
    line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse().ok()
}
