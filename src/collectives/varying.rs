//! Gathers and scatters in which each member has its own count. The counts travel first, and then the elements.

use std::slice;

use bytemuck::Pod;

use super::blocking::{apart, in_place};
use super::protocol::{self, Call, Nothing};
use super::team::Team;
use crate::base::error::Result;
use crate::core::sync::{Collective, Sink, Source};

/// Collectives of slices whose lengths differ between the members.
///
/// ```
/// let job = farside::init()?;
/// let world = job.world();
/// let (all, counts) = world.all_gather_varying(&vec![7_u8; world.rank() + 1])?;
/// assert_eq!(world.scatter_varying(0, &all, &counts)?, vec![7; world.rank() + 1]);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
impl Team<'_> {
    /// Collective: gives the root the members' inputs one after another, and how many elements came from each. The
    /// other members get nothing.
    #[track_caller]
    pub fn gather_varying<T: Pod>(&self, root: usize, input: &[T]) -> Result<(Vec<T>, Vec<usize>)> {
        self.channel.conclude(Ok(self.gather_unevenly(root, input)?))
    }

    /// Collective: like [`gather_varying`](Team::gather_varying), for every member.
    #[track_caller]
    pub fn all_gather_varying<T: Pod>(&self, input: &[T]) -> Result<(Vec<T>, Vec<usize>)> {
        self.channel.conclude(Ok(self.all_gather_unevenly(input)?))
    }

    /// Collective: gives rank 0 the first `counts[0]` elements of the root's `input`, rank 1 the next `counts[1]`, and
    /// so on. The other members' arguments may be empty.
    #[track_caller]
    pub fn scatter_varying<T: Pod>(&self, root: usize, input: &[T], counts: &[usize]) -> Result<Vec<T>> {
        let (is_root, mut count) = (root == self.rank(), 0);
        if is_root && let Err(error) = self.check_counts(Collective::Scatter, input.len(), counts) {
            return Err(self.refuse(Collective::Scatter, error));
        }
        let call = apart(Collective::Scatter, Some(root), counts, slice::from_mut(&mut count));
        self.run(Call { block: size_of::<usize>(), ..call }, &Nothing)?;
        let sent = if is_root { counts.to_vec() } else { vec![0; self.size()] };
        self.channel.conclude(Ok(self.exchange(input, &sent, &self.only(Some((root, count))))?))
    }

    #[track_caller]
    pub(super) fn gather_unevenly<T: Pod>(&self, root: usize, input: &[T]) -> Result<(Vec<T>, Vec<usize>)> {
        let mut counts = vec![0; self.size()];
        self.run(apart(Collective::Gather, Some(root), &[input.len()], &mut counts), &Nothing)?;
        let output = self.exchange(input, &self.only(Some((root, input.len()))), &counts)?;
        Ok((output, if root == self.rank() { counts } else { Vec::new() }))
    }

    #[track_caller]
    pub(super) fn all_gather_unevenly<T: Pod>(&self, input: &[T]) -> Result<(Vec<T>, Vec<usize>)> {
        let counts = self.all_counts(input.len())?;
        let received = if self.rank() == 0 { counts.clone() } else { self.only(None) };
        let mut output = self.exchange(input, &self.only(Some((0, input.len()))), &received)?;
        output.resize(counts.iter().sum(), T::zeroed());
        self.run(in_place(Collective::Broadcast, Some(0), &mut output), &Nothing).map(|()| (output, counts))
    }

    #[track_caller]
    pub(super) fn all_counts(&self, own: usize) -> Result<Vec<usize>> {
        let mut counts = vec![0; self.size()];
        self.run(apart(Collective::AllGather, None, &[own], &mut counts), &Nothing).map(|()| counts)
    }

    /// Counts that are 0 except for one member.
    pub(super) fn only(&self, member: Option<(usize, usize)>) -> Vec<usize> {
        (0..self.size()).map(|rank| member.filter(|&(only, _)| only == rank).map_or(0, |(_, count)| count)).collect()
    }

    /// Moves elements whose counts both ends know. `input` holds at least those that are sent.
    #[track_caller]
    pub(super) fn exchange<T: Pod>(&self, input: &[T], sent: &[usize], received: &[usize]) -> Result<Vec<T>> {
        let mut output = bytemuck::zeroed_vec(received.iter().sum());
        let (input, unit) = (Source::new(input), size_of::<T>());
        let mut turn = self.begin(&Call::new(Collective::Varying, None, 0, input, Sink::EMPTY))?;
        let verdict = turn.drive(async {
            protocol::run(turn.channel, &Call { unit, ..Call::without_data(Collective::Varying) }, &Nothing).await?;
            protocol::exchange_varying(turn.channel, unit, (input, sent), (Sink::new(&mut output), received)).await;
            Ok(())
        })?;
        turn.end();
        verdict.map(|()| output).or_else(|error| self.channel.conclude(Err(error)))
    }
}
