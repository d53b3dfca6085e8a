//! What the other tools are made of. None of it can fail, so the report of a failure uses it too.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int};
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

/// # Safety
/// `pointer` is null, which reads as empty, or a C string that outlives the result.
pub(super) unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller's promise.
    if pointer.is_null() { "".into() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy() }
}

/// Writes without any lock, since the caller may be a signal handler. Returns whether all of it went.
pub(super) fn write_to(fd: c_int, text: &str) -> bool {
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
pub(super) fn rank() -> Option<usize> {
    crate::base::process::rank().or_else(|| std::env::var("FARSIDE_RANK").ok()?.parse().ok())
}

pub fn parse_yes_no(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "y" | "yes" | "on" | "true" => Some(true),
        "n" | "no" | "off" | "false" => Some(false),
        number => number.parse::<u64>().ok().map(|number| number > 0),
    }
}

/// A variable that is set and not blank.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

/// Whether a variable is set to anything but no.
pub fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| parse_yes_no(&value) != Some(false))
}

pub(super) fn host_name() -> &'static CStr {
    static NAME: OnceLock<CString> = OnceLock::new();
    NAME.get_or_init(|| {
        let mut name = [0u8; 256];
        // SAFETY: the length leaves the buffer's last zero alone.
        unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
        CStr::from_bytes_until_nul(&name).unwrap_or_default().into()
    })
}

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn gasnett_flush_streams() {
    // SAFETY: these are the C library's own streams. Flushing all would wait for a thread that is reading one.
    unsafe { _ = (libc::fflush(stdout), libc::fflush(stderr)) }
}

/// The numbers stay taken, so that no later file gets what is meant for a stream.
#[unsafe(no_mangle)]
extern "C" fn gasnett_close_streams() {
    gasnett_flush_streams();
    if let Ok(nothing) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        // SAFETY: the call touches no memory.
        (0..3).for_each(|stream| _ = unsafe { libc::dup2(nothing.as_raw_fd(), stream) });
    }
}
