//! Sending the program's messages: requests, calls of remote functions, and the thread that runs handlers.

mod remote;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

pub(super) use self::remote::erase;
pub use self::remote::{RemoteFunction, Reply};
use super::engine::{Engine, Serve};
use super::transfer::Rma;
use crate::am::typed::{self, Buffered, ECHO, NO_REPLY, TYPED};
use crate::am::{self, Handler, Patience, Sender};
use crate::base::error::Result;
use crate::base::wait::Worker;
use crate::conduits::conduit::Class;
use crate::conduits::routes::Routes;
use crate::inspect::Reason;

pub(crate) struct Messenger {
    engine: Arc<Engine>,
    /// The engine's, one pointer nearer for a send.
    pub(super) routes: Arc<Routes>,
    /// What handlers and long messages put and get through.
    rma: Arc<Rma>,
    /// Boxed, so that nothing in a `&Job` can change and a loop may keep its fields in registers.
    pub(super) handler_thread: Box<Mutex<Option<Worker>>>,
}

impl Messenger {
    pub(super) fn new(rma: Rma) -> Messenger {
        let (engine, rma) = (rma.engine.clone(), Arc::new(rma));
        engine.supply_remote_memory(Arc::<Rma>::downgrade(&rma));
        Messenger { routes: engine.routes.clone(), engine, rma, handler_thread: Box::default() }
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
        let echo = |rank| Reply::<()>::start(self, rank, ECHO, &[]);
        for reply in self.engine.correspondents.take().map(echo).collect::<Result<Vec<_>>>()? {
            reply.wait()?;
        }
        Ok(())
    }

    pub(super) fn start_handler_thread(&self) -> Result<()> {
        am::require_outside_handlers("start_handler_thread")?;
        let (mut thread, rma) = (self.handler_thread.lock(), self.rma.clone());
        if thread.is_none() {
            *thread = Some(Worker::spawn("farside-handlers", move |stop| {
                // A failure of the job reaches the program through its own calls.
                let _ =
                    rma.engine.wait(Reason::Work, Serve::Everything, || Ok(stop.load(Ordering::SeqCst).then_some(())));
            })?);
        }
        Ok(())
    }

    pub(super) fn stop_handler_thread(&self) {
        if let Some(thread) = self.handler_thread.lock().take() {
            thread.stop(|| self.routes.doorbells.wake_threads());
        }
    }
}
