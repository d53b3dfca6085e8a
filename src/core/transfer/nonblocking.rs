//! Non-blocking transfers that use local memory after the call returns. None relies on a handle's `Drop` for safety:
//! they borrow inside a scope, own their buffer, or go from segment to segment.

use std::cell::RefCell;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::Rma;
use super::event::Event;
use super::group::Group;
use super::launch::{LENT, Launched, Local};
use super::patterns::Pattern;
use crate::base::copy;
use crate::base::error::Result;
use crate::base::pointer::{GlobalPtr, GlobalSlice};
use crate::core::engine::Serve;

/// The most that a copy between two unmapped ranks holds here at a time.
const STAGING_BYTES: usize = 1 << 20;

/// Starts transfers that borrow local memory until the scope ends. See [`Job::scope`](crate::Job::scope).
pub struct Scope<'job, 'data> {
    rma: &'job Rma,
    started: RefCell<Group>,
    /// Invariant, so that nothing shorter-lived than the scope can be lent.
    data: PhantomData<&'data mut &'data ()>,
}

/// A transfer that owns its buffer and hands it back. Dropping it waits until the buffer is free.
#[must_use = "the buffer comes back from `wait`"]
pub struct Transfer<'job, T> {
    pub(super) rma: &'job Rma,
    buffer: Vec<T>,
    launched: Launched,
}

impl Rma {
    #[inline]
    #[track_caller]
    pub fn scope<'data, R>(&self, work: impl FnOnce(&Scope<'_, 'data>) -> Result<R>) -> Result<R> {
        let scope = Scope { rma: self, started: RefCell::default(), data: PhantomData };
        let outcome = work(&scope);
        let drained = self.await_events(scope.started.take().events(), Serve::Internal);
        outcome.and_then(|value| drained.map(|()| value))
    }

    #[track_caller]
    pub fn start_put_owned<T: Pod>(&self, to: GlobalSlice<T>, values: Vec<T>) -> Result<Transfer<'_, T>> {
        // SAFETY: the transfer keeps the vector until its release, or leaks it.
        let launched = unsafe { self.launch(to, Local::Source(values.as_ptr().cast()), values.len(), LENT) }?;
        Ok(Transfer { rma: self, buffer: values, launched })
    }

    #[track_caller]
    pub fn start_get<T: Pod>(&self, from: GlobalSlice<T>, mut buffer: Vec<T>) -> Result<Transfer<'_, T>> {
        // SAFETY: as in `start_put_owned`.
        let launched = unsafe { self.launch(from, Local::Target(buffer.as_mut_ptr().cast()), buffer.len(), LENT) }?;
        Ok(Transfer { rma: self, buffer, launched })
    }

    #[inline(always)]
    #[track_caller]
    pub fn start_copy<T: Pod>(&self, to: GlobalSlice<T>, from: GlobalSlice<T>) -> Result<Event> {
        if let Some(target) = self.windows.locate(to, from.len())
            && let Some(source) = self.windows.locate(from, from.len())
        {
            // SAFETY: `locate` has checked both ranges.
            unsafe { copy::copy(target, source, from.len() * size_of::<T>()) };
            return Ok(Event::COMPLETE);
        }
        self.start_copy_slowly(to.start.with_length(to.len()), from.start.with_length(from.len()))
    }

    #[inline(never)]
    #[track_caller]
    fn start_copy_slowly<T>(&self, to: GlobalSlice<T>, from: GlobalSlice<T>) -> Result<Event> {
        let segments = &self.engine.routes.segments;
        let (remote, local) = match (segments.resolve(to, from.len())?, segments.resolve(from, from.len())?) {
            (Some(target), _) if to.rank() == self.engine.rank => (from, Local::Target(target)),
            (_, Some(source)) => (to, Local::Source(source)),
            (Some(target), None) => (from, Local::Target(target)),
            (None, None) => return self.copy_through_here(to.cast(), from.cast()),
        };
        // SAFETY: the local end is a checked range of a segment, which stays mapped until the conduits have halted.
        Ok(unsafe { self.launch(remote, local, from.len(), LENT) }?.done)
    }

    #[track_caller]
    fn copy_through_here(&self, to: GlobalSlice<u8>, from: GlobalSlice<u8>) -> Result<Event> {
        let (mut buffer, mut done) = (vec![0; from.len().min(STAGING_BYTES)], Event::COMPLETE);
        let pieces = from.len().div_ceil(STAGING_BYTES);
        for piece in 0..pieces {
            // The two ranges may overlap, so a copy upwards starts at the top.
            let skip = STAGING_BYTES * if to.offset() > from.offset() { pieces - 1 - piece } else { piece };
            let buffer = &mut buffer[..STAGING_BYTES.min(from.len() - skip)];
            self.get(from.slice(skip..), buffer)?;
            // Only the last event is returned, so a refusal of an earlier piece has to show here.
            self.await_event(done)?;
            done = self.start_put(to.slice(skip..), buffer)?;
        }
        Ok(done)
    }
}

