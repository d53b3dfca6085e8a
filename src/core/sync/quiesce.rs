//! Waiting until everything that was started has been applied.
//!
//! Messages of one class to one rank are handled in order, so the reply to an **echo** shows that the requests before it
//! have been handled, and their replies too. A neighbour's message is in its target's queue as soon as it is sent, so
//! the target itself can tell when it has handled those. Nothing is counted, and nothing waits for the network to fall
//! silent.

use std::sync::Arc;

use super::{Channel, Collective, Voter};
use crate::am;
use crate::base::error::Result;
use crate::base::lane::LaneSet;
use crate::conduits::conduit::Class;
use crate::core::engine::{Engine, Serve};
use crate::core::messages::Messenger;
use crate::core::transfer::Rma;
use crate::inspect::Reason;

/// [`Job::quiesce`](crate::Job::quiesce), on the job's channel.
#[track_caller]
pub(in crate::core) fn quiesce(channel: &Arc<Channel>, rma: &Rma, messenger: &Messenger) -> Result<()> {
    am::require_polling("quiesce")?;
    let (engine, mut voter) = (&*channel.engine, Voter::new(channel, Collective::Quiesce)?);
    messenger.flush_buffers()?;
    meet(&mut voter, rma)?;
    messenger.echo_correspondents()?;
    deliver_queued(engine, Class::Request)?;
    engine.finish_pool()?;
    meet(&mut voter, rma)?;
    deliver_queued(engine, Class::Reply)?;
    meet(&mut voter, rma)?;
    // The service thread may have taken the news of a message that no handler wanted.
    engine.await_deliveries()?;
    engine.take_deferred().and_then(|()| rma.take_refusal(LaneSet::ALL))
}

#[track_caller]
fn meet(voter: &mut Voter<'_>, rma: &Rma) -> Result<()> {
    rma.flush()?;
    voter.vote([0; 2], Serve::Everything)
}

/// Runs the handlers of what is in this rank's queues now, however much comes after it.
#[track_caller]
fn deliver_queued(engine: &Engine, class: Class) -> Result<()> {
    engine.routes.conduits().for_each(|conduit| conduit.mark_queued(class));
    let are_delivered = || engine.routes.conduits().all(|conduit| conduit.has_delivered_marked(class));
    engine.wait(Reason::Messages, Serve::Everything, || Ok(are_delivered().then_some(())))
}
