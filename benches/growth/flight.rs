//! Many 8-byte operations from rank 0 to rank 1, all started before any is awaited: their time and peak memory.

use std::hint::black_box;
use std::mem::MaybeUninit;

use farside::ops::Max;
use farside::{AtomicOp, Event, Fetch, GlobalSlice, Job, Result};

use crate::gauges::{now, peak_resident, report, resident};

/// Those with `-events` keep a handle for each operation, and the others wait for all at once.
pub const KINDS: [&str; 6] = ["puts", "put-events", "gets", "get-events", "atomics", "fetch-events"];

/// The operations of a run, in bursts of the size under test.
const TOTAL: usize = 3_000_000;
/// They go round this many words, so that both sizes find the same in the cache.
const WORDS: usize = 4096;

/// The growth in the library's memory for ten times the operations. Queues are bounded, but each fetch that goes
/// through the network needs a place for its result.
pub fn memory_needed(conduit: &str, kind: &str) -> f64 {
    if (conduit, kind) == ("udp", "fetch-events") { 10.0 } else { 1.0 }
}

/// What the caller keeps for a burst, which does not count as the library's memory.
struct Holdings<'job> {
    values: Vec<u64>,
    events: Vec<Event>,
    fetches: Vec<Fetch<'job, u64>>,
}

pub fn play(kind: &str, count: usize) -> Result<()> {
    let job = farside::init()?;
    let (time, peak) = measure(&job, kind, count)?;
    report(&job, "time-per-operation", time, Max)?;
    report(&job, "peak-memory", peak, Max)?;
    job.finalize()
}

fn measure(job: &Job, kind: &str, count: usize) -> Result<(f64, f64)> {
    let (table, is_get) = (job.alloc::<u64>(WORDS)?, kind.starts_with("get"));
    if job.rank() == 1 && is_get {
        job.put(table.on(1), &[1; WORDS])?;
    }
    let (before, room) = (resident(), if job.rank() == 0 { count } else { 0 });
    let mut holdings = Holdings { values: touched(room), events: touched(room), fetches: touched(room) };
    let held = resident() - before;
    job.barrier()?;

    let start = now();
    if job.rank() == 0 {
        (0..TOTAL / count).try_for_each(|_| burst(job, kind, count, [table.on(0), table.on(1)], &mut holdings))?;
    }
    let time = if job.rank() == 0 { (now() - start) / TOTAL as f64 } else { 0.0 };
    job.barrier()?;
    let peak = peak_resident() - held;

    let mut words = vec![0; WORDS];
    job.get(table.on(if kind == "get-events" { 0 } else { 1 }), &mut words)?;
    let expected = if is_get || kind.starts_with("put") { WORDS } else { TOTAL };
    assert_eq!(words.iter().sum::<u64>(), expected as u64, "the table after {kind}");
    Ok((time, peak))
}

fn burst<'job>(
    job: &'job Job,
    kind: &str,
    count: usize,
    [here, there]: [GlobalSlice<u64>; 2],
    Holdings { values, events, fetches }: &mut Holdings<'job>,
) -> Result<()> {
    // An odd step keeps neighbours in time from being neighbours in memory.
    let (mut indices, atomics) = ((0..count).map(|index| index * 67 % WORDS), job.atomics::<u64>());
    events.clear();
    match kind {
        "puts" => indices.try_for_each(|at| job.start_put(there.at(at), &[1]).map(drop))?,
        "put-events" => indices.try_for_each(|at| job.start_put(there.at(at), &[1]).map(|event| events.push(event)))?,
        "gets" => {
            values.clear();
            values.resize(count, 0);
            job.scope(|scope| indices.zip(values.chunks_mut(1)).try_for_each(|(at, to)| scope.get(there.at(at), to)))?;
            assert_eq!(values.iter().sum::<u64>(), count as u64);
        }
        "get-events" => {
            indices.try_for_each(|at| job.start_copy(here.at(at), there.at(at)).map(|event| events.push(event)))?;
        }
        "atomics" => indices.try_for_each(|at| atomics.start_update(AtomicOp::Add, there.at(at), 1).map(drop))?,
        "fetch-events" => {
            for at in indices {
                fetches.push(atomics.start_fetch(AtomicOp::Add, there.at(at), 1)?);
            }
            fetches.drain(..).try_for_each(|fetch| fetch.wait().map(drop))?;
        }
        _ => panic!("there is no kind called {kind}"),
    }
    if kind.ends_with("-events") { job.wait_all(events) } else { job.flush() }
}

/// An empty vector whose room is already resident.
fn touched<T>(room: usize) -> Vec<T> {
    let mut vector = black_box(Vec::with_capacity(room));
    vector.spare_capacity_mut().fill_with(MaybeUninit::zeroed);
    black_box(vector)
}
