//! Sending the program's messages: requests, calls of remote functions, and the thread that runs handlers.

mod backlog;
mod batches;
mod forwarding;
mod function;
mod mailer;
mod remote;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

pub(super) use self::backlog::Backlog;
pub(crate) use self::batches::Batches;
pub(super) use self::function::HandlerSlot;
pub use self::function::{Call, CallContext, Function, Value};
use self::mailer::Mailer;
pub(super) use self::remote::erase;
pub use self::remote::{RemoteFunction, Reply};
use super::engine::Engine;
use super::transfer::Rma;
use crate::am::typed::ECHO;
use crate::am::{self, Handler, Patience, Sender};
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::settings::Settings;
use crate::base::worker::Worker;
use crate::conduits::conduit::Class;
use crate::conduits::routes::Routes;

pub(crate) struct Messenger {
    engine: Arc<Engine>,
    /// The engine's, one pointer nearer for a send.
    pub(super) routes: Arc<Routes>,
    mailer: Mailer,
    /// Boxed, so that nothing in a `&Job` can change and a loop may keep its fields in registers.
    pub(super) handler_threads: Box<Mutex<Vec<Worker>>>,
    /// Whether handlers may send. All ranks set it in the same collective call.
    has_cascades: Box<AtomicBool>,
}

impl Messenger {
    /// `host` is the number of ranks on the first host.
    pub(super) fn new(rma: Rma, settings: &Settings, host: usize) -> Messenger {
        let (engine, rma) = (rma.engine.clone(), Arc::new(rma));
        engine.supply_remote_memory(Arc::<Rma>::downgrade(&rma));
        let (mailer, (handler_threads, has_cascades)) = (Mailer::start(rma, settings, host), Default::default());
        Messenger { routes: engine.routes.clone(), engine, mailer, handler_threads, has_cascades }
    }

    #[inline(always)]
    pub fn mailer(&self) -> &Mailer {
        &self.mailer
    }

    pub fn expect_cascades(&self) {
        self.has_cascades.store(true, Relaxed);
    }

    pub(super) fn has_cascades(&self) -> bool {
        self.has_cascades.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn sender(&self, peer: usize, patience: Patience) -> Sender<'_, Engine> {
        Sender { host: &self.engine, peer, class: Class::Request, patience }
    }

    /// Sends a request. It may wait for room, also under a guard.
    #[inline(always)]
    pub(super) fn send_patiently(&self, rank: usize, handler: Handler, args: &[u32], payload: &[u8]) -> Result<()> {
        self.sender(rank, Patience::Wait).send(&self.routes, handler, args, payload).map(drop)
    }

    /// Waits until the requests that have gone over the network have been handled, and their replies too.
    #[track_caller]
    pub(super) fn echo_correspondents(&self) -> Result<()> {
        let echo = |(lane, rank): (Lane, usize)| {
            let _on_lane = lane.enter();
            Reply::<()>::start(self, rank, ECHO, &[]).and_then(|reply| self.engine.push().map(|()| reply))
        };
        for reply in self.engine.correspondents.take().map(echo).collect::<Result<Vec<_>>>()? {
            reply.wait()?;
        }
        Ok(())
    }

    /// Starts threads until there are `count`. Several run requests side by side.
    pub(super) fn start_handler_threads(&self, count: usize) -> Result<()> {
        am::require_outside_handlers("start_handler_thread")?;
        let mut threads = self.handler_threads.lock();
        while threads.len() < count {
            let rma = self.mailer.rma.clone();
            // A failure of the job reaches the program through its own calls.
            threads.push(Worker::spawn("farside-handlers", move |stop| drop(rma.engine.run_handlers_until(stop)))?);
            self.engine.use_pool(threads.len() > 1);
        }
        Ok(())
    }

    pub(super) fn stop_handler_threads(&self) {
        let mut threads = self.handler_threads.lock();
        self.engine.use_pool(false);
        threads.drain(..).for_each(|thread| thread.stop(|| self.routes.doorbells.wake_threads()));
    }
}
