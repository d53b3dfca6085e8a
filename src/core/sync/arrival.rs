//! A non-blocking barrier of a team on one node. A member that has arrived has nothing more to do for the others, so the
//! barrier needs no task. It stays in its channel, until whoever waits for it or needs the channel finds the gate open.

use std::sync::Arc;

use super::channel::{Channel, state};
use super::gate::Stage;
use super::turn::Progress;
use super::{Claim, Collective, Merging, Port, Purpose, Source, agreement, until};
use crate::base::error::Result;

impl Channel {
    /// Arrives at a barrier and gives its number, if the team meets at one gate and the channel is free.
    #[inline]
    #[track_caller]
    pub fn try_arrive(&self) -> Result<Option<u64>> {
        if self.roster.is_flat || self.roster.nodes.count() > 1 {
            return Ok(None);
        }
        let Some(mut turn) = self.try_take_turn(Purpose::new(Collective::Barrier))? else { return Ok(None) };
        turn.begin();
        agreement::arrive(self, Claim::anonymous(self.roster.rank), Source::EMPTY, Merging::default());
        turn.progress = Progress::Arrived;
        Ok(Some(self.sequence()))
    }

    /// Whether the barrier with this number, from `try_arrive`, has been passed.
    #[inline]
    pub fn has_passed(&self, sequence: u64) -> bool {
        if self.sequence() == sequence {
            self.try_pass_arrival();
        }
        self.sequence() > sequence
    }

    /// The outcome of a barrier that has been passed. It is given once.
    #[inline]
    pub fn take_verdict(&self, sequence: u64) -> Result<()> {
        self.disputed_barriers.lock().remove(&sequence).map_or(Ok(()), Err)
    }

    /// Frees a channel in the state `ARRIVED`, if its gate has opened.
    #[inline]
    pub(super) fn try_pass_arrival(&self) {
        if self.is_at(Stage::Open).is_none() {
            return;
        }
        // Whoever holds the lock sees no state in between. The holder may be this thread, in an operator, so it does not
        // wait for the lock, but keeps its caller from sleeping.
        let Some(_tasks) = self.common.tasks.try_lock() else { return self.engine.routes.doorbells.wake_threads() };
        if self.try_change(state::ARRIVED, state::QUEUED).is_ok() {
            // The look above may have been at an earlier barrier's gate.
            let has_note = self.is_at(Stage::Open).inspect(|&has_note| self.keep_verdict(has_note));
            has_note.inspect(|_| self.end_call());
            self.release(if has_note.is_some() { state::FREE } else { state::ARRIVED });
            self.engine.routes.doorbells.wake_threads();
        }
    }

    /// The rest of the barrier, as a task for others to queue behind.
    pub(super) async fn pass_arrival(self: Arc<Channel>) {
        self.keep_verdict(until(|| self.is_at(Stage::Open)).await);
    }

    #[inline]
    fn keep_verdict(&self, has_note: bool) {
        if let Err(mismatch) = agreement::outcome(self, has_note) {
            self.disputed_barriers.lock().insert(self.sequence(), mismatch);
        }
    }
}
