//! Registers segments and buffers for core, within the limit on locked memory, and takes the keys to peers' segments.

use bytesize::ByteSize;
use parking_lot::MutexGuard;

use super::regions::{Registration, RemoteSegment};
use super::{Atomicity, Ibv, State};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::Lane;
use crate::base::segments::is_lone;
use crate::conduits::conduit::{CardAtomics, Rdma};
use crate::conduits::ibv::memlock::{self, Allowance};
use crate::conduits::ibv::verbs::abi;

impl Rdma for Ibv {
    fn has_several_lanes(&self) -> bool {
        false
    }

    fn try_fence(&self, _: Lane) -> bool {
        false
    }

    fn segment_limit(&self) -> Option<(u64, Error)> {
        let allowance = self.state.lock().allowance()?;
        let (limit, free) = (allowance.limit, allowance.free());
        let (limit, used) = (ByteSize(limit), ByteSize(limit - free));
        let finding = format!("is {limit}; a rank needs {used} for buffers and queues, and its whole segment besides");
        let error = memlock::too_low(finding).into_error(memlock::SUMMARY, "the limit");
        Some((free, error.evidence(format!("the limit has room for a segment of {}KiB", free >> 10))))
    }

    unsafe fn register_segment(&self, segment: u32, base: *mut u8, length: usize) -> Result<Vec<u8>> {
        // SAFETY: the caller's promise.
        let registration = unsafe { Registration::new(&self.domain, base as usize, length, self.atomicity.access()) };
        let mut state = self.state.lock();
        let registration = registration.map_err(|failure| {
            let error = state.resources.link.cannot("register the segment", failure, length as u64);
            error.evidence(format!("the segment has {}", ByteSize(length as u64)))
        })?;
        if state.resources.fork_hides_pages && !(base as usize).is_multiple_of(rustix::param::page_size()) {
            let warning =
                "attached memory is not whole pages, so on this kernel a forked child lacks its neighbours too";
            MutexGuard::unlocked(&mut state, || self.diagnostics.warn(warning));
        }
        let description = postcard::to_stdvec(&registration.describe()).expect("plain data");
        if is_lone(segment) {
            // No rank adopts its own lone segment, and yet its atomics need the keys.
            let rank = state.rank;
            state.lone_segments.insert((rank, segment), registration.describe());
            state.exposed.insert(segment, registration);
        } else {
            state.registry.insert(registration);
        }
        Ok(description)
    }

    fn adopt_segment(&self, segment: u32, descriptions: &[Vec<u8>]) -> Result<()> {
        let ranks = descriptions.iter().map(|bytes| RemoteSegment::decode(bytes)).collect::<Option<_>>();
        let ranks =
            ranks.ok_or_else(|| Error::new(ErrorCode::VersionMismatch, "a rank's segment keys make no sense"))?;
        let state = &mut *self.state.lock();
        state.segments.resize_with(state.segments.len().max(segment as usize + 1), Vec::new);
        state.segments[segment as usize] = ranks;
        (0..state.numbers.len()).for_each(|index| state.aim(state.numbers[index].1));
        Ok(())
    }

    fn adopt_lone_segment(&self, segment: u32, rank: usize, description: &[u8]) -> Result<()> {
        let keys = RemoteSegment::decode(description);
        let keys = keys.ok_or_else(|| Error::new(ErrorCode::BadArgument, "the ticket's keys make no sense"))?;
        self.state.lock().lone_segments.insert((rank, segment), keys);
        Ok(())
    }

    fn forget_lone_segment(&self, segment: u32, rank: usize) {
        self.state.lock().lone_segments.remove(&(rank, segment));
    }

    /// Memory that the locked-memory limit has no room for still works, through bounce buffers.
    unsafe fn register_buffer(&self, base: *mut u8, length: usize) -> Result<()> {
        let mut state = self.state.lock();
        let allowance = state.allowance();
        if !MutexGuard::unlocked(&mut state, || memlock::fits(allowance, length)) {
            if !std::mem::replace(&mut state.warned_of_bouncing, true) {
                let (rank, size) = (state.rank, ByteSize(length as u64));
                drop(state);
                self.diagnostics.warn(format_args!(
                    "rank {rank} will copy to and from a buffer of {size}, since `ulimit -l` is too low to register it"
                ));
            }
            return Ok(());
        }
        let (base, access) = (base as usize, abi::IBV_ACCESS_LOCAL_WRITE);
        // SAFETY: the caller's promise.
        let outcome =
            MutexGuard::unlocked(&mut state, || unsafe { Registration::new(&self.domain, base, length, access) });
        let registration =
            outcome.map_err(|cause| state.resources.link.cannot("register a buffer", cause, length as u64))?;
        state.registry.insert(registration);
        Ok(())
    }

    fn unregister(&self, base: *mut u8) {
        let registration = self.state.lock().registry.remove(base as usize);
        drop(registration);
    }

    fn unregister_lone_segment(&self, segment: u32) {
        let mut state = self.state.lock();
        let rank = state.rank;
        state.lone_segments.remove(&(rank, segment));
        let registration = state.exposed.remove(&segment);
        drop(state);
        drop(registration);
    }

    fn atomics(&self) -> Option<&dyn CardAtomics> {
        (self.atomicity != Atomicity::None).then_some(self)
    }
}

impl State {
    pub(super) fn allowance(&self) -> Option<Allowance> {
        let limit = self.resources.memlock_limit?;
        // In a large job most peers are never connected, so half the limit is the most that is set aside.
        let reserved = self.resources.growth.saturating_sub(self.receives.bytes() as u64).min(limit / 2);
        Some(Allowance { limit, reserved })
    }
}
