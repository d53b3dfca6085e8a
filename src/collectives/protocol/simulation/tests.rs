//! What the protocols must do at sizes and in placements that no one machine can run.

use std::cell::{Cell, RefCell};

use super::{Member, Shape};
use crate::base::error::ErrorCode;
use crate::collectives::ops::Sum;
use crate::collectives::protocol::{Call, Collective, Nothing};
use crate::collectives::reduction::Typed;
use crate::core::sync::{Claim, Merging, Port, Sink, Source, agree};

fn in_place<T: bytemuck::Pod>(collective: Collective, root: Option<usize>, data: &mut [T]) -> Call<'_> {
    let data = Sink::new(data);
    Call::new(collective, root, data.len(), *data, data)
}

fn combines(collective: Collective) -> bool {
    matches!(collective, Collective::Reduce | Collective::AllReduce | Collective::Scan | Collective::ExclusiveScan)
}

/// A broadcast and an all-reduce of `count` numbers.
async fn spread_and_sum(member: &Member<'_>, count: usize) {
    let (rank, size) = (member.roster().rank, member.roster().size);
    let mut data = vec![rank; count];
    member.run(in_place(Collective::Broadcast, Some(size * 2 / 3), &mut data), &Nothing).await.unwrap();
    assert_eq!(data, vec![size * 2 / 3; count]);
    data.fill(rank);
    member.run(in_place(Collective::AllReduce, None, &mut data), &Typed::<usize, _>::new(Sum)).await.unwrap();
    assert_eq!(data, vec![size * (size - 1) / 2; count]);
}

fn check_rounds(size: usize, per_host: usize) {
    let (shape, arrived) = (Shape::new(size, per_host), Cell::new(0));
    let logarithm = size.next_power_of_two().ilog2() as usize;
    let rounds = shape.simulate(size as u64, 3, async |member| {
        arrived.set(arrived.get() + 1);
        member.run(Call::without_data(Collective::Barrier), &Nothing).await.unwrap();
        assert_eq!(arrived.get(), size, "a rank left the barrier early");
        spread_and_sum(member, 1).await;
    });
    // The gate takes a round to gather a node for its leader, and one to let it go. Nodes that are no power of two add one.
    assert!(rounds <= logarithm + 3 && (rounds > 0 || size == 1), "{rounds} rounds for {shape:?}");
}

#[test]
fn barrier_broadcast_and_all_reduce_take_logarithmic_rounds() {
    for size in [1, 2, 3, 1000] {
        [1, 2, 7, 100].into_iter().for_each(|per_host| check_rounds(size, per_host));
    }
}

#[test]
fn so_they_do_on_65536_ranks() {
    check_rounds(65_536, 16);
}

#[test]
#[ignore = "system test: simulates three million messages"]
fn so_they_do_on_65536_hosts() {
    check_rounds(65_536, 1);
}

#[test]
fn bulk_broadcast_and_all_reduce_take_logarithmic_rounds() {
    for (size, per_host) in [(1, 1), (2, 1), (3, 1), (1000, 1), (1000, 12)] {
        let shape = Shape { note_room: 8, ..Shape::new(size, per_host) };
        let rounds = shape.simulate(1, 2, async |member| spread_and_sum(member, 40).await);
        assert!(rounds <= 3 * size.next_power_of_two().ilog2() as usize + 4, "{rounds} rounds for {shape:?}");
    }
}

#[test]
fn a_long_broadcast_is_pipelined() {
    // Its 16 chunks would take 16 rounds at each of four levels, if a level passed on nothing before it had all.
    let order = RefCell::new(Vec::new());
    let shape = Shape { slots: 2, piece: 32 << 10, ..Shape::new(16, 1) };
    shape.simulate(1, 1, async |member| {
        let mut data = vec![member.roster().rank as u8; 16 * (32 << 10)];
        member.run(in_place(Collective::Broadcast, Some(8), &mut data), &Nothing).await.unwrap();
        let begun = |exterior: &super::Exterior| exterior.sent.get() > 4;
        order.borrow_mut().push((member.roster().rank, begun(&member.world.exteriors[1])));
        assert!(data == vec![8; data.len()]);
    });
    assert!(order.borrow().contains(&(8, true)), "the root finished before the lowest level had begun");
}

/// An affine map. Composing them is associative, and shows any change of order.
type Map = [u32; 2];

fn compose(first: Map, second: Map) -> Map {
    [first[0].wrapping_mul(second[0]), first[1].wrapping_mul(second[0]).wrapping_add(second[1])]
}

fn maps(rank: usize, range: std::ops::Range<usize>) -> Vec<Map> {
    range.map(|index| [2 * (rank + index) as u32 + 3, (rank * 7919 + index) as u32]).collect()
}

