//! The side that starts an operation, and learns of its completion.

use std::sync::Arc;

use super::{GATHER_WINDOW, PIECE, Place, Range, Relay, WINDOW, tag, with_copy};
use crate::base::address::Address;
use crate::base::error::Result;
use crate::conduits::conduit::{Mode, Started, Stream, Transfers};
use crate::conduits::refusals::Refusals;
use crate::conduits::software::{Unfilled, part};
use crate::core::engine::{Letter, Recipient};
use crate::core::transfer::patterns::{Landing, Side, copy_chunks};

/// An outstanding operation that is answered with data.
pub(super) struct Get {
    sequence: u64,
    answered: Answered,
}

/// Where the data that answers an operation goes.
#[derive(Clone)]
pub(in crate::core::transfer) enum Answered {
    Flat(Unfilled),
    /// The whole answer comes in one message.
    Scattered(Arc<[Landing]>),
}

impl Answered {
    /// Says whether that was the whole answer. `None` if `bytes` cannot be part of it.
    ///
    /// # Safety
    /// The memory is still lent.
    unsafe fn fill(&mut self, mut bytes: &[u8]) -> Option<bool> {
        match self {
            // SAFETY: the caller's promise.
            Answered::Flat(rest) => (unsafe { rest.fill(bytes) } == bytes.len()).then_some(rest.remaining == 0),
            Answered::Scattered(landings) => {
                for &Landing { local, chunk, count } in landings.iter() {
                    let data = bytes.split_off(..chunk * count)?;
                    // SAFETY: the caller's promise, and `data` is long enough.
                    unsafe { copy_chunks(local, Side::packed(data.as_ptr(), chunk), chunk, count) };
                }
                Some(true)
            }
        }
    }
}

/// It always copies a put's source, and never fails.
impl Transfers for Relay {
    unsafe fn try_put(&self, to: Address, source: *const u8, length: usize, _: Mode) -> Result<Option<Started>> {
        let length = part(to.offset, length, PIECE.min(self.outbox.max_message() - size_of::<Place>()));
        let place = Place { segment: to.segment, offset: to.offset };
        let trailer = bytemuck::bytes_of(&place);
        // SAFETY: the caller's promise, and nothing comes back.
        let sequence = unsafe {
            with_copy(source, length, |body| self.issue(to.rank, Letter { tag: tag::PUT, body, trailer }, None))
        };
        Ok(sequence.map(|sequence| Started { length, sequence, holds_buffer: false }))
    }

    unsafe fn try_get(&self, from: Address, target: *mut u8, length: usize, _: Mode) -> Result<Option<Started>> {
        let range = Range { place: Place { segment: from.segment, offset: from.offset }, length: length as u64 };
        let answered = Answered::Flat(Unfilled { target, remaining: length });
        // SAFETY: the caller's promise.
        let sequence =
            unsafe { self.issue(from.rank, Letter::new(tag::GET, bytemuck::bytes_of(&range)), Some(&answered)) };
        Ok(sequence.map(|sequence| Started { length, sequence, holds_buffer: true }))
    }

    fn stream(&self, peer: usize) -> Stream {
        self.streams.lock().stream(peer)
    }

    /// Any poll sends what the outbox holds.
    fn hasten(&self, _peer: usize, _sequence: u64) -> Result<()> {
        Ok(())
    }

    fn outstanding(&self) -> Vec<(usize, u64)> {
        self.streams.lock().outstanding()
    }

    fn refusals(&self) -> &Refusals {
        &self.refusals
    }
}

impl Relay {
    /// Sends and numbers an operation under one lock, so that the numbers follow the order on the wire. `None`, with no
    /// effect, if there is no room.
    ///
    /// # Safety
    /// The memory of `answered` is writable until the operation completes or the relay halts.
    #[inline]
    pub unsafe fn issue(&self, peer: usize, letter: Letter<'_>, answered: Option<&Answered>) -> Option<u64> {
        let (streams, to) = (&mut *self.streams.lock(), Recipient { peer, queue: tag::PUT });
        if streams.halted || !self.outbox.is_clear(to) {
            return None;
        }
        // A stream without room has operations outstanding, so this leaves no idle one open.
        let stream = streams.open(peer);
        let is_gather = matches!(answered, Some(Answered::Scattered(_)));
        if stream.issued - stream.completed >= WINDOW || (is_gather && stream.gets.len() >= GATHER_WINDOW) {
            return None;
        }
        self.outbox.send(to, letter);
        stream.issued += 1;
        stream.gets.extend(answered.map(|answered| Get { sequence: stream.issued, answered: answered.clone() }));
        Some(stream.issued)
    }

    /// Like `issue`, for a small operation without data that can share a message with those that follow it closely, and
    /// with that its number. `None` if it should go by itself, since the stream is idle or full.
    #[inline]
    pub fn issue_shared(&self, peer: usize, letter: Letter<'_>) -> Option<u64> {
        let (streams, to) = (&mut *self.streams.lock(), Recipient { peer, queue: tag::PUT });
        let (halted, stream) = (streams.halted, streams.busy(peer)?);
        if !self.outbox.join(to, letter) {
            if halted || stream.issued - stream.completed >= WINDOW || !self.outbox.is_clear(to) {
                return None;
            }
            self.outbox.hold(to, letter);
            stream.issued += 1;
        }
        Some(stream.issued)
    }

    pub(super) fn handle_done(&self, source: usize, count: usize) -> Option<()> {
        self.streams.lock().answer(source, |stream| {
            let last_without_data = stream.gets.front().map_or(stream.issued, |get| get.sequence - 1);
            stream.completed = Some(stream.completed + count as u64).filter(|&last| last <= last_without_data)?;
            Some(())
        })
    }

    pub(super) fn handle_data(&self, source: usize, bytes: &[u8]) -> Option<()> {
        self.streams.lock().answer(source, |stream| {
            let get = stream.gets.front_mut().filter(|get| get.sequence == stream.completed + 1)?;
            // SAFETY: the get is outstanding, so its target is still lent.
            if unsafe { get.answered.fill(bytes) }? {
                stream.completed += 1;
                stream.gets.pop_front();
            }
            Some(())
        })
    }

    /// The oldest operation has been refused. Of a get, some data may have come.
    #[cold]
    pub(super) fn handle_refused(&self, source: usize, bytes: &[u8]) -> Option<()> {
        let refusal = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        self.streams.lock().answer(source, |stream| {
            stream.completed += 1;
            self.refusals.record(source, stream.completed, refusal);
            if stream.gets.front().is_some_and(|get| get.sequence == stream.completed) {
                stream.gets.pop_front();
            }
            Some(())
        })
    }
}
