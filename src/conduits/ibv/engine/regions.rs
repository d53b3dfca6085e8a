//! Long-lived registrations: this rank's segments and buffers, and the keys to its peers' segments.
//!
//! Nothing is cached by address: a registration here ends before its owner unmaps the memory.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::sync::ShardedLock;
use serde::{Deserialize, Serialize};

use super::directory::MAX_RAILS;
use crate::base::address::Address;
use crate::base::error::Result;
use crate::base::segments::{MAX_SEGMENTS, not_adopted};
use crate::conduits::ibv::verbs::{CallResult, ProtectionDomain, Region};

/// The sizes of a piece, as powers of two.
const PIECE_BITS: RangeInclusive<u8> = 12..=62;

/// The local keys of some memory, by rail.
pub type Keys = [u32; MAX_RAILS];

pub fn local_keys(regions: &[Region]) -> Keys {
    std::array::from_fn(|rail| regions.get(rail).map_or(0, |region| region.local_key))
}

/// A range on every rail, in pieces of equal size, a power of two, since a device may limit the size of one region.
///
/// The pieces are counted from the word in which the range starts, so that no aligned word lies in two.
pub struct Registration {
    base: usize,
    /// What requests call the first byte.
    address: u64,
    length: usize,
    piece_bits: u8,
    /// By piece, then by rail.
    pieces: Vec<(Keys, Vec<Region>)>,
}

impl Registration {
    /// # Safety
    /// As for [`Region::new`].
    pub unsafe fn new(
        domains: &[Arc<ProtectionDomain>],
        base: usize,
        length: usize,
        access: u32,
    ) -> CallResult<Registration> {
        // SAFETY: the caller's promise.
        unsafe { Registration::at(domains, base, length, base as u64, access) }
    }

    /// For memory that is withdrawn while peers still have its keys. mlx5 gives a freed key to the next registration, so
    /// this one gets addresses that no other will have. It cannot be the local end of a request.
    ///
    /// # Safety
    /// As for [`Region::new`].
    pub unsafe fn at_unused_addresses(
        domains: &[Arc<ProtectionDomain>],
        base: usize,
        length: usize,
        access: u32,
    ) -> CallResult<Registration> {
        /// An address keeps its offset in a page of this size, so that the device can still use such pages.
        const HUGE_PAGE: u64 = 2 << 20;
        static NEXT: AtomicU64 = AtomicU64::new(1 << 48);
        let unused = NEXT.fetch_add((length as u64).next_multiple_of(HUGE_PAGE) + HUGE_PAGE, Relaxed);
        let can_choose = domains.iter().all(|domain| domain.can_choose_addresses());
        let address = if can_choose { unused + base as u64 % HUGE_PAGE } else { base as u64 };
        // SAFETY: the caller's promise.
        unsafe { Registration::at(domains, base, length, address, access) }
    }

    unsafe fn at(
        domains: &[Arc<ProtectionDomain>],
        base: usize,
        length: usize,
        address: u64,
        access: u32,
    ) -> CallResult<Registration> {
        let largest = domains.iter().map(|domain| domain.device.attributes.max_mr_size).fold(u64::MAX, u64::min);
        let piece_bits = (largest.max(1).ilog2() as u8).clamp(*PIECE_BITS.start(), *PIECE_BITS.end());
        let register = |from: usize| {
            let (start, end) = (from.max(base), (from + (1 << piece_bits)).min(base + length));
            let address = address + (start - base) as u64;
            // SAFETY: the caller's promise.
            let regions =
                domains.iter().map(|domain| unsafe { Region::at(domain, start, end - start, address, access) });
            regions.collect::<CallResult<Vec<_>>>().map(|regions| (local_keys(&regions), regions))
        };
        let starts = (base - base % 8..base + length).step_by(1 << piece_bits).filter(|_| length > 0);
        let pieces = starts.map(register).collect::<CallResult<_>>()?;
        Ok(Registration { base, address, length, piece_bits, pieces })
    }

    pub fn describe(&self) -> RemoteSegment {
        let keys = self.pieces.iter().flat_map(|(_, regions)| regions).map(|region| region.remote_key).collect();
        let rails = self.pieces.first().map_or(0, |(_, regions)| regions.len() as u8);
        RemoteSegment { base: self.address, piece_bits: self.piece_bits, rails, keys, is_withdrawn: false.into() }
    }
}

/// How to reach a peer's part of a segment.
#[derive(Serialize, Deserialize)]
pub struct RemoteSegment {
    base: u64,
    piece_bits: u8,
    rails: u8,
    /// By piece, then by the peer's rail.
    keys: Box<[u32]>,
    /// The owner of a lone segment has said that it is gone, so further operations are refused without asking.
    #[serde(skip)]
    pub is_withdrawn: AtomicBool,
}

impl RemoteSegment {
    pub fn decode(bytes: &[u8]) -> Option<RemoteSegment> {
        postcard::from_bytes(bytes).ok().filter(|found: &RemoteSegment| PIECE_BITS.contains(&found.piece_bits))
    }

