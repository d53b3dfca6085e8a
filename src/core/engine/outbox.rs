//! The one way to send an internal message. Sending never waits and never fails: a message that finds no room is
//! queued here, and the next poll sends it. The service thread makes that poll within 2 ms if the program does not.
//!
//! The outbox sets no limit of its own. Each protocol bounds what it can queue, and bulk senders ask `is_clear` first.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeBounds;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

use super::chores::{Chore, Chores};
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet, MAX_LANES};
use crate::conduits::conduit::{Class, Outgoing, Polled};
use crate::conduits::routes::Routes;

/// One queue of the outbox. Messages to one recipient arrive in the order sent. Those to different ones do not wait for
/// each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Recipient {
    /// Usually `Lane::current()`, which in [`Service::handle`](super::Service::handle) is the incoming message's lane.
    pub lane: Lane,
    /// A rank of the job, which may be this one. The outbox does not check it.
    pub peer: usize,
    /// Names the queue, and is not sent. A protocol uses any of its own tags, so that it shares no queue with another.
    pub queue: u16,
}

/// An internal message. Its bytes are `body` followed by `trailer`.
#[derive(Clone, Copy)]
pub(crate) struct Letter<'a> {
    pub tag: u16,
    pub body: &'a [u8],
    pub trailer: &'a [u8],
}

