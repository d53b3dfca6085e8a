//! Processes as they appear across PID namespaces.
//!
//! `/proc` numbers processes as the namespace that mounted it does. After `unshare --pid`, or in a container that keeps
//! the host's `/proc`, those are not the numbers that system calls take.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use rustix::process::Uid;

/// This process's number in `/proc`, or else its own.
pub fn listed_id() -> u32 {
    let listed = || fs::read_link("/proc/self").ok()?.to_str()?.parse().ok();
    listed().unwrap_or_else(std::process::id)
}

/// Its parent's number in `/proc`.
pub(crate) fn listed_parent_id() -> Option<u32> {
    field(&own_status()?, "PPid:")?.parse().ok()
}

/// Whether `/proc` is there, and lists processes by the numbers that this process would signal.
pub fn proc_has_own_ids() -> bool {
    own_status().is_some_and(|status| field(&status, "NSpid:").is_none_or(|ids| ids.split_whitespace().count() == 1))
}

/// The number that a process or thread has for itself, from its `status` file.
pub(crate) fn inner_id(status: &str) -> Option<u32> {
    field(status, "NSpid:").or(field(status, "Pid:"))?.split_whitespace().last()?.parse().ok()
}

fn own_status() -> Option<String> {
    fs::read("/proc/self/status").ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// The user at the other end of a Unix socket. rustix cannot tell: its type has no room for the process id 0, which a
/// process in another PID namespace has.
pub fn peer_user(socket: impl AsFd) -> Option<Uid> {
    let (mut peer, mut length) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let number = socket.as_fd().as_raw_fd();
    // SAFETY: the pointer and the length are those of `peer`.
    let status =
        unsafe { libc::getsockopt(number, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length) };
    (status == 0 && peer.uid != libc::uid_t::MAX).then(|| Uid::from_raw(peer.uid))
}
