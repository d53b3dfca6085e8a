//! Atomics on the stand-in: which devices get to perform them, and that every rank's operations then go there.

use farside::AtomicOp::{Add, CompareSwap, Load, Subtract};
use farside::{Mechanism, Result};

use crate::jobs::Job;

const EACH: u64 = 150;
/// The operations of a rank's on each of the words, and those with which init tries a port.
const PER_WORD: u64 = 2 * EACH + 2;
const PROBE: u64 = 2;

/// Every rank hits rank 0's word in the first segment, and its word at 64 KiB in memory that is attached askew.
pub fn contend(job: &farside::Job) -> Result<()> {
    let atomics = job.atomic_domain::<u64>(&[Load, Add, Subtract, CompareSwap])?;
    let expected = if std::env::var_os("BY_CPU").is_some() { Mechanism::Cpu } else { Mechanism::Nic };
    assert_eq!(atomics.mechanism(), expected);
    // Alone, so that no other rank's traffic moves a connection to itself along.
    let own = job.alloc::<u64>(1)?.on(job.rank()).at(0);
    if job.rank() == 3 {
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert_eq!(atomics.fetch_add(own, 1)?, 0);
    }
    job.barrier()?;
    let askew = job.attach_memory(&mut bytemuck::cast_slice_mut::<u64, u8>(vec![0; 10_000].leak())[3..])?;
    let words = [job.alloc::<u64>(1)?.on(0).at(0), job.segment::<u8>(askew, 0)?.slice(65_533..).cast().at(0)];
    for word in words {
        let mut fetches = Vec::new();
        for _ in 0..EACH {
            fetches.push(atomics.start_fetch(Add, word, 3)?);
            atomics.start_update(Subtract, word, 1)?;
        }
        fetches.into_iter().try_for_each(|fetch| fetch.wait().map(drop))?;
        job.flush()?;
        job.barrier()?;
        let total = 2 * EACH * job.size() as u64;
        assert_eq!((atomics.compare_swap(word, 1, 0)?, atomics.load(word)?, job.load(word)?), (total, total, total));
    }
    job.barrier()
}

/// Each rank exposes one word twice, withdraws the first, and uses the second.
pub fn on_exposed_memory(job: &farside::Job) -> Result<()> {
    let (atomics, memory) =
        (job.atomic_domain::<u64>(&[Add])?, &raw mut *bytemuck::bytes_of_mut(Box::leak(Box::new(7u64))));
    // SAFETY: the word is never freed, and is used only through the job.
    let [first, second] = unsafe { [job.raw().expose(memory)?, job.raw().expose(memory)?] };
    job.raw().withdraw(first);
    let word = second.memory().cast::<u64>().at(0);
    assert_eq!((atomics.mechanism(), atomics.fetch_add(word, 1)?, job.load(word)?), (Mechanism::Nic, 7, 8));
    job.raw().withdraw(second);
    job.barrier()
}

/// Two pairs of neighbours.
fn job(device: &str) -> Job {
    Job::new("atomics", 4)
        .hosts(1)
        .device(device)
        .set("FARSIDE_SHARED_MEMORY", "on")
        .set("FARSIDE_NEIGHBOURHOOD_SIZE", "2")
}

fn counts(job: Job) -> [u64; 4] {
    let ended = job.passes();
    [0, 1, 2, 3].map(|rank| ended.count(rank, "atomics"))
}

#[test]
fn the_owner_and_its_neighbour_go_through_the_owners_device_too() {
    assert_eq!(
        counts(job("atomics=1 devices=2")),
        [2 * PROBE + 2 * PER_WORD, 2 * PER_WORD, 2 * PER_WORD, 2 * PER_WORD + 1]
    );
}

#[test]
fn mapped_words_are_the_cpus_only_if_every_device_is_atomic_with_them() {
    assert_eq!(counts(job("atomics=2")), [PROBE, PER_WORD, 2 * PER_WORD, 2 * PER_WORD]);
    assert_eq!(counts(job("atomics=2").device_of(3, "host=1 atomics=1"))[1], 2 * PER_WORD);
}

#[test]
fn atomics_work_with_tiny_queues_small_regions_and_fences() {
    let job = job("atomics=1 max_wr=6 max_cqe=12 max_mr=65536 reads=1").set("FARSIDE_IBV_BOUNCE_BUFFERS", "1");
    let ended = job.set("FARSIDE_IBV_FENCE_PUTS", "on").passes();
    assert!(ended.count(3, "reads") >= 2 * EACH);
}

#[test]
fn a_rank_reaches_its_own_exposed_word_whatever_else_is_withdrawn() {
    assert_eq!(Job::new("exposed", 2).device("atomics=1").passes().count(1, "atomics"), PROBE + 1);
}

#[test]
fn one_rank_without_atomics_gives_the_job_the_cpus() {
    let without = || job("atomics=1").set("BY_CPU", "1");
    assert_eq!(counts(without().device_of(3, "host=1 atomics=0")), [PROBE, 0, 0, 0]);
    assert_eq!(counts(without().set_on(2, "FARSIDE_IBV_ATOMICS", "off")), [0; 4]);
}

#[test]
fn a_device_whose_atomics_fail_when_tried_is_not_used_for_them() {
    for (fault, cause) in [(1, "byte order"), (2, "byte order"), (3, "status 9")] {
        let job = job(&format!("atomics=1 atomic_fault={fault}")).set("BY_CPU", "1").set("FARSIDE_LOG", "info");
        let printed = job.passes().printed();
        assert!(printed.contains("has no NIC atomics") && printed.contains(cause), "{printed}");
    }
}

#[test]
fn one_neighbourhood_keeps_to_its_cpus() {
    assert_eq!(counts(job("atomics=1").set("FARSIDE_NEIGHBOURHOOD_SIZE", "4").set("BY_CPU", "1")), [0; 4]);
}

#[test]
fn a_failure_ends_the_wait_for_atomics_under_way() {
    let job = job("atomics=1").device_of(0, "break=2 break_after=300");
    job.fails(farside::ErrorCode::IbvFailed, &["dead device"]);
}
