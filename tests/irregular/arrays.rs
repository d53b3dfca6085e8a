//! Arrays and grids that their owners borrow, and batches of fetching atomics.

use farside::bytemuck::cast;
use farside::{AtomicOp, GlobalSlice, Grid, Layout, OwnedArray, Pattern, Signal};

use crate::*;

#[test]
fn what_is_written_in_place_is_shared_and_what_is_shared_is_there_in_place() {
    everywhere(3, |job| {
        for (length, layout) in
            [(0, Layout::Block), (2, Layout::Cyclic), (1000, Layout::BlockCyclic(7)), (200_000, Layout::Block)]
        {
            let mut array = OwnedArray::<u64>::new(job, length, layout)?;
            assert!(array.len() == length && array.local()?.iter().all(|&value| value == 0));
            let indices = array.indices();
            array.local_mut()?.iter_mut().zip(indices.clone()).for_each(|(value, index)| *value = index as u64);
            let every: Vec<usize> = (0..length).rev().step_by(length / 500 + 1).collect();
            array.share(|all| {
                let (mut whole, mut some) = (vec![0; length], vec![0; every.len()]);
                all.get(0, &mut whole).and_then(|()| all.gather(&every, &mut some))?;
                assert!(
                    whole.into_iter().eq(0..length as u64) && some.iter().zip(&every).all(|(&a, &b)| a == b as u64)
                );
                job.barrier()?;
                // The end of the phase completes them.
                all.start_update(job.atomics(), AtomicOp::Add, &Vec::from_iter((0..length).map(|index| (index, 1))))
                    .map(drop)
            })?;
            assert!(array.local()?.iter().copied().eq(indices.map(|index| index as u64 + 3)));
            array.free()?;
        }
        Ok(())
    });
}

#[test]
fn no_pointer_reaches_a_borrowed_part_be_it_stale_or_forged() {
    everywhere(2, |job| {
        let mut array = OwnedArray::<u64>::new(job, 2, Layout::Block)?;
        let (word, handler) = (job.alloc::<u64>(1)?, job.register(|_, _| Ok(()))?);
        let try_all = |part: GlobalSlice<u64>| {
            let near = word.on(part.rank());
            for outcome in [
                job.put(part, &[1]),
                job.get(part, &mut [0]),
                job.put_pattern(part, &[1], Pattern::Indexed(&[0])),
                job.start_copy(part, near).map(drop),
                job.start_copy(near, part).map(drop),
                job.atomics().store(part.at(0), 1),
                job.signal(part.at(0), Signal::Set(1)),
                job.request_long(part, handler, &[], &[1]),
                job.resolve(part).map(drop),
                job.local_address(part).map(drop),
                job.wait_for_word(part.at(0), |_| true).map(drop),
            ] {
                expect(outcome, ErrorCode::NotAttached);
            }
        };
        let stale = array.share(|all| {
            try_all(all.part(next(job)));
            expect(all.free(), ErrorCode::BadFree);
            Ok([all.part(0), all.part(1)])
        })?;
        let mine = array.local_mut()?;
        stale.into_iter().chain([0, 1].map(|rank| cast([1 << 32 | rank, 0, 1_u64]))).for_each(try_all);
        job.quiesce().map(|()| assert_eq!(mine, [0]))
    });
}

#[test]
fn an_array_whose_share_has_failed_is_never_borrowed_again() {
    everywhere(2, |job| {
        let new = || OwnedArray::<u8>::new(job, 2, Layout::Block);
        let mut arrays = [new()?, new()?, new()?, new()?];
        let error = expect(arrays[job.rank()].share(|_| Ok(())), ErrorCode::CollectiveMismatch);
        assert!(error.to_string().contains("`share` of the array at offset"), "{error}");
        assert_eq!(arrays[2].share(|all| all.load(1 + job.rank())).is_ok(), job.rank() == 0);
        assert_eq!(arrays[2].local()?, [0]);
        let unwind = || arrays[3].share::<()>(|_| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(unwind)).is_err());
        for index in [job.rank(), 3] {
            expect(arrays[index].local(), ErrorCode::CollectiveInProgress);
            expect(arrays[index].share(|_| Ok(())), ErrorCode::CollectiveInProgress);
        }
        arrays.into_iter().try_for_each(OwnedArray::free)
    });
}

#[test]
fn a_share_that_is_refused_at_once_leaves_the_array_as_it_was() {
    everywhere(2, |job| {
        let mut array = OwnedArray::<u8>::new(job, 2, Layout::Block)?;
        let barrier = job.start_barrier(None)?;
        expect(array.share(|_| Ok(())), ErrorCode::CollectiveInProgress);
        barrier.wait()?;
        assert_eq!(array.local()?, [0]);
        array.share(|_| Ok(())).and_then(|()| array.free())
    });
}

#[test]
fn an_owned_array_matches_no_other_allocation() {
    everywhere(2, |job| {
        let outcome = match job.rank() {
            0 => OwnedArray::<u8>::new(job, 128, Layout::Block).map(drop),
            _ => job.alloc_array::<u8>(128, Layout::Block).map(drop),
        };
        assert!(expect(outcome, ErrorCode::CollectiveMismatch).to_string().contains("`OwnedArray::new` of 64 bytes"));
        OwnedArray::<u8>::new(job, 128, Layout::Block)?.free()
    });
}

