//! A collective's messages to members on other nodes, paced by credits.
//!
//! A stream carries one collective between two ranks, and exists only while that collective does. Bulk data flows only
//! once all members have entered the collective, so a rank holds at most [`WINDOW`] messages from each rank that is
//! sending to it, and one from each partner that has gone on to the next agreement.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable, bytes_of};
use parking_lot::Mutex;

use super::{Scratch, Source, tag};
use crate::conduits::conduit::Incoming;
use crate::core::engine::{Letter, Outbox, Recipient};

const WINDOW: u32 = 64;
/// How many messages one `CREDIT` stands for.
const CREDITED: u32 = WINDOW / 4;

/// One collective of one channel. It ends every message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Topic {
    pub channel: u64,
    pub sequence: u32,
}

#[derive(Default)]
pub(super) struct RemoteStreams(Mutex<BTreeMap<Topic, BTreeMap<usize, Stream>>>);

#[derive(Default)]
struct Stream {
    sent: u32,
    /// How many of those the peer has said that it took.
    credited: u32,
    taken: u32,
    arrived: VecDeque<Scratch>,
    /// For [large data](super::landing): the peer's ticket, and the bytes that it has put here, until they are taken.
    ticket: Option<Vec<u8>>,
    landed: usize,
}

impl RemoteStreams {
    fn with<T>(&self, topic: Topic, peer: usize, work: impl FnOnce(&mut Stream) -> T) -> T {
        work(self.0.lock().entry(topic).or_default().entry(peer).or_default())
    }

    /// Forgets a collective that this rank has finished.
    pub fn close(&self, topic: Topic) {
        self.0.lock().remove(&topic);
    }

    /// Takes a stream's message, and gives the id of its channel. `None` if it makes no sense.
    pub fn handle(&self, Incoming { source, tag, bytes, .. }: Incoming<'_>) -> Option<u64> {
        let (data, topic) = bytes.split_last_chunk::<{ size_of::<Topic>() }>()?;
        let topic: Topic = bytemuck::pod_read_unaligned(topic);
        match tag {
            tag::DATA => {
                let data = Scratch::copy_of(Source::new(data));
                self.with(topic, source, |stream| {
                    (stream.arrived.len() < WINDOW as usize).then(|| stream.arrived.push_back(data))
                })?;
            }
            tag::TICKET => self.with(topic, source, |stream| stream.ticket = Some(data.into())),
            tag::LANDED => {
                let bytes = u64::from_ne_bytes(data.try_into().ok()?) as usize;
                self.with(topic, source, |stream| stream.landed = stream.landed.saturating_add(bytes));
            }
            // The last credits find no stream, since they come after the sender has finished.
            _ => {
                if let Some(stream) = self.0.lock().get_mut(&topic).and_then(|streams| streams.get_mut(&source)) {
                    stream.credited = stream.credited.wrapping_add(CREDITED);
                }
            }
        }
        Some(topic.channel)
    }

    pub fn take_ticket(&self, topic: Topic, peer: usize) -> Option<Vec<u8>> {
        self.with(topic, peer, |stream| stream.ticket.take())
    }

    pub fn take_landed(&self, topic: Topic, peer: usize) -> usize {
        self.with(topic, peer, |stream| std::mem::take(&mut stream.landed))
    }

    /// Sends a message with any of a stream's tags, without asking for credit.
    pub fn send(outbox: &Outbox, topic: Topic, (peer, tag): (usize, u16), body: &[u8]) {
        outbox.send(Recipient::on_first_lane(peer, tag), Letter { tag, body, trailer: bytes_of(&topic) });
    }

    /// Sends unless credit or room is lacking. A stream's first message always goes, so an agreement never has to wait.
    pub fn try_send(&self, outbox: &Outbox, topic: Topic, peer: usize, bytes: Source<'_>) -> bool {
        let is_clear = outbox.is_clear(Recipient::on_first_lane(peer, tag::DATA));
        let is_allowed = self.with(topic, peer, |stream| {
            let is_allowed = stream.sent.wrapping_sub(stream.credited) < WINDOW && (is_clear || stream.sent == 0);
            stream.sent = stream.sent.wrapping_add(is_allowed.into());
            is_allowed
        });
        if is_allowed {
            // SAFETY: the collective does nothing else during this call.
            RemoteStreams::send(outbox, topic, (peer, tag::DATA), unsafe { bytes.as_slice() });
        }
        is_allowed
    }

    /// The next message, and whether taking it has sent a credit.
    pub fn try_take(&self, outbox: &Outbox, topic: Topic, peer: usize) -> Option<(Scratch, bool)> {
        let (data, is_due) = self.with(topic, peer, |stream| {
            let data = stream.arrived.pop_front()?;
            stream.taken = stream.taken.wrapping_add(1);
            Some((data, stream.taken.is_multiple_of(CREDITED)))
        })?;
        if is_due {
            RemoteStreams::send(outbox, topic, (peer, tag::CREDIT), &[]);
        }
        Some((data, is_due))
    }
}
