//! Running the handler that a message names. Nothing that a message or a handler does unwinds into the conduit.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::context::{Entered, IN_HANDLER};
use super::frame::{Destination, Kind, MAX_ARGS, Tag};
use super::handlers::{Handler, Handlers};
use super::send::{Host, Undelivered};
use super::token::{Message, Token};
use crate::base::address::Address;
use crate::base::copy;
use crate::base::error::{Error, ErrorCode};
use crate::base::pointer::GlobalSlice;
use crate::conduits::conduit::{Class, Incoming};
use crate::conduits::software::Memory;

#[inline(always)]
pub(crate) fn dispatch(host: &impl Host, handlers: &Handlers, class: Class, incoming: Incoming<'_>) {
    let (Incoming { source, bytes, .. }, tag) = (incoming, Tag(incoming.tag));
    // Each way makes its own token: copying one that has just been written would stall the CPU.
    let token = || Token { host, routes: host.routes(), source: source as u32, class };
    if let Some(args) = tag.plain_args()
        && let Some((payload, args)) = split_args(bytes, args)
        && let Ok(args) = bytemuck::try_cast_slice(args)
    {
        return run(handlers, tag.handler(), token, Message { args, payload, landed: None });
    }
    copy::seldom();
    if unpack_and_run(handlers, tag, token(), bytes).is_none() {
        host.discard();
    }
}

#[inline(always)]
fn split_args(bytes: &[u8], args: usize) -> Option<(&[u8], &[u8])> {
    bytes.split_at_checked(bytes.len().checked_sub(4 * args)?)
}

/// For long messages, and arguments that the payload has left unaligned. `None` if the message is malformed.
#[inline(never)]
fn unpack_and_run(handlers: &Handlers, tag: Tag, token: Token<'_>, bytes: &[u8]) -> Option<()> {
    if tag.kind() == Kind::Plain && tag.args() == 3 {
        // Typed messages have three, behind payloads of any length.
        let (payload, args) = bytes.split_last_chunk::<12>()?;
        let args: [u32; 3] = bytemuck::pod_read_unaligned(args);
        run(handlers, tag.handler(), || Token { ..token }, Message { args: &args, payload, landed: None });
        return Some(());
    }
    let (bytes, destination) = match tag.kind() {
        Kind::Void => return Some(()),
        Kind::Plain => (bytes, None),
        Kind::Landed | Kind::Packed => {
            let (bytes, destination) = bytes.split_last_chunk::<{ size_of::<Destination>() }>()?;
            (bytes, Some(bytemuck::pod_read_unaligned::<Destination>(destination)))
        }
    };
    let (mut payload, unaligned) = split_args(bytes, tag.args())?;
    let mut args = [0; MAX_ARGS];
    let args = args.get_mut(..tag.args())?;
    bytemuck::cast_slice_mut(args).copy_from_slice(unaligned);
    let mut landed = None;
    if let Some(Destination { segment, offset, length }) = destination {
        let (segment, length) = (segment.try_into().ok()?, length as usize);
        let segments = &token.routes.segments;
        let pinned = segments.pin(segment);
        let Some(target) = segments.own(segment, offset, length) else {
            drop(pinned);
            token.host.bounce(token.source(), Undelivered::Refused(segments.refusal(segment)));
            return Some(());
        };
        if tag.kind() == Kind::Packed {
            // SAFETY: `own` has checked `length` bytes at `target`.
            unsafe { copy::write(target, payload.get(..length)?) };
        }
        landed = Some(GlobalSlice::new(Address { rank: token.rank(), segment, offset }, length));
        payload = &payload[..0];
    }
    run(handlers, tag.handler(), || Token { ..token }, Message { args, payload, landed: landed.as_ref() });
    Some(())
}

#[inline(always)]
fn run<'a>(handlers: &Handlers, handler: Handler, token: impl Fn() -> Token<'a>, message: Message<'_>) {
    let Token { host, source, .. } = token();
    let _inside = Entered::<IN_HANDLER>::new();
    let Some(function) = handlers.get(handler) else {
        return host.bounce(source as usize, Undelivered::NoHandler(handler.index()));
    };
    match catch_unwind(AssertUnwindSafe(|| function(token(), message))) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => host.defer(error),
        Err(panic) => host.defer(panicked(handler, panic)),
    }
}

#[cold]
fn panicked(handler: Handler, panic: Box<dyn Any + Send>) -> Error {
    Error::new(ErrorCode::HandlerPanicked, format!("handler {} panicked: {}", handler.index(), panic_text(panic)))
}

pub(super) fn panic_text(panic: Box<dyn Any + Send>) -> String {
    let text = panic
        .downcast::<String>()
        .map(|text| *text)
        .or_else(|panic| panic.downcast::<&str>().map(|text| text.to_string()));
    // Dropping a payload of any other type could panic again.
    text.map_err(std::mem::forget).unwrap_or_else(|()| "no message".into())
}
