//! One member's call of a collective, and the claim by which members compare their calls.

use bytemuck::{Pod, Zeroable};

use super::Combine;
use crate::base::error::{Error, ErrorCode, Result};
use crate::collectives::ops;
use crate::core::exchange::{Heading, Kind, Purpose, Roster, Sink, Source};

macro_rules! forms {
    ($($form:ident $name:literal $kind:ident,)*) => {
        /// The collectives.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(in crate::collectives) enum Form { $($form,)* }

        const NAMES: &[&str] = &[$($name,)*];

        impl Form {
            #[inline(always)]
            fn kind(self) -> Kind {
                match self { $(Form::$form => Kind::$kind,)* }
            }
        }
    };
}

forms! {
    Barrier "barrier" Barrier,
    Destroy "destroy" Destroy,
    Split "split" Split,
    Broadcast "broadcast" Broadcast,
    Reduce "reduce" Reduce,
    AllReduce "all_reduce" AllReduce,
    Scan "scan" Scan,
    ExclusiveScan "exclusive_scan" Scan,
    Gather "gather" Gather,
    AllGather "all_gather" AllGather,
    Scatter "scatter" Scatter,
    AllToAll "all_to_all" AllToAll,
    Varying "all_to_all_varying" AllToAll,
}

impl Form {
    #[inline(always)]
    pub fn combines(self) -> bool {
        matches!(self, Form::Reduce | Form::AllReduce | Form::Scan | Form::ExclusiveScan)
    }
}

/// A call whose buffers have the lengths that its form needs, or else a refusal to take part.
#[derive(Clone, Copy)]
pub(in crate::collectives) struct Call<'a> {
    pub form: Form,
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
    pub fn new(form: Form, root: Option<usize>, block: usize, input: Source<'a>, output: Sink<'a>) -> Call<'a> {
        Call { form, root, block, input, output, unit: 0, code: [0; 2], refuses: false }
    }

    #[inline(always)]
    pub fn without_data(form: Form) -> Call<'a> {
        Call::new(form, None, 0, Source::EMPTY, Sink::EMPTY)
    }

    #[inline(always)]
    pub fn with(self, combine: &(impl Combine + ?Sized)) -> Call<'a> {
        Call { unit: combine.unit(), code: combine.code(), ..self }
    }

    /// What a member with bad arguments does instead, so that the others do not wait for it.
    pub fn refusal(form: Form) -> Call<'a> {
        Call { refuses: true, ..Call::without_data(form) }
    }

    #[inline(always)]
    pub fn check(&self, roster: &Roster) -> Result<()> {
        let (one, all) = (Some(self.block), Some(self.block.saturating_mul(roster.size)));
        let at_root = |length: Option<usize>| length.filter(|_| self.root == Some(roster.rank));
        let (input, output) = match self.form {
            Form::Barrier | Form::Destroy => (None, None),
            Form::Broadcast => (at_root(one), one),
            Form::Reduce => (one, at_root(one)),
            Form::AllReduce | Form::Scan | Form::ExclusiveScan => (one, one),
            Form::Gather => (one, at_root(all)),
            Form::AllGather | Form::Split => (one, all),
            Form::Scatter => (at_root(all), one),
            Form::AllToAll | Form::Varying => (all, all),
        };
        match (self.root, input, output) {
            (Some(root), ..) if root >= roster.size => Err(no_such_member(root, roster.size)),
            (_, Some(bytes), _) if bytes != self.input.len() => Err(misfit(self.form, "input", self.input, bytes)),
            (_, _, Some(bytes)) if bytes != self.output.len() => Err(misfit(self.form, "output", *self.output, bytes)),
            _ if self.unit > u32::MAX as usize => Err(self.form.refuse("an element has at most 4 GiB".into())),
            _ => Ok(()),
        }
    }

    /// Whether blocks must be put together in the order of their ranks.
    #[inline(always)]
    pub fn follows_ranks(&self) -> bool {
        match self.form {
            Form::Barrier | Form::Destroy | Form::Broadcast | Form::Scatter => false,
            Form::Reduce | Form::AllReduce => self.code == [0; 2],
            _ => true,
        }
    }

    /// What this member puts into an agreement that carries the data.
    #[inline(always)]
    pub fn contribution(&self, rank: usize) -> Source<'a> {
        match self.form {
            Form::Broadcast | Form::Scatter if self.root != Some(rank) => Source::EMPTY,
            _ => self.input,
        }
    }

    /// The bytes of one member's input that another needs.
    pub fn bytes_between(&self, from: usize, to: usize) -> usize {
        let is_needed = match self.form {
            Form::Broadcast | Form::Scatter => self.root == Some(from),
            Form::Reduce | Form::Gather => self.root == Some(to),
            Form::Scan | Form::ExclusiveScan => from < to,
            _ => true,
        };
        if is_needed { self.block } else { 0 }
    }

    /// The bytes that such an agreement ends with.
    #[inline(always)]
    pub fn total(&self, size: usize) -> usize {
        match self.form {
            Form::Barrier | Form::Destroy | Form::Broadcast | Form::Reduce | Form::AllReduce => self.block,
            Form::AllToAll | Form::Varying => self.block.saturating_mul(size * size),
            _ => self.block.saturating_mul(size),
        }
    }

    /// Whether the agreement carries the data.
    #[inline(always)]
    pub fn is_small(&self, roster: &Roster, note_room: usize) -> bool {
        self.block == 0 || self.total(roster.size) <= note_room && (roster.is_in_order || !self.follows_ranks())
    }

    #[inline(always)]
    pub fn purpose(&self) -> Purpose {
        let root = self.root.map(|root| root as u32);
        let counted = if matches!(self.form, Form::AllToAll | Form::Varying) { self.input.len() } else { self.block };
        Purpose { call: NAMES[self.form as usize], kind: self.form.kind(), root, bytes: self.block as u64, counted }
    }

    #[inline(always)]
    pub(super) fn claim(&self, rank: usize) -> Claim {
        let root = self.root.map_or(NO_ROOT, |root| root as u32);
        let what = [self.form as u8, self.code[0], self.code[1], if self.refuses { REFUSES } else { 0 }];
        Claim {
            block: self.block as u64,
            root_and_unit: u64::from(root) << 32 | self.unit as u64,
            rank_and_what: (rank as u64) << 32 | u64::from(u32::from_le_bytes(what)),
        }
    }
}

