//! Messages in two steps: prepare agrees on a buffer, and commit sends from it.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;

use farside::raw::Draft;
use farside::{Job, Token};

use super::envelope::max_medium;
use super::handlers::Context;
use super::send::{Head, Target, follow_request, request, take_token};
use crate::base::abi::{Flags, Rank, array, flag};
use crate::base::error::{OrEndJob, fatal, fault, require_no_flags, status, valid};
use crate::base::job::job;
use crate::gasnet::calls::rma::Release;
use crate::gasnet::completion::event::Handle;
use crate::gasnet::objects::team::{Ends, Team, require_addresses};

/// The header's `FARSIDE_MAX_LONG` and `FARSIDE_MAX_LONG_ALLOCATED`.
const MAX_LONG: usize = 0x7fff_ffff;
const MAX_LONG_ALLOCATED: usize = 1 << 20;

/// It begins as `struct farside_source`. `prepared` is `None` while it is not in use.
#[repr(C)]
struct Source {
    address: *mut u8,
    size: usize,

    prepared: Option<Prepared>,
}

/// The lifetimes are really those of the handler, if it is a reply, which commits or cancels before it returns.
struct Prepared {
    target: Peer,
    is_long: bool,
    release: Release,
    buffer: Buffer,
}

#[derive(Clone, Copy)]
enum Peer {
    Request(&'static Job, usize, Ends),
    Reply(*mut Context<'static>),
}

enum Buffer {
    Clients,
    /// Room that is held for the message itself.
    Draft(Draft<'static>),
    Allocated(#[allow(dead_code, reason = "it is used through its address")] Vec<u128>),
}

thread_local! {
    /// One for a request, and one for a reply, since committing a request may run a handler. They have no destructor,
    /// since a client's exit handlers run after those.
    static SOURCES: UnsafeCell<ManuallyDrop<[Source; 2]>> = const {
        UnsafeCell::new(ManuallyDrop::new([const { Source { address: std::ptr::null_mut(), size: 0, prepared: None } }; 2]))
    };
}

impl Peer {
    /// # Safety
    /// For a reply, its handler is still running, and nothing else uses the context while the result lives.
    unsafe fn target<'a>(self) -> Target<'a, 'static> {
        match self {
            Peer::Request(job, rank, ends) => Target::Request(job, rank, ends),
            // SAFETY: the caller's promise.
            Peer::Reply(context) => Target::Reply(valid(unsafe { context.as_mut() })),
        }
    }
}

/// What a client asks of prepare.
struct Wish {
    buffer: *mut u8,
    least: usize,
    most: usize,
    release: Release,
    flags: Flags,
    is_long: bool,
}

/// Gives null if the flags let it give up, and it did.
///
/// # Safety
/// As for [`Peer::target`].
unsafe fn prepare(peer: Peer, Wish { buffer, least, most, release, flags, is_long }: Wish) -> *mut Source {
    require_addresses(flags);
    let limit = match is_long {
        false => max_medium(job()),
        true if buffer.is_null() => MAX_LONG_ALLOCATED,
        true => MAX_LONG,
    };
    let (size, is_immediate) = (most.min(limit), flags & flag::IMMEDIATE != 0);
    if least > size {
        fatal!(
            MessageTooLarge,
            "no payload has at least {least} bytes and at most {most}, within the limit of {limit}"
        );
    }
    let source = SOURCES.with(UnsafeCell::get).cast::<Source>().wrapping_add(matches!(peer, Peer::Reply(_)).into());
    // SAFETY: the source is this thread's.
    if unsafe { (*source).prepared.is_some() } {
        fatal!(InHandler, "this thread has prepared a message already, and must commit or cancel that first");
    }
    // SAFETY: the caller's promise.
    let target = unsafe { peer.target() };
    if is_immediate && !target.has_room(size) {
        return std::ptr::null_mut();
    }
    let (address, buffer) = if !buffer.is_null() {
        (buffer, Buffer::Clients)
    } else if is_long || size == 0 || target.ends() != Ends::FIRST {
        let mut memory = Vec::<u128>::with_capacity(size.div_ceil(size_of::<u128>()));
        (memory.as_mut_ptr().cast(), Buffer::Allocated(memory))
    } else {
        let Some(mut draft) = draft(target, size, is_immediate) else { return std::ptr::null_mut() };
        (draft.payload().as_mut_ptr(), Buffer::Draft(draft))
    };
    // SAFETY: as above, and it holds nothing to drop.
    unsafe {
        source.write(Source { address, size, prepared: Some(Prepared { target: peer, is_long, release, buffer }) })
    };
    source
}

fn draft(target: Target<'_, 'static>, size: usize, is_immediate: bool) -> Option<Draft<'static>> {
    match target {
        Target::Request(job, rank, _) if is_immediate => job.raw().try_prepare_request(rank, size..=size).or_end_job(),
        Target::Request(job, rank, _) => Some(job.raw().prepare_request(rank, size..=size).or_end_job()),
        Target::Reply(context) => {
            // The handler keeps its right to reply until it commits, since it may cancel and reply in another way.
            let token: Token<'static> = take_token(context);
            context.token = Some(farside::raw::duplicate_token(&token));
            Some(token.prepare_reply(size..=size).or_end_job())
        }
    }
}

fn to_rank(team: Option<&Team>, rank: Rank) -> Peer {
    let Target::Request(job, rank, ends) = request(team, rank) else { unreachable!("`request` gives a request") };
    Peer::Request(job, rank, ends)
}

/// Exports one of the four calls that prepare.
macro_rules! export {
    ($call:ident($($name:ident: $type:ty),*) => $peer:expr, $is_long:literal $(, $address:ident)?) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $call(
            $($name: $type,)* buffer: *mut u8, least: usize, most: usize, $($address: usize,)? release: Release,
            flags: Flags, _: c_uint,
        ) -> *mut Source {
            // SAFETY: a token comes from the handler that is running.
            unsafe { prepare($peer, Wish { buffer, least, most, release, flags, is_long: $is_long }) }
        }
    };
}

export!(gex_AM_PrepareRequestMedium(team: Option<&Team>, rank: Rank) => to_rank(team, rank), false);
export!(gex_AM_PrepareRequestLong(team: Option<&Team>, rank: Rank) => to_rank(team, rank), true, _address);
export!(gex_AM_PrepareReplyMedium(context: *mut Context<'static>) => Peer::Reply(context), false);
export!(gex_AM_PrepareReplyLong(context: *mut Context<'static>) => Peer::Reply(context), true, _address);

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_commit(
    source: Option<&mut Source>,
    index: u8,
    flags: Flags,
    args: *const u32,
    count: usize,
    length: usize,
    address: usize,
) -> c_int {
    let source = valid(source);
    let Some(Prepared { target: peer, is_long, release, buffer }) = source.prepared.take() else {
        fatal!(BadArgument, "the source descriptor has been committed or cancelled already")
    };
    if length > source.size {
        fatal!(MessageTooLarge, "a payload of {length} bytes is over the {} that were prepared", source.size);
    }
    // SAFETY: the header gives `count` arguments. A reply is committed by its handler.
    let (head, mut target) = unsafe { (Head::new(index, flags, array(args, count)), peer.target()) };
    match buffer {
        Buffer::Draft(draft) if length > 0 => {
            draft.send(head.handler, head.args, length).or_end_job();
            match target {
                Target::Request(job, rank, _) => follow_request(job, rank),
                Target::Reply(context) => drop(take_token(context)),
            }
        }
        Buffer::Draft(draft) => {
            drop(draft);
            target.send_medium(Head { flags: 0, ..head }, &[]);
        }
        buffer => {
            // SAFETY: the buffer has `size` bytes, and the client has filled these.
            let payload = unsafe { array(source.address, length) };
            if !(if is_long { target.send_long(head, payload, address) } else { target.send_medium(head, payload) }) {
                source.prepared = Some(Prepared { target: peer, is_long, release, buffer });
                return 1;
            }
        }
    }
    // SAFETY: the client gave a valid `lc_opt`.
    unsafe { release.report(Handle::COMPLETE) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn farside_cancel(source: Option<&mut Source>, flags: Flags) -> c_int {
    status(|| {
        require_no_flags("gex_AM_Cancel*", flags)?;
        let prepared = source.and_then(|source| source.prepared.take());
        prepared.map(drop).ok_or_else(|| fault!(BadArgument, "the source descriptor is not one that was prepared"))
    })
}
