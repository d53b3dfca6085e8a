//! The service thread. It serves the control tree, and internal operations whenever the program does not poll.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::runtime::Runtime;
use crate::base::error::{Error, Result};
use crate::base::wait::{NAP, await_readable};
use crate::bootstrap::Notice;
use crate::conduits::activity::Duty;
use crate::conduits::conduit::{Polled, Sleep};

/// One of the library's threads, and the flag that asks it to end.
pub(super) struct Worker {
    thread: JoinHandle<()>,
    stop: Arc<AtomicBool>,
}

impl Worker {
    /// The thread starts with every signal blocked, so that the program's handlers never run on it.
    pub fn spawn(name: &str, work: impl FnOnce(&AtomicBool) + Send + 'static) -> Result<Worker> {
        let stop = Arc::new(AtomicBool::new(false));
        let (builder, flag) = (std::thread::Builder::new().name(name.into()), stop.clone());
        // SAFETY: a zeroed `sigset_t` is valid, and both calls only read and write the two sets.
        let previous = unsafe {
            let (mut all, mut previous) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
            previous
        };
        let thread = builder.spawn(move || work(&flag));
        // SAFETY: `previous` is the mask that the call above gave.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut()) };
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

impl Runtime {
    pub fn serve(&self, stop: &AtomicBool) {
        let (activity, mut control_is_ready) = (&self.routes.activity, true);
        while !stop.load(Ordering::SeqCst) {
            if control_is_ready {
                self.control.serve();
                self.control.notices().into_iter().for_each(|notice| self.take_notice(notice));
            }
            // After a failure only the control tree is left to serve.
            let Sleep { descriptors, deadline } = self.attend(activity.next_duty()).unwrap_or_default();
            let descriptors = [vec![self.control.descriptor(), activity.descriptor()], descriptors].concat();
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let ready = await_readable(&descriptors, timeout);
            control_is_ready = ready[0];
            if ready[1] {
                activity.clear_wake_up();
            }
            if ready.get(2) == Some(&true) {
                self.routes.smp.silence_bell();
            }
        }
    }

    /// Does what `duty` asks before the next sleep, and says what to sleep on: smp's descriptor comes first.
    fn attend(&self, duty: Duty) -> Result<Sleep<'_>> {
        let tick = Instant::now() + NAP;
        if duty == Duty::Resting {
            return Ok(Sleep { descriptors: Vec::new(), deadline: Some(tick) });
        }
        // Arming can cost system calls, so it waits until a burst is over.
        while self.serve_internal()? == Polled::Progress {
            if Instant::now() >= tick {
                return Ok(Sleep { descriptors: Vec::new(), deadline: Some(tick) });
            }
        }
        let mut sleep = Sleep { descriptors: Vec::new(), deadline: (duty == Duty::Watching).then_some(tick) };
        for conduit in self.routes.conduits() {
            let armed = self.fatal(conduit.arm())?;
            sleep.descriptors.extend(armed.descriptors);
            sleep.deadline = sleep.deadline.into_iter().chain(armed.deadline).min();
        }
        match self.serve_internal()? {
            Polled::Progress => sleep.deadline = Some(Instant::now()),
            // The thread that holds the work may need this CPU, and the descriptors would stay readable.
            Polled::Contended => sleep = Sleep { descriptors: Vec::new(), deadline: Some(tick) },
            Polled::Idle => {}
        }
        Ok(sleep)
    }

    fn take_notice(&self, notice: Notice) {
        match notice {
            Notice::Abort(code) => exit(code),
            Notice::Failure(error) => drop(self.fail(error)),
            Notice::Message(source, bytes) => {
                if let Some(network) = self.routes.network.as_ref().filter(|_| self.require_alive().is_ok()) {
                    let _ = self.fatal(network.handle_control(source, &bytes));
                    self.routes.smp.wake_threads();
                }
            }
        }
    }
}

/// Flushes Rust's and C's output. Another thread may hold their locks for ever, so it gives up after a while.
pub(super) fn flush_output() {
    let (done, finished) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || {
        // SAFETY: a null stream asks for all streams.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        done.send(std::io::stdout().flush())
    });
    let _ = finished.recv_timeout(Duration::from_millis(300));
}

/// Ends the process without running exit handlers, which could wait for ranks that are gone.
pub(super) fn exit(code: i32) -> ! {
    flush_output();
    crate::bootstrap::farewell();
    // SAFETY: `_exit` has no requirements.
    unsafe { libc::_exit(code) }
}
