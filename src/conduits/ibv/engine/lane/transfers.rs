//! Put and get as RDMA write and read.
//!
//! The local bytes go inline if they fit, and straight from memory that is registered. Other memory is bounced if the
//! transfer is small, and otherwise paged in by the device or registered for the one transfer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;

use super::request::{Held, Operation, Request};
use super::send_queue::PutTarget;
use super::{LaneState, SendLane};
use crate::base::address::Address;
use crate::base::copy::copy;
use crate::base::error::{Error, Result};
use crate::base::refusal::Refusal;
use crate::conduits::conduit::{LocalBuffer, Mode, Started};
use crate::conduits::ibv::engine::regions::RemoteSegment;
use crate::conduits::ibv::verbs::CallError;

/// A request of this size keeps the wire busy for longer than a post takes, so it gains nothing from a batch.
pub const WORTH_A_POST: usize = 4096;

/// The shortest piece of a transfer that goes over a rail of its own.
const LEAST_STRIPE: usize = 64 << 10;

/// How many pieces are bounced after a registration is refused.
const REGISTRATION_PAUSE: u32 = 512;

impl SendLane {
    /// # Safety
    /// As for `Transfers::try_put`.
    #[inline(always)]
    pub unsafe fn try_put(&self, to: Address, source: *const u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        let Some(mut guard) = self.state.try_lock() else {
            // SAFETY: the caller's promise.
            return unsafe { self.try_put_when_free(to, source, length, mode) };
        };
        let state = &mut *guard;
        if let Some(Some(stream)) = state.streams.get(to.rank)
            && to.segment == 0
            && length <= stream.most_alone
            && state.room > 0
            && let Some(connection) = state.connections.get_mut(stream.target.connection)
            && connection.room >= 2
            && connection.requests.is_empty()
            && let Some(queue) = &mut connection.queue
        {
            // SAFETY: the caller's promise, and the checks above.
            return match unsafe { queue.put_alone(connection.next, source, length, &stream.target, to.offset) } {
                // SAFETY: the source is readable during this call.
                Ok(()) => unsafe { LaneState::note_put_alone(guard, to.rank) },
                Err(cause) => Err(guard.post_failed(to.rank, cause)),
            };
        }
        // SAFETY: the caller's promise.
        unsafe { LaneState::transfer(guard, Operation::Put, to, source as usize, length, mode) }
    }

    /// Waits for the lock, and takes no short cut. It is kept apart, so that the usual put has few registers to save.
    ///
    /// # Safety
    /// As for `Transfers::try_put`.
    #[inline(never)]
    unsafe fn try_put_when_free(
        &self,
        to: Address,
        source: *const u8,
        length: usize,
        mode: Mode,
    ) -> Result<Option<Started>> {
        // SAFETY: the caller's promise.
        unsafe { LaneState::transfer(self.state.lock(), Operation::Put, to, source as usize, length, mode) }
    }

    /// # Safety
    /// As for `Transfers::try_get`.
    pub unsafe fn try_get(&self, from: Address, target: *mut u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        // SAFETY: the caller's promise.
        unsafe { LaneState::transfer(self.state.lock(), Operation::Get, from, target as usize, length, mode) }
    }
}

impl LaneState {
    /// The bookkeeping of a put that `put_alone` has just posted, which overlaps its time on the wire.
    ///
    /// # Safety
    /// The put's source is still readable.
    #[inline(never)]
    unsafe fn note_put_alone(mut state: MutexGuard<'_, LaneState>, peer: usize) -> Result<Option<Started>> {
        let index = state.stream(peer).target.connection;
        let mut request = state.connections[index].queue.as_ref().expect("it has posted the put").last_put(peer);
        let (source, length, fence) = (request.local as *const u8, request.length as usize, request.is_fenced);
        (request.local, request.held) = state.inline_memory();
        // SAFETY: the caller's promise; no inline request is longer than that memory.
        unsafe { copy(request.local as *mut u8, source, length) };
        state.admit(&mut request);
        let (sequence, connection) = (request.sequence, &mut state.connections[index]);
        connection.push(request);
        connection.note_posted(1, 1 + u32::from(fence));
        Ok(Some(Started { length, sequence, buffer: LocalBuffer::Free }))
    }

    #[cold]
    #[inline(never)]
    fn post_failed(&mut self, peer: usize, cause: CallError) -> Error {
        let index = self.stream(peer).target.connection;
        self.shared.call_failed(self.connections[index].path.rail.into(), Some(peer), cause)
    }

