//! The datagrams that a lane has decided to send, on their way to the network.
//!
//! They leave in batches, so that the system calls need no lock on the endpoint. One batch at a time is out, which
//! keeps them in order. A batch points into the flows' stores, whose buffers the pool withholds until it is back.

use std::io::IoSlice;
use std::ops::Range;

use super::pool::Pool;
use super::store::{LINE, lead};
use super::{MICROSECOND, NEVER, TRAIN_BYTES, TRAIN_DATAGRAMS, Time};

/// How soon to try again when the socket is full.
const RETRY: Time = 50 * MICROSECOND;

/// A datagram that a network takes may still be lost. It refuses one only if it is full for now.
pub trait Network {
    /// Returns whether it took the datagram.
    fn send(&mut self, peer: usize, datagram: &[u8]) -> bool;

    /// Returns how many datagrams it took.
    fn send_train(&mut self, peer: usize, train: Train<'_>) -> usize;
}

/// Datagrams that are equally long, except that the last may be shorter.
#[derive(Clone, Copy)]
pub struct Train<'a> {
    pub length: usize,
    pub count: usize,
    /// Each holds whole datagrams. The kernel pays for every run, so those that lie side by side make one.
    pub runs: &'a [IoSlice<'a>],
}

impl<'a> Train<'a> {
    pub fn datagrams(self) -> impl Iterator<Item = &'a [u8]> {
        self.runs.iter().flat_map(move |run| run.chunks(self.length))
    }
}

pub struct Departures {
    /// What has been decided since the last batch was taken.
    next: Box<Batch>,
    previous: Previous,
}

enum Previous {
    /// It has all been sent, and is kept for its capacity.
    Sent(Box<Batch>),
    Out,
    /// The network has refused the rest of it, which is tried again at this time.
    Refused(Box<Batch>, Time),
}

impl Default for Departures {
    fn default() -> Departures {
        Departures { next: Box::default(), previous: Previous::Sent(Box::default()) }
    }
}

impl Departures {
    /// Adds a datagram that nobody keeps. If the socket is full it is as good as lost, and the peer will ask again.
    #[inline]
    pub fn add_copy(&mut self, peer: usize, header: &[u8], body: &[u8]) {
        if !matches!(self.previous, Previous::Refused(..)) {
            let (start, batch) = (self.next.copies.len(), &mut *self.next);
            batch.copies.extend_from_slice(header);
            batch.copies.extend_from_slice(body);
            let (bytes, length) = (Bytes::Copied(start..batch.copies.len()), header.len() + body.len());
            batch.entries.push((peer, Entry { bytes, length, count: 1, taken: 0 }));
        }
    }

    /// Adds the train that `write` makes, of datagrams of `length` bytes, and returns the number that `write` gives.
    #[inline]
    pub fn add_written(&mut self, peer: usize, length: usize, write: impl FnOnce(&mut Vec<u8>) -> usize) -> usize {
        let Batch { copies, entries, .. } = &mut *self.next;
        let before = copies.len();
        copies.reserve(TRAIN_BYTES + LINE);
        let start = before + lead(&copies[before..]);
        copies.resize(start, 0);
        let count = write(copies);
        match count {
            0 => copies.truncate(before),
            _ => entries.push((peer, Entry { bytes: Bytes::Copied(start..copies.len()), length, count, taken: 0 })),
        }
        count
    }

