//! Waiting until nothing is under way anywhere.
//!
//! A request's handler may reply and a reply's may not, so two waves of messages are all that there can be.

use super::barrier::{Ballot, Call};
use super::job::Job;
use super::progress::{Reason, Serve};
use crate::am;
use crate::am::typed::ECHO;
use crate::base::error::Result;
use crate::conduits::conduit::Polled;

impl Job {
    /// Collective: returns once everything that any thread of any rank started before that rank's call has been applied:
    /// puts, gets, atomics, aggregated items, messages and their replies. It then orders memory as a barrier does.
    ///
    /// It waits for the network to fall quiet, so other threads must stop starting operations for it to return. It also
    /// returns an error of an earlier message that no call has reported yet.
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
        let runtime = &*self.runtime;
        let mut turn = runtime.take_turn(Call::Quiesce)?;
        self.flush_aggregators()?;
        // After the first vote all requests are in their targets' queues, and after the second all replies.
        for round in 0..3 {
            runtime.flush()?;
            runtime.drain()?;
            turn.vote(Ballot::new(Call::Quiesce, [0; 2]), Serve::Everything)?;
            if round < 2 {
                self.handle_what_is_queued()?;
            }
        }
        runtime.take_deferred()
    }

    /// Returns once every message now queued has been handled, by this thread or another.
    #[track_caller]
    fn handle_what_is_queued(&self) -> Result<()> {
        // Neighbours share one queue of each class, which may look empty behind a message that is still being written.
        self.start_typed::<()>(self.rank(), ECHO, &[])?.wait()?;
        let runtime = &*self.runtime;
        runtime.wait(Reason::Quiesce, Serve::Everything, || {
            Ok((runtime.routes.network.is_none() || runtime.poll(Serve::Everything)? == Polled::Idle).then_some(()))
        })
    }
}
