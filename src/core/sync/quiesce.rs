//! Waiting until everything that was started has been applied.
//!
//! Messages of one class to one rank are handled in order, so the reply to an **echo** shows that the requests before it
//! have been handled, and their replies too. A neighbour's message is in its target's queue as soon as it is sent, so
//! the target itself can tell when it has handled those. Nothing is counted, and nothing waits for the network to fall
//! silent. Only the messages that handlers send need a count, which is the [cascade](crate::am::cascade)'s.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Channel, Collective, Voter};
use crate::am;
use crate::base::error::Result;
use crate::base::lane::LaneSet;
use crate::conduits::conduit::Class;
use crate::core::engine::{Checker, Serve};
use crate::core::messages::{Backlog, Messenger};
use crate::core::transfer::Rma;

/// [`Job::quiesce`](crate::Job::quiesce) or [`Job::quiesce_fully`](crate::Job::quiesce_fully), on the job's channel.
#[track_caller]
pub(in crate::core) fn quiesce(
    channel: &Arc<Channel>,
    which: Collective,
    rma: &Rma,
    messenger: &Messenger,
) -> Result<()> {
    am::require_polling(which.name())?;
    let (engine, mut voter) = (&*channel.engine, Voter::new(channel, which)?);
    if which == Collective::QuiesceFully {
        end_cascade(&mut voter, rma, messenger)?;
    }
    apply_started(&mut voter, rma, messenger)?;
    Checker::of(engine).inspect(|checking| checking.clear_unsent());
    // The service thread may have taken the news of a message that no handler wanted.
    engine.await_deliveries()?;
    engine.take_deferred().and_then(|()| rma.take_refusal(LaneSet::ALL))
}

/// Afterwards no handler will send, though the puts and replies of some may be under way.
#[track_caller]
pub(in crate::core) fn end_cascade(voter: &mut Voter<'_>, rma: &Rma, messenger: &Messenger) -> Result<()> {
    // Any handler may start a cascade, also one whose own message is not counted.
    apply_started(voter, rma, messenger)?;
    let (engine, mut flushed) = (&*rma.engine, None);
    let cascade = &engine.handlers.typed.cascade;
    let lull = || cascade.lock().lull();
    let outcome = voter.vote_when(|| {
        // While messages keep coming, batches fill and acknowledgements add up.
        let before = lull();
        if before.is_some() && before != flushed && engine.poll(Serve::Everything).map(|_| lull())? == before {
            messenger.mailer().flush_all()?;
            engine.push()?;
            flushed = before;
        }
        if let Some(flushed) = flushed.filter(|_| flushed == lull()) {
            let mut cascade = cascade.lock();
            cascade.try_disengage(flushed, messenger.mailer().backlog.sent.load(Relaxed));
            drop(cascade);
            Backlog::acknowledge(engine)?;
        }
        let cascade = cascade.lock();
        Ok((cascade.has_left_program(), cascade.started()))
    });
    cascade.lock().return_to_program();
    outcome
}

#[track_caller]
fn apply_started(voter: &mut Voter<'_>, rma: &Rma, messenger: &Messenger) -> Result<()> {
    let (engine, mailer) = (&*rma.engine, messenger.mailer());
    for _hop in 0..1 + usize::from(mailer.forwards_functions() && messenger.has_cascades()) {
        mailer.flush_all()?;
        mailer.backlog.await_queued(engine)?;
        meet(voter, rma)?;
        messenger.echo_correspondents()?;
        engine.deliver_queued(Class::Request)?;
        engine.finish_pool()?;
        meet(voter, rma)?;
    }
    engine.deliver_queued(Class::Reply)?;
    meet(voter, rma)
}

#[track_caller]
fn meet(voter: &mut Voter<'_>, rma: &Rma) -> Result<()> {
    rma.flush()?;
    voter.vote([0; 2], Serve::Everything)
}
