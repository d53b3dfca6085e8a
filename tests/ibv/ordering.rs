//! What a completion proves, on HCAs that acknowledge before they have written to memory.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use farside::Result;

use crate::jobs::Job;
use crate::stand_in::sysfs;

/// Rank 0 puts to rank 2, and then tells rank 3, which reads that memory as a neighbour.
pub fn put_then_flag(job: &farside::Job) -> Result<()> {
    let word = job.alloc::<u64>(1)?;
    if job.rank() == 0 {
        // Connecting would take longer than the HCA.
        [2, 3].into_iter().try_for_each(|rank| job.load(word.on(rank).at(0)).map(drop))?;
        [2, 3].into_iter().try_for_each(|rank| job.store(word.on(rank).at(0), 1))?;
    }
    if job.rank() == 3 {
        job.wait_until(|| job.load(word.on(3).at(0)) == Ok(1))?;
        assert_eq!(job.load(word.on(2).at(0))?, 1, "a complete put is not in memory");
    }
    job.barrier()
}

/// Rank 0 puts to one word after another of rank 1's, which must never see a later one alone.
pub fn put_after_put(job: &farside::Job) -> Result<()> {
    let words = job.alloc::<u64>(4)?.on(1);
    for index in 0..4 {
        if job.rank() == 0 {
            job.store(words.at(index), 1)?;
        } else {
            let is_set = |index| job.load(words.at(index)) == Ok(1);
            job.wait_until(|| (index..4).any(is_set))?;
            assert!(is_set(index), "a put has overtaken one that was complete");
        }
    }
    job.barrier()
}

/// Rank 0 sends rank 3 a message, and finalizes at once.
pub fn last_message(job: farside::Job) -> Result<()> {
    let (rank, has_run) = (job.rank(), Arc::new(AtomicBool::new(false)));
    let flag = has_run.clone();
    let handler = job.register(move |_, _| {
        flag.store(true, Relaxed);
        Ok(())
    })?;
    job.barrier()?;
    if rank == 0 {
        job.request(3, handler, &[], &[])?;
    }
    job.finalize()?;
    assert_eq!(has_run.load(Relaxed), rank == 3, "finalize has left a message behind");
    Ok(())
}

/// Two pairs of neighbours on one host. Even ranks have the first HCA, and odd ones the second.
fn two_hcas(program: &'static str) -> Job {
    let job = Job::new(program, 4).hosts(1).device("devices=2").set("FARSIDE_IBV_RAILS", "1");
    job.set("FARSIDE_SHARED_MEMORY", "on").set("FARSIDE_NEIGHBOURHOOD_SIZE", "2")
}

#[test]
fn a_complete_put_is_seen_through_another_hca_even_where_a_host_is_split_into_neighbourhoods() {
    two_hcas("put-then-flag").device_of(2, "lazy=60,0").passes();
}

#[test]
fn hcas_without_a_guid_still_count_as_several() {
    two_hcas("put-then-flag").device("guids=0").device_of(2, "lazy=60,0").passes();
}

#[test]
fn finalize_waits_for_a_message_that_another_hca_has_only_acknowledged() {
    two_hcas("last-message").device_of(3, "lazy=0,5000").passes();
}

#[test]
fn relaxed_ordering_is_the_default_on_amd_and_never_lets_a_put_overtake_a_complete_one() {
    let cpu = |name| sysfs(&[("devices/system/cpu/modalias", name)]);
    let ((_amd, amd), (_intel, intel)) =
        (cpu("cpu:type:x86,ven0002fam0019mod0001:feature:"), cpu("cpu:type:x86,ven0000fam0006mod008F:feature:"));
    let job = |cpu: &str| Job::new("put-after-put", 2).device_of(1, cpu).device_of(1, "lazy=20");
    let relaxed = |job: Job| {
        let ended = job.passes();
        ["relaxed_local", "relaxed_remote"].map(|name| ended.count(1, name) > 0)
    };
    assert_eq!(relaxed(job(&amd)), [true, true]);
    assert_eq!(relaxed(job(&amd).set("FARSIDE_IBV_FENCE_PUTS", "off")), [true, false]);
    assert_eq!(relaxed(job(&amd).set("FARSIDE_IBV_RELAXED_ORDERING", "off")), [false, false]);
    assert_eq!(relaxed(job(&intel)), [false, false]);
}
