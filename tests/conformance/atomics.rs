//! Remote atomics, signals and locks.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use farside::AtomicOp::*;
use farside::{Atomic, AtomicOp, Atomics, ErrorCode, GlobalPtr, Job, Mechanism, Path, Result, Signal};

use crate::{code, everywhere, on_both_kinds_of_memory, opposite};

/// Each step is an operation, its operand, and the value that it leaves.
fn follow<T: Atomic + PartialEq + Debug>(job: &Job, word: GlobalPtr<T>, steps: &[(AtomicOp, T, T)]) -> Result<()> {
    let (atomics, mut old) = (job.atomics::<T>(), T::zeroed());
    for &(op, operand, new) in steps {
        atomics.store(word, old)?;
        atomics.update(op, word, operand)?;
        assert_eq!(atomics.swap(word, old)?, new, "{op:?}");
        assert_eq!(atomics.start_fetch(op, word, operand)?.wait()?, old, "{op:?}");
        assert_eq!((atomics.load(word)?, job.load(word)?), (new, new), "{op:?}");
        old = new;
    }
    let other = steps[0].1;
    assert_eq!(atomics.compare_swap(word, other, T::zeroed())?, old);
    assert_eq!(atomics.start_compare_swap(word, old, other)?.wait()?, old);
    assert_eq!(atomics.load(word)?, other);
    Ok(())
}

#[test]
fn every_operation_works_on_every_type() {
    on_both_kinds_of_memory(2, 64, |job, memory| {
        let far = memory(opposite(job));
        macro_rules! integers {
            ($type:ty, $index:expr, $least:expr) => {
                let all_ones = !(0 as $type);
                #[rustfmt::skip]
                let steps = [
                    (Add, 7, 7), (Multiply, 6, 42), (Subtract, 43, all_ones), (Add, 13, 12), (Or, 6, 14), (And, 7, 6),
                    (Xor, 3, 5), (Max, 9, 9), (Max, 8, 9), (Swap, 4, 4), (Load, 0, 4), (Min, all_ones, $least),
                ];
                follow(job, far.cast::<$type>().at($index), &steps)?;
            };
        }
        integers!(u32, 0, 4);
        integers!(i32, 1, -1);
        integers!(u64, 1, 4);
        integers!(i64, 2, -1);
        macro_rules! floats {
            ($type:ty, $index:expr) => {
                #[rustfmt::skip]
                let steps = [
                    (Add, 1.5, 1.5), (Multiply, -4.0, -6.0), (Subtract, 0.25, -6.25), (Min, -7.0, -7.0),
                    (Max, <$type>::NAN, -7.0), (Max, 2.0, 2.0), (Swap, 3.0, 3.0),
                ];
                follow(job, far.cast::<$type>().at($index), &steps)?;
            };
        }
        floats!(f32, 6);
        floats!(f64, 4);
        assert_eq!(job.load(far.cast::<u32>().at(7))?, 0, "a neighbouring word changed");
        job.barrier()
    });
}

#[test]
fn the_named_calls_are_the_operations_that_they_say() {
    everywhere(2, |job| {
        let (atomics, word) = (job.atomics::<u32>(), job.alloc::<u32>(1)?.on(opposite(job)).at(0));
        type Call<'a> = fn(Atomics<'a, u32>, GlobalPtr<u32>, u32) -> Result<u32>;
        let calls: [(Call, u32); 8] = [
            (Atomics::fetch_add, 22),
            (Atomics::fetch_sub, 2),
            (Atomics::fetch_mul, 120),
            (Atomics::fetch_min, 10),
            (Atomics::fetch_max, 12),
            (Atomics::fetch_and, 8),
            (Atomics::fetch_or, 14),
            (Atomics::fetch_xor, 6),
        ];
        for (call, new) in calls {
            atomics.store(word, 12)?;
            assert_eq!((call(atomics, word, 10)?, atomics.load(word)?), (12, new));
        }
        Ok(())
    });
}

#[test]
fn a_word_hit_by_its_owner_a_neighbour_and_a_remote_rank_loses_nothing() {
    const EACH: u64 = 60;
    everywhere(4, |job| {
        for atomics in [job.atomics::<u64>(), job.atomic_domain(&[Load, Add, Subtract, CompareSwap])?] {
            let words = job.alloc::<u64>(2)?.on(0);
            let hit = || {
                let mut tickets = 0;
                for _ in 0..EACH {
                    tickets += atomics.fetch_add(words.at(0), 1)?;
                    atomics.start_update(Add, words.at(1), 3)?;
                    atomics.start_update(Subtract, words.at(1), 1)?;
                }
                let mut seen = 0;
                while let old = atomics.compare_swap(words.at(1), seen, seen.wrapping_add(1 << 32))?
                    && old != seen
                {
                    seen = old;
                }
                Result::Ok(tickets)
            };
            let tickets = std::thread::scope(|scope| {
                let other = scope.spawn(hit);
                Result::Ok(hit()? + other.join().unwrap()?)
            })?;
            let sum = job.alloc::<u64>(1)?.on(0).at(0);
            job.atomics().update(Add, sum, tickets)?;
            job.quiesce()?;
            let (threads, all) = (2 * job.size() as u64, 2 * job.size() as u64 * EACH);
            assert_eq!((atomics.load(words.at(0))?, job.load(sum)?), (all, all * (all - 1) / 2));
            assert_eq!(atomics.load(words.at(1))?, 2 * all + (threads << 32));
        }
        Ok(())
    });
}

