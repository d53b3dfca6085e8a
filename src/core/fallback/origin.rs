//! The side that starts a put or get, and learns of its completion.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;

use super::held::Held;
use super::{Fallback, GATHER_WINDOW, PIECE, Place, Range, WINDOW, with_copy};
use crate::base::address::Address;
use crate::base::copy;
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Outgoing, Started, Stream};
use crate::conduits::routes::Routes;
use crate::core::internal::tag;
use crate::core::patterns::{Landing, Side, copy_chunks};

/// The stream to one peer. Both counts change only under the lock.
#[derive(Default)]
pub(super) struct Origin {
    pub issued: AtomicU64,
    pub completed: AtomicU64,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    gets: VecDeque<Get>,
    pub held: Held,
}

struct Get {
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

    /// Sends and numbers an operation in one step, so that the numbers follow the order on the wire.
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
        let origin = self.origins[peer].get().unwrap_or_else(|| self.activate(peer));
        let State { gets, held } = &mut *origin.state.lock();
        let sequence = origin.issued.load(Relaxed) + 1;
        let is_open = sequence - origin.completed.load(Relaxed) <= WINDOW && !self.halted.load(Relaxed);
        let is_open = is_open && (gets.len() < GATHER_WINDOW || !matches!(sink, Some(Sink::Scattered(_))));
        if !is_open || !held.try_send(routes, peer)? || !routes.try_send(peer, message)? {
            return Ok(None);
        }
        gets.extend(sink.map(|sink| Get { sequence, sink: sink.clone() }));
        origin.issued.store(sequence, Release);
        Ok(Some(sequence))
    }

    #[cold]
    #[allow(clippy::borrowed_box, reason = "it stands in for `OnceLock::get`")]
    fn activate(&self, peer: usize) -> &Box<Origin> {
        let mut active = self.active.lock();
        self.origins[peer].get_or_init(|| {
            active.push(peer);
            Box::default()
        })
    }

    pub fn handle_done(&self, source: usize, bytes: &[u8]) -> Option<()> {
        let origin = self.origins[source].get()?;
        let gets = &origin.state.lock().gets;
        let completed = origin.completed.load(Relaxed).checked_add(u64::from_ne_bytes(bytes.try_into().ok()?))?;
        let last_put = gets.front().map_or(origin.issued.load(Relaxed), |get| get.sequence - 1);
        (completed <= last_put && !self.halted.load(Relaxed)).then(|| origin.completed.store(completed, Release))
    }

    pub fn handle_data(&self, source: usize, bytes: &[u8]) -> Option<()> {
        let origin = self.origins[source].get()?;
        let gets = &mut origin.state.lock().gets;
        let get = gets.front_mut().filter(|get| get.sequence == origin.completed.load(Relaxed) + 1)?;
        // SAFETY: the get is outstanding, so its target is still lent.
        if unsafe { get.sink.fill(bytes) }? {
            origin.completed.store(get.sequence, Release);
            gets.pop_front();
        }
        Some(())
    }

    pub fn stream(&self, peer: usize) -> Stream {
        self.origins[peer].get().map_or_else(Stream::default, |origin| Stream {
            completed: origin.completed.load(Acquire),
            issued: origin.issued.load(Acquire),
        })
    }

    /// Every peer with operations outstanding, and the last number issued to it.
    pub fn outstanding(&self) -> Vec<(usize, u64)> {
        let active = self.active.lock();
        let streams = active.iter().map(|&peer| (peer, self.stream(peer)));
        streams
            .filter(|(_, stream)| stream.completed < stream.issued)
            .map(|(peer, stream)| (peer, stream.issued))
            .collect()
    }

    /// Forgets every get, and starts no more.
    pub fn halt(&self) {
        let active = self.active.lock();
        self.halted.store(true, Relaxed);
        active
            .iter()
            .filter_map(|&peer| self.origins[peer].get())
            .for_each(|origin| *origin.state.lock() = State::default());
    }
}
