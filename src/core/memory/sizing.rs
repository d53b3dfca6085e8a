//! How large each rank's segment may be. A memfd refuses nothing, so without this check a job that cannot fit would be
//! killed much later, when it touches the pages.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::limits::Limits;
use crate::base::machine::Machine;
use crate::bootstrap::Hosts;

const DEFAULT: u64 = 256 << 20;
/// Under `ulimit -v`, the default is granted whole if it leaves this much.
const SPARE_ADDRESS_SPACE: u64 = 16 << 20;

/// The size of segment that a rank asks for. Ranks may ask for different sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SegmentSize {
    /// What `FARSIDE_SEGMENT_SIZE` says.
    Configured,
    /// Exactly this many bytes, which may be 0.
    Bytes(usize),
    /// An equal share of three quarters of the memory that the host or cgroup has, within what the conduit can register
    /// and what `ulimit -v` and `ulimit -f` allow.
    Largest,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum SizeRequest {
    Exactly(u64),
    AtMost(u64),
}

impl SizeRequest {
    pub fn new(size: SegmentSize, configured: Option<u64>) -> SizeRequest {
        match (size, configured) {
            (SegmentSize::Configured, Some(bytes)) => SizeRequest::Exactly(bytes),
            (SegmentSize::Configured, None) => SizeRequest::AtMost(DEFAULT),
            (SegmentSize::Bytes(bytes), _) => SizeRequest::Exactly(bytes as u64),
            (SegmentSize::Largest, _) => SizeRequest::AtMost(u64::MAX),
        }
    }
}

/// Memory that some ranks share: a host's, or a cgroup's. There may be two for each rank, so it is small.
pub(super) struct Budget {
    bytes: u64,
    ranks: Box<[usize]>,
    bound: Bound,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bound {
    Host,
    Cgroup,
    AddressSpace,
    FileSize,
    DevShm,
}

impl Bound {
    fn refuse(self, ranks: &[usize], host: &str, needed: u64, bytes: u64) -> Error {
        const APART: &str = "or set FARSIDE_SHARED_MEMORY=off, so that each rank maps only its own segment";
        let (limit, fixes): (_, &[_]) = match self {
            Bound::Host => (format!("the memory of {host} is"), &["run fewer ranks on each host"]),
            Bound::Cgroup => (format!("the cgroup memory limit on {host} is"), &["run fewer ranks on each host"]),
            Bound::AddressSpace => {
                (format!("the limit on address space on {host} leaves"), &["raise it with `ulimit -v`", APART])
            }
            Bound::FileSize => (format!("the limit on file size on {host} is"), &["raise it with `ulimit -f`", APART]),
            Bound::DevShm => (
                format!("memfd_create is refused on {host}, and /dev/shm has room for"),
                &["allow memfd_create in the seccomp profile, or enlarge /dev/shm", APART],
            ),
        };
        let (named, needed, bytes) = (name_ranks(ranks.iter().copied()), ByteSize(needed), ByteSize(bytes));
        let error = Error::new(
            ErrorCode::SegmentTooLarge,
            format!("the segments of {named} need {needed}, but {limit} {bytes}"),
        );
        fixes.iter().filter(|&&fix| fix != APART || ranks.len() > 1).fold(error, |error, &fix| error.fix(fix))
    }
}

impl Budget {
    pub fn for_job<'a>(hosts: &Hosts, machine: impl Fn(usize) -> &'a Machine) -> Vec<Budget> {
        let mut budgets = Vec::new();
        for ranks in (0..hosts.count()).map(|host| hosts.ranks_on(host)) {
            let memory = machine(ranks[0]).memory;
            let mut cgroups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
            for &rank in ranks {
                if let Some(limit) = machine(rank).memory_limit.filter(|limit| limit.amount < memory) {
                    cgroups.entry((limit.cgroup, limit.amount)).or_default().push(rank);
                }
            }
            let limited =
                |((_, bytes), ranks): (_, Vec<usize>)| Budget { bytes, ranks: ranks.into(), bound: Bound::Cgroup };
            budgets.extend(cgroups.into_iter().map(limited));
            budgets.push(Budget { bytes: memory, ranks: ranks.into(), bound: Bound::Host });
        }
        budgets.shrink_to_fit();
        budgets
    }

    /// For `ranks` that share one file, which the first makes and each maps whole.
    pub fn for_neighbourhood(ranks: &[usize], limits: Limits) -> impl Iterator<Item = Budget> {
        // A rank on its own needs no file.
        let for_file = |bytes: Option<u64>| bytes.filter(|_| ranks.len() > 1);
        let bounds = [
            (Bound::AddressSpace, limits.address_space),
            (Bound::FileSize, for_file(limits.file_size)),
            (Bound::DevShm, for_file(limits.dev_shm)),
        ];
        bounds.into_iter().filter_map(|(bound, bytes)| Some(Budget { bytes: bytes?, ranks: ranks.into(), bound }))
    }
}

