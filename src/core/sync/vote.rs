//! What ranks tell each other in a barrier: which call they are in, with what key, and whether they can go on.
//!
//! Merging is commutative and idempotent, so any pattern of exchange gives every rank the same result.

use bytemuck::{Pod, Zeroable};

use crate::base::error::{Error, ErrorCode, Result};
use crate::core::watch::Kind;

/// The collective calls. They share one sequence of barriers, so ranks in different ones find out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Barrier,
    Alloc,
    Free,
    Attach,
    Finalize,
    Register,
    Quiesce,
    Array,
}

const NAMES: [&str; 8] = ["barrier", "alloc", "free", "attach", "finalize", "register", "quiesce", "alloc_array"];
const NOBODY: u32 = u32::MAX;

impl Call {
    #[inline]
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        match self {
            Call::Barrier => Kind::Barrier,
            Call::Alloc | Call::Array => Kind::Alloc,
            Call::Free => Kind::Free,
            Call::Attach => Kind::Attach,
            Call::Finalize => Kind::Finalize,
            Call::Register => Kind::Register,
            Call::Quiesce => Kind::Quiesce,
        }
    }
}

/// One rank's say.
#[derive(Clone, Copy)]
pub(crate) struct Ballot {
    pub call: Call,
    /// What must be equal on all ranks. An anonymous barrier has none.
    pub key: Option<[u64; 2]>,
    pub refuses: bool,
}

impl Ballot {
    pub const ANONYMOUS: Ballot = Ballot { call: Call::Barrier, key: None, refuses: false };

    pub fn new(call: Call, key: [u64; 2]) -> Ballot {
        Ballot { call, key: Some(key), refuses: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Claim {
    key: [u64; 2],
    call: u32,
    rank: u32,
}

/// The merged ballots of some ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Vote {
    /// The ranks agree if these two differ in nothing but the rank.
    least: Claim,
    greatest: Claim,
    /// The lowest rank in an anonymous barrier.
    anonymous: u32,
    /// The lowest rank that refuses.
    refuser: u32,
}

impl Vote {
    /// The vote of no ranks.
    pub const NONE: Vote = Vote {
        least: Claim { key: [u64::MAX; 2], call: u32::MAX, rank: NOBODY },
        greatest: Claim { key: [0; 2], call: 0, rank: 0 },
        anonymous: NOBODY,
        refuser: NOBODY,
    };

    pub fn new(rank: usize, ballot: Ballot) -> Vote {
        let rank = rank as u32;
        let Some(key) = ballot.key else { return Vote { anonymous: rank, ..Vote::NONE } };
        let claim = Claim { key, call: ballot.call as u32, rank };
        Vote { least: claim, greatest: claim, anonymous: NOBODY, refuser: if ballot.refuses { rank } else { NOBODY } }
    }

    pub fn merge(self, other: Vote) -> Vote {
        Vote {
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
            anonymous: self.anonymous.min(other.anonymous),
            refuser: self.refuser.min(other.refuser),
        }
    }

    /// The name of a barrier whose ranks agree, unless all were anonymous.
    pub fn name(self) -> Option<u64> {
        (self.least.rank != NOBODY).then_some(self.least.key[0])
    }

    /// The lowest rank that refused, if the ranks agree.
    pub fn verdict(self) -> Result<Option<usize>> {
        let Vote { least, greatest, anonymous, refuser } = self;
        let barrier = Call::Barrier as u32;
        if (least.call, greatest.call) == (barrier, barrier) && refuser != NOBODY {
            return Err(Error::new(ErrorCode::BarrierMismatch, format!("rank {refuser} made the barrier fail")));
        }
        let other = match anonymous {
            _ if least.rank == NOBODY => return Ok(None),
            _ if (least.call, least.key) != (greatest.call, greatest.key) => greatest,
            rank if rank != NOBODY && least.call != barrier => Claim { key: [0; 2], call: barrier, rank },
            _ => return Ok((refuser != NOBODY).then_some(refuser as usize)),
        };
        if least.call == barrier && other.call == barrier {
            let summary = format!(
                "rank {} named the barrier {} and rank {} named it {}",
                least.rank, least.key[0], other.rank, other.key[0]
            );
            return Err(Error::new(ErrorCode::BarrierMismatch, summary));
        }
        Err(Error::new(ErrorCode::CollectiveMismatch, format!("{} while {}", describe(least), describe(other)))
            .fix("make the same collective calls in the same order, with the same arguments, on every rank"))
    }
}

fn describe(Claim { key, call, rank }: Claim) -> String {
    let detail = match call {
        _ if call == Call::Alloc as u32 => format!(" of {} bytes aligned to {}", key[0], key[1]),
        _ if call == Call::Free as u32 => format!(" at offset {}", key[0]),
        _ if call == Call::Attach as u32 && key[0] != 0 => " of its own memory".to_owned(),
        _ if call == Call::Register as u32 => format!(" of the function at line {} (signature {:x})", key[0], key[1]),
        _ if call == Call::Array as u32 => format!(" of {} elements in blocks of {}", key[0], key[1]),
        _ => String::new(),
    };
    format!("rank {rank} is in `{}`{detail}", NAMES.get(call as usize).unwrap_or(&"an unknown call"))
}
