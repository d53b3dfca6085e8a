//! Functions over serde values, which may be called from anywhere, handlers included.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Mailer;
use super::batches::Batches;
use super::remote::OpenCall;
use crate::am::Token;
use crate::am::calls::NO_REPLY;
use crate::am::typed::Buffered;
use crate::am::typed::{self, COUNTED, catching};
use crate::base::encoding::{decode, encode, encode_item, take_item};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::segments::no_such_rank;
use crate::core::engine::{EngineOf, Operation, OperationFuture, Watchable, Watcher, into_future};
use crate::inspect::Kind;

/// A thread keeps the buffer in which it encodes arguments, unless that has grown beyond this.
const MOST_KEPT: usize = 64 << 10;
/// A result of up to this many bytes takes one allocation.
const SMALL_RESULT: usize = 48;

/// What can be an argument or a result of a [`Function`], or travel in a collective of values: any type that serde can
/// write and read back without the names of its fields.
pub trait Value: Serialize + DeserializeOwned + 'static {}

impl<T: Serialize + DeserializeOwned + 'static> Value for T {}

/// A function from `A` to `R` that can be called on any rank, from any thread, task or handler. See
/// [`Job::function`](crate::Job::function). Its clones may outlive the job, and then give errors.
///
/// All its calls are one-sided. Inside a handler, or while handlers are deferred, none ever waits: what finds no room
/// is held until a later poll, up to `FARSIDE_MESSAGE_MEMORY`, and beyond that is refused with `BACKLOG_FULL`.
pub struct Function<A, R = ()> {
    shared: Arc<Shared>,
    signature: PhantomData<fn(A) -> R>,
}

struct Shared {
    mailer: Mailer,
    batches: Arc<Batches>,
}

/// What a [`Function`]'s handler is told. As a [`Token`], it also gives the caller's rank, and can put and get.
pub struct CallContext<'a, A, R = ()> {
    token: &'a Token<'a>,
    function: &'a Function<A, R>,
}

/// A call of a [`Function`] that is under way. It is an [`Operation`]. If it is dropped, the call still takes place.
#[must_use = "the result comes from `wait` or `await`"]
pub struct Call<R> {
    call: OpenCall<SharedMailer>,
    site: &'static Location<'static>,
    value: PhantomData<fn() -> R>,
}

struct SharedMailer(Arc<Shared>);

/// A handler with its types erased. It takes one message, and is otherwise a [`typed::Function`].
type Erased<'env> = Box<dyn FnMut(&Token<'_>, &[u8], bool) -> Result<Vec<u8>> + Send + 'env>;

