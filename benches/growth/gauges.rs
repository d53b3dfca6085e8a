//! The clocks and memory figures that a rank reads of itself, in nanoseconds and bytes.

use farside::{Job, Result};
use rustix::time::{ClockId, clock_gettime};

use crate::common::process::field;

/// The variable that holds [`now`] from just before the launcher started.
pub const LAUNCHED_AT: &str = "GROWTH_LAUNCHED_AT";

/// The same in every process of the host.
pub fn now() -> f64 {
    read(ClockId::Monotonic)
}

pub fn since_launch() -> f64 {
    now() - std::env::var(LAUNCHED_AT).ok().and_then(|time| time.parse::<f64>().ok()).expect(LAUNCHED_AT)
}

/// Of all this process's threads.
pub fn cpu_time() -> f64 {
    read(ClockId::ProcessCPUTime)
}

fn read(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// Private memory, page tables and this process's share of shared memory. Files are left out: sharing the program's
/// code among more ranks would hide growth.
pub fn memory() -> f64 {
    bytes("smaps_rollup", "Pss_Anon:") + bytes("smaps_rollup", "Pss_Shmem:") + bytes("status", "VmPTE:")
}

pub fn resident() -> f64 {
    bytes("status", "VmRSS:")
}

pub fn peak_resident() -> f64 {
    bytes("status", "VmHWM:")
}

fn bytes(file: &str, name: &str) -> f64 {
    1024.0 * field(file, name) as f64
}

/// Collective: prints `combine` of all ranks' values, as a figure for a trial to read.
pub fn report(job: &Job, figure: &str, value: f64, combine: impl farside::ops::Operator<f64>) -> Result<()> {
    let value = job.world().all_reduce_one(value, combine)?;
    if job.rank() == 0 {
        println!("{figure} {value}");
    }
    Ok(())
}
