//! Requests and replies whose payload is ready.

use std::cell::Cell;
use std::ffi::c_int;

use farside::{Handler, Job, Token};

use super::envelope::{self, Content};
use super::handlers::{Context, FIRST_INDEX};
use crate::base::abi::{Flags, Rank, array, flag};
use crate::base::error::{OrEndJob, fatal, valid};
use crate::base::job::job;
use crate::objects::directory::DIRECTORY;
use crate::objects::team::{Team, require_addresses};

/// In GASNet every request polls, and a client may count on that to hear of anything. A poll also ends the network's
/// batch, so here only one request in so many does.
const REQUESTS_PER_POLL: u32 = 256;

/// Where a message goes.
pub enum Target<'a, 'handler> {
    Request(&'static Job, usize),
    Reply(&'a mut Context<'handler>),
}

/// All of a message but its payload.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub handler: Handler,
    pub flags: Flags,
    pub args: &'a [u32],
}

impl<'a> Head<'a> {
    #[inline(always)]
    pub fn new(index: u8, flags: Flags, args: &'a [u32]) -> Head<'a> {
        if index < FIRST_INDEX {
            refuse_index(index);
        }
        Head { handler: Handler::at(index), flags, args }
    }

    #[inline(always)]
    fn is_immediate(self) -> bool {
        self.flags & flag::IMMEDIATE != 0
    }
}

#[cold]
fn refuse_index(index: u8) -> ! {
    fatal!(NoSuchHandler, "there is no handler {index}, since a client's begin at {FIRST_INDEX}")
}

/// Each way of sending says whether the message went.
impl<'handler> Target<'_, 'handler> {
    #[inline(always)]
    pub fn send(&mut self, head: Head<'_>, payload: &[u8]) -> bool {
        let Head { handler, args, .. } = head;
        match self {
            Target::Request(job, rank) if head.is_immediate() => {
                return job.try_request(*rank, handler, args, payload).or_end_job();
            }
            Target::Request(job, rank) => {
                job.request(*rank, handler, args, payload).or_end_job();
                poll_at_times(job);
            }
            Target::Reply(_) if head.is_immediate() && !self.has_room(payload.len()) => return false,
            Target::Reply(context) => take_token(context).reply(handler, args, payload).or_end_job(),
        }
        true
    }

    #[inline(always)]
    pub fn send_medium(&mut self, head: Head<'_>, payload: &[u8]) -> bool {
        require_addresses(head.flags);
        if payload.is_empty() { self.send_wrapped(head, Content::Medium, 0, &[]) } else { self.send(head, payload) }
    }

    pub fn send_long(&mut self, head: Head<'_>, payload: &[u8], address: usize) -> bool {
        require_addresses(head.flags);
        if payload.is_empty() {
            return self.send_wrapped(head, Content::Long, address, &[]);
        }
        let (Head { handler, args, .. }, to) = (head, DIRECTORY.require(self.rank(), 0).slice(address, payload.len()));
        // Looking first, and then waiting if another sender was quicker, means that giving up never has an effect.
        if head.is_immediate() && !self.has_room(payload.len()) {
            return false;
        }
        match self {
            Target::Request(job, _) => {
                job.request_long(to, handler, args, payload).or_end_job();
                if !head.is_immediate() {
                    poll_at_times(job);
                }
            }
            Target::Reply(context) => take_token(context).reply_long(to, handler, args, payload).or_end_job(),
        }
        true
    }

    #[cold]
    fn send_wrapped(&mut self, head: Head<'_>, content: Content, address: usize, payload: &[u8]) -> bool {
        self.send(Head { handler: envelope::OPENER, ..head }, &envelope::wrap(head.handler, content, address, payload))
    }

    pub fn has_room(&self, length: usize) -> bool {
        match self {
            Target::Request(job, rank) => job.raw().has_room_for_request(*rank, length),
            Target::Reply(context) => job().raw().has_room_for_reply(context.source, length),
        }
        .or_end_job()
    }

    fn rank(&self) -> usize {
        match self {
            Target::Request(_, rank) => *rank,
            Target::Reply(context) => context.source,
        }
    }
}

/// Tells `handler` on `rank` that a put is complete.
pub fn notify(rank: usize, handler: u8, payload: &[u8]) {
    Target::Request(job(), rank).send_wrapped(Head::new(handler, 0, &[]), Content::Notice, 0, payload);
}

#[inline(always)]
pub fn take_token<'handler>(context: &mut Context<'handler>) -> Token<'handler> {
    context.token.take().unwrap_or_else(|| fatal!(InHandler, "only a request's handler may reply, and only once"))
}

#[inline(always)]
pub fn poll_at_times(job: &Job) {
    thread_local! {
        static REQUESTS: Cell<u32> = const { Cell::new(0) };
    }
    let count = REQUESTS.get().wrapping_add(1);
    REQUESTS.set(count);
    if count.is_multiple_of(REQUESTS_PER_POLL) {
        poll(job);
    }
}

#[inline(never)]
fn poll(job: &Job) {
    job.poll().or_end_job();
}

#[inline(always)]
pub fn request<'a>(team: Option<&Team>, rank: Rank) -> Target<'a, 'a> {
    let team = valid(team);
    Target::Request(team.job, team.addressee(rank))
}

/// Exports the three forms of message for one kind of target. Each gives 1 if it gave up.
macro_rules! sends {
    (($($name:ident: $type:ty),*) => $target:expr, $short:ident, $medium:ident, $long:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $short($($name: $type,)* index: u8, flags: Flags, args: *const u32, count: usize) -> c_int {
            // SAFETY: the header gives `count` arguments.
            let head = Head::new(index, flags, unsafe { std::slice::from_raw_parts(args, count) });
            c_int::from(!$target.send(head, &[]))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $medium(
            $($name: $type,)* index: u8, flags: Flags, args: *const u32, count: usize, payload: *const u8, length: usize,
        ) -> c_int {
            // SAFETY: the header gives `count` arguments, and the caller `length` bytes.
            let (args, payload) = unsafe { (std::slice::from_raw_parts(args, count), array(payload, length)) };
            c_int::from(!$target.send_medium(Head::new(index, flags, args), payload))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $long(
            $($name: $type,)* index: u8, flags: Flags, args: *const u32, count: usize, payload: *const u8, length: usize,
            address: usize,
        ) -> c_int {
            // SAFETY: as above.
            let (args, payload) = unsafe { (std::slice::from_raw_parts(args, count), array(payload, length)) };
            c_int::from(!$target.send_long(Head::new(index, flags, args), payload, address))
        }
    };
}

sends!(
    (team: Option<&Team>, rank: Rank) => request(team, rank),
    farside_request_short, farside_request_medium, farside_request_long
);
sends!(
    (context: Option<&mut Context<'_>>) => Target::Reply(valid(context)),
    farside_reply_short, farside_reply_medium, farside_reply_long
);