    /// Its address and key on a rail, if one key covers it all.
    pub fn whole(&self, rail: usize) -> Option<(u64, u32)> {
        self.keys.get(rail).filter(|_| self.keys.len() == self.rails.into()).map(|&key| (self.base, key))
    }

    /// The address of a byte, and how many bytes from there one key covers at most.
    #[inline]
    pub fn locate(&self, offset: u64) -> (u64, u64) {
        let size = 1 << self.piece_bits;
        (self.base.wrapping_add(offset), size - (offset.wrapping_add(self.base % 8) & (size - 1)))
    }

    /// A damaged ticket can claim bytes that it has no key for. They get the first, which the owner's device refuses.
    #[inline]
    pub fn key(&self, address: u64, rail: usize) -> u32 {
        let piece = (address.wrapping_sub(self.base - self.base % 8) >> self.piece_bits) as usize;
        self.keys.get(piece * usize::from(self.rails) + rail).or(self.keys.get(rail)).copied().unwrap_or(0)
    }
}

/// The keys to every peer's segments. Lanes read them without writing to a shared cache line.
pub struct RemoteSegments {
    /// By segment, then by rank.
    pub attached: [OnceLock<Box<[RemoteSegment]>>; MAX_SEGMENTS],
    /// Those that one rank has exposed alone, by rank and index. A request keeps its own, which may be forgotten.
    lone: ShardedLock<HashMap<(usize, u32), Arc<RemoteSegment>>>,
}

impl RemoteSegments {
    pub fn new() -> RemoteSegments {
        RemoteSegments { attached: [const { OnceLock::new() }; MAX_SEGMENTS], lone: ShardedLock::default() }
    }

    #[inline]
    pub fn attached(&self, rank: usize, segment: u32) -> Option<&RemoteSegment> {
        self.attached.get(segment as usize)?.get()?.get(rank)
    }

    pub fn add_lone(&self, rank: usize, segment: u32, keys: Arc<RemoteSegment>) {
        self.lone.write().expect("no writer panics").entry((rank, segment)).or_insert(keys);
    }

    pub fn remove_lone(&self, rank: usize, segment: u32) {
        self.lone.write().expect("no writer panics").remove(&(rank, segment));
    }

    pub fn lone(&self, at: Address) -> Result<Arc<RemoteSegment>> {
        let found = self.lone.read().expect("no writer panics").get(&(at.rank, at.segment)).cloned();
        found.ok_or_else(|| not_adopted(at.rank, at.segment))
    }
}

/// This rank's registrations, in order of address.
#[derive(Default)]
pub struct Registry(ShardedLock<Vec<Registration>>);

impl Registry {
    pub fn insert(&self, registration: Registration) {
        if registration.length > 0 {
            let mut all = self.0.write().expect("no writer panics");
            let place = all.partition_point(|other| other.base <= registration.base);
            all.insert(place, registration);
        }
    }

    /// Takes the latest registration at `base`.
    pub fn remove(&self, base: usize) -> Option<Registration> {
        let mut all = self.0.write().expect("no writer panics");
        let place = all.iter().rposition(|registration| registration.base == base)?;
        Some(all.remove(place))
    }

    /// The local keys of a registered byte, and how many bytes from there they cover.
    #[inline]
    pub fn locate(&self, address: usize) -> Option<(Keys, usize)> {
        let all = self.0.read().expect("no writer panics");
        let found = all[..all.partition_point(|other| other.base <= address)].last()?;
        let offset = Some(address - found.base).filter(|&offset| offset < found.length)?;
        let skew = found.base % 8;
        let piece = (offset + skew) >> found.piece_bits;
        Some((found.pieces[piece].0, found.length.min(((piece + 1) << found.piece_bits) - skew) - offset))
    }
}

#[cfg(test)]
mod tests {
    use super::RemoteSegment;

    fn decoded(base: u64, piece_bits: u8) -> Option<RemoteSegment> {
        let segment =
            RemoteSegment { base, piece_bits, rails: 2, keys: [7, 17, 8, 18].into(), is_withdrawn: false.into() };
        RemoteSegment::decode(&postcard::to_stdvec(&segment).unwrap())
    }

    #[test]
    fn pieces_are_counted_from_the_word_in_which_a_segment_starts() {
        let segment = decoded(0x1003, 12).unwrap();
        assert_eq!([4092, 4093].map(|offset| segment.locate(offset)), [(0x1fff, 1), (0x2000, 4096)]);
        assert_eq!([(0x1fff, 0), (0x2000, 0), (0x2000, 1)].map(|(at, rail)| segment.key(at, rail)), [7, 8, 18]);
    }

    #[test]
    fn a_damaged_description_is_refused_here_or_left_to_the_device() {
        assert!(decoded(0, 64).is_none());
        let segment = decoded(u64::MAX - 7, 12).unwrap();
        assert_eq!((segment.locate(8192), segment.key(8184, 0)), ((8184, 4096), 7));
    }
}
