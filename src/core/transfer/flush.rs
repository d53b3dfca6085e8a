//! Completing and ordering many operations at once: those of all lanes or of one, to all peers or to one.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crossbeam_utils::CachePadded;

use super::event::Event;
use super::{CheckedRma, Rma};
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet, MAX_LANES};
use crate::base::segments::no_such_rank;
use crate::conduits::conduit::{Stream, Transfers};
use crate::core::engine::Serve;

const SETTLED: u64 = 0;
const WRITTEN: u64 = 1;

/// Which lanes may have a put or an atomic outstanding whose call has returned.
///
/// A lane's word is `SETTLED`, `WRITTEN`, or the number of the latest attempt to complete its writes. That attempt
/// makes it `SETTLED` only if nobody has changed it meanwhile.
#[derive(Default)]
pub(super) struct Writers {
    lanes: [CachePadded<AtomicU64>; MAX_LANES],
    attempts: AtomicU64,
}

impl Writers {
    /// Follows the start of a write.
    #[inline(always)]
    pub fn note(&self, lane: Lane) {
        self.lanes[lane.index()].store(WRITTEN, Release);
    }
}

impl Rma {
    /// Waits for every operation of the rank's, and leaves a refusal for another call to report.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.flush_some(LaneSet::ALL, None)
    }

    /// The same for some lanes, and perhaps for one peer.
    #[track_caller]
    pub fn flush_some(&self, lanes: LaneSet, peer: Option<usize>) -> Result<()> {
        self.require_rank(peer)?;
        self.unfinished.finish(self, lanes, peer)?;
        let events: Vec<_> = self.carriers().flat_map(|carrier| outstanding(carrier, lanes, peer)).collect();
        self.settle_all(&events, Serve::Internal)?;
        // A put to a mapped peer may still be in this CPU's store buffer, where a later get could overtake it.
        fence(SeqCst);
        CheckedRma::of(self).inspect(|checked| checked.flushed(lanes, peer));
        Ok(())
    }

    /// Waits for this thread's operations, and for the puts and atomics of other threads whose calls have returned. A
    /// lane that has only been getting, or making blocking puts, is not waited for.
    #[track_caller]
    pub fn flush_writes(&self) -> Result<()> {
        CheckedRma::of(self).inspect(|checked| checked.flushed(LaneSet::ALL, None));
        let used = self.carriers().fold(LaneSet::NONE, |used, (_, transfers)| used | transfers.lanes());
        let (word, mut attempt) = (|lane: Lane| &self.writers.lanes[lane.index()], None);
        let mut written = LaneSet::NONE;
        for lane in used.filter(|&lane| word(lane).load(Acquire) != SETTLED) {
            let attempt = attempt.get_or_insert_with(|| WRITTEN + 1 + self.writers.attempts.fetch_add(1, Relaxed));
            word(lane).swap(*attempt, AcqRel);
            written = written | lane.into();
        }
        self.flush_some(written | Lane::current().into(), None)?;
        for (lane, attempt) in written.zip(attempt.into_iter().cycle()) {
            let _ = word(lane).compare_exchange(attempt, SETTLED, Release, Relaxed);
        }
        Ok(())
    }

    /// Makes the lane's puts and atomics take effect at each peer, or at `peer`, before its later ones. It waits only
    /// for those that a later operation could overtake.
    #[track_caller]
    pub fn fence(&self, lane: Lane, peer: Option<usize>) -> Result<()> {
        self.require_rank(peer)?;
        // A message never overtakes a put. But a put may overtake the relay's messages, which wait in a queue.
        let is_ordered = self.engine.routes.rdma().is_none_or(|network| network.try_fence(lane));
        let unordered = self.carriers().filter(|&(is_native, _)| !(is_native && is_ordered));
        let events: Vec<_> = unordered.flat_map(|carrier| outstanding(carrier, lane.into(), peer)).collect();
        self.settle_all(&events, Serve::Internal)?;
        fence(Release);
        CheckedRma::of(self).map_or(Ok(()), |checked| checked.fenced(lane, peer))
    }

    fn require_rank(&self, peer: Option<usize>) -> Result<()> {
        let size = self.engine.size;
        peer.filter(|&peer| peer >= size).map_or(Ok(()), |peer| Err(no_such_rank(peer, size)))
    }
}

/// The latest event of each of these streams that has anything outstanding.
fn outstanding(
    (is_native, transfers): (bool, &dyn Transfers),
    lanes: LaneSet,
    peer: Option<usize>,
) -> impl Iterator<Item = Event> {
    (lanes & transfers.lanes()).flat_map(move |lane| {
        let latest = match peer.map(|peer| (peer, transfers.stream(lane, peer))) {
            None => transfers.outstanding(lane),
            Some((peer, Stream { issued, completed })) => {
                Vec::from_iter((completed < issued).then_some((peer, issued)))
            }
        };
        latest.into_iter().map(move |(peer, sequence)| Event::new(lane, peer, is_native, sequence))
    })
}
