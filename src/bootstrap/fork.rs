//! Keeps a forked child from holding a rank's links open, which would hide that rank's death from its peers.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Once;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

const FREE: i32 = -1;

/// A job has at most 17 lasting links. Should this fill up, a link is only left as it is in a child.
static SOCKETS: [AtomicI32; 256] = [const { AtomicI32::new(FREE) }; 256];

/// While it lives, forked children get an idle eventfd in place of a socket. Drop it before the socket closes.
pub(super) struct ParentOnly(&'static AtomicI32);

impl ParentOnly {
    pub fn new(socket: BorrowedFd<'_>) -> Option<ParentOnly> {
        static INSTALL: Once = Once::new();
        // SAFETY: the handler makes only calls that are safe after a fork.
        INSTALL.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(replace_sockets)) });
        SOCKETS
            .iter()
            .find(|slot| slot.compare_exchange(FREE, socket.as_raw_fd(), SeqCst, SeqCst).is_ok())
            .map(ParentOnly)
    }
}

impl Drop for ParentOnly {
    fn drop(&mut self) {
        self.0.store(FREE, SeqCst);
    }
}

extern "C" fn replace_sockets() {
    for socket in SOCKETS.iter().map(|slot| slot.swap(FREE, SeqCst)).filter(|&socket| socket != FREE) {
        // SAFETY: the number ends up open, so its owner in the child never closes somebody else's. No other thread
        // can take it meanwhile.
        unsafe {
            libc::close(socket);
            // With no other descriptor free, this gets the one that was just closed.
            let blank = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
            if blank != socket {
                libc::dup3(blank, socket, libc::O_CLOEXEC);
                libc::close(blank);
            }
        }
    }
}
