//! Handlers that send, and the call that waits until they have all finished.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use farside::AtomicOp;
use farside::ops::Sum;

use crate::*;

#[test]
fn a_cascade_of_any_depth_takes_the_same_rounds() {
    let body = |depth: usize| {
        let (statistics, lines) = std::sync::mpsc::channel();
        let builder = farside::Builder::new().diagnostics(move |_, text| statistics.send(text.to_owned()).unwrap());
        let (job, mut hops) = (builder.set("FARSIDE_STATS", "on").init()?, 0);
        job.with_functions(|scope| {
            let hop = scope.function(|request, left: usize| {
                hops += 1;
                match left {
                    0 => Ok(()),
                    _ if left.is_multiple_of(2) => request.function().send(next(&job), &(left - 1)),
                    _ => request.function().push(next(&job), &(left - 1)),
                }
            })?;
            hop.send(next(&job), &depth)
        })?;
        // Where batches are forwarded, each of the two quiesces has two rounds more.
        let (rank, rounds) = (job.rank(), if std::env::var_os("FARSIDE_FORWARDING").is_some() { 11 } else { 7 });
        job.finalize()?;
        let text: String = lines.try_iter().collect();
        let counted = text.split_whitespace().skip_while(|&word| word != "quiesce").nth(1);
        assert!(hops == depth + 1 && (rank > 0 || counted == Some(&(3 * rounds).to_string())), "{text}");
        Ok(())
    };
    for depth in [0, 600] {
        configurations(3).into_iter().for_each(|test| test.run_unjoined(|_| body(depth)));
    }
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
fn threads_wait_for_room_that_each_others_messages_take() {
    for test in configurations(2) {
        test.set("FARSIDE_MESSAGE_MEMORY", "1MiB").run(|job| {
            let sink = job.function(|_, _: String| Ok(()))?;
            let (large, other) = ("x".repeat(600_000), next(job));
            let send = || (0..10).try_for_each(|_| sink.send(other, &large).and_then(|()| sink.call(other, &large)));
            std::thread::scope(|scope| [scope.spawn(send), scope.spawn(send)].map(|it| it.join().unwrap()))
                .into_iter()
                .collect::<Result<()>>()?;
            job.quiesce()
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
