//! `farside run` across hosts, over a real sshd in each of several network namespaces, and inside a real Slurm.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod failures;
mod jobs;
mod lab;
mod outages;
mod slurm;

use std::collections::BTreeMap;

use common::processes;

/// Each rank puts to the next and checks what the one before has put, and then says where it is.
fn ring() -> farside::Result<()> {
    let job = farside::init()?;
    let inbox = job.alloc::<u64>(1)?;
    let next = (job.rank() + 1) % job.size();
    job.put(inbox.on(next), &[next as u64 + 100])?;
    job.barrier()?;
    assert_eq!(job.load(inbox.on(job.rank()).at(0))?, job.rank() as u64 + 100);
    println!("ring: {} {}", job.rank(), rustix::system::uname().nodename().to_string_lossy());
    job.finalize()
}

/// The host of each rank of a [`ring`] that went well.
#[track_caller]
fn ring_hosts(outcome: &common::Outcome) -> Vec<&str> {
    let lines = outcome.expect(0, "").stdout.lines().filter_map(|line| line.strip_prefix("ring: ")?.split_once(' '));
    let hosts: BTreeMap<usize, &str> = lines.map(|(rank, host)| (rank.parse().unwrap(), host)).collect();
    hosts.into_values().collect()
}

fn endless_barriers() -> farside::Result<()> {
    common::endless_barriers(std::time::Duration::from_millis(5))
}

/// Checks that the job failed with `status` and one message, which has all of `parts`.
#[track_caller]
fn expect_message(outcome: &common::Outcome, status: i32, parts: &[&str]) {
    let messages = outcome.stderr.lines().filter(|line| line.starts_with("farside:")).count();
    assert!((outcome.status, messages) == (status, 1), "{outcome:?}");
    assert!(parts.iter().all(|part| outcome.stderr.contains(part)), "{outcome:?}");
}
