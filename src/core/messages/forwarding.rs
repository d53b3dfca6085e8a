//! Batches for a job that is too large to keep one for every rank. The ranks form a grid, whose rows are hosts where
//! that suits. An item goes along its sender's row to its target's column, and from there to the target. So a rank has
//! one batch for each column and one for each row, which all its threads and functions share. There is no I/O here.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;

/// A job forwards by default once it has more ranks, and a grid has about this many rows and columns at most.
pub(in crate::core) const MOST_BATCHES: usize = 1024;
/// What a rank's batches may take, together with those that it has taken to forward.
const BYTES_HELD: usize = 6 << 20;
const LARGEST_BATCH: usize = 8192;
/// The most batches that a sender has at one forwarder, if it is able to wait.
const WINDOW: u32 = 2;
/// What a record adds to its item, at most.
const RECORD_OVERHEAD: usize = 20;

/// In a batch's first byte: its sender counts it against the window, and wants an answer.
pub(super) const ANSWER: u8 = 1;
/// In a batch's first byte: its sender is flushing, so its receiver must not hold anything back.
pub(super) const FLUSH: u8 = 2;

/// A batch is a byte of flags, and then any number of these.
#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    pub source: u32,
    pub target: u32,
    pub function: u32,
    pub item: &'a [u8],
}

/// Sends a batch to a rank, and never waits.
type SendBatch<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;

pub(in crate::core) struct Forwarder {
    rank: usize,
    size: usize,
    width: usize,
    /// The most bytes in a batch.
    full: usize,
    /// One for each column, and then one for each row.
    hops: Box<[Hop]>,
}

#[derive(Default)]
struct Hop {
    batch: Mutex<Batch>,
    unanswered: AtomicU32,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// Items have left since the last flush, which may still be at the forwarder.
    needs_flush: bool,
}

impl Forwarder {
    /// `host` is the number of ranks on the first host.
    pub fn new(rank: usize, size: usize, host: usize, max_payload: usize) -> Forwarder {
        let side = (size - 1).isqrt() + 1;
        let width = match host {
            _ if host == 1 || host >= size => side,
            _ if host + size / host <= MOST_BATCHES => host,
            _ if host < side => side.next_multiple_of(host),
            _ => side,
        };
        let hops: Box<[Hop]> = (0..width + size.div_ceil(width)).map(|_| Hop::default()).collect();
        let full = (BYTES_HELD / (hops.len() + width * WINDOW as usize)).min(LARGEST_BATCH).min(max_payload);
        Forwarder { rank, size, width, full, hops }
    }

    /// Whether a batch can take an item of this length.
    pub fn fits(&self, item: usize) -> bool {
        item + RECORD_OVERHEAD < self.full
    }

    /// Adds a record that fits, and sends its batch first if that is full.
    pub(super) fn push(&self, record: &Record<'_>, send: SendBatch<'_>) -> Result<()> {
        let index = self.hop_towards(record.target as usize);
        let mut batch = self.hops[index].batch.lock();
        if batch.bytes.len() + record.item.len() + RECORD_OVERHEAD > self.full {
            self.send(index, &mut batch, 0, send)?;
        }
        if batch.bytes.is_empty() {
            batch.bytes.reserve_exact(self.full);
            batch.bytes.push(0);
        }
        postcard::to_io(record, &mut batch.bytes).expect("a vector takes anything");
        Ok(())
    }

    /// Sends every batch, and makes the forwarders send what they have of this rank's.
    pub fn flush(&self, send: SendBatch<'_>) -> Result<()> {
        self.flush_from(0, send)
    }

    /// Sends the batches that go straight to their targets in other rows.
    pub fn flush_rows(&self, send: SendBatch<'_>) -> Result<()> {
        self.flush_from(self.width, send)
    }

    fn flush_from(&self, first: usize, send: SendBatch<'_>) -> Result<()> {
        (first..self.hops.len()).try_for_each(|index| {
            let mut batch = self.hops[index].batch.lock();
            if batch.bytes.is_empty() && !batch.needs_flush {
                Ok(())
            } else {
                self.send(index, &mut batch, FLUSH, send)
            }
        })
    }

    fn send(&self, index: usize, batch: &mut Batch, flags: u8, send: SendBatch<'_>) -> Result<()> {
        let is_forwarded = index < self.width;
        batch.bytes.resize(batch.bytes.len().max(1), 0);
        batch.bytes[0] = if is_forwarded { flags | ANSWER } else { 0 };
        self.hops[index].unanswered.fetch_add(is_forwarded.into(), Relaxed);
        let outcome = send(self.rank_of(index), &batch.bytes);
        batch.bytes.clear();
        batch.needs_flush = is_forwarded && flags != FLUSH;
        outcome
    }