async fn check_every_form(member: &Member<'_>, count: usize, root: usize) {
    let (rank, size, op) = (member.roster().rank, member.roster().size, Typed::new(compose));
    let run = async |collective: Collective, root, input: &[Map], expected: Option<Vec<Map>>| {
        let mut output = vec![[0; 2]; expected.as_ref().map_or(0, Vec::len)];
        let call = Call::new(collective, root, count * 8, Source::new(input), Sink::new(&mut output));
        member.run(call, if combines(collective) { &op } else { &Nothing }).await.unwrap();
        assert!(
            output == expected.unwrap_or_default(),
            "{collective:?} of {count} on rank {rank}: {:?}",
            member.world.shape
        );
    };
    let fold = |ranks: usize| {
        let both = |total: Vec<Map>, next: Vec<Map>| total.iter().zip(next).map(|(&a, b)| compose(a, b)).collect();
        (0..ranks).map(|rank| maps(rank, 0..count)).reduce(both)
    };
    let all = |range: std::ops::Range<usize>| Some((0..size).flat_map(|rank| maps(rank, range.clone())).collect());
    let (own, share, is_root) = (maps(rank, 0..count), rank * count..(rank + 1) * count, rank == root);
    run(Collective::Broadcast, Some(root), &own, Some(maps(root, 0..count))).await;
    run(Collective::Reduce, Some(root), &own, is_root.then(|| fold(size)).flatten()).await;
    run(Collective::AllReduce, None, &own, fold(size)).await;
    run(Collective::Scan, None, &own, fold(rank + 1)).await;
    run(Collective::ExclusiveScan, None, &own, fold(rank).or(Some(vec![[0; 2]; count]))).await;
    run(Collective::Gather, Some(root), &own, is_root.then(|| all(0..count)).flatten()).await;
    run(Collective::AllGather, None, &own, all(0..count)).await;
    run(Collective::Scatter, Some(root), &maps(rank, 0..count * size), Some(maps(root, share.clone()))).await;
    run(Collective::AllToAll, None, &maps(rank, 0..count * size), all(share)).await;
}

fn random_shape(random: &mut fastrand::Rng, most: usize) -> Shape {
    let size = random.usize(1..=most);
    let per_host = random.choice([1, 2, 3, 5, 10, size]).unwrap();
    let (is_cyclic, slots) = (random.bool(), random.usize(1..4));
    Shape { size, per_host, is_cyclic, slots, note_room: 128, piece: random.usize(152..400) }
}

#[test]
fn every_collective_keeps_the_order_of_ranks_in_any_placement() {
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let shape = random_shape(&mut random, 21);
        let (count, root) = (random.choice([0, 1, 2, 17, 33, 70]).unwrap(), random.usize(..shape.size));
        shape.simulate(seed, 9, async |member| check_every_form(member, count, root).await);
    }
}

#[test]
fn so_it_does_with_several_chunks() {
    for (size, per_host) in [(3, 3), (5, 1), (5, 3)] {
        let shape = Shape { slots: 1, ..Shape::new(size, per_host) };
        shape.simulate(0, 9, async |member| check_every_form(member, 13_000, 1).await);
    }
}

#[test]
fn a_floating_point_sum_has_the_same_bits_on_every_rank_in_any_order_of_events() {
    let random_shapes = (0..12).map(|seed| random_shape(&mut fastrand::Rng::with_seed(seed), 30));
    let one_host = [9, 17, 30, 64, 65].map(|size| Shape::new(size, size));
    for (index, shape) in random_shapes.chain(one_host).enumerate() {
        let (count, first) = ([2, 300][index % 2], RefCell::new(None));
        for order in 0..3 {
            shape.simulate(order, 1, async |member| {
                let mut random = fastrand::Rng::with_seed(member.roster().rank as u64);
                let mut data: Vec<f64> =
                    (0..count).map(|_| (random.f64() - 0.5) * 9f64.powi(random.i32(0..12))).collect();
                member.run(in_place(Collective::AllReduce, None, &mut data), &Typed::<f64, _>::new(Sum)).await.unwrap();
                let bits: Vec<u64> = bytemuck::cast_vec(data);
                assert_eq!(*first.borrow_mut().get_or_insert(bits.clone()), bits);
            });
        }
    }
}

#[test]
fn one_rank_that_disagrees_gives_all_the_same_error_and_nothing_is_written() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (shape, first) = (random_shape(&mut random, 40), RefCell::new(None));
        let shape = Shape { size: shape.size + 1, ..shape };
        let (odd, usual) = (random.usize(..shape.size), [1, 100][random.usize(..2)]);
        let dissent = [
            (Collective::Broadcast, 1, usual),
            (Collective::Broadcast, 0, 101 - usual),
            (Collective::Reduce, 0, usual),
        ];
        shape.simulate(seed, 3, async |member| {
            let rank = member.roster().rank;
            let (collective, root, count) =
                if rank == odd { dissent[seed as usize % 3] } else { (Collective::Broadcast, 0, usual) };
            let (mut data, sum) = (vec![rank; count], Typed::<usize, _>::new(Sum));
            let call = in_place(collective, Some(root), &mut data);
            let error = member.run(call, if combines(collective) { &sum } else { &Nothing }).await.unwrap_err();
            assert!(
                error.code() == ErrorCode::CollectiveMismatch && error.to_string().contains(&format!("rank {odd} "))
            );
            assert_eq!((first.borrow_mut().get_or_insert(error.clone()).clone(), data), (error, vec![rank; count]));
            spread_and_sum(member, usual).await;
        });
    }
}

#[test]
fn nobody_leaves_a_named_barrier_early_and_all_see_a_mismatch() {
    for (size, per_host) in [(1, 1), (2, 1), (3, 3), (5, 2), (33, 33), (1000, 1), (10_000, 100)] {
        let arrivals = [const { Cell::new(0) }; 3];
        Shape::new(size, per_host).simulate(size as u64, 3, async |member| {
            let rank = member.roster().rank;
            for (round, arrived) in arrivals.iter().enumerate() {
                arrived.set(arrived.get() + 1);
                let name = u64::from(round == 1 && rank == size / 2);
                let claim = Claim::new(rank, Collective::Barrier, [name, 0]);
                let claim = if rank % 3 == 2 && name == 0 { Claim::anonymous(rank) } else { claim };
                let verdict = agree(member, claim, Source::EMPTY, Merging::default()).await;
                assert_eq!((arrived.get(), verdict.is_err()), (size, round == 1 && size > 1));
                member.call.set(round + 1);
            }
        });
    }
}
