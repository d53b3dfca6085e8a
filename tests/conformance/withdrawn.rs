//! Operations on memory that its owner has withdrawn, or that is not as its ticket says.

use std::sync::atomic::{AtomicBool, Ordering};

use farside::raw::{Exposed, Implicit};
use farside::{AtomicOp, Dimension, ErrorCode, GlobalSlice, Group, Job, Pattern, Piece, Result, Signal};

use crate::{Count, code, everywhere, fetch};

const BYTES: usize = 1 << 20;
type Ticket = [u8; 64];

/// Exposes `BYTES` of `fill` on every rank, and gives rank 1's ticket.
fn expose(job: &Job, fill: u8) -> Result<(Exposed, Ticket)> {
    let words = vec![u64::from_ne_bytes([fill; 8]); BYTES / 8].leak();
    // SAFETY: nothing else uses the memory.
    let exposed = unsafe { job.raw().expose(farside::bytemuck::cast_slice_mut::<u64, u8>(words)) }?;
    let mut ticket = [0; 64];
    ticket[..exposed.ticket().len()].copy_from_slice(exposed.ticket());
    Ok((exposed, job.world().broadcast_one(1, ticket)?))
}

/// The same ticket, claiming `halves` times half of the length.
fn resized(mut ticket: Ticket, halves: u8) -> Ticket {
    assert_eq!(ticket[2..5], [0x80, 0x80, 0x40], "the length has moved within the ticket");
    ticket[4] = 0x20 * halves;
    ticket
}

/// Runs `body` on rank 0, with memory of rank 1's that is withdrawn and some, full of `0xbb`, that is not.
#[track_caller]
fn with_stale_and_good(body: impl Fn(&Job, GlobalSlice<u8>, GlobalSlice<u8>) -> Result<()>) {
    everywhere(2, |job| {
        let ((withdrawn, stale), (_kept, good)) = (expose(job, 0xaa)?, expose(job, 0xbb)?);
        job.raw().withdraw(withdrawn);
        job.barrier()?;
        if job.rank() == 0 {
            body(job, job.raw().adopt(&stale)?, job.raw().adopt(&good)?)?;
        }
        job.barrier()
    });
}

#[test]
fn every_kind_of_operation_on_withdrawn_memory_has_its_own_error_and_the_next_works() {
    with_stale_and_good(|job, stale, good| {
        let (words, atomics, mut buffer) = (stale.cast::<u64>(), job.atomics::<u64>(), vec![7; BYTES]);
        let small = [Dimension { count: 5000, local_stride: 8, remote_stride: -16 }, Dimension::contiguous(8)];
        let large = [Dimension { count: 9, local_stride: 8192, remote_stride: 9000 }, Dimension::contiguous(8192)];
        let check = |name: &str, outcome: Result<()>| {
            let error = outcome.expect_err(name);
            assert!(error.code() == ErrorCode::NotAttached && error.to_string().contains("rank 1 refused"), "{error}");
            assert_eq!(job.load(good.at(5)), Ok(0xbb), "after {name}");
            assert_eq!(job.flush(), Ok(()), "{name} was reported twice");
        };
        for length in [1, 8, 10_000, BYTES] {
            check("put", job.put(stale, &buffer[..length]));
            check("get", job.get(stale, &mut buffer[..length]));
            check("owned get", job.start_get(stale, vec![0; length])?.wait().map(drop));
            check("owned put", job.start_put_owned(stale, vec![0; length])?.wait().map(drop));
            let copy = |to, from: GlobalSlice<u8>| job.wait(job.start_copy(to, from.slice(..length))?);
            check("copy to", copy(stale, good));
            check("copy from", copy(good, stale));
        }
        for dimensions in [&small, &large] {
            check("strided put", job.put_pattern(stale, &buffer, Pattern::Strided(dimensions)));
            check("strided get", job.get_pattern(stale, &mut buffer, Pattern::Strided(dimensions)));
        }
        check("fetch-add", atomics.fetch_add(words.at(3), 1).map(drop));
        check("update", atomics.update(AtomicOp::Xor, words.at(3), 1));
        check("signal", job.signal(words.at(3), Signal::Add(1)));
        let flag = good.cast().at(100);
        check("put with signal", job.put_with_signal(stale, &[1], flag, Signal::Set(1)));
        assert_eq!(job.load(flag)?, u64::from_ne_bytes([0xbb; 8]), "a signal followed a refused put");
        assert!(buffer.iter().all(|&byte| byte == 7));
        Ok(())
    });
}

#[test]
fn an_old_ticket_does_not_reach_the_same_memory_when_that_is_exposed_again() {
    everywhere(2, |job| {
        let memory: *mut [u8] = vec![0xaa_u8; 4096].leak();
        // SAFETY: nothing else uses the memory.
        let expose = || unsafe { job.raw().expose(memory) };
        let first = expose()?;
        let stale = job.raw().adopt(&job.world().all_gather_values(&first.ticket().to_vec())?[1 - job.rank()])?;
        job.raw().withdraw(first);
        let second = expose()?;
        job.barrier()?;
        assert_eq!(code(job.put(stale, &[1; 8])), ErrorCode::NotAttached);
        job.barrier()?;
        job.load(second.memory().at(0)).map(|byte| assert_eq!(byte, 0xaa))
    });
}

