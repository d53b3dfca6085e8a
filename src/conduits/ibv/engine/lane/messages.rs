//! Sending messages, and the notices that keep their credits moving.

use super::request::{Held, Operation, Request};
use super::transfers::WORTH_A_POST;
use super::{LaneState, SendLane};
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Outgoing};
use crate::conduits::ibv::engine::header::{Content, Grant, HEADER_BYTES, Header, SEQUENCES};
use crate::conduits::ibv::engine::inbox::Inbox;
use crate::conduits::ibv::engine::inbox::credits::Notice;

impl SendLane {
    pub fn has_room(&self, peer: usize, class: Class, length: usize) -> Result<bool> {
        Ok(self.state.lock().room_for_message(peer, class as usize, length)?.is_some())
    }

    pub fn try_send(&self, peer: usize, message: Outgoing<'_>, inbox: &Inbox) -> Result<bool> {
        let (state, class, length) = (&mut *self.state.lock(), message.class as usize, message.len());
        assert!(HEADER_BYTES + length <= state.bounce.size, "core keeps to the conduit's limits");
        let Some(index) = state.room_for_message(peer, class, length)? else { return Ok(false) };
        let credits = &self.published.credits[peer];
        let held = credits.count(class) as u16;
        let Some(credit) = credits.spend(class, length) else {
            // The credits have just been recalled, and the receiver has to be asked.
            return state.room_for_message(peer, class, length).map(|_| false);
        };
        let stream = state.stream(peer);
        let sequence = stream.next_message;
        stream.next_message = (sequence + 1) % SEQUENCES;
        stream.most_credits[class] = stream.most_credits[class].max(held);
        // Only the first lane carries credits back, so that the others share no lock.
        let grant = if state.index == 0 { inbox.grant_to(peer) } else { Grant::default() };
        let header = state.header(peer, state.index, class, Content::Message { tag: message.tag, sequence, credit });
        state.send(index, peer, header, grant, [message.body, message.trailer], length >= WORTH_A_POST).map(|()| true)
    }
}

impl LaneState {
    /// The connection for a message that could go now. A sender that lacks only the credit asks for more.
    #[inline]
    fn room_for_message(&mut self, peer: usize, class: usize, length: usize) -> Result<Option<usize>> {
        if self.published.credits[peer].covers(class, length) {
            // It must not overtake a put on another rail.
            return Ok(self.room_for_send(peer, length).filter(|_| self.stream(peer).put_stripes == 0));
        }
        if let Some(index) = self.room_for_send(peer, 0)
            && self.published.credits[peer].should_ask(class)
        {
            self.counts.notices += 1;
            self.send(
                index,
                peer,
                self.header(peer, self.index, class, Content::Ask),
                Grant::default(),
                [&[]; 2],
                true,
            )?;
        }
        Ok(None)
    }

    #[inline]
    fn room_for_send(&mut self, peer: usize, length: usize) -> Option<usize> {
        self.room_for(peer).filter(|_| self.fits_inline(length) || !self.bounce.is_empty())
    }

    #[inline]
    fn fits_inline(&self, length: usize) -> bool {
        HEADER_BYTES + length <= self.shared.resources.sizes.inline as usize
    }

    #[inline]
    fn header(&self, peer: usize, lane: u8, class: usize, content: Content) -> Header {
        let (rank, size) = (self.shared.directory.rank, self.shared.directory.size());
        Header { distance: (if peer >= rank { peer } else { peer + size } - rank) as u32, lane, class, content }
    }

    /// Sends on a connection that `room_for_send` has given.
    #[inline]
    fn send(
        &mut self,
        index: usize,
        peer: usize,
        header: Header,
        grant: Grant,
        parts: [&[u8]; 2],
        urgent: bool,
    ) -> Result<()> {
        let (mut request, length) =
            (Request::new(Operation::Send(grant.pack()), peer), parts[0].len() + parts[1].len());
        if self.fits_inline(length) {
            (request.local, request.held) = self.inline_memory();
        } else {
            let buffer = self.bounce.take().expect("`room_for_send` has found one");
            (request.local, request.local_keys, request.held) =
                (buffer.address, *self.bounce.keys(buffer), Held::Bounce(buffer.index));
        }
        (request.length, request.remote_queue) = ((HEADER_BYTES + length) as u32, self.stream(peer).far_end.1);
        // SAFETY: the request holds this memory, which has room for its length.
        unsafe {
            let (start, [body, trailer]) = (request.local as *mut u8, parts);
            start.cast::<u64>().write_unaligned(header.pack());
            start.add(HEADER_BYTES).copy_from_nonoverlapping(body.as_ptr(), body.len());
            start.add(HEADER_BYTES + body.len()).copy_from_nonoverlapping(trailer.as_ptr(), trailer.len());
        }
        self.issue(index, request, urgent).map(drop)
    }

    /// Sends one of the inbox's notices if there is room, and says whether there was.
    pub fn try_send_notice(&mut self, notice: Notice, inbox: &Inbox) -> Result<bool> {
        let peer = notice.about.peer as usize;
        let Some(index) = self.room_for_send(peer, 0) else { return Ok(false) };
        // A message may have taken the credits along meanwhile.
        let Some(grant) = inbox.grant_for(notice) else { return Ok(false) };
        if notice.content != Content::Grant || !grant.is_empty() {
            self.counts.notices += 1;
            let header = self.header(peer, notice.about.lane, notice.class, notice.content);
            self.send(index, peer, header, grant, [&[]; 2], true)?;
        }
        Ok(true)
    }
}
