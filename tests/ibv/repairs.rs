//! Connections that fail under traffic, and are repaired so that everything takes effect exactly once.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use farside::AtomicOp::Add;
use farside::ErrorCode::{IbvFailed, NotAttached};
use farside::Result;

use crate::jobs::Job;
use crate::stand_in::sysfs;

/// Rank 0 fetches and adds on rank 1 for as long as that works.
pub fn fetches(job: &farside::Job) -> Result<()> {
    let (word, atomics) = (job.alloc::<u64>(1)?.on(1).at(0), job.atomic_domain::<u64>(&[Add])?);
    for expected in 0..if job.rank() == 0 { 100_000 } else { 0 } {
        assert_eq!(atomics.fetch_add(word, 1)?, expected);
    }
    job.barrier()
}

/// Rank 0 gets 5,000 bytes that rank 1 has withdrawn, with a message and an atomic behind that. The second atomic fetches.
pub fn behind_a_refused_get(job: &farside::Job) -> Result<()> {
    let (sum, atomics) = (job.alloc::<u64>(1)?.on(1).at(0), job.atomic_domain::<u64>(&[Add])?);
    let arrived = Arc::new(AtomicU32::new(0));
    let count = arrived.clone();
    let note = job.register(move |_, _| {
        count.fetch_add(1, Relaxed);
        Ok(())
    })?;
    for round in 0..2 {
        // SAFETY: nothing else uses the memory.
        let (exposed, mut ticket) = (unsafe { job.raw().expose(vec![0u8; 5000].leak()) }?, [0u8; 64]);
        ticket[..exposed.ticket().len()].copy_from_slice(exposed.ticket());
        job.raw().withdraw(exposed);
        let ticket = job.world().broadcast_one(1, ticket)?;
        if job.rank() == 0 {
            let get = job.start_get(job.raw().adopt(&ticket)?, vec![0; 5000])?;
            match round {
                0 => atomics.start_update(Add, sum, 1).and_then(|_| job.request(1, note, &[], &[]))?,
                _ => assert_eq!(atomics.fetch_add(sum, 1)?, 1),
            }
            assert_eq!(get.wait().unwrap_err().code(), NotAttached);
        }
        job.quiesce()?;
        assert_eq!((job.load(sum)?, arrived.load(Relaxed)), (round + 1, job.rank() as u32));
        job.barrier()?;
    }
    Ok(())
}

/// Rank 0 stops the last rank for 7 s. Meanwhile it puts to the rank before that one, and sends the last a message.
pub fn stopped_receiver(job: &farside::Job) -> Result<()> {
    let (word, last, arrived) = (job.alloc::<i32>(2)?, job.size() - 1, Arc::new(AtomicU32::new(0)));
    let count = arrived.clone();
    let note = job.register(move |_, _| {
        count.fetch_add(1, Relaxed);
        Ok(())
    })?;
    job.store(word.on(job.rank()).at(0), std::process::id() as i32)?;
    job.barrier()?;
    if job.rank() == 0 {
        let peer = job.load(word.on(last).at(0))?;
        // The stand-in stops with its process, so nothing may be under way there.
        std::thread::sleep(Duration::from_millis(500));
        let signal = crate::programs::stop(peer);
        std::thread::scope(|threads| {
            threads.spawn(move || {
                std::thread::sleep(Duration::from_secs(7));
                signal(libc::SIGCONT);
            });
            // The first goes alone, and the second shares the message's batch, so the oldest request is not for `last`.
            (0..2).try_for_each(|_| job.start_put(word.on(last - 1).slice(1..), &[1]).map(drop))?;
            job.request(last, note, &[], &[])?;
            job.flush()
        })?;
    }
    job.quiesce()?;
    assert_eq!(arrived.load(Relaxed), u32::from(job.rank() == last));
    Ok(())
}

/// The ranks of `hosts` hosts run the program while `fault` keeps striking them all.
fn under(fault: &str, ranks: usize, rounds: &str) -> Job {
    // A small MTU makes a message several bursts.
    let job = Job::new("exactly-once", ranks).impatient().set("ROUNDS", rounds).set("FARSIDE_IBV_RETRIES", "0");
    job.device("atomics=1 mtu=3 break_after=150 break_every=400").device(fault)
}

