//! Functions over serde values: what arrives, in which order, and each way in which one can fail.

use std::collections::BTreeMap;

use farside::{Layout, SharedJob};
use serde::{Deserialize, Serialize};

use crate::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Tree {
    Empty,
    Leaf(Option<bool>, String),
    Branch(BTreeMap<u64, Tree>, Vec<u8>),
}

#[test]
fn values_of_any_size_go_and_come_back() {
    everywhere(3, |job| {
        let (echo, most) = (job.function(|request, tree: Tree| Ok((request.source(), tree)))?, job.max_medium());
        let leaves = BTreeMap::from([(1, Tree::Empty), (u64::MAX, Tree::Leaf(Some(true), "é\0".into()))]);
        for length in [0, 1, 300_000].into_iter().chain(220..240).chain(most - 34..most - 20) {
            let tree = Tree::Branch(leaves.clone(), pattern(length, length));
            for rank in [next(job), job.rank()] {
                assert!(echo.call(rank, &tree)? == (job.rank(), tree.clone()), "{length}");
            }
        }
        job.quiesce()
    });
}

#[test]
fn sends_keep_their_order_and_pushes_all_arrive_by_quiesce() {
    everywhere(3, |job| {
        let (mut sent, mut pushed, mut units) = (vec![0; 3], vec![0; 3], 0);
        let length = |number: usize| if number % 500 == 7 { 70_000 } else { number % 40 };
        job.with_functions(|scope| {
            let send = scope.function(|request, (number, bytes): (usize, Vec<u8>)| {
                assert_eq!((number, bytes.len()), (sent[request.source()], length(number)));
                sent[request.source()] += 1;
                Ok(())
            })?;
            let push = scope.function(|request, bytes: Vec<u8>| {
                pushed[request.source()] += bytes.len();
                Ok(())
            })?;
            let unit = scope.function(|_, (): ()| {
                units += 1;
                Ok(())
            })?;
            for (number, rank) in (0..1500).flat_map(|number| (0..3).map(move |rank| (number, rank))) {
                send.send(rank, &(number, vec![0; length(number)]))?;
                push.push(rank, &vec![0; length(number)])?;
                unit.push(rank, &())?;
            }
            Ok(())
        })?;
        assert_eq!((sent, pushed, units), (vec![1500; 3], vec![(0..1500).map(length).sum(); 3], 4500));
        Ok(())
    });
}

#[test]
fn a_flush_delivers_without_any_collective_call_and_aggregators_name_the_true_source() {
    everywhere(5, |job| {
        let counts = job.alloc::<u64>(2)?.on(job.rank());
        let (sender, receiver) = std::sync::mpsc::channel();
        let plain = job.aggregator(move |token, items: &[[usize; 2]]| {
            items.iter().for_each(|&[source, number]| sender.send((source == token.source(), source, number)).unwrap());
            Ok(())
        })?;
        job.with_functions(|scope| {
            let add = scope.function(|_, more: u64| job.atomics().fetch_add(counts.at(0), more).map(drop))?;
            for (number, rank) in (0..2000).flat_map(|number| (0..5).map(move |rank| (number, rank))) {
                add.push(rank, &1).and_then(|()| plain.push(rank, [job.rank(), number]))?;
            }
            add.flush()?;
            job.wait_for_word(counts.at(0), |count| count == 10_000).map(drop)?;
            job.quiesce()?;
            let mut turns = [0; 5];
            for (is_true, source, number) in receiver.try_iter() {
                assert!(is_true && number == std::mem::replace(&mut turns[source], number + 1));
            }
            assert_eq!(turns, [2000; 5]);
            Ok(())
        })
    });
}

#[test]
fn a_handlers_error_or_panic_reaches_its_caller_or_else_spoils_no_other_item() {
    everywhere(2, |job| {
        let mut handled = 0;
        job.with_functions(|scope| {
            let picky = scope.function(|_, Odd(number)| {
                assert_ne!(number, 3, "this panic is expected");
                handled += 1;
                if number == 4 { Err(Error::other("no\nfours")) } else { Ok(Odd(number / 5)) }
            })?;
            let call = |number| picky.call(next(job), &Odd(number));
            expect_located(call(1), ErrorCode::BadValue);
            expect_located(call(2), ErrorCode::BadValue);
            expect_located(call(3), ErrorCode::HandlerPanicked);
            assert_eq!(
                expect(call(4), ErrorCode::Program).to_string(),
                format!("PROGRAM: on rank {}, no fours", next(job))
            );
            expect_located(call(5), ErrorCode::BadValue);
            expect_located(call(10), ErrorCode::BadValue);
            expect(picky.call(2, &Odd(0)), ErrorCode::NoSuchRank);
            // No rank may get the next error while it is still in the call before.
            let meet = || (job.defer_handlers(), job.barrier()).1;
            job.quiesce().and_then(|()| meet())?;
            [0, 3, 0, 0].into_iter().try_for_each(|number| picky.push(next(job), &Odd(number)))?;
            expect_located(job.quiesce(), ErrorCode::HandlerPanicked);
            meet()?;
            [0, 1, 0].into_iter().try_for_each(|number| picky.push(next(job), &Odd(number)))?;
            expect_located(job.quiesce(), ErrorCode::BadValue);
            Ok(())
        })?;
        assert_eq!(handled, 3 + 3 + 2);
        Ok(())
    });
}

