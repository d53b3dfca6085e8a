//! The parts of a wait: how long to spin and yield, and how to sleep without missing a wake-up.

mod backoff;
mod bell;
mod doorbell;
mod sharing;
mod worker;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::clock::{self, Moment};
use super::threads::OurThread;
pub(crate) use backoff::{Backoff, Crowding, YieldHook};
pub(crate) use bell::Bell;
pub(crate) use doorbell::{Doorbell, Fencing};
pub(crate) use worker::Worker;

/// The longest sleep of a wait that nothing is sure to wake, and the service thread's tick.
pub(crate) const NAP: Duration = Duration::from_millis(1);

/// Sleeps until a descriptor is readable or the time is up, and says which are. It may return early.
pub(crate) fn await_readable(descriptors: &[BorrowedFd<'_>], timeout: Option<Duration>) -> Vec<bool> {
    let mut polled: Vec<PollFd<'_>> = descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let _ = rustix::event::poll(&mut polled, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
    polled.iter().map(|fd| !fd.revents().is_empty()).collect()
}

/// Runs `work` on a thread of its own, and gives its result unless that takes longer than `patience`. If no
/// thread can be started, it runs on this one, however long it takes.
pub(crate) fn run_within<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (done, result) = std::sync::mpsc::channel();
    let work = std::sync::Arc::new(parking_lot::Mutex::new(Some(work)));
    let run = move || work.lock().take().map(|work| drop(done.send(work())));
    if spawn_deaf("farside-flush", run.clone()).is_err() {
        run();
    }
    clock::receive(&result, Moment::now() + patience)
}

/// Starts a thread with every signal blocked, so that the program's handlers never run on it.
pub(crate) fn spawn_deaf<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<T>> {
    // SAFETY: a zeroed `sigset_t` is valid, and both calls only read and write the two sets.
    let previous = unsafe {
        let (mut all, mut previous) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        previous
    };
    let thread = std::thread::Builder::new().name(name.into()).spawn(|| {
        let _counted = OurThread::enter();
        work()
    });
    // SAFETY: `previous` is the mask that the call above gave.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut()) };
    thread
}
