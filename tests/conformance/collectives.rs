//! The collectives: their results, their progress, and members that disagree or fail.

use std::time::Duration;

use farside::Team;
use farside::ops::{And, Max, Min, Or, Product, Sum, Xor};
use farside::raw::Reduction;

use crate::*;

/// Like `configurations`, and by default also as hosts of two ranks each.
pub fn layouts(ranks: usize) -> Vec<Test> {
    let mut tests = configurations(ranks);
    if let [_, udp] = &tests[..] {
        tests.push(udp.clone().set("FARSIDE_SHARED_MEMORY", "on").set("FARSIDE_NEIGHBOURHOOD_SIZE", 2));
    }
    tests
}

#[track_caller]
pub fn on_every_layout(ranks: usize, body: impl Fn(&Job) -> Result<()>) {
    layouts(ranks).into_iter().for_each(|test| test.run(&body));
}

/// An affine map. Composing them is associative, and shows any change of order.
type Map = [u32; 2];

fn compose(first: Map, second: Map) -> Map {
    [first[0].wrapping_mul(second[0]), first[1].wrapping_mul(second[0]).wrapping_add(second[1])]
}

fn maps(rank: usize, range: std::ops::Range<usize>) -> Vec<Map> {
    range.map(|index| [2 * (rank + index) as u32 + 3, (rank * 7919 + index) as u32]).collect()
}

/// Runs each collective apart, in place and without blocking.
fn check_every_collective(team: &Team<'_>, count: usize) -> Result<()> {
    const FIRST: Map = [5, 9];
    let (rank, size, root) = (team.rank(), team.size(), team.size() * 2 / 3);
    let (own, row) = (maps(rank, 0..count), maps(rank, 0..count * size));
    let fold = |first: Map, ranks: usize| {
        let add = |total: Vec<Map>, rank| total.iter().zip(maps(rank, 0..count)).map(|(&a, b)| compose(a, b)).collect();
        (0..ranks).fold(vec![first; count], add)
    };
    let all = |range: std::ops::Range<usize>| (0..size).flat_map(|rank| maps(rank, range.clone())).collect::<Vec<_>>();
    let (total, gathered, share) = (fold([1, 0], size), all(0..count), rank * count..(rank + 1) * count);
    let check = |expected: &[Map], mut buffer: Vec<Map>, call: &dyn Fn(&mut [Map]) -> Result<()>| {
        call(&mut buffer).map(|()| assert!(buffer == expected, "{count} elements on {team:?}"))
    };
    let blank = |like: &[Map]| vec![[0; 2]; like.len()];

    let (spread, scanned, before) = (maps(root, 0..count), fold([1, 0], rank + 1), fold(FIRST, rank));
    let (reduced, rooted) = if rank == root { (&total, &gathered[..]) } else { (&own, &[][..]) };
    let (scattered, swapped) = (maps(root, share.clone()), all(share.clone()));
    let pending = [
        (team.start_broadcast(root, own.clone())?, &spread[..]),
        (team.start_reduce(root, own.clone(), compose)?, reduced),
        (team.start_all_reduce(own.clone(), compose)?, &total),
        (team.start_scan(own.clone(), compose)?, &scanned),
        (team.start_exclusive_scan(own.clone(), FIRST, compose)?, &before),
        (team.start_gather(root, own.clone())?, rooted),
        (team.start_all_gather(own.clone())?, &gathered),
        (team.start_scatter(root, row.clone(), count)?, &scattered),
        (team.start_all_to_all(row.clone())?, &swapped),
    ];
    check(&spread, own.clone(), &|data| team.broadcast(root, data))?;
    check(reduced, own.clone(), &|output| team.reduce(root, &own, output, compose))?;
    check(reduced, own.clone(), &|data| team.reduce_in_place(root, data, compose))?;
    check(&total, blank(&own), &|output| team.all_reduce(&own, output, compose))?;
    check(&total, own.clone(), &|data| team.all_reduce_in_place(data, compose))?;
    check(&scanned, blank(&own), &|output| team.scan(&own, output, compose))?;
    check(&scanned, own.clone(), &|data| team.scan_in_place(data, compose))?;
    check(&before, blank(&own), &|output| team.exclusive_scan(&own, output, FIRST, compose))?;
    check(&before, own.clone(), &|data| team.exclusive_scan_in_place(data, FIRST, compose))?;
    check(rooted, blank(rooted), &|output| team.gather(root, &own, output))?;
    check(&gathered, blank(&row), &|output| team.all_gather(&own, output))?;
    check(&gathered, blank(&row), &|data| {
        data[share.clone()].copy_from_slice(&own);
        team.all_gather_in_place(data)
    })?;
    check(&scattered, blank(&own), &|output| team.scatter(root, if rank == root { &row } else { &[] }, output))?;
    check(&swapped, blank(&row), &|output| team.all_to_all(&row, output))?;
    for (index, (pending, expected)) in pending.into_iter().enumerate().rev() {
        assert!(pending.wait()? == expected, "number {index}, of {count} elements on {team:?}");
    }
    Ok(())
}

