//! The one way to test, wait for or await whatever is under way.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Engine;
use crate::base::error::Result;
use crate::base::wait::Crowding;

/// How long a rank's only awaited operation is polled before its task sleeps: a few round trips to a neighbour, and a
/// small part of what it takes to wake a thread.
const LINGER: Duration = Duration::from_micros(3);

/// A put, get, atomic, call, barrier or collective that is under way. It can be tested, waited for, or awaited under any
/// executor.
///
/// While a task awaits one, a thread of the library's polls for it and so runs handlers, as the task's own polls may.
/// Dropping the future is the same as dropping the operation. If the job fails, the future gives that error.
///
/// ```
/// use farside::Operation;
///
/// fn finish<O: Operation>(mut operation: O) -> farside::Result<O::Value> {
///     while !operation.test()? { /* other work */ }
///     operation.wait()
/// }
///
/// let job = farside::init()?;
/// let word = job.alloc::<u64>(1)?.on(0);
/// finish(job.completion(job.start_put(word, &[7])?))?;
/// let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
/// runtime.block_on(async {
///     job.start_barrier(None)?.await?;
///     assert_eq!(job.start_get(word, vec![0])?.await?, [7]);
///     Ok(())
/// })?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub trait Operation: Watchable + Sized {
    /// What it gives.
    type Value;

    /// Polls at most once, and says whether [`wait`](Operation::wait) would return at once. An error ends the operation.
    fn test(&mut self) -> Result<bool>;

    /// Waits until it is complete.
    #[track_caller]
    fn wait(self) -> Result<Self::Value>;
}

/// The private half of [`Operation`], which also keeps other crates from implementing that.
pub trait Watchable {
    #[doc(hidden)]
    fn engine(&self) -> EngineOf<'_>;

    /// Sees to it that `watcher` is woken once the operation is complete. The caller tests it again afterwards.
    #[doc(hidden)]
    fn watch(&self, watcher: Watcher) -> Result<()>;
}

/// Keeps the engine out of a public signature.
pub struct EngineOf<'a>(pub(crate) &'a Arc<Engine>);

/// The waker of the task that last polled a future.
#[derive(Clone)]
pub struct Watcher(Arc<LatestWaker>);

struct LatestWaker(Mutex<Waker>);

impl std::task::Wake for LatestWaker {
    fn wake(self: Arc<Self>) {
        let waker = self.0.lock().clone();
        waker.wake();
    }
}

impl Watcher {
    pub(crate) fn new(waker: &Waker) -> Watcher {
        Watcher(Arc::new(LatestWaker(Mutex::new(waker.clone()))))
    }

    pub(crate) fn update(&self, waker: &Waker) {
        let before = std::mem::replace(&mut *self.0.0.lock(), waker.clone());
        drop(before);
    }

    pub(crate) fn into_waker(self) -> Waker {
        self.0.into()
    }
}

/// The future of an [`Operation`].
#[must_use = "the result and any error come from awaiting it"]
pub struct OperationFuture<O> {
    operation: Option<O>,
    watcher: Option<Watcher>,
}

impl<O> Unpin for OperationFuture<O> {}

impl<O: Operation> OperationFuture<O> {
    pub(crate) fn new(operation: O) -> OperationFuture<O> {
        OperationFuture { operation: Some(operation), watcher: None }
    }

    fn is_complete(&mut self, waker: &Waker) -> Result<bool> {
        let operation = self.operation.as_mut().expect("a future is not polled after it has finished");
        if let Some(watcher) = &self.watcher {
            watcher.update(waker);
            return operation.test();
        }
        if operation.test()? {
            return Ok(true);
        }
        let engine = operation.engine().0;
        // Errors come only from `test`, which gives one only once the operation has let go of its buffers.
        let _ = engine.fatal(engine.push());
        if engine.crowding != Crowding::Crowded && !engine.awaiting.is_busy() {
            let deadline = Instant::now() + LINGER;
            while Instant::now() < deadline {
                if (0..8).try_fold(false, |is_complete, _| Ok(is_complete || operation.test()?))? {
                    return Ok(true);
                }
            }
        }
        let watched = operation.watch(self.watcher.insert(Watcher::new(waker)).clone());
        let _ = operation.engine().0.fatal(watched);
        operation.test()
    }
}

impl<O: Operation> Future for OperationFuture<O> {
    type Output = Result<O::Value>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.is_complete(context.waker()) {
            Ok(false) => Poll::Pending,
            outcome => {
                let operation = self.operation.take().expect("it has just been tested");
                Poll::Ready(outcome.and_then(|_| operation.wait()))
            }
        }
    }
}

/// Lets an [`Operation`] be awaited. That trait and [`OperationFuture`] must be in scope.
macro_rules! into_future {
    ([$($generics:tt)*] $operation:ty) => {
        impl<$($generics)*> IntoFuture for $operation {
            type Output = Result<<Self as Operation>::Value>;
            type IntoFuture = OperationFuture<Self>;

            fn into_future(self) -> Self::IntoFuture {
                OperationFuture::new(self)
            }
        }
    };
}
pub(crate) use into_future;
