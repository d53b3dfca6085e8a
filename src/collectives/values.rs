//! Collectives of serde values. The members first agree on the type, and that all could encode their values. The bytes
//! then travel as those of any varying collective do.

use std::any::type_name;
use std::hash::BuildHasher;
use std::panic::Location;
use std::slice;

use super::blocking::{apart, in_place};
use super::ops::Max;
use super::protocol::{Call, Nothing, bad_argument, no_such_member};
use super::reduction::Typed;
use super::team::Team;
use crate::am::typed::catching;
use crate::base::encoding::{decode, encode};
use crate::base::error::{Error, ErrorCode, Result};
use crate::core::Value;
use crate::core::sync::Collective;

/// Collectives of any [`Value`]. If the members differ in the type, or one's value does not encode, all get an error.
///
/// ```
/// let job = farside::init()?;
/// let world = job.world();
/// let names = world.all_gather_values(&format!("rank {}", world.rank()))?;
/// let joined = world.all_reduce_values(format!("rank {}", world.rank()), |lower, higher| lower + ", " + &higher)?;
/// assert_eq!(joined, names.join(", "));
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
impl Team<'_> {
    /// Collective: replaces every other member's `value` with the root's.
    #[track_caller]
    pub fn broadcast_value<T: Value>(&self, root: usize, value: &mut T) -> Result<()> {
        let bytes = if root == self.rank() { self.encode(value) } else { Ok(Vec::new()) };
        let bytes = self.spread(root, self.agree::<T>("broadcast_value", bytes)?)?;
        if root != self.rank() {
            *value = decode(&bytes, root, Location::caller())?;
        }
        self.channel.conclude(Ok(()))
    }

    /// Collective: gives the root every member's value, by rank. The others get none.
    #[track_caller]
    pub fn gather_values<T: Value>(&self, root: usize, value: &T) -> Result<Vec<T>> {
        self.decode_all(self.gather_unevenly(root, &self.agree::<T>("gather_values", self.encode(value))?)?)
    }

    /// Collective: gives every member's value, by rank.
    #[track_caller]
    pub fn all_gather_values<T: Value>(&self, value: &T) -> Result<Vec<T>> {
        self.decode_all(self.all_gather_unevenly(&self.agree::<T>("all_gather_values", self.encode(value))?)?)
    }

    /// Collective: sends value j to rank j, and gives what each member sent to this one, by rank.
    #[track_caller]
    pub fn all_to_all_values<T: Value>(&self, values: &[T]) -> Result<Vec<T>> {
        let (site, limit, mut bytes, mut sent) = (Location::caller(), self.limit(), Vec::new(), Vec::new());
        let mut append = |value: &T| {
            let start = bytes.len();
            encode(value, &mut bytes, start.saturating_add(limit), site).map(|()| sent.push(bytes.len() - start))
        };
        let encoded = match values.len() {
            given if given == self.size() => values.iter().try_for_each(&mut append),
            given => {
                Err(bad_argument(Collective::AllToAll, format!("it has {given} values for {} members", self.size())))
            }
        };
        let (bytes, mut received) =
            (self.agree::<T>("all_to_all_values", encoded.map(|()| bytes))?, vec![0; self.size()]);
        self.run(
            Call { block: size_of::<usize>(), ..apart(Collective::AllToAll, None, &sent, &mut received) },
            &Nothing,
        )?;
        self.decode_all((self.exchange(&bytes, &sent, &received)?, received))
    }

    /// Collective: combines the members' values, and gives the root the result. `combine` must be associative, and gets
    /// the lower ranks' value first.
    #[track_caller]
    pub fn reduce_values<T: Value>(&self, root: usize, value: T, combine: impl FnMut(T, T) -> T) -> Result<Option<T>> {
        let value = if root < self.size() { Ok(value) } else { Err(no_such_member(root, self.size())) };
        let bytes = self.combine_at_first("reduce_values", value, combine)?;
        let (bytes, counts) = self.gather_unevenly(root, &bytes)?;
        let value = (!counts.is_empty()).then_some(&bytes);
        self.channel.conclude(Ok(match value {
            Some(bytes) => Some(decode(bytes, 0, Location::caller())?),
            None => None,
        }))
    }

    /// Collective: like [`reduce_values`](Team::reduce_values), for every member.
    #[track_caller]
    pub fn all_reduce_values<T: Value>(&self, value: T, combine: impl FnMut(T, T) -> T) -> Result<T> {
        let bytes = self.spread(0, self.combine_at_first("all_reduce_values", Ok(value), combine)?)?;
        self.channel.conclude(Ok(decode(&bytes, 0, Location::caller())?))
    }

    /// Combines along a binomial tree, and gives rank 0 the bytes of the result. A member's error shows in the next round.
    #[track_caller]
    fn combine_at_first<T: Value>(
        &self,
        name: &str,
        value: Result<T>,
        mut combine: impl FnMut(T, T) -> T,
    ) -> Result<Vec<u8>> {
        let (rank, site, mut held, mut distance) = (self.rank(), Location::caller(), value.map(Some), 1);
        loop {
            let is_last = distance >= self.size();
            let gives = if is_last { rank == 0 } else { rank % (2 * distance) == distance };
            let given = held.as_mut().map(|held| held.take_if(|_| gives)).map_err(|error| error.clone());
            let bytes = match given {
                Ok(Some(value)) => self.encode(&value),
                other => other.map(|_| Vec::new()),
            };
            let bytes = self.agree::<T>(name, bytes)?;
            if is_last {
                return Ok(bytes);
            }
            let (counts, child) = (self.all_counts(bytes.len())?, rank + distance);
            let child = (rank % (2 * distance) == 0 && child < self.size()).then(|| (child, counts[child]));
            let parent = gives.then(|| (rank - distance, bytes.len()));
            let received = self.exchange(&bytes, &self.only(parent), &self.only(child))?;
            if let Some((child, _)) = child {
                let own = held?.expect("a member that receives has not given its value away");
                held = catching(site, || Ok(Some(combine(own, decode(&received, child, site)?))));
            }
            distance *= 2;
        }
    }

    /// Gives `own` back if all members are in the same call with the same type, and none has an error.
    #[track_caller]
    fn agree<T>(&self, name: &str, own: Result<Vec<u8>>) -> Result<Vec<u8>> {
        let (site, kind) = (Location::caller(), type_name::<T>());
        let digest = foldhash::quality::FixedState::default().hash_one((name, kind));
        let failure =
            own.as_ref().err().map_or(0, |error| (self.rank() as u64) << 32 | u64::from(error.code().number()));
        let mut greatest = [digest, !digest, failure];
        self.run(in_place(Collective::AllReduce, None, &mut greatest), &Typed::<u64, _>::new(Max))?;
        let place = format!("`{name}` at {}:{}", site.file(), site.line());
        let error = match ErrorCode::from_number(greatest[2] as u32) {
            _ if greatest[..2] != [digest, !digest] => {
                let summary = format!("rank {} is in {place} with `{kind}`, and some member is not", self.rank());
                Error::new(ErrorCode::CollectiveMismatch, summary)
                    .fix("make the same call with the same type on every member")
            }
            Some(code) => {
                own.err().unwrap_or_else(|| Error::new(code, format!("{place} failed on rank {}", greatest[2] >> 32)))
            }
            None => return own,
        };
        Err(error)
    }

    /// The root's bytes.
    #[track_caller]
    fn spread(&self, root: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let mut length = bytes.len();
        self.run(in_place(Collective::Broadcast, Some(root), slice::from_mut(&mut length)), &Nothing)?;
        bytes.resize(length, 0);
        self.run(in_place(Collective::Broadcast, Some(root), &mut bytes), &Nothing).map(|()| bytes)
    }

    #[track_caller]
    fn encode<T: Value>(&self, value: &T) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        encode(value, &mut bytes, self.limit(), Location::caller()).map(|()| bytes)
    }

    #[track_caller]
    fn decode_all<T: Value>(&self, (bytes, counts): (Vec<u8>, Vec<usize>)) -> Result<Vec<T>> {
        let (site, mut rest) = (Location::caller(), &bytes[..]);
        let next = |(rank, &count): (usize, &usize)| decode(rest.split_off(..count).unwrap_or_default(), rank, site);
        self.channel.conclude(Ok(counts.iter().enumerate().map(next).collect::<Result<_>>()?))
    }

    fn limit(&self) -> usize {
        self.job.messenger().mailer().largest_value()
    }
}
