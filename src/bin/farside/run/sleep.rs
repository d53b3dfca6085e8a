//! Sleeping on descriptors until a deadline.

use std::io;
use std::os::fd::BorrowedFd;

use farside::tools::Moment;
use rustix::event::{PollFd, PollFlags, Timespec};

/// Sleeps until one of `sources` can be read or `deadline` passes, and says which can.
pub fn readable<const N: usize>(sources: [BorrowedFd<'_>; N], deadline: Option<Moment>) -> io::Result<[bool; N]> {
    let mut polled = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    sleep_on(&mut polled, deadline)?;
    Ok(polled.map(|source| !source.revents().is_empty()))
}

/// Sleeps until one of `polled` is ready or `deadline` passes.
pub fn sleep_on(polled: &mut [PollFd<'_>], deadline: Option<Moment>) -> io::Result<()> {
    loop {
        let ready = rustix::io::retry_on_intr(|| rustix::event::poll(polled, next_sleep(deadline).as_ref()))?;
        if ready > 0 || deadline.is_some_and(Moment::has_passed) {
            return Ok(());
        }
    }
}

/// The next sleep on the way to a deadline, as `poll` and `epoll` take it.
pub fn next_sleep(deadline: Option<Moment>) -> Option<Timespec> {
    deadline?.rest().unwrap_or_default().try_into().ok()
}
