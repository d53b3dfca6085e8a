//! The collectives as state machines without I/O. Each is a future that sees only a [`Port`], never waits on its own,
//! and is polled again whenever something may have arrived.
//!
//! Every collective opens with an **agreement**, whose pattern depends on the team alone. So ranks that disagree about
//! the call still meet, all get one error, and can go on. Small data rides in the agreement. Bulk data follows it, when
//! every receiver is known to have a buffer.

pub(super) mod agreement;
mod all_to_all;
mod broadcast;
mod call;
mod gather;
mod reduce;
#[cfg(test)]
mod simulation;
mod stream;
mod tree;

pub(super) use self::all_to_all::exchange_varying;
pub(super) use self::call::{Call, bad_argument, no_such_member};
use crate::base::error::Result;
pub(super) use crate::core::sync::Combine;
use crate::core::sync::{Collective, Port, Sink, Source};

/// The operator of a collective that only moves data.
pub(super) struct Nothing;

impl Combine for Nothing {
    #[inline(always)]
    fn unit(&self) -> usize {
        0
    }

    #[inline(always)]
    fn code(&self) -> [u8; 2] {
        [0; 2]
    }

    fn combine(&self, _: Sink<'_>, _: Source<'_>, _: Source<'_>) {}
}

/// One member's part in a collective. It fails only if the members disagree, or one's arguments are bad.
pub(super) async fn run(port: &impl Port, call: &Call<'_>, combine: &dyn Combine) -> Result<()> {
    if call.is_small(port.roster(), port.note_room()) {
        return agreement::carry(port, call, combine).await;
    }
    // Boxed, so that a small collective that waits in a queue is small too.
    Box::pin(run_in_bulk(port, call, combine)).await
}

async fn run_in_bulk(port: &impl Port, call: &Call<'_>, combine: &dyn Combine) -> Result<()> {
    let (roster, Call { collective, input, output, root, .. }) = (port.roster(), *call);
    let nodes = if call.follows_ranks() { roster.nodes_in_order() } else { &roster.nodes };
    // Nobody keeps a table of who is where, so the root says which node it is on.
    let root_node = agreement::announce(port, call, (root == Some(roster.rank)).then_some(nodes.index)).await?;
    let root = tree::Root { rank: root.unwrap_or(0), node: root_node };
    match collective {
        Collective::Broadcast => broadcast::broadcast(port, nodes, root, input, output).await,
        Collective::Reduce => reduce::reduce(port, nodes, root, input, output, combine).await,
        Collective::AllReduce => reduce::all_reduce(port, nodes, input, output, combine).await,
        Collective::Scan => reduce::scan(port, input, output, true, combine).await,
        Collective::ExclusiveScan => reduce::scan(port, input, output, false, combine).await,
        Collective::Gather => gather::gather(port, root.rank, input, output).await,
        Collective::Scatter => gather::scatter(port, root.rank, input, output).await,
        Collective::AllGather | Collective::Split => gather::all_gather(port, nodes, input, output).await,
        Collective::AllToAll | Collective::Varying => all_to_all::all_to_all(port, input, output).await,
        _ => unreachable!("no other collective of a team has data"),
    }
    Ok(())
}