#[test]
fn every_collective_gives_the_right_answer_in_the_order_of_ranks() {
    for ranks in [1, 2, 5] {
        on_every_layout(ranks, |job| {
            // Its neighbouring ranks are on different hosts.
            let shuffled = job.world().split(0, (job.rank() * 3 % 5) as i64)?;
            [0, 1, 30, 4500].into_iter().try_for_each(|count| check_every_collective(&job.world(), count))?;
            [1, 600].into_iter().try_for_each(|count| check_every_collective(&shuffled, count))
        });
    }
}

#[test]
fn so_it_does_on_more_ranks_than_read_each_others_notes() {
    everywhere(10, |job| [1, 600].into_iter().try_for_each(|count| check_every_collective(&job.world(), count)));
}

/// On one host, such a barrier waits in its channel and not in a queue.
#[test]
fn a_large_teams_barriers_can_be_left_under_way_among_other_calls() {
    everywhere(9, |job| {
        let world = job.world();
        for round in 0..20 {
            let mut first = world.start_barrier()?;
            std::thread::scope(|scope| {
                let waiter = scope.spawn(move || if round % 2 == 0 { first.wait() } else { first.test().map(drop) });
                match round % 3 {
                    0 => assert_eq!(world.all_reduce_one(1, Sum)?, 9),
                    1 => assert_eq!(world.start_all_reduce(vec![1], Sum)?.wait()?, [9]),
                    _ => world.start_barrier()?.wait()?,
                }
                waiter.join().unwrap()
            })?;
        }
        let disputed = if job.rank() == 4 { None } else { Some(world.start_barrier()?) };
        let outcome = disputed.is_none().then(|| world.all_reduce_one(1, Sum).map(drop));
        world.barrier()?;
        assert_eq!(code(outcome.unwrap_or_else(|| disputed.unwrap().wait())), ErrorCode::CollectiveMismatch);
        Ok(())
    });
}

/// Each block is large enough to travel by put, and so is half of it.
#[test]
fn so_it_does_with_data_that_is_put() {
    on_every_layout(3, |job| check_every_collective(&job.world(), 66_001));
}

#[test]
fn data_larger_than_any_buffer_arrives_though_one_member_is_slow() {
    on_every_layout(3, |job| {
        let (world, mut bytes) = (job.world(), pattern(job.rank(), (1 << 20) + 5));
        let pending = world.start_broadcast(1, bytes.clone())?;
        world.broadcast(2, &mut bytes)?;
        assert!(pending.wait()? == pattern(1, bytes.len()) && bytes == pattern(2, bytes.len()));

        let numbers: Vec<u64> = (0..150_000).collect();
        let mut pending = world.start_reduce(0, numbers.clone(), Sum)?;
        while job.rank() == 0 && !pending.test()? {
            std::thread::sleep(Duration::from_millis(3));
        }
        let factor = if job.rank() == 0 { 3 } else { 1 };
        assert!(pending.wait()?.into_iter().eq(numbers.iter().map(|number| factor * number)));
        Ok(())
    });
}

