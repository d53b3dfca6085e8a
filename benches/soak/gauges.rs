//! What a rank holds (heap, resident memory, descriptors and threads), and whether that stays flat.

use std::fmt::Write;
use std::time::Duration;
use std::{fs, thread};

use crate::allocator;
use crate::process::field;

/// Readings are spread evenly over the run. The second fifth of them is compared with the last.
const READINGS: usize = 25;
const FIFTH: usize = READINGS / 5;
/// Long enough for udp to free its spare buffers, which would hide a small leak.
const REST: Duration = Duration::from_millis(300);

struct Gauge {
    name: &'static str,
    read: fn() -> u64,
    /// The growth that still counts as flat. Queues and the allocator keep their high-water marks, which a rare burst
    /// can raise late.
    slack: u64,
}

const GAUGES: [Gauge; 4] = [
    Gauge { name: "heap KiB", read: || allocator::held() as u64 >> 10, slack: 64 },
    Gauge { name: "resident KiB", read: resident, slack: 4096 },
    Gauge { name: "descriptors", read: || fs::read_dir("/proc/self/fd").expect("/proc").count() as u64, slack: 0 },
    Gauge { name: "threads", read: || field("status", "Threads:"), slack: 0 },
];

type Reading = [u64; GAUGES.len()];

pub struct History(Vec<Reading>);

impl History {
    pub fn new() -> History {
        History(Vec::with_capacity(READINGS))
    }

    /// Whether a reading is due, when this fraction of the run has passed.
    pub fn is_due(&self, fraction: f64) -> bool {
        fraction * READINGS as f64 >= (self.0.len() + 1) as f64
    }

    /// Reads the gauges after a rest, which all ranks must take together.
    pub fn record(&mut self) {
        thread::sleep(REST);
        self.0.push(GAUGES.map(|gauge| (gauge.read)()));
    }

    pub fn is_complete(&self) -> bool {
        self.0.len() == READINGS
    }

    /// The lowest readings after the warm-up, and at the end. A leak raises those, and a passing burst does not.
    pub fn ends(&self) -> [Reading; 2] {
        [&self.0[FIFTH..2 * FIFTH], &self.0[READINGS - FIFTH..]].map(|readings| {
            std::array::from_fn(|gauge| readings.iter().map(|reading| reading[gauge]).min().expect("it is complete"))
        })
    }
}

/// A table of every rank's [`History::ends`], and whether all are flat.
pub fn judge(ranks: &[[Reading; 2]]) -> (String, bool) {
    let (mut table, mut is_flat) = (String::new(), true);
    for (index, gauge) in GAUGES.iter().enumerate() {
        let ends = ranks.iter().map(|[early, late]| (early[index], late[index]));
        let cells: String = ends.clone().map(|(early, late)| format!("{early:>8} -> {late:<7}")).collect();
        let grew = ends.clone().any(|(early, late)| late > early + gauge.slack);
        let _ = writeln!(table, "  {:<13}{cells}  {}", gauge.name, if grew { "GREW" } else { "flat" });
        is_flat &= !grew;
    }
    (table, is_flat)
}

/// Without the free pages that glibc keeps in each thread's arena.
fn resident() -> u64 {
    // SAFETY: it has no requirements.
    unsafe { libc::malloc_trim(0) };
    field("status", "VmRSS:")
}
