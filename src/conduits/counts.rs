//! How far one lane's streams have come, kept where any thread can read it without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::conduit::Stream;

/// By peer, the last number issued and the last complete. The pages of peers that are never used stay untouched.
pub(crate) struct StreamCounts(Box<[[AtomicU64; 2]]>);

impl StreamCounts {
    pub fn new(size: usize) -> StreamCounts {
        StreamCounts(bytemuck::zeroed_slice_box(size))
    }

    #[inline]
    pub fn get(&self, peer: usize) -> Stream {
        let [issued, completed] = &self.0[peer];
        // In this order, so that `completed` never seems to pass `issued`.
        let completed = completed.load(Acquire);
        Stream { issued: issued.load(Relaxed), completed }
    }

    /// Only the holder of the lane's lock writes.
    #[inline]
    pub fn set(&self, peer: usize, stream: Stream) {
        let [issued, completed] = &self.0[peer];
        issued.store(stream.issued, Relaxed);
        completed.store(stream.completed, Release);
    }
}