/// The limits that bind a neighbourhood, given each rank's.
pub(super) fn common_limits(ranks: &[usize], limits: impl Fn(usize) -> Limits) -> Limits {
    Limits { address_space: ranks.iter().filter_map(|&rank| limits(rank).address_space).min(), ..limits(ranks[0]) }
}

/// A neighbourhood's limits at init, from which a rank can tell them later without asking.
pub(super) struct InitialLimits {
    common: Limits,
    own: Limits,
}

impl InitialLimits {
    pub fn new(rank: usize, neighbours: &[usize], limits: impl Fn(usize) -> Limits) -> InitialLimits {
        InitialLimits { own: limits(rank), common: common_limits(neighbours, limits) }
    }

    pub fn estimate_now(&self) -> Limits {
        self.common.grown_like(self.own)
    }
}

/// The ranks of `rank`'s host.
pub(super) fn host_ranks(budgets: &[Budget], rank: usize) -> &[usize] {
    budgets
        .iter()
        .find(|budget| budget.bound == Bound::Host && budget.ranks.contains(&rank))
        .map_or(&[], |host| &host.ranks)
}

/// `rank`'s equal share of all the memory. Only a limit on address space keeps a quarter back, since it binds at once.
pub(super) fn whole_share<'a>(budgets: impl Iterator<Item = &'a Budget>, rank: usize) -> u64 {
    let share = |Budget { bytes, ranks, bound }: &Budget| {
        (if *bound == Bound::AddressSpace { bytes / 4 * 3 } else { *bytes } / ranks.len() as u64) & !0xffff
    };
    budgets.filter(|budget| budget.ranks.contains(&rank)).map(share).min().unwrap_or(0)
}

/// Each rank's size, given what each has `attached` already. Every rank computes the same.
pub(super) fn grant<'a>(
    budgets: impl IntoIterator<Item = &'a Budget>,
    wishes: &[SizeRequest],
    attached: impl Fn(usize) -> u64,
    host_of: impl Fn(usize) -> &'a str,
) -> Result<Vec<u64>> {
    let mut sizes: Vec<u64> =
        wishes.iter().map(|&(SizeRequest::Exactly(bytes) | SizeRequest::AtMost(bytes))| bytes).collect();
    for Budget { bytes, ranks, bound } in budgets {
        let (flexible, fixed): (Vec<usize>, Vec<usize>) =
            ranks.iter().partition(|&&rank| matches!(wishes[rank], SizeRequest::AtMost(_)));
        // Earlier segments are files of their own, and the address space is what they have left.
        let earlier = ranks.iter().filter(|_| !matches!(bound, Bound::AddressSpace | Bound::FileSize));
        let needs = fixed.iter().map(|&rank| sizes[rank]).chain(earlier.map(|&rank| attached(rank)));
        let needed = needs.fold(0, u64::saturating_add);
        let spare = bytes.checked_sub(needed).ok_or_else(|| bound.refuse(ranks, host_of(ranks[0]), needed, *bytes))?;
        let wanted = flexible.iter().map(|&rank| sizes[rank]).fold(0, u64::saturating_add);
        let shared = match bound {
            Bound::AddressSpace
                if wanted <= spare.saturating_sub(SPARE_ADDRESS_SPACE) && wanted <= DEFAULT * flexible.len() as u64 =>
            {
                continue;
            }
            Bound::FileSize => spare,
            // A quarter is left for everything else that the processes need.
            _ => spare / 4 * 3,
        };
        let share = (shared / flexible.len().max(1) as u64) & !0xffff;
        flexible.into_iter().for_each(|rank| sizes[rank] = sizes[rank].min(share));
    }
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn grant_within(limit: u64, wishes: &[SizeRequest], attached: u64) -> Result<Vec<u64>> {
        grant(
            &[Budget { bytes: limit, ranks: (0..wishes.len()).collect(), bound: Bound::Host }],
            wishes,
            |_| attached,
            |_| "it",
        )
    }

    #[test]
    fn unset_sizes_shrink_around_those_that_are_set() {
        let wishes = [SizeRequest::AtMost(DEFAULT), SizeRequest::Exactly(100 * MIB), SizeRequest::AtMost(DEFAULT)];
        assert_eq!(grant_within(500 * MIB, &wishes, 0).unwrap(), [150 * MIB, 100 * MIB, 150 * MIB]);
        assert_eq!(grant_within(5000 * MIB, &wishes, 0).unwrap(), [DEFAULT, 100 * MIB, DEFAULT]);
    }

    #[test]
    fn sizes_that_are_set_must_fit_together_with_earlier_segments() {
        assert!(grant_within(200 * MIB, &[SizeRequest::Exactly(100 * MIB); 2], 0).is_ok());
        for (size, attached) in [(100 * MIB, 1), (u64::MAX, 0)] {
            let error = grant_within(200 * MIB, &[SizeRequest::Exactly(size); 2], attached).unwrap_err();
            assert_eq!(error.code(), ErrorCode::SegmentTooLarge);
        }
    }
}
