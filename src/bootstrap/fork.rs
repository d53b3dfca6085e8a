//! Keeps a forked child from holding a rank's links open, which would hide that rank's death from its peers.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::base::descriptors::FileId;

const FREE: i32 = -1;

/// A leader has about a hundred links at most, and any other rank 17. Should this fill up, a link is only left as it is in a child.
static SOCKETS: [Slot; 256] = [const { Slot { number: AtomicI32::new(FREE), inode: AtomicU64::new(0) } }; 256];

struct Slot {
    number: AtomicI32,
    /// The program may have closed the socket, and opened a file of its own with that number.
    inode: AtomicU64,
}

/// While it lives, forked children get an idle eventfd in place of a socket. Drop it before the socket closes.
pub(super) struct ParentOnly(&'static Slot);

impl ParentOnly {
    pub fn new(socket: BorrowedFd<'_>) -> Option<ParentOnly> {
        static INSTALL: Once = Once::new();
        // SAFETY: the handler makes only calls that are safe after a fork.
        INSTALL.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(replace_sockets)) });
        let (number, file) = (socket.as_raw_fd(), FileId::of(socket.as_raw_fd())?);
        let slot = SOCKETS.iter().find(|slot| slot.number.compare_exchange(FREE, number, SeqCst, SeqCst).is_ok())?;
        slot.inode.store(file.inode, SeqCst);
        Some(ParentOnly(slot))
    }
}

impl Drop for ParentOnly {
    fn drop(&mut self) {
        self.0.number.store(FREE, SeqCst);
    }
}

extern "C" fn replace_sockets() {
    for slot in &SOCKETS {
        let socket = slot.number.swap(FREE, SeqCst);
        if socket == FREE || FileId::of(socket).is_none_or(|file| file.inode != slot.inode.load(SeqCst)) {
            continue;
        }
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
