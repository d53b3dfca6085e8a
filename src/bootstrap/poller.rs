//! Sleeping on many sockets at once, and learning which of them have changed.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};

use crate::base::descriptors::Guarded;
use crate::base::error::{Error, Result};
use crate::base::wait::await_readable;

const INPUT: EventFlags = EventFlags::IN.union(EventFlags::ET);

/// Becomes readable when a socket added to it gets input. Whoever clears it must then read those until they would block.
#[derive(Clone)]
pub(crate) struct Poller(Arc<Guarded<OwnedFd>>);

/// The sockets that are worth reading.
pub(crate) enum Ready {
    All,
    Only(Vec<RawFd>),
}

impl Poller {
    pub fn new() -> Result<Poller> {
        let epoll =
            epoll::create(epoll::CreateFlags::CLOEXEC).map_err(|cause| Error::system("create an epoll", cause))?;
        Ok(Poller(Arc::new(Guarded::new(epoll))))
    }

    pub fn add(&self, socket: impl AsFd) -> io::Result<()> {
        let socket = socket.as_fd();
        Ok(epoll::add(&*self.0, socket, EventData::new_u64(socket.as_raw_fd() as u64), INPUT)?)
    }

    /// Sets whether it also wakes when `socket` can be written.
    pub(super) fn watch_for_room(&self, socket: BorrowedFd<'_>, is_watched: bool) {
        let flags = if is_watched { INPUT | EventFlags::OUT } else { INPUT };
        let _ = epoll::modify(&*self.0, socket, EventData::new_u64(socket.as_raw_fd() as u64), flags);
    }

    /// Only to sleep on.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.unchecked()
    }

    pub fn sleep(&self, timeout: Option<Duration>) {
        await_readable(&[self.descriptor()], timeout);
    }

    /// Returns the sockets that have changed since the last call.
    pub fn clear(&self) -> Ready {
        const BATCH: usize = 64;
        let (mut events, mut changed) = ([libc::epoll_event { events: 0, u64: 0 }; BATCH], Vec::new());
        loop {
            // SAFETY: it writes at most `BATCH` events. rustix's call leaves an unused argument unset, which valgrind
            // would report to every program that it runs.
            let count = unsafe { libc::epoll_wait(self.0.as_fd().as_raw_fd(), events.as_mut_ptr(), BATCH as i32, 0) };
            let Ok(count) = usize::try_from(count) else { return Ready::All };
            changed.extend(events[..count].iter().map(|event| event.u64 as RawFd));
            if count < BATCH {
                return Ready::Only(changed);
            }
        }
    }
}

impl Ready {
    pub const NONE: Ready = Ready::Only(Vec::new());

    pub(super) fn includes(&self, socket: BorrowedFd<'_>) -> bool {
        match self {
            Ready::All => true,
            Ready::Only(numbers) => numbers.contains(&socket.as_raw_fd()),
        }
    }

    /// Whether it includes any socket but these.
    pub(super) fn includes_others<'a>(&self, sockets: impl Iterator<Item = BorrowedFd<'a>> + Clone) -> bool {
        match self {
            Ready::All => true,
            Ready::Only(numbers) => numbers.iter().any(|&number| sockets.clone().all(|it| it.as_raw_fd() != number)),
        }
    }
}
