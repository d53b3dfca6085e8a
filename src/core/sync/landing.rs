//! A collective's large data between nodes travels by put, straight into the receiver's buffer.
//!
//! The receiver exposes that buffer for the one transfer, and sends the ticket. The sender puts a piece at a time, each
//! followed by a message that says so. If the buffer cannot be exposed, the ticket is empty, and both use messages.

use super::channel::Channel;
use super::remote::RemoteStreams;
use super::{Sink, Source, tag, until};
use crate::base::lane::Lane;
use crate::base::pointer::GlobalSlice;
use crate::conduits::conduit::{Mode, Rdma, Started};
use crate::core::memory::{Exposed, exposed};

/// The fewest bytes for which puts are worth a ticket and a registration.
pub(crate) const LEAST_PUT: usize = 256 << 10;

/// The bytes to put at a time, of `length` in all. Large pieces cost less, and small ones fill a pipeline sooner.
pub(crate) fn put_piece(length: usize) -> usize {
    (length / 8).next_multiple_of(LEAST_PUT).clamp(LEAST_PUT, 4 << 20)
}

/// The way to a member on another node, in the channel's current collective.
#[derive(Clone, Copy)]
pub(crate) struct PutRoute<'a> {
    pub(super) channel: &'a Channel,
    pub(super) network: &'a dyn Rdma,
    /// Its rank in the job.
    pub(super) peer: usize,
}

/// The receiver's end of one transfer.
pub(crate) struct Landing<'a> {
    route: PutRoute<'a>,
    /// It is taken only to be withdrawn.
    exposed: Option<Exposed>,
    landed: usize,
}

/// The sender's end. It must be [finished](Puts::finish).
pub(crate) struct Puts<'a> {
    route: PutRoute<'a>,
    to: GlobalSlice<u8>,
    sent: usize,
    /// The number of the latest put in its stream.
    latest: u64,
    is_finished: bool,
}

impl<'a> PutRoute<'a> {
    /// Lets the peer fill `into`. `None` if it must send messages instead.
    pub fn open_landing(self, into: Sink<'a>) -> Option<Landing<'a>> {
        let memory = std::ptr::slice_from_raw_parts_mut(into.as_mut_ptr(), into.len());
        // SAFETY: the sink outlives the landing, which withdraws it. Nothing reads a byte before it has landed.
        let exposed =
            exposed::has_spare_indices().then(|| unsafe { exposed::expose_privately(&self.channel.engine, memory) });
        let exposed = exposed.and_then(Result::ok);
        self.tell(tag::TICKET, exposed.as_ref().map_or(&[], Exposed::ticket));
        exposed.is_some().then(|| Landing { route: self, exposed, landed: 0 })
    }

    /// Waits for the peer's `open_landing`, and gives `None` if that did.
    pub async fn open_puts(self, length: usize) -> Option<Puts<'a>> {
        let (engine, topic) = (&*self.channel.engine, self.channel.topic());
        let ticket = until(|| self.streams().take_ticket(topic, self.peer)).await;
        self.channel.count_move();
        if ticket.is_empty() {
            return None;
        }
        // The job's failure ends the wait for this collective.
        let Ok(to) = engine.fatal(exposed::adopt_privately(engine, &ticket)) else {
            return std::future::pending().await;
        };
        assert_eq!(to.len(), length, "the members have agreed on the sizes");
        Some(Puts { route: self, to, sent: 0, latest: 0, is_finished: false })
    }

    fn streams(self) -> &'a RemoteStreams {
        &self.channel.common.streams
    }

    fn tell(self, tag: u16, bytes: &[u8]) {
        RemoteStreams::send(&self.channel.engine.outbox, self.channel.topic(), (self.peer, tag), bytes);
        self.channel.count_message();
    }
}

impl Landing<'_> {
    /// Waits until at least the first `length` bytes have landed.
    pub async fn fill(&mut self, length: usize) {
        let PutRoute { channel, peer, .. } = self.route;
        while self.landed < length {
            let take = || Some(channel.common.streams.take_landed(channel.topic(), peer)).filter(|&bytes| bytes > 0);
            self.landed += until(take).await;
            channel.count_move();
        }
    }
}

impl Drop for Landing<'_> {
    fn drop(&mut self) {
        self.exposed.take().into_iter().for_each(|memory| exposed::withdraw(&self.route.channel.engine, memory));
    }
}

impl<'a> Puts<'a> {
    /// Starts to put the next bytes. They must stay as they are until `finish`.
    pub async fn send(&mut self, mut bytes: Source<'a>) {
        assert!(bytes.len() <= self.to.len() - self.sent);
        while !bytes.is_empty() {
            let piece = bytes.slice(0..bytes.len().min(put_piece(self.to.len())));
            let Started { length, sequence, .. } = until(|| self.try_put(piece)).await;
            (self.sent, self.latest, bytes) = (self.sent + length, sequence, bytes.slice(length..bytes.len()));
            self.route.tell(tag::LANDED, &(length as u64).to_ne_bytes());
            self.route.channel.count_piece(self.route.peer, length);
        }
    }

    /// Waits until all that was sent has arrived.
    pub async fn finish(mut self) {
        let PutRoute { channel, network, peer } = self.route;
        let is_complete = || network.stream(Lane::FIRST, peer).completed >= self.latest;
        until(|| {
            if !is_complete() && channel.engine.fatal(network.hasten(Lane::FIRST, peer, self.latest)).is_ok() {
                let _ = channel.engine.poll_other_lanes(Lane::FIRST.into());
            }
            is_complete().then_some(())
        })
        .await;
        self.is_finished = true;
        channel.count_move();
    }

    /// `None` if there is no room, or the job has failed.
    fn try_put(&self, bytes: Source<'a>) -> Option<Started> {
        let (engine, to) = (&*self.route.channel.engine, self.to.start.address().advance(self.sent));
        let mode = Mode { lane: Lane::FIRST, awaited: false, lends_source: true, followed: true };
        engine.poll_other_lanes(Lane::FIRST.into()).ok()?;
        // SAFETY: `send` has checked the remote range. The source is lent until `finish`, or until the job has failed.
        let started = unsafe { self.route.network.try_put(to, bytes.as_ptr(), bytes.len(), mode) };
        engine.routes.activity.note_traffic();
        engine.fatal(started).ok()?
    }
}

impl Drop for Puts<'_> {
    fn drop(&mut self) {
        // An operator's panic frees the sources before the channel hears of it, so the conduit must halt now.
        if !self.is_finished && std::thread::panicking() {
            self.route.channel.fail_for_operator();
        }
        let _ = exposed::forget_any(&self.route.channel.engine, self.to);
    }
}