impl<'data> Scope<'_, 'data> {
    /// One-sided: starts a put, without copying `values` where the conduit can.
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: impl Into<GlobalSlice<T>>, values: &'data [T]) -> Result<()> {
        let to = to.into();
        if self.rma.put_mapped(to, values) {
            Ok(())
        } else {
            self.start(to.start, to.len(), Local::Source(values.as_ptr().cast()), values.len())
        }
    }

    /// One-sided: starts a get.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(&self, from: impl Into<GlobalSlice<T>>, values: &'data mut [T]) -> Result<()> {
        let from = from.into();
        if self.rma.get_mapped(from, values) {
            Ok(())
        } else {
            self.start(from.start, from.len(), Local::Target(values.as_mut_ptr().cast()), values.len())
        }
    }

    /// One-sided: starts a [`Job::get_pattern`](crate::Job::get_pattern).
    #[track_caller]
    pub fn get_pattern<T: Pod>(
        &self,
        from: GlobalSlice<T>,
        values: &'data mut [T],
        pattern: Pattern<'_>,
    ) -> Result<()> {
        // SAFETY: the slice is borrowed for longer than the scope.
        unsafe { self.launch_pattern(from, Local::Target(values.as_mut_ptr().cast()), values.len(), pattern) }
    }

    /// # Safety
    /// The local memory holds `length` elements, and those that the pattern names are lent until the scope ends.
    #[track_caller]
    pub(crate) unsafe fn launch_pattern<T>(
        &self,
        remote: GlobalSlice<T>,
        local: Local,
        length: usize,
        pattern: Pattern<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the scope's end waits.
        let event = unsafe { self.rma.launch_pattern(remote, local, length, pattern) }?;
        self.started.borrow_mut().add_latest(event);
        Ok(())
    }

    /// Makes the scope's end wait for `event`, which is the latest of its stream.
    pub(super) fn track(&self, event: Event) {
        self.started.borrow_mut().add_latest(event);
    }

    #[inline(never)]
    #[track_caller]
    fn start<T>(&self, remote: GlobalPtr<T>, room: usize, local: Local, count: usize) -> Result<()> {
        // SAFETY: the memory is borrowed for longer than the scope, whose end waits. The program never owns the scope,
        // so it cannot leak it.
        let launched = unsafe { self.rma.launch(remote.with_length(room), local, count, LENT) }?;
        self.started.borrow_mut().add_latest(launched.done);
        Ok(())
    }
}

impl Drop for Scope<'_, '_> {
    /// For unwinding. If the wait fails, the conduits have halted, which frees the memory as well.
    fn drop(&mut self) {
        let events = self.started.get_mut().events();
        // In a forked child the transfers are the parent's, and never complete.
        if !events.is_empty() && !self.rma.engine.is_forked() {
            let _ = events.iter().try_for_each(|&event| self.rma.settle(event));
        }
    }
}

impl<T> Transfer<'_, T> {
    /// The event of the data's arrival.
    pub fn event(&self) -> Event {
        self.launched.done
    }

    /// One-sided: waits until the data has arrived, and hands the buffer back.
    #[track_caller]
    pub fn wait(self) -> Result<Vec<T>> {
        self.rma.await_event(self.launched.done)?;
        Ok(self.release()?.0)
    }

    /// One-sided: waits only until the buffer is free, which for a put may be before the data has arrived. It hands
    /// back the buffer, and the event of that arrival.
    #[track_caller]
    pub fn release(mut self) -> Result<(Vec<T>, Event)> {
        self.rma.await_event(self.launched.released)?;
        self.launched.released = Event::COMPLETE;
        Ok((std::mem::take(&mut self.buffer), self.launched.done))
    }
}

impl<T> Drop for Transfer<'_, T> {
    fn drop(&mut self) {
        // If the wait fails, the conduits have halted, which frees the buffer as well.
        if self.launched.released != Event::COMPLETE && !self.rma.engine.is_forked() {
            let _ = self.rma.settle(self.launched.released);
        }
    }
}
