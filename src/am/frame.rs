//! How an active message lies in a conduit's bytes and tag.
//!
//! The payload comes first, so that it is aligned and can be built before the rest is known. The arguments follow,
//! and for a long message its destination. The tag holds the handler, the number of arguments and the kind.

use bytemuck::{Pod, Zeroable};

use super::handlers::Handler;
use crate::base::error::{Error, ErrorCode, Result};
use crate::conduits::conduit::MAX_TRAILER;

/// The most 32-bit arguments in a message.
pub const MAX_ARGS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Short or medium.
    Plain,
    /// Long, with the payload already put.
    Landed,
    /// Long, with the payload in the message for the receiver to copy.
    Packed,
    /// A draft that was dropped.
    Void,
}

#[derive(Clone, Copy)]
pub(super) struct Tag(pub u16);

impl Tag {
    /// The tag is of no use if there are too many `args`.
    #[inline(always)]
    pub fn new(handler: Handler, args: &[u32], kind: Kind) -> Tag {
        Tag(u16::from(handler.index()) | (args.len() as u16) << 8 | (kind as u16) << 14)
    }

    #[inline(always)]
    pub fn handler(self) -> Handler {
        Handler::at(self.0 as u8)
    }

    #[inline(always)]
    pub fn args(self) -> usize {
        usize::from(self.0 >> 8 & 63)
    }

    /// The number of arguments, if the message is plain and has no more than it may.
    #[inline(always)]
    pub fn plain_args(self) -> Option<usize> {
        Some(usize::from(self.0 >> 8)).filter(|&args| args <= MAX_ARGS)
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.0 >> 14 {
            0 => Kind::Plain,
            1 => Kind::Landed,
            2 => Kind::Packed,
            _ => Kind::Void,
        }
    }
}

/// Where a long payload goes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Destination {
    pub segment: u64,
    pub offset: u64,
    pub length: u64,
}

const _: () = assert!(4 * MAX_ARGS + size_of::<Destination>() <= MAX_TRAILER);

#[inline(always)]
pub(super) fn check_sizes(args: usize, payload: usize, max_payload: usize) -> Result<()> {
    if args <= MAX_ARGS && payload <= max_payload { Ok(()) } else { Err(too_large(args, payload, max_payload)) }
}

#[cold]
fn too_large(args: usize, payload: usize, max_payload: usize) -> Error {
    if args > MAX_ARGS {
        return Error::new(
            ErrorCode::MessageTooLarge,
            format!("a message takes at most {MAX_ARGS} arguments, not {args}"),
        );
    }
    Error::new(ErrorCode::MessageTooLarge, format!("a payload of {payload} bytes is over the limit of {max_payload}"))
        .fix("stay within `Job::max_medium`, or send a long message")
}
