//! Small operations that follow each other closely share one message, which is held back while it fills.
//!
//! That message is already numbered, as the stream's last operation. It leaves when it is full, before any other
//! operation to its peer, and at the next poll, which the service thread makes within 2 ms if the program does not.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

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
}

impl Held {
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
        let Some(origin) = self.origins[peer].get() else { return Ok(None) };
        let held = &mut origin.state.lock().held;
        let (issued, most) =
            (origin.issued.load(Relaxed), (routes.max_message - size_of::<Trailer>()) / size_of::<Item>());
        if (1..most).contains(&held.items.len()) && held.trailer == trailer {
            held.items.push(item);
            return Ok(Some(issued));
        }
        let is_busy = (1..WINDOW).contains(&(issued - origin.completed.load(Relaxed)));
        if !is_busy || self.halted.load(Relaxed) || !held.try_send(routes, peer)? {
            return Ok(None);
        }
        held.trailer = trailer;
        held.items.push(item);
        origin.issued.store(issued + 1, Release);
        self.note_holding(peer);
        Ok(Some(issued + 1))
    }

    /// Sends the held messages, as far as there is room.
    pub fn send_held(&self, routes: &Routes) -> Result<Polled> {
        let mut polled = Polled::Idle;
        let peers = {
            let mut holding = self.holding.lock();
            self.holds.store(false, Relaxed);
            std::mem::take(&mut *holding)
        };
        for (peer, origin) in peers.into_iter().filter_map(|peer| Some((peer, self.origins[peer].get()?))) {
            let held = &mut origin.state.lock().held;
            if held.try_send(routes, peer)? {
                (*held, polled) = (Held::default(), Polled::Progress);
            } else {
                self.note_holding(peer);
            }
        }
        Ok(polled)
    }

    fn note_holding(&self, peer: usize) {
        let mut holding = self.holding.lock();
        holding.insert(peer);
        self.holds.store(true, SeqCst);
    }
}
