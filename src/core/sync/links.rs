//! A collective's messages to members that it shares no board with: numbered, and paced by credits.
//!
//! A link carries one collective between two ranks, and exists only while that collective does. Bulk data flows only
//! once all members have entered the collective, so a rank holds at most [`WINDOW`] messages from each rank that is
//! sending to it, and one from each partner that has gone on to the next agreement.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable, bytes_of};
use parking_lot::Mutex;

use super::bytes::{Scratch, Source};
use crate::conduits::conduit::{Class, Outgoing};
use crate::core::internal::tag;
use crate::core::runtime::Runtime;

const DATA: u16 = tag::EXCHANGE.start;
/// Its number is the count of messages taken.
const CREDIT: u16 = DATA + 1;
const WINDOW: u32 = 64;

/// One collective of one team.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Topic {
    pub team: u64,
    pub sequence: u32,
}

/// The end of every message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Trailer {
    topic: Topic,
    number: u32,
}

#[derive(Default)]
pub(super) struct Links(Mutex<BTreeMap<Topic, BTreeMap<usize, Link>>>);

#[derive(Default)]
struct Link {
    sent: u32,
    /// How many of those the peer has said that it took.
    credited: u32,
    taken: u32,
    /// With their numbers, since the outbox may let one overtake another.
    arrived: VecDeque<(u32, Scratch)>,
}

impl Links {
    fn with<T>(&self, topic: Topic, peer: usize, work: impl FnOnce(&mut Link) -> T) -> T {
        work(self.0.lock().entry(topic).or_default().entry(peer).or_default())
    }

    /// Forgets a collective that this rank has finished.
    pub fn close(&self, topic: Topic) {
        self.0.lock().remove(&topic);
    }
}

impl Runtime {
    /// Takes an internal message whose tag is in `tag::EXCHANGE`. `None` if it makes no sense.
    pub(in crate::core) fn handle_exchange(&self, source: usize, tag: u16, bytes: &[u8]) -> Option<()> {
        let (data, trailer) = bytes.split_last_chunk::<{ size_of::<Trailer>() }>()?;
        let Trailer { topic, number } = bytemuck::pod_read_unaligned(trailer);
        let links = &self.exchange.links;
        match tag {
            DATA => {
                let data = Scratch::copy_of(Source::new(data));
                links.with(topic, source, |link| {
                    (link.arrived.len() < WINDOW as usize).then(|| link.arrived.push_back((number, data)))
                })
            }
            CREDIT => {
                // The last credits come after the sender has finished.
                if let Some(link) = links.0.lock().get_mut(&topic).and_then(|links| links.get_mut(&source))
                    && number.wrapping_sub(link.credited) <= WINDOW
                {
                    link.credited = number;
                }
                Some(())
            }
            _ => None,
        }
    }

    /// Sends unless credit or room is lacking, or the job has failed.
    pub(super) fn try_send_on_link(&self, topic: Topic, peer: usize, bytes: Source<'_>) -> bool {
        let links = &self.exchange.links;
        let next = |link: &mut Link| (link.sent.wrapping_sub(link.credited) < WINDOW).then_some(link.sent);
        let Some(number) = links.with(topic, peer, next) else { return false };
        let trailer = Trailer { topic, number };
        // SAFETY: the collective does nothing else during this call.
        let body = unsafe { bytes.as_slice() };
        let message = Outgoing { class: Class::Internal, tag: DATA, body, trailer: bytes_of(&trailer) };
        match self.fatal(self.routes.try_send(peer, message)) {
            Ok(true) => {}
            // A neighbour's ring tells nobody of its new room, so the outbox keeps trying.
            Ok(false) if self.routes.smp.reaches(peer) => self.post(peer, DATA, &[body, message.trailer].concat()),
            _ => return false,
        }
        links.with(topic, peer, |link| link.sent = number.wrapping_add(1));
        true
    }

    pub(super) fn try_take_from_link(&self, topic: Topic, peer: usize) -> Option<Scratch> {
        let (number, data) = self.exchange.links.with(topic, peer, |link| {
            let (_, data) = link.arrived.remove(link.arrived.iter().position(|&(number, _)| number == link.taken)?)?;
            link.taken = link.taken.wrapping_add(1);
            Some((link.taken, data))
        })?;
        if number.is_multiple_of(WINDOW / 4) {
            self.post(peer, CREDIT, bytes_of(&Trailer { topic, number }));
        }
        Some(data)
    }
}