/// Where a handler lives. It runs under this lock, so once it has been taken out, it is not running.
#[derive(Clone)]
pub(in crate::core) struct HandlerSlot(Arc<Mutex<Option<Erased<'static>>>>);

impl<A: Value, R: Value> Function<A, R> {
    /// Makes the function with this number, and what the table of functions is to hold for it.
    ///
    /// # Safety
    /// The slot is [emptied](HandlerSlot::empty) before anything that `handler` borrows ends.
    #[track_caller]
    pub(in crate::core) unsafe fn new<'env>(
        mailer: &Mailer,
        number: u32,
        mut handler: impl FnMut(&CallContext<'_, A, R>, A) -> Result<R> + Send + 'env,
    ) -> (Self, HandlerSlot) {
        let shared = Arc::new(Shared { mailer: mailer.clone(), batches: mailer.open_batches(number | COUNTED, 1) });
        let (own, site) = (Function { shared: shared.clone(), signature: PhantomData }, Location::caller());
        let erased: Erased<'env> = Box::new(move |token, mut items, wants_reply| {
            let (request, mut result, mut outcome) = (CallContext { token, function: &own }, None, Ok(()));
            while let Some(item) = take_item(&mut items) {
                let run = || handler(&request, decode(item, token.source(), site)?);
                outcome = outcome.and(catching(site, run).map(|value| result = Some(value)));
            }
            let (mailer, mut bytes) = (&own.shared.mailer, Vec::new());
            if let Some(result) = outcome.map(|()| result.filter(|_| wants_reply))? {
                bytes.reserve(SMALL_RESULT);
                encode(&result, &mut bytes, mailer.largest_value(), site)?;
                if bytes.len() > mailer.engine().routes.max_medium() {
                    mailer.require_room(bytes.len(), site)?;
                }
            }
            Ok(bytes)
        });
        // SAFETY: only the lifetime changes, and the caller drops the handler before that ends.
        let erased = unsafe { std::mem::transmute::<Erased<'env>, Erased<'static>>(erased) };
        (Function { shared, signature: PhantomData }, HandlerSlot(Arc::new(Mutex::new(Some(erased)))))
    }

    /// Calls it on `rank`, and runs handlers until the result is here. A handler cannot wait, and so cannot use this.
    #[track_caller]
    pub fn call(&self, rank: usize, argument: &A) -> Result<R> {
        crate::am::require_polling("Function::call")?;
        self.open_call(rank, self.encode_with_room(rank, argument)?)?.wait()
    }

    /// Starts a call, and never waits. One thread's calls and sends to one rank run in the order made.
    #[track_caller]
    pub fn start_call(&self, rank: usize, argument: &A) -> Result<Call<R>> {
        let bytes = self.encode(rank, argument)?;
        self.shared.mailer.require_room(bytes.len(), Location::caller())?;
        self.open_call(rank, bytes)
    }

    #[inline]
    #[track_caller]
    fn open_call(&self, rank: usize, bytes: Vec<u8>) -> Result<Call<R>> {
        let call = OpenCall::open(SharedMailer(self.shared.clone()), rank);
        self.send_with(rank, bytes, call.number)?;
        self.shared.mailer.engine().watch.count(Kind::Call, Some(rank), 0);
        Ok(Call { call, site: Location::caller(), value: PhantomData })
    }

    /// Calls it without asking for the result. If there is no room, it runs handlers until there is.
    #[track_caller]
    pub fn send(&self, rank: usize, argument: &A) -> Result<()> {
        let mailer = &self.shared.mailer;
        self.send_with(rank, self.encode_with_room(rank, argument)?, NO_REPLY)?;
        mailer.backlog.hold_back(&mailer.rma, rank)
    }

    /// Like [`send`](Function::send), but the argument waits in a batch with others, so it may be overtaken. A batch
    /// leaves when it is full, and at [`flush`](Function::flush) or [`Job::quiesce`](crate::Job::quiesce). In a
    /// job of over 1,024 ranks it passes through one other rank, whose polls move it on.
    #[inline]
    #[track_caller]
    pub fn push(&self, rank: usize, argument: &A) -> Result<()> {
        let mut bytes = self.encode_with_room(rank, argument)?;
        let outcome = self.shared.mailer.push(&self.shared.batches, rank, &bytes);
        keep(&mut bytes);
        outcome
    }

    pub(crate) fn unsent_items(&self) -> u64 {
        self.shared.batches.unsent_items()
    }

    /// Sends what every thread has pushed so far, without waiting for it to be received.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.shared.mailer.flush(&self.shared.batches)
    }

    #[inline]
    #[track_caller]
    fn send_with(&self, rank: usize, mut bytes: Vec<u8>, call: u32) -> Result<()> {
        let Shared { mailer, batches } = &*self.shared;
        let outcome = mailer.backlog.send(mailer.engine(), rank, (batches.function, call), &bytes);
        keep(&mut bytes);
        outcome
    }

    /// Checks all that can be checked before anything is sent.
    #[inline]
    #[track_caller]
    fn encode(&self, rank: usize, argument: &A) -> Result<Vec<u8>> {
        let (mailer, site) = (&self.shared.mailer, Location::caller());
        mailer.engine().require_alive()?;
        if rank >= mailer.engine().size {
            return Err(no_such_rank(rank, mailer.engine().size));
        }
        let mut bytes = SPARE.try_with(Cell::take).unwrap_or_default();
        encode_item(argument, &mut bytes, mailer.largest_value(), site).map(|()| bytes)
    }

    #[inline]
    #[track_caller]
    fn encode_with_room(&self, rank: usize, argument: &A) -> Result<Vec<u8>> {
        let bytes = self.encode(rank, argument)?;
        self.shared.mailer.await_room(rank, bytes.len()).map(|()| bytes)
    }
}

thread_local! {
    /// An empty buffer for the next argument.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[inline]
fn keep(bytes: &mut Vec<u8>) {
    if bytes.capacity() <= MOST_KEPT {
        bytes.clear();
        let _ = SPARE.try_with(|spare| spare.set(std::mem::take(bytes)));
    }
}

impl<A, R> Clone for Function<A, R> {
    fn clone(&self) -> Self {
        Function { shared: self.shared.clone(), signature: PhantomData }
    }
}

impl HandlerSlot {
    pub fn into_entry(self) -> Arc<typed::Function> {
        Arc::new(move |token: &Token<'_>, payload: &[u8], wants_reply| match &mut *self.0.lock() {
            Some(handler) => handler(token, payload, wants_reply),
            None => Err(Error::new(ErrorCode::NoSuchHandler, "the function's scope has ended")),
        })
    }

    /// Waits until the handler is not running, and gives it up for the caller to drop.
    pub fn empty(&self) -> impl Sized + use<> {
        self.0.lock().take()
    }
}

impl<A, R> CallContext<'_, A, R> {
    /// The function that is running, so that it can call itself.
    pub fn function(&self) -> &Function<A, R> {
        self.function
    }
}

impl<'a, A, R> Deref for CallContext<'a, A, R> {
    type Target = Token<'a>;

    fn deref(&self) -> &Token<'a> {
        self.token
    }
}

impl Deref for SharedMailer {
    type Target = Mailer;

    fn deref(&self) -> &Mailer {
        &self.0.mailer
    }
}

impl<R: Value> Call<R> {
    /// One-sided: runs handlers until the result is here.
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        decode(&self.call.wait("Call::wait")?, self.call.rank, self.site)
    }
}

impl<R> Watchable for Call<R> {
    fn engine(&self) -> EngineOf<'_> {
        self.call.engine()
    }

    fn watch(&self, watcher: Watcher) -> Result<()> {
        self.call.watch(watcher)
    }
}

impl<R: Value> Operation for Call<R> {
    type Value = R;

    fn test(&mut self) -> Result<bool> {
        self.call.test()
    }

    fn wait(self) -> Result<R> {
        Call::wait(self)
    }
}

into_future!([R: Value] Call<R>);
