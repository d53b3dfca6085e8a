//! Put and get: the inlined copy to a mapped peer, and the way to the conduit for any other.

use bytemuck::Pod;

use super::event::Event;
use super::relay::{Answered, tag};
use super::{CheckedRma, Rma, bytes_at};
use crate::base::address::Address;
use crate::base::copy;
use crate::base::error::{ErrorCode, Result};
use crate::base::lane::Lane;
use crate::base::pointer::{GlobalPtr, GlobalSlice};
use crate::conduits::conduit::{LocalBuffer, Mode, Rdma, Started, Transfers};
use crate::core::engine::{Letter, Serve};
use crate::inspect::{Kind, Queue, Reason, Way};

/// The caller waits at once, and so leaves its buffer alone. The lane of each of these is filled in at the launch.
const BLOCKING: Mode = Mode { awaited: true, ..LENT };
pub(super) const LENT: Mode = Mode { lane: Lane::FIRST, awaited: false, lends_source: true, followed: false };
pub(super) const COPIED: Mode = Mode { lends_source: false, ..LENT };
pub(crate) const FOLLOWED: Mode = Mode { followed: true, ..COPIED };

/// The local end of a transfer.
#[derive(Clone, Copy)]
pub(crate) enum Local {
    Source(*const u8),
    Target(*mut u8),
}

/// Whether a transfer writes the remote end, or reads it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Put,
    Get,
}

impl Local {
    #[inline(always)]
    pub(super) fn direction(self) -> Direction {
        if matches!(self, Local::Source(_)) { Direction::Put } else { Direction::Get }
    }

    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        if matches!(self, Local::Source(_)) { Kind::Put } else { Kind::Get }
    }
}

/// How a transfer to memory that is not mapped travels, given the conduit that takes it, if any.
#[inline(always)]
pub(super) fn way_by(rdma: Option<&dyn Rdma>) -> Way {
    if rdma.is_some() { Way::Native } else { Way::Relayed }
}

/// A transfer under way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Launched {
    /// The local buffer is free.
    pub released: Event,
    /// The data has arrived.
    pub done: Event,
}

/// The inlined copy to or from a mapped peer.
impl Rma {
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: GlobalSlice<T>, values: &[T]) -> Result<()> {
        if self.put_mapped(to, values) { Ok(()) } else { self.put_slowly(to.start, to.len(), values) }
    }

    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(&self, from: GlobalSlice<T>, values: &mut [T]) -> Result<()> {
        if self.get_mapped(from, values) { Ok(()) } else { self.get_slowly(from.start, from.len(), values) }
    }

    #[inline(always)]
    #[track_caller]
    pub fn store<T: Pod>(&self, to: GlobalPtr<T>, value: T) -> Result<()> {
        if self.put_mapped(to.into(), &[value]) { Ok(()) } else { self.store_slowly(to, value) }
    }

    #[inline(always)]
    #[track_caller]
    pub fn load<T: Pod>(&self, from: GlobalPtr<T>) -> Result<T> {
        let mut value = [T::zeroed()];
        if self.get_mapped(from.into(), &mut value) {
            return Ok(value[0]);
        }
        // A second variable, so that the first can stay in a register.
        let mut value = [T::zeroed()];
        self.get_slowly(from, 1, &mut value).map(|()| value[0])
    }

    #[inline(always)]
    #[track_caller]
    pub fn start_put<T: Pod>(&self, to: GlobalSlice<T>, values: &[T]) -> Result<Event> {
        if self.put_mapped(to, values) {
            Ok(Event::COMPLETE)
        } else {
            self.start_put_slowly(to.start, to.len(), values)
        }
    }

    /// All of `rank`'s first segment, if it is on the fast path.
    pub fn window(&self, rank: usize) -> Option<*mut [u8]> {
        let length = self.engine.routes.segments.span(rank, 0)?.length as usize;
        let whole = GlobalSlice::<u8>::new(Address { rank, segment: 0, offset: 0 }, length);
        Some(std::ptr::slice_from_raw_parts_mut(self.windows.locate(whole, length)?, length))
    }

    /// A word has a copy of the path to itself, so that its checks are few even if the length is not a constant.
    #[inline(always)]
    pub(super) fn put_mapped<T: Pod>(&self, to: GlobalSlice<T>, values: &[T]) -> bool {
        if size_of_val(values) == 8 {
            return self.try_write(to, &values[..8 / size_of::<T>().max(1)]);
        }
        copy::seldom();
        self.try_write(to, values)
    }

    #[inline(always)]
    pub(super) fn get_mapped<T: Pod>(&self, from: GlobalSlice<T>, values: &mut [T]) -> bool {
        if size_of_val(values) == 8 {
            return self.try_read(from, &mut values[..8 / size_of::<T>().max(1)]);
        }
        copy::seldom();
        self.try_read(from, values)
    }

    #[inline(always)]
    fn try_write<T: Pod>(&self, to: GlobalSlice<T>, values: &[T]) -> bool {
        let Some(target) = self.windows.locate(to, values.len()) else { return false };
        // SAFETY: `locate` has checked the range against a segment that is mapped while the job lives.
        unsafe { copy::write(target, bytemuck::cast_slice(values)) };
        true
    }

    #[inline(always)]
    fn try_read<T: Pod>(&self, from: GlobalSlice<T>, values: &mut [T]) -> bool {
        let Some(source) = self.windows.locate(from, values.len()) else { return false };
        // SAFETY: as in `try_write`.
        unsafe { copy::read(bytemuck::cast_slice_mut(values), source) };
        true
    }
}

