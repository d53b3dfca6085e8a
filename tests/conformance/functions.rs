//! Typed messages, aggregators and quiescence.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use farside::{AtomicOp, Builder, ErrorCode, GlobalPtr};

use crate::{Count, code, configurations, everywhere, opposite};

#[test]
fn a_function_can_be_called_as_soon_as_it_is_registered() {
    everywhere(4, |job| {
        for round in 0..5 {
            let describe =
                job.register_function(move |token, extra: usize| Ok([token.rank(), token.source(), round + extra]))?;
            let replies: Vec<_> = (0..job.size()).map(|rank| describe.start_call(rank, 10 * rank)).collect();
            for (rank, reply) in replies.into_iter().enumerate().rev() {
                assert_eq!(reply?.wait()?, [rank, job.rank(), round + 10 * rank]);
            }
        }
        let word = job.alloc::<u8>(1)?.on(job.rank()).at(0);
        let poke = job.register_function(|token, word: GlobalPtr<u8>| token.put(word, &[42]))?;
        let reply = poke.start_call(opposite(job), word)?;
        while !reply.test()? {
            std::thread::yield_now();
        }
        assert_eq!(job.load(word)?, 42);
        reply.wait()
    });
}

#[test]
fn ranks_that_register_different_functions_are_told_and_can_go_on() {
    everywhere(2, |job| {
        let mismatch = match job.rank() {
            0 => job.register_function(|_, value: u32| Ok(value)).err(),
            _ => job.register_function(|_, value: u32| Ok(value + 1)).err(),
        };
        let mismatch = mismatch.unwrap();
        assert!(
            mismatch.code() == ErrorCode::CollectiveMismatch && mismatch.to_string().contains("line"),
            "{mismatch}"
        );
        fn identity<T: bytemuck::Pod>(job: &farside::Job) -> farside::Result<()> {
            job.register_function(|_, value: T| Ok(value)).map(drop)
        }
        assert_eq!(
            code(if job.rank() == 0 { identity::<u32>(job) } else { identity::<f32>(job) }),
            ErrorCode::CollectiveMismatch
        );
        assert_eq!(code(identity::<[[u64; 4096]; 3]>(job)), ErrorCode::MessageTooLarge);

        let double = job.register_function(|_, value: u32| Ok(2 * value))?;
        assert_eq!((double.call(opposite(job), 21)?, code(double.call(2, 0))), (42, ErrorCode::NoSuchRank));
        Ok(())
    });
}

#[test]
fn a_functions_error_or_panic_reaches_its_caller() {
    everywhere(2, |job| {
        let outside = job.alloc::<u8>(1)?.on(0).at(1);
        let fail = job.register_function(move |token, panics: u8| {
            assert!(panics == 0, "on purpose");
            token.put(outside, &[1])
        })?;
        assert_eq!(code(fail.call(opposite(job), 0)), ErrorCode::OutOfBounds);
        let panic = fail.call(opposite(job), 1).unwrap_err();
        assert!(panic.code() == ErrorCode::HandlerPanicked && panic.to_string().contains("on purpose"), "{panic}");
        job.barrier()?;
        drop(fail.start_call(opposite(job), 0)?);
        assert_eq!(code(job.quiesce()), ErrorCode::OutOfBounds);
        Ok(())
    });
}

#[test]
fn quiesce_applies_what_every_thread_started() {
    const ITEMS: usize = 3000;
    everywhere(4, |job| {
        let (sum, batches, replies) = (Arc::new(AtomicUsize::new(0)), Count::default(), Count::default());
        let aggregator = job.aggregator({
            let (sum, batches) = (sum.clone(), batches.clone());
            move |_, items: &[usize]| {
                batches.add();
                sum.fetch_add(items.iter().sum(), SeqCst);
                Ok(())
            }
        })?;
        let count_reply = replies.handler(job)?;
        let echo = job.register(move |token, _| token.reply(count_reply, &[], &[]))?;
        let words = job.alloc::<u64>(3)?;
        let (far, threads) = (words.on(opposite(job)), 2);
        for round in 1..=2 {
            std::thread::scope(|scope| {
                for thread in 0..threads {
                    let aggregator = &aggregator;
                    scope.spawn(move || {
                        (0..ITEMS * job.size()).for_each(|item| aggregator.push(item % job.size(), 1).unwrap());
                        job.start_put(far.at(thread), &[round as u64]).unwrap();
                        job.atomics().start_update(AtomicOp::Add, far.at(2), 1).unwrap();
                        job.request(far.rank(), echo, &[], &[]).unwrap();
                    });
                }
            });
            job.quiesce()?;
            let mut own = [0; 3];
            job.get(words.on(job.rank()), &mut own)?;
            assert_eq!(own, [round as u64, round as u64, (threads * round) as u64]);
            assert_eq!((sum.load(SeqCst), replies.get()), (round * threads * ITEMS * job.size(), round * threads));
            job.barrier()?;
        }
        assert!(batches.get() < sum.load(SeqCst) / 30, "{} batches", batches.get());
        assert_eq!(code(aggregator.push(job.size(), 1)), ErrorCode::NoSuchRank);
        Ok(())
    });
}

