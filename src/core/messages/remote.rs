//! Typed active messages: functions that every rank registers together, and any rank calls on any other.

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::Messenger;
use crate::am::typed::{self, Function, TYPED};
use crate::am::{self, Token};
use crate::base::error::{Error, ErrorCode, Result};
use crate::core::engine::Serve;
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
    messenger: &'job Messenger,
    rank: usize,
    ticket: u32,
    value: PhantomData<fn() -> R>,
}

/// The same function, from bytes to bytes.
pub(in crate::core) fn erase<A: Pod, R: Pod>(
    function: impl Fn(&Token<'_>, A) -> Result<R> + Send + Sync + 'static,
) -> Arc<Function> {
    Arc::new(move |token: &Token<'_>, payload: &[u8]| {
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
        self.messenger.send_to_function(rank, self.number, bytemuck::bytes_of(&argument))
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
        let reply =
            Reply { messenger, rank, ticket: messenger.engine.handlers.typed.open_ticket(), value: PhantomData };
        messenger.send_patiently(rank, TYPED, &typed::args(function, reply.ticket), payload).map(|()| reply)
    }
}

impl<R: Pod> Reply<'_, R> {
    /// One-sided: polls once, and says whether the reply is here.
    pub fn test(&self) -> Result<bool> {
        let is_here = || self.messenger.engine.handlers.typed.has_outcome(self.ticket);
        Ok(is_here() || self.messenger.engine.poll_for_program().map(|()| is_here())?)
    }

    /// One-sided: runs handlers until the reply is here.
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        am::require_polling("Reply::wait")?;
        let (engine, typed) = (&*self.messenger.engine, &self.messenger.engine.handlers.typed);
        let outcome = || typed.has_outcome(self.ticket).then(|| typed.close_ticket(self.ticket)).flatten().transpose();
        decode(&engine.wait(Reason::Reply(self.rank), Serve::Everything, outcome)?)
    }
}

impl<R> Drop for Reply<'_, R> {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.messenger.engine.handlers.typed.close_ticket(self.ticket) {
            self.messenger.engine.defer_error(error);
        }
    }
}

fn decode<T: Pod>(bytes: &[u8]) -> Result<T> {
    bytemuck::try_pod_read_unaligned(bytes)
        .map_err(|_| Error::new(ErrorCode::BadArgument, format!("{} bytes are no `{}`", bytes.len(), type_name::<T>())))
}
