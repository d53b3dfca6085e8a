//! Bulk reductions and scans. One rank computes each element of a reduction, so all ranks get the same bits.

use std::ops::Range;

use super::Combine;
use super::broadcast::share;
use super::stream::{
    CHUNK, chunks, join, receive, receive_elements, receive_whole, receive_whole_elements, send, send_elements,
    send_whole, whole,
};
use super::tree::{Root, Tree};
use crate::core::sync::{Doubling, LEAST_PUT, Nodes, Port, Route, Scratch, Sink, Source};

/// The least that is worth giving to another member of a node to combine.
const LEAST_SLICE: usize = 2048;
/// The most that a member other than the root holds of a reduction at a time.
const BATCH: usize = 1 << 20;
/// The most that a leader holds of another's data at a time.
const LANDING: usize = 4 << 20;

pub(super) async fn all_reduce(
    port: &impl Port,
    nodes: &Nodes,
    input: Source<'_>,
    output: Sink<'_>,
    combine: &dyn Combine,
) {
    let collector = (nodes.count() > 1).then_some(0);
    let reduced = reduce_on_node(port, nodes, collector, input, output, combine).await;
    output.write(0, reduced);
    if nodes.count() > 1 {
        if nodes.seat == 0 {
            all_reduce_among_leaders(port, nodes, output, combine).await;
        }
        share(port, nodes, output).await;
    }
}

/// Each node reduces a batch, and its speaker passes it in chunks up a binary tree of nodes.
pub(super) async fn reduce(
    port: &impl Port,
    nodes: &Nodes,
    root: Root,
    input: Source<'_>,
    output: Sink<'_>,
    combine: &dyn Combine,
) {
    let (rank, unit, speaker) = (port.roster().rank, combine.unit(), root.speaker(nodes, nodes.index));
    let (tree, route) =
        (Tree::new(nodes.count(), root.node, nodes.index), |node| Route::Direct(root.speaker(nodes, node)));
    let scratch = (rank != root.rank).then(|| Scratch::new(whole(BATCH, unit).min(input.len())));
    for batch in chunks(0..input.len(), whole(BATCH, unit)) {
        let work = scratch.as_ref().map_or_else(|| output.slice(batch.clone()), |own| own.sink().slice(0..batch.len()));
        let reduced = reduce_on_node(port, nodes, nodes.seat_of(speaker), input.slice(batch), work, combine).await;
        if rank != speaker {
            continue;
        }
        // Enough batches fill the tree's pipeline by themselves, and a whole one travels by put.
        let step = if input.len() >= LEAST_PUT * nodes.count().ilog2().max(1).pow(2) as usize { BATCH } else { CHUNK };
        for chunk in chunks(0..work.len(), whole(step, unit)) {
            let (mut own, work) = (reduced.slice(chunk.clone()), work.slice(chunk));
            for child in tree.children().into_iter().flatten() {
                absorb_whole(port, route(child), child < nodes.index, own, work, combine).await;
                own = *work;
            }
            match tree.parent {
                Some(parent) => send_to_absorb(port, route(parent), own, unit).await,
                None => work.write(0, own),
            }
        }
    }
}

/// In round k, each rank passes what it has to the rank 2^k above it. Low ranks run ahead to later chunks.
pub(super) async fn scan(
    port: &impl Port,
    input: Source<'_>,
    output: Sink<'_>,
    inclusive: bool,
    combine: &dyn Combine,
) {
    let (rank, size, unit) = (port.roster().rank, port.roster().size, combine.unit());
    let scratch = (!inclusive).then(|| Scratch::new(whole(CHUNK, unit).min(input.len())));
    for chunk in chunks(0..input.len(), whole(CHUNK, unit)) {
        let output = output.slice(chunk.clone());
        let running = scratch.as_ref().map_or(output, |scratch| scratch.sink().slice(0..chunk.len()));
        running.write(0, input.slice(chunk));
        for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            if rank + distance < size {
                send_elements(port, Route::Direct(rank + distance), *running, unit).await;
            }
            let Some(lower) = rank.checked_sub(distance) else { continue };
            receive_elements(port, Route::Direct(lower), output.len(), unit, |range, theirs| {
                let (running, output) = (running.slice(range.clone()), output.slice(range));
                combine.combine(running, theirs, *running);
                match distance {
                    _ if inclusive => {}
                    1 => output.write(0, theirs),
                    _ => combine.combine(output, theirs, *output),
                }
            })
            .await;
        }
    }
}

