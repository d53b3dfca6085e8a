//! One member's call of a collective.

use crate::base::error::{Error, ErrorCode, Result};
use crate::core::sync::{Claim, Collective, Combine, NOTE, Purpose, Roster, Sink, Source};

/// A call whose buffers have the lengths that its form needs, or else a refusal to take part.
#[derive(Clone, Copy)]
pub(in crate::collectives) struct Call<'a> {
    pub collective: Collective,
    pub root: Option<usize>,
    /// The bytes that one member gives to one other.
    pub block: usize,
    pub input: Source<'a>,
    pub output: Sink<'a>,
    /// The size of an element, where members must agree on it.
    pub unit: usize,
    pub code: [u8; 2],
    pub refuses: bool,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(
        collective: Collective,
        root: Option<usize>,
        block: usize,
        input: Source<'a>,
        output: Sink<'a>,
    ) -> Call<'a> {
        Call { collective, root, block, input, output, unit: 0, code: [0; 2], refuses: false }
    }

    #[inline(always)]
    pub fn without_data(collective: Collective) -> Call<'a> {
        Call::new(collective, None, 0, Source::EMPTY, Sink::EMPTY)
    }

    #[inline(always)]
    pub fn with(self, combine: &(impl Combine + ?Sized)) -> Call<'a> {
        Call { unit: combine.unit(), code: combine.code(), ..self }
    }

    /// What a member with bad arguments does instead, so that the others do not wait for it.
    pub fn refusal(collective: Collective) -> Call<'a> {
        Call { refuses: true, ..Call::without_data(collective) }
    }

    #[inline(always)]
    pub fn check(&self, roster: &Roster) -> Result<()> {
        let (one, all) = (Some(self.block), Some(self.block.saturating_mul(roster.size)));
        let at_root = |length: Option<usize>| length.filter(|_| self.root == Some(roster.rank));
        let (input, output) = match self.collective {
            Collective::Broadcast => (at_root(one), one),
            Collective::Reduce => (one, at_root(one)),
            Collective::AllReduce | Collective::Scan | Collective::ExclusiveScan => (one, one),
            Collective::Gather => (one, at_root(all)),
            Collective::AllGather | Collective::Split => (one, all),
            Collective::Scatter => (at_root(all), one),
            Collective::AllToAll | Collective::Varying => (all, all),
            _ => (None, None),
        };
        match (self.root, input, output) {
            (Some(root), ..) if root >= roster.size => Err(no_such_member(root, roster.size)),
            (_, Some(bytes), _) if bytes != self.input.len() => {
                Err(misfit(self.collective, "input", self.input, bytes))
            }
            (_, _, Some(bytes)) if bytes != self.output.len() => {
                Err(misfit(self.collective, "output", *self.output, bytes))
            }
            _ if self.unit > u32::MAX as usize => {
                Err(bad_argument(self.collective, "an element has at most 4 GiB".into()))
            }
            _ => Ok(()),
        }
    }

    /// Whether blocks must be put together in the order of their ranks.
    #[inline(always)]
    pub fn follows_ranks(&self) -> bool {
        match self.collective {
            Collective::Barrier | Collective::Destroy | Collective::Broadcast | Collective::Scatter => false,
            Collective::Reduce | Collective::AllReduce => self.code == [0; 2],
            _ => true,
        }
    }

    /// What this member puts into an agreement that carries the data.
    #[inline(always)]
    pub fn contribution(&self, rank: usize) -> Source<'a> {
        match self.collective {
            Collective::Broadcast | Collective::Scatter if self.root != Some(rank) => Source::EMPTY,
            _ => self.input,
        }
    }

    /// The bytes of one member's input that another needs.
    pub fn bytes_between(&self, from: usize, to: usize) -> usize {
        let is_needed = match self.collective {
            Collective::Broadcast | Collective::Scatter => self.root == Some(from),
            Collective::Reduce | Collective::Gather => self.root == Some(to),
            Collective::Scan | Collective::ExclusiveScan => from < to,
            _ => true,
        };
        if is_needed { self.block } else { 0 }
    }

    /// The bytes that such an agreement ends with.
    #[inline(always)]
    pub fn total(&self, size: usize) -> usize {
        match self.collective {
            Collective::Barrier
            | Collective::Destroy
            | Collective::Broadcast
            | Collective::Reduce
            | Collective::AllReduce => self.block,
            Collective::AllToAll | Collective::Varying => self.block.saturating_mul(size * size),
            _ => self.block.saturating_mul(size),
        }
    }

    /// Whether the agreement carries the data.
    #[inline(always)]
    pub fn is_small(&self, roster: &Roster, note_room: usize) -> bool {
        // Each member reads only the root's note, so a larger one costs no more than a parcel would.
        let note_room = if self.collective == Collective::Broadcast && roster.is_flat { NOTE } else { note_room };
        self.block == 0 || self.total(roster.size) <= note_room && (roster.is_in_order || !self.follows_ranks())
    }

    #[inline(always)]
    pub fn purpose(&self) -> Purpose {
        let root = self.root.map(|root| root as u32);
        let counted = if matches!(self.collective, Collective::AllToAll | Collective::Varying) {
            self.input.len()
        } else {
            self.block
        };
        Purpose { collective: self.collective, root, bytes: self.block as u64, counted }
    }

    #[inline(always)]
    pub(super) fn claim(&self, rank: usize) -> Claim {
        match self.collective {
            Collective::Barrier => Claim::anonymous(rank),
            collective => Claim::of_data(rank, collective, self.block, (self.root, self.unit), self.code)
                .with_bad_argument(self.refuses),
        }
    }

    #[inline(always)]
    pub fn combines(&self) -> bool {
        matches!(
            self.collective,
            Collective::Reduce | Collective::AllReduce | Collective::Scan | Collective::ExclusiveScan
        )
    }
}

#[cold]
fn misfit(collective: Collective, buffer: &str, given: Source<'_>, needed: usize) -> Error {
    bad_argument(collective, format!("its {buffer} has {} bytes, and needs {needed}", given.len()))
}

#[cold]
pub(in crate::collectives) fn bad_argument(collective: Collective, why: String) -> Error {
    Error::new(ErrorCode::BadArgument, format!("cannot run `{}`: {why}", collective.name()))
}

#[cold]
pub(in crate::collectives) fn no_such_member(rank: usize, size: usize) -> Error {
    Error::new(ErrorCode::NoSuchRank, format!("a team of {size} has no rank {rank}"))
}
