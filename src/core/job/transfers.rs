//! The job's calls for put and get.

use bytemuck::Pod;

use super::{Job, RawJob};
use crate::base::copy;
use crate::base::error::Result;
use crate::base::pointer::{GlobalPtr, GlobalSlice};
use crate::core::transfer::{
    Direction, Event, Local, Pattern, Piecewise, RawEvents, RawTransfer, Resolved, Scope, Transfer,
};

/// Blocking put and get. All are one-sided, and complete while the target computes. Lengths may be 0, nothing need be
/// aligned, and local memory may be anywhere.
///
/// A transfer that races with another on the same bytes may see a mixture of both, and nothing worse. An aligned
/// value of 4 or 8 bytes is never torn on one host. A rank that sees a put also sees that thread's earlier blocking
/// puts. A get may overtake an earlier put to other bytes, unless a [`flush`](Job::flush) stands between them.
impl Job {
    /// Writes `values` at the start of `to`, and returns once they are there.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let numbers = job.alloc::<f64>(3)?.on(0);
    /// job.put(numbers, &[1.0, 2.0, 3.0])?;
    /// let mut last_two = [0.0; 2];
    /// job.get(numbers.slice(1..), &mut last_two)?;
    /// assert_eq!(last_two, [2.0, 3.0]);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: impl Into<GlobalSlice<T>>, values: &[T]) -> Result<()> {
        let to = to.into();
        if self.put_word(to, values) { Ok(()) } else { self.rma.put(to, values) }
    }

    /// Fills `values` from the start of `from`.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(&self, from: impl Into<GlobalSlice<T>>, values: &mut [T]) -> Result<()> {
        let from = from.into();
        if self.get_word(from, values) { Ok(()) } else { self.rma.get(from, values) }
    }

    /// Puts one value.
    #[inline(always)]
    #[track_caller]
    pub fn store<T: Pod>(&self, to: GlobalPtr<T>, value: T) -> Result<()> {
        if self.put_word(to.into(), &[value]) { Ok(()) } else { self.rma.store(to, value) }
    }

    /// Gets one value.
    #[inline(always)]
    #[track_caller]
    pub fn load<T: Pod>(&self, from: GlobalPtr<T>) -> Result<T> {
        let mut value = [T::zeroed()];
        if self.get_word(from.into(), &mut value) { Ok(value[0]) } else { self.rma.load(from) }
    }

    /// Checks `slice` once, for a loop of single stores and loads. On this host each is then one comparison and one
    /// move. The memory of other hosts is reached as usual.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let squares = job.resolve(job.alloc::<usize>(100)?.on(0))?;
    /// (0..100).try_for_each(|index| squares.store(index, index * index))?;
    /// assert_eq!(squares.load(9)?, 81);
    /// assert!(squares.load(100).is_err());
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn resolve<T: Pod>(&self, slice: GlobalSlice<T>) -> Result<Resolved<'_, T>> {
        Resolved::new(&self.rma, slice)
    }

    /// Starts a put. `values` has been copied by the time it returns; the event says when they have arrived.
    ///
    /// Transfers that are under way together, gets too, may take effect in any order.
    #[inline(always)]
    #[track_caller]
    pub fn start_put<T: Pod>(&self, to: impl Into<GlobalSlice<T>>, values: &[T]) -> Result<Event> {
        let to = to.into();
        if self.put_word(to, values) { Ok(Event::COMPLETE) } else { self.rma.start_put(to, values) }
    }

    #[inline(always)]
    fn put_word<T: Pod>(&self, to: GlobalSlice<T>, values: &[T]) -> bool {
        let Some(target) = self.cache.locate_word(to, values.len()) else { return false };
        // SAFETY: the word is within a segment that is mapped while the job lives.
        unsafe { copy::write(target, &bytemuck::cast_slice(values)[..8]) };
        true
    }

    #[inline(always)]
    fn get_word<T: Pod>(&self, from: GlobalSlice<T>, values: &mut [T]) -> bool {
        let Some(source) = self.cache.locate_word(from, values.len()) else { return false };
        // SAFETY: as in `put_word`.
        unsafe { copy::read(&mut bytemuck::cast_slice_mut(values)[..8], source) };
        true
    }

    /// The address here of memory that this process has mapped: its own, or that of a rank on its host.
    ///
    /// It is valid until the job ends. Making a reference from it is sound only if it is aligned, and while no rank
    /// puts into that memory or, for `&mut`, gets from it; barriers are the usual way to know.
    pub fn local_address<T: Pod>(&self, slice: GlobalSlice<T>) -> Result<Option<*mut [T]>> {
        let address = self.engine.routes.segments.resolve(slice, slice.len())?;
        Ok(address.map(|address| std::ptr::slice_from_raw_parts_mut(address.cast(), slice.len())))
    }
}

