//! Put and get as RDMA write and read, and the registration of the memory that they work on.
//!
//! The local bytes go inline if they fit, straight from registered memory, through a registration made for the one
//! transfer if it is large, and otherwise through a bounce buffer.

use std::sync::atomic::Ordering;

use bytesize::ByteSize;
use parking_lot::MutexGuard;

use super::messages::WORTH_A_POST;
use super::regions::{Registration, RemoteSegment};
use super::send_queue::{Hold, Work};
use super::{Atomicity, Ibv, State};
use crate::base::address::Address;
use crate::base::copy::copy;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::segments::MAX_SEGMENTS;
use crate::conduits::conduit::{CardAtomics, Mode, Rdma, Started, Stream, Transfers};
use crate::conduits::ibv::memlock::{self, Allowance};
use crate::conduits::ibv::verbs::{Region, abi};

/// The most that is registered for one request, so that registering overlaps the transfer.
const REGISTRATION_BYTES: usize = 4 << 20;

/// How many pieces are bounced after a registration is refused.
const REGISTRATION_PAUSE: u32 = 512;

/// The part of a put or get that one request can cover.
#[derive(Clone, Copy)]
struct Piece {
    peer: usize,
    is_put: bool,
    local: usize,
    length: usize,
    remote: u64,
    remote_key: u32,
    urgent: bool,
}

impl Transfers for Ibv {
    unsafe fn try_put(&self, to: Address, source: *const u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if let Some(Some(connection)) = state.connections.get_mut(to.rank)
            && to.segment == 0
            && connection.queue.can_put_alone(length, mode.awaited)
        {
            // SAFETY: the caller's promise.
            let outcome = unsafe { connection.queue.put_alone(source, length, to.offset) };
            let sequence = connection.queue.transfers_issued;
            self.published.streams[to.rank][0].store(sequence, Ordering::Relaxed);
            return state
                .issued(to.rank, outcome, false)
                .map(|()| Some(Started { length, sequence, holds_buffer: false }));
        }
        // SAFETY: the caller's promise.
        unsafe { self.transfer(guard, to, true, source as usize, length, mode) }
    }

    unsafe fn try_get(&self, from: Address, target: *mut u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(self.state.lock(), from, false, target as usize, length, mode) }
    }

    fn stream(&self, peer: usize) -> Stream {
        let [issued, completed] = &self.published.streams[peer];
        // In this order, so that `completed` never seems to pass `issued`.
        let completed = completed.load(Ordering::Acquire);
        Stream { issued: issued.load(Ordering::Relaxed), completed }
    }

    /// Every batch ends in a signalled request, so sending it is enough.
    fn hasten(&self, _peer: usize, _sequence: u64) -> Result<()> {
        crate::conduits::conduit::Conduit::push(self)
    }

    fn outstanding(&self) -> Vec<(usize, u64)> {
        let state = self.state.lock();
        let queues = state.connected().map(|(peer, connection)| (peer, &connection.queue));
        let behind = queues.filter(|(_, queue)| queue.transfers_retired < queue.transfers_issued);
        behind.map(|(peer, queue)| (peer, queue.transfers_issued)).collect()
    }
}

impl Ibv {
    /// # Safety
    /// As for `try_put` or `try_get`.
    #[inline(never)]
    unsafe fn transfer(
        &self,
        mut state: MutexGuard<'_, State>,
        remote: Address,
        is_put: bool,
        local: usize,
        length: usize,
        mode: Mode,
    ) -> Result<Option<Started>> {
        let peer = remote.rank;
        let Some(connection) = state.connections[peer].as_ref().filter(|connection| connection.queue.has_room()) else {
            return state.start_connecting(peer).map(|()| None);
        };
        let mut piece = state.piece(remote, is_put, local, length.min(connection.max_transfer), mode);
        if is_put && length <= state.resources.shape.inline as usize {
            // SAFETY: an inline request reads the source only during the call.
            return unsafe { state.start(piece, None, false) };
        }
        let is_large = length >= state.resources.zero_copy_size;
        let may_hold = !is_put || mode.lends_source || is_large;
        if let Some((key, covered)) = state.registry.locate(local).filter(|_| may_hold) {
            state.counts.zero_copy += 1;
            // SAFETY: the caller's promise, since the answer says that the buffer is held.
            return unsafe { state.start(Piece { length: piece.length.min(covered), ..piece }, Some(key), true) };
        }
        if is_large && let Some(length) = state.registrable(&mut piece) {
            let access = if is_put { 0 } else { abi::IBV_ACCESS_LOCAL_WRITE };
            let allowance = state.allowance();
            // SAFETY: as above. The region is dropped when the request completes, or its queue pair is destroyed.
            let register = || unsafe { Region::new(&self.domain, local, length, access) }.ok();
            let region = MutexGuard::unlocked(&mut state, || memlock::fits(allowance, length).then(register)?);
            let Some(connection) = state.connections[peer].as_mut().filter(|its| its.queue.has_room()) else {
                return Ok(None);
            };
            if let Some(region) = region {
                let key = region.local_key;
                connection.queue.hold(Hold::Registration(region));
                state.counts.registered += 1;
                // SAFETY: as above.
                return unsafe { state.start(Piece { length, ..piece }, Some(key), true) };
            }
            state.registration_pause = REGISTRATION_PAUSE;
        }
        piece.urgent &= length <= state.resources.bounce.size;
        // SAFETY: the caller's promise.
        unsafe { state.bounce(piece) }
    }
}

