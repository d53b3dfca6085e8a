//! Typed messages. They all go to handler 0, which no program can register, and name a function by its number.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::calls::{Calls, NO_REPLY};
use super::cascade::Cascade;
use super::dispatch::panic_text;
use super::handlers::Handler;
use super::send::Undelivered;
use super::token::{Message, Token};
use crate::base::error::{Error, ErrorCode, Result};
use crate::inspect::function_name;

pub(crate) const TYPED: Handler = Handler::at(0);
/// The function that does nothing. Its reply shows that the messages before it have been handled.
pub(crate) const ECHO: u32 = LENT - 1;
/// The function that takes batches to forward. It is the first on every rank.
pub(crate) const FORWARD: u32 = 0;
/// In a function's number: the message is part of the [`Cascade`].
pub(crate) const COUNTED: u32 = 1 << 31;
/// In a function's number, or in place of a reply's error: the payload only says where to get the real one.
pub(crate) const LENT: u32 = 1 << 30;
/// The first argument, which tells a typed message from a program's mistake.
const MARK: u32 = u32::from_be_bytes(*b"type");
/// The most bytes of an error's text in a reply. Every conduit carries that many.
const MOST_TEXT: usize = 400;

/// Takes the payload and whether a reply is wanted, and gives the bytes of the reply.
pub(crate) type Function = dyn Fn(&Token<'_>, &[u8], bool) -> Result<Vec<u8>> + Send + Sync;

/// Items that wait on this rank to be sent to a function, as an aggregator's do.
pub(crate) trait Buffered: Send + Sync {
    fn unsent_items(&self) -> u64;

    /// Hands `send` each payload that is waiting, with its rank and function.
    fn flush(&self, send: SendPayload<'_>) -> Result<()>;
}

pub(crate) type SendPayload<'a> = &'a mut dyn FnMut(usize, u32, &[u8]) -> Result<()>;

#[derive(Default)]
pub(crate) struct Typed {
    functions: RwLock<Vec<Entry>>,
    /// The function that was last called by a neighbour, and by any other rank. With several handler threads, a
    /// report may name the function of another thread.
    running: [AtomicU32; 2],
    pub calls: Calls,
    pub cascade: Mutex<Cascade>,
    /// Those of the live aggregators.
    buffers: Mutex<Vec<Weak<dyn Buffered>>>,
}

/// A function, unless it has been freed, and the call that registered it.
type Entry = (Option<Arc<Function>>, &'static Location<'static>);

/// The arguments of a request. A reply has an error's number, or 0, in place of the function.
pub(crate) fn args(function: u32, call: u32) -> [u32; 3] {
    [MARK, function, call]
}

impl Typed {
    /// The number that the next function gets.
    pub fn next_number(&self) -> u32 {
        self.functions.read().len() as u32
    }

    #[track_caller]
    pub fn push(&self, function: Arc<Function>) {
        self.functions.write().push((Some(function), Location::caller()));
    }

    /// Later messages for the function are errors. One that is running goes on.
    pub fn free(&self, number: u32) {
        let function = self.functions.write().get_mut(number as usize).and_then(|(function, _)| function.take());
        drop(function);
    }

    /// Drops every function, since they may keep the engine that keeps them.
    pub fn free_all(&self) {
        (0..self.next_number()).for_each(|number| self.free(number));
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

    pub(super) fn handle(&self, token: Token<'_>, message: Message<'_>) -> Result<()> {
        let &[MARK, number, call] = message.args() else {
            token.host.bounce(token.source(), Undelivered::NoHandler(TYPED.index()));
            return Ok(());
        };
        if !token.is_request() {
            if self.calls.complete(call, outcome_of(&token, number, message.payload()))? {
                // The thread that waits for tasks may have nothing left to wait for.
                token.routes.doorbells.wake_threads();
            }
            return Ok(());
        }
        let (is_counted, routes) = (number & COUNTED != 0, token.routes);
        if is_counted {
            self.cascade.lock().begin_handler(token.source());
        }
        let payload = whole_payload(&token, number, message.payload());
        let outcome =
            payload.and_then(|payload| self.run(&token, token.source(), number, (&payload, call != NO_REPLY)));
        let replied = if call == NO_REPLY { outcome.map(drop) } else { reply(token, call, outcome) };
        if is_counted {
            self.cascade.lock().end_handler();
            // Another thread may be waiting for the cascade's end.
            routes.doorbells.wake_threads();
        }
        replied
    }

    /// Runs a function for `source`, which differs from the token's if another rank has forwarded the payload.
    pub fn run(
        &self,
        token: &Token<'_>,
        source: usize,
        number: u32,
        (payload, wants_reply): (&[u8], bool),
    ) -> Result<Vec<u8>> {
        let number = number & !(COUNTED | LENT);
        self.running[usize::from(!token.routes.is_neighbour(token.source()))].store(number, Relaxed);
        if number == ECHO {
            return Ok(Vec::new());
        }
        let entry = self.functions.read().get(number as usize).cloned();
        let missing = |summary: String| Err(Error::new(ErrorCode::NoSuchHandler, summary));
        match entry {
            Some((Some(function), location)) => {
                catching(location, || function(&Token { source: source as u32, ..*token }, payload, wants_reply))
            }
            Some((None, location)) => missing(format!("the scope of {} has ended", function_name(location))),
            None => missing(format!("there is no function {number}")),
        }
    }
}

/// Turns a panic of the function that was registered at `location` into an error.
#[inline]
pub(crate) fn catching<T>(location: &Location<'_>, function: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(function)).unwrap_or_else(|panic| {
        let summary = format!("{} panicked: {}", function_name(location), panic_text(panic));
        Err(Error::new(ErrorCode::HandlerPanicked, summary))
    })
}

fn whole_payload<'a>(token: &Token<'_>, number: u32, payload: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    if number & LENT == 0 { Ok(payload.into()) } else { token.host.fetch_lent(payload).map(Cow::from) }
}

fn reply(token: Token<'_>, call: u32, outcome: Result<Vec<u8>>) -> Result<()> {
    let fit = |bytes: Vec<u8>| match bytes.len() <= token.routes.max_medium() {
        true => Ok((0, bytes)),
        false => token.host.lend(bytes).map(|ticket| (LENT, ticket)),
    };
    match outcome.and_then(fit) {
        Ok((form, bytes)) => token.reply(TYPED, &args(form, call), &bytes),
        Err(error) => {
            let text = error.summary().as_bytes();
            token.reply(TYPED, &args(error.code().number(), call), &text[..text.len().min(MOST_TEXT)])
        }
    }
}

fn outcome_of(token: &Token<'_>, error: u32, payload: &[u8]) -> Result<Vec<u8>> {
    match (error != 0).then(|| ErrorCode::from_number(error)).flatten() {
        None => whole_payload(token, error, payload).map(Cow::into_owned),
        Some(code) => {
            Err(Error::new(code, format!("on rank {}, {}", token.source(), String::from_utf8_lossy(payload))))
        }
    }
}
