//! Requests and replies whose payload is ready.

use std::cell::Cell;
use std::ffi::c_int;

use farside::{Handler, Job, Token};

use super::envelope::{self, Content};
use super::handlers::{Context, FIRST_INDEX};
use crate::base::abi::{Flags, Rank, array, flag};
use crate::base::error::{OrEndJob, fatal, valid};
use crate::base::job::job;
use crate::gasnet::objects::client::client;
use crate::gasnet::objects::directory::DIRECTORY;
use crate::gasnet::objects::team::{Ends, Team, require_addresses};

/// In GASNet every request polls, and a client may count on that to hear of anything. A poll also ends the network's
/// batch, so here only one request in so many does.
const REQUESTS_PER_POLL: u32 = 256;

/// Where a message goes.
pub enum Target<'a, 'handler> {
    Request(&'static Job, usize, Ends),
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
            Target::Request(job, rank, _) if head.is_immediate() => {
                return job.try_request(*rank, handler, args, payload).or_end_job();
            }
            Target::Request(job, rank, _) => {
                job.request(*rank, handler, args, payload).or_end_job();
                follow_request(job, *rank);
            }
            Target::Reply(_) if head.is_immediate() && !self.has_room(payload.len()) => return false,
            Target::Reply(context) => take_token(context).reply(handler, args, payload).or_end_job(),
        }
        true
    }

    #[inline(always)]
    fn send_short(&mut self, head: Head<'_>) -> bool {
        if self.ends() == Ends::FIRST { self.send(head, &[]) } else { self.send_wrapped(head, Content::Short, &[]) }
    }

    #[inline(always)]
    pub fn send_medium(&mut self, head: Head<'_>, payload: &[u8]) -> bool {
        require_addresses(head.flags);
        let is_plain = !payload.is_empty() && self.ends() == Ends::FIRST;
        if is_plain { self.send(head, payload) } else { self.send_wrapped(head, Content::Medium, payload) }
    }

    pub fn send_long(&mut self, head: Head<'_>, payload: &[u8], address: usize) -> bool {
        require_addresses(head.flags);
        let landed = [address, payload.len()];
        if payload.is_empty() {
            return self.send_wrapped(head, Content::Long, bytemuck::bytes_of(&landed));
        }
        let Head { handler, args, .. } = head;
        let to = DIRECTORY.require(self.rank(), self.ends().remote).slice(address, payload.len());
        // Looking first, and then waiting if another sender was quicker, means that giving up never has an effect.
        if head.is_immediate() && !self.has_room(payload.len()) {
            return false;
        }
        if self.ends() != Ends::FIRST {
            job().put(to, payload).or_end_job();
            return self.send_wrapped(Head { flags: 0, ..head }, Content::Long, bytemuck::bytes_of(&landed));
        }
        match self {
            Target::Request(job, rank, _) => {
                job.request_long(to, handler, args, payload).or_end_job();
                if !head.is_immediate() {
                    follow_request(job, *rank);
                }
            }
            Target::Reply(context) => take_token(context).reply_long(to, handler, args, payload).or_end_job(),
        }
        true
    }

    #[cold]
    fn send_wrapped(&mut self, head: Head<'_>, content: Content, payload: &[u8]) -> bool {
        let endpoint = valid(client().endpoints.get(self.ends().local));
        if !matches!(content, Content::Notice) {
            endpoint.require_messages().or_end_job();
        }
        // A reply stays on its request's lane.
        let on_lane = matches!(self, Target::Request(..)).then(|| endpoint.enter()).flatten();
        let envelope = envelope::wrap(head.handler, content, self.ends(), payload);
        let is_sent = self.send(Head { handler: envelope::OPENER, ..head }, &envelope);
        if on_lane.is_some() {
            // The client's polls would not send what this lane holds back.
            job().raw().advance().or_end_job();
        }
        is_sent
    }

    #[inline(always)]
    pub fn ends(&self) -> Ends {
        match self {
            Target::Request(.., ends) => *ends,
            Target::Reply(context) => context.ends,
        }
    }

    pub fn has_room(&self, length: usize) -> bool {
        match self {
            Target::Request(job, rank, _) => job.raw().has_room_for_request(*rank, length),
            Target::Reply(context) => job().raw().has_room_for_reply(context.source, length),
        }
        .or_end_job()
    }

    fn rank(&self) -> usize {
        match self {
            Target::Request(_, rank, _) => *rank,
            Target::Reply(context) => context.source,
        }
    }
}

/// Tells `handler` on `rank` that a put is complete.
pub fn notify(team: Option<&Team>, rank: Rank, handler: u8, payload: &[u8]) {
    request(team, rank).send_wrapped(Head::new(handler, 0, &[]), Content::Notice, payload);
}

#[inline(always)]
pub fn take_token<'handler>(context: &mut Context<'handler>) -> Token<'handler> {
    context.token.take().unwrap_or_else(|| fatal!(InHandler, "only a request's handler may reply, and only once"))
}

/// Polls now and then. As in GASNet, a request to this rank has been handled when it returns.
#[inline(always)]
pub fn follow_request(job: &Job, rank: usize) {
    thread_local! {
        static REQUESTS: Cell<u32> = const { Cell::new(0) };
    }
    let count = REQUESTS.get().wrapping_add(1);
    REQUESTS.set(count);
    if count.is_multiple_of(REQUESTS_PER_POLL) || rank == job.rank() {
        poll(job, rank);
    }
}

#[inline(never)]
fn poll(job: &Job, rank: usize) {
    if rank == job.rank() { job.raw().deliver_own() } else { job.poll() }.or_end_job();
}

#[inline(always)]
pub fn request<'a>(team: Option<&Team>, rank: Rank) -> Target<'a, 'a> {
    let team = valid(team);
    let (rank, ends) = team.addressee(rank);
    Target::Request(team.job, rank, ends)
}

/// Exports the three forms of message for one kind of target. Each gives 1 if it gave up.
macro_rules! sends {
    (($($name:ident: $type:ty),*) => $target:expr, $is_usual:expr, $short:ident, $medium:ident, $long:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $short($($name: $type,)* index: u8, flags: Flags, args: *const u32, count: usize) -> c_int {
            // SAFETY: the header gives `count` arguments.
            let args = unsafe { std::slice::from_raw_parts(args, count) };
            // A second copy for the rest, so that the usual one needs no room on the stack for an envelope.
            #[cold]
            #[inline(never)]
            fn unusually($($name: $type,)* index: u8, flags: Flags, args: &[u32]) -> c_int {
                c_int::from(!$target.send_short(Head::new(index, flags, args)))
            }
            match $is_usual {
                true => c_int::from(!$target.send_short(Head::new(index, flags, args))),
                false => unusually($($name,)* index, flags, args),
            }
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
    (team: Option<&Team>, rank: Rank) => request(team, rank), team.is_some_and(|team| team.is_direct(rank)),
    farside_request_short, farside_request_medium, farside_request_long
);
sends!(
    (context: Option<&mut Context<'_>>) => Target::Reply(valid(context)),
    context.as_ref().is_some_and(|context| context.ends == Ends::FIRST),
    farside_reply_short, farside_reply_medium, farside_reply_long
);
