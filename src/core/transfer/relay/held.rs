//! Small operations that follow each other closely share one message, which is held back while it fills.
//!
//! That message is already numbered, as the stream's last operation. It leaves when it is full, before any other
//! operation to its peer, and at the next poll, which the service thread makes within 2 ms if the program does not.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::streams::Streams;
use super::{Fallback, WINDOW};
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Outgoing, Polled};
use crate::conduits::routes::Routes;
use crate::core::internal::tag;

/// What an atomic's message ends with. Updates can share a message if theirs are equal.
pub(in crate::core) type Trailer = [u64; 3];
pub(in crate::core) type Item = [u64; 2];

#[derive(Default)]
pub(super) struct Held {
    trailer: Trailer,
    items: Vec<Item>,
    /// The next `send_held` will look at it.
    pub is_listed: bool,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Says whether nothing is held any more.
    #[inline]
    pub fn try_send(&mut self, routes: &Routes, peer: usize) -> Result<bool> {
        let (body, trailer) = (bytemuck::cast_slice(&self.items), bytemuck::bytes_of(&self.trailer));
        let message = Outgoing { class: Class::Internal, tag: tag::ATOMIC, body, trailer };
        let is_sent = self.items.is_empty() || routes.try_send(peer, message)?;
        if is_sent {
            self.items.clear();
        }
        Ok(is_sent)
    }
}

impl Fallback {
    /// Adds an update to the message held for `peer`, and gives that message's number. `None` if the update should go
    /// by itself, since the stream is idle or full.
    #[inline]
    pub fn try_hold(&self, routes: &Routes, peer: usize, trailer: Trailer, item: Item) -> Result<Option<u64>> {
        let streams = &mut *self.streams.lock();
        let Some(stream) = streams.busy(peer) else { return Ok(None) };
        let (held, most) = (&mut stream.held, (routes.max_message - size_of::<Trailer>()) / size_of::<Item>());
        // Comparing whole arrays would load them in vectors, which wait for the stores that have just made the trailer.
        if (1..most).contains(&held.items.len()) && held.trailer.iter().zip(trailer).all(|(&a, b)| a == b) {
            held.items.push(item);
            return Ok(Some(stream.issued));
        }
        self.start_holding(streams, routes, peer, trailer, item)
    }

    #[inline(never)]
    fn start_holding(
        &self,
        streams: &mut Streams,
        routes: &Routes,
        peer: usize,
        trailer: Trailer,
        item: Item,
    ) -> Result<Option<u64>> {
        let (halted, stream) = (streams.halted, streams.open(peer));
        if halted || stream.issued - stream.completed >= WINDOW || !stream.held.try_send(routes, peer)? {
            return Ok(None);
        }
        stream.held.trailer = trailer;
        stream.held.items.push(item);
        stream.issued += 1;
        let issued = stream.issued;
        if !std::mem::replace(&mut stream.held.is_listed, true) {
            streams.holding.push(peer);
            self.holds.store(true, SeqCst);
        }
        Ok(Some(issued))
    }

    /// Sends the held messages, as far as there is room.
    pub fn send_held(&self, routes: &Routes) -> Result<Polled> {
        let (streams, mut polled) = (&mut *self.streams.lock(), Polled::Idle);
        for peer in std::mem::take(&mut streams.holding) {
            let Some(stream) = streams.busy(peer) else { continue };
            if stream.held.try_send(routes, peer)? {
                (stream.held.is_listed, polled) = (false, Polled::Progress);
            } else {
                streams.holding.push(peer);
            }
        }
        self.holds.store(!streams.holding.is_empty(), Relaxed);
        Ok(polled)
    }
}
