//! Transfers and atomics as [`Operation`]s, and the put and get whose start never waits.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};
use std::task::Poll;

use bytemuck::Pod;
use parking_lot::Mutex;

use super::launch::{LENT, Local};
use super::{Atomic, Event, Fetch, Rma, Transfer};
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::pointer::GlobalSlice;
use crate::conduits::conduit::Mode;
use crate::core::engine::{Awaited, Awaiting, EngineOf, Operation, Serve, Watchable, Watcher, into_future};
use crate::inspect::{Reason, Way};

/// An [`Event`] as an [`Operation`]. See [`Job::completion`](crate::Job::completion).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Completion<'job> {
    pub(in crate::core) rma: &'job Rma,
    pub(in crate::core) event: Event,
}

impl Watchable for Completion<'_> {
    fn engine(&self) -> EngineOf<'_> {
        EngineOf(&self.rma.engine)
    }

    fn watch(&self, watcher: Watcher) -> Result<()> {
        let (rma, event) = (self.rma.clone(), self.event);
        Awaiting::wake_when(&self.rma.engine, watcher, move || rma.is_over(event) != Ok(false))
    }
}

impl Operation for Completion<'_> {
    type Value = ();

    fn test(&mut self) -> Result<bool> {
        Ok(self.event == Event::COMPLETE || self.rma.glance(|| self.rma.have_happened(&[self.event]))?)
    }

    fn wait(self) -> Result<()> {
        self.rma.await_event(self.event)
    }
}

into_future!([] Completion<'_>);

/// For a handle that has an event, and a `wait` of its own.
macro_rules! with_event {
    ([$($generics:tt)*] $handle:ty => $value:ty) => {
        impl<$($generics)*> Watchable for $handle {
            fn engine(&self) -> EngineOf<'_> {
                EngineOf(&self.rma.engine)
            }

            fn watch(&self, watcher: Watcher) -> Result<()> {
                Completion { rma: self.rma, event: self.event() }.watch(watcher)
            }
        }

        impl<$($generics)*> Operation for $handle {
            type Value = $value;

            fn test(&mut self) -> Result<bool> {
                Completion { rma: self.rma, event: self.event() }.test()
            }

            fn wait(self) -> Result<$value> {
                <$handle>::wait(self)
            }
        }

        into_future!([$($generics)*] $handle);
    };
}

