//! The functions of `gasnet_tools.h`, which has their contracts. None needs a job.

mod environment;
mod failure;
mod format;
mod host;
mod numbers;
mod time;

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};

pub use self::environment::{is_on, parse_yes_no, variable};
pub use self::host::physical_memory;
pub use self::numbers::{parse_int, parse_real};

/// # Safety
/// `pointer` is null, which reads as empty, or a C string that outlives the result.
unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller's promise.
    if pointer.is_null() { "".into() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy() }
}

/// Writes without any lock, since the caller may be a signal handler. Returns whether all of it went.
fn write_to(fd: c_int, text: &str) -> bool {
    let mut bytes = text.as_bytes();
    while !bytes.is_empty() {
        // SAFETY: the pointer and the length are those of one slice.
        match unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) } {
            written @ 1.. => bytes = &bytes[written as usize..],
            -1 if std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted => {}
            _ => return false,
        }
    }
    true
}

pub fn say(message: impl std::fmt::Display) {
    write_to(libc::STDERR_FILENO, &format!("farside: {message}\n"));
}

/// This process's rank, if it is known yet.
fn rank() -> Option<usize> {
    crate::client::rank().or_else(|| std::env::var("FARSIDE_RANK").ok()?.parse().ok())
}
