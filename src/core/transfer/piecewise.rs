//! The put and get whose start never waits.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};
use std::task::Poll;

use bytemuck::Pod;
use parking_lot::Mutex;

use super::launch::{Direction, LENT, Local, way_by};
use super::{Event, Rma};
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet};
use crate::base::pointer::GlobalSlice;
use crate::conduits::conduit::Mode;
use crate::core::engine::{Awaiting, Serve, Watcher};
use crate::inspect::Reason;

/// A put or get that is started piece by piece, as the conduit has room, by whichever thread looks at it.
pub(in crate::core) struct Piecewise<T> {
    rma: Rma,
    buffer: Vec<T>,
    remote: GlobalSlice<T>,
    direction: Direction,
    lane: Lane,
    /// The bytes that have been started, and the event of the last.
    started: (usize, Event),
    /// Once it is set, nothing touches the buffer.
    outcome: Option<Result<()>>,
}

/// The piecewise transfers that are not over, by their addresses, each with its lane and peer. A flush has to finish them.
#[derive(Default)]
pub(super) struct Unfinished {
    transfers: Mutex<ByAddress>,
    has_any: AtomicBool,
}

type ByAddress = BTreeMap<usize, (Lane, usize, Weak<dyn Advance>)>;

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
    /// Waits for those that there are now on these lanes, to any peer or to one.
    #[inline]
    #[track_caller]
    pub fn finish(&self, rma: &Rma, lanes: LaneSet, only: Option<usize>) -> Result<()> {
        if !self.has_any.load(Acquire) {
            return Ok(());
        }
        let all: Vec<_> = self.transfers.lock().values().cloned().collect();
        let is_meant = |&(lane, peer, _): &_| lanes.holds(lane) && only.is_none_or(|only| only == peer);
        for (_, peer, transfer) in all.into_iter().filter(is_meant) {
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
    pub async fn run(rma: Rma, remote: GlobalSlice<T>, mut buffer: Vec<T>, direction: Direction) -> Result<Vec<T>> {
        let (engine, length) = (rma.engine.clone(), size_of_val(&buffer[..]));
        if engine.routes.segments.resolve(remote, buffer.len())?.is_some() || length == 0 || engine.checker.is_some() {
            let outcome = match direction {
                Direction::Put => rma.put(remote, &buffer),
                Direction::Get => rma.get(remote, &mut buffer),
            };
            return outcome.map(|()| buffer);
        }
        let way = way_by(engine.routes.network_for(remote.start.address()));
        let (lane, started, unfinished) = (Lane::current(), (0, Event::COMPLETE), rma.unfinished.clone());
        let mut transfer = Piecewise { rma, buffer, remote, direction, lane, started, outcome: None };
        engine.watch.count_transfer(transfer.local().kind(), remote.rank(), length, way);
        let (transfer, mut watcher) = (Arc::new(Mutex::new(transfer)), None::<Watcher>);
        let entry = (lane, remote.rank(), Arc::downgrade(&transfer) as Weak<dyn Advance>);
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
        if self.direction == Direction::Put { Local::Source(rest) } else { Local::Target(rest) }
    }
}