impl State {
    /// Readies a connection for small puts to its peer's first segment.
    pub(super) fn aim(&mut self, peer: usize) {
        let keys = self.segments.first().and_then(|ranks| ranks.get(peer)?.whole());
        if let Some(connection) = &mut self.connections[peer] {
            connection.queue.aim(keys, self.resources.shape.inline);
        }
    }

    #[inline(always)]
    pub(super) fn segment(&self, at: Address) -> &RemoteSegment {
        match self.segments.get(at.segment as usize) {
            Some(ranks) => &ranks[at.rank],
            None => &self.lone_segments[&(at.rank, at.segment)],
        }
    }

    #[inline(always)]
    fn piece(&self, at: Address, is_put: bool, local: usize, length: usize, mode: Mode) -> Piece {
        let (remote, remote_key, covered) = self.segment(at).locate(at.offset);
        Piece {
            peer: at.rank,
            is_put,
            local,
            length: length.min(covered as usize),
            remote,
            remote_key,
            urgent: mode.awaited,
        }
    }

    /// Issues a piece, for which its connection has room.
    ///
    /// # Safety
    /// As for `SendQueue::issue`.
    #[inline(always)]
    unsafe fn start(&mut self, piece: Piece, key: Option<u32>, holds_buffer: bool) -> Result<Option<Started>> {
        let Piece { peer, local, length, remote, remote_key, .. } = piece;
        let Some(connection) = &mut self.connections[peer] else { return Ok(None) };
        let opcode = if piece.is_put { abi::IBV_WR_RDMA_WRITE } else { abi::IBV_WR_RDMA_READ };
        let work = Work { opcode, local, length: length as u32, key, remote, remote_key, ..Work::default() };
        connection.queue.transfers_issued += 1;
        let sequence = connection.queue.transfers_issued;
        // SAFETY: the caller's promise.
        let outcome =
            unsafe { connection.queue.issue(work, piece.urgent || (key.is_some() && length >= WORTH_A_POST)) };
        let waits = connection.queue.has_waiting();
        self.published.streams[peer][0].store(sequence, Ordering::Relaxed);
        self.issued(peer, outcome, waits).map(|()| Some(Started { length, sequence, holds_buffer }))
    }

    /// # Safety
    /// As for `try_put` or `try_get`.
    unsafe fn bounce(&mut self, piece: Piece) -> Result<Option<Started>> {
        let Some(connection) = &mut self.connections[piece.peer] else { return Ok(None) };
        let Some(buffer) = self.resources.bounce.take() else { return Ok(None) };
        // Of a long transfer, a power of two, which is whole packets.
        let size = self.resources.bounce.size;
        let length = if piece.length <= size { piece.length } else { 1 << size.ilog2() };
        if piece.is_put {
            // SAFETY: the source is readable, and the buffer is free and large enough.
            unsafe { copy(buffer.address as *mut u8, piece.local as *const u8, length) };
            connection.queue.hold(Hold::Bounce(buffer));
        } else {
            connection.queue.hold(Hold::Landing { buffer, target: piece.local, length });
        }
        self.counts.bounced += 1;
        self.registration_pause = self.registration_pause.saturating_sub(1);
        // SAFETY: the buffer is held.
        unsafe { self.start(Piece { local: buffer.address, length, ..piece }, Some(buffer.key), !piece.is_put) }
    }

    /// How much of a piece to register. If none, it may shorten the piece so that the next one can be.
    fn registrable(&mut self, piece: &mut Piece) -> Option<usize> {
        let largest = self.resources.link.port.device.attributes.max_mr_size.min(REGISTRATION_BYTES as u64) as usize;
        let mut length = piece.length.min(largest);
        if self.resources.fork_hides_pages {
            // A child would lose whatever shares a page with the buffer, so the ragged ends are bounced.
            let page = rustix::param::page_size();
            if !piece.local.is_multiple_of(page) {
                piece.length = piece.length.min(page - piece.local % page);
                return None;
            }
            length -= length % page;
        }
        (self.registration_pause == 0 && length > 0).then_some(length)
    }

