//! Handlers that send, and the call that waits until they have all finished.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use farside::ops::Sum;
use farside::{AtomicOp, Path};

use crate::*;

#[test]
fn a_cascade_of_any_depth_takes_the_same_rounds() {
    let body = |job: &Job| {
        let mut rounds = Vec::new();
        let (hops, size) = (Arc::new(AtomicUsize::new(0)), job.size());
        let counted = hops.clone();
        let hop = job.function(move |request, left: usize| {
            counted.fetch_add(1, SeqCst);
            let (function, next) = (request.function(), (request.rank() + 1) % size);
            match left {
                0 => Ok(()),
                _ if left.is_multiple_of(2) => function.send(next, &(left - 1)),
                _ => function.push(next, &(left - 1)),
            }
        })?;
        for depth in [0, 1, 10, 600] {
            hop.send(next(job), &depth)?;
            let before = job.traffic().far_collectives.operations;
            job.quiesce_fully()?;
            rounds.push(job.traffic().far_collectives.operations - before);
            (job.defer_handlers(), job.barrier()).1?;
            assert_eq!(hops.swap(0, SeqCst), depth + 1);
            (job.defer_handlers(), job.barrier()).1?;
        }
        // For a rank that shares no memory, each round is the same messages.
        let is_counted = (0..3).filter(|&rank| job.path_to(rank) == Ok(Path::Smp)).count() <= 1;
        assert!(!is_counted || (rounds[0] > 0 && rounds == [rounds[0]; 4]), "{rounds:?}");
        Ok(())
    };
    configurations(3).into_iter().for_each(|test| test.set("FARSIDE_STATS", "on").run(body));
}

#[test]
fn handlers_that_flood_each_other_never_wait_and_their_calls_and_atomics_are_complete_at_the_end() {
    for threads in [0, 3] {
        everywhere(4, |job| {
            if threads > 0 {
                job.start_handler_threads(threads)?;
            }
            let (leaves, mut notes) = (job.alloc::<u64>(1)?.on(3).at(0), 0_u64);
            job.with_functions(|scope| {
                let note = scope.function(|_, _: Vec<u8>| {
                    notes += 1;
                    Ok(())
                })?;
                let split = scope.function(move |request, (depth, ballast): (u32, Vec<u8>)| {
                    if depth == 0 {
                        job.atomics().start_update(AtomicOp::Add, leaves, 1)?;
                        return note.start_call(request.source(), &ballast).map(drop);
                    }
                    (0..4).try_for_each(|rank| request.function().send(rank, &(depth - 1, ballast.clone())))
                })?;
                split.send(job.rank(), &(5, vec![0; 300]))
            })?;
            assert_eq!((job.load(leaves)?, job.world().all_reduce_one(notes, Sum)?), (4096, 4096));
            Ok(())
        });
    }
}

#[test]
fn an_untyped_handler_can_start_a_cascade_and_finalize_ends_it() {
    for test in configurations(3) {
        test.run_unjoined(|_| {
            let (job, hops) = (farside::init()?, Arc::new(AtomicUsize::new(0)));
            let counted = hops.clone();
            let hop = job.function(move |request, left: usize| {
                counted.fetch_add(1, SeqCst);
                left.checked_sub(1).map_or(Ok(()), |left| request.function().push((request.rank() + 1) % 3, &left))
            })?;
            let start = job.register(move |token, _| {
                expect(hop.call(0, &0), ErrorCode::InHandler);
                hop.push(token.source(), &99)
            })?;
            job.barrier()?;
            job.request(next(&job), start, &[], &[])?;
            job.finalize().map(|()| assert_eq!(hops.load(SeqCst), 100))
        });
    }
}

#[test]
fn a_cascade_that_outgrows_its_bound_is_an_error_and_still_ends() {
    for test in configurations(2) {
        test.set("FARSIDE_MESSAGE_MEMORY", "100KiB").run(|job| {
            let (mut sent, mut received, other) = (0, 0, next(job));
            let outcome = job.with_functions(|scope| {
                let sink = scope.function(|_, _: Vec<u8>| {
                    received += 1;
                    Ok(())
                })?;
                let sent = &mut sent;
                let flood = scope.function(move |_, (): ()| -> Result<()> {
                    loop {
                        sink.send(job.rank(), &vec![0; 1000])?;
                        *sent += 1;
                    }
                })?;
                flood.send(other, &())
            });
            expect_located(outcome, ErrorCode::BacklogFull);
            assert!(sent > 90 && sent == received);
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_only_quiesces_is_named_to_one_that_quiesces_fully() {
    everywhere(2, |job| {
        let outcome = if job.rank() == 0 { job.quiesce() } else { job.quiesce_fully() };
        assert!(expect(outcome, ErrorCode::CollectiveMismatch).to_string().contains("rank 1 is in `quiesce_fully`"));
        job.quiesce_fully()
    });
}
