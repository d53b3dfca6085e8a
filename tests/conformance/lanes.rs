//! Lanes: what stays in order, what each kind of flush completes, and handlers on several threads.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use farside::raw::RawTransfer;
use farside::{AtomicOp, Signal};

use crate::threads::{THREADS, on_threads};
use crate::*;

#[test]
fn each_threads_requests_and_their_replies_keep_their_order() {
    const EACH: usize = 400;
    everywhere(2, |job| {
        let in_turn =
            |counts: Arc<[Count]>| move |args: &[u32]| assert_eq!(counts[args[0] as usize].add(), args[1] as usize);
        let [requests, replies]: [Arc<[Count]>; 2] = [(); 2].map(|()| (0..THREADS).map(|_| Count::default()).collect());
        let (check_request, check_reply) = (in_turn(requests.clone()), in_turn(replies.clone()));
        let answer = job.register(move |_, message| {
            check_reply(message.args());
            Ok(())
        })?;
        let ask = job.register(move |token, message| {
            check_request(message.args());
            token.reply(answer, message.args(), &[])
        })?;
        job.barrier()?;
        on_threads(|thread| {
            (0..EACH).try_for_each(|turn| job.request(opposite(job), ask, &[thread as u32, turn as u32], &[7; 100]))
        })?;
        // The threads have ended, and nobody is left to poll their lanes.
        job.quiesce()?;
        assert!(requests.iter().chain(&*replies).all(|count| count.get() == EACH));
        Ok(())
    });
}

#[test]
fn an_event_can_be_waited_for_on_another_thread() {
    on_both_kinds_of_memory(2, 1 << 20, |job, memory| {
        let (far, bytes) = (memory(opposite(job)), pattern(job.rank(), 1 << 20));
        let event = std::thread::scope(|scope| scope.spawn(|| job.start_put(far, &bytes)).join().unwrap())?;
        job.wait(event)?;
        assert!(fetch(job, far)? == bytes);
        job.barrier()
    });
}

#[test]
fn a_lane_whose_thread_computes_still_sends_while_another_polls() {
    everywhere(2, |job| {
        let (arrived, is_done) = (Count::default(), AtomicBool::new(false));
        let count = arrived.handler(job)?;
        job.barrier()?;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // All but the first may be held back for company.
                (0..50).for_each(|_| job.request(opposite(job), count, &[], &[]).unwrap());
                while !is_done.load(Ordering::SeqCst) {
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
            while arrived.get() < 50 {
                job.poll()?;
            }
            job.barrier().map(|()| is_done.store(true, Ordering::SeqCst))
        })
    });
}

#[test]
fn the_first_lane_still_sends_while_only_a_thread_on_another_polls() {
    everywhere(2, |job| {
        let arrived = Count::default();
        let count = arrived.handler(job)?;
        job.barrier()?;
        (0..50).try_for_each(|_| job.request(opposite(job), count, &[], &[]))?;
        let poll = || std::iter::repeat(()).take_while(|()| arrived.get() < 50).try_for_each(|()| job.poll());
        std::thread::scope(|scope| scope.spawn(poll).join().unwrap())?;
        job.barrier()
    });
}

#[test]
fn a_threads_aggregated_items_keep_their_order_when_another_thread_flushes() {
    const ITEMS: u64 = 100_001;
    everywhere(2, |job| {
        let (received, turn) = (Count::default(), Count::default());
        let seen = received.clone();
        let aggregator = job.aggregator(move |_, items: &[u64]| {
            items.iter().for_each(|&item| assert_eq!(item, seen.add() as u64));
            Ok(())
        })?;
        job.barrier()?;
        for _ in 0..5 {
            let push = || (0..ITEMS).try_for_each(|_| aggregator.push(opposite(job), turn.add() as u64));
            std::thread::scope(|scope| scope.spawn(push).join().unwrap())?;
            aggregator.flush()?;
            job.quiesce()?;
        }
        assert_eq!(received.get() as u64, 5 * ITEMS);
        Ok(())
    });
}

#[test]
fn each_kind_of_flush_completes_what_it_names() {
    on_both_kinds_of_memory(3, 8 * 3000, |job, memory| {
        let (lane, peers) = (job.raw().open_lane(), [1, 2].map(|step| (job.rank() + step) % 3));
        let start = || {
            let _on_lane = lane.enter();
            let mine = |peer| memory(peer).cast::<u64>().slice(1000 * job.rank()..);
            peers.map(|peer| {
                let put = job.start_put(mine(peer).slice(1..), &[1; 999]).unwrap();
                [put, job.start_signal(mine(peer).at(0), Signal::Add(1)).unwrap()]
            })
        };
        let have_happened = |events: &[farside::Event]| events.iter().all(|&it| job.raw().has_happened(it).unwrap());
        let events = start();
        lane.flush_to(peers[0])?;
        assert!(have_happened(&events[0]));
        job.flush_to(peers[1])?;
        assert!(have_happened(&events[1]));
        let events = start();
        lane.flush()?;
        assert!(have_happened(events.as_flattened()));
        for outcome in [job.flush_to(3), lane.flush_to(3), lane.fence_to(3)] {
            assert_eq!(code(outcome), ErrorCode::NoSuchRank);
        }
        job.barrier()
    });
}

