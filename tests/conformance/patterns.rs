//! Strided, indexed and vector transfers, and the global array that is built on them.

use farside::{AtomicOp, Dimension, ErrorCode, GlobalSlice, Job, Layout, Pattern, Piece, Result};
use rayon::prelude::*;

use crate::{code, everywhere, on_both_kinds_of_memory, opposite};

const LENGTH: usize = 24_000;

fn dimension(count: usize, local_stride: isize, remote_stride: isize) -> Dimension {
    Dimension { count, local_stride, remote_stride }
}

/// The local and remote index of each element, worked out one by one.
fn pairs(pattern: Pattern<'_>) -> Vec<(usize, usize)> {
    match pattern {
        Pattern::Indexed(indices) => indices.iter().copied().enumerate().collect(),
        Pattern::Vector(pieces) => {
            pieces.iter().flat_map(|piece| (piece.local..).zip(piece.remote..).take(piece.count)).collect()
        }
        Pattern::Strided(dimensions) => {
            let mut pairs = vec![(0, 0)];
            for &Dimension { count, local_stride, remote_stride } in dimensions {
                let steps = |(local, remote): (isize, isize)| {
                    (0..count as isize).map(move |step| (local + step * local_stride, remote + step * remote_stride))
                };
                pairs = pairs.into_iter().flat_map(steps).collect();
            }
            let least = pairs.iter().fold((0, 0), |least, pair| (pair.0.min(least.0), pair.1.min(least.1)));
            pairs.iter().map(|pair| ((pair.0 - least.0) as usize, (pair.1 - least.1) as usize)).collect()
        }
        _ => unreachable!(),
    }
}

fn there_and_back<T: bytemuck::Pod + PartialEq>(job: &Job, far: GlobalSlice<T>, pattern: Pattern<'_>) -> Result<()> {
    let values: Vec<T> = bytemuck::pod_collect_to_vec(&crate::pattern(1, far.len() * size_of::<T>()));
    let (mut remote, mut local) = (vec![T::zeroed(); far.len()], vec![T::zeroed(); far.len()]);
    let (mut seen, mut fetched) = (remote.clone(), local.clone());
    job.put(far, &remote)?;
    pairs(pattern).into_iter().for_each(|(here, there)| (remote[there], local[here]) = (values[here], values[here]));
    job.put_pattern(far, &values, pattern)?;
    job.get(far, &mut seen)?;
    job.get_pattern(far, &mut fetched, pattern)?;
    assert!(seen == remote && fetched == local, "{:.200}", format!("{pattern:?}"));
    Ok(())
}

#[test]
fn a_pattern_moves_its_elements_and_no_others() {
    on_both_kinds_of_memory(2, 8 * LENGTH, |job, memory| {
        let far = memory(opposite(job));
        let mut indices: Vec<usize> = (0..LENGTH).step_by(11).collect();
        fastrand::Rng::with_seed(5).shuffle(&mut indices);
        let piece = |local, remote, count| Piece { local, remote, count };
        let mut mixed = vec![piece(9000, 10, 5000), piece(usize::MAX - 1, usize::MAX - 1, 0)];
        mixed.extend((0..40).map(|index| piece(7 * index, 6000 + 9 * index, index % 7)));
        for pattern in [
            Pattern::Strided(&[]),
            Pattern::Strided(&[dimension(5, 1, 3), dimension(0, isize::MAX, isize::MIN)]),
            Pattern::Strided(&[dimension(4000, 1, -3)]),
            Pattern::Strided(&[dimension(30, 40, 1), dimension(40, 1, 30)]),
            Pattern::Strided(&[
                dimension(3, -500, 4000),
                dimension(2, 1, 1),
                dimension(20, 2, -7),
                dimension(4, 41, 150),
            ]),
            Pattern::Strided(&[dimension(2100, 1, 1), dimension(3, -2500, 3000)]),
            Pattern::Indexed(&indices),
            Pattern::Vector(&mixed),
            Pattern::Vector(&[piece(9000, 10, 5000), piece(0, 7000, 3)]),
        ] {
            there_and_back(job, far.cast::<u64>(), pattern)?;
        }
        there_and_back(job, far.slice(1..9001).cast::<[u8; 3]>(), Pattern::Strided(&[dimension(900, -2, 3)]))?;
        there_and_back(job, far.slice(..9000).cast::<u32>(), Pattern::Strided(&[dimension(700, 3, 2)]))?;
        job.barrier()
    });
}