    fn allowance(&self) -> Option<Allowance> {
        let limit = self.resources.memlock_limit?;
        // In a large job most peers are never connected, so half the limit is the most that is set aside.
        let reserved = self.resources.growth.saturating_sub(self.receives.bytes() as u64).min(limit / 2);
        Some(Allowance { limit, reserved })
    }
}

impl Rdma for Ibv {
    fn segment_limit(&self) -> Option<(u64, Error)> {
        let allowance = self.state.lock().allowance()?;
        let (limit, free) = (allowance.limit, allowance.free());
        let (limit, used) = (ByteSize(limit), ByteSize(limit - free));
        let finding = format!("is {limit}; a rank needs {used} for buffers and queues, and its whole segment besides");
        let error = memlock::too_low(finding).into_error(memlock::SUMMARY, "the limit");
        Some((free, error.fix(format!("or set FARSIDE_SEGMENT_SIZE to at most {}KiB", free >> 10))))
    }

    unsafe fn register_segment(&self, segment: u32, base: *mut u8, length: usize) -> Result<Vec<u8>> {
        // SAFETY: the caller's promise.
        let registration = unsafe { Registration::new(&self.domain, base as usize, length, self.atomicity.access()) };
        let mut state = self.state.lock();
        let registration = registration.map_err(|failure| {
            let error = state.resources.link.cannot("register the segment", failure, length as u64);
            error.fix(format!("or set FARSIDE_SEGMENT_SIZE to less than {}", ByteSize(length as u64)))
        })?;
        if state.resources.fork_hides_pages && !(base as usize).is_multiple_of(rustix::param::page_size()) {
            let warning =
                "attached memory is not whole pages, so on this kernel a forked child lacks its neighbours too";
            MutexGuard::unlocked(&mut state, || self.diagnostics.warn(warning));
        }
        let description = postcard::to_stdvec(&registration.describe()).expect("plain data");
        if segment as usize >= MAX_SEGMENTS {
            // No rank adopts its own lone segment, and yet its atomics need the keys.
            let rank = state.rank;
            state.lone_segments.insert((rank, segment), registration.describe());
            state.exposed.insert(segment, registration);
        } else {
            state.registry.insert(registration);
        }
        Ok(description)
    }

    fn adopt_segment(&self, segment: u32, descriptions: &[Vec<u8>]) -> Result<()> {
        let ranks = descriptions.iter().map(|bytes| postcard::from_bytes(bytes)).collect::<Result<_, _>>();
        let ranks = ranks.map_err(|_| Error::new(ErrorCode::VersionMismatch, "a rank's segment keys make no sense"))?;
        let state = &mut *self.state.lock();
        state.segments.resize_with(state.segments.len().max(segment as usize + 1), Vec::new);
        state.segments[segment as usize] = ranks;
        (0..state.numbers.len()).for_each(|index| state.aim(state.numbers[index].1));
        Ok(())
    }

    fn adopt_lone_segment(&self, segment: u32, rank: usize, description: &[u8]) -> Result<()> {
        let keys = postcard::from_bytes(description);
        let keys = keys.map_err(|_| Error::new(ErrorCode::BadArgument, "the ticket's keys make no sense"))?;
        self.state.lock().lone_segments.insert((rank, segment), keys);
        Ok(())
    }

    /// Memory that the locked-memory limit has no room for still works, through bounce buffers.
    unsafe fn register_buffer(&self, base: *mut u8, length: usize) -> Result<()> {
        let mut state = self.state.lock();
        let allowance = state.allowance();
        if !MutexGuard::unlocked(&mut state, || memlock::fits(allowance, length)) {
            if !std::mem::replace(&mut state.warned_of_bouncing, true) {
                let (rank, size) = (state.rank, ByteSize(length as u64));
                drop(state);
                self.diagnostics.warn(format_args!(
                    "rank {rank} will copy to and from a buffer of {size}, since `ulimit -l` is too low to register it"
                ));
            }
            return Ok(());
        }
        let (base, access) = (base as usize, abi::IBV_ACCESS_LOCAL_WRITE);
        // SAFETY: the caller's promise.
        let outcome =
            MutexGuard::unlocked(&mut state, || unsafe { Registration::new(&self.domain, base, length, access) });
        let registration =
            outcome.map_err(|cause| state.resources.link.cannot("register a buffer", cause, length as u64))?;
        state.registry.insert(registration);
        Ok(())
    }

    fn unregister(&self, base: *mut u8) {
        let registration = self.state.lock().registry.remove(base as usize);
        drop(registration);
    }

    fn unregister_lone_segment(&self, segment: u32) {
        let mut state = self.state.lock();
        let rank = state.rank;
        state.lone_segments.remove(&(rank, segment));
        let registration = state.exposed.remove(&segment);
        drop(state);
        drop(registration);
    }

    fn atomics(&self) -> Option<&dyn CardAtomics> {
        (self.atomicity != Atomicity::None).then_some(self)
    }
}