#[test]
fn no_ticket_opens_the_librarys_own_buffers() {
    everywhere(2, |job| {
        let (_kept, ticket) = expose(job, 0xaa)?;
        // The index, which follows the rank, becomes the first of those that large messages and collectives use.
        let forged = [&ticket[..1], &[0x80, 0x80, 0x80, 0x80, 0x08], &ticket[2..]].concat();
        assert_eq!(code(job.raw().adopt(&forged)), ErrorCode::BadArgument);
        job.barrier()
    });
}

#[test]
fn answers_go_to_their_own_operations_when_refused_ones_lie_between() {
    with_stale_and_good(|job, stale, good| {
        let is_stale = |index: usize| index.is_multiple_of(3) || index.is_multiple_of(7);
        let place = |index| if is_stale(index) { stale } else { good }.slice(64 * index..);
        let mut started = Vec::new();
        for index in 0..200 {
            let put = job.start_put(place(index), &[index as u8; 40])?;
            job.wait(put).ok();
            started.push((
                put,
                job.start_put(place(index).slice(40..), &[1])?,
                job.start_get(place(index), vec![0; 40])?,
            ));
        }
        for (index, (first, second, get)) in started.into_iter().enumerate().rev() {
            let expected = |value| if is_stale(index) { Err(ErrorCode::NotAttached) } else { Ok(value) };
            assert_eq!(get.wait().map_err(|error| error.code()), expected(vec![index as u8; 40]));
            for put in [first, second] {
                assert_eq!(job.wait(put).map(|()| vec![]).map_err(|error| error.code()), expected(vec![]));
            }
        }
        Ok(())
    });
}

#[test]
fn a_wait_for_many_reports_a_refusal_among_them_once_all_are_over() {
    with_stale_and_good(|job, stale, good| {
        let mut target = vec![0; BYTES];
        let scoped = job.scope(|scope| scope.put(stale, &[1]).and_then(|()| scope.get(good, &mut target)));
        assert!(code(scoped) == ErrorCode::NotAttached && target.iter().all(|&byte| byte == 0xbb));

        let mut group = Group::new();
        for place in [good, stale, good, good] {
            let event = job.start_put(place, &[0xbb])?;
            group.add(event);
            job.raw().track(Implicit::Puts, event);
        }
        assert_eq!(code(job.wait_all(group.events())), ErrorCode::NotAttached);
        assert_eq!(code(job.raw().test_implicit(Implicit::Puts)), ErrorCode::NotAttached);
        assert_eq!(job.raw().test_implicit(Implicit::Puts), Ok(true));
        job.scope(|scope| (0..3).try_for_each(|_| scope.put(good, &[0xbb])))?;

        let events = [job.start_put(stale, &[1])?, job.start_put(good, &[0xbb])?];
        job.wait(events[1])?;
        assert_eq!([code(job.wait_some(&events)), code(job.test_some(&events))], [ErrorCode::NotAttached; 2]);
        assert_eq!([code(job.test(events[0])), code(job.raw().has_happened(events[0]))], [ErrorCode::NotAttached; 2]);
        Ok(())
    });
}

#[test]
fn a_refusal_that_nobody_waits_for_comes_from_flush_quiesce_or_finalize() {
    with_stale_and_good(|job, stale, _| {
        (0..100).try_for_each(|_| job.atomics().start_update(AtomicOp::Add, stale.cast().at(0), 1u64).map(drop))?;
        assert_eq!(code(job.flush()), ErrorCode::NotAttached);
        drop(job.start_get(stale, vec![0; 9])?);
        assert_eq!(code(job.flush()), ErrorCode::NotAttached);
        job.flush()
    });
    for test in crate::configurations(2) {
        test.run_unjoined(|rank| {
            let job = farside::init()?;
            let (exposed, ticket) = expose(&job, 0)?;
            job.raw().withdraw(exposed);
            job.barrier()?;
            let put = || (rank == 0).then(|| job.start_put(job.raw().adopt(&ticket).unwrap(), &[1]).unwrap());
            let expected = if rank == 0 { Err(ErrorCode::NotAttached) } else { Ok(()) };
            put();
            assert_eq!(job.quiesce().map_err(|error| error.code()), expected);
            put();
            assert_eq!(job.finalize().map_err(|error| error.code()), expected);
            Ok(())
        });
    }
}