#[test]
fn small_pieces_are_packed() {
    for test in crate::configurations(2) {
        test.set("FARSIDE_STATS", "on").run(|job| {
            let far = job.alloc::<u64>(4000)?.on(opposite(job));
            job.put_pattern(far, &[7; 2000], Pattern::Strided(&[dimension(2000, 1, 2)]))?;
            let traffic = job.traffic();
            assert_eq!((traffic.native.operations, traffic.mapped.operations + traffic.relayed.operations), (0, 1));
            assert!(traffic.events.iter().all(|&(name, count)| name != "udp.datagrams" || count < 200), "{traffic:?}");
            Ok(())
        });
    }
}

#[test]
fn a_pattern_that_leaves_its_slices_or_overflows_writes_nothing() {
    on_both_kinds_of_memory(2, 100, |job, memory| {
        let (far, mut local) = (memory(opposite(job)), [1; 100]);
        let piece = |local, remote, count| [Piece { local: 0, remote: 0, count: 1 }, Piece { local, remote, count }];
        for pattern in [
            Pattern::Strided(&[dimension(11, 1, 10)]),
            Pattern::Strided(&[dimension(11, -10, 1)]),
            Pattern::Strided(&[dimension(3, 1, isize::MIN)]),
            Pattern::Strided(&[dimension(2, 1, isize::MAX), dimension(2, 1, isize::MAX), dimension(2, 1, 2)]),
            Pattern::Strided(&[dimension(1 << 40, 0, 0), dimension(1 << 40, 0, 0)]),
            Pattern::Indexed(&[0, 100]),
            Pattern::Indexed(&[0, usize::MAX]),
            Pattern::Indexed(&[0; 101]),
            Pattern::Vector(&piece(0, 99, 2)),
            Pattern::Vector(&piece(99, 0, 2)),
            Pattern::Vector(&piece(1, 1, usize::MAX)),
        ] {
            assert_eq!(code(job.put_pattern(far, &local, pattern)), ErrorCode::OutOfBounds, "{pattern:?}");
            assert_eq!(code(job.get_pattern(far, &mut local, pattern)), ErrorCode::OutOfBounds, "{pattern:?}");
        }
        assert_eq!((crate::fetch(job, far)?, local), (vec![0; 100], [1; 100]));
        job.barrier()
    });
}

#[test]
fn a_global_array_reads_the_same_in_every_way_and_layout() {
    everywhere(4, |job| {
        let (rank, size) = (job.rank(), job.size());
        for (length, layout, block) in [
            (1001, Layout::Block, 251),
            (1001, Layout::Cyclic, 1),
            (1001, Layout::BlockCyclic(7), 7),
            (2, Layout::BlockCyclic(usize::MAX), 2),
        ] {
            let array = job.alloc_array::<u32>(length, layout)?;
            let chunks = array.local().chunks(37);
            chunks.par_iter().for_each(|chunk| chunk.update(|index, value| *value = 3 * index as u32));
            let mine: Vec<usize> = (0..length).filter(|index| index / block % size == rank).collect();
            assert!(array.local().iter().eq(mine.iter().map(|&index| 3 * index as u32)));
            assert_eq!(array.local().iter().sum::<u32>() as usize, 3 * mine.iter().sum::<usize>());
            let last =
                chunks.last().map(|chunk| (chunk.index_at(chunk.len() - 1), chunk.position_of(mine[mine.len() - 1])));
            assert_eq!(last, mine.last().map(|&index| (index, Some((mine.len() - 1) % 37))));
            job.barrier()?;

            let (first, mut values) = (rank.min(length), vec![0; length.saturating_sub(2 * rank)]);
            array.get(first, &mut values)?;
            assert!(values.iter().zip(first..).all(|(&value, index)| value as usize == 3 * index));
            let indices: Vec<usize> = (0..length).rev().filter(|index| index % size == rank).collect();
            let mut values = vec![0; indices.len()];
            array.gather(&indices, &mut values)?;
            assert!(values.iter().zip(&indices).all(|(&value, index)| value as usize == 3 * index));
            let (mut front, mut ends) = ([9; 2], [9; 2]);
            job.scope(|scope| {
                array.get_in(scope, 0, &mut front).and(array.gather_in(scope, &[length - 1, 0], &mut ends))
            })?;
            assert_eq!((front, ends), ([0, 3], [3 * (length as u32 - 1), 0]));
            assert!(mine.iter().all(|&index| array.owner(index) == rank) && array.part(rank).len() == mine.len());
            job.barrier()?;

            array.scatter(&indices, &vec![rank as u32; indices.len()])?;
            job.barrier()?;
            array.update(job.atomics(), AtomicOp::Add, &(0..length).map(|index| (index, 10)).collect::<Vec<_>>())?;
            job.barrier()?;
            if rank == 1 {
                array.put(length / 2, &vec![99; length / 4])?;
                array.store(0, array.load(0)? + 1)?;
            }
            job.barrier()?;
            let expected = |index: usize| match index {
                0 => 10 * size + 1,
                _ if (length / 2..length / 2 + length / 4).contains(&index) => 99,
                _ => 10 * size + index % size,
            };
            assert!(array.local().iter().eq(mine.iter().map(|&index| expected(index) as u32)));
            array.free()?;
        }
        Ok(())
    });
}

