//! Items that have been pushed to a function, and not sent yet. Each thread fills batches of its own, one for each destination.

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
/// A thread keeps a batch for each rank, so larger ones would cost more memory than they save time.
const LARGEST_BATCH: usize = 8192;

pub(crate) struct Batches {
    /// The typed function that takes a batch.
    pub function: u32,
    /// The most bytes in a batch of several items.
    full: usize,
    ranks: usize,
    threads: ThreadLocal<Held>,
}

/// One thread's items.
struct Held {
    /// The lock stays held while a batch is sent, so that a flush by another thread cannot overtake it. It is
    /// re-entrant because a send that waits advances collectives, whose operators could push too.
    batches: ReentrantMutex<RefCell<Filling>>,
    /// Their items. It changes under that lock, and reports read it without.
    items: AtomicUsize,
}

struct Filling {
    /// The bytes, and how many items they are.
    by_rank: Vec<(Vec<u8>, usize)>,
    /// The lane of the latest full batch. A flush follows it there, so that the thread's items keep their order.
    lane: Option<Lane>,
}

impl Held {
    #[inline]
    fn count(&self, added: usize, removed: usize) {
        self.items.store(self.items.load(Relaxed) + added - removed, Relaxed);
    }
}

impl Batches {
    /// No item is shorter than `least`.
    pub fn new(function: u32, least: usize, max_payload: usize, ranks: usize) -> Batches {
        let full = (BYTES_HELD / ranks).clamp(LEAST_BATCH, LARGEST_BATCH).max(least).min(max_payload);
        Batches { function, full, ranks, threads: ThreadLocal::new() }
    }

    /// Adds an item for `rank`, which has been checked, and says whether it sent anything. A batch leaves when an item like
    /// this one would not fit.
    #[inline]
    pub fn push(&self, rank: usize, item: &[u8], send: impl Fn(&[u8]) -> Result<()>) -> Result<bool> {
        let filling = || RefCell::new(Filling { by_rank: vec![(Vec::new(), 0); self.ranks], lane: None });
        let thread = self.threads.get_or(|| Held { batches: filling().into(), items: 0.into() });
        let held = thread.batches.lock();
        let mut batches = held.borrow_mut();
        let (bytes, count) = &mut batches.by_rank[rank];
        if bytes.len() + 2 * item.len() <= self.full {
            bytes.extend_from_slice(item);
            *count += 1;
            thread.count(1, 0);
            return Ok(false);
        }
        let (mut batch, count) = std::mem::replace(&mut batches.by_rank[rank], (Vec::with_capacity(self.full), 0));
        batches.lane = Some(Lane::current());
        drop(batches);
        thread.count(0, count);
        without_yielding(|| match batch.len() + item.len() <= self.full {
            true => send({
                batch.extend_from_slice(item);
                &batch
            }),
            false => [&batch[..], item].into_iter().filter(|bytes| !bytes.is_empty()).try_for_each(send),
        })
        .map(|()| true)
    }
}

impl Buffered for Batches {
    fn unsent_items(&self) -> u64 {
        self.threads.iter().map(|thread| thread.items.load(Relaxed) as u64).sum()
    }

    /// Sends what every thread holds.
    fn flush(&self, send: SendPayload<'_>) -> Result<()> {
        for thread in &self.threads {
            let held = thread.batches.lock();
            let _on_lane = held.borrow().lane.map(Lane::enter);
            for rank in (0..self.ranks).take_while(|_| thread.items.load(Relaxed) > 0) {
                let (batch, count) = std::mem::take(&mut held.borrow_mut().by_rank[rank]);
                if !batch.is_empty() {
                    thread.count(0, count);
                    without_yielding(|| send(rank, self.function, &batch))?;
                }
            }
        }
        Ok(())
    }
}
