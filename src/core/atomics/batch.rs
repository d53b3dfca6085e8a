//! Many atomic updates at once.

use std::collections::BTreeMap;
use std::ptr::null_mut;

use super::relayed::Update;
use super::{Atomic, AtomicOp, Atomics, Mechanism, apply_here, require_one_operand};
use crate::base::error::Result;
use crate::base::pointer::GlobalPtr;
use crate::core::group::Group;
use crate::core::watch::Kind;

impl<T: Atomic> Atomics<'_, T> {
    /// Starts `op` on each word with its operand. Those that travel in messages share them.
    #[track_caller]
    pub(in crate::core) fn start_batch(
        self,
        op: AtomicOp,
        updates: impl Iterator<Item = (GlobalPtr<T>, T)>,
    ) -> Result<Group> {
        require_one_operand(op)?;
        self.require(op)?;
        let (runtime, mut group) = (&*self.job.runtime, Group::new());
        let mut relayed = BTreeMap::<(usize, u32), Vec<Update>>::new();
        for (word, operand) in updates {
            if self.mechanism() != Mechanism::Cpu {
                group.add(self.start_update(op, word, operand)?);
                continue;
            }
            let (mapped, address) = (runtime.claim_word(Kind::Atomic, word)?, word.address());
            match mapped {
                // SAFETY: the word has been checked, and there is no result.
                Some(mapped) => _ = unsafe { apply_here(mapped, op, [operand; 2], null_mut()) },
                None => {
                    let update = Update { offset: address.offset, operand: operand.to_word() };
                    relayed.entry((address.rank, address.segment)).or_default().push(update);
                }
            }
        }
        for ((rank, segment), updates) in relayed {
            group.add(runtime.relay_updates::<T>(rank, segment, op, &updates)?);
        }
        Ok(group)
    }
}
