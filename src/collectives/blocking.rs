//! The blocking collectives.

use std::slice;

use bytemuck::Pod;

use super::ops::Operator;
use super::protocol::{self, Call, Nothing, bad_argument};
use super::reduction::Typed;
use super::team::Team;
use crate::base::error::Result;
use crate::core::sync::{Collective, Port, Sink, Source};

/// Blocking collectives. Each first waits for this rank's earlier non-blocking ones on the team. Roots are ranks of the
/// team, and a buffer that only the root uses may be empty elsewhere.
///
/// Like [`Job::barrier`](crate::Job::barrier), a call that has done its work also returns an error of an earlier message,
/// such as a handler's panic, that no call has reported yet. So does [`Pending::wait`](crate::Pending::wait).
///
/// ```
/// use farside::ops::Sum;
///
/// let job = farside::init()?;
/// let world = job.world();
/// let steps = world.broadcast_one(0, 100)?;
/// let mut forces = vec![1.0; steps];
/// world.all_reduce_in_place(&mut forces, Sum)?;
/// assert_eq!(forces[99], world.size() as f64);
/// let offset = world.exclusive_scan_one(steps, 0, Sum)?;
/// assert_eq!(world.all_gather_one(offset)?[world.rank()], 100 * world.rank());
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
impl Team<'_> {
    /// Collective: waits until every member has arrived. Like [`Job::barrier`](crate::Job::barrier), it orders memory,
    /// and does not complete puts that are under way.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.perform(Call::without_data(Collective::Barrier), &Nothing)
    }

    /// Collective: copies the root's `data` to every other member's.
    #[inline]
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.channel.note_element::<T>();
        self.perform(in_place(Collective::Broadcast, Some(root), data), &Nothing)
    }

    /// Collective: gives the root's `value`.
    #[track_caller]
    pub fn broadcast_one<T: Pod>(&self, root: usize, mut value: T) -> Result<T> {
        self.broadcast(root, slice::from_mut(&mut value)).map(|()| value)
    }

    /// Collective: combines the members' inputs, element by element, into the root's `output`.
    #[track_caller]
    pub fn reduce<T: Pod>(&self, root: usize, input: &[T], output: &mut [T], op: impl Operator<T>) -> Result<()> {
        self.perform(apart(Collective::Reduce, Some(root), input, output), &Typed::new(op))
    }

    /// Collective: [`reduce`](Team::reduce) with one buffer, which changes only at the root.
    #[track_caller]
    pub fn reduce_in_place<T: Pod>(&self, root: usize, data: &mut [T], op: impl Operator<T>) -> Result<()> {
        self.perform(in_place(Collective::Reduce, Some(root), data), &Typed::new(op))
    }

    /// Collective: combines the members' inputs, element by element, into every member's `output`. Floating-point
    /// results have the same bits on every member, and in every run with the same placement of ranks on hosts.
    #[inline]
    #[track_caller]
    pub fn all_reduce<T: Pod>(&self, input: &[T], output: &mut [T], op: impl Operator<T>) -> Result<()> {
        self.perform(apart(Collective::AllReduce, None, input, output), &Typed::new(op))
    }

    /// Collective: [`all_reduce`](Team::all_reduce) with one buffer.
    #[inline]
    #[track_caller]
    pub fn all_reduce_in_place<T: Pod>(&self, data: &mut [T], op: impl Operator<T>) -> Result<()> {
        self.perform(in_place(Collective::AllReduce, None, data), &Typed::new(op))
    }

    /// Collective: [`all_reduce`](Team::all_reduce) of one value.
    #[track_caller]
    pub fn all_reduce_one<T: Pod>(&self, mut value: T, op: impl Operator<T>) -> Result<T> {
        self.perform(in_place(Collective::AllReduce, None, slice::from_mut(&mut value)), &Typed::new(op))
            .map(|()| value)
    }

    /// Collective: gives rank r the reduction of the inputs of ranks 0 to r.
    #[track_caller]
    pub fn scan<T: Pod>(&self, input: &[T], output: &mut [T], op: impl Operator<T>) -> Result<()> {
        self.perform(apart(Collective::Scan, None, input, output), &Typed::new(op))
    }

    /// Collective: [`scan`](Team::scan) with one buffer.
    #[track_caller]
    pub fn scan_in_place<T: Pod>(&self, data: &mut [T], op: impl Operator<T>) -> Result<()> {
        self.perform(in_place(Collective::Scan, None, data), &Typed::new(op))
    }

    /// Collective: gives each rank the reduction of its `initial` and the inputs of the ranks below it.
    #[track_caller]
    pub fn exclusive_scan<T: Pod>(
        &self,
        input: &[T],
        output: &mut [T],
        initial: T,
        op: impl Operator<T>,
    ) -> Result<()> {
        let op = Typed::new(op);
        self.run(apart(Collective::ExclusiveScan, None, input, output), &op)?;
        op.start_from(initial, self.rank(), output);
        self.channel.conclude(Ok(()))
    }

    /// Collective: [`exclusive_scan`](Team::exclusive_scan) with one buffer.
    #[track_caller]
    pub fn exclusive_scan_in_place<T: Pod>(&self, data: &mut [T], initial: T, op: impl Operator<T>) -> Result<()> {
        let op = Typed::new(op);
        self.run(in_place(Collective::ExclusiveScan, None, data), &op)?;
        op.start_from(initial, self.rank(), data);
        self.channel.conclude(Ok(()))
    }

    /// Collective: [`exclusive_scan`](Team::exclusive_scan) of one value.
    #[track_caller]
    pub fn exclusive_scan_one<T: Pod>(&self, mut value: T, initial: T, op: impl Operator<T>) -> Result<T> {
        self.exclusive_scan_in_place(slice::from_mut(&mut value), initial, op).map(|()| value)
    }

    /// Collective: lays the members' inputs one after another in the root's `output`.
    #[track_caller]
    pub fn gather<T: Pod>(&self, root: usize, input: &[T], output: &mut [T]) -> Result<()> {
        self.channel.note_element::<T>();
        self.perform(apart(Collective::Gather, Some(root), input, output), &Nothing)
    }

    /// Collective: lays the members' inputs one after another in every member's `output`.
    #[track_caller]
    pub fn all_gather<T: Pod>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.channel.note_element::<T>();
        self.perform(apart(Collective::AllGather, None, input, output), &Nothing)
    }

    /// Collective: [`all_gather`](Team::all_gather) in which each member's input is already in its place.
    #[track_caller]
    pub fn all_gather_in_place<T: Pod>(&self, data: &mut [T]) -> Result<()> {
        self.channel.note_element::<T>();
        let (block, data) = (self.block_of(data), Sink::new(data));
        let own = data.slice(self.rank() * block..(self.rank() + 1) * block);
        self.perform(Call::new(Collective::AllGather, None, block, *own, data), &Nothing)
    }

    /// Collective: gives every member's `value`, by rank.
    #[track_caller]
    pub fn all_gather_one<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut values = vec![value; self.size()];
        self.all_gather_in_place(&mut values).map(|()| values)
    }

    /// Collective: cuts the root's `input` into equal blocks, and gives rank r block r.
    #[track_caller]
    pub fn scatter<T: Pod>(&self, root: usize, input: &[T], output: &mut [T]) -> Result<()> {
        self.channel.note_element::<T>();
        let call = apart(Collective::Scatter, Some(root), input, output);
        self.perform(Call { block: call.output.len(), ..call }, &Nothing)
    }

    /// Collective: both buffers have one equal block for each member. Block j of rank i goes to block i of rank j.
    #[track_caller]
    pub fn all_to_all<T: Pod>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.channel.note_element::<T>();
        self.perform(Call { block: self.block_of(input), ..apart(Collective::AllToAll, None, input, output) }, &Nothing)
    }

    /// Collective: sends the first `counts[0]` elements of `input` to rank 0, the next `counts[1]` to rank 1, and so
    /// on. It gives what this member received, in the order of the senders, and how many came from each.
    ///
    /// ```
    /// let job = farside::init()?;
    /// let world = job.world();
    /// let buckets: Vec<Vec<usize>> = (0..world.size()).map(|rank| vec![world.rank(); rank + 1]).collect();
    /// let counts: Vec<usize> = buckets.iter().map(Vec::len).collect();
    /// let (received, counts) = world.all_to_all_varying(&buckets.concat(), &counts)?;
    /// assert_eq!((received[0], counts[0]), (0, world.rank() + 1));
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn all_to_all_varying<T: Pod>(&self, input: &[T], counts: &[usize]) -> Result<(Vec<T>, Vec<usize>)> {
        if let Err(error) = self.check_counts(Collective::Varying, input.len(), counts) {
            return Err(self.refuse(Collective::Varying, error));
        }
        let call = Call::new(Collective::Varying, None, 0, Source::new(input), Sink::EMPTY);
        let mut turn = self.begin(&call)?;
        let verdict = turn.drive(varying(turn.channel, Source::new(input), counts))?;
        turn.end();
        drop(turn);
        self.channel.conclude(verdict)
    }

    pub(super) fn check_counts(&self, collective: Collective, length: usize, counts: &[usize]) -> Result<()> {
        let total: u128 = counts.iter().map(|&count| count as u128).sum();
        let why = match counts.len() {
            given if given != self.size() => format!("it has {given} counts for {} members", self.size()),
            _ if total != length as u128 => {
                format!("its counts add up to {total}, and its input has {length} elements")
            }
            _ => return Ok(()),
        };
        Err(bad_argument(collective, why))
    }

    /// The bytes of each member's equal share.
    pub(super) fn block_of<T>(&self, all: &[T]) -> usize {
        all.len() / self.size() * size_of::<T>()
    }
}

