//! Bulk broadcast: chunks flow down a binary tree of nodes, and each node's speaker posts them once for all its node.

use super::stream::{CHUNK, chunks, open_puts, receive, send, whole};
use super::tree::{Root, Tree};
use crate::core::sync::{Nodes, Port, Route, Sink, Source, put_piece};

pub(super) async fn broadcast(port: &impl Port, nodes: &Nodes, root: Root, input: Source<'_>, output: Sink<'_>) {
    let speaker = root.speaker(nodes, nodes.index);
    if speaker != port.roster().rank {
        return receive(port, Route::Shared(speaker), output).await;
    }
    let (tree, route) =
        (Tree::new(nodes.count(), root.node, nodes.index), |node| Route::Direct(root.speaker(nodes, node)));
    let (length, parent) = (output.len(), tree.parent.map(route));
    let mut landing = parent.and_then(|parent| port.put_route(parent, length)?.open_landing(output));
    let mut children = Vec::new();
    for child in tree.children().into_iter().flatten().map(route) {
        children.push((child, open_puts(port, child, length).await));
    }
    let has_puts = children.iter().any(|(_, puts)| puts.is_some());
    for chunk in chunks(0..length, if has_puts { whole(put_piece(length), CHUNK) } else { CHUNK }) {
        let mut bytes = *output.slice(chunk.clone());
        match (parent, &mut landing) {
            (None, _) => bytes = input.slice(chunk.clone()),
            (_, Some(landing)) => landing.fill(chunk.end).await,
            (Some(parent), None) => receive(port, parent, output.slice(chunk.clone())).await,
        }
        for (child, puts) in &mut children {
            match puts {
                Some(puts) => puts.send(bytes).await,
                None => send_in_chunks(port, *child, bytes).await,
            }
        }
        if nodes.local_ranks.len() > 1 {
            send(port, Route::Shared(speaker), bytes).await;
        }
        output.write(chunk.start, bytes);
    }
    for puts in children.into_iter().filter_map(|(_, puts)| puts) {
        puts.finish().await;
    }
}

/// No piece crosses the end of a chunk, whatever size of chunks its receiver has.
async fn send_in_chunks(port: &impl Port, route: Route, bytes: Source<'_>) {
    for chunk in chunks(0..bytes.len(), CHUNK) {
        send(port, route, bytes.slice(chunk)).await;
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