#[test]
fn a_small_domain_is_the_cards_on_ibv_and_works_on_every_rank_and_kind_of_memory() {
    for test in crate::configurations(4) {
        test.set("FARSIDE_STATS", "on").run(|job| {
            let on_ibv = job.path_to(opposite(job))? == Path::Ibv && std::env::var_os("FARSIDE_IBV_ATOMICS").is_none();
            let atomics = job.atomic_domain::<i64>(&[Load, Add, Subtract, CompareSwap])?;
            assert_eq!(atomics.mechanism(), if on_ibv { Mechanism::Nic } else { Mechanism::Cpu });
            assert_eq!(job.atomic_domain::<i64>(&[Add, Swap])?.mechanism(), Mechanism::Cpu);
            assert_eq!(job.atomic_domain::<u32>(&[Add])?.mechanism(), Mechanism::Cpu);
            assert_eq!(job.atomic_domain::<f64>(&[Add])?.mechanism(), Mechanism::Cpu);

            let (shared, attached) = (job.alloc::<i64>(job.size())?, job.attach_memory(words(job.size()))?);
            let mut all = Vec::new();
            for rank in 0..job.size() {
                all.extend([shared.on(rank).at(job.rank()), job.segment(attached, rank)?.at(job.rank())]);
            }
            all.iter().try_for_each(|&word| job.store(word, 0x0102_0304_0506_07ff))?;
            let before = job.traffic().native.operations;
            for &word in &all {
                assert_eq!(atomics.fetch_add(word, 1)?, 0x0102_0304_0506_07ff);
                assert_eq!(atomics.compare_swap(word, 0, 1)?, 0x0102_0304_0506_0800);
                assert_eq!(atomics.start_compare_swap(word, 0x0102_0304_0506_0800, 5)?.wait()?, 0x0102_0304_0506_0800);
                atomics.start_update(Subtract, word, 7)?;
            }
            job.flush()?;
            assert_eq!(job.traffic().native.operations - before, if on_ibv { 4 * all.len() as u64 } else { 0 });
            for &word in &all {
                assert_eq!((job.load(word)?, atomics.load(word)?), (-2, -2));
            }
            let crooked = shared.on(job.rank()).cast::<u8>().slice(4..).cast().at(0);
            assert_eq!(code(atomics.load(crooked)), ErrorCode::Misaligned);
            assert_eq!(code(atomics.load(shared.on(0).at(1 << 40))), ErrorCode::OutOfBounds);
            job.barrier()
        });
    }
}

/// Zeroed words for the rest of the job.
fn words(count: usize) -> &'static mut [u8] {
    bytemuck::cast_slice_mut(vec![0u64; count].leak())
}

