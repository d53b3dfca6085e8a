//! The job's calls for active messages, and what the `am` layer needs from core.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use bytemuck::Pod;

use super::internal::tag;
use super::job::Job;
use super::progress::Serve;
use super::raw::RawJob;
use super::rma::FOLLOWED;
use super::runtime::Runtime;
use super::service::Worker;
use super::wait::Reason;
use crate::am::{self, Draft, Engine, Handler, HandlerGuard, Message, Patience, Sender, Token, Undelivered};
use crate::base::error::{Error, Result};
use crate::base::pointer::GlobalSlice;
use crate::base::segments::SegmentTable;
use crate::conduits::conduit::{Class, Outgoing};
use crate::conduits::routes::Routes;

/// Active messages.
///
/// Handlers run only inside [`poll`](Job::poll), the waits for a condition, word, lock or reply, collective calls after init, and
/// a request that has to wait for room; or on the [handler thread](Job::start_handler_thread). Puts, gets and waits
/// for them never run one.
///
/// Some errors arise where no call can return them: a message for a missing handler or withdrawn memory, and a handler's own error or
/// panic. The next `poll`, wait for a condition, `barrier` or `finalize` returns them, and the job goes on.
impl Job {
    /// One-sided: registers a handler at the highest free index. Register before the first call that runs handlers,
    /// or pass a barrier before anybody sends to it.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    /// static TOTAL: AtomicU32 = AtomicU32::new(0);
    ///
    /// let job = farside::init()?;
    /// let add = job.register(|_, message| {
    ///     TOTAL.fetch_add(message.args()[0], Relaxed);
    ///     Ok(())
    /// })?;
    /// job.request(0, add, &[5], &[])?;
    /// job.wait_for_messages(|| TOTAL.load(Relaxed) == 5)?;
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn register(
        &self,
        function: impl Fn(Token<'_>, Message<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Handler> {
        self.register_at(Handler::at(0), function)
    }

    /// One-sided: registers a handler at a chosen index. Index 0 asks for the highest free one.
    pub fn register_at(
        &self,
        handler: Handler,
        function: impl Fn(Token<'_>, Message<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Handler> {
        self.runtime.handlers.register(handler, Box::new(function))
    }

    /// The most bytes in a medium payload: at least 512, and the same on every rank.
    pub fn max_medium(&self) -> usize {
        self.runtime.routes.max_medium()
    }

    /// One-sided: sends a short message, or a medium one if there is a payload. Both slices are free again on return.
    ///
    /// One thread's requests to one rank are handled in the order sent.
    #[inline(always)]
    pub fn request(&self, rank: usize, handler: Handler, args: &[u32], payload: &[u8]) -> Result<()> {
        am::require_polling("request")?;
        self.send_patiently(rank, handler, args, payload)
    }

    #[inline(always)]
    pub(super) fn send_patiently(&self, rank: usize, handler: Handler, args: &[u32], payload: &[u8]) -> Result<()> {
        self.sender(rank, Patience::Wait).send(&self.runtime.routes, handler, args, payload).map(drop)
    }

    /// One-sided: like [`request`](Job::request), but returns `false` and sends nothing if it would have to wait.
    #[inline]
    pub fn try_request(&self, rank: usize, handler: Handler, args: &[u32], payload: &[u8]) -> Result<bool> {
        am::require_outside_handlers("try_request")?;
        self.sender(rank, Patience::Refuse).send(&self.runtime.routes, handler, args, payload)
    }

    /// One-sided: sends a long message to the owner of `to`. The payload, of any length, is there before the handler
    /// runs.
    pub fn request_long<T: Pod>(
        &self,
        to: GlobalSlice<T>,
        handler: Handler,
        args: &[u32],
        payload: &[T],
    ) -> Result<()> {
        am::require_polling("request_long")?;
        self.sender(to.rank(), Patience::Wait)
            .send_long(handler, args, bytemuck::cast_slice(payload), to.cast())
            .map(drop)
    }

    /// One-sided: like [`request_long`](Job::request_long), but returns `false` if the target's queue is full. If
    /// another sender takes the last room meanwhile, the payload may have landed all the same.
    pub fn try_request_long<T: Pod>(
        &self,
        to: GlobalSlice<T>,
        handler: Handler,
        args: &[u32],
        payload: &[T],
    ) -> Result<bool> {
        am::require_outside_handlers("try_request_long")?;
        self.sender(to.rank(), Patience::Refuse).send_long(handler, args, bytemuck::cast_slice(payload), to.cast())
    }

    /// One-sided: runs the handlers of a batch of the messages that have arrived.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        am::require_outside_handlers("poll")?;
        self.runtime.poll(Serve::permitted())?;
        self.runtime.require_alive()?;
        self.runtime.take_deferred()
    }

    /// One-sided: runs handlers until `condition` holds. Anything may change the condition, such as a peer's put or
    /// another thread, so a long wait looks every millisecond.
    #[inline]
    #[track_caller]
    pub fn wait_until(&self, condition: impl FnMut() -> bool) -> Result<()> {
        am::require_outside_handlers("wait_until")?;
        self.wait_for(Reason::Condition, condition)
    }

    /// One-sided: runs handlers until `condition` holds, which only this rank's handlers may change. A long wait
    /// uses no CPU at all.
    #[inline]
    #[track_caller]
    pub fn wait_for_messages(&self, condition: impl FnMut() -> bool) -> Result<()> {
        am::require_polling("wait_for_messages")?;
        self.wait_for(Reason::Messages, condition)
    }

    /// One-sided: keeps this thread's calls from running handlers while the guard lives, as when it holds a lock that
    /// they take. `request` and `wait_for_messages` are then errors, and `try_request` is not. A collective call is
    /// allowed, but waits for ever if another rank is stuck sending to this one.
    pub fn defer_handlers(&self) -> HandlerGuard<'_> {
        HandlerGuard::new()
    }