/// Sends a letter if there is room, and says whether it did.
pub(crate) type TrySend<'a> = &'a dyn Fn(Letter<'_>) -> Result<bool>;

/// Makes its messages only as there is room for them. Each call sends at most one, and gives `None` if there was no
/// room, or else whether that was the last.
type Series = Box<dyn FnMut(TrySend<'_>) -> Result<Option<bool>> + Send>;

enum Entry {
    Letter { tag: u16, body: Vec<u8>, trailer: Box<[u8]> },
    Series(Series),
}

type Queues = BTreeMap<Recipient, VecDeque<Entry>>;

pub(crate) struct Outbox {
    routes: Arc<Routes>,
    chores: Arc<Chores>,
    /// By lane. No queue is empty. The lane's [`Chore::Outbox`] is pending exactly while it has any, and changes under
    /// its lock.
    queues: [CachePadded<Mutex<Queues>>; MAX_LANES],
}

impl Recipient {
    /// For a protocol of the whole rank's, such as a collective, which any thread may advance.
    #[inline]
    pub fn on_first_lane(peer: usize, queue: u16) -> Recipient {
        Recipient { lane: Lane::FIRST, peer, queue }
    }
}

impl<'a> Letter<'a> {
    #[inline]
    pub fn new(tag: u16, body: &'a [u8]) -> Letter<'a> {
        Letter { tag, body, trailer: &[] }
    }

    /// Names a lane in the high byte of the tag, for a protocol that keeps state by lane: smp reports every message as
    /// on the first. The receiver must then use [`split_tag`].
    #[inline]
    pub fn about(self, lane: Lane) -> Letter<'a> {
        Letter { tag: self.tag | (lane.index() as u16) << 8, ..self }
    }
}

/// Undoes [`Letter::about`].
#[inline]
pub(crate) fn split_tag(tag: u16) -> (u16, Lane) {
    (tag & 0xff, Lane::at(usize::from(tag >> 8)))
}

impl Outbox {
    pub(super) fn new(routes: Arc<Routes>, chores: Arc<Chores>) -> Outbox {
        Outbox { routes, chores, queues: Default::default() }
    }

    /// The most bytes in a letter.
    #[inline]
    pub fn max_message(&self) -> usize {
        self.routes.max_message
    }

    /// Sends a letter behind those queued for `to`: now if there is room, and otherwise in a later poll.
    #[inline]
    pub fn send(&self, to: Recipient, letter: Letter<'_>) {
        // This sends what is queued, so that the letter need not join the queue.
        self.is_clear(to);
        self.place(to, letter);
        self.send_placed(to);
    }

    /// The first half of `send`, which gives a letter its place in the order. It makes no system call, except to wake
    /// the service thread after an idle time, so the caller may hold a lock.
    #[inline]
    pub fn place(&self, to: Recipient, letter: Letter<'_>) {
        // A conduit that has failed says so again to the poll that tries the queued letter.
        if !(self.backlog(to) == 0 && self.try_send(to, letter).unwrap_or(false)) {
            self.hold(to, letter);
        }
    }

    /// The second half of `send`, which makes the system calls that `place` left out.
    #[inline]
    pub fn send_placed(&self, Recipient { lane, peer, .. }: Recipient) {
        // As above, the next poll reports a failure.
        let _ = self.routes.conduit_to(peer).send_due(lane, peer);
        // This thread's waits do not push another lane.
        if let Some(network) = self.routes.network_to(peer).filter(|_| lane != Lane::current()) {
            let _ = network.push(lane.into());
        }
    }

    /// Keeps a letter until the next poll, so that others can [`join`](Outbox::join) it.
    pub fn hold(&self, to: Recipient, Letter { tag, body, trailer }: Letter<'_>) {
        self.enqueue(to, Entry::Letter { tag, body: body.into(), trailer: trailer.into() });
    }

    /// Adds a body to that of the last letter queued, if that has the same tag and trailer, and room. Says whether it did.
    #[inline(always)]
    pub fn join(&self, to: Recipient, letter: Letter<'_>) -> bool {
        if !self.chores.is_pending(Chore::Outbox(to.lane)) {
            return false;
        }
        let mut queues = self.lock(to.lane);
        match queues.get_mut(&to).and_then(VecDeque::back_mut) {
            Some(Entry::Letter { tag, body, trailer })
                if *tag == letter.tag
                    && **trailer == *letter.trailer
                    && body.len() + letter.body.len() + trailer.len() <= self.max_message() =>
            {
                body.extend_from_slice(letter.body);
                true
            }
            _ => false,
        }
    }

    /// Queues more data than is worth copying. See [`Series`].
    pub fn send_series(&self, to: Recipient, next: impl FnMut(TrySend<'_>) -> Result<Option<bool>> + Send + 'static) {
        self.enqueue(to, Entry::Series(Box::new(next)));
    }

    /// Sends what is queued for `to` as far as there is room, and says whether that was all.
    #[inline]
    pub fn is_clear(&self, to: Recipient) -> bool {
        !self.chores.is_pending(Chore::Outbox(to.lane))
            || self.flush_some(to.lane, self.lock(to.lane), to..=to).is_ok_and(|(_, left)| !left)
    }

    /// How many letters and series are queued for `to`.
    #[inline]
    pub fn backlog(&self, to: Recipient) -> usize {
        let is_pending = self.chores.is_pending(Chore::Outbox(to.lane));
        if is_pending { self.lock(to.lane).get(&to).map_or(0, VecDeque::len) } else { 0 }
    }

    /// Sends what is queued on `lanes`, as far as there is room. The caller pushes them. It waits for no lane but its own.
    pub(super) fn flush(&self, mut lanes: LaneSet) -> Result<Polled> {
        lanes.try_fold(Polled::Idle, |polled, lane| {
            let queues = &self.queues[lane.index()];
            let Some(queues) = queues.try_lock().or_else(|| (lane == Lane::current()).then(|| queues.lock())) else {
                return Ok(polled.max(Polled::Contended));
            };
            Ok(polled.max(self.flush_some(lane, queues, ..)?.0))
        })
    }

    #[inline]
    fn lock(&self, lane: Lane) -> MutexGuard<'_, Queues> {
        self.queues[lane.index()].lock()
    }

    /// Also says whether anything is left in those queues.
    fn flush_some(
        &self,
        lane: Lane,
        mut queues: MutexGuard<'_, Queues>,
        wanted: impl RangeBounds<Recipient>,
    ) -> Result<(Polled, bool)> {
        // Those that have been sent something, and whether that was everything.
        let (mut served, mut is_left) = (Vec::new(), false);
        for (&to, queue) in queues.range_mut(wanted) {
            let (try_send, mut has_sent) = (|letter: Letter<'_>| self.try_send(to, letter), false);
            while let Some(entry) = queue.front_mut() {
                let sent = match entry {
                    Entry::Letter { tag, body, trailer } => {
                        try_send(Letter { tag: *tag, body, trailer })?.then_some(true)
                    }
                    Entry::Series(next) => next(&try_send)?,
                };
                let Some(is_whole) = sent else { break };
                has_sent = true;
                if is_whole {
                    queue.pop_front();
                }
            }
            served.extend(has_sent.then_some((to, queue.is_empty())));
            is_left |= !queue.is_empty();
        }
        served.iter().filter(|(_, is_empty)| *is_empty).for_each(|(to, _)| drop(queues.remove(to)));
        self.chores.set(Chore::Outbox(lane), !queues.is_empty());
        drop(queues);
        served.iter().try_for_each(|(to, _)| self.routes.conduit_to(to.peer).send_due(lane, to.peer))?;
        Ok((if served.is_empty() { Polled::Idle } else { Polled::Progress }, is_left))
    }

    fn enqueue(&self, to: Recipient, entry: Entry) {
        let mut queues = self.lock(to.lane);
        queues.entry(to).or_default().push_back(entry);
        self.chores.set(Chore::Outbox(to.lane), true);
        drop(queues);
        self.routes.activity.note_traffic();
    }

    #[inline]
    fn try_send(&self, to: Recipient, Letter { tag, body, trailer }: Letter<'_>) -> Result<bool> {
        self.routes.try_send(to.lane, to.peer, Outgoing { class: Class::Internal, tag, body, trailer })
    }
}
