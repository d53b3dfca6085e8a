//! The non-blocking collectives. The safe ones own their buffers, so nothing rests on a handle's `Drop`.

use bytemuck::Pod;

use super::blocking::varying;
use super::ops::Operator;
use super::pending::Pending;
use super::protocol::{self, Call, Combine, Nothing, agreement, bad_argument};
use super::reduction::{Reduction, Typed};
use super::team::Team;
use crate::base::error::Result;
use crate::core::sync::{Collective, Port, Sink, Source};

/// Non-blocking collectives. Each matches the blocking call of the same name on other members. Any number may be in
/// flight; those of one team run in the order of their calls, and those of different teams independently.
///
/// ```
/// use farside::ops::{Max, Sum};
///
/// let job = farside::init()?;
/// let sums = job.world().start_all_reduce(vec![1, 2], Sum)?;
/// let greatest = job.world().start_all_reduce(vec![job.rank()], Max)?;
/// // Work that needs neither.
/// assert_eq!(greatest.wait()?, [job.size() - 1]);
/// assert_eq!(sums.wait()?, [job.size(), 2 * job.size()]);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
impl<'job> Team<'job> {
    /// Collective: starts a [`barrier`](Team::barrier).
    #[track_caller]
    pub fn start_barrier(&self) -> Result<Pending<'job, ()>> {
        match self.channel.try_arrive()? {
            Some(sequence) => Ok(Pending::arrived(self.clone(), sequence, || ())),
            None => self.start_call(Call::without_data(Collective::Barrier), Box::new(Nothing), |_| ()),
        }
    }

    /// Collective: starts a [`broadcast`](Team::broadcast). `data` has the same length on every member.
    #[track_caller]
    pub fn start_broadcast<T: Pod + Send>(&self, root: usize, data: Vec<T>) -> Result<Pending<'job, Vec<T>>> {
        self.start_in_place(Collective::Broadcast, Some(root), data, Box::new(Nothing), |_, _| ())
    }

    /// Collective: starts a [`reduce_in_place`](Team::reduce_in_place).
    #[track_caller]
    pub fn start_reduce<T: Pod + Send>(
        &self,
        root: usize,
        data: Vec<T>,
        op: impl Operator<T> + Send + 'static,
    ) -> Result<Pending<'job, Vec<T>>> {
        self.start_in_place(Collective::Reduce, Some(root), data, Box::new(Typed::new(op)), |_, _| ())
    }

    /// Collective: starts an [`all_reduce_in_place`](Team::all_reduce_in_place).
    #[track_caller]
    pub fn start_all_reduce<T: Pod + Send>(
        &self,
        data: Vec<T>,
        op: impl Operator<T> + Send + 'static,
    ) -> Result<Pending<'job, Vec<T>>> {
        self.start_in_place(Collective::AllReduce, None, data, Box::new(Typed::new(op)), |_, _| ())
    }

    /// Collective: starts a [`scan_in_place`](Team::scan_in_place).
    #[track_caller]
    pub fn start_scan<T: Pod + Send>(
        &self,
        data: Vec<T>,
        op: impl Operator<T> + Send + 'static,
    ) -> Result<Pending<'job, Vec<T>>> {
        self.start_in_place(Collective::Scan, None, data, Box::new(Typed::new(op)), |_, _| ())
    }

    /// Collective: starts an [`exclusive_scan_in_place`](Team::exclusive_scan_in_place).
    #[track_caller]
    pub fn start_exclusive_scan<T: Pod + Send>(
        &self,
        data: Vec<T>,
        initial: T,
        op: impl Operator<T> + Send + 'static,
    ) -> Result<Pending<'job, Vec<T>>> {
        let rank = self.rank();
        self.start_in_place(Collective::ExclusiveScan, None, data, Box::new(Typed::new(op)), move |op, data| {
            op.start_from(initial, rank, data)
        })
    }

    /// Collective: starts a [`gather`](Team::gather). The result is empty except at the root.
    #[track_caller]
    pub fn start_gather<T: Pod + Send>(&self, root: usize, input: Vec<T>) -> Result<Pending<'job, Vec<T>>> {
        let length = if root == self.rank() { input.len().saturating_mul(self.size()) } else { 0 };
        self.start_apart(Collective::Gather, Some(root), size_of_val(&*input), input, length)
    }

    /// Collective: starts an [`all_gather`](Team::all_gather).
    #[track_caller]
    pub fn start_all_gather<T: Pod + Send>(&self, input: Vec<T>) -> Result<Pending<'job, Vec<T>>> {
        let length = input.len().saturating_mul(self.size());
        self.start_apart(Collective::AllGather, None, size_of_val(&*input), input, length)
    }

    /// Collective: starts a [`scatter`](Team::scatter) of `count` elements to each member.
    #[track_caller]
    pub fn start_scatter<T: Pod + Send>(
        &self,
        root: usize,
        input: Vec<T>,
        count: usize,
    ) -> Result<Pending<'job, Vec<T>>> {
        self.start_apart(Collective::Scatter, Some(root), count.saturating_mul(size_of::<T>()), input, count)
    }

    /// Collective: starts an [`all_to_all`](Team::all_to_all).
    #[track_caller]
    pub fn start_all_to_all<T: Pod + Send>(&self, input: Vec<T>) -> Result<Pending<'job, Vec<T>>> {
        let (block, length) = (self.block_of(&input), input.len());
        self.start_apart(Collective::AllToAll, None, block, input, length)
    }

    /// Collective: starts an [`all_to_all_varying`](Team::all_to_all_varying).
    #[track_caller]
    pub fn start_all_to_all_varying<T: Pod + Send>(
        &self,
        input: Vec<T>,
        counts: Vec<usize>,
    ) -> Result<Pending<'job, (Vec<T>, Vec<usize>)>> {
        if let Err(error) = self.check_counts(Collective::Varying, input.len(), &counts) {
            return Err(self.start_refusal(Collective::Varying, error));
        }
        let purpose = Call::new(Collective::Varying, None, 0, Source::new(&input), Sink::EMPTY).purpose();
        self.start(purpose, None, |port| async move {
            let mut input = input;
            varying(&*port, *Sink::new(&mut input), &counts).await
        })
    }

    /// Collective: starts to copy `bytes` from the root's `input` to every member's `output`, the root's included.
    ///
    /// # Safety
    /// Until the collective is seen to have finished or failed, `output` is writable and left alone, and the root's
    /// `input` is readable and unchanged. The two are equal or do not overlap.
    /// An `IN_HANDLER` error from the handle is not such a failure.
    #[track_caller]
    pub unsafe fn start_broadcast_raw(
        &self,
        root: usize,
        input: *const u8,
        output: *mut u8,
        bytes: usize,
    ) -> Result<Pending<'job, ()>> {
        // SAFETY: the caller's promise.
        let call = unsafe { raw(Collective::Broadcast, Some(root), input, output, bytes) };
        self.start_call(call, Box::new(Nothing), |_| ())
    }

    /// Collective: starts a reduction of `count` elements into the root's `output`, or without a root into everybody's.
    ///
    /// ```
    /// use farside::raw::Reduction;
    /// use farside::ops::Sum;
    ///
    /// let job = farside::init()?;
    /// let mut count = 1u32;
    /// let (place, sum) = ((&raw mut count).cast(), Reduction::new::<u32>(Sum));
    /// // SAFETY: `count` is left alone until the wait ends.
    /// unsafe { job.world().start_reduce_raw(None, place, place, 1, sum) }?.wait()?;
    /// assert_eq!(count as usize, job.size());
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    ///
    /// # Safety
    /// Until the collective is seen to have finished or failed, `input` is readable and unchanged, and an `output` that
    /// gets the result is writable and left alone. The two are equal or do not overlap.
    /// An `IN_HANDLER` error from the handle is not such a failure.
    #[track_caller]
    pub unsafe fn start_reduce_raw(
        &self,
        root: Option<usize>,
        input: *const u8,
        output: *mut u8,
        count: usize,
        reduction: Reduction,
    ) -> Result<Pending<'job, ()>> {
        let collective = if root.is_some() { Collective::Reduce } else { Collective::AllReduce };
        // SAFETY: the caller's promise.
        unsafe { self.start_combining(collective, root, (input, output), count, reduction) }
    }

    /// Collective: starts a [`scan`](Team::scan) of `count` elements.
    ///
    /// # Safety
    /// As for [`start_reduce_raw`](Team::start_reduce_raw).
    #[track_caller]
    #[doc(hidden)]
    pub unsafe fn start_scan_raw(
        &self,
        input: *const u8,
        output: *mut u8,
        count: usize,
        reduction: Reduction,
    ) -> Result<Pending<'job, ()>> {
        // SAFETY: the caller's promise.
        unsafe { self.start_combining(Collective::Scan, None, (input, output), count, reduction) }
    }

    /// Collective: the same without each member's own elements. The first member's `output` means nothing.
    ///
    /// # Safety
    /// As for [`start_reduce_raw`](Team::start_reduce_raw).
    #[track_caller]
    #[doc(hidden)]
    pub unsafe fn start_exclusive_scan_raw(
        &self,
        input: *const u8,
        output: *mut u8,
        count: usize,
        reduction: Reduction,
    ) -> Result<Pending<'job, ()>> {
        // SAFETY: the caller's promise.
        unsafe { self.start_combining(Collective::ExclusiveScan, None, (input, output), count, reduction) }
    }

    /// # Safety
    /// As for [`start_reduce_raw`](Team::start_reduce_raw).
    #[inline(always)]
    #[track_caller]
    unsafe fn start_combining(
        &self,
        collective: Collective,
        root: Option<usize>,
        (input, output): (*const u8, *mut u8),
        count: usize,
        reduction: Reduction,
    ) -> Result<Pending<'job, ()>> {
        // SAFETY: the caller's promise.
        let call = unsafe { raw(collective, root, input, output, count.saturating_mul(reduction.0.unit())) };
        self.start_call(call, reduction.0, |_| ())
    }

    /// Collective: starts a [`gather`](Team::gather) of `bytes` from each member, or without a root an
    /// [`all_gather`](Team::all_gather).
    ///
    /// # Safety
    /// As for [`start_reduce_raw`](Team::start_reduce_raw), except that the buffers may overlap. Then `input` is read at once.
    #[track_caller]
    #[doc(hidden)]
    pub unsafe fn start_gather_raw(
        &self,
        root: Option<usize>,
        input: *const u8,
        output: *mut u8,
        bytes: usize,
    ) -> Result<Pending<'job, ()>> {
        let collective = if root.is_some() { Collective::Gather } else { Collective::AllGather };
        let all = if root.is_none_or(|root| root == self.rank()) { bytes.saturating_mul(self.size()) } else { 0 };
        // SAFETY: the caller's promise.
        unsafe { self.start_blocks(collective, root, bytes, (input, bytes), (output, all)) }
    }

    /// Collective: starts a [`scatter`](Team::scatter) of `bytes` to each member. Without a root every member scatters,
    /// which is an [`all_to_all`](Team::all_to_all).
    ///
    /// # Safety
    /// As for [`start_gather_raw`](Team::start_gather_raw).
    #[track_caller]
    #[doc(hidden)]
    pub unsafe fn start_scatter_raw(
        &self,
        root: Option<usize>,
        input: *const u8,
        output: *mut u8,
        bytes: usize,
    ) -> Result<Pending<'job, ()>> {
        let all = bytes.saturating_mul(self.size());
        let (collective, given, wanted) = match root {
            Some(root) => (Collective::Scatter, if root == self.rank() { all } else { 0 }, bytes),
            None => (Collective::AllToAll, all, all),
        };
        // SAFETY: the caller's promise.
        unsafe { self.start_blocks(collective, root, bytes, (input, given), (output, wanted)) }
    }

    /// # Safety
    /// Each buffer is null or has its length, until the collective ends.
    #[track_caller]
    unsafe fn start_blocks(
        &self,
        collective: Collective,
        root: Option<usize>,
        block: usize,
        (input, given): (*const u8, usize),
        (output, wanted): (*mut u8, usize),
    ) -> Result<Pending<'job, ()>> {
        let (given, wanted) = (usable(input, given), usable(output, wanted));
        let overlap = given > 0 && input.addr() < output.addr() + wanted && output.addr() < input.addr() + given;
        // SAFETY: the caller's promise, and the last step owns the copy.
        let (copy, source, sink) = unsafe {
            let copy = overlap.then(|| std::slice::from_raw_parts(input, given).to_vec());
            let source = Source::from_raw(copy.as_ref().map_or(input, Vec::as_ptr), given);
            (copy, source, Sink::from_raw(output, wanted))
        };
        self.start_call(Call::new(collective, root, block, source, sink), Box::new(Nothing), move |_| drop(copy))
    }

    #[track_caller]
    fn start_in_place<T: Pod + Send, C: Combine + Send + 'static>(
        &self,
        collective: Collective,
        root: Option<usize>,
        mut data: Vec<T>,
        combine: Box<C>,
        finish: impl FnOnce(&C, &mut [T]) + Send + 'static,
    ) -> Result<Pending<'job, Vec<T>>> {
        let (start, bytes) = (data.as_mut_ptr().cast::<u8>(), size_of_val(&*data));
        // SAFETY: the last step owns the vector, and does not look at it before it runs.
        self.start_call(unsafe { raw(collective, root, start, start, bytes) }, combine, move |combine| {
            finish(combine, &mut data);
            data
        })
    }

    #[track_caller]
    fn start_apart<T: Pod + Send>(
        &self,
        collective: Collective,
        root: Option<usize>,
        block: usize,
        input: Vec<T>,
        length: usize,
    ) -> Result<Pending<'job, Vec<T>>> {
        let Ok(mut output) = bytemuck::try_zeroed_vec::<T>(length) else {
            return Err(self.start_refusal(
                collective,
                bad_argument(collective, format!("there is no memory for {length} elements")),
            ));
        };
        let (given, wanted) = (size_of_val(&*input), size_of_val(&*output));
        // SAFETY: the last step owns the vectors, and does not look at them before it runs.
        let (source, sink) = unsafe {
            (Source::from_raw(input.as_ptr().cast(), given), Sink::from_raw(output.as_mut_ptr().cast(), wanted))
        };
        self.start_call(Call::new(collective, root, block, source, sink), Box::new(Nothing), move |_| {
            drop(input);
            output
        })
    }

    #[inline(always)]
    #[track_caller]
    fn start_call<R: Send + 'static, C: Combine + Send + ?Sized + 'static>(
        &self,
        call: Call<'static>,
        combine: Box<C>,
        finish: impl FnOnce(&C) -> R + Send + 'static,
    ) -> Result<Pending<'job, R>> {
        let call = call.with(&combine);
        if let Err(error) = call.check(self.roster()) {
            return Err(self.start_refusal(call.collective, error));
        }
        // Members that keep step finish a small collective sooner than it could be queued.
        let is_quick = self.roster().is_flat && call.is_small(self.roster(), self.channel.note_room());
        let turn = if is_quick { self.channel.try_take_turn(call.purpose())? } else { None };
        let turn = match turn {
            Some(mut turn) => {
                turn.begin();
                agreement::post(turn.channel, &call);
                if turn.linger(|| agreement::have_all_posted(turn.channel)) {
                    let value = agreement::conclude(turn.channel, &call, &combine).map(|()| finish(&combine));
                    turn.end();
                    return Ok(Pending::finished(self.job, value));
                }
                Some(turn)
            }
            None => None,
        };
        let has_posted = turn.is_some();
        self.start(call.purpose(), turn, move |port| async move {
            match has_posted {
                true => agreement::await_notes(&*port, &call, &combine).await?,
                false => protocol::run(&*port, &call, &combine).await?,
            }
            Ok(finish(&combine))
        })
    }
}

impl<C: Combine + ?Sized> Combine for Box<C> {
    #[inline(always)]
    fn unit(&self) -> usize {
        C::unit(self)
    }

    #[inline(always)]
    fn code(&self) -> [u8; 2] {
        C::code(self)
    }

    #[inline(always)]
    fn combine(&self, out: Sink<'_>, left: Source<'_>, right: Source<'_>) {
        C::combine(self, out, left, right);
    }
}

/// A null pointer or an impossible length makes an empty buffer, which the call's check refuses if it is needed.
#[inline]
fn usable(start: *const u8, bytes: usize) -> usize {
    if start.is_null() || bytes > isize::MAX as usize { 0 } else { bytes }
}

/// # Safety
/// The buffers that the collective uses on this member hold `bytes` until it ends.
#[inline]
unsafe fn raw(
    collective: Collective,
    root: Option<usize>,
    input: *const u8,
    output: *mut u8,
    bytes: usize,
) -> Call<'static> {
    // SAFETY: the caller's promise.
    let (input, output) =
        unsafe { (Source::from_raw(input, usable(input, bytes)), Sink::from_raw(output, usable(output, bytes))) };
    Call::new(collective, root, bytes, input, output)
}