#[test]
fn built_in_operators_wrap_ignore_nan_and_give_every_rank_the_same_bits() {
    on_every_layout(5, |job| {
        let (world, rank) = (job.world(), job.rank());
        assert_eq!(world.all_reduce_one(100u8, Sum)?, 244);
        assert_eq!(world.all_reduce_one(-1 - rank as i128, Product)?, -120);
        assert_eq!((world.all_reduce_one(rank as i16 - 1, Min)?, world.all_reduce_one(rank, Max)?), (-1, 4));
        let bits = 0b10_0000u32 | 1 << rank | 64 << (rank / 2);
        let combined =
            [world.all_reduce_one(bits, And)?, world.all_reduce_one(bits, Or)?, world.all_reduce_one(bits, Xor)?];
        assert_eq!(combined, [0b10_0000, 0b1_1111_1111, 0b1_0011_1111]);
        let float = if rank % 2 == 0 { f32::NAN } else { rank as f32 };
        assert_eq!((world.all_reduce_one(float, Min)?, world.all_reduce_one(float, Max)?), (1.0, 3.0));
        let mut nans = [f64::from_bits((-f64::NAN).to_bits() + rank as u64); 4];
        world.all_reduce_in_place(&mut nans, Sum)?;
        assert_eq!(nans.map(f64::to_bits), [f64::NAN.to_bits(); 4]);
        assert_eq!(world.broadcast_one(3, rank)?, 3);
        assert_eq!(world.exclusive_scan_one(rank + 1, 10, Sum)?, 10 + rank * (rank + 1) / 2);

        for count in [3, 2000] {
            let terms = |rank: usize| {
                (0..count).map(move |index| ((rank * count + index) as f64).tan() * 1e3f64.powi(rank as i32))
            };
            let mut sums: Vec<f64> = terms(rank).collect();
            let again = world.start_all_reduce(sums.clone(), Sum)?;
            world.all_reduce_in_place(&mut sums, Sum)?;
            assert_eq!(sums, again.wait()?);
            assert_eq!(sums, world.start_broadcast(0, sums.clone())?.wait()?);
            assert!((sums[2] / (0..5).flat_map(|rank| terms(rank).nth(2)).sum::<f64>() - 1.0).abs() < 1e-9);
        }
        Ok(())
    });
}

#[test]
fn varying_counts_reach_their_receivers() {
    on_every_layout(5, |job| {
        let world = job.world();
        let bucket = |from: usize, to: usize| vec![[from, to]; [0, 1, 7, 5000][(from * 3 + to) % 4]];
        let flatten =
            |buckets: Vec<Vec<[usize; 2]>>| (buckets.concat(), buckets.iter().map(Vec::len).collect::<Vec<_>>());
        let (input, counts) = flatten((0..5).map(|to| bucket(job.rank(), to)).collect());
        let expected = flatten((0..5).map(|from| bucket(from, job.rank())).collect());
        let pending = world.start_all_to_all_varying(input.clone(), counts.clone())?;
        assert!(world.all_to_all_varying(&input, &counts)? == expected && pending.wait()? == expected);
        assert_eq!(code(world.all_to_all_varying(&input, &counts[1..])), ErrorCode::BadArgument);
        assert_eq!(code(world.start_all_to_all_varying(input, vec![usize::MAX; 5])), ErrorCode::BadArgument);
        Ok(())
    });
}