#[test]
fn ranks_that_differ_in_a_type_all_get_an_error_with_the_line() {
    fn register<T: farside::Value>(job: &Job) -> Result<()> {
        job.function(|_, _: T| Ok(())).map(drop)
    }
    everywhere(2, |job| {
        let outcome = if job.rank() == 0 { register::<Vec<u8>>(job) } else { register::<String>(job) };
        assert!(expect(outcome, ErrorCode::CollectiveMismatch).to_string().contains("at line"));
        assert_eq!(job.function(|_, text: String| Ok(text.len()))?.call(next(job), &"four".into())?, 4);
        job.quiesce()
    });
}

#[test]
fn a_value_over_the_limit_is_refused_at_once() {
    for test in configurations(2) {
        test.set("FARSIDE_MESSAGE_MEMORY", "200KiB").run(|job| {
            let grow = job.function(|_, bytes: Vec<u8>| Ok(bytes.repeat(100)))?;
            expect_located(grow.call(next(job), &vec![0; 205_000]), ErrorCode::MessageTooLarge);
            expect_located(grow.push(next(job), &vec![0; 205_000]), ErrorCode::MessageTooLarge);
            expect_located(grow.call(next(job), &vec![0; 3000]), ErrorCode::MessageTooLarge);
            expect_located(job.world().all_gather_values(&vec![0_u8; 205_000]), ErrorCode::MessageTooLarge);
            assert_eq!(grow.call(next(job), &vec![0; 2000])?.len(), 200_000);
            job.quiesce()
        });
    }
}

#[test]
fn a_scope_frees_its_handlers_however_it_ends_and_a_later_call_is_an_error() {
    everywhere(2, |job| {
        let (array, held) = (job.alloc_array::<u64>(2, Layout::Block)?, std::sync::Arc::new(()));
        let mut escaped = Vec::new();
        for ending in ["well", "error", "panic"] {
            let run = || {
                job.with_functions(|scope| {
                    let held = held.clone();
                    let read =
                        scope.function(move |_, index: usize| array.load(index).map(|value| (*held, value).1))?;
                    assert_eq!(read.call(next(job), &1)?, 0);
                    escaped.push(read);
                    job.barrier()?;
                    match ending {
                        "well" => Ok(()),
                        "error" => Err(Error::other("given up")),
                        _ => std::panic::resume_unwind(Box::new(())),
                    }
                })
            };
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
            assert_eq!((matches!(outcome, Ok(Ok(()))), std::sync::Arc::strong_count(&held)), (ending == "well", 1));
        }
        job.barrier()?;
        escaped.iter().for_each(|read| drop(expect_located(read.call(next(job), &0), ErrorCode::NoSuchHandler)));
        job.quiesce_fully()
    });
}

#[test]
fn handles_that_outlive_the_job_give_errors_and_finalize_frees_a_handler_that_owns_the_job() {
    for test in configurations(2) {
        test.run_unjoined(|_| {
            let (job, held) = (SharedJob::from(farside::init()?), std::sync::Arc::new(()));
            let (words, own, inside) = (job.alloc::<u64>(1)?, job.clone(), held.clone());
            let add =
                job.function(move |_, more: u64| own.atomics().fetch_add(words.on(0).at(0), more).map(|_| *inside))?;
            add.call(next(&job), &1)?;
            let (other, array) = (job.clone(), job.clone());
            let array = array.alloc_array::<u8>(2, Layout::Block)?;
            job.finalize()?;
            assert_eq!(std::sync::Arc::strong_count(&held), 1);
            for rank in 0..2 {
                expect(add.send(rank, &1), ErrorCode::PeerLost);
                expect(other.load(words.on(rank).at(0)), ErrorCode::PeerLost);
                expect(array.load(rank), ErrorCode::PeerLost);
            }
            assert_eq!(array.local().len(), 1);
            expect(other.barrier(), ErrorCode::PeerLost);
            expect(other.clone().finalize(), ErrorCode::PeerLost);
            Ok(())
        });
    }
}