with_event!([T] Transfer<'_, T> => Vec<T>);
with_event!([T: Atomic] Fetch<'_, T> => T);

/// A put or get that is started piece by piece, as the conduit has room, by whichever thread looks at it.
pub(in crate::core) struct Piecewise<T> {
    rma: Rma,
    buffer: Vec<T>,
    remote: GlobalSlice<T>,
    is_put: bool,
    lane: Lane,
    /// The bytes that have been started, and the event of the last.
    started: (usize, Event),
    /// Once it is set, nothing touches the buffer.
    outcome: Option<Result<()>>,
}

/// The piecewise transfers that are not over, by their addresses, each with its peer. A flush has to finish them.
#[derive(Default)]
pub(super) struct Unfinished {
    transfers: Mutex<ByAddress>,
    has_any: AtomicBool,
}

type ByAddress = BTreeMap<usize, (usize, Weak<dyn Advance>)>;

trait Advance: Send + Sync {
    /// Says whether the transfer is over.
    fn advance(&self) -> bool;
}

impl<T: Pod + Send> Advance for Mutex<Piecewise<T>> {
    fn advance(&self) -> bool {
        let mut transfer = self.lock();
        if transfer.outcome.is_none() {
            transfer.outcome = transfer.step().transpose();
            if transfer.outcome.is_some() {
                transfer.rma.unfinished.change(|all| drop(all.remove(&std::ptr::from_ref(self).addr())));
            }
        }
        transfer.outcome.is_some()
    }
}

impl Unfinished {
    /// Waits for those that there are now.
    #[inline]
    #[track_caller]
    pub fn finish(&self, rma: &Rma) -> Result<()> {
        if !self.has_any.load(Acquire) {
            return Ok(());
        }
        let all: Vec<_> = self.transfers.lock().values().cloned().collect();
        for (peer, transfer) in all {
            let is_over = || Ok(transfer.upgrade().is_none_or(|transfer| transfer.advance()).then_some(()));
            rma.engine.wait(Reason::Transfer(peer), Serve::Internal, is_over)?;
        }
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut ByAddress)) {
        let mut transfers = self.transfers.lock();
        change(&mut transfers);
        self.has_any.store(!transfers.is_empty(), Release);
    }
}

impl<T: Pod + Send> Piecewise<T> {
    /// If the future is dropped, the thread that waits for tasks keeps the buffer and finishes the transfer.
    pub async fn run(rma: Rma, remote: GlobalSlice<T>, mut buffer: Vec<T>, is_put: bool) -> Result<Vec<T>> {
        let (engine, length) = (rma.engine.clone(), size_of_val(&buffer[..]));
        if engine.routes.segments.resolve(remote, buffer.len())?.is_some() || length == 0 || engine.checker.is_some() {
            return if is_put { rma.put(remote, &buffer) } else { rma.get(remote, &mut buffer) }.map(|()| buffer);
        }
        let way = if engine.routes.network_for(remote.start.address()).is_some() { Way::Native } else { Way::Relayed };
        let (lane, started, unfinished) = (Lane::current(), (0, Event::COMPLETE), rma.unfinished.clone());
        let mut transfer = Piecewise { rma, buffer, remote, is_put, lane, started, outcome: None };
        engine.watch.count_transfer(transfer.local().kind(), remote.rank(), length, way);
        let (transfer, mut watcher) = (Arc::new(Mutex::new(transfer)), None::<Watcher>);
        let entry = (remote.rank(), Arc::downgrade(&transfer) as Weak<dyn Advance>);
        unfinished.change(|all| drop(all.insert(Arc::as_ptr(&transfer).addr(), entry)));
        std::future::poll_fn(|context| {
            match &watcher {
                Some(watcher) => watcher.update(context.waker()),
                None => {
                    let (watcher, transfer) = (watcher.insert(Watcher::new(context.waker())), transfer.clone());
                    Awaiting::wake_when(&engine, watcher.clone(), move || transfer.advance())?;
                }
            }
            transfer.advance();
            let mut transfer = transfer.lock();
            match transfer.outcome.clone() {
                Some(outcome) => Poll::Ready(outcome.map(|()| std::mem::take(&mut transfer.buffer))),
                None => Poll::Pending,
            }
        })
        .await
    }

    fn step(&mut self) -> Result<Option<()>> {
        let _on_lane = self.lane.enter();
        self.rma.engine.require_alive()?;
        // A piece that could not start is an error only once those before it have let go of the buffer.
        let is_started = self.start_pieces();
        self.rma.engine.push()?;
        let is_over = self.rma.have_happened(&[self.started.1])?;
        Ok((is_over && is_started?).then_some(()))
    }

    /// Says whether all have been started.
    fn start_pieces(&mut self) -> Result<bool> {
        let (length, mode) = (size_of_val(&self.buffer[..]), Mode { lane: self.lane, ..LENT });
        while self.started.0 < length {
            let (local, at) = (self.local(), self.remote.start.address().advance(self.started.0));
            let rdma = self.rma.engine.routes.network_for(at);
            // SAFETY: `run` has checked the range, and the buffer is kept and left alone until there is an outcome.
            let Some(piece) = unsafe { self.rma.try_start(rdma, at, local, length - self.started.0, mode) }? else {
                return Ok(false);
            };
            let event = Event::new(self.lane, at.rank, rdma.is_some(), piece.sequence).in_segment(at.segment);
            self.started = (self.started.0 + piece.length, event);
        }
        Ok(true)
    }

    /// The rest of the buffer.
    fn local(&mut self) -> Local {
        let rest = self.buffer.as_mut_ptr().cast::<u8>().wrapping_add(self.started.0);
        if self.is_put { Local::Source(rest) } else { Local::Target(rest) }
    }
}
