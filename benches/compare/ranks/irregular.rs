//! Batches on an array, calls, work in place, and two whole irregular programs.

#[path = "../../../examples/uts/search.rs"]
mod search;

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Instant;

use farside::ops::Sum;
use farside::{AtomicOp, GlobalMap, Job, Layout, OwnedArray, Result};

use super::timing::{mean_nanoseconds, median_seconds};

/// Each rank's, as in bale and Lamellar.
pub const ENTRIES: usize = 1_000_000;
pub const OPERATIONS: usize = 10_000_000;

/// The seconds that all ranks take for `work`.
fn seconds_together(job: &Job, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    job.barrier()?;
    let start = Instant::now();
    work().and_then(|()| job.quiesce()).map(|()| start.elapsed().as_secs_f64())
}

fn random_indices(job: &Job) -> impl Iterator<Item = usize> + use<> {
    let (mut random, length) = (fastrand::Rng::with_seed(job.rank() as u64), ENTRIES * job.size());
    (0..OPERATIONS).map(move |_| random.usize(..length))
}

pub fn histogram(job: &Job) -> Result<f64> {
    let table = job.alloc_array::<u64>(ENTRIES * job.size(), Layout::Cyclic)?;
    table.local().update(|_, count| *count = 0);
    let updates: Vec<(usize, u64)> = random_indices(job).map(|index| (index, 1)).collect();
    let seconds = seconds_together(job, || table.update(job.atomics(), AtomicOp::Add, &updates))?;
    assert_eq!(job.world().all_reduce_one(table.local().iter().sum::<u64>(), Sum)? as usize, OPERATIONS * job.size());
    Ok(OPERATIONS as f64 / seconds)
}

pub fn index_gather(job: &Job) -> Result<f64> {
    let table = job.alloc_array::<usize>(ENTRIES * job.size(), Layout::Cyclic)?;
    table.local().update(|index, value| *value = index);
    let (indices, mut values) = (Vec::from_iter(random_indices(job)), vec![usize::MAX; OPERATIONS]);
    let seconds = seconds_together(job, || table.gather(&indices, &mut values))?;
    assert!(values == indices);
    Ok(OPERATIONS as f64 / seconds)
}

/// Rank 0 makes `steps` calls, which the other answers from the barrier.
fn call_time(job: &Job, mut call: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    mean_nanoseconds(job, |steps| if job.rank() == 0 { call(steps) } else { Ok(()) }.and_then(|()| job.barrier()))
}

pub fn plain_call(job: &Job) -> Result<f64> {
    let flip = job.register_function(|_, number: u64| Ok(!number))?;
    call_time(job, |steps| (0..steps).try_for_each(|step| flip.call(1, !step).map(|back| assert_eq!(back, step))))
}

/// The argument has all its 64 bits, as the plain call's has.
pub fn serde_call(job: &Job) -> Result<f64> {
    let flip = job.function(|_, number: u64| Ok(!number))?;
    call_time(job, |steps| (0..steps).try_for_each(|step| flip.call(1, &!step).map(|back| assert_eq!(back, step))))
}

pub fn awaited_call(job: &Job) -> Result<f64> {
    let flip = job.function(|_, number: u64| Ok(!number))?;
    let runtime = tokio::runtime::Builder::new_current_thread().build().map_err(farside::Error::other)?;
    call_time(job, |steps| {
        runtime.block_on(async {
            for step in 0..steps {
                assert_eq!(flip.start_call(1, &!step)?.await?, step);
            }
            Ok(())
        })
    })
}

#[inline(never)]
fn axpy(x: &[f64], y: &mut [f64]) {
    let factor = black_box(0.5);
    y.iter_mut().zip(x).for_each(|(y, x)| *y += factor * x);
}

pub fn axpy_in_place(job: &Job) -> Result<f64> {
    let new = || OwnedArray::<f64>::new(job, ENTRIES * job.size(), Layout::Block);
    let (mut x, mut y) = (new()?, new()?);
    x.local_mut()?.fill(1.0);
    median_seconds(|| {
        axpy(x.local()?, y.local_mut()?);
        Ok(())
    })
    .map(|(seconds, _)| 1e9 * seconds)
}

pub fn axpy_on_vec() -> Result<f64> {
    let (x, mut y) = (vec![1.0; ENTRIES], vec![0.0; ENTRIES]);
    median_seconds(|| {
        axpy(&x, &mut y);
        Ok(())
    })
    .map(|(seconds, _)| 1e9 * seconds)
}

/// Ten million words in lines of 100. Their frequencies follow Zipf's law over 100,000 different ones.
fn lines() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = move || format!("w{:x} ", 100_000_f64.powf(random.f64()) as u32);
    (0..OPERATIONS / 100).map(|_| (0..100).map(|_| word()).collect()).collect()
}

fn count(lines: &[String]) -> HashMap<&str, u64> {
    let mut counts = HashMap::new();
    lines.iter().flat_map(|line| line.split_whitespace()).for_each(|word| *counts.entry(word).or_default() += 1);
    counts
}

/// As `examples/wordcount.rs` does it.
pub fn word_count(job: &Job) -> Result<f64> {
    let (lines, totals) = (lines(), GlobalMap::new(job, |total: &mut u64, more| *total += more)?);
    let mine = lines.chunks(lines.len().div_ceil(job.size())).nth(job.rank()).unwrap_or_default();
    let send = || count(mine).into_iter().try_for_each(|(word, count)| totals.update(word.to_owned(), count));
    let seconds = seconds_together(job, send)?;
    assert_eq!(
        job.world().all_reduce_one(totals.with_local(|mine| mine.values().sum::<u64>()), Sum)? as usize,
        OPERATIONS
    );
    Ok(OPERATIONS as f64 / seconds)
}

pub fn word_count_alone(job: &Job) -> Result<f64> {
    let lines = if job.rank() == 0 { lines() } else { Vec::new() };
    seconds_together(job, || {
        black_box(count(&lines));
        Ok(())
    })
    .map(|seconds| OPERATIONS as f64 / seconds)
}

const ROOTS: u32 = 10_000;

pub fn tree_search(job: &Job) -> Result<f64> {
    let (roots, mut visited) = (search::roots(ROOTS), 0);
    let seconds = seconds_together(job, || search::count_together(job, &roots).map(|own| visited = own))?;
    let nodes: u64 = roots.into_iter().map(search::count_alone).sum();
    assert_eq!(job.world().all_reduce_one(visited, Sum)?, nodes);
    Ok(nodes as f64 / seconds)
}

pub fn tree_search_alone(job: &Job) -> Result<f64> {
    let (roots, mut nodes) = (search::roots(if job.rank() == 0 { ROOTS } else { 0 }), 0);
    let seconds = seconds_together(job, || {
        nodes = roots.iter().copied().map(search::count_alone).sum::<u64>();
        Ok(())
    })?;
    Ok(nodes as f64 / seconds)
}
