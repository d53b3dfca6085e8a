//! Typed active messages: functions that every rank registers together, and any rank calls on any other.

use std::any::type_name;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Mailer, Messenger};
use crate::am::typed::{self, Function, TYPED};
use crate::am::{self, Token};
use crate::base::error::{Error, ErrorCode, Result};
use crate::core::engine::{Awaiting, EngineOf, Operation, OperationFuture, Serve, Watchable, Watcher, into_future};
use crate::inspect::{Kind, Reason};

/// A function from `A` to `R` that can be called on any rank. See [`Job::register_function`](crate::Job::register_function).
pub struct RemoteFunction<'job, A, R> {
    messenger: &'job Messenger,
    number: u32,
    signature: PhantomData<fn(A) -> R>,
}

/// The reply to a call that is under way. If it is dropped, the call still takes place.
#[must_use = "the reply comes from `wait`"]
pub struct Reply<'job, R> {
    call: OpenCall<&'job Mailer>,
    value: PhantomData<fn() -> R>,
}

/// The place for a call's reply, which is given up when this is dropped.
pub(super) struct OpenCall<M: Deref<Target = Mailer>> {
    mailer: M,
    pub rank: usize,
    pub number: u32,
}

/// The same function, from bytes to bytes.
pub(in crate::core) fn erase<A: Pod, R: Pod>(
    function: impl Fn(&Token<'_>, A) -> Result<R> + Send + Sync + 'static,
) -> Arc<Function> {
    Arc::new(move |token: &Token<'_>, payload: &[u8], _| {
        function(token, decode(payload)?).map(|value| bytemuck::bytes_of(&value).to_vec())
    })
}

impl<'job, A: Pod, R: Pod> RemoteFunction<'job, A, R> {
    pub(in crate::core) fn new(messenger: &'job Messenger, number: u32) -> Self {
        RemoteFunction { messenger, number, signature: PhantomData }
    }

    /// One-sided: calls it on `rank`, and runs handlers until the reply is here.
    #[track_caller]
    pub fn call(self, rank: usize, argument: A) -> Result<R> {
        self.start_call(rank, argument)?.wait()
    }

    /// One-sided: starts a call. One thread's calls to one rank run in the order made.
    #[track_caller]
    pub fn start_call(self, rank: usize, argument: A) -> Result<Reply<'job, R>> {
        let reply = Reply::start(self.messenger, rank, self.number, bytemuck::bytes_of(&argument))?;
        self.messenger.engine.watch.count(Kind::Call, Some(rank), 0);
        Ok(reply)
    }

    /// One-sided: calls it without asking for a reply. [`Job::quiesce`](crate::Job::quiesce) waits until it has run.
    pub fn send(self, rank: usize, argument: A) -> Result<()> {
        am::require_polling("request")?;
        self.messenger.mailer.send(rank, self.number, bytemuck::bytes_of(&argument))
    }
}

impl<A, R> Clone for RemoteFunction<'_, A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for RemoteFunction<'_, A, R> {}

impl<'job, R> Reply<'job, R> {
    pub(super) fn start(messenger: &'job Messenger, rank: usize, function: u32, payload: &[u8]) -> Result<Self> {
        am::require_polling("request")?;
        let call = OpenCall::open(&messenger.mailer, rank);
        messenger.send_patiently(rank, TYPED, &typed::args(function, call.number), payload)?;
        Ok(Reply { call, value: PhantomData })
    }
}

impl<R: Pod> Reply<'_, R> {
    /// One-sided: polls once, and says whether the reply is here.
    pub fn test(&self) -> Result<bool> {
        Ok(self.call.is_here() || self.call.mailer.engine().poll_for_program().map(|()| self.call.is_here())?)
    }

    /// One-sided: runs handlers until the reply is here.
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        decode(&self.call.wait("Reply::wait")?)
    }
}

impl<R> Drop for Reply<'_, R> {
    /// Gives up the reply. An error that it has brought goes to a later call.
    fn drop(&mut self) {}
}

impl<R> Watchable for Reply<'_, R> {
    fn engine(&self) -> EngineOf<'_> {
        self.call.engine()
    }

    fn watch(&self, watcher: Watcher) -> Result<()> {
        self.call.watch(watcher)
    }
}

impl<R: Pod> Operation for Reply<'_, R> {
    type Value = R;

    fn test(&mut self) -> Result<bool> {
        self.call.test()
    }

    fn wait(self) -> Result<R> {
        Reply::wait(self)
    }
}

into_future!([R: Pod] Reply<'_, R>);

impl<M: Deref<Target = Mailer>> OpenCall<M> {
    #[inline]
    pub fn open(mailer: M, rank: usize) -> Self {
        OpenCall { number: mailer.engine().handlers.typed.calls.open(), mailer, rank }
    }

    /// It leaves the errors of other messages to other calls.
    #[inline]
    pub fn test(&self) -> Result<bool> {
        let engine = self.mailer.engine();
        if self.is_here() {
            return Ok(true);
        }
        am::require_outside_handlers("test")?;
        let polled = engine.poll(Serve::permitted()).and_then(|_| engine.require_alive());
        if self.is_here() { Ok(true) } else { polled.map(|()| false) }
    }

    #[inline]
    fn is_here(&self) -> bool {
        self.mailer.engine().handlers.typed.calls.has_outcome(self.number)
    }

    #[inline]
    #[track_caller]
    pub fn wait(&self, call: &'static str) -> Result<Vec<u8>> {
        am::require_polling(call)?;
        let (engine, calls) = (self.mailer.engine(), &self.mailer.engine().handlers.typed.calls);
        let outcome = || calls.has_outcome(self.number).then(|| calls.close(self.number)).flatten().transpose();
        engine.wait(Reason::Reply(self.rank), Serve::Everything, outcome)
    }
}

impl<M: Deref<Target = Mailer>> Watchable for OpenCall<M> {
    fn engine(&self) -> EngineOf<'_> {
        EngineOf(self.mailer.engine())
    }

    fn watch(&self, watcher: Watcher) -> Result<()> {
        Awaiting::wake_on_reply(self.mailer.engine(), watcher, self.number)
    }
}

impl<M: Deref<Target = Mailer>> Drop for OpenCall<M> {
    fn drop(&mut self) {
        let (engine, calls) = (self.mailer.engine(), &self.mailer.engine().handlers.typed.calls);
        let was_awaited = engine.awaiting.is_busy() && calls.is_awaited(self.number);
        if let Some(Err(error)) = calls.close(self.number) {
            engine.defer_error(error);
        }
        // The thread that waits for tasks may be asleep for this call alone.
        if was_awaited {
            engine.routes.doorbells.wake_threads();
        }
    }
}

fn decode<T: Pod>(bytes: &[u8]) -> Result<T> {
    bytemuck::try_pod_read_unaligned(bytes)
        .map_err(|_| Error::new(ErrorCode::BadArgument, format!("{} bytes are no `{}`", bytes.len(), type_name::<T>())))
}
