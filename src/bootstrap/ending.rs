//! Ending the process, with its output flushed.

use std::io::Write;
use std::time::Duration;

use crate::base::wait::run_within;

/// How long a rank that is being ended waits for its output to be taken.
const HASTE: Duration = Duration::from_millis(300);

/// Flushes Rust's and C's output. Another thread may hold their locks for ever, so it gives up after `patience`.
pub(crate) fn flush_output(patience: Option<Duration>) {
    run_within(patience.unwrap_or(HASTE), || {
        unsafe extern "C" {
            static stdout: *mut libc::FILE;
        }
        // Flushing all streams waits for any that another thread is reading, so the standard ones go first.
        // SAFETY: the C library keeps `stdout` valid, and a null stream asks for all streams.
        unsafe {
            libc::fflush(stdout);
            let _ = std::io::stdout().flush();
            libc::fflush(std::ptr::null_mut());
        }
    });
}

/// Ends the process without running exit handlers, which could wait for ranks that are gone.
pub(crate) fn end_process(code: i32) -> ! {
    flush_output(None);
    super::farewell();
    // SAFETY: `_exit` has no requirements.
    unsafe { libc::_exit(exit_status(code).into()) }
}

/// An exit status has 8 bits, and a code such as 256 must not pass for success.
pub(crate) fn exit_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}
