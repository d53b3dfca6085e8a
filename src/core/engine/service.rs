//! The service thread. It serves the control tree, and internal operations whenever the program does not poll.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::Engine;
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet};
use crate::base::wait::{NAP, await_readable};
use crate::bootstrap::{Notice, end_process};
use crate::conduits::activity::Duty;
use crate::conduits::conduit::{Conduit, Polled};

/// What the service thread sleeps on: each descriptor with its conduit.
#[derive(Default)]
struct Rest<'a> {
    watched: Vec<(BorrowedFd<'a>, &'a dyn Conduit)>,
    deadline: Option<Instant>,
    timer: Option<BorrowedFd<'a>>,
}

impl Engine {
    /// The service thread's loop, until `stop` is set. `on_exit` is told when the job is to exit with a code.
    pub fn serve(&self, stop: &AtomicBool, on_exit: impl Fn(i32)) {
        Lane::share_first();
        let (activity, mut control_is_ready, mut has_expired) = (&self.routes.activity, true, false);
        let (close_detector, mut next_look) = (&self.control.close_detector, Instant::now());
        while !stop.load(Ordering::SeqCst) {
            let is_time_to_look = Instant::now() >= next_look;
            if is_time_to_look {
                close_detector.check();
                self.control.look();
                self.services().for_each(|service| service.look(self));
                self.periodic_hook.lock().inspect(|hook| hook());
                next_look = Instant::now() + self.control.rest();
            }
            if control_is_ready || is_time_to_look {
                self.control.serve();
                if close_detector.has_found() {
                    break;
                }
                self.control.notices().into_iter().for_each(|notice| self.take_notice(notice, &on_exit));
            }
            // After a failure only the control tree is left to serve.
            let Rest { watched, deadline, timer } = self.attend(activity.next_duty(has_expired)).unwrap_or_default();
            let closing = close_detector.descriptor().unwrap_or(self.control.descriptor());
            let own = [closing, self.control.descriptor(), activity.descriptor()];
            let descriptors: Vec<_> =
                own.into_iter().chain(watched.iter().map(|&(descriptor, _)| descriptor)).chain(timer).collect();
            let deadline = deadline.map_or(next_look, |deadline| deadline.min(next_look));
            let ready = await_readable(&descriptors, Some(deadline.saturating_duration_since(Instant::now())));
            if ready[0] && close_detector.check() {
                break;
            }
            (control_is_ready, has_expired) = (ready[1], timer.is_some() && ready[ready.len() - 1]);
            if ready[2] {
                activity.clear_wake_up();
            }
            let woken = watched.iter().zip(&ready[own.len()..]).filter(|&(_, &is_ready)| is_ready);
            woken.for_each(|((_, conduit), _)| conduit.handle_wake_up());
        }
        close_detector.check();
        match self.give_up_closed_descriptors() {
            true if self.size == 1 && self.routes.rdma().is_none() => close_detector.warn(),
            true => drop(self.fail(close_detector.report())),
            false => {}
        }
    }

    /// Says whether the program has closed our descriptors, and if so stops all use of their numbers.
    pub fn give_up_closed_descriptors(&self) -> bool {
        let are_closed = self.control.close_detector.has_found();
        if are_closed {
            self.routes.activity.give_up_descriptors();
            self.routes.conduits().for_each(|conduit| conduit.give_up_descriptors());
        }
        are_closed
    }

    /// Does what `duty` asks before the next sleep, and says what to sleep on.
    fn attend(&self, duty: Duty) -> Result<Rest<'_>> {
        let tick = Instant::now() + NAP;
        if duty == Duty::Resting {
            self.tick()?;
            let timer = self.routes.activity.set_timer(NAP);
            return Ok(Rest { timer, deadline: timer.is_none().then_some(tick), ..Rest::default() });
        }
        // Arming can cost system calls, so it waits until a burst is over.
        while self.serve_internal(LaneSet::ALL)? == Polled::Progress {
            if Instant::now() >= tick {
                return Ok(Rest { deadline: Some(tick), ..Rest::default() });
            }
        }
        let mut sleep = Rest { deadline: (duty == Duty::Watching).then_some(tick), ..Rest::default() };
        for conduit in self.routes.conduits() {
            let armed = self.fatal(conduit.arm())?;
            sleep.watched.extend(armed.descriptors.into_iter().map(|descriptor| (descriptor, conduit)));
            sleep.deadline = sleep.deadline.into_iter().chain(armed.deadline).min();
        }
        self.look_for_stalled_senders();
        match self.serve_internal(LaneSet::ALL)? {
            Polled::Progress => sleep.deadline = Some(Instant::now()),
            // The thread that holds the work may need this CPU, and the descriptors would stay readable.
            Polled::Contended => sleep = Rest { deadline: Some(tick), ..Rest::default() },
            Polled::Idle => {}
        }
        Ok(sleep)
    }

    /// What is due each tick while the program polls. A poll serves only its own thread's lane, and the threads of the
    /// others may be computing.
    pub(super) fn tick(&self) -> Result<()> {
        let has_other_lanes =
            self.routes.rdma().is_some_and(|network| network.has_several_lanes() || Lane::are_several_taken());
        if has_other_lanes { self.poll_other_lanes(LaneSet::ALL) } else { Ok(()) }
    }

    fn take_notice(&self, notice: Notice, on_exit: impl Fn(i32)) {
        match notice {
            Notice::Abort(code) => end_process(code),
            Notice::Exit(code) => {
                // The polls that the hook causes would make an exit handler that only puts and gets seem to wait.
                *self.periodic_hook.lock() = None;
                on_exit(code);
            }
            Notice::Failure(error) => drop(self.fail(error)),
            Notice::Message(source, bytes) => {
                if let Some(network) = self.routes.rdma().filter(|_| self.require_alive().is_ok()) {
                    let _ = self.fatal(network.handle_control(source, &bytes));
                    self.routes.doorbells.wake_threads();
                }
            }
        }
    }
}