/// Non-blocking transfers. All are one-sided.
impl Job {
    /// Runs `work`, and then waits for every transfer that it started in the scope, even if it fails or panics.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let numbers = job.alloc::<u8>(8)?.on(0);
    /// let (ones, mut rest) = ([1; 4], [9; 4]);
    /// job.scope(|scope| {
    ///     scope.put(numbers.slice(..4), &ones)?;
    ///     scope.get(numbers.slice(4..), &mut rest)
    /// })?;
    /// assert_eq!(rest, [0; 4]);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    ///
    /// A buffer that would not outlive the scope does not compile:
    ///
    /// ```compile_fail,E0597
    /// # let job = farside::init()?;
    /// # let numbers = job.alloc::<u8>(8)?.on(0);
    /// job.scope(|scope| {
    ///     let mut short_lived = [0; 8];
    ///     scope.get(numbers, &mut short_lived)
    /// })?;
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn scope<'data, R>(&self, work: impl FnOnce(&Scope<'_, 'data>) -> Result<R>) -> Result<R> {
        self.rma.scope(work)
    }

    /// Starts to put all of `values`, without copying them where the conduit can.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let numbers = job.alloc::<u8>(3)?.on(0);
    /// let (mut buffer, arrival) = job.start_put_owned(numbers, vec![1, 2, 3])?.release()?;
    /// buffer.fill(0);
    /// job.wait(arrival)?;
    /// assert_eq!(job.start_get(numbers, buffer)?.wait()?, [1, 2, 3]);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn start_put_owned<T: Pod>(&self, to: impl Into<GlobalSlice<T>>, values: Vec<T>) -> Result<Transfer<'_, T>> {
        self.rma.start_put_owned(to.into(), values)
    }

    /// Starts to fill all of `buffer` from the start of `from`.
    #[track_caller]
    pub fn start_get<T: Pod>(&self, from: impl Into<GlobalSlice<T>>, buffer: Vec<T>) -> Result<Transfer<'_, T>> {
        self.rma.start_get(from.into(), buffer)
    }

    /// Puts all of `values` when it is awaited, and hands them back. Where the `start_` calls wait for room in the
    /// network's queues, as for a large transfer, this never blocks its thread. If the future is dropped once it has been
    /// polled, the put still takes place, and [`flush`](Job::flush) waits for it.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let numbers = job.alloc::<u8>(3)?.on(0);
    /// let (put, get) = (job.put_async(numbers, vec![1, 2, 3]), job.get_async(numbers, vec![0; 3]));
    /// let runtime = tokio::runtime::Runtime::new().unwrap();
    /// let task = runtime.spawn(async { Ok::<_, farside::Error>(put.await? == get.await?) });
    /// assert!(runtime.block_on(task).unwrap()?);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn put_async<T: Pod + Send>(
        &self,
        to: GlobalSlice<T>,
        values: Vec<T>,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        Piecewise::run(self.rma.clone(), to, values, Direction::Put)
    }

    /// Like [`put_async`](Job::put_async), but fills all of `buffer` from the start of `from`.
    pub fn get_async<T: Pod + Send>(
        &self,
        from: GlobalSlice<T>,
        buffer: Vec<T>,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        Piecewise::run(self.rma.clone(), from, buffer, Direction::Get)
    }

    /// Starts to copy all of `from` to the start of `to`. They may be on any ranks; if neither is mapped here, the
    /// data passes through this rank and most of it has done so by the time the call returns.
    #[inline(always)]
    #[track_caller]
    pub fn start_copy<T: Pod>(&self, to: impl Into<GlobalSlice<T>>, from: impl Into<GlobalSlice<T>>) -> Result<Event> {
        self.rma.start_copy(to.into(), from.into())
    }
}

