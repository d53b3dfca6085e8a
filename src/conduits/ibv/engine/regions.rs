//! Long-lived registrations: this rank's segments and buffers, and the keys to its peers' segments.
//!
//! Nothing is cached by address: a registration here ends before its owner unmaps the memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::conduits::ibv::verbs::{Outcome, ProtectionDomain, Region};

/// A range in pieces of equal size, a power of two, since a device may limit the size of one region.
///
/// The pieces are counted from the word in which the range starts, so that no aligned word lies in two.
pub struct Registration {
    base: usize,
    length: usize,
    piece_bits: u32,
    pieces: Vec<Region>,
}

impl Registration {
    /// # Safety
    /// As for [`Region::new`].
    pub unsafe fn new(
        domain: &Arc<ProtectionDomain>,
        base: usize,
        length: usize,
        access: u32,
    ) -> Outcome<Registration> {
        let piece_bits = domain.device.attributes.max_mr_size.clamp(4096, 1 << 62).ilog2();
        let register = |from: usize| {
            let (start, end) = (from.max(base), (from + (1 << piece_bits)).min(base + length));
            // SAFETY: the caller's promise.
            unsafe { Region::new(domain, start, end - start, access) }
        };
        let starts = (base - base % 8..base + length).step_by(1 << piece_bits).filter(|_| length > 0);
        let pieces = starts.map(register).collect::<Outcome<_>>()?;
        Ok(Registration { base, length, piece_bits, pieces })
    }

    pub fn describe(&self) -> RemoteSegment {
        let mut keys = self.pieces.iter().map(|piece| piece.remote_key);
        let first_key = keys.next().unwrap_or(0);
        RemoteSegment { base: self.base as u64, piece_bits: self.piece_bits, first_key, later_keys: keys.collect() }
    }
}

/// How to reach a peer's part of a segment.
#[derive(Serialize, Deserialize)]
pub struct RemoteSegment {
    base: u64,
    piece_bits: u32,
    first_key: u32,
    later_keys: Box<[u32]>,
}

impl RemoteSegment {
    /// Its address and key, if one key covers it all.
    pub fn whole(&self) -> Option<(u64, u32)> {
        self.later_keys.is_empty().then_some((self.base, self.first_key))
    }

    /// The address and key of a byte in bounds, and how many bytes from there the key covers at most.
    #[inline]
    pub fn locate(&self, offset: u64) -> (u64, u32, u64) {
        let (size, place) = (1 << self.piece_bits, offset + self.base % 8);
        if place < size {
            return (self.base + offset, self.first_key, size - place);
        }
        (self.base + offset, self.later_keys[(place >> self.piece_bits) as usize - 1], size - (place & (size - 1)))
    }
}

/// This rank's registrations, in order of address.
#[derive(Default)]
pub struct Registry(Vec<Registration>);

impl Registry {
    pub fn insert(&mut self, registration: Registration) {
        if registration.length > 0 {
            self.0.insert(self.0.partition_point(|other| other.base <= registration.base), registration);
        }
    }

    /// Takes the latest registration at `base`.
    pub fn remove(&mut self, base: usize) -> Option<Registration> {
        Some(self.0.remove(self.0.iter().rposition(|registration| registration.base == base)?))
    }

    /// The local key of a registered byte, and how many bytes from there it covers.
    #[inline]
    pub fn locate(&self, address: usize) -> Option<(u32, usize)> {
        let found = self.0[..self.0.partition_point(|other| other.base <= address)].last()?;
        let offset = Some(address - found.base).filter(|&offset| offset < found.length)?;
        let skew = found.base % 8;
        let piece = (offset + skew) >> found.piece_bits;
        Some((found.pieces[piece].local_key, found.length.min(((piece + 1) << found.piece_bits) - skew) - offset))
    }
}
