//! Bulk gather, scatter and all-gather.
//!
//! On one node, or with blocks that are large enough to put, members deal with the root directly. Otherwise blocks
//! stream through a binary tree of ranks, in the order of those ranks, and no rank holds more than two chunks of others'
//! data.

use std::ops::Range;

use super::broadcast::share;
use super::stream::{CHUNK, chunks, join, receive, receive_whole, send, send_whole};
use super::tree::Tree;
use crate::core::sync::{LEAST_PUT, Nodes, Port, Roster, Route, Scratch, Sink, Source, receive_one};

pub(super) async fn gather(port: &impl Port, root: usize, input: Source<'_>, output: Sink<'_>) {
    let (roster, block) = (port.roster(), input.len());
    if is_direct(roster, block) {
        if roster.rank != root {
            return send_whole(port, Route::Direct(root), input, 1).await;
        }
        output.write(root * block, input);
        for rank in (0..roster.size).filter(|&rank| rank != root) {
            receive_whole(port, Route::Direct(rank), output.slice(rank * block..(rank + 1) * block)).await;
        }
        return;
    }
    let tree = Tree::new(roster.size, root, roster.rank);
    let Some(parent) = tree.parent.map(Route::Direct) else {
        output.write(root * block, input);
        for (child, ranks) in branches(&tree) {
            receive(port, Route::Direct(child), output.slice(ranks.start * block..ranks.end * block)).await;
        }
        return;
    };
    if tree.children() == [None; 2] {
        return send(port, parent, input).await;
    }
    // Small blocks are packed, so that a subtree's travel as one message.
    let staging = Scratch::new((2 * CHUNK).min((tree.higher.end - tree.lower.start) * block));
    let (staging, mut filled) = (staging.sink(), 0);
    for (child, length) in thirds(&tree, block) {
        let mut done = 0;
        while done < length {
            let mut append = |piece: Source<'_>| {
                staging.write(filled, piece);
                filled += piece.len();
                piece.len()
            };
            match child {
                Some(child) => receive_one(port, Route::Direct(child), |piece| done += append(piece)).await,
                None => done += append(input.slice(done..length.min(done + CHUNK))),
            }
            if filled >= CHUNK {
                send(port, parent, *staging.slice(0..std::mem::take(&mut filled))).await;
            }
        }
    }
    send(port, parent, *staging.slice(0..filled)).await;
}

pub(super) async fn scatter(port: &impl Port, root: usize, input: Source<'_>, output: Sink<'_>) {
    let (roster, block) = (port.roster(), output.len());
    if is_direct(roster, block) {
        if roster.rank != root {
            return receive_whole(port, Route::Direct(root), output).await;
        }
        for rank in (0..roster.size).filter(|&rank| rank != root) {
            send_whole(port, Route::Direct(rank), input.slice(rank * block..(rank + 1) * block), 1).await;
        }
        return output.write(0, input.slice(root * block..(root + 1) * block));
    }
    let tree = Tree::new(roster.size, root, roster.rank);
    let Some(parent) = tree.parent.map(Route::Direct) else {
        for (child, ranks) in branches(&tree) {
            send(port, Route::Direct(child), input.slice(ranks.start * block..ranks.end * block)).await;
        }
        return output.write(0, input.slice(root * block..(root + 1) * block));
    };
    if tree.children() == [None; 2] {
        return receive(port, parent, output).await;
    }
    let staging = Scratch::new(port.piece(parent).min((tree.higher.end - tree.lower.start) * block));
    let (staging, mut unsent) = (staging.sink(), 0..0);
    for (child, length) in thirds(&tree, block) {
        let mut done = 0;
        while done < length {
            if unsent.is_empty() {
                receive_one(port, parent, |piece| {
                    staging.write(0, piece);
                    unsent = 0..piece.len();
                })
                .await;
            }
            let piece = staging.slice(unsent.start..unsent.end.min(unsent.start + length - done));
            match child {
                Some(child) => send(port, Route::Direct(child), *piece).await,
                None => output.write(done, *piece),
            }
            (done, unsent.start) = (done + piece.len(), unsent.start + piece.len());
        }
    }
}

/// Each of `nodes` has consecutive ranks.
pub(super) async fn all_gather(port: &impl Port, nodes: &Nodes, input: Source<'_>, output: Sink<'_>) {
    let (rank, block) = (port.roster().rank, input.len());
    let (block_of, others) = (
        |rank: usize| output.slice(rank * block..(rank + 1) * block),
        || nodes.local_ranks[nodes.seat + 1..].iter().chain(&nodes.local_ranks[..nodes.seat]).copied(),
    );
    block_of(rank).write(0, input);
    if nodes.count() == 1 {
        // One message at a time: a second could wait for a reader that waits for somebody else's second.
        for piece in chunks(0..block, port.piece(Route::Shared(rank))).filter(|_| nodes.local_ranks.len() > 1) {
            send(port, Route::Shared(rank), input.slice(piece.clone())).await;
            for neighbour in others() {
                receive(port, Route::Shared(neighbour), block_of(neighbour).slice(piece.clone())).await;
            }
        }
        return;
    }
    if nodes.seat == 0 {
        for neighbour in others() {
            receive(port, Route::Direct(neighbour), block_of(neighbour)).await;
        }
        all_gather_among_leaders(port, nodes, block, output).await;
    } else {
        send(port, Route::Direct(nodes.local_ranks[0]), input).await;
    }
    share(port, nodes, output).await;
}

/// In round k, each leader has the blocks of 2^k nodes from its own upwards, and gets as many again.
async fn all_gather_among_leaders(port: &impl Port, nodes: &Nodes, block: usize, output: Sink<'_>) {
    let (count, own) = (nodes.count(), nodes.index);
    let edge = |node: usize| if node < count { nodes.leaders.at(node) * block } else { output.len() };
    let around = |first: usize, length: usize| {
        [output.slice(edge(first)..edge(first + length)), output.slice(0..edge((first + length).saturating_sub(count)))]
    };
    for distance in (0..count.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let (below, above) = ((own + count - distance) % count, (own + distance) % count);
        let length = distance.min(count - distance);
        let give = async {
            for part in around(own, length) {
                send_whole(port, Route::Direct(nodes.leaders.at(below)), *part, 1).await;
            }
        };
        let take = async {
            for part in around(above, length) {
                receive_whole(port, Route::Direct(nodes.leaders.at(above)), part).await;
            }
        };
        join(give, take).await;
    }
}

fn is_direct(roster: &Roster, block: usize) -> bool {
    roster.nodes.count() == 1 || block >= LEAST_PUT
}

/// The root's children, each with the ranks that it stands for.
fn branches(tree: &Tree) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
    [tree.lower.clone(), tree.higher.clone()].into_iter().filter_map(|ranks| Some((Tree::top_of(&ranks)?, ranks)))
}

/// The parts of a subtree's stream and their bytes. Those that are not a child's are this rank's own.
fn thirds(tree: &Tree, block: usize) -> [(Option<usize>, usize); 3] {
    let [lower, higher] = tree.children();
    [(lower, tree.lower.len() * block), (None, block), (higher, tree.higher.len() * block)]
}
