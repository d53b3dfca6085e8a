//! The aggregator, which sends many small items in few messages.

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;

use crate::am::typed::Buffered;
use crate::am::{self, Token};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::segments::no_such_rank;
use crate::core::{Batches, Job};
use crate::inspect::Site;

/// Collects items for each rank, and sends them in batches. Any number of threads may share it.
///
/// A batch leaves when it is full, and at [`flush`](Aggregator::flush), [`Job::quiesce`] or the aggregator's drop.
/// Each thread has one for every rank, unless `FARSIDE_FORWARDING` is `on`. [`Function::push`](crate::Function::push) takes
/// items of any serde type, and forwards by itself in a large job.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// static TOTAL: AtomicU64 = AtomicU64::new(0);
///
/// let job = farside::init()?;
/// let adder = job.aggregator(|_, numbers: &[u64]| {
///     TOTAL.fetch_add(numbers.iter().sum(), Relaxed);
///     Ok(())
/// })?;
/// for rank in 0..job.size() {
///     (1..=100).try_for_each(|number| adder.push(rank, number))?;
/// }
/// job.quiesce()?;
/// assert_eq!(TOTAL.load(Relaxed), 5050 * job.size() as u64);
/// # drop(adder);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Aggregator<'job, T> {
    job: &'job Job,
    batches: Arc<Batches>,
    made: &'static Location<'static>,
    item: PhantomData<fn(T)>,
}

impl Job {
    /// Collective: makes an aggregator whose batches go to `receive`, which runs as a handler does. Ranks must agree as
    /// for [`register_function`](Job::register_function). `receive` lives as long as the job, since batches may still
    /// arrive after the aggregator is dropped.
    #[track_caller]
    pub fn aggregator<T: Pod>(
        &self,
        receive: impl Fn(&Token<'_>, &[T]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Aggregator<'_, T>> {
        if size_of::<T>() == 0 {
            return Err(Error::new(ErrorCode::BadArgument, "an aggregator's items must have at least one byte"));
        }
        let function = self.register_typed::<T, ()>(Arc::new(move |token: &Token<'_>, payload: &[u8], _| {
            match bytemuck::try_cast_slice(payload) {
                Ok(items) => receive(token, items),
                Err(_) => receive(token, &bytemuck::pod_collect_to_vec(payload)),
            }
            .map(|()| Vec::new())
        }))?;
        let messenger = self.messenger();
        if messenger.mailer().forwards_aggregators() {
            messenger.expect_cascades();
        }
        let batches = messenger.mailer().open_batches(function, size_of::<T>());
        Ok(Aggregator { job: self, batches, made: Location::caller(), item: PhantomData })
    }
}

impl<T: Pod> Aggregator<'_, T> {
    /// One-sided: adds an item for `rank`. If that fills a batch which has to wait for room, it runs handlers.
    #[inline]
    pub fn push(&self, rank: usize, item: T) -> Result<()> {
        am::require_polling("Aggregator::push")?;
        if rank >= self.job.size() {
            return Err(no_such_rank(rank, self.job.size()));
        }
        self.job.messenger().mailer().push(&self.batches, rank, bytemuck::bytes_of(&item))
    }

    /// One-sided: sends the items that every thread has pushed so far, without waiting for them to be received.
    pub fn flush(&self) -> Result<()> {
        am::require_polling("Aggregator::flush")?;
        self.job.messenger().mailer().flush(&self.batches)
    }
}

impl<T> Drop for Aggregator<'_, T> {
    fn drop(&mut self) {
        if let Some((checking, items @ 1..)) =
            self.job.checking().map(|checking| (checking, self.batches.unsent_items()))
        {
            checking.note_dropped_with_unsent(items, Site::at(self.made));
        }
        if !self.job.is_forked()
            && let Err(error) = self.job.messenger().mailer().flush(&self.batches)
        {
            self.job.defer_error(error);
        }
    }
}