#[test]
fn bad_uses_of_a_global_array_are_errors_that_write_nothing() {
    everywhere(2, |job| {
        let layout = if job.rank() == 0 { Layout::Block } else { Layout::Cyclic };
        assert_eq!(code(job.alloc_array::<u8>(10, layout)), ErrorCode::CollectiveMismatch);
        assert_eq!(code(job.alloc_array::<u8>(10, Layout::BlockCyclic(0))), ErrorCode::BadArgument);
        assert_eq!(code(job.alloc_array::<u64>(usize::MAX, Layout::Cyclic)), ErrorCode::SegmentFull);
        assert!(job.alloc_array::<u8>(0, Layout::Block)?.local().is_empty());
        job.alloc_array::<()>(usize::MAX, Layout::Block)?.put(usize::MAX - 1, &[()])?;

        let array = job.alloc_array::<u64>(9, Layout::Cyclic)?;
        assert_eq!(code(array.store(9, 1)), ErrorCode::OutOfBounds);
        assert_eq!(code(job.store(array.at(9), 1)), ErrorCode::OutOfBounds);
        assert_eq!(code(array.put(5, &[1; 5])), ErrorCode::OutOfBounds);
        assert_eq!(code(array.get(usize::MAX, &mut [1; 2])), ErrorCode::OutOfBounds);
        assert_eq!(code(array.scatter(&[0, 1, 9], &[1; 3])), ErrorCode::OutOfBounds);
        assert_eq!(code(array.scatter(&[0, 1], &[1; 3])), ErrorCode::BadArgument);
        assert_eq!(code(array.update(job.atomics(), AtomicOp::Add, &[(0, 1), (1, 1), (9, 1)])), ErrorCode::OutOfBounds);
        assert_eq!(code(array.local().put(1, &[1; 5])), ErrorCode::OutOfBounds);
        job.quiesce()?;
        assert!(array.local().iter().all(|value| value == 0));
        Ok(())
    });
}

#[test]
fn a_burst_of_updates_arrives_without_another_call() {
    on_both_kinds_of_memory(2, 8 * 600, |job, memory| {
        let (atomics, words) = (job.atomics::<u64>(), memory(1).cast::<u64>());
        if job.rank() == 0 {
            for index in 0..1800 {
                atomics.start_update(
                    if index / 100 == 3 { AtomicOp::Or } else { AtomicOp::Add },
                    words.at(index % 600),
                    1,
                )?;
            }
        }
        // An atomic on a word of the rank's own never polls.
        let own = memory(job.rank()).cast::<u64>();
        for index in if job.rank() == 0 { 0..1 } else { 0..600 } {
            while atomics.load(own.at(index))? != 3 {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
        atomics.store(memory(0).cast().at(0), 3)?;
        job.barrier()
    });
}
