//! Put and get as RDMA write and read.
//!
//! The local bytes go inline if they fit, straight from registered memory, through a registration made for the one
//! transfer if it is large, and otherwise through a bounce buffer.

use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;

use super::messages::WORTH_A_POST;
use super::regions::RemoteSegment;
use super::send_queue::{Hold, Work};
use super::{Ibv, Marks, State};
use crate::base::address::Address;
use crate::base::copy::copy;
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet};
use crate::base::segments::not_adopted;
use crate::conduits::conduit::{Conduit, Mode, Started, Stream, Transfers};
use crate::conduits::ibv::memlock;
use crate::conduits::ibv::verbs::{Region, abi};
use crate::conduits::refusals::Refusals;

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
            self.published.streams[to.rank].issued.store(sequence, Ordering::Relaxed);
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

    fn stream(&self, _: Lane, peer: usize) -> Stream {
        let Marks { issued, completed } = &self.published.streams[peer];
        // In this order, so that `completed` never seems to pass `issued`.
        let completed = completed.load(Ordering::Acquire);
        Stream { issued: issued.load(Ordering::Relaxed), completed }
    }

    /// Every batch ends in a signalled request, so sending it is enough.
    fn hasten(&self, _: Lane, _peer: usize, _sequence: u64) -> Result<()> {
        self.push(LaneSet::ALL)
    }

    fn lanes(&self) -> LaneSet {
        LaneSet::ALL
    }

    fn outstanding(&self, _: Lane) -> Vec<(usize, u64)> {
        let state = self.state.lock();
        let queues = state.connected().map(|(peer, connection)| (peer, &connection.queue));
        let behind = queues.filter(|(_, queue)| queue.transfers_retired < queue.transfers_issued);
        behind.map(|(peer, queue)| (peer, queue.transfers_issued)).collect()
    }

    fn refusals(&self, _: Lane) -> Option<&Refusals> {
        Some(&self.published.refusals)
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
        let mut piece = state.piece(remote, is_put, local, length.min(connection.max_transfer), mode)?;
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
    pub(super) fn segment(&self, at: Address) -> Result<&RemoteSegment> {
        match self.segments.get(at.segment as usize) {
            Some(ranks) => Ok(&ranks[at.rank]),
            None => self.lone_segments.get(&(at.rank, at.segment)).ok_or_else(|| not_adopted(at.rank, at.segment)),
        }
    }

    #[inline(always)]
    fn piece(&self, at: Address, is_put: bool, local: usize, length: usize, mode: Mode) -> Result<Piece> {
        let (remote, remote_key, covered) = self.segment(at)?.locate(at.offset);
        let length = length.min(covered as usize);
        Ok(Piece { peer: at.rank, is_put, local, length, remote, remote_key, urgent: mode.awaited })
    }

    /// Issues a piece, for which its connection has room.
    ///
    /// # Safety
    /// As for `SendQueue::issue`.
    #[inline(always)]
    unsafe fn start(&mut self, piece: Piece, key: Option<u32>, holds_buffer: bool) -> Result<Option<Started>> {
        let Piece { peer, local, length, remote, remote_key, .. } = piece;
        let opcode = if piece.is_put { abi::IBV_WR_RDMA_WRITE } else { abi::IBV_WR_RDMA_READ };
        let work = Work { opcode, local, length: length as u32, key, remote, remote_key, ..Work::default() };
        // SAFETY: the caller's promise.
        let sequence =
            unsafe { self.join_stream(peer, work, piece.urgent || (key.is_some() && length >= WORTH_A_POST)) }?;
        Ok(sequence.map(|sequence| Started { length, sequence, holds_buffer }))
    }

    /// Issues a put, get or atomic, for which its connection has room, and gives its number in the stream.
    ///
    /// # Safety
    /// As for `SendQueue::issue`.
    #[inline(always)]
    pub(super) unsafe fn join_stream(&mut self, peer: usize, work: Work, urgent: bool) -> Result<Option<u64>> {
        let Some(connection) = &mut self.connections[peer] else { return Ok(None) };
        connection.queue.transfers_issued += 1;
        let sequence = connection.queue.transfers_issued;
        // SAFETY: the caller's promise.
        let outcome = unsafe { connection.queue.issue(work, urgent) };
        let waits = connection.queue.has_waiting();
        self.published.streams[peer].issued.store(sequence, Ordering::Relaxed);
        self.issued(peer, outcome, waits).map(|()| Some(sequence))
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
}
