//! Starting the library's own threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use super::clock::{self, Moment};
use super::threads::OurThread;
use crate::base::error::{Error, Result};

/// A thread that lasts as long as its job, and the flag that asks it to end.
pub(crate) struct Worker {
    thread: JoinHandle<()>,
    stop: Arc<AtomicBool>,
}

impl Worker {
    /// The thread starts with every signal blocked, so that the program's handlers never run on it.
    pub fn spawn(name: &str, work: impl FnOnce(&AtomicBool) + Send + 'static) -> Result<Worker> {
        let stop = Arc::new(AtomicBool::new(false));
        let flag = stop.clone();
        let (started, has_started) = std::sync::mpsc::channel();
        let thread = spawn_with_signals_blocked(name, move || {
            // glibc reserves 64 MiB of address space at a thread's first allocation. This one makes it happen before
            // segments are sized by what is left.
            let _ = started.send(Box::new(0_u8));
            work(&flag)
        });
        let _ = has_started.recv();
        Ok(Worker { thread: thread.map_err(|cause| Error::system("start a thread", cause))?, stop })
    }

    pub fn stop(self, wake: impl FnOnce()) {
        self.stop.store(true, Ordering::SeqCst);
        wake();
        // A handler may drop the last reference to its own job.
        if self.thread.thread().id() != std::thread::current().id() {
            let _ = self.thread.join();
        }
    }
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
    if spawn_with_signals_blocked("farside-flush", run.clone()).is_err() {
        run();
    }
    clock::receive(&result, Moment::now() + patience)
}

/// Starts a thread with every signal blocked, so that the program's handlers never run on it.
pub(crate) fn spawn_with_signals_blocked<T: Send + 'static>(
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
