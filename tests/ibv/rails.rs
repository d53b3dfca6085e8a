//! A rank with several ports: large transfers are striped over them, and traffic leaves one that fails.

use farside::{ErrorCode, Result};

use crate::exactly_once::pattern;
use crate::jobs::{Ended, Job};

/// Rank 0 puts 4 MiB to rank 1 and gets it back, from a buffer and from the heap.
pub fn stripes(job: &farside::Job) -> Result<()> {
    const BYTES: usize = 4 << 20;
    let (there, mut buffer) = (job.alloc::<u8>(BYTES)?.on(1), job.buffer::<u8>(BYTES)?);
    if job.rank() == 0 {
        let (first, mut back) = (pattern(1, BYTES), vec![0; BYTES]);
        job.put(there, &first)?;
        job.get(there, &mut buffer[..])?;
        assert!(buffer[..] == first);
        buffer.reverse();
        job.put(there, &buffer[..])?;
        job.get(there, &mut back)?;
        assert!(buffer[..] == back);
    }
    job.barrier()
}

fn bytes(ended: &Ended, rank: usize) -> [u64; 2] {
    ["bytes_0", "bytes_1"].map(|device| ended.count(rank, device))
}

#[test]
fn a_large_transfer_is_shared_between_the_rails() {
    let job = || Job::new("stripes", 2).device("devices=2").set("FARSIDE_SEGMENT_SIZE", "5M");
    assert!(bytes(&job().passes(), 0).iter().all(|&bytes| bytes > 6 << 20));
    assert!(bytes(&job().set("FARSIDE_IBV_RAILS", "1").passes(), 0)[1] < 1 << 20);
}

#[test]
fn messages_follow_the_stripes_of_an_earlier_put() {
    // The second rail is so lossy that a message on the first would be far ahead.
    let job = Job::new("long-messages", 2)
        .device("devices=2")
        .set("FARSIDE_IBV_TIMEOUT", "12")
        .set("FARSIDE_IBV_RETRIES", "7");
    assert!(bytes(&job.device_of(0, "breaks=0,1 outage=1 break_after=60 break_every=10").passes(), 0)[1] > 1 << 20);
}

/// Rank 0 sends long messages, whose handler checks the payload.
pub fn long_messages(job: &farside::Job) -> Result<()> {
    const BYTES: usize = 1 << 20;
    let (there, mut buffer) = (job.alloc::<u8>(BYTES)?.on(1), job.buffer::<u8>(BYTES)?);
    let check = job.register(move |token, message| {
        let mut landed = vec![0; BYTES];
        token.get(there, &mut landed)?;
        assert!(landed == pattern(message.args()[0] as usize, BYTES), "a message has overtaken its payload");
        Ok(())
    })?;
    job.barrier()?;
    for round in 0..4 {
        if job.rank() == 0 {
            buffer.copy_from_slice(&pattern(round, BYTES));
            job.scope(|scope| {
                scope.put(there, &buffer[..]).and_then(|()| job.request(1, check, &[round as u32], &[]))
            })?;
        }
        job.quiesce()?;
    }
    Ok(())
}

fn two_rails(network: &str) -> Job {
    let job = Job::new("exactly-once", 2).impatient().device("devices=2").device(network).set("ROUNDS", "30");
    // So that many of its transfers are striped.
    job.set("FARSIDE_IBV_ZERO_COPY_SIZE", "64K")
}

#[test]
fn when_either_rail_dies_at_either_end_the_job_goes_on_with_one_warning() {
    for (network, rank, rail) in [("subnet=1", 0, 0), ("subnet=1,2", 1, 0), ("subnet=1,2", 0, 1), ("subnet=1", 1, 1)] {
        let fault = format!("break_after=40 breaks={},{rail}", 1 - rail);
        let ended = two_rails(network).device_of(rank, &fault).passes();
        let printed = ended.printed();
        assert_eq!(printed.matches("warning: going on without the rail").count(), 1, "{printed}");
        assert!(
            printed.contains(&format!("port hca{rail}:1 of rank {rank} (")) && ended.count(rank, "breakages") == 1,
            "{printed}"
        );
    }
}

#[test]
fn a_rail_dies_under_xrc_too() {
    let job = Job::new("exactly-once", 4).hosts(2).impatient().device("devices=2 subnet=1,2 xrc=1").set("ROUNDS", "40");
    let job = [2, 3].into_iter().fold(job, |job, rank| job.device_of(rank, "break_after=300 breaks=1,0"));
    assert_eq!(job.set("FARSIDE_IBV_XRC", "on").passes().printed().matches("warning").count(), 1);
}

#[test]
fn a_rail_that_comes_back_is_used_again() {
    let job = Job::new("until-both-rails", 2).impatient().device("devices=2 subnet=1,2");
    job.device_of(1, "break_after=100 breaks=0,1 outage=300").passes();
}

/// Rank 0 puts until a connection has been repaired, and then until stripes go over the other rail again.
pub fn until_both_rails(job: &farside::Job) -> Result<()> {
    let (there, buffer) = (job.alloc::<u8>(1 << 20)?.on(1), job.buffer::<u8>(1 << 20)?);
    let count = |event| job.traffic().events.iter().find(|(name, _)| *name == event).map_or(0, |(_, count)| *count);
    while job.rank() == 0 && count("connections repaired") == 0 {
        job.put(there, &buffer[..])?;
    }
    let stripes = count("stripes on other rails");
    while job.rank() == 0 && count("stripes on other rails") == stripes {
        job.put(there, &buffer[..])?;
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    job.barrier()
}

#[test]
fn nic_atomics_all_go_to_one_hca_and_fail_clearly_if_its_port_dies() {
    let job = || two_rails("subnet=1,2 atomics=1").unforgiving();
    let ended = job().passes();
    assert!(ended.count(1, "atomics_0") > 100 && ended.count(1, "atomics_1") == 2, "only init's proof uses the second");
    job().device_of(1, "break_after=300 breaks=1,0").fails(ErrorCode::IbvPortDown, &["NIC atomics cannot move"]);
}
