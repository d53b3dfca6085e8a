//! Polling: one look at everything that may have work.

use std::cell::Cell;
use std::time::Instant;

use super::{Checker, Chore, Engine};
use crate::am;
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet};
use crate::conduits::conduit::{Class, Incoming, Polled};
use crate::inspect::{Delivery, Queue, Reason};

/// The polls between two looks for stalled senders, which cost every sender a cache miss: about 40 µs of spinning.
const POLLS_PER_LOOK: i32 = 4096;
/// How many polls of the rings alone last as long as one of the network.
const SLOW_POLL: i32 = 128;

thread_local! {
    static POLLS_UNTIL_LOOK: Cell<i32> = const { Cell::new(POLLS_PER_LOOK) };
}

/// Which handlers a poll runs. Internal operations are always served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Serve {
    /// None of the program's. This is enough for a wait that only internal messages end, such as a put's.
    Internal,
    /// Those of replies.
    Replies,
    /// Those of replies and requests.
    Everything,
}

impl Serve {
    /// `Everything` if this thread may run handlers now, and otherwise `Internal`.
    #[inline(always)]
    pub fn permitted() -> Serve {
        if am::may_run_handlers() { Serve::Everything } else { Serve::Internal }
    }
}

impl Engine {
    /// [`Job::poll`](crate::Job::poll).
    #[inline(always)]
    pub fn poll_for_program(&self) -> Result<()> {
        am::require_outside_handlers("poll")?;
        self.poll(Serve::permitted())?;
        self.require_alive()?;
        self.take_deferred()
    }

    /// One look for work, by one of the program's threads.
    #[inline(always)]
    pub fn poll(&self, serve: Serve) -> Result<Polled> {
        self.routes.activity.note_poll();
        POLLS_UNTIL_LOOK.set(POLLS_UNTIL_LOOK.get() - 1);
        if POLLS_UNTIL_LOOK.get() < 0 || self.chores.any() || self.routes.has_nearby_mail(Class::Internal) {
            return self.poll_everything(serve);
        }
        let mut polled = Polled::Idle;
        if serve >= Serve::Replies && self.routes.has_nearby_mail(Class::Reply) {
            polled = self.run_near_replies();
        }
        if serve == Serve::Everything && self.routes.has_nearby_mail(Class::Request) {
            polled = polled.max(self.run_near_requests());
        }
        Ok(polled)
    }

    #[inline(never)]
    fn poll_everything(&self, serve: Serve) -> Result<Polled> {
        POLLS_UNTIL_LOOK.set(POLLS_UNTIL_LOOK.get() - SLOW_POLL);
        if POLLS_UNTIL_LOOK.get() < 0 && self.routes.activity.take_over_tick() {
            self.require_alive().and_then(|()| self.tick())?;
        }
        let passes_senders = (POLLS_UNTIL_LOOK.get() < 0 || self.chores.is_pending(Chore::StalledSender))
            && self.look_for_stalled_senders();
        let mut polled = self.serve_internal(Lane::current().into())?;
        let mut has_traffic = polled == Polled::Progress;
        if self.chores.is_pending(Chore::Service) || self.chores.is_pending(Chore::Backlog) {
            polled = self.services().fold(polled, |polled, service| polled.max(service.advance(self)));
        }
        for (class, least) in [(Class::Reply, Serve::Replies), (Class::Request, Serve::Everything)] {
            if serve >= least && (passes_senders || self.routes.has_nearby_mail(class)) {
                polled = polled.max(match class {
                    _ if passes_senders || self.routes.counting || self.chores.is_pending(Chore::Pool) => {
                        self.run_near_slowly(class)
                    }
                    Class::Reply => self.run_near_replies(),
                    _ => self.run_near_requests(),
                });
            }
            let Some(network) = self.routes.rdma().filter(|_| serve >= least) else { continue };
            let mut answered = LaneSet::NONE;
            let far = network.receive(class, &mut |message| {
                // Replies keep the order of their requests, whichever thread runs the handlers.
                let _on_lane = message.lane.enter();
                answered = answered | message.lane.into();
                self.dispatch_slowly(class, true, message);
            });
            if far == Polled::Progress {
                self.fatal(network.push(answered))?;
                self.routes.doorbells.wake_threads();
                has_traffic = true;
            }
            polled = polled.max(far);
        }
        if has_traffic {
            self.routes.activity.note_traffic();
        }
        Ok(polled)
    }

    /// Runs the handlers of what is in this rank's queues now, however much comes after it.
    #[track_caller]
    pub fn deliver_queued(&self, class: Class) -> Result<()> {
        self.routes.conduits().for_each(|conduit| conduit.mark_queued(class));
        let are_delivered = || self.routes.conduits().all(|conduit| conduit.has_delivered_marked(class));
        self.wait(Reason::Messages, Serve::Everything, || Ok(are_delivered().then_some(())))
    }

    /// Says whether a neighbour has stalled in one of this rank's rings, and if so makes every poll pass it.
    #[cold]
    pub(super) fn look_for_stalled_senders(&self) -> bool {
        POLLS_UNTIL_LOOK.set(POLLS_PER_LOOK);
        if !self.routes.find_stalled_senders() {
            self.chores.set(Chore::StalledSender, false);
            // Another thread may have found one just before that, and gone to sleep without having seen the chore.
            if !self.routes.find_stalled_senders() {
                return false;
            }
            self.chores.set(Chore::StalledSender, true);
            self.routes.doorbells.wake_threads();
        }
        self.chores.set(Chore::StalledSender, true);
        true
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
        self.routes.receive_nearby(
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
    fn run_near_slowly(&self, class: Class) -> Polled {
        self.routes.conduit_to(self.rank).receive(class, &mut |message| self.dispatch_slowly(class, false, message))
    }

    #[inline]
    fn dispatch_slowly(&self, class: Class, is_far: bool, message: Incoming<'_>) {
        if !(class == Class::Request && self.chores.is_pending(Chore::Pool) && self.offer_to_pool(message)) {
            self.run_handler(self.delivery(class, is_far), (class, is_far), message);
        }
    }

    #[inline]
    pub(super) fn run_handler(&self, delivery: &Delivery, (class, is_far): (Class, bool), message: Incoming<'_>) {
        let began = self.routes.counting.then(|| {
            Checker::of(self).inspect(|checking| checking.before_handling(message.source));
            Instant::now()
        });
        delivery.begin(message.tag, message.source);
        am::dispatch(self, &self.handlers, class, message);
        delivery.end();
        if let Some(began) = began {
            let Incoming { source, tag, bytes, .. } = message;
            self.watch.trace_handler(self, (queue_of(class), is_far), tag, (source, bytes.len()), began);
        }
    }

    #[inline(always)]
    fn delivery(&self, class: Class, is_far: bool) -> &Delivery {
        self.watch.delivery(queue_of(class), is_far)
    }
}

#[inline(always)]
fn queue_of(user_class: Class) -> Queue {
    if user_class == Class::Request { Queue::Requests } else { Queue::Replies }
}
