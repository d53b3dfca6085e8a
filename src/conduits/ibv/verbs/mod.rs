//! libibverbs, loaded at run time, behind owning types. A child keeps its parents alive, so teardown is in order.

pub(super) mod abi;
#[cfg(test)]
mod abi_tests;
mod device;
mod library;
mod memory;
mod pair;
mod queues;

use std::{fmt, io};

pub(super) use device::Device;
pub(super) use library::{DeviceList, Library, Listed};
pub(super) use memory::{Pages, ProtectionDomain, Region};
pub(super) use pair::{QueuePair, QueueSizes, Transport};
pub(super) use queues::{CompletionChannel, CompletionQueue, SharedQueue, XrcDomain};

/// A verbs call that failed.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallError {
    pub call: &'static str,
    pub errno: i32,
}

pub(super) type CallResult<T> = Result<T, CallError>;

impl CallError {
    #[cold]
    fn last(call: &'static str) -> CallError {
        CallError { call, errno: io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO) }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.call, io::Error::from_raw_os_error(self.errno))
    }
}

/// Reads a status: 0, an error number of either sign, or -1 with the number in `errno`.
#[inline]
fn status(call: &'static str, status: i32) -> CallResult<()> {
    match status {
        0 => Ok(()),
        -1 => Err(CallError::last(call)),
        _ => Err(CallError { call, errno: status.saturating_abs() }),
    }
}

fn created<T>(call: &'static str, object: *mut T) -> CallResult<Handle<T>> {
    if object.is_null() { Err(CallError::last(call)) } else { Ok(Handle(object)) }
}

/// A verbs object, which is never null.
struct Handle<T>(*mut T);

// SAFETY: libibverbs lets any thread use any object at any time.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// The text in a fixed C array, which need not end in a null.
pub(super) fn text(characters: &[std::ffi::c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(characters);
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Makes reading an event descriptor fail, and not wait, when it has no event.
fn never_block(descriptor: std::os::fd::BorrowedFd<'_>) -> CallResult<()> {
    rustix::fs::fcntl_setfl(descriptor, rustix::fs::OFlags::NONBLOCK)
        .map_err(|errno| CallError { call: "fcntl", errno: errno.raw_os_error() })
}
