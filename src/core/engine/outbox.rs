//! The one way to send an internal message. Sending never waits and never fails: a message that finds no room is
//! queued here, and the next poll sends it. The service thread makes that poll within 2 ms if the program does not.
//!
//! The outbox sets no limit of its own. Each protocol bounds what it can queue, and bulk senders ask `is_clear` first.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeBounds;
use std::sync::Arc;

use parking_lot::Mutex;

use super::chores::{Chore, Chores};
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Outgoing, Polled};
use crate::conduits::routes::Routes;

/// Messages to one recipient arrive in the order sent. Those to different ones do not wait for each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Recipient {
    pub peer: usize,
    /// Tells apart the protocols that talk to one peer. Each uses one of its own tags.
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

pub(crate) struct Outbox {
    routes: Arc<Routes>,
    chores: Arc<Chores>,
    /// No queue is empty. [`Chore::Outbox`] is pending exactly while there are any, and changes under this lock.
    queues: Mutex<BTreeMap<Recipient, VecDeque<Entry>>>,
}

impl<'a> Letter<'a> {
    #[inline]
    pub fn new(tag: u16, body: &'a [u8]) -> Letter<'a> {
        Letter { tag, body, trailer: &[] }
    }
}

impl Outbox {
    pub(super) fn new(routes: Arc<Routes>, chores: Arc<Chores>) -> Outbox {
        Outbox { routes, chores, queues: Mutex::default() }
    }

    /// The most bytes in a letter.
    #[inline]
    pub fn max_message(&self) -> usize {
        self.routes.max_message
    }

    /// Sends a letter now if it can.
    #[inline]
    pub fn send(&self, to: Recipient, letter: Letter<'_>) {
        // A conduit that has failed says so again to the poll that tries the queued letter.
        if !(self.is_clear(to) && self.try_send(to.peer, letter).unwrap_or(false)) {
            self.hold(to, letter);
        }
    }

    /// Keeps a letter until the next poll, so that others can [`join`](Outbox::join) it.
    pub fn hold(&self, to: Recipient, Letter { tag, body, trailer }: Letter<'_>) {
        self.enqueue(to, Entry::Letter { tag, body: body.into(), trailer: trailer.into() });
    }

    /// Adds a body to that of the last letter queued, if that has the same tag and trailer, and room. Says whether it did.
    #[inline]
    pub fn join(&self, to: Recipient, letter: Letter<'_>) -> bool {
        let mut queues = self.queues.lock();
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
        !self.chores.is_pending(Chore::Outbox) || self.flush_some(to..=to).is_ok_and(|(_, left)| !left)
    }

    /// How many letters and series are queued for `to`.
    #[inline]
    pub fn backlog(&self, to: Recipient) -> usize {
        if self.chores.is_pending(Chore::Outbox) { self.queues.lock().get(&to).map_or(0, VecDeque::len) } else { 0 }
    }

    /// Sends what is queued, as far as there is room.
    pub(super) fn flush(&self) -> Result<Polled> {
        self.flush_some(..).map(|(polled, _)| polled)
    }

    /// Also says whether anything is left in those queues.
    fn flush_some(&self, wanted: impl RangeBounds<Recipient>) -> Result<(Polled, bool)> {
        let (mut queues, mut polled, mut is_left) = (self.queues.lock(), Polled::Idle, false);
        let mut emptied = Vec::new();
        for (to, queue) in queues.range_mut(wanted) {
            let try_send = |letter: Letter<'_>| self.try_send(to.peer, letter);
            while let Some(entry) = queue.front_mut() {
                let sent = match entry {
                    Entry::Letter { tag, body, trailer } => {
                        try_send(Letter { tag: *tag, body, trailer })?.then_some(true)
                    }
                    Entry::Series(next) => next(&try_send)?,
                };
                let Some(is_whole) = sent else { break };
                polled = Polled::Progress;
                if is_whole {
                    queue.pop_front();
                }
            }
            if queue.is_empty() { emptied.push(*to) } else { is_left = true }
        }
        emptied.iter().for_each(|to| drop(queues.remove(to)));
        self.chores.set(Chore::Outbox, !queues.is_empty());
        Ok((polled, is_left))
    }

    fn enqueue(&self, to: Recipient, entry: Entry) {
        let mut queues = self.queues.lock();
        queues.entry(to).or_default().push_back(entry);
        self.chores.set(Chore::Outbox, true);
        drop(queues);
        self.routes.activity.note_traffic();
    }

    #[inline]
    fn try_send(&self, peer: usize, Letter { tag, body, trailer }: Letter<'_>) -> Result<bool> {
        self.routes.try_send(peer, Outgoing { class: Class::Internal, tag, body, trailer })
    }
}
