//! A process exits with 0 when its last thread ends, as after `pthread_exit` in `main`. Ours must not prevent that.

use parking_lot::Mutex;

use crate::base::threads::only_ours_are_left;
use crate::core::engine::{Engine, Service};

pub(super) struct LastThreadCheck;

impl Service for LastThreadCheck {
    fn look(&self, _: &Engine) {
        exit_if_abandoned();
    }
}

/// Calls `exit` for a program that has no thread left.
pub(super) fn exit_if_abandoned() {
    static TURN: Mutex<()> = Mutex::new(());
    let Some(_turn) = TURN.try_lock() else { return };
    if !only_ours_are_left() {
        return;
    }
    // It counts as the program's, so there is no second one. If it cannot start, the next call tries again.
    let _ = std::thread::Builder::new().name("exit".into()).stack_size(8 << 20).spawn(|| {
        super::handlers::watch_this_thread();
        // SAFETY: a zeroed `sigset_t` is empty. No other thread of the program is there to see its handlers run.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            libc::exit(0)
        }
    });
}
