//! Processes as they appear across PID namespaces.
//!
//! `/proc` numbers processes as the namespace that mounted it does. After `unshare --pid`, or in a container that keeps
//! the host's `/proc`, those are not the numbers that system calls take.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::process::Uid;

/// This process's number in `/proc`, or else its own.
pub fn listed_id() -> u32 {
    let listed = || fs::read_link("/proc/self").ok()?.to_str()?.parse().ok();
    listed().unwrap_or_else(std::process::id)
}

/// Its parent's number in `/proc`.
pub(crate) fn listed_parent_id() -> Option<u32> {
    Status::own()?.field("PPid:")?.parse().ok()
}

/// Whether `/proc` is there, and lists processes by the numbers that this process would signal.
pub fn proc_has_own_ids() -> bool {
    Status::own().is_some_and(|status| status.field("NSpid:").is_none_or(|ids| ids.split_whitespace().count() == 1))
}

/// The `status` file of a process or a thread.
pub(crate) struct Status(String);

impl Status {
    /// Of a folder in `/proc`. The kernel may have cut the name in the middle of a character.
    pub fn read(folder: impl AsRef<Path>) -> Option<Status> {
        Some(Status(String::from_utf8_lossy(&fs::read(folder.as_ref().join("status")).ok()?).into_owned()))
    }

    pub fn own() -> Option<Status> {
        Status::read("/proc/self")
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
    }

    /// The number that the process or thread has for itself.
    pub fn inner_id(&self) -> Option<u32> {
        self.field("NSpid:").or(self.field("Pid:"))?.split_whitespace().last()?.parse().ok()
    }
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