const NO_ROOT: u32 = u32::MAX;
const REFUSES: u8 = 1;
const DISPUTED: u8 = 2;

/// What a member, or a group whose lowest rank it is, says that the call is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Claim {
    block: u64,
    root_and_unit: u64,
    /// From the lowest byte: the form, the operator's code and the flags.
    rank_and_what: u64,
}

impl Claim {
    #[inline(always)]
    pub fn from_heading([block, root_and_unit, rank_and_what]: Heading) -> Claim {
        Claim { block, root_and_unit, rank_and_what }
    }

    #[inline(always)]
    pub fn heading(self) -> Heading {
        [self.block, self.root_and_unit, self.rank_and_what]
    }

    #[inline(always)]
    pub fn matches(self, other: Claim) -> bool {
        let what = (self.rank_and_what ^ other.rank_and_what) << 32;
        (self.block ^ other.block) | (self.root_and_unit ^ other.root_and_unit) | what == 0
    }

    /// Marks that somebody in the group claims otherwise. That claim then travels in place of the data.
    pub fn disputed(self) -> Claim {
        Claim { rank_and_what: self.rank_and_what | u64::from(DISPUTED) << 24, ..self }
    }

    pub fn is_disputed(self) -> bool {
        (self.rank_and_what >> 24) as u8 & DISPUTED != 0
    }

    #[cold]
    pub fn mismatch(self, other: Claim, roster: &Roster) -> Error {
        Error::new(ErrorCode::CollectiveMismatch, format!("{} while {}", self.describe(roster), other.describe(roster)))
            .fix("make the same collective calls in the same order, with the same root and size, on every member")
    }

    fn describe(self, roster: &Roster) -> String {
        let [form, operator, number, flags] = (self.rank_and_what as u32).to_le_bytes();
        let (rank, name) = ((self.rank_and_what >> 32) as usize, NAMES.get(usize::from(form)).unwrap_or(&"?"));
        let who = match roster.job_ranks.at(rank) {
            job_rank if job_rank == rank => format!("rank {rank}"),
            job_rank => format!("rank {job_rank} ({rank} in the team)"),
        };
        if flags & REFUSES != 0 {
            return format!("{who} gave `{name}` a bad argument");
        }
        let (root, unit) = ((self.root_and_unit >> 32) as u32, self.root_and_unit as u32);
        let what = match ops::describe([operator, number]) {
            _ if form <= Form::Split as u8 => String::new(),
            _ if form == Form::Varying as u8 => format!(" of {unit}-byte elements"),
            _ if unit == 0 => format!(" of {} bytes", self.block),
            Some((operator, number)) => format!(" of {} {number} by {operator}", self.block / u64::from(unit)),
            None => format!(" of {} {unit}-byte elements by its own operator", self.block / u64::from(unit)),
        };
        let root = if root == NO_ROOT { String::new() } else { format!(" with root {root}") };
        format!("{who} is in `{name}`{what}{root}")
    }
}

#[cold]
fn misfit(form: Form, buffer: &str, given: Source<'_>, needed: usize) -> Error {
    form.refuse(format!("its {buffer} has {} bytes, and needs {needed}", given.len()))
}

impl Form {
    #[cold]
    pub fn refuse(self, why: String) -> Error {
        Error::new(ErrorCode::BadArgument, format!("cannot run `{}`: {why}", NAMES[self as usize]))
    }
}

#[cold]
pub(in crate::collectives) fn no_such_member(rank: usize, size: usize) -> Error {
    Error::new(ErrorCode::NoSuchRank, format!("a team of {size} has no rank {rank}"))
}