#[test]
fn raw_calls_take_elements_of_any_size_at_any_alignment() {
    on_every_layout(3, |job| {
        let (world, rank) = (job.world(), job.rank());
        for (size, count, root) in [(3, 5, None), (3, 9000, Some(2)), (40_001, 3, None), (40_001, 1, Some(1))] {
            // Keeps the first half of the lower element and the second half of the higher.
            let splice = move |left: *const u8, right: *mut u8, count: usize| {
                // SAFETY: both hold `count` elements.
                (0..count)
                    .for_each(|index| unsafe { right.add(index * size).copy_from(left.add(index * size), size / 2) });
            };
            let (input, mut output) = (pattern(rank, size * count + 1), vec![0; size * count]);
            let gets_result = root.is_none_or(|root| root == rank);
            let target = if gets_result { output.as_mut_ptr() } else { std::ptr::null_mut() };
            // SAFETY: the buffers are left alone until the wait ends.
            unsafe {
                world.start_reduce_raw(root, input[1..].as_ptr(), target, count, Reduction::from_raw(size, splice))
            }?
            .wait()?;
            let ends = [0, 2].map(|rank| pattern(rank, size * count + 1));
            let expected = (0..size * count).map(|at| ends[usize::from(at % size >= size / 2)][at + 1]);
            assert!(!gets_result || output.iter().copied().eq(expected));

            let source = if rank == 2 { input.as_ptr() } else { std::ptr::null() };
            // SAFETY: as above.
            unsafe { world.start_broadcast_raw(2, source, output.as_mut_ptr(), output.len()) }?.wait()?;
            assert!(output == ends[1][..output.len()]);
        }
        // SAFETY: a null buffer is refused.
        let null = unsafe { world.start_broadcast_raw(0, std::ptr::null(), std::ptr::null_mut(), 1) };
        assert_eq!(code(null), ErrorCode::BadArgument);
        Ok(())
    });
}

#[test]
fn collectives_in_flight_advance_in_any_wait_on_any_thread() {
    on_every_layout(4, |job| {
        let teams = [job.world(), job.world().duplicate()?];
        // Half of the ranks start the teams' calls in the other order.
        let start =
            |index: usize| teams[(index + job.rank()) % 2].start_all_reduce(vec![index / 2; 1 + index / 2 * 40], Sum);
        let pending = (0..40).map(start).collect::<Result<Vec<_>>>()?;
        drop(teams[1].start_barrier()?);
        let finish = |(index, pending): (usize, farside::Pending<'_, Vec<usize>>)| {
            pending.wait().map(|sums| assert_eq!(sums, vec![index / 2 * 4; 1 + index / 2 * 40]))
        };
        if job.rank() < 2 {
            job.barrier()?;
            pending.into_iter().enumerate().rev().try_for_each(finish)?;
        } else {
            std::thread::scope(|scope| scope.spawn(|| pending.into_iter().enumerate().try_for_each(finish)).join())
                .unwrap()?;
            job.barrier()?;
        }

        let sum =
            |team: &Team<'_>| (0..30).try_for_each(|n| team.all_reduce_one(n, Sum).map(|sum| assert_eq!(sum, 4 * n)));
        std::thread::scope(|scope| {
            let other = scope.spawn(|| sum(&teams[1]));
            sum(&teams[0]).and(other.join().unwrap())
        })
    });
}

#[test]
fn a_barrier_waits_for_a_late_member_and_orders_memory() {
    on_every_layout(4, |job| {
        let arrivals = job.alloc::<usize>(1)?;
        for round in 1..=12 {
            if job.rank() == round % 4 {
                std::thread::sleep(Duration::from_millis(5));
            }
            job.store(arrivals.on(job.rank()).at(0), round)?;
            if (job.rank() + round) % 3 == 0 { job.world().start_barrier()?.wait() } else { job.world().barrier() }?;
            assert!(job.load(arrivals.on(round % 4).at(0))? >= round);
        }
        Ok(())
    });
}

