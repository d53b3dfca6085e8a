//! What C programs tell the race checker, through `libfarside_check` or themselves.

use farside::raw::{RaceChecker, with_caller};

use super::error::Result;
use super::process::any_job;

#[inline(always)]
pub fn checker() -> Option<RaceChecker<'static>> {
    RaceChecker::of(any_job()?.raw())
}

pub fn bytes(first: *const u8, length: usize) -> *const [u8] {
    std::ptr::slice_from_raw_parts(first, length)
}

/// Follows a call of the library's that has read `source` and written `dest`, each given with its length.
#[inline(always)]
pub fn note_buffers(source: (*const u8, usize), dest: (*const u8, usize)) -> Result<()> {
    let Some(checker) = checker() else { return Ok(()) };
    checker.access(bytes(source.0, source.1), false)?;
    Ok(checker.access(bytes(dest.0, dest.1), true)?)
}

// In these an error is the job's failure, which the program's next call reports.

#[unsafe(no_mangle)]
extern "C" fn farside_check_access(first: *const u8, length: usize, is_store: i32, return_address: usize) {
    if let Some(checker) = checker() {
        let _ = with_caller(c"", return_address, || checker.access(bytes(first, length), is_store != 0));
    }
}

#[unsafe(no_mangle)]
extern "C" fn farside_check_release(name: usize) {
    checker().inspect(|checker| checker.release(name as u64));
}

#[unsafe(no_mangle)]
extern "C" fn farside_check_acquire(name: usize) {
    let _ = checker().map(|checker| checker.acquire(name as u64));
}

#[unsafe(no_mangle)]
extern "C" fn farside_check_switch_strand(strand: u32) -> u32 {
    RaceChecker::switch_strand(strand)
}

#[unsafe(no_mangle)]
extern "C" fn farside_allow_races(first: *const u8, length: usize) {
    checker().inspect(|checker| checker.allow(bytes(first, length)));
}