#[test]
fn a_long_message_to_withdrawn_memory_runs_no_handler_and_its_sender_is_told() {
    everywhere(2, |job| {
        let count = Count::default();
        let (handler, (exposed, ticket)) = (count.handler(job)?, expose(job, 0)?);
        job.raw().withdraw(exposed);
        job.barrier()?;
        if job.rank() == 0 {
            let stale = job.raw().adopt(&ticket)?;
            for length in [8, 100_000] {
                let sent = job.request_long(stale, handler, &[], &vec![0; length]);
                assert_eq!(code(sent.and_then(|()| job.wait_for_messages(|| false))), ErrorCode::NotAttached);
                // Where the payload is a put of its own, that was refused too.
                job.flush().ok();
            }
        }
        job.barrier()?;
        assert_eq!(count.get(), 0);
        Ok(())
    });
}

#[test]
fn a_ticket_that_claims_too_much_gives_errors_and_no_wrong_data() {
    everywhere(2, |job| {
        let (_exposed, ticket) = expose(job, 0xbb)?;
        if job.rank() == 0 {
            let (claimed, mut buffer) = (job.raw().adopt(&resized(ticket, 3))?, vec![0; BYTES * 3 / 2]);
            assert_eq!(code(job.get(claimed, &mut buffer)), ErrorCode::OutOfBounds);
            for count in [1, 5000] {
                // Only the first of many pieces leaves the memory.
                let piece = |index| Piece { local: 0, remote: if index == 0 { BYTES } else { index }, count };
                let pieces: Vec<_> = (0..2000).map(piece).collect();
                assert_eq!(
                    code(job.get_pattern(claimed, &mut buffer, Pattern::Vector(&pieces))),
                    ErrorCode::OutOfBounds
                );
            }
            assert_eq!(fetch(job, claimed.slice(..BYTES))?, vec![0xbb; BYTES]);
        }
        job.barrier()
    });
}

#[test]
fn nothing_lands_in_a_buffer_after_a_call_has_failed_half_way() {
    everywhere(2, |job| {
        let (_exposed, ticket) = expose(job, 0xbb)?;
        let is_done = AtomicBool::new(job.rank() == 1);
        let pieces: Vec<_> = (0..BYTES).step_by(4096).map(|at| Piece { local: at, remote: at, count: 4096 }).collect();
        let whole = job.raw().adopt(&ticket)?;
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    job.raw().adopt(&resized(ticket, 1)).unwrap();
                    (0..2).for_each(|_| job.raw().forget(whole).unwrap());
                    job.raw().adopt(&ticket).unwrap();
                    std::thread::sleep(std::time::Duration::from_micros(200));
                }
            });
            let (mut buffer, mut late) = (vec![0; BYTES], 0);
            for round in 0..if job.rank() == 0 { 100 } else { 0 } {
                let outcome = match round % 2 {
                    0 => job.get_pattern(whole, &mut buffer, Pattern::Vector(&pieces)),
                    _ => job.get(whole, &mut buffer),
                };
                late += usize::from(outcome.is_ok() && buffer[BYTES - 1] != 0xbb);
                buffer.fill(0);
                late += usize::from(job.flush().is_err() || *std::hint::black_box(&buffer) != vec![0; BYTES]);
            }
            is_done.store(true, Ordering::Relaxed);
            assert_eq!(late, 0);
        });
        job.barrier()
    });
}

#[test]
fn memory_is_not_touched_once_withdrawn_even_under_traffic() {
    everywhere(2, |job| {
        for _ in 0..5 {
            let (exposed, ticket) = expose(job, 0)?;
            if job.rank() == 0 {
                let (there, mut ones) = (job.raw().adopt(&ticket)?, vec![1; BYTES]);
                let mut turn = || job.put(there, &ones).and_then(|()| job.get(there, &mut ones));
                assert_eq!(
                    std::iter::repeat_with(&mut turn).find_map(Result::err).unwrap().code(),
                    ErrorCode::NotAttached
                );
                assert!(ones == vec![1; BYTES], "a get read memory that had been withdrawn");
                job.barrier()?;
                continue;
            }
            let memory = job.local_address(exposed.memory())?.unwrap();
            job.wait_until(|| job.load(exposed.memory().at(BYTES / 2)) == Ok(1))?;
            job.raw().withdraw(exposed);
            // SAFETY: the memory is the program's again.
            let memory = unsafe { &mut *memory };
            memory.fill(2);
            job.barrier()?;
            assert!(*std::hint::black_box(memory) == vec![2; BYTES]);
        }
        Ok(())
    });
}

#[test]
fn a_ticket_is_given_up_by_as_many_calls_as_adopted_it() {
    everywhere(2, |job| {
        let (_exposed, ticket) = expose(job, 3)?;
        if job.rank() == 0 {
            let memory = job.raw().adopt(&ticket).and(job.raw().adopt(&ticket))?;
            job.raw().forget(memory.slice(5..))?;
            let begun = job.start_get(memory, vec![0; BYTES])?;
            job.raw().forget(memory)?;
            assert_eq!(begun.wait()?, vec![3; BYTES]);
            assert_eq!([code(job.load(memory.at(0))), code(job.raw().forget(memory))], [ErrorCode::NotAttached; 2]);
            assert_eq!(job.load(job.raw().adopt(&ticket)?.at(0))?, 3);
        }
        job.barrier()
    });
}
