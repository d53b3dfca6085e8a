//! Raw transfers, events as words, and memory that one rank exposes alone.

use farside::raw::{Implicit, RawTransfer};
use farside::{ErrorCode, Event, Pattern, Piece};

use crate::{Count, code, everywhere, fetch, on_both_kinds_of_memory, opposite, pattern};

#[test]
fn raw_transfers_complete_through_events_that_have_been_words() {
    const BYTES: usize = 70_000;
    on_both_kinds_of_memory(2, BYTES, |job, memory| {
        let (there, mut source) = (memory(opposite(job)), pattern(job.rank(), BYTES));
        // SAFETY: the source is left alone until it is released.
        let put = unsafe { job.raw().start(RawTransfer::put(there, source.as_ptr()).copied()) }?;
        job.wait(put.released)?;
        source.fill(0);
        let word = put.done.to_bits();
        assert!(word == 0 || (word % 2 == 1 && word > 1));
        job.raw().wait_polling(&[Event::from_bits(word)])?;
        assert!(job.raw().has_happened(put.done)?);

        let get = RawTransfer::get(there, source.as_mut_ptr());
        let got = loop {
            // SAFETY: the target is left alone until the get is done.
            if let Some(events) = unsafe { job.raw().try_start(get) }? {
                break events;
            }
        };
        job.raw().track(Implicit::Gets, got.done);
        job.wait_all(job.raw().take_implicit(Implicit::Gets).events())?;
        assert!(job.raw().take_implicit(Implicit::Gets).events().is_empty());
        assert_eq!(source, pattern(job.rank(), BYTES));

        // SAFETY: a transfer that is refused touches nothing.
        let outside = unsafe { job.raw().try_start(RawTransfer::put(there.slice(..BYTES + 1), source.as_ptr())) };
        assert_eq!(code(outside), ErrorCode::OutOfBounds);
        job.barrier()
    });
}

#[test]
fn a_raw_pattern_reaches_memory_that_is_no_single_slice() {
    on_both_kinds_of_memory(2, 8, |job, memory| {
        let (there, mut front, mut back) = (memory(opposite(job)), vec![1, 2, 3], vec![4, 5]);
        let piece = |local: *mut u8, remote, count| Piece { local: local.expose_provenance(), remote, count };
        let (front_at, back_at) = (front.as_mut_ptr(), back.as_mut_ptr());
        let (out, home) =
            ([piece(front_at, 0, 3), piece(back_at, 4, 2)], [piece(front_at, 3, 3), piece(back_at, 0, 2)]);
        // SAFETY: the pieces name the two vectors, which are left alone until the waits end.
        unsafe {
            job.wait(job.raw().start_put_pattern(there, std::ptr::null(), Pattern::Vector(&out))?)?;
            job.wait(job.raw().start_get_pattern(there, std::ptr::null_mut(), Pattern::Vector(&home))?)?;
        }
        assert_eq!((front, back), (vec![0, 4, 5], vec![1, 2]));
        job.barrier()
    });
}

#[test]
fn exposed_memory_is_reached_only_by_ranks_that_have_adopted_its_ticket() {
    everywhere(2, |job| {
        let mut own = vec![0u8; 5001];
        // SAFETY: the bytes are withdrawn after a barrier, and before they are read. They start at an odd address.
        let exposed = unsafe { job.raw().expose(&raw mut own[1..]) }?;
        let mut ticket = [0; 64];
        ticket[..exposed.ticket().len()].copy_from_slice(exposed.ticket());
        let slices = job.world().all_gather_one(exposed.memory())?;
        let tickets = job.world().all_gather_one(ticket)?;
        assert_eq!(code(job.put(slices[opposite(job)], &[1])), ErrorCode::NotAttached);
        assert_eq!(code(job.raw().adopt(&[0; 8])), ErrorCode::BadArgument);

        let there = job.raw().adopt(&tickets[opposite(job)])?;
        assert_eq!(there, slices[opposite(job)]);
        job.put(there, &pattern(job.rank(), 5000))?;
        assert_eq!(fetch(job, there)?, pattern(job.rank(), 5000));
        assert_eq!(code(job.atomics::<u64>().load(there.cast().at(0))), ErrorCode::Misaligned);
        job.atomics::<u64>().load(there.slice(7..).cast().at(0))?;
        job.barrier()?;

        let memory = exposed.memory();
        job.raw().withdraw(exposed);
        assert_eq!(own[1..], pattern(opposite(job), 5000));
        assert_eq!(code(job.put(memory, &[1])), ErrorCode::NotAttached);
        Ok(())
    });
}

#[test]
fn a_queue_that_is_not_polled_runs_out_of_room() {
    everywhere(1, |job| {
        let (count, payload) = (Count::default(), vec![0; job.max_medium()]);
        let (handler, mut sent) = (count.handler(job)?, 0);
        while job.raw().has_room_for_request(0, payload.len())? {
            assert!(job.try_request(0, handler, &[], &payload)?);
            sent += 1;
        }
        assert!(sent > 0 && job.raw().has_room_for_reply(0, payload.len())?);
        while count.get() < sent {
            job.raw().poll_politely()?;
        }
        assert!(job.raw().has_room_for_request(0, payload.len())?);
        assert_eq!(code(job.raw().has_room_for_request(1, 0)), ErrorCode::NoSuchRank);
        Ok(())
    });
}
