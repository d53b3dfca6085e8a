//! Long-lived registrations: this rank's segments and buffers, and the keys to its peers' segments.
//!
//! Nothing is cached by address: a registration here ends before its owner unmaps the memory.

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::conduits::ibv::verbs::{Outcome, ProtectionDomain, Region};

/// The sizes of a piece, as powers of two.
const PIECE_BITS: RangeInclusive<u32> = 12..=62;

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
        let piece_bits =
            domain.device.attributes.max_mr_size.max(1).ilog2().clamp(*PIECE_BITS.start(), *PIECE_BITS.end());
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
    /// Reads a description, which may have come through the program as part of a ticket.
    pub fn decode(bytes: &[u8]) -> Option<RemoteSegment> {
        postcard::from_bytes(bytes).ok().filter(|found: &RemoteSegment| PIECE_BITS.contains(&found.piece_bits))
    }

    /// Its address and key, if one key covers it all.
    pub fn whole(&self) -> Option<(u64, u32)> {
        self.later_keys.is_empty().then_some((self.base, self.first_key))
    }

    /// The address and key of a byte, and how many bytes from there the key covers at most.
    ///
    /// A damaged ticket can claim bytes that it has no key for. They get the first, which the owner's device refuses.
    #[inline]
    pub fn locate(&self, offset: u64) -> (u64, u32, u64) {
        let (size, place) = (1 << self.piece_bits, offset.wrapping_add(self.base % 8));
        let later = ((place >> self.piece_bits) as usize).checked_sub(1).and_then(|index| self.later_keys.get(index));
        (self.base.wrapping_add(offset), *later.unwrap_or(&self.first_key), size - (place & (size - 1)))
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

#[cfg(test)]
mod tests {
    use super::RemoteSegment;

    fn decoded(base: u64, piece_bits: u32) -> Option<RemoteSegment> {
        let segment = RemoteSegment { base, piece_bits, first_key: 7, later_keys: [8].into() };
        RemoteSegment::decode(&postcard::to_stdvec(&segment).unwrap())
    }

    #[test]
    fn pieces_are_counted_from_the_word_in_which_a_segment_starts() {
        let segment = decoded(0x1003, 12).unwrap();
        assert_eq!([4092, 4093].map(|offset| segment.locate(offset)), [(0x1fff, 7, 1), (0x2000, 8, 4096)]);
    }

    #[test]
    fn a_damaged_description_is_refused_here_or_left_to_the_device() {
        assert!(decoded(0, 64).is_none());
        assert_eq!(decoded(u64::MAX - 7, 12).unwrap().locate(8192), (8184, 7, 4096));
    }
}
