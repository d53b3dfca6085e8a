//! Transfers and atomics as [`Operation`]s.

use super::{Atomic, Event, Fetch, Rma, Transfer};
use crate::base::error::Result;
use crate::core::engine::{Awaiting, EngineOf, Operation, OperationFuture, Watchable, Watcher, into_future};

/// An [`Event`] as an [`Operation`]. See [`Job::completion`](crate::Job::completion).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Completion<'job> {
    pub(in crate::core) rma: &'job Rma,
    pub(in crate::core) event: Event,
}

impl Watchable for Completion<'_> {
    fn engine(&self) -> EngineOf<'_> {
        EngineOf(&self.rma.engine)
    }

    fn watch(&self, watcher: Watcher) -> Result<()> {
        let (rma, event) = (self.rma.clone(), self.event);
        Awaiting::wake_when(&self.rma.engine, watcher, move || rma.is_over(event) != Ok(false))
    }
}

impl Operation for Completion<'_> {
    type Value = ();

    fn test(&mut self) -> Result<bool> {
        Ok(self.event == Event::COMPLETE || self.rma.glance(|| self.rma.have_happened(&[self.event]))?)
    }

    fn wait(self) -> Result<()> {
        self.rma.await_event(self.event)
    }
}

into_future!([] Completion<'_>);

/// For a handle that has an event, and a `wait` of its own.
macro_rules! with_event {
    ([$($generics:tt)*] $handle:ty => $value:ty) => {
        impl<$($generics)*> Watchable for $handle {
            fn engine(&self) -> EngineOf<'_> {
                EngineOf(&self.rma.engine)
            }

            fn watch(&self, watcher: Watcher) -> Result<()> {
                Completion { rma: self.rma, event: self.event() }.watch(watcher)
            }
        }

        impl<$($generics)*> Operation for $handle {
            type Value = $value;

            fn test(&mut self) -> Result<bool> {
                Completion { rma: self.rma, event: self.event() }.test()
            }

            fn wait(self) -> Result<$value> {
                <$handle>::wait(self)
            }
        }

        into_future!([$($generics)*] $handle);
    };
}

with_event!([T] Transfer<'_, T> => Vec<T>);
with_event!([T: Atomic] Fetch<'_, T> => T);
