//! Registered buffers of one size, for receives and for bouncing.

use std::sync::Arc;

use crate::conduits::ibv::verbs::{Outcome, Pages, ProtectionDomain, abi};

/// A pool grows by about this much.
pub const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: usize,
    pub key: u32,
    pub index: u32,
}

/// Its memory stays mapped until it is dropped.
pub struct Pool {
    /// The bytes in a buffer: whole cache lines.
    pub size: usize,
    all: Vec<Buffer>,
    /// A stack, so that the buffer used last, and still in the cache, is used next.
    free: Vec<Buffer>,
    chunks: Vec<Pages>,
    domain: Arc<ProtectionDomain>,
}

impl Pool {
    pub fn new(domain: &Arc<ProtectionDomain>, size: u32) -> Pool {
        let size = (size as usize).next_multiple_of(64);
        Pool { size, all: Vec::new(), free: Vec::new(), chunks: Vec::new(), domain: domain.clone() }
    }

    /// Makes sure that `count` buffers are free.
    pub fn reserve(&mut self, count: u32) -> Outcome<()> {
        let largest = usize::try_from(self.domain.device.attributes.max_mr_size).unwrap_or(usize::MAX);
        while self.free.len() < count as usize {
            let wanted = (count as usize - self.free.len()).max(CHUNK_BYTES / self.size);
            let added = wanted.min(largest / self.size).max(1);
            let pages = Pages::new(&self.domain, added * self.size, abi::IBV_ACCESS_LOCAL_WRITE)?;
            for place in 0..added {
                let (address, index) = (pages.base() + place * self.size, self.all.len() as u32);
                self.all.push(Buffer { address, key: pages.region.local_key, index });
            }
            self.free.extend(self.all[self.all.len() - added..].iter().rev());
            self.chunks.push(pages);
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.all.len() * self.size
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.free.is_empty()
    }

    #[inline]
    pub fn take(&mut self) -> Option<Buffer> {
        self.free.pop()
    }

    #[inline]
    pub fn give(&mut self, buffer: Buffer) {
        self.free.push(buffer);
    }

    #[inline]
    pub fn buffer(&self, index: u32) -> Buffer {
        self.all[index as usize]
    }
}
