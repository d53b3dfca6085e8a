//! Active messages: sends with immediate data, the receives that they land in, and the credits for those.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::Ordering;

use super::State;
use super::credits::Header;
use super::pool::Buffer;
use super::send_queue::{Hold, Ticket, Work};
use crate::base::error::Result;
use crate::base::lane::Lane;
use crate::base::settings::ibv::MAX_INLINE;
use crate::conduits::conduit::{Class, Incoming, Outgoing};
use crate::conduits::ibv::verbs::{Outcome, QueuePair, abi};

/// The most messages that one `receive` delivers. Their credits go back only after the last.
const DELIVERY_BATCH: usize = 16;

/// A request of this size keeps the wire busy for longer than a post takes, so it gains nothing from a batch.
pub const WORTH_A_POST: usize = 4096;

/// A message that waits in its receive buffer.
#[derive(Clone, Copy)]
pub struct Arrival {
    buffer: Buffer,
    source: u32,
    length: u32,
    tag: u16,
}

impl Arrival {
    /// # Safety
    /// The buffer stays mapped, and is not posted again, while the message is in use.
    pub unsafe fn message(&self) -> Incoming<'_> {
        // SAFETY: the caller's promise; the device wrote `length` bytes before it completed the receive.
        let bytes = unsafe { std::slice::from_raw_parts(self.buffer.address as *const u8, self.length as usize) };
        Incoming { source: self.source as usize, lane: Lane::FIRST, tag: self.tag, bytes }
    }
}

impl State {
    #[inline]
    pub(super) fn can_send(&mut self, peer: usize, class: Class, length: usize) -> Result<bool> {
        let Some(connection) = &self.connections[peer] else { return self.start_connecting(peer).map(|()| false) };
        let has_buffer = length <= self.resources.shape.inline as usize || !self.resources.bounce.is_empty();
        Ok(connection.queue.has_room() && connection.credits.can_send(class as usize) && has_buffer)
    }

    pub(super) fn try_send(&mut self, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        let length = message.len();
        assert!(length <= self.resources.bounce.size, "core keeps to the conduit's limits");
        if !self.can_send(peer, message.class, length)? {
            return Ok(false);
        }
        let Some(connection) = &mut self.connections[peer] else { return Ok(false) };
        let mut inline = MaybeUninit::<[u8; MAX_INLINE]>::uninit();
        let buffer = if length > self.resources.shape.inline as usize { self.resources.bounce.take() } else { None };
        let place = buffer.map_or(inline.as_mut_ptr().cast(), |buffer| buffer.address as *mut u8);
        if let Some(buffer) = buffer {
            connection.queue.hold(Hold::Bounce(buffer));
        }
        let work = Work {
            opcode: abi::IBV_WR_SEND_WITH_IMM,
            local: place as usize,
            length: length as u32,
            key: buffer.map(|buffer| buffer.key),
            immediate: connection.credits.send(message.class as usize, message.tag).pack(),
            ..Work::default()
        };
        // SAFETY: `place` has room for `length` bytes. It is on the stack only if inline, and is otherwise held.
        let outcome = unsafe {
            place.copy_from_nonoverlapping(message.body.as_ptr(), message.body.len());
            place.add(message.body.len()).copy_from_nonoverlapping(message.trailer.as_ptr(), message.trailer.len());
            connection.queue.issue(work, length >= WORTH_A_POST)
        };
        let waits = connection.queue.has_waiting();
        self.issued(peer, outcome, waits).map(|()| true)
    }

    /// Takes the completion of a receive from `peer`.
    pub(super) fn received(&mut self, peer: usize, completion: &abi::Wc) -> Outcome<()> {
        let Some(connection) = &mut self.connections[peer] else { return Ok(()) };
        let buffer = self.receives.buffer(completion.wr_id as u32);
        match Header::unpack(u32::from_be(completion.imm_data)) {
            Header::Notice { credits } => {
                // Before its credits can be spent, since that is what allows the next notice.
                post_receives(&connection.queue.pair, self.receives.size, &[buffer])?;
                connection.credits.add(credits);
                return Ok(());
            }
            Header::Message { class, tag, last_credit, credits } => {
                connection.credits.add(credits);
                connection.credits.arrived(class);
                let length = completion.byte_len.min(self.receives.size as u32);
                self.arrivals[class].push_back(Arrival { buffer, source: peer as u32, length, tag });
                self.published.has_arrivals[class].store(true, Ordering::Relaxed);
                if last_credit {
                    self.widen(peer, class)?;
                }
            }
        }
        self.check_notice(peer);
        Ok(())
    }