    /// One-sided: starts a thread that runs handlers while the program computes, until the job ends.
    pub fn start_handler_thread(&self) -> Result<()> {
        am::require_outside_handlers("start_handler_thread")?;
        let (mut thread, runtime) = (self.handler_thread.lock(), self.runtime.clone());
        if thread.is_none() {
            *thread = Some(Worker::spawn("farside-handlers", move |stop| {
                // A failure of the job reaches the program through its own calls.
                let _ = runtime.wait(Reason::Work, Serve::Everything, || Ok(stop.load(Ordering::SeqCst).then_some(())));
            })?);
        }
        Ok(())
    }

    #[inline(always)]
    #[track_caller]
    fn wait_for(&self, reason: Reason, mut condition: impl FnMut() -> bool) -> Result<()> {
        let runtime = &*self.runtime;
        runtime.wait(reason, Serve::permitted(), || {
            runtime.take_deferred()?;
            Ok(condition().then_some(()))
        })
    }

    #[inline(always)]
    fn sender(&self, peer: usize, patience: Patience) -> Sender<'_, Runtime> {
        Sender { engine: &self.runtime, peer, class: Class::Request, patience }
    }
}

/// Payloads built in place.
impl<'job> RawJob<'job> {
    /// One-sided: starts a request whose payload is built in place, in a buffer of one of these `sizes`.
    pub fn prepare_request(self, rank: usize, sizes: RangeInclusive<usize>) -> Result<Draft<'job>> {
        am::require_polling("prepare_request")?;
        Ok(self.prepare(rank, sizes, Patience::Wait)?.expect("a patient sender gets room"))
    }

    /// One-sided: like [`prepare_request`](RawJob::prepare_request), but gives `None` if it would have to wait.
    pub fn try_prepare_request(self, rank: usize, sizes: RangeInclusive<usize>) -> Result<Option<Draft<'job>>> {
        am::require_outside_handlers("try_prepare_request")?;
        self.prepare(rank, sizes, Patience::Refuse)
    }

    fn prepare(self, peer: usize, sizes: RangeInclusive<usize>, patience: Patience) -> Result<Option<Draft<'job>>> {
        Draft::prepare(Sender { engine: &*self.job.runtime, peer, class: Class::Request, patience }, sizes)
    }
}

impl Engine for Runtime {
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn routes(&self) -> &Routes {
        &self.routes
    }

    fn segments(&self) -> &SegmentTable {
        &self.segments
    }

    #[inline(always)]
    fn try_send(&self, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        let sent = match self.routes.network_to(peer) {
            None => self.routes.smp.send(peer, message),
            Some(network) => {
                self.require_alive()?;
                let sent = self.fatal(network.try_send(peer, message))?;
                self.routes.activity.note_traffic();
                if sent {
                    self.correspondents.note(peer, message);
                }
                sent
            }
        };
        if sent && message.class != Class::Internal {
            self.count_message(peer, message.len());
        }
        Ok(sent)
    }

    #[inline(always)]
    fn count_message(&self, peer: usize, length: usize) {
        self.count_sent(peer, length);
    }

    fn await_room(&self, peer: usize, class: Class, length: usize) -> Result<()> {
        let serve = match class {
            Class::Request => Serve::permitted(),
            Class::Reply => Serve::Replies,
            Class::Internal => Serve::Internal,
        };
        let conduit = self.routes.conduit_to(peer);
        self.wait(Reason::Room(peer, class), serve, || {
            Ok(self.fatal(conduit.has_room(peer, class, length))?.then_some(()))
        })
    }

    fn refresh(&self) -> Result<()> {
        self.require_alive()?;
        self.poll(Serve::Internal).map(drop)
    }

    fn put_ahead(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()> {
        let event = self.start_put(to, bytes, FOLLOWED)?;
        if event.is_native() { Ok(()) } else { self.await_event(event) }
    }

    fn put_bytes(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()> {
        self.put(to, bytes)
    }

    fn get_bytes(&self, from: GlobalSlice<u8>, bytes: &mut [u8]) -> Result<()> {
        self.get(from, bytes)
    }

    fn bounce(&self, source: usize, why: Undelivered) {
        let (tag, body) = match &why {
            Undelivered::NoHandler(index) => (tag::BOUNCE, std::slice::from_ref(index)),
            Undelivered::Refused(refusal) => (tag::STRANDED, bytemuck::bytes_of(refusal)),
        };
        let message = Outgoing { class: Class::Internal, tag, body, trailer: &[] };
        // An error here is the job's failure, which every wait reports.
        while Engine::try_send(self, source, message).is_ok_and(|sent| !sent)
            && self.await_room(source, Class::Internal, message.len()).is_ok()
        {}
    }

    fn defer(&self, error: Error) {
        self.defer_error(error);
    }

    fn discard(&self) {
        self.counters.count_discard();
    }
}
