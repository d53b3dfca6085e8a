//! What a handler is given: the message, and a token with which to reply and to reach global memory.

use std::ops::RangeInclusive;

use bytemuck::Pod;

use super::context::{refuse_reply, require_unguarded};
use super::draft::Draft;
use super::handlers::Handler;
use super::send::{Host, Patience, Sender};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::GlobalSlice;
use crate::conduits::conduit::Class;
use crate::conduits::routes::Routes;

/// The contents of an active message.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub(super) args: &'a [u32],
    pub(super) payload: &'a [u8],
    pub(super) landed: Option<&'a GlobalSlice<u8>>,
}

impl<'a> Message<'a> {
    /// The arguments, as many as were sent.
    #[inline]
    pub fn args(&self) -> &'a [u32] {
        self.args
    }

    /// A medium message's payload, aligned to 8 bytes. It is empty for a short or long message.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Where a long message's payload lies in this rank's segment. It is all there.
    #[inline]
    pub fn landed(&self) -> Option<GlobalSlice<u8>> {
        self.landed.copied()
    }
}

/// A handler's context. Replying consumes it, so a request gets at most one reply.
///
/// ```
/// let job = farside::init()?;
/// let print = job.register(|token, message| Ok(println!("{} says {:?}", token.source(), message.args())))?;
/// let double = job.register(move |token, message| token.reply(print, &[2 * message.args()[0]], &[]))?;
/// job.request(0, double, &[21], &[])?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Token<'a> {
    pub(super) host: &'a dyn Host,
    pub(super) routes: &'a Routes,
    pub(super) source: u32,
    pub(super) class: Class,
}

impl<'a> Token<'a> {
    /// The rank that sent the message.
    #[inline]
    pub fn source(&self) -> usize {
        self.source as usize
    }

    /// The rank that the handler runs on.
    pub fn rank(&self) -> usize {
        self.host.rank()
    }

    /// Whether the message is a request, which may be replied to.
    #[inline]
    pub fn is_request(&self) -> bool {
        self.class == Class::Request
    }

    /// One-sided: [`Job::put`](crate::Job::put). It depends on no handler anywhere, so a handler may wait for it.
    pub fn put<T: Pod>(&self, to: impl Into<GlobalSlice<T>>, values: &[T]) -> Result<()> {
        self.host.put_bytes(to.into().cast(), bytemuck::cast_slice(values))
    }

    /// One-sided: [`Job::get`](crate::Job::get).
    pub fn get<T: Pod>(&self, from: impl Into<GlobalSlice<T>>, values: &mut [T]) -> Result<()> {
        self.host.get_bytes(from.into().cast(), bytemuck::cast_slice_mut(values))
    }

    /// One-sided: sends a short or medium reply. While it waits for room, it runs reply handlers only.
    #[inline(always)]
    pub fn reply(self, handler: Handler, args: &[u32], payload: &[u8]) -> Result<()> {
        let routes = self.routes;
        self.sender()?.send(routes, handler, args, payload).map(drop)
    }

    /// One-sided: sends a long reply, whose payload lands at `to` in the requester's segment.
    pub fn reply_long<T: Pod>(self, to: GlobalSlice<T>, handler: Handler, args: &[u32], payload: &[T]) -> Result<()> {
        if to.rank() != self.source() {
            let summary = format!("a long reply to rank {} cannot land on rank {}", self.source, to.rank());
            return Err(Error::new(ErrorCode::BadArgument, summary));
        }
        self.sender()?.send_long(handler, args, bytemuck::cast_slice(payload), to.cast()).map(drop)
    }

    /// One-sided: starts a reply whose payload is built in place, in a buffer of one of these `sizes`.
    pub fn prepare_reply(self, sizes: RangeInclusive<usize>) -> Result<Draft<'a>> {
        Ok(Draft::prepare(self.sender()?, sizes)?.expect("a patient sender gets room"))
    }

    #[inline(always)]
    fn sender(self) -> Result<Sender<'a, dyn Host + 'a>> {
        if !self.is_request() {
            return Err(refuse_reply("a reply's handler may not reply"));
        }
        require_unguarded()?;
        Ok(Sender { host: self.host, peer: self.source(), class: Class::Reply, patience: Patience::Wait })
    }
}

/// A second token for the same message, for a handler that may drop a [`Draft`] and then reply in another way. It must
/// see to it that only one of the two replies, since flow control counts on that.
#[inline]
pub fn duplicate_token<'a>(token: &Token<'a>) -> Token<'a> {
    Token { ..*token }
}