/// The ways out of the fast path. Their arguments fit in registers, so that it need not keep anything in memory.
impl Rma {
    #[inline(never)]
    #[cold]
    #[track_caller]
    fn put_slowly<T: Pod>(&self, to: GlobalPtr<T>, room: usize, values: &[T]) -> Result<()> {
        let source = Local::Source(values.as_ptr().cast());
        // SAFETY: `values` outlives the wait, which ends only on completion or once the conduits have halted.
        self.await_event(unsafe { self.launch(to.with_length(room), source, values.len(), BLOCKING) }?.done)
    }

    #[inline(never)]
    #[cold]
    #[track_caller]
    fn get_slowly<T: Pod>(&self, from: GlobalPtr<T>, room: usize, values: &mut [T]) -> Result<()> {
        let target = Local::Target(values.as_mut_ptr().cast());
        // SAFETY: as in `put_slowly`.
        self.await_event(unsafe { self.launch(from.with_length(room), target, values.len(), BLOCKING) }?.done)
    }

    #[inline(never)]
    #[cold]
    #[track_caller]
    fn start_put_slowly<T: Pod>(&self, to: GlobalPtr<T>, room: usize, values: &[T]) -> Result<Event> {
        self.start_put_with(to.with_length(room), values, COPIED)
    }

    #[inline(never)]
    #[cold]
    #[track_caller]
    fn store_slowly<T: Pod>(&self, to: GlobalPtr<T>, value: T) -> Result<()> {
        self.put_slowly(to, 1, &[value])
    }
}

impl Rma {
    #[inline]
    #[track_caller]
    pub fn start_put_with<T: Pod>(&self, to: GlobalSlice<T>, values: &[T], mode: Mode) -> Result<Event> {
        // SAFETY: `values` outlives the wait for its release.
        let launched = unsafe { self.launch(to, Local::Source(values.as_ptr().cast()), values.len(), mode) }?;
        self.settle(launched.released).map(|()| launched.done)
    }

