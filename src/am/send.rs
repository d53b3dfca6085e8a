//! Sending requests and replies, and what that needs from the layer above.

use super::frame::{Destination, Kind, MAX_ARGS, Tag, check_sizes};
use super::handlers::Handler;
use crate::base::copy::{self, seldom};
use crate::base::error::{Error, Result};
use crate::base::lane::Lane;
use crate::base::pointer::GlobalSlice;
use crate::base::refusal::Refusal;
use crate::base::segments::no_such_rank;
use crate::conduits::conduit::{Class, MAX_TRAILER, Outgoing};
use crate::conduits::routes::Routes;

/// A neighbour's ring is claimed before a long payload of up to this many bytes is copied. A claim afterwards would wait
/// for the copy's cache misses, and only then take its own.
const MOST_BEHIND_CLAIM: usize = 16 << 10;

const _: () = assert!(Routes::SMALL <= 4 * MAX_ARGS, "a small message has few enough arguments");

/// The rank, as messages use it. Core owns waiting, put and get, and supplies them through this.
pub(crate) trait Host {
    fn rank(&self) -> usize;
    fn size(&self) -> usize;
    fn routes(&self) -> &Routes;
    /// Sends a user message, or returns `false` if there is no room.
    fn try_send(&self, peer: usize, message: Outgoing<'_>) -> Result<bool>;
    /// Counts a user message that did not go through `try_send`.
    fn count_message(&self, peer: usize, length: usize);
    /// Polls until there may be room. A reply that waits runs no request handler.
    fn await_room(&self, peer: usize, class: Class, length: usize) -> Result<()>;
    /// Polls once without running a handler, so that a sender who is refused learns of new room.
    fn refresh(&self) -> Result<()>;
    /// Puts so that a message sent afterwards finds the data in place.
    fn put_ahead(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()>;
    fn put_bytes(&self, to: GlobalSlice<u8>, bytes: &[u8]) -> Result<()>;
    fn get_bytes(&self, from: GlobalSlice<u8>, bytes: &mut [u8]) -> Result<()>;
    /// Keeps a payload that fits no message until its receiver has fetched it, and gives the bytes to send instead.
    fn lend(&self, payload: Vec<u8>) -> Result<Vec<u8>>;
    fn fetch_lent(&self, ticket: &[u8]) -> Result<Vec<u8>>;
    /// Tells `source` that its message was dropped.
    fn bounce(&self, source: usize, why: Undelivered);
    /// Keeps an error for the program's next poll.
    fn defer(&self, error: Error);
    /// Counts a message that makes no sense.
    fn discard(&self);
}

/// Why no handler ran for a message.
pub(crate) enum Undelivered {
    /// This rank has none at this index.
    NoHandler(u8),
    /// A long message had nowhere to land.
    Refused(Refusal),
}

/// What a send does when there is no room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    Refuse,
}

/// One class of message to one peer.
pub(crate) struct Sender<'a, E: Host + ?Sized> {
    pub host: &'a E,
    pub peer: usize,
    pub class: Class,
    pub patience: Patience,
}