    /// Starts the first piece of a put or get.
    ///
    /// # Safety
    /// As for `try_put` or `try_get`.
    #[inline(never)]
    unsafe fn transfer(
        mut state: MutexGuard<'_, LaneState>,
        operation: Operation,
        remote: Address,
        local: usize,
        length: usize,
        mode: Mode,
    ) -> Result<Option<Started>> {
        let (peer, is_put) = (remote.rank, matches!(operation, Operation::Put));
        let Some(main) = state.room_for(peer) else { return Ok(None) };
        let (mut request, covered) = state.request_at(operation, remote)?;
        if request.is_withdrawn() {
            return Ok(state.refuse(request).map(|sequence| Started { length, sequence, buffer: LocalBuffer::Free }));
        }
        let resources = &state.shared.resources;
        let (mut most, least_unregistered) =
            (length.min(covered).min(resources.max_transfer), resources.zero_copy_size);
        let is_large = length >= least_unregistered;
        request.local = local;

        if is_put && length <= resources.sizes.inline as usize {
            (request.local, request.held) = state.inline_memory();
            // SAFETY: the caller's promise; no inline request is longer than that memory.
            unsafe { copy(request.local as *mut u8, local as *const u8, most) };
            state.prepare_small_puts(peer, main);
            return state.start(main, request, most, mode.awaited);
        }
        let may_hold = !is_put || mode.lends_source || is_large;
        if let Some((keys, registered)) = may_hold.then(|| state.shared.registry.locate(local)).flatten() {
            // Leave no remainder too short to be sent without a copy.
            let least = if is_put && !mode.lends_source { least_unregistered } else { LEAST_STRIPE };
            let Some((index, most)) = state.stripe(&mut request, length, most.min(registered), least) else {
                return Ok(None);
            };
            request.local_keys = keys;
            state.counts.zero_copy += 1;
            return state.start(index, request, most, mode.awaited || most >= WORTH_A_POST);
        }
        if let Some(keys) = resources.paged_keys.filter(|_| is_large) {
            let Some((index, most)) = state.stripe(&mut request, length, most, least_unregistered) else {
                return Ok(None);
            };
            request.local_keys = if is_put { keys.puts } else { keys.gets };
            state.counts.paged += 1;
            return state.start(index, request, most, true);
        }
        if is_large && let Some(most) = state.registrable(local, &mut most) {
            let Some((index, most)) = state.stripe(&mut request, length, most, least_unregistered) else {
                return Ok(None);
            };
            let (shared, rail) = (state.shared.clone(), state.connections[index].path.rail.into());
            request.length = most as u32;
            // SAFETY: the caller's promise, since the answer says that the buffer is held.
            let is_registered =
                MutexGuard::unlocked(&mut state, || unsafe { shared.register(&mut request, rail) }).is_ok();
            // Meanwhile, another thread may have taken the room, or moved the stream.
            if state.room_for(peer) != Some(main) || !state.has_room_on(index) {
                drop(state);
                return Ok(None);
            }
            if is_registered {
                state.counts.registered += 1;
                return state.start(index, request, most, true);
            }
            (state.registration_pause, request.is_stripe) = (REGISTRATION_PAUSE, false);
        }

        let Some(buffer) = state.bounce.take() else { return Ok(None) };
        // A transfer longer than the buffer goes in pieces of a power of two, so that each is whole packets.
        let size = state.bounce.size;
        let most = if most <= size { most } else { 1 << size.ilog2() };
        if is_put {
            // SAFETY: the source is readable, and the buffer is free and large enough.
            unsafe { copy(buffer.address as *mut u8, local as *const u8, most) };
        }
        request.held = if is_put { Held::Bounce(buffer.index) } else { Held::Landing(buffer.index, local) };
        (request.local, request.local_keys) = (buffer.address, *state.bounce.keys(buffer));
        state.counts.bounced += 1;
        state.registration_pause = state.registration_pause.saturating_sub(1);
        state.start(main, request, most, (mode.awaited && length <= size) || most >= WORTH_A_POST)
    }

    /// A request for remote memory, with no local memory yet, and how many bytes one key covers from there.
    #[inline(always)]
    pub(super) fn request_at(&self, operation: Operation, at: Address) -> Result<(Request, usize)> {
        let (segments, mut request) = (&self.shared.segments, Request::new(operation, at.rank));
        let locate = |segment: &RemoteSegment| segment.locate(at.offset);
        let (remote, covered) = match segments.attached(at.rank, at.segment) {
            Some(segment) => locate(segment),
            None => locate(Arc::as_ref(request.lone.insert(segments.lone(at)?))),
        };
        Ok((Request { segment: at.segment, remote, ..request }, covered as usize))
    }

