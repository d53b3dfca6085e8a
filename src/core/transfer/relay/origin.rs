//! The side that starts a put or get, and learns of its completion.

use std::sync::Arc;

use super::{Fallback, GATHER_WINDOW, PIECE, Place, Range, WINDOW, with_copy};
use crate::base::address::Address;
use crate::base::copy;
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Outgoing, Started, Stream};
use crate::conduits::routes::Routes;
use crate::core::internal::tag;
use crate::core::patterns::{Landing, Side, copy_chunks};

/// An outstanding operation that is answered with data.
pub(super) struct Get {
    sequence: u64,
    sink: Sink,
}

/// Where the answer to an operation goes.
#[derive(Clone)]
pub(in crate::core) enum Sink {
    /// The address of the next byte, and how many are still to come.
    Flat(*mut u8, usize),
    /// The whole answer comes in one message.
    Scattered(Arc<[Landing]>),
}

impl Sink {
    /// Says whether that was the whole answer. `None` if `bytes` cannot be part of it.
    ///
    /// # Safety
    /// The memory is still lent.
    unsafe fn fill(&mut self, mut bytes: &[u8]) -> Option<bool> {
        match self {
            Sink::Flat(target, remaining) => {
                *remaining = remaining.checked_sub(bytes.len())?;
                // SAFETY: the caller's promise, and there is room for these bytes.
                unsafe { copy::write(*target, bytes) };
                *target = target.wrapping_add(bytes.len());
                Some(*remaining == 0)
            }
            Sink::Scattered(landings) => {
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

// SAFETY: whoever started the get has lent its target until it completes, to whichever thread polls.
unsafe impl Send for Get {}

impl Fallback {
    /// Like [`Transfers::try_put`](crate::conduits::conduit::Transfers::try_put). It always copies the source.
    ///
    /// # Safety
    /// `source` is readable for `length` bytes.
    pub unsafe fn try_put(
        &self,
        routes: &Routes,
        to: Address,
        source: *const u8,
        length: usize,
    ) -> Result<Option<Started>> {
        let length = length.min(PIECE).min(routes.max_message - size_of::<Place>());
        let place = Place { segment: to.segment, offset: to.offset };
        let send = |body: &[u8]| {
            let message = Outgoing { class: Class::Internal, tag: tag::PUT, body, trailer: bytemuck::bytes_of(&place) };
            // SAFETY: nothing comes back.
            unsafe { self.issue(routes, to.rank, message, None) }
        };
        // SAFETY: the caller's promise.
        Ok(unsafe { with_copy(source, length, send) }?.map(|sequence| Started {
            length,
            sequence,
            holds_buffer: false,
        }))
    }

    /// Like [`Transfers::try_get`](crate::conduits::conduit::Transfers::try_get).
    ///
    /// # Safety
    /// `target` is writable for `length` bytes until the get completes or the fallback halts.
    pub unsafe fn try_get(
        &self,
        routes: &Routes,
        from: Address,
        target: *mut u8,
        length: usize,
    ) -> Result<Option<Started>> {
        let range = Range { place: Place { segment: from.segment, offset: from.offset }, length: length as u64 };
        let message =
            Outgoing { class: Class::Internal, tag: tag::GET, body: bytemuck::bytes_of(&range), trailer: &[] };
        // SAFETY: the caller's promise.
        let sequence = unsafe { self.issue(routes, from.rank, message, Some(&Sink::Flat(target, length))) }?;
        Ok(sequence.map(|sequence| Started { length, sequence, holds_buffer: true }))
    }

    /// Sends and numbers an operation under one lock, so that the numbers follow the order on the wire.
    ///
    /// # Safety
    /// The memory of `sink` is writable until the operation completes or the fallback halts.
    #[inline]
    pub(super) unsafe fn issue(
        &self,
        routes: &Routes,
        peer: usize,
        message: Outgoing<'_>,
        sink: Option<&Sink>,
    ) -> Result<Option<u64>> {
        let streams = &mut *self.streams.lock();
        if streams.halted {
            return Ok(None);
        }
        let stream = streams.open(peer);
        let has_room = stream.issued - stream.completed < WINDOW
            && (stream.gets.len() < GATHER_WINDOW || !matches!(sink, Some(Sink::Scattered(_))));
        if !has_room || !stream.held.try_send(routes, peer)? || !routes.try_send(peer, message)? {
            streams.settle(peer);
            return Ok(None);
        }
        stream.issued += 1;
        stream.gets.extend(sink.map(|sink| Get { sequence: stream.issued, sink: sink.clone() }));
        Ok(Some(stream.issued))
    }

    pub fn handle_done(&self, source: usize, bytes: &[u8]) -> Option<()> {
        let streams = &mut *self.streams.lock();
        if streams.halted {
            return None;
        }
        let stream = streams.busy(source)?;
        let completed = stream.completed.checked_add(u64::from_ne_bytes(bytes.try_into().ok()?))?;
        let last_sent = stream.issued - u64::from(!stream.held.is_empty());
        let last_put = stream.gets.front().map_or(last_sent, |get| get.sequence - 1);
        stream.completed = (completed <= last_put).then_some(completed)?;
        streams.settle(source);
        Some(())
    }

    pub fn handle_data(&self, source: usize, bytes: &[u8]) -> Option<()> {
        let streams = &mut *self.streams.lock();
        let stream = streams.busy(source)?;
        let get = stream.gets.front_mut().filter(|get| get.sequence == stream.completed + 1)?;
        // SAFETY: the get is outstanding, so its target is still lent.
        if unsafe { get.sink.fill(bytes) }? {
            stream.completed += 1;
            stream.gets.pop_front();
            streams.settle(source);
        }
        Some(())
    }

    /// The oldest operation has been refused. Of a get, some data may have come.
    #[cold]
    pub fn handle_refused(&self, source: usize, bytes: &[u8]) -> Option<()> {
        let streams = &mut *self.streams.lock();
        let refusal = bytemuck::try_pod_read_unaligned(bytes).ok().filter(|_| !streams.halted)?;
        let stream = streams.busy(source)?;
        stream.completed += 1;
        self.refusals.record(source, stream.completed, refusal);
        if stream.gets.front().is_some_and(|get| get.sequence == stream.completed) {
            stream.gets.pop_front();
        }
        streams.settle(source);
        Some(())
    }

    pub fn stream(&self, peer: usize) -> Stream {
        self.streams.lock().stream(peer)
    }

    /// Every peer with operations outstanding, and the last number issued to it.
    pub fn outstanding(&self) -> Vec<(usize, u64)> {
        self.streams.lock().outstanding()
    }

    /// Forgets every get, and starts no more.
    pub fn halt(&self) {
        self.streams.lock().halt();
    }
}
