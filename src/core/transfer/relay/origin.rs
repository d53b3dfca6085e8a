//! The side that starts an operation, and learns of its completion.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::streams::{Busy, Streams};
use super::{GATHER_WINDOW, PIECE, Place, Range, Relay, RelayLane, WINDOW, tag, with_copy};
use crate::base::address::Address;
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet};
use crate::conduits::conduit::{LocalBuffer, Mode, Started, Stream, Transfers};
use crate::conduits::counts::StreamCounts;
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
    unsafe fn try_put(&self, to: Address, source: *const u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        let length = part(to.offset, length, PIECE.min(self.outbox.max_message() - size_of::<Place>()));
        let place = Place { segment: to.segment, offset: to.offset };
        let trailer = bytemuck::bytes_of(&place);
        // SAFETY: the caller's promise, and nothing comes back.
        let sequence = unsafe {
            with_copy(source, length, |body| {
                self.issue(mode.lane, to.rank, Letter { tag: tag::PUT, body, trailer }, None)
            })
        };
        Ok(sequence.map(|sequence| Started { length, sequence, buffer: LocalBuffer::Free }))
    }

    unsafe fn try_get(&self, from: Address, target: *mut u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        let range = Range { place: Place { segment: from.segment, offset: from.offset }, length: length as u64 };
        let answered = Answered::Flat(Unfilled { target, remaining: length });
        // SAFETY: the caller's promise.
        let sequence = unsafe {
            self.issue(mode.lane, from.rank, Letter::new(tag::GET, bytemuck::bytes_of(&range)), Some(&answered))
        };
        Ok(sequence.map(|sequence| Started { length, sequence, buffer: LocalBuffer::Held }))
    }

    fn stream(&self, lane: Lane, peer: usize) -> Stream {
        self.lanes.get(lane).map_or_else(Stream::default, |lane| lane.counts.get(peer))
    }

    /// Any poll sends what the outbox holds.
    fn hasten(&self, _lane: Lane, _peer: usize, _sequence: u64) -> Result<()> {
        Ok(())
    }

    fn lanes(&self) -> LaneSet {
        self.lanes.used()
    }

    fn outstanding(&self, lane: Lane) -> Vec<(usize, u64)> {
        self.lanes.get(lane).map_or_else(Vec::new, |lane| lane.streams.lock().outstanding())
    }

    fn refusals(&self, lane: Lane) -> Option<&Refusals> {
        self.lanes.get(lane).map(|lane| &lane.refusals)
    }
}

impl Relay {
    /// Numbers an operation and gives it its place on the wire under one lock, so that the two orders agree. `None`,
    /// with no effect, if there is no room.
    ///
    /// # Safety
    /// The memory of `answered` is writable until the operation completes or the relay halts.
    #[inline]
    pub unsafe fn issue(
        &self,
        lane: Lane,
        peer: usize,
        letter: Letter<'_>,
        answered: Option<&Answered>,
    ) -> Option<u64> {
        let to = Recipient { lane, peer, queue: tag::PUT };
        if !self.outbox.is_clear(to) {
            return None;
        }
        let sequence = self.with_streams(self.lane(lane), peer, |streams| {
            // A stream without room has operations outstanding, so this leaves no idle one open.
            let stream = streams.open(peer);
            let is_gather = matches!(answered, Some(Answered::Scattered(_)));
            if stream.issued - stream.completed >= WINDOW || (is_gather && stream.gets.len() >= GATHER_WINDOW) {
                return None;
            }
            self.count_issued(lane, peer, stream);
            self.outbox.place(to, letter.about(lane));
            stream.gets.extend(answered.map(|answered| Get { sequence: stream.issued, answered: answered.clone() }));
            Some(stream.issued)
        })?;
        self.outbox.send_placed(to);
        Some(sequence)
    }

    /// Adds an operation to the last message that is queued, without the lane's lock. The number that it gives may be that
    /// of a later operation, so it does not suit one that can be refused.
    #[inline]
    pub fn join_queued(&self, lane: Lane, peer: usize, letter: Letter<'_>) -> Option<u64> {
        let (counts, to) = (&self.lanes.get(lane)?.counts, Recipient { lane, peer, queue: tag::PUT });
        self.outbox.join(to, letter.about(lane)).then(|| counts.get(peer).issued)
    }

    /// Comes before the operation's message is queued, for `join_queued`.
    #[inline]
    fn count_issued(&self, lane: Lane, peer: usize, stream: &mut Busy) {
        stream.issued += 1;
        self.lane(lane).counts.set(peer, Stream { issued: stream.issued, completed: stream.completed });
    }

    /// Like `issue`, for a small operation without data that can share a message with those that follow it closely, and
    /// with that its number. `None` if it should go by itself, since the stream is idle or full.
    #[inline]
    pub fn issue_shared(&self, lane: Lane, peer: usize, letter: Letter<'_>) -> Option<u64> {
        let (to, letter) = (Recipient { lane, peer, queue: tag::PUT }, letter.about(lane));
        let share = || {
            self.with_streams(self.lanes.get(lane)?, peer, |streams| {
                let stream = streams.busy(peer)?;
                if self.outbox.join(to, letter) {
                    return Some(Some(stream.issued));
                }
                if stream.issued - stream.completed >= WINDOW || self.outbox.backlog(to) > 0 {
                    return Some(None);
                }
                self.count_issued(lane, peer, stream);
                self.outbox.hold(to, letter);
                Some(Some(stream.issued))
            })
        };
        // A full message is sent outside the lock, and this operation then starts the next.
        share()?.or_else(|| self.outbox.is_clear(to).then(share)??)
    }

    #[inline]
    fn lane(&self, lane: Lane) -> &RelayLane {
        self.lanes.get_or_make(lane, || RelayLane {
            streams: Mutex::new(Streams::new(self.size)),
            counts: StreamCounts::new(self.size),
            refusals: Refusals::default(),
        })
    }

    /// Runs `change` under the lane's lock, unless the relay has halted, and publishes the stream to `peer`.
    #[inline]
    fn with_streams<T>(
        &self,
        lane: &RelayLane,
        peer: usize,
        change: impl FnOnce(&mut Streams) -> Option<T>,
    ) -> Option<T> {
        let mut streams = lane.streams.lock();
        if self.is_halted.load(Ordering::Relaxed) {
            return None;
        }
        change(&mut streams).inspect(|_| lane.counts.set(peer, streams.stream(peer)))
    }

    fn answer(&self, lane: Lane, source: usize, apply: impl FnOnce(&mut Busy) -> Option<()>) -> Option<()> {
        self.with_streams(self.lanes.get(lane)?, source, |streams| streams.answer(source, apply))
    }

    pub(super) fn handle_done(&self, lane: Lane, source: usize, count: usize) -> Option<()> {
        self.answer(lane, source, |stream| {
            let last_without_data = stream.gets.front().map_or(stream.issued, |get| get.sequence - 1);
            stream.completed = Some(stream.completed + count as u64).filter(|&last| last <= last_without_data)?;
            Some(())
        })
    }

    pub(super) fn handle_data(&self, lane: Lane, source: usize, bytes: &[u8]) -> Option<()> {
        self.answer(lane, source, |stream| {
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
    pub(super) fn handle_refused(&self, lane: Lane, source: usize, bytes: &[u8]) -> Option<()> {
        let refusal = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        self.answer(lane, source, |stream| {
            stream.completed += 1;
            self.lane(lane).refusals.record(source, stream.completed, refusal);
            if stream.gets.front().is_some_and(|get| get.sequence == stream.completed) {
                stream.gets.pop_front();
            }
            Some(())
        })
    }
}