    /// Ends a transfer on memory that is known to be withdrawn, and gives its number, unless too many wait their turn.
    #[cold]
    pub(super) fn refuse(&mut self, mut request: Request) -> Option<u64> {
        if self.stream(request.peer as usize).early.len() >= self.shared.resources.sizes.sends as usize {
            return None;
        }
        self.admit(&mut request);
        let (sequence, refusal) = (request.sequence, Refusal::new(request.segment, false));
        self.finish(request, Some(refusal));
        Some(sequence)
    }

    /// Issues the first `length` bytes of a transfer on a connection with room.
    #[inline(always)]
    pub(super) fn start(
        &mut self,
        index: usize,
        mut request: Request,
        length: usize,
        urgent: bool,
    ) -> Result<Option<Started>> {
        let is_copied = matches!(request.held, Held::Inline(_) | Held::Bounce(_));
        let (peer, buffer) = (request.peer as usize, if is_copied { LocalBuffer::Free } else { LocalBuffer::Held });
        let far_end = match request.is_stripe {
            true => self.shared.far_end(peer, self.connections[index].path),
            false => self.stream(peer).far_end,
        };
        request.length = length as u32;
        self.shared.address(&mut request, far_end);
        self.issue(index, request, urgent).map(|sequence| Some(Started { length, sequence, buffer }))
    }

    /// The connection for the next piece of a transfer that has `rest` bytes to go, and its length, at most `most`.
    ///
    /// Pieces go to the rail with the least to do, and get shorter towards the end, so that the rails finish together.
    /// None is shorter than `least`, or leaves a shorter rest, unless `most` forces that.
    fn stripe(&mut self, request: &mut Request, rest: usize, most: usize, least: usize) -> Option<(usize, usize)> {
        let (peer, least) = (request.peer as usize, least.max(LEAST_STRIPE));
        let piece = |wanted: usize| match wanted.min(most) {
            length if rest - length >= least || rest == length => length,
            _ if rest <= most => rest,
            length => {
                if rest >= 2 * least {
                    length.min(rest - least)
                } else {
                    length
                }
            }
        };
        if rest < LEAST_STRIPE || self.shared.directory.width(peer) == 1 {
            return Some((self.stream(peer).connection?, piece(rest)));
        }
        let paths = self.shared.stripe_paths(self.index, peer);
        let share = rest / (2 * paths.len().max(1)) / LEAST_STRIPE * LEAST_STRIPE;
        let length = piece(if paths.len() > 1 { share.max(least) } else { rest });
        let connections: Vec<usize> = paths.into_iter().map(|path| self.connection_on(path)).collect();
        let main = self.stream(peer).connection?;
        let index = connections.into_iter().min_by_key(|&index| self.connections[index].bytes).unwrap_or(main);
        request.is_stripe = index != main;
        self.counts.stripes += u64::from(request.is_stripe);
        self.has_room_on(index).then_some((index, length))
    }

    /// Readies a stream for small puts to its peer's first segment, if one key covers that.
    #[inline]
    fn prepare_small_puts(&mut self, peer: usize, connection: usize) {
        let stream = self.streams[peer].get_or_insert_default();
        if stream.most_alone == 0
            && let Some((base, key)) =
                self.shared.segments.attached(peer, 0).and_then(|first| first.whole(stream.far_end.0))
        {
            stream.target = PutTarget { connection, base, key, queue: stream.far_end.1 };
            stream.most_alone = self.shared.resources.sizes.inline as usize;
        }
    }

    /// How much of a piece to register. If none, it may shorten the piece so that the next one can be.
    fn registrable(&self, local: usize, most: &mut usize) -> Option<usize> {
        let mut length = (*most).min(self.shared.resources.largest_region);
        if self.shared.resources.fork_hides_pages {
            // A child would lose whatever shares a page with the buffer, so the ragged ends are bounced.
            let page = rustix::param::page_size();
            if !local.is_multiple_of(page) {
                *most = (*most).min(page - local % page);
                return None;
            }
            length -= length % page;
        }
        (self.registration_pause == 0 && length > 0).then_some(length)
    }
}

impl Request {
    #[inline]
    pub fn is_withdrawn(&self) -> bool {
        self.lone.as_ref().is_some_and(|segment| segment.is_withdrawn.load(Relaxed))
    }
}
