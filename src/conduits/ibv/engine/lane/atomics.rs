//! Fetch-and-add and compare-and-swap, which the HCA of a word's owner performs.
//!
//! They are atomic only within that HCA. So all go to the owner's home port, and a rank reaches its neighbours' words and
//! its own through connections too.

use super::request::{Held, Operation};
use super::{LaneState, SendLane};
use crate::base::address::Address;
use crate::base::error::Result;
use crate::conduits::conduit::NicOp;
use crate::conduits::ibv::engine::Atomicity;

impl SendLane {
    /// # Safety
    /// As for `NicAtomics::try_atomic`.
    pub unsafe fn try_atomic(&self, at: Address, op: NicOp, result: *mut u8, awaited: bool) -> Result<Option<u64>> {
        let state = &mut *self.state.lock();
        let Some(index) = state.room_for_atomic(at.rank) else { return Ok(None) };
        let (mut request, _) = state.request_at(Operation::Atomic(op), at)?;
        if request.is_withdrawn() {
            return Ok(state.refuse(request));
        }
        // The device always fetches, and only into aligned, registered memory.
        (request.local, request.local_keys) = state.shared.resources.scratch();
        if !result.is_null() {
            let Some(buffer) = state.bounce.take() else { return Ok(None) };
            (request.local, request.local_keys) = (buffer.address, *state.bounce.keys(buffer));
            request.held = Held::Landing(buffer.index, result as usize);
        }
        state.counts.atomics += 1;
        Ok(state.start(index, request, 8, awaited)?.map(|started| started.sequence))
    }
}

impl LaneState {
    /// Like a message, an atomic follows the stream's earlier puts.
    fn room_for_atomic(&mut self, peer: usize) -> Option<usize> {
        let index = self.room_for(peer).filter(|_| self.stream(peer).put_stripes == 0)?;
        if self.shared.atomicity == Atomicity::Global
            || self.shared.directory.leads_home(peer, self.connections[index].path)
        {
            self.stream(peer).needs_home = self.shared.atomicity != Atomicity::Global;
            return Some(index);
        }
        let stream = Some(self.stream(peer)).filter(|stream| stream.ordered == 0)?;
        stream.needs_home = true;
        stream.forget_connection();
        self.room_for(peer)
    }
}
