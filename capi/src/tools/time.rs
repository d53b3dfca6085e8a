//! Clocks and sleep.

use std::ffi::c_int;
use std::time::{SystemTime, UNIX_EPOCH};

const SECOND: u64 = 1_000_000_000;
const READINGS: u32 = 1000;

#[unsafe(no_mangle)]
extern "C" fn gasnett_ticks_now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The smallest step between two readings.
#[unsafe(no_mangle)]
extern "C" fn gasnett_tick_granularityus() -> f64 {
    let step = |_| {
        let start = gasnett_ticks_now();
        std::iter::repeat_with(|| gasnett_ticks_now() - start).find(|&step| step > 0)
    };
    (0..10).filter_map(step).min().unwrap_or(1) as f64 / 1e3
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_tick_overheadus() -> f64 {
    let start = gasnett_ticks_now();
    let end = (0..READINGS).fold(start, |_, _| gasnett_ticks_now());
    (end - start) as f64 / f64::from(READINGS) / 1e3
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_gettimeofday_us() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_nsleep(nanoseconds: u64) -> c_int {
    let time = libc::timespec { tv_sec: (nanoseconds / SECOND) as _, tv_nsec: (nanoseconds % SECOND) as _ };
    // SAFETY: `time` is readable, and the remainder may be null.
    if nanoseconds == 0 { 0 } else { unsafe { libc::nanosleep(&time, std::ptr::null_mut()) } }
}