/// Strided, indexed and vector transfers. All are one-sided. A pattern that leaves either slice is an `OUT_OF_BOUNDS`
/// error that transfers nothing, and a pattern may be reused as soon as the call returns.
impl Job {
    /// Writes the elements of `values` that `pattern` names, and returns once they are there.
    #[track_caller]
    pub fn put_pattern<T: Pod>(&self, to: GlobalSlice<T>, values: &[T], pattern: Pattern<'_>) -> Result<()> {
        self.wait(self.start_put_pattern(to, values, pattern)?)
    }

    /// Fills the elements of `values` that `pattern` names. [`Scope::get_pattern`](crate::Scope::get_pattern) does so
    /// without waiting.
    #[track_caller]
    pub fn get_pattern<T: Pod>(&self, from: GlobalSlice<T>, values: &mut [T], pattern: Pattern<'_>) -> Result<()> {
        self.scope(|scope| scope.get_pattern(from, values, pattern))
    }

    /// Starts a [`put_pattern`](Job::put_pattern). `values` has been copied by the time it returns.
    #[track_caller]
    pub fn start_put_pattern<T: Pod>(&self, to: GlobalSlice<T>, values: &[T], pattern: Pattern<'_>) -> Result<Event> {
        // SAFETY: the slice is as long as is claimed, and outlives the call.
        unsafe { self.rma.launch_pattern(to, Local::Source(values.as_ptr().cast()), values.len(), pattern) }
    }
}

/// Transfers. All are one-sided.
impl RawJob<'_> {
    /// Starts a transfer. After an error, nothing touches the local memory.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let (bytes, source) = (job.alloc::<u8>(3)?.on(0), [1, 2, 3]);
    /// // SAFETY: `source` outlives the wait.
    /// let events = unsafe { job.raw().start(farside::raw::RawTransfer::put(bytes, source.as_ptr())) }?;
    /// job.wait(events.done)?;
    /// assert_eq!(job.load(bytes.at(2))?, 3);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    ///
    /// # Safety
    /// The local memory is as long as the slice. It stays valid, and otherwise unused, until `released` has happened
    /// or a wait for it has failed.
    #[inline]
    #[track_caller]
    pub unsafe fn start(self, transfer: RawTransfer) -> Result<RawEvents> {
        // SAFETY: the caller's promise.
        unsafe { transfer.start(&self.job.rma) }
    }

    /// Like [`start`](RawJob::start), but gives `None`, with no effect, if it would have to wait before it could
    /// begin. A long transfer that has begun may still wait.
    ///
    /// # Safety
    /// As for `start`.
    #[track_caller]
    pub unsafe fn try_start(self, transfer: RawTransfer) -> Result<Option<RawEvents>> {
        // SAFETY: the caller's promise.
        unsafe { transfer.try_start(&self.job.rma) }
    }

    /// Where `rank`'s first segment is mapped here, if the caller may copy to and from it in place of put and get. It
    /// may not while operations are being counted or traced.
    pub fn window(self, rank: usize) -> Option<*mut [u8]> {
        self.job.rma.window(rank)
    }
}

/// Patterns over memory that is no single slice. Both are one-sided.
impl RawJob<'_> {
    /// [`Job::start_put_pattern`] from memory that is no single slice. If `local` is null, the
    /// pattern's local indices count from address 0.
    ///
    /// # Safety
    /// Every local element that the pattern names is readable during the call, and its provenance is that of `local`
    /// or has been exposed.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn start_put_pattern<T: Pod>(
        self,
        to: GlobalSlice<T>,
        local: *const T,
        pattern: Pattern<'_>,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.job.rma.launch_pattern(to, Local::Source(local.cast()), usize::MAX, pattern) }
    }

    /// Starts a [`get_pattern`](Job::get_pattern) into memory that the caller vouches for.
    ///
    /// # Safety
    /// As for [`start_put_pattern`](RawJob::start_put_pattern), except that the elements stay writable and unused
    /// until the event has happened or a wait for it has failed.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn start_get_pattern<T: Pod>(
        self,
        from: GlobalSlice<T>,
        local: *mut T,
        pattern: Pattern<'_>,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.job.rma.launch_pattern(from, Local::Target(local.cast()), usize::MAX, pattern) }
    }
}
