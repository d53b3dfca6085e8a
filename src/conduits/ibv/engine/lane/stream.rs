//! One lane's traffic to one peer. Its transfers are seen to complete in order, in whatever order the rails end them.

use std::collections::BTreeMap;

use super::send_queue::PutTarget;
use crate::base::refusal::Refusal;
use crate::conduits::refusals::Refusals;

#[derive(Default)]
pub struct Stream {
    /// The connection of everything but stripes. It changes only while none of those requests is posted.
    pub connection: Option<usize>,
    /// For small puts on that connection, with the most bytes that may take their short cut.
    pub target: PutTarget,
    pub most_alone: usize,
    /// The peer's rail at the end of that connection, and the number of its XRC queue there.
    pub far_end: (usize, u32),
    /// The requests that have not completed: all but stripes, and the stripes of puts.
    pub ordered: u32,
    pub put_stripes: u32,
    /// It has had an atomic, and so keeps to the peer's home port.
    pub needs_home: bool,
    /// Whether it is in its lane's list of those with transfers outstanding.
    pub is_listed: bool,
    pub next_message: u16,
    /// For reports: the most credits ever held, and the requests that have ever completed.
    pub most_credits: [u16; 3],
    pub progress: u32,
    pub issued: u64,
    pub completed: u64,
    /// Transfers that have ended ahead of an earlier one.
    pub early: BTreeMap<u64, Option<Refusal>>,
}

impl Stream {
    pub fn forget_connection(&mut self) {
        (self.connection, self.most_alone) = (None, 0);
    }

    #[inline]
    pub fn complete(&mut self, peer: usize, sequence: u64, refusal: Option<Refusal>, refusals: &Refusals) {
        if sequence != self.completed + 1 {
            self.early.insert(sequence, refusal);
            return;
        }
        let mut next = Some(refusal);
        while let Some(refusal) = next {
            self.completed += 1;
            refusal.inspect(|&refusal| refusals.record(peer, self.completed, refusal));
            next = if self.early.is_empty() { None } else { self.early.remove(&(self.completed + 1)) };
        }
    }
}
