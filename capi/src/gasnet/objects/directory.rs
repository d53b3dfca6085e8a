//! Where each endpoint's segment is. C names remote memory by its owner's address, and farside by an offset.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use farside::{GlobalSlice, Segment};
use parking_lot::RwLock;

use crate::base::error::fatal;
use crate::base::job::job;

/// The segment of an endpoint.
#[derive(Clone, Copy)]
pub struct Bound {
    /// Its address on its owner.
    pub base: usize,
    pub memory: GlobalSlice<u8>,
}

impl Bound {
    /// Its address here, if it is mapped.
    pub fn local(self) -> Option<usize> {
        job().local_address(self.memory).ok()?.map(|memory| memory.cast::<u8>() as usize)
    }

    #[inline]
    pub fn holds(self, address: usize, length: usize) -> bool {
        self.memory.len().checked_sub(address.wrapping_sub(self.base)).is_some_and(|room| room >= length)
    }

    /// The offset of `length` bytes at the owner's `address`, which must lie inside.
    #[inline]
    pub fn offset_of(self, address: usize, length: usize) -> usize {
        let (offset, size) = (address.wrapping_sub(self.base), self.memory.len());
        if !self.holds(address, length) {
            let (rank, base) = (self.memory.rank(), self.base);
            fatal!(
                OutOfBounds,
                "{length} bytes at {address:#x} leave rank {rank}'s segment, of {size} bytes at {base:#x}"
            );
        }
        offset
    }

    #[inline]
    pub fn slice(self, address: usize, length: usize) -> GlobalSlice<u8> {
        let offset = self.offset_of(address, length);
        self.memory.slice(offset..offset + length)
    }
}

pub static DIRECTORY: Directory = Directory {
    attached: OnceLock::new(),
    published: RwLock::new(BTreeMap::new()),
    needs_messages: AtomicBool::new(false),
};

pub struct Directory {
    /// By rank, the owner's address of the attached segment.
    attached: OnceLock<Box<[usize]>>,
    /// Every other segment that is known here, by rank and endpoint.
    published: RwLock<BTreeMap<(usize, u16), Bound>>,
    needs_messages: AtomicBool,
}

impl Directory {
    pub fn is_attached(&self) -> bool {
        self.attached.get().is_some()
    }

    pub fn attach(&self, bases: Vec<usize>) {
        self.attached.get_or_init(|| bases.into());
    }

    /// Notes that no network card can reach the first endpoints' memory.
    pub fn require_messages(&self) {
        self.needs_messages.store(true, Ordering::Relaxed);
    }

    pub fn needs_messages(&self) -> bool {
        self.needs_messages.load(Ordering::Relaxed)
    }

    /// Gives the segment that the endpoint had before.
    pub fn insert(&self, rank: usize, endpoint: u16, bound: Bound) -> Option<Bound> {
        self.published.write().insert((rank, endpoint), bound)
    }

    pub fn remove(&self, rank: usize, endpoint: u16) {
        self.published.write().remove(&(rank, endpoint));
    }

    #[inline(always)]
    pub fn find(&self, rank: usize, endpoint: u16) -> Option<Bound> {
        match self.attached.get().filter(|_| endpoint == 0) {
            Some(bases) => Some(Bound { base: *bases.get(rank)?, memory: job().segment(Segment::FIRST, rank).ok()? }),
            None => self.published.read().get(&(rank, endpoint)).copied(),
        }
    }

    /// The same, where there must be one.
    #[inline(always)]
    pub fn require(&self, rank: usize, endpoint: u16) -> Bound {
        self.find(rank, endpoint).unwrap_or_else(|| {
            fatal!(
                NotAttached,
                "endpoint {endpoint} of rank {rank} has no segment that was attached, or published here"
            )
        })
    }
}
