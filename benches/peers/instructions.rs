//! Counts the instructions of 8-byte blocking operations with callgrind.
//!
//! Each operation runs in a loop that reads the job and the address afresh from memory and hides the value, so the
//! compiler knows none of them and can lift nothing out. A loop that only brings them into registers is subtracted.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::hint::black_box;
use std::rc::Rc;

use farside::{GlobalPtr, GlobalSlice, Job, Result};

use crate::common::{Failure, Outcome, Place, Probe, output};

pub const OPERATIONS: [&str; 4] = ["put", "get", "store", "load"];
const LOOPS: [&str; 7] = ["put", "get", "store", "load", "fetch_add", "slice_alone", "pointer_alone"];
const TURNS: u64 = 100_000;

/// The instructions per turn of each loop, from one run that all its probes share.
#[derive(Clone, Default)]
pub struct Counts(Rc<OnceCell<Outcome<HashMap<&'static str, f64>>>>);

impl Counts {
    pub fn probe(&self, operation: &'static str) -> Probe {
        let counts = self.clone();
        Probe::new(format!("farside Job::{operation}"), move || {
            let counts = counts.0.get_or_init(count).clone()?;
            let alone = if matches!(operation, "put" | "get") { "slice_alone" } else { "pointer_alone" };
            Ok((counts[operation] - counts[alone]).round())
        })
    }
}

fn count() -> Outcome<HashMap<&'static str, f64>> {
    Place::default().command("valgrind")?;
    let directory = tempfile::tempdir()?;
    let stem = format!("{}/rank", directory.path().display());
    let mut valgrind = ["valgrind", "-q", "--tool=callgrind", "--fair-sched=yes"].map(String::from).to_vec();
    valgrind.push(format!("--callgrind-out-file={stem}%q{{FARSIDE_RANK}}"));
    valgrind.push("--compress-strings=no".into());
    output(&mut crate::own_job(2, &valgrind, "instructions")?)?;
    let profile = fs::read_to_string(format!("{stem}0"))?;
    // A call is three lines: the function, how often it was called, and a position with the inclusive cost.
    let per_turn = |name: &'static str| {
        let cost = profile.split_once(&format!("\ncfn=counted_{name}\n")).and_then(|(_, call)| call.lines().nth(1));
        let cost = cost.and_then(|line| line.split(' ').nth(1)?.parse::<u64>().ok()).filter(|&cost| cost >= TURNS);
        let cost = cost.ok_or_else(|| Failure::Broken(format!("callgrind did not count counted_{name}")))?;
        Ok((name, cost as f64 / TURNS as f64))
    };
    LOOPS.into_iter().map(per_turn).collect()
}

/// What a rank does under callgrind.
pub fn play() -> Result<()> {
    let job = farside::Builder::new().set("FARSIDE_SEGMENT_SIZE", "1MiB").init()?;
    let slice = job.alloc::<u64>(1)?.on(1);
    if job.rank() == 0 {
        // The first operation may have to map the peer's segment.
        job.put(slice, &[0])?;
        counted_put(&job, slice, 7)?;
        assert_eq!(counted_get(&job, slice, 0)?, 7);
        counted_store(&job, slice.at(0), 8)?;
        assert_eq!(counted_load(&job, slice.at(0), 0)?, 8);
        assert_eq!(counted_fetch_add(&job, slice.at(0), 0)?, 8 + TURNS - 1);
        counted_slice_alone(&job, slice, 0)?;
        counted_pointer_alone(&job, slice.at(0), 0)?;
    }
    job.barrier()?;
    job.finalize()
}

/// Loops that callgrind finds by name. Each turn has the job, a place and a value, and leaves a value for the next.
///
/// The body is pasted in: a closure's arguments would go through the stack, and be counted.
macro_rules! counted {
    ($($name:ident: $type:ty = |$job:ident, $place:ident, $value:pat_param| $operation:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[inline(never)]
        fn $name(job: &Job, place: $type, mut value: u64) -> Result<u64> {
            let mut operands = (job, place);
            let (operands, mut turns) = (black_box(&mut operands), TURNS);
            while turns > 0 {
                let ($job, $place) = *operands;
                let $value = value;
                let outcome: Result<u64> = $operation;
                value = hidden(outcome?);
                // A count that the compiler cannot follow keeps it from unrolling one loop and not another.
                turns = hidden(turns) - 1;
            }
            Ok(value)
        }
    )*};
}

counted! {
    counted_put: GlobalSlice<u64> = |job, slice, value| job.put(slice, &[value]).map(|()| value);
    counted_get: GlobalSlice<u64> = |job, slice, value| {
        let mut values = [value];
        job.get(slice, &mut values).map(|()| values[0])
    };
    counted_store: GlobalPtr<u64> = |job, pointer, value| job.store(pointer, value).map(|()| value);
    counted_load: GlobalPtr<u64> = |job, pointer, _| job.load(pointer);
    counted_fetch_add: GlobalPtr<u64> = |job, pointer, _| job.atomics().fetch_add(pointer, 1);
    counted_slice_alone: GlobalSlice<u64> = |job, slice, value| {
        _ = [(&raw const *job) as u64, slice.rank() as u64, slice.offset(), slice.len() as u64].map(hidden);
        Ok(value)
    };
    counted_pointer_alone: GlobalPtr<u64> = |job, pointer, value| {
        _ = [(&raw const *job) as u64, pointer.rank() as u64, pointer.offset()].map(hidden);
        Ok(value)
    };
}

/// Puts `value` in a register, and makes the compiler forget it and all memory. Unlike `black_box`, it costs nothing.
#[inline(always)]
fn hidden(mut value: u64) -> u64 {
    // SAFETY: the assembly is empty.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) value, options(nostack, preserves_flags)) };
    value
}
