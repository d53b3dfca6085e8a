//! What C programs tell the race checker, through `libfarside_check` or themselves.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use farside::raw::{RaceChecker, with_caller};
use parking_lot::RwLock;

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

/// Instrumented code runs on every thread, also one that has nothing to do with farside. Each hook holds this for reading,
/// and whoever frees the job holds it for writing.
pub static HOOKS: RwLock<()> = RwLock::new(());
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Runs a hook, unless it has interrupted another. An error is the job's failure, which the program's next call reports.
#[inline(always)]
fn hook(tell: impl FnOnce(RaceChecker<'static>) -> farside::Result<()>) {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    static NOTICES_FORKS: Once = Once::new();
    extern "C" fn in_child() {
        IS_FORKED.store(true, Relaxed);
    }
    if IS_FORKED.load(Relaxed) || IS_INSIDE.replace(true) {
        return;
    }
    if let Some((_running, checker)) = HOOKS.try_read().and_then(|running| Some((running, checker()?))) {
        // SAFETY: the handler only uses an atomic, and `errno` is this thread's. The program may be about to read that.
        unsafe {
            let errno = *libc::__errno_location();
            NOTICES_FORKS.call_once(|| _ = libc::pthread_atfork(None, None, Some(in_child)));
            let _ = tell(checker);
            *libc::__errno_location() = errno;
        }
    }
    IS_INSIDE.set(false);
}

#[unsafe(no_mangle)]
extern "C" fn farside_check_access(first: *const u8, length: usize, is_store: i32, return_address: usize) {
    hook(|checker| with_caller(c"", return_address, || checker.access(bytes(first, length), is_store != 0)));
}

#[unsafe(no_mangle)]
extern "C" fn farside_check_release(name: usize) {
    hook(|checker| checker.release(name as u64));
}

#[unsafe(no_mangle)]
extern "C" fn farside_check_acquire(name: usize) {
    hook(|checker| checker.acquire(name as u64));
}

#[unsafe(no_mangle)]
extern "C" fn farside_check_switch_strand(strand: u32) -> u32 {
    RaceChecker::switch_strand(strand)
}

#[unsafe(no_mangle)]
extern "C" fn farside_allow_races(first: *const u8, length: usize) {
    checker().inspect(|checker| checker.allow(bytes(first, length)));
}