#[test]
fn atomics_complete_while_their_target_computes() {
    everywhere(2, |job| {
        let (atomics, word) = (job.atomics::<u64>(), job.alloc::<u64>(1)?.on(0).at(0));
        if job.rank() == 1 {
            return (0..20).try_for_each(|count| atomics.fetch_add(word, 1).map(|old| assert_eq!(old, count)));
        }
        // An atomic on a word of its own never polls.
        while atomics.load(word)? < 20 {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    });
}

#[test]
fn bad_atomics_are_errors_that_write_nothing() {
    on_both_kinds_of_memory(2, 32, |job, memory| {
        for bytes in [memory(job.rank()), memory(opposite(job))] {
            let (atomics, words) = (job.atomics::<u64>(), bytes.cast::<u64>());
            let crooked = bytes.slice(4..).cast::<u64>().at(0);
            assert_eq!(code(atomics.fetch_add(crooked, 1)), ErrorCode::Misaligned);
            assert_eq!(code(job.atomics().store(bytes.slice(2..).cast::<f32>().at(0), 1.0)), ErrorCode::Misaligned);
            assert_eq!(code(job.signal(crooked, Signal::Set(1))), ErrorCode::Misaligned);
            assert_eq!(code(job.put_with_signal(words, &[1], crooked, Signal::Set(1))), ErrorCode::Misaligned);
            assert_eq!(code(job.put_with_signal(words, &[1; 5], words.at(0), Signal::Set(1))), ErrorCode::OutOfBounds);
            assert_eq!(code(atomics.store(words.at(4), 1)), ErrorCode::OutOfBounds);
            assert_eq!(code(atomics.update(CompareSwap, words.at(0), 1)), ErrorCode::BadArgument);
            assert_eq!(code(atomics.start_fetch(Store, words.at(0), 1)), ErrorCode::BadArgument);
            assert_eq!(code(job.atomics().fetch_or(bytes.cast::<f64>().at(0), 1.0)), ErrorCode::BadArgument);
            assert_eq!(code(job.atomic_domain(&[Add])?.swap(words.at(0), 1)), ErrorCode::BadArgument);
            assert_eq!(crate::fetch(job, bytes)?, [0; 32]);
        }
        let (own, far) = (memory(job.rank()).cast::<u64>(), memory(opposite(job)).cast::<u64>());
        assert_eq!(code(job.atomic_domain::<f32>(&[Add, Xor])), ErrorCode::BadArgument);
        assert_eq!(code(job.put_with_signal(own, &[1], far.at(1), Signal::Add(1))), ErrorCode::BadArgument);
        assert_eq!(code(job.wait_for_word(far.at(0), |_| true)), ErrorCode::BadArgument);
        assert_eq!(code(job.wait_for_any_word(own.slice(..0), |_, _| true)), ErrorCode::BadArgument);
        job.barrier()
    });
}

#[test]
fn alignment_is_that_of_the_owners_address() {
    everywhere(2, |job| {
        let memory = &mut bytemuck::cast_slice_mut::<u64, u8>(vec![0; 4].leak())[3..];
        let far = job.segment::<u8>(job.attach_memory(memory)?, opposite(job))?;
        assert_eq!(code(job.atomics().fetch_add(far.cast::<u64>().at(0), 1)), ErrorCode::Misaligned);
        let word = far.slice(5..).cast::<u64>().at(0);
        assert_eq!((job.atomics().fetch_add(word, 9)?, job.load(word)?), (0, 9));
        job.barrier()
    });
}

#[test]
fn whoever_sees_a_signal_sees_its_data() {
    const LENGTH: usize = 5000;
    on_both_kinds_of_memory(2, 8 * (LENGTH + 1), |job, memory| {
        let (own, far) = (memory(job.rank()).cast::<u64>(), memory(opposite(job)).cast::<u64>());
        let mut seen = vec![0; LENGTH];
        for round in 1..=8 {
            let length = if round % 2 == 0 { LENGTH } else { 1 };
            if round as usize % 2 == job.rank() {
                let signal = if round < 5 { Signal::Set(round) } else { Signal::Add(2) };
                job.start_put_with_signal(far, &vec![round; length], far.at(LENGTH), signal)?;
            } else {
                assert_eq!(job.wait_for_word(own.at(LENGTH), |value| value >= round)?, round);
                job.get(own, &mut seen[..length])?;
                assert!(seen[..length].iter().all(|&value| value == round));
            }
        }
        job.quiesce()
    });
}

#[test]
fn a_wait_for_any_word_names_it_and_notices_a_plain_put() {
    everywhere(2, |job| {
        let words = job.alloc::<i32>(5)?;
        if job.rank() == 0 {
            assert_eq!(job.wait_for_any_word(words.on(0), |_, value| value < 0)?, (3, -2));
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(20));
        job.put(words.on(0).slice(2..), &[1, -2])
    });
}

#[test]
fn a_lock_excludes_all_other_ranks_and_threads() {
    const TURNS: usize = 8;
    everywhere(4, |job| {
        let (lock, count) = (job.alloc_lock()?, job.alloc::<usize>(1)?.on(1).at(0));
        let work = || {
            for turn in 0..TURNS {
                let guard = match (turn % 2 == 0).then(|| job.try_lock(lock)).transpose()?.flatten() {
                    Some(guard) => guard,
                    None => job.lock(lock)?,
                };
                job.start_put(count, &[job.load(count)? + 1])?;
                drop(guard);
            }
            Result::Ok(())
        };
        std::thread::scope(|scope| {
            let other = scope.spawn(work);
            work().and(other.join().unwrap())
        })?;
        job.barrier()?;
        assert_eq!(job.load(count)?, 2 * TURNS * job.size());
        job.free_lock(lock)
    });
}

#[test]
fn a_lock_is_granted_in_order_to_ranks_that_wait_in_silence() {
    for test in crate::configurations(4) {
        test.set("FARSIDE_STATS", "on").run(|job| {
            let (lock, order) = (job.alloc_lock()?, job.alloc::<u64>(1)?.on(0).at(0));
            let words: farside::Symmetric<u64> = bytemuck::cast(lock);
            let is_last = |rank: u64| (0..job.size()).any(|home| job.load(words.on(home).at(0)) == Ok(rank + 1));
            // Rank 0 holds it while the others queue up, from the highest down.
            let place = (job.size() - job.rank()) as u64 % job.size() as u64;
            if place > 0 {
                job.wait_until(|| is_last((job.rank() + 1) as u64 % job.size() as u64))?;
            }
            let (start, before) = (Instant::now(), job.traffic());
            let guard = job.lock(lock)?;
            let after = job.traffic();
            let operations = |traffic: &farside::Traffic| traffic.native.operations + traffic.relayed.operations;
            assert!(operations(&after) - operations(&before) <= 2, "it spun for {:?}", start.elapsed());
            if place == 0 {
                job.wait_until(|| is_last(1))?;
                std::thread::sleep(Duration::from_millis(50));
                assert_eq!(code(job.lock(lock)), ErrorCode::LockMisused);
                assert!(job.try_lock(lock)?.is_none());
            }
            assert_eq!(job.atomics().fetch_add(order, 1)?, place);
            guard.unlock()
        });
    }
}