#[test]
fn members_that_disagree_all_get_an_error_that_names_it_and_can_go_on() {
    on_every_layout(4, |job| {
        let (world, is_odd) = (job.world(), job.rank() == 3);
        let mut data = vec![job.rank() as u64; 5000];
        let expect = |outcome: Result<()>, first: &str, second: &str| {
            let expected = format!("COLLECTIVE_MISMATCH: rank {first} while rank 3 {second}");
            // It names the lowest rank of whichever group found out.
            assert_eq!(outcome.unwrap_err().to_string().replace("rank 2 is", "rank 0 is"), expected);
        };
        let outcome = world.broadcast(usize::from(is_odd), &mut data[..1]);
        expect(outcome, "0 is in `broadcast` of 8 bytes with root 0", "is in `broadcast` of 8 bytes with root 1");
        let outcome = world.all_reduce_in_place(&mut data[..if is_odd { 1 } else { 5000 }], Sum);
        expect(outcome, "0 is in `all_reduce` of 5000 u64 by Sum", "is in `all_reduce` of 1 u64 by Sum");
        let outcome = if is_odd { world.all_reduce_one(0.0, Max).map(drop) } else { world.start_barrier()?.wait() };
        expect(outcome, "0 is in `barrier`", "is in `all_reduce` of 1 f64 by Max");
        match world.gather(3, &[1], &mut data) {
            outcome if !is_odd => {
                expect(outcome, "0 is in `gather` of 8 bytes with root 3", "gave `gather` a bad argument")
            }
            outcome => assert!(outcome.unwrap_err().to_string().ends_with("its output has 40000 bytes, and needs 32")),
        }
        assert_eq!(code(world.broadcast(4, &mut data)), ErrorCode::NoSuchRank);
        assert_eq!(code(world.all_to_all(&[0; 5], &mut data[..5])), ErrorCode::BadArgument);
        assert_eq!(code(world.start_scatter(0, vec![0u64], usize::MAX)), ErrorCode::BadArgument);
        assert_eq!(data, [job.rank() as u64; 5000]);
        assert_eq!(world.all_reduce_one(1, Sum)?, 4);
        Ok(())
    });
}

#[test]
fn a_collective_is_refused_inside_an_operator_and_beside_a_blocking_one() {
    everywhere(2, |job| {
        let world = job.world();
        let nested = |_: u32, _: u32| {
            assert_eq!(code(job.barrier()), ErrorCode::InHandler);
            code(world.barrier()).number()
        };
        assert_eq!(world.all_reduce_one(0, nested)?, ErrorCode::InHandler.number());
        let beside = |_: u32, _: u32| {
            std::thread::scope(|scope| scope.spawn(|| code(world.start_barrier())).join()).unwrap().number()
        };
        assert_eq!(world.all_reduce_one(0, beside)?, ErrorCode::CollectiveInProgress.number());
        Ok(())
    });
}

#[test]
fn an_operator_that_panics_fails_the_job_and_ends_every_wait() {
    for test in configurations(3) {
        test.run_unjoined(|rank| {
            let job = farside::Builder::new().connect()?;
            let fail = || {
                let idle = job.world().duplicate()?;
                let never = (rank != 0).then(|| idle.start_barrier()).transpose()?;
                let pending = job.world().start_all_reduce(vec![1; 5000], move |a: u64, b: u64| {
                    assert_ne!(rank, 0, "this panic is expected");
                    a + b
                })?;
                assert_eq!(code(pending.wait()), ErrorCode::HandlerPanicked);
                never.map_or_else(|| idle.barrier(), |never| never.wait())
            };
            assert_eq!(code(fail()), ErrorCode::HandlerPanicked);
            Ok(())
        });
    }
}

#[test]
fn a_large_collective_that_ends_while_the_program_unwinds_does_not_fail_the_job() {
    struct OnUnwind<'a>(&'a Job);
    impl Drop for OnUnwind<'_> {
        fn drop(&mut self) {
            let mut bytes = pattern(self.0.rank(), 1 << 20);
            self.0.world().broadcast(0, &mut bytes).unwrap();
            assert!(bytes == pattern(0, 1 << 20));
        }
    }
    everywhere(2, |job| {
        let unwind = || {
            let _guard = OnUnwind(job);
            std::panic::resume_unwind(Box::new(()))
        };
        assert!(std::panic::catch_unwind::<_, ()>(std::panic::AssertUnwindSafe(unwind)).is_err());
        job.barrier()
    });
}
