//! Awaiting each kind of operation, under an executor that polls only when it is woken.

use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use farside::ops::Sum;
use farside::{AtomicOp, Operation, SharedJob};

use crate::*;

struct Bell(Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// The output, and how many polls it took.
fn count_polls<F: IntoFuture>(future: F) -> (F::Output, usize) {
    let ((bell, rung), mut future) = (channel(), pin!(future.into_future()));
    let waker = Waker::from(Arc::new(Bell(bell)));
    for polls in 1.. {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return (output, polls),
            Poll::Pending => rung.recv().unwrap(),
        }
    }
    unreachable!()
}

#[track_caller]
fn finish<F: IntoFuture>(future: F) -> F::Output {
    let (output, polls) = count_polls(future);
    assert!(polls <= 3, "{polls} polls");
    output
}

fn poll_once<F: Future>(future: std::pin::Pin<&mut F>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

#[test]
fn every_kind_of_operation_is_woken_and_not_polled_in_a_loop() {
    everywhere(3, |job| {
        let (bytes, word) = (job.alloc::<u8>(4 << 20)?.on(next(job)), job.alloc::<u64>(1)?.on(next(job)).at(0));
        let (plain, double) = (
            job.register_function(|_, number: u8| Ok(number + 1))?,
            job.function(|_, text: String| Ok(text.repeat(2)))?,
        );
        let team = job.world().duplicate()?;
        // The others then have to wait for this rank.
        let dawdle = || std::thread::sleep(Duration::from_millis(if job.rank() == 1 { 30 } else { 0 }));
        finish(job.completion(job.start_put(bytes, &[1, 2])?))?;
        assert_eq!(finish(job.start_get(bytes, vec![0; 2])?)?, [1, 2]);
        assert_eq!(finish(job.start_put_owned(bytes, vec![3])?)?, [3]);
        let large = finish(job.put_async(bytes, pattern(job.rank(), 4 << 20)))?;
        assert!(finish(job.get_async(bytes, vec![0; 4 << 20]))? == large);
        expect(finish(job.get_async(bytes, vec![0; 5 << 20])), ErrorCode::OutOfBounds);
        assert_eq!(finish(job.atomics().start_fetch(AtomicOp::Add, word, 5)?)?, 0);
        dawdle();
        finish(job.start_barrier(None)?)?;
        dawdle();
        assert_eq!(finish(plain.start_call(next(job), 1)?)?, 2);
        dawdle();
        assert_eq!(finish(double.start_call(next(job), &"ab".into())?)?, "abab");
        dawdle();
        finish(team.start_barrier()?)?;
        dawdle();
        assert_eq!(finish(team.start_all_reduce(vec![1; 10_000], Sum)?)?, [3; 10_000]);
        job.barrier()
    });
}

#[test]
fn every_kind_of_operation_is_tested_and_waited_for_alike() {
    fn spin<O: Operation>(mut operation: O) -> Result<O::Value> {
        while !operation.test()? {
            std::thread::yield_now();
        }
        operation.wait()
    }
    everywhere(2, |job| {
        let words = job.alloc::<u64>(1)?.on(next(job));
        let (plain, length) =
            (job.register_function(|_, number: u8| Ok(number))?, job.function(|_, text: String| Ok(text.len()))?);
        spin(job.completion(job.start_put(words, &[4])?))?;
        assert_eq!(spin(job.atomics().start_fetch(AtomicOp::Add, words.at(0), 1)?)?, 4);
        assert_eq!(spin(job.start_get(words, vec![0])?)?, [5]);
        assert_eq!(
            (spin(plain.start_call(next(job), 6)?)?, spin(length.start_call(next(job), &"seven".into())?)?),
            (6, 5)
        );
        assert_eq!(spin(job.world().start_all_reduce(vec![4], Sum)?)?, [8]);
        spin(job.start_barrier(Some(9))?)
    });
}

#[test]
fn starting_calls_never_waits_for_a_target_that_does_not_poll() {
    everywhere(2, |job| {
        let (echo, started) = (job.function(|_, bytes: Vec<u8>| Ok(bytes.len()))?, job.alloc::<u8>(1)?.on(1).at(0));
        if job.rank() == 1 {
            while job.load(started)? == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
            return job.barrier();
        }
        let calls: Vec<_> = (0..5000).map(|_| echo.start_call(1, &vec![0; 200])).collect::<Result<_>>()?;
        job.store(started, 1)?;
        calls.into_iter().rev().try_for_each(|call| finish(call).map(|length| assert_eq!(length, 200)))?;
        job.barrier()
    });
}

#[test]
fn a_future_that_is_dropped_or_forgotten_still_takes_effect_and_harms_no_memory() {
    everywhere(2, |job| {
        const LENGTH: usize = 4 << 20;
        let (memory, mut calls) = (job.alloc::<u8>(2 * LENGTH)?, 0);
        job.with_functions(|scope| {
            let count = scope.function(|_, (): ()| {
                calls += 1;
                Ok(vec![0_u8; 100_000])
            })?;
            for half in 0..2 {
                let far = memory.on(next(job)).slice(half * LENGTH..);
                let mut futures = (
                    Box::pin(job.put_async(far, vec![7; LENGTH])),
                    Box::pin(job.get_async(far, vec![0; LENGTH])),
                    Box::pin(job.start_get(far, vec![0; LENGTH])?.into_future()),
                    Box::pin(count.start_call(next(job), &())?.into_future()),
                );
                let _ = (poll_once(futures.0.as_mut()), poll_once(futures.1.as_mut()));
                let _ = (poll_once(futures.2.as_mut()), poll_once(futures.3.as_mut()));
                if half == 0 { drop(futures) } else { std::mem::forget(futures) }
            }
            let fresh = [(); 4].map(|()| vec![1_u8; LENGTH]);
            job.quiesce()?;
            assert!([LENGTH, 2 * LENGTH].iter().all(|end| job.load(memory.on(job.rank()).at(end - 1)) == Ok(7)));
            job.barrier().map(|()| assert!(fresh.iter().all(|bytes| *bytes == vec![1; LENGTH])))
        })?;
        assert_eq!(calls, 2);
        Ok(())
    });
}

#[test]
fn every_flush_that_covers_a_dropped_put_finishes_it() {
    everywhere(2, |job| {
        const LENGTH: usize = 8 << 20;
        let far = job.alloc::<u8>(LENGTH)?.on(next(job));
        for fill in [1, 2] {
            let _ = poll_once(pin!(job.put_async(far, vec![fill; LENGTH])));
            if fill == 1 { job.flush_to(next(job)) } else { job.raw().current_lane().flush() }?;
            assert_eq!(job.load(far.at(LENGTH - 1))?, fill);
        }
        job.barrier()
    });
}

#[test]
fn a_call_whose_future_is_dropped_is_no_stall() {
    configurations(2).remove(0).set("FARSIDE_STALL_ABORT", 1).run(|job| {
        let function = job.function(|_, (): ()| Ok(()))?;
        job.barrier()?;
        // Rank 1 runs no handler meanwhile, so the call stays open.
        let deferred = (job.rank() == 1).then(|| job.defer_handlers());
        std::thread::sleep(Duration::from_millis(100));
        if job.rank() == 0 {
            let mut future = Box::pin(function.start_call(1, &())?.into_future());
            let _ = poll_once(future.as_mut());
            std::thread::sleep(Duration::from_millis(100));
        }
        std::thread::sleep(Duration::from_millis(2500));
        drop(deferred);
        job.quiesce()
    });
}

#[test]
fn a_lost_peer_completes_every_future() {
    for test in configurations(2) {
        test.run_unjoined(|rank| {
            let job = SharedJob::from(farside::init()?);
            let (never, team) = (job.function(|_, (): ()| Ok(()))?, job.world().duplicate()?);
            let has_left = job.alloc::<u8>(1)?.on(0).at(0);
            if rank == 1 {
                job.store(has_left, 1)?;
                std::thread::sleep(Duration::from_millis(200));
                return Ok(());
            }
            job.wait_until(|| job.load(has_left) == Ok(1))?;
            let (call, sum, barrier) =
                (never.start_call(1, &())?, team.start_all_reduce(vec![1], Sum)?, job.start_barrier(None)?);
            std::thread::scope(|scope| {
                scope.spawn(|| expect(finish(call), ErrorCode::PeerLost));
                scope.spawn(|| expect(finish(sum), ErrorCode::PeerLost));
                expect(finish(barrier), ErrorCode::PeerLost);
            });
            Ok(())
        });
    }
}

#[test]
fn a_waker_that_panics_fails_the_job_and_ends_every_other_await() {
    struct Faulty;
    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    for test in configurations(2) {
        test.run_unjoined(|rank| {
            let job = farside::init()?;
            let (first, never) = (job.world().duplicate()?, job.world().duplicate()?);
            let is_waiting = job.alloc::<u8>(1)?.on(1).at(0);
            if rank == 1 {
                job.wait_until(|| job.load(is_waiting) == Ok(1))?;
                expect(first.barrier().and_then(|()| job.barrier()), ErrorCode::HandlerPanicked);
                return Ok(());
            }
            let (mut faulty, waker) = (pin!(first.start_barrier()?.into_future()), Waker::from(Arc::new(Faulty)));
            assert!(faulty.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            let other = never.start_barrier()?;
            job.start_put(is_waiting, &[1])?;
            expect(finish(other), ErrorCode::HandlerPanicked);
            Ok(())
        });
    }
}

#[test]
fn an_awaited_call_does_not_take_another_messages_error() {
    everywhere(1, |job| {
        let picky = job.function(|_, fails: bool| if fails { Err(Error::other("unrelated")) } else { Ok(7) })?;
        picky.send(0, &true)?;
        assert_eq!(finish(picky.start_call(0, &false)?)?, 7);
        expect(job.poll(), ErrorCode::Program);
        Ok(())
    });
}

#[test]
fn tokio_tasks_own_the_job_and_one_that_panics_harms_no_other() {
    for test in configurations(2) {
        test.run_unjoined(|_| {
            let job = SharedJob::from(farside::init()?);
            let (echo, words) = (job.function(|_, number: u64| Ok(number))?, job.alloc::<u64>(1)?);
            let task = |number: u64| {
                let (job, echo) = (job.clone(), echo.clone());
                async move {
                    let fetch = job.atomics().start_fetch(AtomicOp::Add, words.on(next(&job)).at(0), 1)?;
                    let call = echo.start_call(next(&job), &number)?;
                    if number == 13 {
                        std::panic::resume_unwind(Box::new(()));
                    }
                    Ok::<_, Error>(fetch.await? < 3000 && call.await? == number)
                }
            };
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                for (number, task) in
                    (0..3000).map(|number| tokio::spawn(task(number))).collect::<Vec<_>>().into_iter().enumerate()
                {
                    assert_eq!(task.await.ok(), (number != 13).then_some(Ok(true)));
                }
                job.start_barrier(None)?.await
            })?;
            assert_eq!(job.load(words.on(job.rank()).at(0))?, 3000);
            job.finalize()
        });
    }
}
