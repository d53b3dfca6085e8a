//! Payloads built in place.

use std::ops::RangeInclusive;

use super::context::{DRAFTING, Entered};
use super::frame::{Kind, MAX_ARGS, Tag, check_sizes};
use super::handlers::Handler;
use super::send::{Host, Patience, Sender};
use crate::base::error::{Error, ErrorCode, Result};
use crate::conduits::conduit::Outgoing;
use crate::conduits::routes::Reservation;

/// A medium message whose payload is being written. To a rank on this host, it is written straight into that rank's
/// queue, which is slower and has less room meanwhile: so send it soon. Dropping it sends nothing.
///
/// Until then, this thread may put and get, but not send, poll or join a collective.
///
/// ```
/// let job = farside::init()?;
/// let print = job.register(|_, message| Ok(println!("{:?}", message.payload())))?;
/// let mut draft = job.raw().prepare_request(0, 5..=4096)?;
/// draft.payload()[..5].copy_from_slice(b"hello");
/// draft.send(print, &[], 5)?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[must_use = "a draft does nothing until it is sent"]
pub struct Draft<'a> {
    sender: Sender<'a, dyn Host + 'a>,
    /// For a neighbour. A message for the network is built in `staged`.
    reserved: Option<Reservation<'a>>,
    staged: Vec<u64>,
    capacity: usize,
    entered: Option<Entered<DRAFTING>>,
}

impl<'a> Draft<'a> {
    /// `None` if the sender refuses to wait and there is no room.
    pub(crate) fn prepare(
        sender: Sender<'a, dyn Host + 'a>,
        sizes: RangeInclusive<usize>,
    ) -> Result<Option<Draft<'a>>> {
        if sizes.is_empty() {
            return Err(Error::new(ErrorCode::BadArgument, format!("the range of payload sizes {sizes:?} is empty")));
        }
        sender.check(0, *sizes.start())?;
        let capacity = sender.max_medium().min(*sizes.end());
        let (routes, length) = (sender.host.routes(), capacity + 4 * MAX_ARGS);
        let (mut reserved, mut staged) = (None, Vec::new());
        if routes.is_neighbour(sender.peer) {
            reserved = routes.reserve_nearby(sender.peer, sender.class, length);
            while reserved.is_none() {
                if !sender.has_room(length)? {
                    return Ok(None);
                }
                reserved = routes.reserve_nearby(sender.peer, sender.class, length);
            }
        } else if sender.patience == Patience::Wait || sender.has_room(length)? {
            staged = vec![0; capacity.div_ceil(8)];
        } else {
            return Ok(None);
        }
        let sender = Sender { patience: Patience::Wait, ..sender };
        Ok(Some(Draft { sender, reserved, staged, capacity, entered: Some(Entered::new()) }))
    }

    /// The buffer to fill: as large as the job allows within the range asked for, and aligned to 8 bytes. Its first
    /// contents are unspecified.
    pub fn payload(&mut self) -> &mut [u8] {
        match &mut self.reserved {
            Some(reservation) => &mut reservation.bytes()[..self.capacity],
            None => &mut bytemuck::cast_slice_mut(&mut self.staged)[..self.capacity],
        }
    }

    /// One-sided: sends the first `length` bytes of the payload.
    pub fn send(mut self, handler: Handler, args: &[u32], length: usize) -> Result<()> {
        check_sizes(args.len(), length, self.capacity)?;
        let (tag, trailer) = (Tag::new(handler, args, Kind::Plain).0, bytemuck::cast_slice(args));
        self.entered = None;
        match self.reserved.take() {
            Some(mut reservation) => {
                reservation.bytes()[length..][..trailer.len()].copy_from_slice(trailer);
                if self.sender.host.routes().counting {
                    self.sender.host.count_message(self.sender.peer, length + trailer.len());
                }
                reservation.publish(tag, length + trailer.len());
                Ok(())
            }
            None => {
                let body = &bytemuck::cast_slice(&self.staged)[..length];
                self.sender.transmit(Outgoing { class: self.sender.class, tag, body, trailer }).map(drop)
            }
        }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(reservation) = self.reserved.take() {
            reservation.publish(Tag::new(Handler::at(0), &[], Kind::Void).0, 0);
        }
    }
}
