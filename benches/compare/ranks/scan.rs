//! Sums the local part of a global array, and a `Vec` of the same words.

use std::hint::black_box;
use std::time::Instant;

use farside::{Job, Layout, Result};

use crate::common::Samples;

const WORDS: usize = (64 << 20) / 8;
const SCANS: usize = 9;

pub fn array(job: &Job) -> Result<f64> {
    let array = job.alloc_array::<u64>(WORDS, Layout::Block)?;
    array.put(0, &words())?;
    Ok(nanoseconds(|| black_box(&array).local().iter().sum()))
}

pub fn vec() -> f64 {
    let words = words();
    nanoseconds(|| black_box(&words).iter().sum())
}

fn words() -> Vec<u64> {
    (0..WORDS as u64).collect()
}

fn nanoseconds(sum: impl Fn() -> u64) -> f64 {
    let time = |_| {
        let start = Instant::now();
        assert_eq!(sum(), (WORDS * (WORDS - 1) / 2) as u64);
        start.elapsed().as_nanos() as f64
    };
    Samples((0..SCANS).map(time).collect()).median()
}
