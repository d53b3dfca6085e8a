//! Sending the program's messages: requests, calls of remote functions, and the thread that runs handlers.

mod remote;

use std::sync::Arc;

use parking_lot::Mutex;

pub(super) use self::remote::erase;
pub use self::remote::{RemoteFunction, Reply};
use super::engine::Engine;
use super::transfer::Rma;
use crate::am::typed::{self, Buffered, ECHO, NO_REPLY, TYPED};
use crate::am::{self, Handler, Patience, Sender};
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::wait::Worker;
use crate::conduits::conduit::Class;
use crate::conduits::routes::Routes;

pub(crate) struct Messenger {
    engine: Arc<Engine>,
    /// The engine's, one pointer nearer for a send.
    pub(super) routes: Arc<Routes>,
    /// What handlers and long messages put and get through.
    rma: Arc<Rma>,
    /// Boxed, so that nothing in a `&Job` can change and a loop may keep its fields in registers.
    pub(super) handler_threads: Box<Mutex<Vec<Worker>>>,
}

impl Messenger {
    pub(super) fn new(rma: Rma) -> Messenger {
        let (engine, rma) = (rma.engine.clone(), Arc::new(rma));
        engine.supply_remote_memory(Arc::<Rma>::downgrade(&rma));
        Messenger { routes: engine.routes.clone(), engine, rma, handler_threads: Box::default() }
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

    /// Sends a payload to a function, without asking for a reply. It may wait for room, also under a guard.
    pub fn send_to_function(&self, rank: usize, function: u32, payload: &[u8]) -> Result<()> {
        self.send_patiently(rank, TYPED, &typed::args(function, NO_REPLY), payload)
    }

    /// Makes items that wait to be sent known to `quiesce` and to stall reports, for as long as they live.
    pub fn add_buffer(&self, buffer: &Arc<impl Buffered + 'static>) {
        self.engine.handlers.typed.add_buffer(Arc::downgrade(buffer) as _);
    }

    pub fn flush_buffer(&self, buffer: &dyn Buffered) -> Result<()> {
        buffer.flush(&mut |rank, function, payload| self.send_to_function(rank, function, payload))
    }

    pub(super) fn flush_buffers(&self) -> Result<()> {
        self.engine.handlers.typed.buffers().iter().try_for_each(|buffer| self.flush_buffer(&**buffer))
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
            let rma = self.rma.clone();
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
