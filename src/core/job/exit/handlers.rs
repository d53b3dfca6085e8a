//! Knows whether the program is in its exit handlers.
//!
//! Handlers run in the reverse order of their registration, so those that a program adds after init come before any
//! hook of ours. But glibc's `exit` first drops the calling thread's thread-local values. A thread that merely ends does
//! that too, and then runs the destructors of its pthread keys, which `exit` does not.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

static THREADS_IN_EXIT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MARK: Mark = const { Mark };
}

struct Mark;

/// From now on, [`are_running`] sees an `exit` of this thread.
pub(super) fn watch_this_thread() {
    let _ = MARK.try_with(|_| ());
}

pub(super) fn are_running() -> bool {
    THREADS_IN_EXIT.load(SeqCst) > 0
}

impl Drop for Mark {
    fn drop(&mut self) {
        extern "C" fn thread_has_ended(_: *mut c_void) {
            THREADS_IN_EXIT.fetch_sub(1, SeqCst);
        }
        static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` is writable, and the destructor ignores its argument.
            (unsafe { libc::pthread_key_create(&mut key, Some(thread_has_ended)) } == 0).then_some(key)
        });
        // SAFETY: the key exists. Its value only has to differ from null.
        if key.is_some_and(|key| unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) } == 0) {
            THREADS_IN_EXIT.fetch_add(1, SeqCst);
        }
    }
}
