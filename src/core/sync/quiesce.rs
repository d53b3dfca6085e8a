//! Waiting until everything that was started has been applied.
//!
//! Messages of one class to one rank are handled in order, so the reply to an **echo** shows that the requests before it
//! have been handled, and their replies too. Nothing is counted, and nothing waits for the network to fall silent.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::barrier::{Ballot, Call, Turn};
use super::job::Job;
use super::progress::Serve;
use crate::am;
use crate::am::typed::{self, ECHO, NO_REPLY, TYPED};
use crate::base::error::Result;
use crate::conduits::conduit::{Class, Outgoing};

impl Job {
    /// Collective: returns once everything that any thread of any rank started before that rank's call has been applied:
    /// puts, gets, atomics, aggregated items, messages and their replies. It then orders memory as a barrier does.
    ///
    /// Other threads may go on starting operations, which it does not wait for. It also returns an error of an earlier
    /// message that no call has reported yet.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let hits = job.alloc::<u32>(1)?.on(0).at(0);
    /// job.atomics().start_update(farside::AtomicOp::Add, hits, 1)?;
    /// job.quiesce()?;
    /// assert_eq!(job.load(hits)? as usize, job.size());
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn quiesce(&self) -> Result<()> {
        am::require_polling("quiesce")?;
        let (runtime, rank) = (&*self.runtime, self.rank());
        let mut turn = runtime.take_turn(Call::Quiesce)?;
        self.flush_aggregators()?;
        self.meet(&mut turn)?;
        // Neighbours share a rank's queues, so its echo to itself comes behind all their requests.
        self.echo(runtime.correspondents.take().chain([rank]))?;
        self.meet(&mut turn)?;
        // And now behind all their replies.
        self.echo([rank])?;
        self.meet(&mut turn)?;
        // The service thread may have taken the news of a message that no handler wanted.
        runtime.await_deliveries()?;
        runtime.take_deferred().and_then(|()| runtime.take_refusal())
    }

    #[track_caller]
    fn meet(&self, turn: &mut Turn<'_>) -> Result<()> {
        self.runtime.flush()?;
        turn.vote(Ballot::new(Call::Quiesce, [0; 2]), Serve::Everything).map(drop)
    }

    #[track_caller]
    fn echo(&self, ranks: impl IntoIterator<Item = usize>) -> Result<()> {
        let replies =
            ranks.into_iter().map(|rank| self.start_typed::<()>(rank, ECHO, &[])).collect::<Result<Vec<_>>>()?;
        for reply in replies {
            reply.wait()?;
        }
        Ok(())
    }
}

/// The ranks that have been sent a request over the network since their last echo, at one bit each.
///
/// A sender looks at the bit after its send, and `quiesce` clears it before its own. So the conduit's order puts a
/// request ahead of this echo, or else the bit is set for the next.
pub(super) struct Correspondents(Box<[AtomicU64]>);

impl Correspondents {
    pub fn new(size: usize) -> Correspondents {
        Correspondents((0..size.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    /// `message` has just gone to `peer` over the network.
    #[inline]
    pub fn note(&self, peer: usize, message: Outgoing<'_>) {
        let (word, bit) = (&self.0[peer / 64], 1 << (peer % 64));
        if message.class == Class::Request && word.load(Relaxed) & bit == 0 && !is_echo(message) {
            word.fetch_or(bit, Relaxed);
        }
    }

    fn take(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(index, word)| {
            let bits = word.swap(0, Relaxed);
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| 64 * index + bit)
        })
    }
}

#[cold]
fn is_echo(message: Outgoing<'_>) -> bool {
    // A tag starts with the handler, and the ticket is the last argument.
    message.tag as u8 == TYPED.index()
        && message.trailer.starts_with(bytemuck::cast_slice(&typed::args(ECHO, NO_REPLY)[..2]))
}
