//! Sums the local part of a global array, and a `Vec` of the same words.

use std::hint::black_box;
use std::time::Instant;

use farside::{Layout, Result};

use crate::common::{FARSIDE, Place, Probe, Samples, number, output};

const WORDS: usize = (64 << 20) / 8;
const SCANS: usize = 9;

/// Nanoseconds for one scan. `part` is "scan-array" or "scan-vec".
pub fn probe(place: &Place, label: &str, part: &'static str) -> Probe {
    let place = Place::clone(place);
    Probe::new(label, move || {
        let mut command = place.command(FARSIDE)?;
        command.args(["run", "-n", "1", "--cpus-per-rank", "1"]).arg(std::env::current_exe()?);
        number(&output(command.args([crate::AS_RANK, part]))?)
    })
}

pub fn array() -> Result<()> {
    let job = farside::init()?;
    let array = job.alloc_array::<u64>(WORDS, Layout::Block)?;
    array.put(0, &words())?;
    print_median(|| black_box(&array).local().iter().sum());
    job.finalize()
}

pub fn vec() -> Result<()> {
    let words = words();
    print_median(|| black_box(&words).iter().sum());
    Ok(())
}

fn words() -> Vec<u64> {
    (0..WORDS as u64).collect()
}

fn print_median(sum: impl Fn() -> u64) {
    let time = |_| {
        let start = Instant::now();
        assert_eq!(sum(), (WORDS * (WORDS - 1) / 2) as u64);
        start.elapsed().as_nanos() as f64
    };
    println!("{}", Samples((0..SCANS).map(time).collect()).median());
}
