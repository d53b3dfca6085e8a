//! Thread-local values that hold for the length of a call.

use std::cell::Cell;
use std::thread::LocalKey;

/// Runs `work` with `key` set to `value`, and then restores it, also if `work` panics.
#[inline(always)]
pub(crate) fn with_value<V: Copy, T>(key: &'static LocalKey<Cell<V>>, value: V, work: impl FnOnce() -> T) -> T {
    let _restore = scopeguard::guard(key.replace(value), |before| key.set(before));
    work()
}
