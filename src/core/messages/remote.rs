//! Typed active messages: functions that every rank registers together, and any rank calls on any other.

use std::any::type_name;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use sha2::{Digest, Sha256};

use super::barrier::{Ballot, Call};
use super::job::Job;
use super::progress::Serve;
use super::wait::Reason;
use super::watch::Kind;
use crate::am::typed::{self, Function, NO_REPLY, TYPED};
use crate::am::{self, Token};
use crate::base::error::{Error, ErrorCode, Result};

/// A function from `A` to `R` that can be called on any rank. See [`Job::register_function`].
pub struct RemoteFunction<'job, A, R> {
    job: &'job Job,
    number: u32,
    signature: PhantomData<fn(A) -> R>,
}

/// The reply to a call that is under way. If it is dropped, the call still takes place.
#[must_use = "the reply comes from `wait`"]
pub struct Reply<'job, R> {
    job: &'job Job,
    rank: usize,
    ticket: u32,
    value: PhantomData<fn() -> R>,
}

/// Typed active messages.
impl Job {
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
        let erased = move |token: &Token<'_>, payload: &[u8]| {
            function(token, decode(payload)?).map(|value| bytemuck::bytes_of(&value).to_vec())
        };
        Ok(RemoteFunction { job: self, number: self.register_typed::<A, R>(Arc::new(erased))?, signature: PhantomData })
    }

    /// Collective: gives a function the same number on every rank, or fails on all.
    #[track_caller]
    pub(super) fn register_typed<A, R>(&self, function: Arc<Function>) -> Result<u32> {
        let (caller, typed) = (Location::caller(), &self.runtime.handlers.typed);
        let signature = (caller.file(), type_name::<A>(), size_of::<A>(), type_name::<R>(), size_of::<R>());
        let digest = bytemuck::pod_read_unaligned(&Sha256::digest(format!("{signature:?}"))[..8]);
        let mut turn = self.runtime.take_turn(Call::Register)?;
        // A rank that passes the vote first may call it while this one still waits.
        let number = typed.push(function);
        turn.vote(Ballot::new(Call::Register, [caller.line().into(), digest]), Serve::permitted())
            .and_then(|_| {
                self.require_fit::<A>().and(self.require_fit::<R>()).map_err(|error| self.runtime.shared(error))
            })
            .inspect_err(|_| typed.pop())?;
        Ok(number)
    }

    fn require_fit<T>(&self) -> Result<()> {
        let (size, most) = (size_of::<T>(), self.max_medium());
        if size <= most {
            return Ok(());
        }
        let summary = format!("`{}` has {size} bytes, and a message takes {most}", type_name::<T>());
        Err(Error::new(ErrorCode::MessageTooLarge, summary).fix("put the data, and send a `GlobalSlice` that names it"))
    }

    #[track_caller]
    pub(super) fn start_typed<R>(&self, rank: usize, function: u32, payload: &[u8]) -> Result<Reply<'_, R>> {
        let reply = Reply { job: self, rank, ticket: self.runtime.handlers.typed.open_ticket(), value: PhantomData };
        self.request(rank, TYPED, &typed::args(function, reply.ticket), payload).map(|()| reply)
    }
}

impl<'job, A: Pod, R: Pod> RemoteFunction<'job, A, R> {
    /// One-sided: calls it on `rank`, and runs handlers until the reply is here.
    #[track_caller]
    pub fn call(self, rank: usize, argument: A) -> Result<R> {
        self.start_call(rank, argument)?.wait()
    }

    /// One-sided: starts a call. One thread's calls to one rank run in the order made.
    #[track_caller]
    pub fn start_call(self, rank: usize, argument: A) -> Result<Reply<'job, R>> {
        let reply = self.job.start_typed(rank, self.number, bytemuck::bytes_of(&argument))?;
        self.job.runtime.count(Kind::Call, Some(rank), 0);
        Ok(reply)
    }

    /// One-sided: calls it without asking for a reply. [`Job::quiesce`] waits until it has run.
    pub fn send(self, rank: usize, argument: A) -> Result<()> {
        self.job.request(rank, TYPED, &typed::args(self.number, NO_REPLY), bytemuck::bytes_of(&argument))
    }
}

impl<A, R> Clone for RemoteFunction<'_, A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for RemoteFunction<'_, A, R> {}

impl<R: Pod> Reply<'_, R> {
    /// One-sided: polls once, and says whether the reply is here.
    pub fn test(&self) -> Result<bool> {
        let is_here = || self.job.runtime.handlers.typed.has_outcome(self.ticket);
        Ok(is_here() || self.job.poll().map(|()| is_here())?)
    }

    /// One-sided: runs handlers until the reply is here.
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        am::require_polling("Reply::wait")?;
        let (runtime, typed) = (&*self.job.runtime, &self.job.runtime.handlers.typed);
        let outcome = || typed.has_outcome(self.ticket).then(|| typed.close_ticket(self.ticket)).flatten().transpose();
        decode(&runtime.wait(Reason::Reply(self.rank), Serve::Everything, outcome)?)
    }
}

impl<R> Drop for Reply<'_, R> {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.job.runtime.handlers.typed.close_ticket(self.ticket) {
            self.job.runtime.defer_error(error);
        }
    }
}

fn decode<T: Pod>(bytes: &[u8]) -> Result<T> {
    bytemuck::try_pod_read_unaligned(bytes)
        .map_err(|_| Error::new(ErrorCode::BadArgument, format!("{} bytes are no `{}`", bytes.len(), type_name::<T>())))
}
