//! Put and get in all their forms.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use farside::raw::Implicit;
use farside::{Event, Group, Path};

use crate::*;

#[test]
fn any_length_at_any_alignment_moves_exactly_its_bytes() {
    let lengths = [0, 1, 3, 4, 7, 8, 9, 63, 64, 65, 255, 1500, 4095, 8192, 8193, 70_001, 1_000_003];
    on_both_kinds_of_memory(2, 1 << 20, |job, memory| {
        for (round, length) in lengths.into_iter().enumerate() {
            let (at, skew) = (1 + round % 8, round % 5);
            let window = memory(opposite(job)).slice(at - 1..at + length + 1);
            let mut expected = fetch(job, window)?;
            let source = pattern(round + job.rank(), length + skew);
            job.put(window.slice(1..), &source[skew..])?;
            expected[1..=length].copy_from_slice(&source[skew..]);
            let mut back = vec![0x55; skew + length + 3];
            job.get(window, &mut back[skew..skew + length + 2])?;
            assert!(back[skew..skew + length + 2] == expected, "length {length}");
            assert!(back[..skew].iter().chain(back.last()).all(|&byte| byte == 0x55));
        }
        job.barrier()
    });
}

#[test]
fn local_memory_may_be_read_only_on_the_stack_or_registered() {
    static CONSTANT: [u8; 300_000] = [7; 300_000];
    everywhere(2, |job| {
        let far = job.alloc::<u8>(CONSTANT.len())?.on(opposite(job));
        job.put(far, &CONSTANT)?;
        let mut on_the_stack = [0; 1000];
        job.get(far, &mut on_the_stack)?;
        assert_eq!(on_the_stack, [7; 1000]);
        let mut buffer = job.buffer::<u8>(CONSTANT.len())?;
        job.get(far, &mut buffer)?;
        assert!(*buffer == CONSTANT);
        buffer.copy_from_slice(&pattern(1, CONSTANT.len()));
        job.put(far, &buffer)?;
        assert!(fetch(job, far)? == *buffer);
        Ok(())
    });
}

#[test]
fn the_target_sees_a_blocking_put_after_a_barrier() {
    on_both_kinds_of_memory(4, 4 * 5000, |job, memory| {
        let part = |rank: usize, from: usize| memory(rank).slice(from * 5000..(from + 1) * 5000);
        (0..4).try_for_each(|rank| job.put(part(rank, job.rank()), &pattern(4 * rank + job.rank(), 5000)))?;
        job.barrier()?;
        for from in 0..4 {
            assert!(fetch(job, part(job.rank(), from))? == pattern(4 * job.rank() + from, 5000));
        }
        Ok(())
    });
}

#[test]
fn a_source_may_change_as_soon_as_it_is_released() {
    on_both_kinds_of_memory(2, 1 << 20, |job, memory| {
        for length in [8, 5000, 500_000] {
            let (first, second) =
                (memory(opposite(job)).slice(..length), memory(opposite(job)).slice(length..2 * length));
            let mut source = pattern(1, length);
            let copied = job.start_put(first, &source)?;
            source.copy_from_slice(&pattern(2, length));
            let (mut source, owned) = job.start_put_owned(second, source)?.release()?;
            source.fill(0);
            job.wait_all(&[copied, owned])?;
            assert!(job.start_get(first, source)?.wait()? == pattern(1, length));
            assert!(fetch(job, second)? == pattern(2, length));
        }
        job.barrier()
    });
}

