//! The bytes that the soak sends. Every rank has the same pool of them, so an offset tells a receiver what to expect.

use std::sync::LazyLock;

use fastrand::Rng;

/// The longest piece.
pub const LONGEST: usize = 1 << 20;

static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut pool = vec![0; 2 * LONGEST];
    Rng::with_seed(0).fill(&mut pool);
    pool
});

pub fn piece(offset: usize, length: usize) -> &'static [u8] {
    &POOL[offset..offset + length]
}

pub fn any_offset(rng: &mut Rng) -> usize {
    rng.usize(..LONGEST)
}

pub fn any_piece(rng: &mut Rng, length: usize) -> &'static [u8] {
    piece(any_offset(rng), length)
}

/// From 1 to `most`, with every magnitude, and the small ones more often.
pub fn any_size(rng: &mut Rng, most: usize) -> usize {
    let magnitudes = 0..=most.next_power_of_two().ilog2();
    let magnitude = rng.u32(magnitudes.clone()).min(rng.u32(magnitudes));
    rng.usize(1..=most.min(1 << magnitude))
}

#[track_caller]
pub fn check(what: &str, found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len(), "{what} has the wrong length");
    if found != expected {
        let wrong = || (0..found.len()).filter(|&index| found[index] != expected[index]);
        let (count, first, last) = (wrong().count(), wrong().next().unwrap(), wrong().next_back().unwrap());
        panic!("wrong data in {what}: {count} of {} bytes, from {first} to {last}", found.len());
    }
}
