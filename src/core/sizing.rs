//! How large each rank's segment may be. A memfd refuses nothing, so without this check a job that cannot fit would be
//! killed much later, when it touches the pages.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::machine::Machine;
use crate::bootstrap::Hosts;

const DEFAULT: u64 = 256 << 20;

/// The size of segment that a rank asks for. Ranks may ask for different sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SegmentSize {
    /// What `FARSIDE_SEGMENT_SIZE` says.
    Configured,
    /// Exactly this many bytes, which may be 0.
    Bytes(usize),
    /// An equal share of three quarters of the memory that the host or cgroup has, within what the conduit can register.
    Largest,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Wish {
    Exactly(u64),
    AtMost(u64),
}

impl Wish {
    pub fn new(size: SegmentSize, configured: Option<u64>) -> Wish {
        match (size, configured) {
            (SegmentSize::Configured, Some(bytes)) => Wish::Exactly(bytes),
            (SegmentSize::Configured, None) => Wish::AtMost(DEFAULT),
            (SegmentSize::Bytes(bytes), _) => Wish::Exactly(bytes as u64),
            (SegmentSize::Largest, _) => Wish::AtMost(u64::MAX),
        }
    }
}

/// Memory that some ranks share: a host's, or a cgroup's. There may be two for each rank, so it is small.
pub(super) struct Budget {
    bytes: u64,
    ranks: Box<[usize]>,
    is_cgroups: bool,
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
                |((_, bytes), ranks): (_, Vec<usize>)| Budget { bytes, ranks: ranks.into(), is_cgroups: true };
            budgets.extend(cgroups.into_iter().map(limited));
            budgets.push(Budget { bytes: memory, ranks: ranks.into(), is_cgroups: false });
        }
        budgets.shrink_to_fit();
        budgets
    }
}

/// The ranks of `rank`'s host.
pub(super) fn host_ranks(budgets: &[Budget], rank: usize) -> &[usize] {
    budgets.iter().find(|budget| !budget.is_cgroups && budget.ranks.contains(&rank)).map_or(&[], |host| &host.ranks)
}

/// Each rank's size, given what each has `attached` already. Every rank computes the same.
pub(super) fn grant<'a>(
    budgets: &[Budget],
    wishes: &[Wish],
    attached: impl Fn(usize) -> u64,
    host_of: impl Fn(usize) -> &'a str,
) -> Result<Vec<u64>> {
    let mut sizes: Vec<u64> = wishes.iter().map(|&(Wish::Exactly(bytes) | Wish::AtMost(bytes))| bytes).collect();
    for Budget { bytes, ranks, is_cgroups } in budgets {
        let (flexible, fixed): (Vec<usize>, Vec<usize>) =
            ranks.iter().partition(|&&rank| matches!(wishes[rank], Wish::AtMost(_)));
        let needs = fixed.iter().map(|&rank| sizes[rank]).chain(ranks.iter().map(|&rank| attached(rank)));
        let needed = needs.fold(0, u64::saturating_add);
        let Some(spare) = bytes.checked_sub(needed) else {
            let name = if *is_cgroups { "the cgroup memory limit on" } else { "the memory of" };
            let (host, ranks) = (host_of(ranks[0]), name_ranks(ranks.iter().copied()));
            let summary =
                format!("the segments of {ranks} need {}, but {name} {host} is {}", ByteSize(needed), ByteSize(*bytes));
            return Err(Error::new(ErrorCode::SegmentTooLarge, summary)
                .fix("lower FARSIDE_SEGMENT_SIZE, or run fewer ranks on each host"));
        };
        // A quarter is left for everything else that the processes need.
        let share = (spare / 4 * 3 / flexible.len().max(1) as u64) & !0xffff;
        flexible.into_iter().for_each(|rank| sizes[rank] = sizes[rank].min(share));
    }
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn grant_within(limit: u64, wishes: &[Wish], attached: u64) -> Result<Vec<u64>> {
        grant(
            &[Budget { bytes: limit, ranks: (0..wishes.len()).collect(), is_cgroups: false }],
            wishes,
            |_| attached,
            |_| "it",
        )
    }

    #[test]
    fn unset_sizes_shrink_around_those_that_are_set() {
        let wishes = [Wish::AtMost(DEFAULT), Wish::Exactly(100 * MIB), Wish::AtMost(DEFAULT)];
        assert_eq!(grant_within(500 * MIB, &wishes, 0).unwrap(), [150 * MIB, 100 * MIB, 150 * MIB]);
        assert_eq!(grant_within(5000 * MIB, &wishes, 0).unwrap(), [DEFAULT, 100 * MIB, DEFAULT]);
    }

    #[test]
    fn sizes_that_are_set_must_fit_together_with_earlier_segments() {
        assert!(grant_within(200 * MIB, &[Wish::Exactly(100 * MIB); 2], 0).is_ok());
        for (size, attached) in [(100 * MIB, 1), (u64::MAX, 0)] {
            let error = grant_within(200 * MIB, &[Wish::Exactly(size); 2], attached).unwrap_err();
            assert_eq!(error.code(), ErrorCode::SegmentTooLarge);
        }
    }
}
