//! Counts the instructions of 8-byte blocking operations with callgrind.
//!
//! Each operation runs in a loop that reads the job, the address and the value afresh from memory, so the compiler
//! knows none of them and can lift nothing out. The same loop without an operation is counted too, and subtracted.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::hint::black_box;
use std::rc::Rc;

use farside::{GlobalPtr, GlobalSlice, Job, Result};

use crate::common::{Failure, Outcome, Place, Probe, number, output};

pub const OPERATIONS: [&str; 4] = ["put", "get", "store", "load"];
const LOOPS: [&str; 6] = ["put", "get", "store", "load", "slice_alone", "pointer_alone"];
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
    for name in LOOPS {
        valgrind.extend(["--toggle-collect", "--dump-after"].map(|option| format!("{option}=counted_{name}")));
    }
    output(&mut crate::own_job(2, &valgrind, "instructions")?)?;
    // Dumps are numbered from 1, in the order in which rank 0 ran the loops.
    let per_turn = |(name, dump): (&'static str, usize)| {
        let text = fs::read_to_string(format!("{stem}0.{dump}")).unwrap_or_default();
        let total = text.split_once(&format!("=counted_{name}\n")).and_then(|(_, rest)| rest.split_once("\ntotals:"));
        let (_, total) = total.ok_or_else(|| Failure::Broken(format!("callgrind did not count counted_{name}")))?;
        Ok((name, number(total)? / TURNS as f64))
    };
    LOOPS.into_iter().zip(1..).map(per_turn).collect()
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
        counted_slice_alone(&job, slice, 0)?;
        counted_pointer_alone(&job, slice.at(0), 0)?;
    }
    job.barrier()?;
    job.finalize()
}

/// Loops that callgrind finds by name. Each is given the job, a place and a value, and leaves a value for the next turn.
macro_rules! counted {
    ($($name:ident: $place:ty = $operation:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[inline(never)]
        fn $name(job: &Job, place: $place, value: u64) -> Result<u64> {
            repeat(job, place, value, $operation)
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
    counted_slice_alone: GlobalSlice<u64> = |_, _, value| Ok(value);
    counted_pointer_alone: GlobalPtr<u64> = |_, _, value| Ok(value);
}

#[inline(always)]
fn repeat<P: Copy>(job: &Job, place: P, value: u64, operate: impl Fn(&Job, P, u64) -> Result<u64>) -> Result<u64> {
    let mut state = (job, place, value, TURNS);
    let state = black_box(&mut state);
    while fresh(&state.3) > 0 {
        let value = operate(fresh(&state.0), fresh(&state.1), fresh(&state.2))?;
        // SAFETY: a reference is valid to write through.
        unsafe { (&raw mut state.2).write_volatile(value) };
        state.3 -= 1;
        // Any memory may have changed, the segment table included.
        black_box(());
    }
    Ok(state.2)
}

/// A read that the compiler has to make even if the value is not used.
#[inline(always)]
fn fresh<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid to read through.
    unsafe { std::ptr::read_volatile(value) }
}