#[test]
fn quiesce_waits_for_a_handler_that_another_thread_is_running() {
    everywhere(2, |job| {
        let finished = Count::default();
        let slow = job.register_function({
            let finished = finished.clone();
            move |_, (): ()| {
                std::thread::sleep(Duration::from_millis(150));
                Ok(finished.add())
            }
        })?;
        job.start_handler_thread()?;
        job.barrier()?;
        slow.send(opposite(job), ())?;
        std::thread::sleep(Duration::from_millis(30));
        job.quiesce()?;
        assert_eq!(finished.get(), 1);
        Ok(())
    });
}

#[test]
fn quiesce_returns_while_other_threads_keep_sending() {
    everywhere(2, |job| {
        let (sent, answered, stop) = (Count::default(), Count::default(), AtomicBool::new(false));
        let done = answered.handler(job)?;
        let slow = job.register(move |token, _| {
            std::thread::sleep(Duration::from_millis(1));
            token.reply(done, &[], &[])
        })?;
        job.start_handler_thread()?;
        job.barrier()?;
        std::thread::scope(|scope| {
            // The peer always has requests waiting, but never many.
            scope.spawn(|| {
                while !stop.load(SeqCst) {
                    if sent.get() < answered.get() + 8 && job.try_request(opposite(job), slow, &[], &[]).unwrap() {
                        sent.add();
                    } else {
                        std::thread::sleep(Duration::from_micros(200));
                    }
                }
            });
            let outcome = (1..=3).try_fold(true, |is_right, round| {
                job.wait_until(|| sent.get() >= 8 * round)?;
                let before = sent.get();
                job.quiesce().map(|()| is_right && answered.get() >= before)
            });
            stop.store(true, SeqCst);
            outcome.map(|is_right| assert!(is_right))
        })
    });
}

#[test]
fn quiesce_sends_nothing_to_a_rank_that_has_had_no_request_since_the_last() {
    for test in configurations(2) {
        test.set("FARSIDE_STATS", "on").run(|job| {
            job.request(opposite(job), Count::default().handler(job)?, &[], &[])?;
            job.quiesce()?;
            let before = job.traffic().far_messages;
            job.quiesce()?;
            assert_eq!(job.traffic().far_messages, before);
            Ok(())
        });
    }
}

#[test]
fn the_yield_hook_is_not_called_while_an_aggregator_waits_with_its_lock() {
    for test in configurations(2) {
        test.run_unjoined(|rank| {
            let (yields, arrived) = (Count::default(), Count::default());
            let (hook, counter) = (yields.clone(), arrived.clone());
            let job = Builder::new().yield_hook(move || _ = hook.add()).init()?;
            let aggregator = job.aggregator(move |_, _: &[[u8; 512]]| Ok(_ = counter.add()))?;
            let (ignore, flag) = (Count::default().handler(&job)?, job.alloc::<u8>(1)?.on(1).at(0));
            let guard = job.defer_handlers();
            job.barrier()?;
            if rank == 0 {
                drop(guard);
                // It fills the queue, so that the batches wait until rank 1 polls.
                for _ in 0..3 {
                    while job.try_request(1, ignore, &[], &[0; 512])? {}
                    std::thread::sleep(Duration::from_millis(5));
                }
                job.store(flag, 1)?;
                let before = yields.get();
                (0..100).try_for_each(|_| aggregator.push(1, [0; 512]))?;
                aggregator.flush()?;
                assert_eq!(yields.get(), before);
                job.wait_until(|| yields.get() > before)?;
            } else {
                // A load from this rank's own segment does not poll.
                while job.load(flag)? == 0 {
                    std::thread::sleep(Duration::from_millis(1));
                }
                std::thread::sleep(Duration::from_millis(50));
                drop(guard);
                arrived.reach(&job, 1)?;
            }
            drop(aggregator);
            job.finalize()
        });
    }
}

#[test]
fn an_aggregator_that_is_dropped_loses_nothing() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(32))]
    struct Wide([u64; 4]);

    everywhere(2, |job| {
        let arrived = Count::default();
        let counter = arrived.clone();
        let aggregator = job.aggregator(move |_, items: &[Wide]| {
            items.iter().for_each(|item| assert_eq!(item.0, [counter.add() as u64; 4]));
            Ok(())
        })?;
        (0..5).try_for_each(|item| aggregator.push(opposite(job), Wide([item; 4])))?;
        drop(aggregator);
        arrived.reach(job, 5)
    });
}
