//! Fetch-and-add and compare-and-swap, which the HCA of a word's owner performs.
//!
//! They are atomic only within that HCA, so a rank reaches its neighbours' words and its own through queue pairs too.

use serde::{Deserialize, Serialize};

use super::Ibv;
use super::send_queue::{Hold, Work};
use crate::base::address::Address;
use crate::base::error::Result;
use crate::conduits::conduit::{CardAtomics, CardOp, Mode};
use crate::conduits::ibv::link::REMOTE_ACCESS;
use crate::conduits::ibv::verbs::abi;

/// What an HCA's atomics are atomic with. A job has the least of its ranks'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Atomicity {
    None,
    /// Others of the same HCA.
    Device,
    /// Those of CPUs too.
    Global,
}

impl Atomicity {
    /// What peers may do to segments and through queue pairs. A device without atomics may refuse the flag.
    pub(super) fn access(self) -> u32 {
        REMOTE_ACCESS | if self == Atomicity::None { 0 } else { abi::IBV_ACCESS_REMOTE_ATOMIC }
    }
}

impl CardAtomics for Ibv {
    fn agree_with_cpus(&self) -> bool {
        self.atomicity == Atomicity::Global
    }

    unsafe fn try_atomic(&self, at: Address, op: CardOp, result: *mut u8, mode: Mode) -> Result<Option<u64>> {
        let awaited = mode.awaited;
        let (state, peer) = (&mut *self.state.lock(), at.rank);
        let (remote, remote_key, _) = state.segment(at)?.locate(at.offset);
        let Some(connection) = state.connections[peer].as_mut().filter(|connection| connection.queue.has_room()) else {
            return state.start_connecting(peer).map(|()| None);
        };
        // The device always fetches, and only into aligned, registered memory.
        let mut landing = state.sink;
        if !result.is_null() {
            let Some(buffer) = state.resources.bounce.take() else { return Ok(None) };
            connection.queue.hold(Hold::Landing { buffer, target: result as usize, length: 8 });
            landing = buffer;
        }
        let (opcode, operands) = match op {
            CardOp::Add(operand) => (abi::IBV_WR_ATOMIC_FETCH_AND_ADD, [operand, 0]),
            CardOp::CompareSwap { expected, value } => (abi::IBV_WR_ATOMIC_CMP_AND_SWP, [expected, value]),
        };
        let (local, key) = (landing.address, Some(landing.key));
        let work = Work { opcode, local, length: 8, key, remote, remote_key, operands, immediate: 0 };
        state.counts.atomics += 1;
        // SAFETY: the buffer is held, or is the sink, which outlasts every queue.
        unsafe { state.join_stream(peer, work, awaited) }
    }
}
