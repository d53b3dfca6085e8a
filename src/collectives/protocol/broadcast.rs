//! Bulk broadcast: chunks flow down a binary tree of nodes, and each node's speaker posts them once for all its node.

use super::stream::{CHUNK, chunks, receive, send};
use super::tree::{Root, Tree};
use crate::core::sync::{Nodes, Port, Route, Sink, Source};

pub(super) async fn broadcast(port: &impl Port, nodes: &Nodes, root: Root, input: Source<'_>, output: Sink<'_>) {
    let speaker = root.speaker(nodes, nodes.index);
    if speaker != port.roster().rank {
        return receive(port, Route::Shared(speaker), output).await;
    }
    let (tree, route) =
        (Tree::new(nodes.count(), root.node, nodes.index), |node| Route::Direct(root.speaker(nodes, node)));
    for chunk in chunks(0..output.len(), CHUNK) {
        let bytes = match tree.parent {
            None => input.slice(chunk.clone()),
            Some(parent) => {
                receive(port, route(parent), output.slice(chunk.clone())).await;
                *output.slice(chunk.clone())
            }
        };
        for child in tree.children().into_iter().flatten() {
            send(port, route(child), bytes).await;
        }
        if nodes.local_ranks.len() > 1 {
            send(port, Route::Shared(speaker), bytes).await;
        }
        output.write(chunk.start, bytes);
    }
}

/// Gives the bytes of a node's leader to its node.
pub(super) async fn share(port: &impl Port, nodes: &Nodes, bytes: Sink<'_>) {
    match nodes.seat {
        _ if nodes.local_ranks.len() == 1 => {}
        0 => send(port, Route::Shared(nodes.local_ranks[0]), *bytes).await,
        _ => receive(port, Route::Shared(nodes.local_ranks[0]), bytes).await,
    }
}