    /// The rank to which an item for `target` goes next, and whether that has room for more batches.
    pub fn next_hop(&self, target: usize) -> (usize, bool) {
        let index = self.hop_towards(target);
        (self.rank_of(index), self.hops[index].unanswered.load(Relaxed) < WINDOW)
    }

    /// Whether the forwarder towards `target` may hold more of this rank's bytes than its share of `limit`.
    pub fn is_overdrawn(&self, target: usize, limit: usize) -> bool {
        let unanswered = self.hops[self.hop_towards(target)].unanswered.load(Relaxed);
        unanswered > WINDOW && unanswered as usize * self.full > limit / self.width
    }

    pub fn handle_answer(&self, source: usize) -> Option<()> {
        self.hops[source % self.width]
            .unanswered
            .fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1))
            .ok()
            .map(drop)
    }

    pub fn unsent_items(&self) -> u64 {
        let count =
            |hop: &Hop| hop.batch.try_lock().map_or(0, |batch| records(batch.bytes.get(1..).unwrap_or(&[])).count());
        self.hops.iter().map(count).sum::<usize>() as u64
    }

    fn hop_towards(&self, target: usize) -> usize {
        let column = target % self.width;
        if column == self.rank % self.width { self.width + target / self.width } else { column }
    }

    /// Where the last row is short, the row above it stands in.
    fn rank_of(&self, index: usize) -> usize {
        match index.checked_sub(self.width) {
            Some(row) => row * self.width + self.rank % self.width,
            None => match self.rank - self.rank % self.width + index {
                rank if rank < self.size => rank,
                rank => rank - self.width,
            },
        }
    }
}

/// The records of a batch, without its first byte.
pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let (record, rest) = postcard::take_from_bytes(bytes).ok()?;
        bytes = rest;
        Some(record)
    })
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    fn record(source: usize, target: usize) -> Record<'static> {
        Record { source: source as u32, target: target as u32, function: 1, item: &[7; 8] }
    }

    #[test]
    fn every_item_arrives_once_in_two_hops_whatever_the_shape() {
        for (size, host) in (1..40).flat_map(|size| [1, 2, 3, 8, 64].map(|host| (size, host))) {
            let ranks: Vec<_> = (0..size).map(|rank| Forwarder::new(rank, size, host, 100)).collect();
            let (wire, mut arrived) = (RefCell::new(Vec::new()), Vec::new());
            let mut send = |to: usize, batch: &[u8]| {
                wire.borrow_mut().push((to, batch.to_vec()));
                Ok(())
            };
            for (source, rank) in ranks.iter().enumerate() {
                (0..size).for_each(|target| rank.push(&record(source, target), &mut send).unwrap());
                rank.flush(&mut send).unwrap();
            }
            for _hop in 0..2 {
                for (at, batch) in wire.take() {
                    for record in records(&batch[1..]) {
                        match record.target as usize == at {
                            true => arrived.push((record.source as usize, at)),
                            false => ranks[at].push(&record, &mut send).unwrap(),
                        }
                    }
                    if batch[0] & FLUSH != 0 {
                        ranks[at].flush_rows(&mut send).unwrap();
                    }
                }
            }
            arrived.sort_unstable();
            assert!(arrived.into_iter().eq((0..size).flat_map(|source| (0..size).map(move |at| (source, at)))));
        }
    }

    /// Beside its batches, a forwarder has a backlog of up to `COMFORTABLE`, and a window from each rank of its row.
    #[test]
    fn at_65536_ranks_one_that_sends_and_forwards_to_all_holds_at_most_8_mib() {
        const SIZE: usize = 65_536;
        for host in [1, 4, 48, 128, 256] {
            let (rank, peers) = (Forwarder::new(40_000, SIZE, host, 64 << 10), RefCell::new(Vec::new()));
            let mut send = |to: usize, _: &[u8]| {
                peers.borrow_mut().push(to);
                Ok(())
            };
            (0..SIZE).for_each(|target| rank.push(&record(40_000, target), &mut send).unwrap());
            rank.flush(&mut send).unwrap();
            let batches: usize = rank.hops.iter().map(|hop| size_of::<Hop>() + hop.batch.lock().bytes.capacity()).sum();
            let held = batches + super::super::backlog::COMFORTABLE + rank.width * WINDOW as usize * rank.full;
            println!(
                "{host} ranks a host: {} batches of {} bytes, and {held} bytes in all",
                rank.hops.len(),
                rank.full
            );
            assert!(held <= 8 << 20);
            let off_host = peers.take().into_iter().filter(|peer| peer / host != 40_000 / host);
            assert!(host < 128 || off_host.into_iter().all(|peer| peer % host == 40_000 % host));
        }
    }
}