#[test]
fn many_arrays_share_few_segments_and_one_too_large_is_an_error() {
    everywhere(2, |job| {
        let arrays = (0..300).map(|_| OwnedArray::<u8>::new(job, 40_000, Layout::Block)).collect::<Result<Vec<_>>>()?;
        arrays.into_iter().try_for_each(OwnedArray::free)?;
        for length in [1 << 50, usize::MAX] {
            expect(OwnedArray::<u64>::new(job, length, Layout::Block), ErrorCode::SegmentTooLarge);
        }
        OwnedArray::<u8>::new(job, 1, Layout::Block)?.free()
    });
}

#[test]
fn a_grids_halos_and_blocks_hold_the_right_cells() {
    for (ranks, shape, halo) in [(1, [3, 4], 1), (3, [5, 20], 0), (4, [9, 7], 1), (6, [13, 20], 3)] {
        everywhere(ranks, |job| {
            let mut grid = Grid::<[usize; 3]>::new(job, shape, halo)?;
            let ([rows, columns], width) = (grid.indices(), grid.local_shape()[1]);
            let place = |position: usize| {
                [
                    (rows.start + position / width).wrapping_sub(halo),
                    (columns.start + position % width).wrapping_sub(halo),
                ]
            };
            for step in 1..=5 {
                for (position, cell) in grid.local_mut()?.iter_mut().enumerate() {
                    let [row, column] = place(position);
                    *cell = if rows.contains(&row) && columns.contains(&column) { [row, column, step] } else { [0; 3] };
                }
                grid.exchange_halos()?;
                for (position, &cell) in grid.local()?.iter().enumerate() {
                    let [row, column] = place(position);
                    assert_eq!(cell, if row < shape[0] && column < shape[1] { [row, column, step] } else { [0; 3] });
                }
            }
            let inner = if job.rank() == 0 { [1..shape[0], 2..shape[1] - 1] } else { [0..0, 0..0] };
            let cells = |[rows, columns]: [std::ops::Range<usize>; 2]| {
                rows.flat_map(move |row| columns.clone().map(move |column| [row, column]))
            };
            grid.put_all(inner.clone(), &Vec::from_iter(cells(inner).map(|[row, column]| [row, column, 9])))?;
            let (whole, mut values) = (shape.map(|side| 0..side), vec![[0; 3]; shape[0] * shape[1]]);
            expect(grid.get_all([0..shape[0] + 1, 0..0], &mut []), ErrorCode::OutOfBounds);
            grid.get_all(whole.clone(), &mut values)?;
            let step = |row, column| if row >= 1 && (2..shape[1] - 1).contains(&column) { 9 } else { 5 };
            assert!(values.into_iter().eq(cells(whole).map(|[row, column]| [row, column, step(row, column)])));
            grid.free()
        });
    }
}

#[test]
fn a_grid_that_cannot_be_cut_or_that_ranks_differ_on_is_an_error() {
    everywhere(3, |job| {
        expect(Grid::<u8>::new(job, [5, 5], 2), ErrorCode::BadArgument);
        expect(Grid::<u8>::new(job, [usize::MAX; 2], 1), ErrorCode::BadArgument);
        expect(Grid::<u8>::new(job, [9, 9 + job.rank()], 1), ErrorCode::CollectiveMismatch);
        expect(Grid::<u8>::new(job, [9, 9], job.rank()), ErrorCode::CollectiveMismatch);
        Ok(())
    });
}

#[test]
fn a_batch_of_fetches_gives_each_ticket_once_and_in_its_place() {
    everywhere(3, |job| {
        const EACH: usize = 7000;
        let counters = job.alloc_array::<u64>(7, Layout::Cyclic)?;
        counters.local().update(|index, counter| *counter = (index as u64) << 32);
        job.barrier()?;
        let updates: Vec<(usize, u64)> = (0..EACH).map(|turn| (turn * 3 % 7, 1)).collect();
        let mut tickets = Vec::new();
        for atomics in [job.atomics(), job.atomic_domain(&[AtomicOp::Add])?] {
            let olds = counters.fetch_update(atomics, AtomicOp::Add, &updates)?;
            assert!(olds.iter().zip(&updates).all(|(old, &(index, _))| old >> 32 == index as u64));
            tickets.extend(job.world().all_gather_varying(&olds)?.0);
        }
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq((0..7).flat_map(|index| (0..6000).map(move |ticket| index << 32 | ticket))));
        expect(counters.fetch_update(job.atomics(), AtomicOp::Store, &[(0, 1)]), ErrorCode::BadArgument);
        expect(counters.fetch_update(job.atomics(), AtomicOp::Add, &[(0, 1), (7, 1)]), ErrorCode::OutOfBounds);
        assert_eq!(counters.fetch_update(job.atomics(), AtomicOp::Load, &[(0, 0)])?, [6000]);
        Ok(())
    });
}
