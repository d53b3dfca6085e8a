//! A bell within one process, which a signal handler may ring.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use rustix::thread::futex::{self, Flags};

pub(crate) struct Bell(AtomicU32);

impl Bell {
    pub const fn new() -> Bell {
        Bell(AtomicU32::new(0))
    }

    pub fn ring(&self) {
        self.0.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.0, Flags::PRIVATE, i32::MAX as u32);
    }

    /// Whoever makes `is_due` true rings afterwards.
    pub fn sleep_until(&self, is_due: impl Fn() -> bool) {
        loop {
            let rings = self.0.load(SeqCst);
            if is_due() {
                return;
            }
            let _ = futex::wait(&self.0, Flags::PRIVATE, rings, None);
        }
    }
}