#[test]
fn every_way_of_waiting_completes_the_puts() {
    const WORDS: usize = 20_000;
    type Way = fn(&Job, Vec<Event>) -> Result<()>;
    let ways: [Way; 8] = [
        |job, events| job.wait_all(&events),
        |job, _| job.flush(),
        |job, events| events.into_iter().rev().try_for_each(|event| job.wait(event)),
        |job, events| events.into_iter().try_for_each(|event| until(|| job.test(event))),
        |job, events| {
            let mut group = Group::new();
            events.into_iter().for_each(|event| group.add(event));
            assert!(group.events().len() <= 2 * job.size());
            until(|| job.test_all(group.events()))
        },
        |job, mut events| {
            while !events.is_empty() {
                let happened = job.wait_some(&events)?;
                assert!(!happened.is_empty() && happened.len() <= job.test_some(&events)?.len());
                for index in happened.into_iter().rev() {
                    events.swap_remove(index);
                }
            }
            Ok(())
        },
        |job, events| {
            events.into_iter().for_each(|event| job.raw().track(Implicit::Puts, event));
            assert!(job.raw().test_implicit(Implicit::Gets)?);
            job.wait_all(job.raw().take_implicit(Implicit::Puts).events())
        },
        |job, events| {
            events.into_iter().for_each(|event| job.raw().track(Implicit::Puts, event));
            until(|| job.raw().test_implicit(Implicit::Puts))
        },
    ];
    on_both_kinds_of_memory(2, 8 * WORDS, |job, memory| {
        for (way, wait) in ways.iter().enumerate() {
            // The first round is larger than any window.
            let words = if way == 0 { WORDS } else { 300 };
            let far = memory(opposite(job)).cast::<usize>();
            let events =
                (0..words).map(|index| job.start_put(far.at(index), &[index + way])).collect::<Result<Vec<_>>>()?;
            wait(job, events.clone())?;
            assert!(job.test_all(&events)?);
            job.barrier()?;
            let mut mine = vec![0; words];
            job.get(memory(job.rank()).cast::<usize>(), &mut mine)?;
            assert!(mine.into_iter().eq(way..words + way), "way {way}");
            job.barrier()?;
        }
        Ok(())
    });
}

fn until(mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    while !done()? {
        std::thread::yield_now();
    }
    Ok(())
}

#[test]
fn a_scope_drains_on_exit_on_error_and_on_unwind() {
    on_both_kinds_of_memory(2, 400_000, |job, memory| {
        let (far, source) = (memory(opposite(job)), pattern(job.rank(), 400_000));
        job.scope(|scope| {
            source.chunks(1000).enumerate().try_for_each(|(index, part)| scope.put(far.slice(index * 1000..), part))
        })?;
        for ending in 0..3 {
            let mut back = vec![0; source.len()];
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                job.scope(|scope| {
                    back.chunks_mut(100)
                        .enumerate()
                        .try_for_each(|(index, part)| scope.get(far.slice(index * 100..), part))?;
                    match ending {
                        0 => Ok(()),
                        1 => scope.put(far.at(usize::MAX), &[0]),
                        _ => std::panic::resume_unwind(Box::new(())),
                    }
                })
            }));
            assert_eq!(outcome.ok().map(|outcome| outcome.is_ok()), [Some(true), Some(false), None][ending]);
            assert!(back == source);
        }
        job.barrier()
    });
}

#[test]
fn dropping_or_leaking_a_transfer_is_harmless() {
    on_both_kinds_of_memory(2, 200_000, |job, memory| {
        let far = memory(opposite(job));
        drop(job.start_put_owned(far, pattern(3, 200_000))?);
        job.flush()?;
        drop(job.start_get(far, vec![0; 200_000])?);
        let fresh = vec![1u8; 200_000];
        std::mem::forget(job.start_get(far, vec![0; 200_000])?);
        job.flush()?;
        assert!(fresh.iter().all(|&byte| byte == 1) && fetch(job, far)? == pattern(3, 200_000));
        job.barrier()
    });
}

#[test]
fn a_copy_goes_between_any_two_segments() {
    const LENGTH: usize = 1_100_000;
    on_both_kinds_of_memory(4, LENGTH + 10, |job, memory| {
        if job.rank() == 0 {
            job.put(memory(0), &pattern(5, LENGTH))?;
            for (to, skip, from) in [(2, 0, 0), (3, 0, 2), (1, 0, 3), (0, 10, 1), (3, 10, 3)] {
                job.wait(job.start_copy(memory(to).slice(skip..), memory(from).slice(..LENGTH))?)?;
                assert!(fetch(job, memory(to).slice(skip..skip + LENGTH))? == pattern(5, LENGTH), "{from} to {to}");
            }
        }
        job.barrier()
    });
}

