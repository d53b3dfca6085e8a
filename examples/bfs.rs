//! Breadth-first search of a random graph, with rayon threads in each rank: `farside run -n 4 bfs`.

use farside::ops::Sum;
use farside::{AtomicOp, Layout, LocalPart};
use rayon::prelude::*;

const VERTICES: usize = 20_000;
const UNREACHED: u64 = u64::MAX;

/// The graph is a formula, so no rank has to store it.
fn successors(vertex: usize) -> [usize; 3] {
    [1, 2, 3]
        .map(|edge| ((4 * vertex + edge) as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) as usize >> 32)
        .map(|hash| hash % VERTICES)
}

/// A vertex's label is its distance above its parent, so that the least label is a shortest path.
fn label(distance: u64, parent: usize) -> u64 {
    distance << 32 | parent as u64
}

/// The vertices of a chunk that have been reached, with their distances and parents.
fn reached(chunk: LocalPart<'_, u64>) -> impl Iterator<Item = (usize, u64, usize)> {
    let labels = chunk.iter().enumerate().filter(|&(_, label)| label != UNREACHED);
    labels.map(move |(position, label)| (chunk.index_at(position), label >> 32, label as u32 as usize))
}

fn main() -> farside::Result<()> {
    let job = farside::init()?;
    let labels = job.alloc_array::<u64>(VERTICES, Layout::Cyclic)?;
    labels.local().update(|vertex, own| *own = if vertex == 0 { label(0, 0) } else { UNREACHED });
    let chunks = labels.local().chunks(1000);

    let (mut distance, mut total) = (0, 0);
    loop {
        let expand = |&chunk: &LocalPart<'_, u64>| -> Vec<(usize, u64)> {
            let frontier = reached(chunk).filter(|&(_, own, _)| own == distance).map(|(vertex, ..)| vertex);
            frontier.flat_map(|from| successors(from).map(|to| (to, label(distance + 1, from)))).collect()
        };
        let offers: Vec<_> = chunks.par_iter().map(expand).collect();
        // No label may change until its owner has read it, and the sum waits for every rank.
        match job.world().all_reduce_one(offers.iter().map(Vec::len).sum::<usize>() / 3, Sum)? {
            0 => break,
            frontier => (distance, total) = (distance + 1, total + frontier),
        }
        let offer = |offers: &Vec<_>| labels.start_update(job.atomics(), AtomicOp::Min, offers).map(drop);
        offers.par_iter().try_for_each(offer)?;
        job.quiesce()?;
    }

    // The distances are right if each parent is one step nearer, and no edge is a short cut.
    chunks.par_iter().try_for_each(|&chunk| {
        let others: Vec<usize> =
            reached(chunk).flat_map(|(vertex, _, parent)| successors(vertex).into_iter().chain([parent])).collect();
        let mut found = vec![0; others.len()];
        labels.gather(&others, &mut found)?;
        for ((vertex, distance, parent), found) in reached(chunk).zip(found.chunks(4)) {
            assert!(found[..3].iter().all(|label| label >> 32 <= distance + 1));
            assert!(vertex == 0 || successors(parent).contains(&vertex) && (found[3] >> 32) + 1 == distance);
        }
        farside::Result::Ok(())
    })?;

    if job.rank() == 0 {
        println!("reached {total} of {VERTICES} vertices in {} steps", distance - 1);
    }
    job.finalize()
}
