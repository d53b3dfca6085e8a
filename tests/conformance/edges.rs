//! Every way to compute an operation gives the same bits on edge values: a mapped atomic, one in a message, a batch of
//! them, and a reduction in either order.

use std::fmt::Debug;

use farside::AtomicOp::*;
use farside::bytemuck::{bytes_of, cast_slice};
use farside::ops::{self, Operator};
use farside::{Atomic, AtomicOp, GlobalSlice, Job, Layout, Result};

use crate::{on_both_kinds_of_memory, opposite};

/// Applies `op` to every pair of `edges` by each kind of atomic, and gives the pairs and the results.
fn by_atomics<T: Atomic + Debug>(
    job: &Job,
    far: GlobalSlice<u8>,
    edges: &[T],
    op: AtomicOp,
    model: impl Fn(T, T) -> T,
) -> Result<(Vec<T>, Vec<T>, Vec<T>)> {
    let (left, right): (Vec<T>, Vec<T>) = edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b))).unzip();
    let expected: Vec<T> = left.iter().zip(&right).map(|(&a, &b)| model(a, b)).collect();
    let (atomics, words, mut found) = (job.atomics::<T>(), far.cast::<T>(), left.clone());
    let check = |found: &[T], how: &str| {
        let wrong = (0..found.len()).find(|&index| bytes_of(&found[index]) != bytes_of(&expected[index]));
        assert_eq!(
            wrong.map(|index| (left[index], right[index], bytes_of(&found[index]))).map(|it| format!("{it:x?}")),
            None,
            "{op:?} {how}"
        );
    };

    job.put(words, &left)?;
    let fetches: Result<Vec<_>> = (0..left.len()).map(|at| atomics.start_fetch(op, words.at(at), right[at])).collect();
    let old = fetches?.into_iter().map(|fetch| fetch.wait()).collect::<Result<Vec<T>>>()?;
    assert_eq!(cast_slice::<T, u8>(&old), cast_slice::<T, u8>(&left));
    job.get(words, &mut found).map(|()| check(&found, "with a fetch"))?;

    job.put(words, &left)?;
    (0..left.len()).try_for_each(|at| atomics.start_update(op, words.at(at), right[at]).map(drop))?;
    job.flush()?;
    job.get(words, &mut found).map(|()| check(&found, "as an update"))?;

    let array = job.alloc_array::<T>(left.len(), Layout::Cyclic)?;
    if job.rank() == 0 {
        array.put(0, &left)?;
        array.update(atomics, op, &right.iter().copied().enumerate().collect::<Vec<_>>())?;
        array.get(0, &mut found).map(|()| check(&found, "in a batch"))?;
    }
    array.free().map(|()| (left, right, expected))
}

fn by_both<T: Atomic + Debug>(
    job: &Job,
    far: GlobalSlice<u8>,
    edges: &[T],
    (op, operator): (AtomicOp, impl Operator<T> + Copy),
    model: impl Fn(T, T) -> T,
) -> Result<()> {
    let (left, right, expected) = by_atomics(job, far, edges, op, model)?;
    // A long reduction takes another path than a short one.
    for (first, repeats) in [(0, 1), (1, 1), (0, 100), (1, 100)] {
        let mut values = if job.rank() == first { &left } else { &right }.repeat(repeats);
        job.world().all_reduce_in_place(&mut values, operator)?;
        assert!(cast_slice::<T, u8>(&values) == cast_slice::<T, u8>(&expected.repeat(repeats)), "{op:?}");
    }
    Ok(())
}

#[test]
fn floats_have_one_result_for_nans_zeroes_and_infinities() {
    on_both_kinds_of_memory(2, 2048, |job, memory| {
        let far = memory(opposite(job));
        macro_rules! check {
            ($float:ident, $plain:literal) => {
                let [plain, with_payload, signalling, negative] =
                    [$plain, $plain + 5, $float::INFINITY.to_bits() + 1, !0].map($float::from_bits);
                let (tiny, most, endless) = ($float::from_bits(1), $float::MAX, $float::INFINITY);
                let edges = [0.0, -0.0, 1.0, tiny, most, -most, endless, -endless, with_payload, signalling, negative];
                let plainly = |value: $float| if value.is_nan() { plain } else { value };
                let ordered = |a: $float, b: $float| match (a.is_nan(), b.is_nan()) {
                    (false, false) if a < b || (a == b && a.is_sign_negative()) => [a, b],
                    (false, false) => [b, a],
                    (false, true) => [a; 2],
                    (true, _) => [plainly(b); 2],
                };
                by_both(job, far, &edges, (Min, ops::Min), |a, b| ordered(a, b)[0])?;
                by_both(job, far, &edges, (Max, ops::Max), |a, b| ordered(a, b)[1])?;
                by_both(job, far, &edges, (Add, ops::Sum), |a, b| plainly(a + b))?;
                by_both(job, far, &edges, (Multiply, ops::Product), |a, b| plainly(a * b))?;
                by_atomics(job, far, &edges, Subtract, |a, b| plainly(a - b))?;
                by_atomics(job, far, &edges, Swap, |_, b| b)?;
            };
        }
        check!(f32, 0x7fc0_0000);
        check!(f64, 0x7ff8_0000_0000_0000);
        Ok(())
    });
}

#[test]
fn integers_wrap_and_compare_by_their_own_sign() {
    on_both_kinds_of_memory(2, 2048, |job, memory| {
        let far = memory(opposite(job));
        macro_rules! check {
            ($($integer:ident)*) => {$(
                let edges = [0, 1, !0, $integer::MIN, $integer::MAX, $integer::MAX / 2 + 1];
                by_both(job, far, &edges, (Min, ops::Min), $integer::min)?;
                by_both(job, far, &edges, (Max, ops::Max), $integer::max)?;
                by_both(job, far, &edges, (Add, ops::Sum), $integer::wrapping_add)?;
                by_both(job, far, &edges, (Multiply, ops::Product), $integer::wrapping_mul)?;
                by_both(job, far, &edges, (Xor, ops::Xor), |a, b| a ^ b)?;
                by_atomics(job, far, &edges, Subtract, $integer::wrapping_sub)?;
            )*};
        }
        check!(u32 i32 u64 i64);
        Ok(())
    });
}