impl<E: Host + ?Sized> Sender<'_, E> {
    /// Sends a short or medium message, and says whether it went. `routes` is the host's, given so that a message
    /// to a neighbour with room takes no virtual call.
    #[inline(always)]
    pub fn send(self, routes: &Routes, handler: Handler, args: &[u32], payload: &[u8]) -> Result<bool> {
        let message = self.plain(handler, args, payload);
        if message.len() <= Routes::SMALL && !routes.counting && routes.send_small_nearby(self.peer, message) {
            return Ok(true);
        }
        seldom();
        // A copy, so that `self` need not be in memory on the way above.
        Sender { ..self }.send_checked(routes, handler, args, payload)
    }

    /// Like `send` for a message that has been checked, but it never polls.
    #[inline]
    pub fn send_if_room(self, handler: Handler, args: &[u32], payload: &[u8]) -> Result<bool> {
        let (message, routes) = (self.plain(handler, args, payload), self.host.routes());
        let is_quick = message.len() <= Routes::SMALL && !routes.counting;
        Ok(is_quick && routes.send_small_nearby(self.peer, message) || self.host.try_send(self.peer, message)?)
    }

    #[inline(never)]
    fn send_checked(self, routes: &Routes, handler: Handler, args: &[u32], payload: &[u8]) -> Result<bool> {
        check_sizes(args.len(), payload.len(), routes.max_medium())?;
        let message = self.plain(handler, args, payload);
        if !routes.counting && routes.send_nearby(self.peer, message) {
            return Ok(true);
        }
        self.check_peer()?;
        self.transmit(message)
    }

    #[inline(always)]
    fn plain<'m>(&self, handler: Handler, args: &'m [u32], body: &'m [u8]) -> Outgoing<'m> {
        Outgoing {
            class: self.class,
            tag: Tag::new(handler, args, Kind::Plain).0,
            body,
            trailer: bytemuck::cast_slice(args),
        }
    }

    /// Sends a long message to the owner of `to`, who is the peer.
    pub fn send_long(&self, handler: Handler, args: &[u32], payload: &[u8], to: GlobalSlice<u8>) -> Result<bool> {
        self.check(args.len(), 0)?;
        let mapped = self.host.routes().segments.resolve(to, payload.len())?;
        let address = to.start.address();
        let destination =
            Destination { segment: address.segment.into(), offset: address.offset, length: payload.len() as u64 };
        let mut trailer = [0; MAX_TRAILER];
        let (front, back) = trailer.split_at_mut(size_of_val(args));
        front.copy_from_slice(bytemuck::cast_slice(args));
        back[..size_of::<Destination>()].copy_from_slice(bytemuck::bytes_of(&destination));
        let trailer = &trailer[..size_of_val(args) + size_of::<Destination>()];

        let routes = self.host.routes();
        if let Some(target) = mapped.filter(|_| payload.len() <= MOST_BEHIND_CLAIM && !routes.counting)
            && let Some(reservation) = routes.reserve_nearby(self.peer, self.class, trailer.len())
        {
            // SAFETY: `resolve` has checked the range.
            unsafe { copy::write(target, payload) };
            reservation.send(Outgoing {
                class: self.class,
                tag: Tag::new(handler, args, Kind::Landed).0,
                body: &[],
                trailer,
            });
            return Ok(true);
        }

        // Where a put would itself be a message, a payload that fits travels with its own.
        let native = routes.network_for(address).is_some();
        let (kind, body) = if mapped.is_none() && !native && payload.len() <= self.max_medium() {
            (Kind::Packed, payload)
        } else if self.patience == Patience::Refuse && !self.has_room(trailer.len())? {
            return Ok(false);
        } else {
            self.host.put_ahead(to, payload)?;
            (Kind::Landed, &[][..])
        };
        self.transmit(Outgoing { class: self.class, tag: Tag::new(handler, args, kind).0, body, trailer })
    }

    #[inline(always)]
    pub fn max_medium(&self) -> usize {
        self.host.routes().max_medium()
    }

    #[inline(always)]
    pub(super) fn check(&self, args: usize, payload: usize) -> Result<()> {
        self.check_peer()?;
        check_sizes(args, payload, self.max_medium())
    }

    #[inline(always)]
    fn check_peer(&self) -> Result<()> {
        if self.peer < self.host.size() { Ok(()) } else { Err(no_such_rank(self.peer, self.host.size())) }
    }

    #[inline(always)]
    pub(super) fn transmit(&self, message: Outgoing<'_>) -> Result<bool> {
        if self.host.try_send(self.peer, message)? { Ok(true) } else { self.transmit_later(message) }
    }

    #[inline(never)]
    fn transmit_later(&self, message: Outgoing<'_>) -> Result<bool> {
        while self.has_room(message.len())? {
            if self.host.try_send(self.peer, message)? {
                return Ok(true);
            }
            if self.patience == Patience::Refuse {
                break;
            }
        }
        Ok(false)
    }

    /// Waits for room if this sender is patient. Another thread may still take it first.
    pub(super) fn has_room(&self, length: usize) -> Result<bool> {
        match self.patience {
            Patience::Wait => self.host.await_room(self.peer, self.class, length).map(|()| true),
            Patience::Refuse => {
                self.host.refresh()?;
                self.host.routes().conduit_to(self.peer).has_room(Lane::current(), self.peer, self.class, length)
            }
        }
    }
}