/// Each member combines one slice of every round, and gives it to the collector's seat, or to all. The result is in
/// `work`, or is the input itself.
async fn reduce_on_node<'a>(
    port: &impl Port,
    nodes: &Nodes,
    collector: Option<usize>,
    input: Source<'a>,
    work: Sink<'a>,
    combine: &dyn Combine,
) -> Source<'a> {
    let (Nodes { local_ranks, seat, .. }, unit) = (nodes, combine.unit());
    if local_ranks.len() == 1 {
        return input;
    }
    let width = input.len().div_ceil(local_ranks.len()).max(LEAST_SLICE).next_multiple_of(unit).min(whole(CHUNK, unit));
    // The lower seats' total cannot gather in `work`, which may be this member's input.
    let aside = (*seat > 1).then(|| Scratch::new(width));
    for round in chunks(0..input.len(), width * local_ranks.len()) {
        let others = || chunks(round.clone(), width).enumerate().filter(|(owner, _)| owner != seat);
        let own = chunks(round.clone(), width).nth(*seat).unwrap_or(0..0);
        let result = work.slice(own.clone());
        let scatter = async {
            for (owner, slice) in others() {
                send_elements(port, Route::Direct(local_ranks[owner]), input.slice(slice), unit).await;
            }
        };
        let aside = aside.as_ref().map_or(result, |aside| aside.sink().slice(0..own.len()));
        join(scatter, fold_slice(port, nodes, input.slice(own), aside, result, combine)).await;

        let give = async {
            match collector {
                None => send(port, Route::Shared(local_ranks[*seat]), *result).await,
                Some(collector) if collector == *seat => {}
                Some(collector) => send(port, Route::Direct(local_ranks[collector]), *result).await,
            }
        };
        let collect = async {
            let route = if collector.is_none() { Route::Shared } else { Route::Direct };
            for (owner, slice) in others().filter(|_| collector.is_none_or(|collector| collector == *seat)) {
                receive(port, route(local_ranks[owner]), work.slice(slice)).await;
            }
        };
        join(give, collect).await;
    }
    *work
}

/// Combines all local_ranks' copies of this member's slice, in the order of their seats.
async fn fold_slice(
    port: &impl Port,
    nodes: &Nodes,
    own: Source<'_>,
    aside: Sink<'_>,
    result: Sink<'_>,
    combine: &dyn Combine,
) {
    let (lower, higher) = (&nodes.local_ranks[..nodes.seat], &nodes.local_ranks[nodes.seat + 1..]);
    match *lower {
        [] => {}
        [only] => absorb(port, Route::Direct(only), true, own, result, combine).await,
        [first, ref rest @ ..] => {
            receive(port, Route::Direct(first), aside).await;
            for &neighbour in rest {
                absorb(port, Route::Direct(neighbour), false, *aside, aside, combine).await;
            }
            combine.combine(result, *aside, own);
        }
    }
    let mut total = if lower.is_empty() { own } else { *result };
    for &neighbour in higher {
        absorb(port, Route::Direct(neighbour), false, total, result, combine).await;
        total = *result;
    }
}

/// Recursive halving leaves each leader with one reduced part, and recursive doubling spreads the parts. Each sends
/// less than twice the data, however many there are.
async fn all_reduce_among_leaders(port: &impl Port, nodes: &Nodes, data: Sink<'_>, combine: &dyn Combine) {
    let (plan, unit) = (Doubling::new(nodes.count(), nodes.index), combine.unit());
    let route = |node| Route::Direct(nodes.leaders.at(node));
    if let Some(proxy) = plan.proxy() {
        send_to_absorb(port, route(proxy), *data, unit).await;
        return receive_whole(port, route(proxy), data).await;
    }
    if let Some(client) = plan.client() {
        absorb_whole(port, route(client), false, *data, data, combine).await;
    }
    let (mut part, mut rounds): (Range<usize>, Vec<_>) = (0..data.len(), Vec::new());
    for partner in plan.partners() {
        let (middle, is_lower) = (part.start + part.len() / unit / 2 * unit, partner < nodes.index);
        let (low, high) = (part.start..middle, middle..part.end);
        let given = data.slice(if is_lower { low.clone() } else { high.clone() });
        part = if is_lower { high } else { low };
        let (route, kept) = (route(partner), data.slice(part.clone()));
        join(send_to_absorb(port, route, *given, unit), absorb_whole(port, route, is_lower, *kept, kept, combine))
            .await;
        rounds.push((route, kept, given));
    }
    for (route, kept, given) in rounds.into_iter().rev() {
        join(send_whole(port, route, *kept, 1), receive_whole(port, route, given)).await;
    }
    if let Some(client) = plan.client() {
        send_whole(port, route(client), *data, 1).await;
    }
}

/// Combines `own` with as many bytes from lower or from higher ranks, as they arrive.
fn absorb(
    port: &impl Port,
    route: Route,
    is_lower: bool,
    own: Source<'_>,
    out: Sink<'_>,
    combine: &dyn Combine,
) -> impl Future<Output = ()> {
    receive_elements(port, route, own.len(), combine.unit(), combining(is_lower, own, out, combine))
}

/// [`absorb`] for what `send_to_absorb` sends.
async fn absorb_whole(
    port: &impl Port,
    route: Route,
    is_lower: bool,
    own: Source<'_>,
    out: Sink<'_>,
    combine: &dyn Combine,
) {
    for part in chunks(0..own.len(), whole(LANDING, combine.unit())) {
        let take = combining(is_lower, own.slice(part.clone()), out.slice(part.clone()), combine);
        receive_whole_elements(port, route, part.len(), combine.unit(), take).await;
    }
}

async fn send_to_absorb(port: &impl Port, route: Route, bytes: Source<'_>, unit: usize) {
    for part in chunks(0..bytes.len(), whole(LANDING, unit)) {
        send_whole(port, route, bytes.slice(part), unit).await;
    }
}

fn combining(
    is_lower: bool,
    own: Source<'_>,
    out: Sink<'_>,
    combine: &dyn Combine,
) -> impl FnMut(Range<usize>, Source<'_>) {
    move |range, theirs| {
        let (out, own) = (out.slice(range.clone()), own.slice(range));
        if is_lower { combine.combine(out, theirs, own) } else { combine.combine(out, own, theirs) }
    }
}
