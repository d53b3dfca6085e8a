//! Registers segments and buffers for core, within the limit on locked memory, and takes the keys to peers' segments.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytesize::ByteSize;
use sha2::{Digest, Sha256};

use super::regions::{Registration, RemoteSegment};
use super::{Atomicity, Ibv};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::framing::to_bytes;
use crate::base::lane::Lane;
use crate::base::segments::is_lone;
use crate::conduits::conduit::{NicAtomics, Rdma};
use crate::conduits::ibv::memlock;
use crate::conduits::ibv::verbs::abi;

impl Rdma for Ibv {
    fn has_several_lanes(&self) -> bool {
        self.lanes.are_several()
    }

    fn try_fence(&self, lane: Lane) -> bool {
        self.keeps_puts_in_order && self.lanes.get(lane).is_none_or(|lane| lane.state.lock().atomics == 0)
    }

    fn hides_pages_from_children(&self) -> bool {
        self.shared.resources.fork_hides_pages
    }

    fn segment_limit(&self) -> Option<(u64, Error)> {
        let allowance = self.shared.resources.allowance()?;
        let (limit, free) = (allowance.limit, allowance.free());
        let (limit, used) = (ByteSize(limit), ByteSize(limit - free));
        let finding = format!("is {limit}; a rank needs {used} for buffers and queues, and its whole segment besides");
        let error = memlock::too_low(finding).into_error(memlock::SUMMARY, "the limit");
        // Each rail's registration counts by itself.
        let free = (free / self.shared.resources.rails.len() as u64) & !(rustix::param::page_size() as u64 - 1);
        Some((free, error.evidence(format!("the limit has room for a segment of {}KiB", free >> 10))))
    }

    unsafe fn register_segment(&self, segment: u32, base: *mut u8, length: usize) -> Result<Vec<u8>> {
        let (shared, resources) = (&self.shared, &self.shared.resources);
        let access = shared.atomicity.access() | resources.remote_ordering;
        let register = if is_lone(segment) { Registration::at_unused_addresses } else { Registration::new };
        // SAFETY: the caller's promise.
        let registration = unsafe { register(&resources.domains, base as usize, length, access) };
        let registration = registration.map_err(|cause| {
            let error = resources.rails[0].rail.cannot("register the segment", cause, length as u64);
            error.evidence(format!("the segment has {}", ByteSize(length as u64)))
        })?;
        if resources.fork_hides_pages && !(base as usize).is_multiple_of(rustix::param::page_size()) {
            self.diagnostics
                .warn("attached memory is not whole pages, so on this kernel a forked child lacks its neighbours too");
        }
        let mut description = to_bytes(&registration.describe());
        if is_lone(segment) {
            let rank = shared.directory.rank;
            description.extend(self.checksum(segment, rank, &description));
            // No rank adopts its own lone segment, and yet its atomics need the keys.
            shared.segments.add_lone(rank, segment, Arc::new(registration.describe()));
            shared.exposed.lock().insert(segment, registration);
        } else {
            shared.registry.insert(registration);
        }
        Ok(description)
    }

    fn adopt_segment(&self, segment: u32, descriptions: &[Vec<u8>]) -> Result<()> {
        let ranks = descriptions.iter().map(|bytes| RemoteSegment::decode(bytes)).collect::<Option<_>>();
        let ranks =
            ranks.ok_or_else(|| Error::new(ErrorCode::VersionMismatch, "a rank's segment keys make no sense"))?;
        self.shared.segments.attached[segment as usize].get_or_init(|| ranks);
        Ok(())
    }

    /// The keys have come through the program. Once they are known to be right, the owner's device refuses only what the
    /// owner itself would, so no handler runs for a long message whose payload was refused.
    fn adopt_lone_segment(&self, segment: u32, rank: usize, description: &[u8]) -> Result<()> {
        let keys = description.split_last_chunk().filter(|(keys, sum)| **sum == self.checksum(segment, rank, keys));
        let keys = keys.and_then(|(keys, _)| RemoteSegment::decode(keys));
        let keys =
            keys.ok_or_else(|| Error::new(ErrorCode::BadArgument, "the ticket is damaged, or is of another job"))?;
        self.shared.segments.add_lone(rank, segment, Arc::new(keys));
        Ok(())
    }

    fn forget_lone_segment(&self, segment: u32, rank: usize) {
        self.shared.segments.remove_lone(rank, segment);
    }

    /// Memory that the locked-memory limit has no room for still works, through bounce buffers.
    unsafe fn register_buffer(&self, base: *mut u8, length: usize) -> Result<()> {
        let resources = &self.shared.resources;
        if !memlock::fits(resources.allowance(), length * resources.rails.len()) {
            if !self.has_warned_of_bouncing.swap(true, Relaxed) {
                let (rank, size) = (self.shared.directory.rank, ByteSize(length as u64));
                self.diagnostics.warn(format_args!(
                    "rank {rank} will copy to and from a buffer of {size}, since `ulimit -l` is too low to register it"
                ));
            }
            return Ok(());
        }
        let access = abi::IBV_ACCESS_LOCAL_WRITE | resources.local_ordering;
        // SAFETY: the caller's promise.
        let registration = unsafe { Registration::new(&resources.domains, base as usize, length, access) };
        let registration =
            registration.map_err(|cause| resources.rails[0].rail.cannot("register a buffer", cause, length as u64))?;
        self.shared.registry.insert(registration);
        Ok(())
    }

    fn unregister(&self, base: *mut u8) {
        drop(self.shared.registry.remove(base as usize));
    }

    fn unregister_lone_segment(&self, segment: u32) {
        self.shared.segments.remove_lone(self.shared.directory.rank, segment);
        let registration = self.shared.exposed.lock().remove(&segment);
        drop(registration);
    }

    fn atomics(&self) -> Option<&dyn NicAtomics> {
        (self.shared.atomicity != Atomicity::None).then_some(self)
    }
}

impl Ibv {
    fn checksum(&self, segment: u32, rank: usize, keys: &[u8]) -> [u8; 4] {
        let parts = [&self.secret[..], &segment.to_le_bytes(), &rank.to_le_bytes(), keys].concat();
        *Sha256::digest(parts).first_chunk().expect("a digest is longer")
    }
}
