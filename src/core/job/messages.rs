//! The job's calls for active messages and remote functions.

use std::any::type_name;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use sha2::{Digest, Sha256};

use super::functions::{self, FunctionScope};
use super::{Job, RawJob};
use crate::am::typed;
use crate::am::{self, Draft, Handler, HandlerGuard, Message, Patience, Sender, Token};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::GlobalSlice;
use crate::conduits::conduit::Class;
use crate::core::engine::Serve;
use crate::core::messages::{CallContext, Function, Messenger, RemoteFunction, Value, erase};
use crate::core::sync::{Collective, Voter};
use crate::core::transfer::as_condition;
use crate::inspect::Reason;

const MOST_HANDLER_THREADS: usize = 1024;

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
        self.engine.handlers.register(handler, Box::new(function))
    }

    /// The most bytes in a medium payload: at least 512, and the same on every rank.
    pub fn max_medium(&self) -> usize {
        self.engine.routes.max_medium()
    }

    /// One-sided: sends a short message, or a medium one if there is a payload. Both slices are free again on return.
    ///
    /// One thread's requests to one rank are handled in the order sent.
    #[inline(always)]
    pub fn request(&self, rank: usize, handler: Handler, args: &[u32], payload: &[u8]) -> Result<()> {
        am::require_polling("request")?;
        self.messenger.send_patiently(rank, handler, args, payload)
    }

    /// One-sided: like [`request`](Job::request), but returns `false` and sends nothing if it would have to wait.
    #[inline]
    pub fn try_request(&self, rank: usize, handler: Handler, args: &[u32], payload: &[u8]) -> Result<bool> {
        am::require_outside_handlers("try_request")?;
        self.messenger.sender(rank, Patience::Refuse).send(&self.messenger.routes, handler, args, payload)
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
        self.messenger
            .sender(to.rank(), Patience::Wait)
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
        self.messenger.sender(to.rank(), Patience::Refuse).send_long(
            handler,
            args,
            bytemuck::cast_slice(payload),
            to.cast(),
        )
    }

    /// One-sided: runs the handlers of a batch of the messages that have arrived.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        self.engine.poll_for_program()
    }

    /// One-sided: runs handlers until `condition` holds. Anything may change the condition, such as a peer's put or
    /// another thread, so a long wait looks every millisecond.
    #[inline]
    #[track_caller]
    pub fn wait_until(&self, mut condition: impl FnMut() -> bool) -> Result<()> {
        am::require_outside_handlers("wait_until")?;
        let is_checked = self.engine.checker.is_some();
        self.wait_for(Reason::Condition, || if is_checked { as_condition(&mut condition) } else { condition() })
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
        self.messenger.start_handler_threads(1)
    }

    /// One-sided: starts handler threads until there are `count`, at most 1,024. With more than one, this rank's request
    /// handlers and remote functions run side by side, and so in no particular order. Each request then costs a copy,
    /// which pays for handlers that take microseconds or more.
    ///
    /// ```
    /// let job = farside::init()?;
    /// job.start_handler_threads(4)?;
    /// let square = job.register_function(|_, number: u64| Ok(number * number))?;
    /// let calls: Vec<_> = (1..=3).map(|number| square.start_call(0, number)).collect::<Result<_, _>>()?;
    /// assert_eq!(calls.into_iter().map(|call| call.wait()).sum::<Result<u64, _>>()?, 14);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn start_handler_threads(&self, count: usize) -> Result<()> {
        if !(1..=MOST_HANDLER_THREADS).contains(&count) {
            let summary = format!("a rank can have from 1 to {MOST_HANDLER_THREADS} handler threads, not {count}");
            return Err(Error::new(ErrorCode::BadArgument, summary));
        }
        self.messenger.start_handler_threads(count)
    }

    /// Collective: registers a function. Every rank must do so on the same line of source, with the same types, or all
    /// get `COLLECTIVE_MISMATCH`. Once it returns, the function may be called anywhere.
    ///
    /// The function runs as a handler does, and may put and get through its token. Its error or panic goes to a caller
    /// who waits for the reply.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let scale = job.register_function(|token, factor: usize| Ok(factor * token.rank()))?;
    /// let last = job.size() - 1;
    /// assert_eq!(scale.call(last, 10)?, 10 * last);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn register_function<A: Pod, R: Pod>(
        &self,
        function: impl Fn(&Token<'_>, A) -> Result<R> + Send + Sync + 'static,
    ) -> Result<RemoteFunction<'_, A, R>> {
        Ok(RemoteFunction::new(&self.messenger, self.register_typed::<A, R>(erase(function))?))
    }

    /// Collective: registers a function over serde values of any size, whose handler may itself send. Ranks must agree as
    /// for [`register_function`](Job::register_function). The handler runs on one thread at a time, and lives as long as
    /// the job. Its error or panic goes to a caller who waits for the result, and otherwise to this rank's next poll.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let parse = job.function(|_, text: String| Ok(text.parse::<u8>().map_err(|cause| cause.to_string())))?;
    /// assert_eq!(parse.call(0, &"42".into())?, Ok(42));
    /// assert!(parse.call(0, &"many".into())?.is_err());
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn function<A: Value, R: Value>(
        &self,
        handler: impl FnMut(&CallContext<'_, A, R>, A) -> Result<R> + Send + 'static,
    ) -> Result<Function<A, R>> {
        // SAFETY: the handler borrows nothing.
        unsafe { functions::register(self, handler, drop) }.map(|(function, _)| function)
    }

    /// Collective: runs `work`, whose functions may borrow the caller's data, even mutably. It then waits as
    /// [`quiesce_fully`](Job::quiesce_fully) does, and drops their handlers. If `work` fails or panics, it drops them at once.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let mut names = Vec::new();
    /// job.with_functions(|scope| {
    ///     let greet = scope.function(|_, name: String| Ok(names.push(name)))?;
    ///     greet.push(0, &format!("rank {}", job.rank()))
    /// })?;
    /// assert_eq!(names.len(), if job.rank() == 0 { job.size() } else { 0 });
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    ///
    /// Data that would not outlive the scope does not compile:
    ///
    /// ```compile_fail,E0373
    /// # let job = farside::init()?;
    /// job.with_functions(|scope| {
    ///     let mut short_lived = 0;
    ///     scope.function(|_, more: u32| Ok(short_lived += more)).map(drop)
    /// })?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn with_functions<'env, T>(&'env self, work: impl FnOnce(&FunctionScope<'env>) -> Result<T>) -> Result<T> {
        FunctionScope::run(self, work)
    }

    /// Collective: gives a function of plain data the same number on every rank, or fails on all.
    #[track_caller]
    pub(crate) fn register_typed<A, R>(&self, function: Arc<typed::Function>) -> Result<u32> {
        let (voter, number) = self.begin_registering()?;
        let fits = self.require_fit::<A>().and(self.require_fit::<R>());
        self.finish_registering::<A, R>(voter, function, fits).map(|()| number)
    }

    #[track_caller]
    pub(super) fn begin_registering(&self) -> Result<(Voter<'_>, u32)> {
        Ok((self.voter(Collective::Register)?, self.engine.handlers.typed.next_number()))
    }

    /// `verdict` is the same on all ranks that agree on the types.
    #[track_caller]
    pub(super) fn finish_registering<A, R>(
        &self,
        mut voter: Voter<'_>,
        function: Arc<typed::Function>,
        verdict: Result<()>,
    ) -> Result<()> {
        let mailer = self.messenger.mailer();
        let (caller, typed, forwards) = (
            Location::caller(),
            &self.engine.handlers.typed,
            [mailer.forwards_functions(), mailer.forwards_aggregators()],
        );
        let signature = (caller.file(), type_name::<A>(), size_of::<A>(), type_name::<R>(), size_of::<R>(), forwards);
        let digest = bytemuck::pod_read_unaligned(&Sha256::digest(format!("{signature:?}"))[..8]);
        // A rank that passes the vote first may call it while this one still waits.
        typed.push(function);
        voter
            .vote([caller.line().into(), digest], Serve::permitted())
            .and_then(|()| verdict.map_err(|error| self.engine.shared(error)))
            .inspect_err(|_| typed.pop())
    }

    fn require_fit<T>(&self) -> Result<()> {
        let (size, most) = (size_of::<T>(), self.max_medium());
        if size <= most {
            return Ok(());
        }
        let summary = format!("`{}` has {size} bytes, and a message takes {most}", type_name::<T>());
        Err(Error::new(ErrorCode::MessageTooLarge, summary).fix("put the data, and send a `GlobalSlice` that names it"))
    }

    /// What sends typed messages.
    #[inline(always)]
    pub(crate) fn messenger(&self) -> &Messenger {
        &self.messenger
    }

    #[inline(always)]
    #[track_caller]
    fn wait_for(&self, reason: Reason, mut condition: impl FnMut() -> bool) -> Result<()> {
        let engine = &*self.engine;
        engine.wait(reason, Serve::permitted(), || {
            engine.take_deferred()?;
            Ok(condition().then_some(()))
        })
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
        Draft::prepare(Sender { host: &*self.job.engine, peer, class: Class::Request, patience }, sizes)
    }
}
