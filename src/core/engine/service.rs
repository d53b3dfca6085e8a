//! The service thread. It serves the control tree, and internal operations whenever the program does not poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use super::runtime::Runtime;
use crate::base::error::{Error, Result};
use crate::base::wait::{NAP, await_readable, spawn_deaf};
use crate::bootstrap::{Notice, end_process};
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

impl Runtime {
    pub fn serve(&self, stop: &AtomicBool) {
        let (activity, mut control_is_ready) = (&self.routes.activity, true);
        let (close_detector, mut next_look) = (&self.control.close_detector, Instant::now());
        while !stop.load(Ordering::SeqCst) {
            let is_time_to_look = Instant::now() >= next_look;
            if is_time_to_look {
                close_detector.check();
                self.control.look();
                super::watch::exit_if_abandoned();
                next_look = Instant::now() + self.control.desk.rest();
            }
            if control_is_ready || is_time_to_look {
                self.control.serve();
                if close_detector.has_found() {
                    break;
                }
                self.control.notices().into_iter().for_each(|notice| self.take_notice(notice));
            }
            // After a failure only the control tree is left to serve.
            let Sleep { descriptors, deadline } = self.attend(activity.next_duty()).unwrap_or_default();
            let closing = close_detector.descriptor().unwrap_or(self.control.descriptor());
            let descriptors = [&[closing, self.control.descriptor(), activity.descriptor()], &descriptors[..]].concat();
            let deadline = deadline.map_or(next_look, |deadline| deadline.min(next_look));
            let ready = await_readable(&descriptors, Some(deadline.saturating_duration_since(Instant::now())));
            if ready[0] && close_detector.check() {
                break;
            }
            control_is_ready = ready[1];
            if ready[2] {
                activity.clear_wake_up();
            }
            if ready.get(3) == Some(&true) {
                self.routes.smp.silence_bell();
            }
        }
        close_detector.check();
        match self.give_up_closed_descriptors() {
            true if self.size == 1 && self.routes.network.is_none() => close_detector.warn(),
            true => drop(self.fail(close_detector.report())),
            false => {}
        }
    }

    /// Says whether the program has closed our descriptors, and if so stops all use of their numbers.
    pub fn give_up_closed_descriptors(&self) -> bool {
        let are_closed = self.control.close_detector.has_found();
        if are_closed {
            self.routes.activity.give_up_descriptor();
            self.routes.conduits().for_each(|conduit| conduit.give_up_descriptors());
        }
        are_closed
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
            Notice::Abort(code) => end_process(code),
            Notice::Exit(code) => self.hear_of_exit(code),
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