    /// Checks and starts a transfer of `count` elements. After an error, nothing touches the local memory.
    ///
    /// # Safety
    /// The local memory holds `count` elements, and stays valid and unused until `released` or a failed wait.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn launch<T>(&self, remote: GlobalSlice<T>, local: Local, count: usize, mode: Mode) -> Result<Launched> {
        // As in the windows, any segment but the first makes a rank that does not exist.
        let (rank, offset) = (remote.start.place as usize, remote.start.offset);
        let length = count.saturating_mul(size_of::<T>());
        if count <= remote.len() && length > 0 && self.windows.is_far(rank, offset, length) {
            // SAFETY: only the network conduit's peers are far.
            let rdma = unsafe { self.engine.routes.rdma().unwrap_unchecked() };
            // SAFETY: the range has been checked, and the caller vouches for the local memory.
            return unsafe {
                self.launch_unmapped(Some(rdma), || Address { rank, segment: 0, offset }, local, length, mode)
            };
        }
        // SAFETY: the caller's promise.
        unsafe { self.launch_any(remote.start, remote.len(), local, count, mode) }
    }

    /// Kept apart, so that the usual transfer over the network pays for none of the other cases.
    #[inline(never)]
    #[track_caller]
    unsafe fn launch_any<T>(
        &self,
        start: GlobalPtr<T>,
        room: usize,
        local: Local,
        count: usize,
        mode: Mode,
    ) -> Result<Launched> {
        let (remote, length) = (start.with_length(room), count.saturating_mul(size_of::<T>()));
        let mapped = self.engine.routes.segments.resolve(remote, count)?;
        if let Some(checked) = CheckedRma::for_memory(self, start.address()).filter(|_| length > 0) {
            // SAFETY: the caller's promise.
            let launch = &mut || Ok(unsafe { self.launch_any(start, room, local, count, BLOCKING) }?.done);
            return checked.transfer(bytes_at(start.address(), length), local, mode, launch);
        }
        let Some(mapped) = mapped else {
            let rdma = self.engine.routes.network_for(start.address());
            self.engine.watch.count_transfer(local.kind(), remote.rank(), length, way_by(rdma));
            // SAFETY: `resolve` has checked one end, and the caller vouches for the other.
            return unsafe { self.launch_unmapped(rdma, || start.address(), local, length, mode) };
        };
        self.engine.watch.count_transfer(local.kind(), remote.rank(), length, Way::Mapped);
        // SAFETY: `resolve` has checked one end, and the caller vouches for the other.
        unsafe {
            match local {
                Local::Source(source) => copy::copy(mapped, source, length),
                Local::Target(target) => copy::copy(target, mapped, length),
            }
        }
        Ok(Launched::default())
    }

    /// The address is made anew for each call that takes it, which is cheaper than to keep a copy in memory.
    #[inline(always)]
    #[track_caller]
    unsafe fn launch_unmapped(
        &self,
        rdma: Option<&dyn Rdma>,
        remote: impl Fn() -> Address,
        local: Local,
        length: usize,
        mode: Mode,
    ) -> Result<Launched> {
        self.engine.require_alive()?;
        let mode = Mode { lane: Lane::current(), ..mode };
        // SAFETY: the caller's promise.
        let first = if length > 0 { unsafe { self.try_start(rdma, remote(), local, length, mode) }? } else { None };
        match first {
            Some(started) if started.length == length => {
                let done =
                    Event::new(mode.lane, remote().rank, rdma.is_some(), started.sequence).in_segment(remote().segment);
                Ok(Launched {
                    done,
                    released: if started.buffer == LocalBuffer::Held { done } else { Event::COMPLETE },
                })
            }
            // SAFETY: as above.
            _ => unsafe { self.launch_rest(first, remote(), local, length, mode) },
        }
    }

    #[inline(always)]
    pub(super) unsafe fn try_start(
        &self,
        rdma: Option<&dyn Rdma>,
        at: Address,
        local: Local,
        length: usize,
        mode: Mode,
    ) -> Result<Option<Started>> {
        // SAFETY: the caller's promise.
        let started = unsafe {
            match (local, rdma) {
                (Local::Source(source), Some(rdma)) => rdma.try_put(at, source, length, mode),
                (Local::Source(source), None) => self.relay.try_put(at, source, length, mode),
                (Local::Target(target), _) => self.transfers(rdma).try_get(at, target, length, mode),
            }
        };
        self.engine.routes.activity.note_traffic();
        if !mode.awaited && matches!(local, Local::Source(_)) {
            self.writers.note(mode.lane);
        }
        self.fatal_unless_forgotten(started)
    }

    /// The network conduit's put and get if there is one, and otherwise the relay's.
    #[inline(always)]
    pub(super) fn transfers<'a>(&'a self, rdma: Option<&'a dyn Rdma>) -> &'a dyn Transfers {
        rdma.map_or(&*self.relay, |rdma| rdma as &dyn Transfers)
    }

    /// Sends one operation of the relay's stream to `peer`, on one of its segments, once there is room.
    ///
    /// # Safety
    /// The memory of `answered` is writable until the event has happened or a wait for it has failed.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn issue(
        &self,
        (peer, segment): (usize, u32),
        letter: Letter<'_>,
        answered: Option<Answered>,
    ) -> Result<Event> {
        let lane = Lane::current();
        // SAFETY: the caller's promise.
        let issue =
            || self.engine.require_alive().map(|()| unsafe { self.relay.issue(lane, peer, letter, answered.as_ref()) });
        let sequence = self.engine.wait(Reason::Room(peer, Queue::Internal), Serve::Internal, issue)?;
        if letter.tag != tag::GATHER {
            self.writers.note(lane);
        }
        Ok(Event::new(lane, peer, false, sequence).in_segment(segment))
    }

    /// Fails the job if a conduit has. One that lacks the keys to forgotten memory only fails that transfer.
    #[inline(always)]
    pub(super) fn fatal_unless_forgotten<T>(&self, started: Result<T>) -> Result<T> {
        started.map_err(|error| if error.code() == ErrorCode::NotAttached { error } else { self.engine.fail(error) })
    }

    /// Goes on with a transfer whose `first` try found no room, or covered only a part.
    #[inline(never)]
    #[track_caller]
    pub(super) unsafe fn launch_rest(
        &self,
        mut first: Option<Started>,
        remote: Address,
        local: Local,
        length: usize,
        mode: Mode,
    ) -> Result<Launched> {
        let rdma = self.engine.routes.network_for(remote);
        let try_from = |skip: usize| {
            let local = match local {
                Local::Source(source) => Local::Source(source.wrapping_add(skip)),
                Local::Target(target) => Local::Target(target.wrapping_add(skip)),
            };
            // SAFETY: the caller's promise covers the rest of the buffer.
            unsafe { self.try_start(rdma, remote.advance(skip), local, length - skip, mode) }
        };
        let (mut launched, mut skip) = (Launched::default(), 0);
        while skip < length {
            let started = match first.take() {
                Some(started) => started,
                None => match self.start_when_room(remote.rank, &mut || try_from(skip)) {
                    Ok(started) => started,
                    Err(error) => return self.settle(launched.released).and(Err(error)),
                },
            };
            launched.done =
                Event::new(mode.lane, remote.rank, rdma.is_some(), started.sequence).in_segment(remote.segment);
            if started.buffer == LocalBuffer::Held {
                launched.released = launched.done;
            }
            skip += started.length;
        }
        Ok(launched)
    }

    #[inline(never)]
    #[track_caller]
    fn start_when_room(&self, peer: usize, start: &mut dyn FnMut() -> Result<Option<Started>>) -> Result<Started> {
        self.engine.wait(Reason::Room(peer, Queue::Internal), Serve::Internal, || {
            self.engine.require_alive().and_then(|()| start())
        })
    }
}