#[track_caller]
fn is_repaired(job: Job, least: u64) {
    let printed = job.passes().printed();
    let counts = printed.lines().filter_map(|line| line.strip_suffix(" connections repaired")?.rsplit(' ').next());
    assert!(counts.map(|count| count.parse::<u64>().unwrap()).sum::<u64>() >= least, "{printed}");
}

#[test]
fn a_port_that_flaps_loses_and_repeats_nothing() {
    is_repaired(under("break=1 outage=15", 2, "80"), 10);
}

#[test]
fn a_roce_address_is_found_again_at_another_index_after_a_flap() {
    is_repaired(under("break=1 outage=15 roce=1 srq=0", 3, "30"), 5);
}

#[test]
fn flaps_are_repaired_on_xrc_and_with_fences() {
    let job = under("break=1 outage=15 xrc=1", 4, "30").hosts(2).set("FARSIDE_IBV_XRC", "on");
    is_repaired(job.set("FARSIDE_IBV_FENCE_PUTS", "on"), 5);
}

#[test]
fn a_queue_pair_that_dies_is_replaced() {
    is_repaired(under("break=3 break_every=150", 2, "40"), 20);
}

#[test]
fn a_connection_that_stops_without_a_word_has_a_deadline_of_our_own() {
    let job = Job::new("exactly-once", 2).impatient().set("ROUNDS", "20");
    // On one of four steps in a row, the rank is the origin.
    is_repaired(job.device_of(0, "break=4 break_after=200 break_every=100"), 1);
}

#[test]
fn a_lower_mtu_is_taken_up_in_mid_run() {
    for rank in [0, 1] {
        let ended = Job::new("exactly-once", 2)
            .impatient()
            .set("ROUNDS", "30")
            .device_of(rank, "break=6 break_after=200")
            .passes();
        assert_eq!([0, 1].map(|rank| ended.count(rank, "mtu")), [3, 3]);
    }
}

#[test]
fn a_read_that_soft_roce_cuts_short_is_not_believed() {
    let (_root, option) = sysfs(&[("class/infiniband/hca0/node_desc", "rxe")]);
    is_repaired(under("break=7 atomics=0", 2, "60").device(&option), 5);
}

#[test]
fn an_atomic_whose_answer_is_lost_fails_the_job_and_never_gives_a_wrong_value() {
    let job = Job::new("fetches", 2).impatient().set("FARSIDE_IBV_RETRIES", "0").device("atomics=1");
    let job = job.device_of(1, "break=1 outage=15 break_after=200 break_every=50");
    job.fails(IbvFailed, &["from rank 0 (", "the answer to a NIC atomic was lost", "FARSIDE_IBV_ATOMICS=off"]);
}

#[test]
fn a_device_that_does_not_count_packets_fails_the_job_rather_than_guess() {
    let job = Job::new("endless", 2).impatient().device("counts=0").device_of(0, "break=1 outage=200 break_after=400");
    job.fails(IbvFailed, &["nobody knows whether a request was performed", "status 12", "FARSIDE_IBV_TIMEOUT"]);
}

#[test]
fn what_follows_a_get_that_is_refused_in_mid_answer_takes_effect_once() {
    for (device, xrc) in [("counts=1", "off"), ("counts=0", "off"), ("xrc=1", "on")] {
        let job = Job::new("behind-a-refused-get", 2).device("atomics=1 refused_late=5000").device(device);
        assert_eq!(job.set("FARSIDE_IBV_XRC", xrc).passes().count(0, "refused_late"), 2);
    }
}

#[track_caller]
fn waits_for_a_stopped_rank(device: &str, xrc: &str) {
    let job = Job::new("stopped-receiver", 4).hosts(2).unforgiving().device("starves=1").device(device);
    assert_eq!(job.set("FARSIDE_IBV_XRC", xrc).passes().printed(), "");
}

#[test]
fn a_stopped_rank_is_not_lost_on_xrc_where_another_answers_for_it() {
    waits_for_a_stopped_rank("xrc=1", "on");
}

#[test]
fn a_stopped_rank_is_not_taken_for_a_failed_rail_on_xrc() {
    waits_for_a_stopped_rank("xrc=1 devices=2", "on");
}

#[test]
fn a_stopped_rank_is_not_taken_for_a_failed_rail_on_plain_connections() {
    waits_for_a_stopped_rank("devices=2", "off");
}
