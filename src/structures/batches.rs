//! An aggregator's items that have not been sent yet. Each thread fills batches of its own, one for each destination.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::ReentrantMutex;
use thread_local::ThreadLocal;

use crate::am::typed::{Buffered, SendPayload};
use crate::am::without_yielding;
use crate::base::error::Result;
use crate::base::lane::Lane;

/// What one thread may hold for all destinations together, unless that makes batches smaller than the least.
const BYTES_HELD: usize = 8 << 20;
const LEAST_BATCH: usize = 256;

pub(crate) struct Batches {
    /// The typed function that takes a batch.
    pub function: u32,
    /// A batch of this many bytes is full. It is a whole number of items.
    full: usize,
    ranks: usize,
    item: usize,
    threads: ThreadLocal<Held>,
}

/// One thread's items.
struct Held {
    /// The lock stays held while a batch is sent, so that a flush by another thread cannot overtake it. It is
    /// re-entrant because a send that waits advances collectives, whose operators could push too.
    batches: ReentrantMutex<RefCell<Filling>>,
    /// Their bytes. It changes under that lock, and reports read it without.
    bytes: AtomicUsize,
}

struct Filling {
    by_rank: Vec<Vec<u8>>,
    /// The lane of the latest full batch. A flush follows it there, so that the thread's items keep their order.
    lane: Option<Lane>,
}

impl Held {
    #[inline]
    fn count(&self, added: usize, removed: usize) {
        self.bytes.store(self.bytes.load(Relaxed) + added - removed, Relaxed);
    }
}

impl Batches {
    /// `item` is from 1 to `max_payload` bytes.
    pub fn new(function: u32, item: usize, max_payload: usize, ranks: usize) -> Batches {
        let bytes = (BYTES_HELD / ranks).clamp(LEAST_BATCH.max(item), max_payload);
        Batches { function, full: bytes / item * item, ranks, item, threads: ThreadLocal::new() }
    }

    /// `rank` has been checked.
    #[inline]
    pub fn push(&self, rank: usize, item: &[u8], send: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let filling = || RefCell::new(Filling { by_rank: vec![Vec::new(); self.ranks], lane: None });
        let thread = self.threads.get_or(|| Held { batches: filling().into(), bytes: 0.into() });
        let held = thread.batches.lock();
        thread.count(item.len(), 0);
        let mut batches = held.borrow_mut();
        batches.by_rank[rank].extend_from_slice(item);
        if batches.by_rank[rank].len() < self.full {
            return Ok(());
        }
        let batch = std::mem::replace(&mut batches.by_rank[rank], Vec::with_capacity(self.full));
        batches.lane = Some(Lane::current());
        drop(batches);
        thread.count(0, batch.len());
        without_yielding(|| send(&batch))
    }
}

impl Buffered for Batches {
    fn unsent_items(&self) -> u64 {
        (self.threads.iter().map(|thread| thread.bytes.load(Relaxed)).sum::<usize>() / self.item) as u64
    }

    /// Sends what every thread holds.
    fn flush(&self, send: SendPayload<'_>) -> Result<()> {
        for thread in &self.threads {
            let held = thread.batches.lock();
            let _on_lane = held.borrow().lane.map(Lane::enter);
            for rank in 0..self.ranks {
                let batch = std::mem::take(&mut held.borrow_mut().by_rank[rank]);
                if !batch.is_empty() {
                    thread.count(0, batch.len());
                    without_yielding(|| send(rank, self.function, &batch))?;
                }
            }
        }
        Ok(())
    }
}
