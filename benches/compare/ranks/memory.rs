//! The memory that many ranks on one host hold after an all-to-all.

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use farside::ops::Sum;
use farside::{Job, Message, Result, Token};

use crate::common::process::{field, number_after};

/// Each rank sends this many requests to every rank: enough to fill queues, and to count as a busy peer.
const REQUESTS: usize = 32;
const PAYLOAD: [u8; 1024] = [0x5a; 1024];

/// Exchanges requests and replies with every rank, and returns the mean bytes of a rank while all are still alive.
pub fn after_all_to_all(job: &Job) -> Result<f64> {
    static REPLIES: AtomicUsize = AtomicUsize::new(0);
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
    let bytes = 1024 * (proportional_kib() + field("status", "VmPTE:"));
    // The sum may need memory of its own, which a slower rank must not see.
    job.barrier()?;
    Ok(job.world().all_reduce_one(bytes, Sum)? as f64 / job.size() as f64)
}

/// Private memory and this process's share of shared memory, in all mappings but segments.
fn proportional_kib() -> u64 {
    let (mut total, mut in_segment) = (0, false);
    for line in fs::read_to_string("/proc/self/smaps").expect("/proc is mounted").lines() {
        // A mapping opens with its addresses, and its other lines with a name and a colon.
        if !line.split(' ').next().is_some_and(|word| word.ends_with(':')) {
            in_segment = line.contains("memfd:farside-segment");
        } else if !in_segment {
            total += number_after(line, "Pss:").unwrap_or(0);
        }
    }
    total
}