    /// Adds `count` datagrams of `length` bytes, or fewer for the last.
    ///
    /// # Safety
    /// `runs` lie in buffers of `pool`'s, and stay as they are until their datagrams are found lost or the buffers go back.
    #[inline]
    pub unsafe fn add_stored<'a>(
        &mut self,
        peer: usize,
        (length, count): (usize, usize),
        runs: impl Iterator<Item = &'a [u8]>,
        pool: &mut Pool,
    ) {
        let (start, batch) = (self.next.runs.len(), &mut *self.next);
        runs.for_each(|run| batch.runs.push(run));
        batch.entries.push((peer, Entry { bytes: Bytes::Stored(start..batch.runs.len()), length, count, taken: 0 }));
        pool.start_withholding();
    }

    /// When `take` next gives a batch.
    #[inline]
    pub fn deadline(&self) -> Time {
        match self.previous {
            Previous::Sent(_) if !self.next.entries.is_empty() => 0,
            Previous::Refused(_, retry_at) => retry_at,
            _ => NEVER,
        }
    }

    #[inline]
    pub fn take(&mut self, clock: impl FnOnce() -> Time, pool: &Pool) -> Option<Box<Batch>> {
        match self.deadline() {
            NEVER => return None,
            retry_at @ 1.. if clock() < retry_at => return None,
            _ => {}
        }
        match std::mem::replace(&mut self.previous, Previous::Out) {
            Previous::Sent(spare) => {
                self.next.withheld = pool.withheld();
                Some(std::mem::replace(&mut self.next, spare))
            }
            Previous::Refused(batch, _) => Some(batch),
            Previous::Out => None,
        }
    }

    #[inline]
    pub fn take_back(&mut self, mut batch: Box<Batch>, clock: impl FnOnce() -> Time, pool: &mut Pool) {
        if batch.sent < batch.entries.len() {
            self.previous = Previous::Refused(batch, clock() + RETRY);
            return;
        }
        if self.next.runs.is_empty() {
            pool.stop_withholding();
        } else {
            pool.release_withheld(batch.withheld);
        }
        batch.clear();
        if self.next.entries.is_empty() {
            // Reuse the batch that has just been sent, whose buffers are still cached.
            std::mem::swap(&mut self.next, &mut batch);
        }
        self.previous = Previous::Sent(batch);
    }

    /// Frees what only traffic needs.
    pub fn trim(&mut self) {
        if matches!(self.previous, Previous::Sent(_)) && self.next.entries.is_empty() {
            *self = Departures::default();
        }
    }
}

#[derive(Default)]
pub struct Batch {
    /// Each with its peer.
    entries: Vec<(usize, Entry)>,
    /// How many of them the network has taken.
    sent: usize,
    copies: Vec<u8>,
    runs: Vec<*const [u8]>,
    /// How many buffers the pool was withholding when this was taken. No later batch points into those.
    withheld: usize,
}

// SAFETY: the runs are plain bytes, which are only read.
unsafe impl Send for Batch {}

/// A train, of which the network has already `taken` some datagrams.
struct Entry {
    bytes: Bytes,
    length: usize,
    count: usize,
    taken: usize,
}

enum Bytes {
    /// In `copies`.
    Copied(Range<usize>),
    /// In `runs`.
    Stored(Range<usize>),
}

impl Batch {
    /// Sends until the network refuses.
    ///
    /// # Safety
    /// The endpoint that gave this batch is alive.
    #[inline]
    pub unsafe fn send(&mut self, network: &mut impl Network) {
        while let Some((peer, Entry { bytes, length, count, taken })) = self.entries.get_mut(self.sent) {
            let runs = match bytes {
                Bytes::Copied(range) => &[&raw const self.copies[range.clone()]],
                Bytes::Stored(range) => &self.runs[range.clone()],
            };
            // SAFETY: the pool withholds the buffers. A datagram's header is written again only once the peer has shown
            // that a later one arrived, and so after this has sent it.
            let read = |run: &*const [u8]| unsafe { &**run };
            let is_sent = if *count == 1 {
                network.send(*peer, read(&runs[0]))
            } else {
                let mut slices = [IoSlice::new(&[]); TRAIN_DATAGRAMS];
                let mut rest = &mut slices[..runs.len()];
                rest.iter_mut().zip(runs).for_each(|(slice, run)| *slice = IoSlice::new(read(run)));
                IoSlice::advance_slices(&mut rest, *taken * *length);
                *taken += network.send_train(*peer, Train { length: *length, count: *count - *taken, runs: rest });
                taken == count
            };
            if !is_sent {
                return;
            }
            self.sent += 1;
        }
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.copies.clear();
        self.copies.shrink_to(8 * TRAIN_BYTES);
        self.runs.clear();
        self.sent = 0;
    }
}
