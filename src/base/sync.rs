//! The primitives of the model-checked structures: the standard library's, or loom's under `--cfg loom`.

#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

/// Stands for plain memory beside it, so that loom can check that accesses to that memory never race.
#[derive(Default)]
pub(crate) struct Plain(#[cfg(loom)] loom::cell::UnsafeCell<()>);

impl Plain {
    #[inline(always)]
    pub fn read(&self) {
        #[cfg(loom)]
        self.0.with(|_| ());
    }

    #[inline(always)]
    pub fn write(&self) {
        #[cfg(loom)]
        self.0.with_mut(|_| ());
    }
}

/// What the models share.
#[cfg(all(test, loom))]
pub(crate) mod model {
    /// Runs `model` in every interleaving with at most this many preemptions.
    pub fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(preemptions);
        builder.check(model);
    }

    pub fn spin_until<T>(mut ready: impl FnMut() -> Option<T>) -> T {
        loop {
            match ready() {
                Some(value) => return value,
                None => loom::thread::yield_now(),
            }
        }
    }
}
