//! Ending the process, with its output flushed.

use std::io::Write;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::base::worker::run_within;

/// The fix for a rank that was cut short.
pub const HOW_TO_WAIT_LONGER: &str =
    "to wait longer, give the seconds to `farside run --grace`, FARSIDE_GRACE or, for a C client, GASNET_EXITTIMEOUT";

/// The exit status of a job that `FARSIDE_STALL_ABORT` ends, as of a command that `timeout` ends.
pub(crate) const STALLED: i32 = 124;

/// How long a rank that is being ended waits for its output to be taken.
const HASTE: Duration = Duration::from_millis(300);

/// Flushes Rust's and C's output. Another thread may hold their locks for ever, so it gives up after `patience`, and
/// says whether it finished.
pub(crate) fn flush_output(patience: Option<Duration>) -> bool {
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
    })
    .is_some()
}

/// Whether a write to standard output would go ahead, and not wait for its reader.
pub(crate) fn can_write_output() -> bool {
    let mut polled = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::OUT)];
    rustix::event::poll(&mut polled, Some(&Timespec::default())) != Ok(0)
}

/// Ends the process without running exit handlers, which could wait for ranks that are gone.
pub(crate) fn end_process(code: i32) -> ! {
    flush_output(None);
    super::dropped::await_dropped_rank();
    super::say_goodbye();
    // SAFETY: `_exit` has no requirements.
    unsafe { libc::_exit(exit_status(code).into()) }
}

/// Ends the process at once, as a hang-up would, since nobody is left to read its output or to stop it.
pub(super) fn end_without_launcher() -> ! {
    // SAFETY: `_exit` has no requirements.
    unsafe { libc::_exit(128 + libc::SIGHUP) }
}

/// An exit status has 8 bits, and a code such as 256 must not pass for success.
pub fn exit_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}
