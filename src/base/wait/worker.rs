//! A thread of the library's that lasts as long as its job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use super::spawn_deaf;
use crate::base::error::{Error, Result};

/// One of the library's threads, and the flag that asks it to end.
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
        let thread = spawn_deaf(name, move || {
            let _ = started.send(Box::new(0_u8));
            work(&flag)
        });
        // glibc reserves 64 MiB of address space at a thread's first allocation, and segments are sized by what is left.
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
