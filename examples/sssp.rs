//! Shortest paths from one vertex, in which each better distance causes messages to the vertex's successors: `sssp`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

const VERTICES: usize = 5000;

/// The graph is a formula, so no rank has to store it. Each edge is a successor and a length.
fn edges(vertex: usize) -> [(usize, u64); 4] {
    let mut random = fastrand::Rng::with_seed(vertex as u64);
    [(); 4].map(|()| (random.usize(..VERTICES), random.u64(1..100)))
}

fn dijkstra() -> Vec<Option<u64>> {
    let (mut distances, mut nearest) = (vec![None; VERTICES], BinaryHeap::from([Reverse((0, 0))]));
    while let Some(Reverse((distance, vertex))) = nearest.pop() {
        if distances[vertex].is_none() {
            distances[vertex] = Some(distance);
            nearest.extend(edges(vertex).map(|(next, length)| Reverse((distance + length, next))));
        }
    }
    distances
}

fn main() -> farside::Result<()> {
    farside::start_ranks(4)?;
    let job = farside::init()?;
    let size = job.size();

    // Vertex v belongs to rank v % size. The handler borrows this rank's distances until the scope ends.
    let mut distances: Vec<Option<u64>> = vec![None; VERTICES.div_ceil(size)];
    job.with_functions(|scope| {
        let offer = scope.function(|request, (vertex, distance): (usize, u64)| {
            let best = &mut distances[vertex / size];
            if best.is_none_or(|best| distance < best) {
                *best = Some(distance);
                for (next, length) in edges(vertex) {
                    request.function().push(next % size, &(next, distance + length))?;
                }
            }
            Ok(())
        })?;
        if job.rank() == 0 { offer.push(0, &(0, 0)) } else { Ok(()) }
    })?;

    let parts = job.world().gather_values(0, &distances)?;
    if job.rank() == 0 {
        let all: Vec<Option<u64>> = (0..VERTICES).map(|vertex| parts[vertex % size][vertex / size]).collect();
        assert!(all == dijkstra());
        println!(
            "{} vertices are reached, at the same distances as by Dijkstra's method",
            all.iter().flatten().count()
        );
    }
    job.finalize()
}
