//! Typed messages. They all go to handler 0, which no program can register, and name a function by its number.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::dispatch::panic_text;
use super::handlers::Handler;
use super::send::Undelivered;
use super::token::{Message, Token};
use crate::base::error::{Error, ErrorCode, Result};
use crate::inspect::function_name;

pub(crate) const TYPED: Handler = Handler::at(0);
/// The function that does nothing. Its reply shows that the messages before it have been handled.
pub(crate) const ECHO: u32 = u32::MAX;
/// The ticket of a message that wants no reply.
pub(crate) const NO_REPLY: u32 = 0;
/// The first argument, which tells a typed message from a program's mistake.
const MARK: u32 = u32::from_be_bytes(*b"type");
/// The most bytes of an error's text in a reply. Every conduit carries that many.
const MOST_TEXT: usize = 400;

/// Takes the payload, and gives the bytes of the reply.
pub(crate) type Function = dyn Fn(&Token<'_>, &[u8]) -> Result<Vec<u8>> + Send + Sync;

/// Items that wait on this rank to be sent to a function, as an aggregator's do.
pub(crate) trait Buffered: Send + Sync {
    fn unsent_items(&self) -> u64;

    /// Hands `send` each payload that is waiting, with its rank and function.
    fn flush(&self, send: SendPayload<'_>) -> Result<()>;
}

pub(crate) type SendPayload<'a> = &'a mut dyn FnMut(usize, u32, &[u8]) -> Result<()>;

#[derive(Default)]
pub(crate) struct Typed {
    /// Each with the call that registered it.
    functions: RwLock<Vec<(Arc<Function>, &'static Location<'static>)>>,
    /// The function that was last called by a neighbour, and by any other rank. Only one thread at a time runs either.
    running: [AtomicU32; 2],
    /// By ticket: the calls that somebody still waits for, and their outcomes once they have come.
    calls: Mutex<HashMap<u32, Option<Result<Vec<u8>>>>>,
    last_ticket: AtomicU32,
    /// Those of the live aggregators.
    buffers: Mutex<Vec<Weak<dyn Buffered>>>,
}

/// The arguments of a request. A reply has an error's number, or 0, in place of the function.
pub(crate) fn args(function: u32, ticket: u32) -> [u32; 3] {
    [MARK, function, ticket]
}

impl Typed {
    /// Gives the function the next number.
    #[track_caller]
    pub fn push(&self, function: Arc<Function>) -> u32 {
        let mut functions = self.functions.write();
        functions.push((function, Location::caller()));
        functions.len() as u32 - 1
    }

    /// Undoes the last `push`.
    pub fn pop(&self) {
        let function = self.functions.write().pop();
        drop(function);
    }

    /// For reports: where the function that is running for a neighbour, or else for another rank, was registered.
    pub fn running(&self, is_far: bool) -> Option<&'static Location<'static>> {
        let number = self.running[usize::from(is_far)].load(Relaxed);
        self.functions.read().get(number as usize).map(|&(_, location)| location)
    }

    /// Makes items known to `quiesce` and to stall reports, for as long as they live.
    pub fn add_buffer(&self, buffer: Weak<dyn Buffered>) {
        let mut buffers = self.buffers.lock();
        buffers.retain(|buffer| buffer.strong_count() > 0);
        buffers.push(buffer);
    }

    pub fn buffers(&self) -> Vec<Arc<dyn Buffered>> {
        self.buffers.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn open_ticket(&self) -> u32 {
        let mut calls = self.calls.lock();
        loop {
            let ticket = self.last_ticket.fetch_add(1, Relaxed);
            if ticket != NO_REPLY && !calls.contains_key(&ticket) {
                calls.insert(ticket, None);
                return ticket;
            }
        }
    }

    pub fn has_outcome(&self, ticket: u32) -> bool {
        self.calls.lock().get(&ticket).is_some_and(Option::is_some)
    }

    /// Forgets a ticket, and gives its outcome if that has come.
    pub fn close_ticket(&self, ticket: u32) -> Option<Result<Vec<u8>>> {
        self.calls.lock().remove(&ticket).flatten()
    }

    pub(super) fn handle(&self, token: Token<'_>, message: Message<'_>) -> Result<()> {
        let &[MARK, number, ticket] = message.args() else {
            token.host.bounce(token.source(), Undelivered::NoHandler(TYPED.index()));
            return Ok(());
        };
        if !token.is_request() {
            return self.take_reply(token.source(), number, ticket, message.payload());
        }
        match self.run(&token, number, message.payload()) {
            outcome if ticket == NO_REPLY => outcome.map(drop),
            Ok(bytes) => token.reply(TYPED, &args(0, ticket), &bytes),
            Err(error) => {
                let text = error.summary().as_bytes();
                token.reply(TYPED, &args(error.code().number(), ticket), &text[..text.len().min(MOST_TEXT)])
            }
        }
    }

    fn run(&self, token: &Token<'_>, number: u32, payload: &[u8]) -> Result<Vec<u8>> {
        self.running[usize::from(!token.routes.is_neighbour(token.source()))].store(number, Relaxed);
        if number == ECHO {
            return Ok(Vec::new());
        }
        let function = self.functions.read().get(number as usize).cloned();
        let (function, location) =
            function.ok_or_else(|| Error::new(ErrorCode::NoSuchHandler, format!("there is no function {number}")))?;
        catch_unwind(AssertUnwindSafe(|| function(token, payload))).unwrap_or_else(|panic| {
            Err(Error::new(
                ErrorCode::HandlerPanicked,
                format!("{} panicked: {}", function_name(location), panic_text(panic)),
            ))
        })
    }

    fn take_reply(&self, source: usize, error: u32, ticket: u32, payload: &[u8]) -> Result<()> {
        let outcome = match ErrorCode::from_number(error) {
            None => Ok(payload.to_vec()),
            Some(code) => Err(Error::new(code, format!("on rank {source}, {}", String::from_utf8_lossy(payload)))),
        };
        match self.calls.lock().get_mut(&ticket) {
            Some(slot) => *slot = Some(outcome),
            // Nobody wants the value any more, but an error is still news.
            None => drop(outcome?),
        }
        Ok(())
    }
}
