//! Bad input gets a coded error, changes nothing, and leaves the job working.

use std::sync::OnceLock;
use std::time::Duration;

use farside::{GlobalPtr, Handler, Segment};

use crate::*;

#[test]
fn addresses_outside_a_slice_segment_or_job_are_refused() {
    everywhere(2, |job| {
        let (slice, peer) = (job.alloc::<u64>(4)?, opposite(job));
        let (far, whole) = (slice.on(peer), job.segment::<u8>(Segment::FIRST, peer)?);
        let forged = |place: u64, offset: u64| bytemuck::cast::<_, GlobalPtr<u64>>([place, offset]);
        let handler = Count::default().handler(job)?;
        for (pointer, expected) in [
            (far.at(4), ErrorCode::OutOfBounds),
            (far.at(usize::MAX), ErrorCode::OutOfBounds),
            (far.slice(3..5).at(0), ErrorCode::OutOfBounds),
            (forged(peer as u64, whole.len() as u64 - 7), ErrorCode::OutOfBounds),
            (forged(peer as u64, u64::MAX - 3), ErrorCode::OutOfBounds),
            (forged(1 << 32, 0), ErrorCode::NotAttached),
            (forged(u64::MAX << 32, 0), ErrorCode::NotAttached),
            (slice.on(2).at(0), ErrorCode::NoSuchRank),
            (slice.on(1 << 32).at(0), ErrorCode::NoSuchRank),
        ] {
            assert_eq!(code(job.store(pointer, 1)), expected);
            assert_eq!(code(job.load(pointer)), expected);
            assert_eq!(code(job.start_put(pointer, &[1])), expected);
            assert_eq!(code(job.start_get(pointer, vec![1])), expected);
            assert_eq!(code(job.start_copy(pointer, far.at(0))), expected);
            assert_eq!(code(job.start_copy(far, pointer)), expected);
            assert_eq!(code(job.scope(|scope| scope.put(pointer, &[1]))), expected);
            assert_eq!(code(job.request_long(pointer.into(), handler, &[], &[1])), expected);
        }
        assert_eq!(code(job.put(far, &[1; 5])), ErrorCode::OutOfBounds);
        assert_eq!(code(job.get(far, &mut [1; 5])), ErrorCode::OutOfBounds);
        assert_eq!(code(job.wait_some(&[])), ErrorCode::BadArgument);
        assert_eq!(code(job.buffer::<u64>(usize::MAX)), ErrorCode::BadArgument);
        job.put(whole.slice(whole.len()..), &[])?;
        assert_eq!(
            (fetch(job, whole.slice(..64))?, fetch(job, whole.slice(whole.len() - 64..))?),
            (vec![0; 64], vec![0; 64])
        );
        Ok(())
    });
}

#[test]
fn bad_messages_are_refused_by_their_sender() {
    everywhere(2, |job| {
        let (count, peer, most) = (Count::default(), opposite(job), job.max_medium());
        let handler = count.handler(job)?;
        assert!(most >= 512);
        assert_eq!(code(job.request(2, handler, &[], &[])), ErrorCode::NoSuchRank);
        assert_eq!(code(job.raw().prepare_request(usize::MAX, 0..=0)), ErrorCode::NoSuchRank);
        assert_eq!(code(job.request(peer, handler, &[0; 17], &[])), ErrorCode::MessageTooLarge);
        assert_eq!(code(job.request(peer, handler, &[], &vec![0; most + 1])), ErrorCode::MessageTooLarge);
        assert_eq!(code(job.raw().prepare_request(peer, most + 1..=most + 1)), ErrorCode::MessageTooLarge);
        assert_eq!(code(job.raw().prepare_request(peer, 8..=8)?.send(handler, &[], 9)), ErrorCode::MessageTooLarge);
        job.request(peer, handler, &[], &[])?;
        count.reach(job, 1)?;
        job.barrier()?;
        assert_eq!(count.get(), 1);
        Ok(())
    });
}

#[test]
fn the_sender_of_a_message_for_a_missing_handler_gets_the_error() {
    for test in configurations(2) {
        test.run_unjoined(|rank| {
            let job = farside::init()?;
            if rank == 0 {
                job.request(1, Handler::at(7), &[], &[])?;
                let error = job.wait_for_messages(|| false).unwrap_err();
                assert_eq!(error.to_string(), "NO_SUCH_HANDLER: rank 1 has no handler 7, and dropped a message");
            }
            job.barrier()?;
            if rank == 0 {
                return job.finalize();
            }
            job.request(0, Handler::at(0), &[], &[])?;
            assert_eq!(code(job.finalize()), ErrorCode::NoSuchHandler);
            Ok(())
        });
    }
}