/// Exchanges the counts, and then the elements.
pub(super) async fn varying<T: Pod>(
    port: &impl Port,
    input: Source<'_>,
    sent: &[usize],
) -> Result<(Vec<T>, Vec<usize>)> {
    let mut received = vec![0; sent.len()];
    let mut counts = apart(Collective::Varying, None, sent, &mut received);
    (counts.block, counts.unit) = (size_of::<usize>(), size_of::<T>());
    protocol::run(port, &counts, &Nothing).await?;
    let mut output = bytemuck::zeroed_vec(received.iter().fold(0, |total: usize, &count| total.saturating_add(count)));
    protocol::exchange_varying(port, size_of::<T>(), (input, sent), (Sink::new(&mut output), &received)).await;
    Ok((output, received))
}

#[inline(always)]
pub(super) fn apart<'a, T: Pod>(
    collective: Collective,
    root: Option<usize>,
    input: &'a [T],
    output: &'a mut [T],
) -> Call<'a> {
    Call::new(collective, root, size_of_val(input), Source::new(input), Sink::new(output))
}

#[inline(always)]
pub(super) fn in_place<T: Pod>(collective: Collective, root: Option<usize>, data: &mut [T]) -> Call<'_> {
    let data = Sink::new(data);
    Call::new(collective, root, data.len(), *data, data)
}