#[test]
fn a_fence_orders_puts_and_atomics_in_every_combination() {
    const ROUNDS: u64 = 400;
    on_both_kinds_of_memory(2, 8 * 4097, |job, memory| {
        let (words, atomics) = (memory(1).cast::<u64>(), job.atomics::<u64>());
        let (flag, last) = (words.at(0), words.at(4096));
        if job.rank() == 0 {
            let lane = job.raw().current_lane();
            for round in 1..=ROUNDS {
                match round % 2 {
                    0 => job.start_put(words.slice(1..), &[round; 4096])?,
                    _ => atomics.start_update(AtomicOp::Store, last, round)?,
                };
                lane.fence()?;
                match round / 2 % 2 {
                    0 => job.start_put(flag, &[round])?,
                    _ => atomics.start_update(AtomicOp::Store, flag, round)?,
                };
                lane.fence_to(1)?;
            }
        } else {
            job.wait_until(|| {
                let round = atomics.load(flag).unwrap();
                assert!(atomics.load(last).unwrap() >= round);
                round == ROUNDS
            })?;
        }
        job.flush().and_then(|()| job.barrier())
    });
}

#[test]
fn an_unlock_completes_the_puts_that_other_threads_made_under_the_lock() {
    on_both_kinds_of_memory(2, 1 << 20, |job, memory| {
        let (lock, far) = (job.alloc_lock()?, memory(opposite(job)));
        for round in 0..10 {
            let (guard, bytes) = (job.lock(lock)?, pattern(round, 1 << 20));
            let theirs = std::thread::scope(|scope| scope.spawn(|| job.start_put(far, &bytes)).join().unwrap())?;
            guard.unlock()?;
            assert!(job.raw().has_happened(theirs)?);
            let guard = job.lock(lock)?;
            // SAFETY: `bytes` outlives the unlock, which completes the put.
            let start = || unsafe { job.raw().start(RawTransfer::put(far, bytes.as_ptr()).awaited()) };
            let theirs = std::thread::scope(|scope| scope.spawn(start).join().unwrap())?;
            guard.unlock()?;
            assert!(job.raw().has_happened(theirs.done)?);
            let guard = job.lock(lock)?;
            let own = job.start_put(far, &bytes)?;
            guard.unlock_lane()?;
            assert!(job.raw().has_happened(own)?);
        }
        job.barrier()
    });
}

#[test]
fn several_handler_threads_run_requests_at_once_and_quiesce_waits_for_them() {
    everywhere(2, |job| {
        assert_eq!(code(job.start_handler_threads(0)), ErrorCode::BadArgument);
        job.start_handler_threads(3)?;
        let (entered, answered) = (Count::default(), Count::default());
        let (answer, inside) = (answered.handler(job)?, entered.clone());
        let meet = job.register(move |token, message| {
            // None of the first three returns before all three run.
            inside.add();
            while inside.get() < 3 {
                std::thread::sleep(Duration::from_millis(1));
            }
            std::thread::sleep(Duration::from_micros(300));
            assert!(message.payload() == pattern(message.args()[0] as usize, 301));
            token.reply(answer, &[], &[])
        })?;
        job.barrier()?;
        let send = |index: usize| job.request(opposite(job), meet, &[index as u32], &pattern(index, 301));
        (0..300).try_for_each(send)?;
        job.quiesce()?;
        assert_eq!((entered.get(), answered.get()), (300, 300));
        job.barrier()?;
        // These are left to finalize.
        (0..100).try_for_each(send)
    });
}

/// A draft to a neighbour has claimed room in its ring, like a sender that was preempted halfway.
#[test]
fn a_sender_that_stalls_holds_up_no_other() {
    everywhere(2, |job| {
        let (answers, drafts) = (Count::default(), Count::default());
        let (answer, late) = (answers.handler(job)?, drafts.clone());
        let ask = job.register(move |token, _| token.reply(answer, &[], &[]))?;
        let take_draft = job.register(move |_, message| {
            assert!(message.payload() == pattern(7, 3000));
            late.add();
            Ok(())
        })?;
        job.barrier()?;
        let mut draft = job.raw().prepare_request(opposite(job), 3000..=3000)?;
        draft.payload().copy_from_slice(&pattern(7, 3000));
        let others = || {
            (1..=20).try_for_each(|turn| {
                job.request(opposite(job), ask, &[], &[]).and_then(|()| answers.reach(job, turn))
            })?;
            // These take the ring round many times.
            (0..6000).try_for_each(|turn| job.request(opposite(job), ask, &[], &[0; 500][..turn % 2 * 500]))?;
            answers.reach(job, 6020)?;
            job.barrier()
        };
        std::thread::scope(|scope| scope.spawn(others).join().unwrap())?;
        draft.send(take_draft, &[], 3000)?;
        job.quiesce()?;
        assert_eq!(drafts.get(), 1);
        Ok(())
    });
}

/// Where datagrams are lost, one exchange's cells can overtake those of the one before.
#[test]
fn halos_are_right_when_exchanges_take_turns_on_two_lanes() {
    everywhere(2, |job| {
        let mut grid = farside::Grid::<u64>::new(job, [1, 2], 1)?;
        let lanes = [job.raw().open_lane(), job.raw().open_lane()];
        for step in 1..=100 {
            let _on_lane = lanes[step as usize % 2].enter();
            grid.local_mut()?[4] = step;
            grid.exchange_halos()?;
            assert_eq!(grid.local()?[5 - 2 * job.rank()], step);
        }
        grid.free()
    });
}
