//! The tree, and the two ways to count its nodes.

use farside::Job;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The nodes that a rank visits before it looks at its messages again.
const TURN: u64 = 2000;

/// A node's children follow from its bytes, so no rank has to store the tree.
pub type Node = [u8; 32];

fn child(parent: Node, number: u32) -> Node {
    Sha256::new().chain_update(parent).chain_update(number.to_le_bytes()).finalize().into()
}

pub fn roots(count: u32) -> Vec<Node> {
    (0..count).map(|number| child([0; 32], number)).collect()
}

/// A node has four children or none, and just under one on average.
fn children(node: Node) -> impl Iterator<Item = Node> {
    let count = if u16::from_le_bytes([node[0], node[1]]) < 16_300 { 4 } else { 0 };
    (0..count).map(move |number| child(node, number))
}

pub fn count_alone(node: Node) -> u64 {
    1 + children(node).map(count_alone).sum::<u64>()
}

/// Searches below `node` until the turn has no nodes `left`, and stacks the rest. It gives what is left then.
fn visit(node: Node, left: u64, stack: &mut Vec<Node>) -> u64 {
    if left == 0 {
        stack.push(node);
        return 0;
    }
    children(node).fold(left - 1, |left, child| visit(child, left, stack))
}

#[derive(Serialize, Deserialize)]
enum Message {
    Work(Vec<Node>),
    /// The sender has run out. It asks once, and gets work whenever there is some to spare.
    Steal,
    /// From a rank to itself, behind the messages that have come meanwhile.
    GoOn,
}

/// Collective: the nodes that this rank has visited. Rank 0 starts with all the work.
pub fn count_together(job: &Job, roots: &[Node]) -> farside::Result<u64> {
    let (rank, size) = (job.rank(), job.size());
    let victims: Vec<usize> =
        (0..size.next_power_of_two().ilog2()).map(|bit| (rank + size - (1 << bit)) % size).collect();
    let (mut stack, mut thieves, mut asked) = (Vec::new(), Vec::new(), Vec::new());
    let (mut visited, mut is_working) = (0, false);
    job.with_functions(|scope| {
        let worker = scope.function(|request, message| {
            let worker = request.function();
            match message {
                Message::Work(nodes) => {
                    stack.extend(nodes);
                    asked.retain(|&victim| victim != request.source());
                }
                Message::Steal => thieves.push(request.source()),
                Message::GoOn => {
                    let mut left = TURN;
                    while let Some(node) = stack.pop_if(|_| left > 0) {
                        left = visit(node, left, &mut stack);
                    }
                    visited += TURN - left;
                    is_working = false;
                }
            }
            while let Some(thief) = thieves.pop_if(|_| stack.len() > 1) {
                worker.send(thief, &Message::Work(stack.drain(..stack.len() / 2).collect()))?;
            }
            if !stack.is_empty() {
                return if std::mem::replace(&mut is_working, true) {
                    Ok(())
                } else {
                    worker.send(rank, &Message::GoOn)
                };
            }
            for &victim in &victims {
                if !asked.contains(&victim) {
                    asked.push(victim);
                    worker.send(victim, &Message::Steal)?;
                }
            }
            Ok(())
        })?;
        // The scope ends when no message is left anywhere, which is when the whole tree has been searched.
        worker.send(rank, &Message::Work(if rank == 0 { roots.to_vec() } else { Vec::new() }))
    })?;
    Ok(visited)
}