#[test]
fn blocking_calls_inside_a_handler_are_errors() {
    static JOB: OnceLock<Job> = OnceLock::new();
    for test in configurations(1) {
        test.run_unjoined(|_| {
            let job = farside::init().map(|job| JOB.get_or_init(|| job))?;
            let second = job.register(|token, _| token.reply(Handler::at(1), &[], &[]))?;
            let first = job.register(move |token, _| {
                for outcome in [
                    job.barrier(),
                    job.poll(),
                    job.request(0, second, &[], &[]),
                    job.wait_until(|| false),
                    job.wait_for_messages(|| false),
                    job.alloc::<u8>(1).map(drop),
                ] {
                    assert_eq!(code(outcome), ErrorCode::InHandler);
                }
                token.reply(second, &[], &[])
            })?;
            job.request(0, first, &[], &[])?;
            assert_eq!(
                job.wait_until(|| false).unwrap_err().to_string(),
                "IN_HANDLER: a reply's handler may not reply"
            );
            job.barrier()
        });
    }
}

#[test]
fn a_panic_in_a_handler_is_an_error_and_later_messages_still_run() {
    everywhere(2, |job| {
        let count = Count::default();
        let (panics, counts) = (job.register(|_, _| panic!("on purpose"))?, count.handler(job)?);
        job.request(opposite(job), panics, &[], &[])?;
        job.request(opposite(job), counts, &[], &[])?;
        assert_eq!(
            job.wait_until(|| false).unwrap_err().to_string(),
            "HANDLER_PANICKED: handler 255 panicked: on purpose"
        );
        count.reach(job, 1)
    });
}

#[test]
fn a_rank_that_goes_without_finalize_ends_every_wait() {
    for test in configurations(4) {
        test.run_unjoined(|rank| {
            let job = farside::init()?;
            let far = job.segment::<u8>(job.attach_memory(vec![0; 100_000].leak())?, 3)?;
            let (handler, ready) = (Count::default().handler(&job)?, job.alloc::<u8>(4)?.on(3));
            job.start_put(ready.at(rank), &[1])?;
            let error = match rank {
                0 => job.barrier().unwrap_err(),
                1 => std::iter::repeat_with(|| fetch(&job, far)).find_map(Result::err).unwrap(),
                2 => std::iter::repeat_with(|| job.request(3, handler, &[], &[])).find_map(Result::err).unwrap(),
                _ => {
                    // It goes once the others are past their last call that must succeed, and never polls.
                    while fetch(&job, ready)? != [1; 4] {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    std::thread::sleep(Duration::from_millis(100));
                    return Ok(());
                }
            };
            // A conduit may notice the loss before the control tree does.
            let noticed_by_conduit = error.code().name().starts_with(&job.conduit().to_string().to_uppercase());
            assert!(error.code() == ErrorCode::PeerLost || noticed_by_conduit, "{error}");
            assert!(error.to_string().contains("rank 3"), "{error}");
            assert_eq!(job.finalize(), Err(error));
            Ok(())
        });
    }
}

#[test]
fn a_teams_collective_reports_a_handlers_panic_once_and_still_takes_place() {
    everywhere(2, |job| {
        let (world, count) = (job.world(), Count::default());
        let counted = count.clone();
        let explode = job.register(move |_, _| panic!("number {}", counted.add()))?;
        let nothing = job.register_function(|_, (): ()| Ok(()))?;
        let calls: [&dyn Fn() -> farside::Result<()>; 5] = [
            &|| world.barrier(),
            &|| world.all_reduce_one(1, farside::ops::Sum).map(drop),
            &|| world.exclusive_scan_one(1, 0, farside::ops::Sum).map(drop),
            &|| world.all_to_all_varying(&[1, 2], &[1, 1]).map(drop),
            &|| world.start_barrier()?.wait(),
        ];
        for (index, call) in calls.iter().enumerate() {
            job.request(job.rank(), explode, &[], &[])?;
            // The wait for a reply runs the handlers of earlier requests, and leaves their errors.
            nothing.call(job.rank(), ())?;
            assert_eq!(count.get(), index + 1);
            assert_eq!(code(call()), ErrorCode::HandlerPanicked);
            call()?;
        }
        Ok(())
    });
}
