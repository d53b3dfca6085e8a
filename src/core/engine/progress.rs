//! Polling: one look at everything that may have work.

use std::time::Instant;

use super::runtime::Runtime;
use crate::am;
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Incoming, Polled};

/// Which handlers a poll runs. Internal operations are always served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Serve {
    Internal,
    Replies,
    Everything,
}

impl Serve {
    /// Everything, unless this thread defers handlers.
    #[inline(always)]
    pub fn permitted() -> Serve {
        if am::may_run_handlers() { Serve::Everything } else { Serve::Internal }
    }
}

impl Runtime {
    /// One look for work, by one of the program's threads.
    #[inline(always)]
    pub fn poll(&self, serve: Serve) -> Result<Polled> {
        self.routes.activity.note_poll();
        let smp = &self.routes.smp;
        if self.routes.has_detours || smp.has_mail(Class::Internal) || self.owes_messages() || self.has_tasks() {
            return self.poll_everything(serve);
        }
        let mut polled = Polled::Idle;
        if serve >= Serve::Replies && smp.expect_mail(Class::Reply) {
            polled = self.run_near_replies();
        }
        if serve == Serve::Everything && smp.expect_mail(Class::Request) {
            polled = polled.max(self.run_near_requests());
        }
        Ok(polled)
    }

    #[inline(never)]
    fn poll_everything(&self, serve: Serve) -> Result<Polled> {
        let mut polled = self.serve_internal()?;
        let mut has_traffic = polled == Polled::Progress;
        if self.has_tasks() {
            polled = polled.max(self.advance_tasks());
        }
        for (class, least) in [(Class::Reply, Serve::Replies), (Class::Request, Serve::Everything)] {
            if serve >= least && self.routes.smp.expect_mail(class) {
                polled = polled.max(match class {
                    _ if self.is_counting() => self.time_near_handlers(class),
                    Class::Reply => self.run_near_replies(),
                    _ => self.run_near_requests(),
                });
            }
            let Some(network) = self.routes.network.as_ref().filter(|_| serve >= least) else { continue };
            let far = network.receive(class, &mut |message| self.dispatch_slowly(class, true, message));
            if far == Polled::Progress {
                self.fatal(network.push())?;
                self.routes.smp.wake_threads();
                has_traffic = true;
            }
            polled = polled.max(far);
        }
        if has_traffic {
            self.routes.activity.note_traffic();
        }
        Ok(polled)
    }

    #[inline(never)]
    fn run_near_requests(&self) -> Polled {
        self.run_near_handlers(Class::Request)
    }

    #[inline(never)]
    fn run_near_replies(&self) -> Polled {
        self.run_near_handlers(Class::Reply)
    }

    #[inline(always)]
    fn run_near_handlers(&self, class: Class) -> Polled {
        let delivery = self.delivery(class, false);
        self.routes.smp.drain(
            class,
            #[inline(always)]
            |message| {
                delivery.begin(message.tag, message.source);
                am::dispatch(self, &self.handlers, class, message);
                delivery.end();
            },
        )
    }

    #[cold]
    fn time_near_handlers(&self, class: Class) -> Polled {
        self.routes.smp.drain(class, |message| self.dispatch_slowly(class, false, message))
    }

    #[inline]
    fn dispatch_slowly(&self, class: Class, is_far: bool, message: Incoming<'_>) {
        let (delivery, began) = (self.delivery(class, is_far), self.is_counting().then(Instant::now));
        delivery.begin(message.tag, message.source);
        am::dispatch(self, &self.handlers, class, message);
        delivery.end();
        began
            .into_iter()
            .for_each(|began| self.watch.add_handler(self.callee(class, is_far, message.tag), message, began));
    }
}