    /// Lends spare buffers to a sender that ran out of credit. Failing to get them only leaves it slower.
    fn widen(&mut self, peer: usize, class: usize) -> Outcome<()> {
        let Some(connection) = &mut self.connections[peer] else { return Ok(()) };
        let budget = &mut self.resources.budget;
        let count = connection.credits.wanted(class, budget).min(if connection.shares { self.shared_room } else { !0 });
        if self.receives.reserve(count).is_err() {
            budget.spare = 0;
            return Ok(());
        }
        connection.credits.grow(class, count, budget);
        self.post_new_receives(peer, count)
    }

    /// Posts buffers that have been reserved.
    pub(super) fn post_new_receives(&mut self, peer: usize, count: u32) -> Outcome<()> {
        let Some(connection) = self.connections[peer].as_ref().filter(|_| count > 0) else { return Ok(()) };
        self.shared_room -= if connection.shares { count } else { 0 };
        let buffers: Vec<Buffer> = (0..count).filter_map(|_| self.receives.take()).collect();
        post_receives(&connection.queue.pair, self.receives.size, &buffers)
    }

    pub(super) fn take_arrivals(&mut self, class: Class, batch: &mut Vec<Arrival>) {
        let queue = &mut self.arrivals[class as usize];
        batch.extend(queue.drain(..queue.len().min(DELIVERY_BATCH)));
        self.published.has_arrivals[class as usize].store(!queue.is_empty(), Ordering::Release);
    }

    /// Posts delivered messages' buffers again. A failure is kept for the next poll.
    pub(super) fn release(&mut self, class: Class, batch: &[Arrival]) {
        for run in batch.chunk_by(|a, b| a.source == b.source) {
            let peer = run[0].source as usize;
            let Some(connection) = &mut self.connections[peer] else { continue };
            let (mut buffers, mut count) = ([run[0].buffer; DELIVERY_BATCH], 0);
            for arrival in run {
                if connection.credits.delivered(class as usize, &mut self.resources.budget) {
                    buffers[count] = arrival.buffer;
                    count += 1;
                } else {
                    self.receives.give(arrival.buffer);
                    self.shared_room += u32::from(connection.shares);
                }
            }
            match post_receives(&connection.queue.pair, self.receives.size, &buffers[..count]) {
                Ok(()) => self.check_notice(peer),
                Err(failure) => drop(self.call_failed(Some(peer), failure)),
            }
        }
    }

    #[inline]
    fn check_notice(&mut self, peer: usize) {
        if self.connections[peer].as_ref().is_some_and(|connection| connection.credits.notice_due().is_some()) {
            self.mark_pending(peer);
        }
    }

    /// Sends a connection's notice and batch, and says whether a notice is still waiting for room.
    pub(super) fn send_pending(&mut self, peer: usize) -> Outcome<bool> {
        let Some(connection) = &mut self.connections[peer] else { return Ok(false) };
        if let Some(class) = connection.credits.notice_due().filter(|_| connection.queue.has_room()) {
            let immediate = connection.credits.notice(class).pack();
            let work = Work { opcode: abi::IBV_WR_SEND_WITH_IMM, immediate, ..Work::default() };
            self.counts.notices += 1;
            // SAFETY: it has no bytes.
            unsafe { connection.queue.issue(work, true) }?;
        } else if connection.queue.has_waiting() {
            connection.queue.flush()?;
        }
        connection.is_pending = connection.credits.notice_due().is_some();
        Ok(connection.is_pending)
    }
}

/// Posts buffers of `size` bytes, several to a call.
fn post_receives(pair: &QueuePair, size: usize, buffers: &[Buffer]) -> Outcome<()> {
    for buffers in buffers.chunks(DELIVERY_BATCH) {
        let mut list = [MaybeUninit::<(abi::RecvWr, abi::Sge)>::uninit(); DELIVERY_BATCH];
        let mut next = null_mut();
        for (entry, buffer) in list.iter_mut().zip(buffers) {
            let piece = abi::Sge { addr: buffer.address as u64, length: size as u32, lkey: buffer.key };
            let (request, piece) = entry.write((abi::RecvWr::default(), piece));
            *request =
                abi::RecvWr { wr_id: Ticket::RECEIVE | u64::from(buffer.index), next, sg_list: piece, num_sge: 1 };
            next = request;
        }
        // SAFETY: the list is whole, and the pool's memory outlasts every queue.
        unsafe { pair.post_receive(next) }?;
    }
    Ok(())
}