#[test]
fn transfers_complete_while_the_target_computes_with_its_request_queue_full() {
    on_both_kinds_of_memory(2, 300_000, |job, memory| {
        let ignore = Count::default().handler(job)?;
        let flag = job.local_address(memory(job.rank()).slice(..1))?.unwrap().cast::<u8>();
        job.barrier()?;
        if job.rank() == 1 {
            // SAFETY: the byte is mapped until the job ends, and is only read atomically here.
            let flag = unsafe { std::sync::atomic::AtomicU8::from_ptr(flag) };
            while flag.load(Ordering::Acquire) == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
        } else {
            std::thread::sleep(Duration::from_millis(50));
            for _ in 0..5 {
                while job.try_request(1, ignore, &[], &[0; 500])? {}
                std::thread::sleep(Duration::from_millis(10));
            }
            let data = memory(1).slice(1..);
            job.put(data, &pattern(6, data.len()))?;
            assert!(fetch(job, data)? == pattern(6, data.len()));
            // Not even the sender calls the library again before this lands.
            job.start_put(memory(1), &[1])?;
            // SAFETY: as above.
            while unsafe { std::sync::atomic::AtomicU8::from_ptr(flag) }.load(Ordering::Acquire) == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        if job.rank() == 1 {
            job.put(memory(0), &[1])?;
        }
        job.barrier()
    });
}

#[test]
fn counters_show_the_path_that_carried_the_data() {
    for test in configurations(4) {
        test.set("FARSIDE_STATS", "on").run(|job| {
            let (shared, own) = (job.alloc::<u8>(1000)?, job.attach_memory(vec![0; 1000].leak())?);
            let count = Count::default();
            let handler = count.handler(job)?;
            job.barrier()?;
            let near = (0..4).filter(|&rank| job.path_to(rank) == Ok(Path::Smp)).count() as u64;
            match std::env::var("FARSIDE_SHARED_MEMORY").as_deref() {
                Ok("off") => assert_eq!(near, 1),
                _ => assert_eq!(near == 4, std::env::var_os("FARSIDE_TEST_HOSTS").is_none()),
            }
            assert_eq!(job.conduit().to_string(), std::env::var("FARSIDE_CONDUIT").unwrap());
            for rank in 0..4 {
                job.put(shared.on(rank), &[1; 1000])?;
                job.get(job.segment(own, rank)?, &mut [0u8; 10])?;
                job.request(rank, handler, &[1], &[])?;
            }
            let traffic = job.traffic();
            assert_eq!(traffic.mapped.bytes, 1000 * near + 10);
            assert_eq!(traffic.native.bytes + traffic.relayed.bytes, 1000 * (4 - near) + 30);
            if job.conduit() == Path::Ibv {
                assert_eq!(traffic.native.bytes, 1010 * (4 - near));
            }
            assert_eq!((traffic.near_messages.operations, traffic.far_messages.operations), (near, 4 - near));
            count.reach(job, 4)
        });
    }
}

#[test]
fn a_resolved_slice_stores_and_loads_within_its_bounds() {
    on_both_kinds_of_memory(2, 4096, |job, memory| {
        let far = memory(opposite(job)).slice(1..).cast::<[u8; 8]>().slice(..100);
        let words = job.resolve(far)?;
        (0..100).try_for_each(|index| words.store(index, [index as u8; 8]))?;
        assert_eq!((words.load(99)?, job.load(far.at(42))?), ([99; 8], [42; 8]));
        for outcome in
            [words.store(100, [0; 8]), words.load(usize::MAX).map(drop), job.resolve(far.slice(..101)).map(drop)]
        {
            assert_eq!(code(outcome), ErrorCode::OutOfBounds);
        }
        job.barrier()
    });
}
