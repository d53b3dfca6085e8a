//! Finding out which of two hosts is at fault when they no longer reach each other.
//!
//! To each, the other has gone silent. So the rank that notices looks at both network interfaces, as far as it can, and
//! asks ranks on other hosts which of the two they still reach.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use super::{Answer, Directory, Queries, Question, Silence, StatusServer};
use crate::base::error::Error;
use crate::bootstrap::{Network, Outage, Verdict};

/// How long a rank that is asked to try another waits for it.
const TRIAL: Duration = Duration::from_millis(1500);
/// How long that rank has to answer.
const PATIENCE: Duration = Duration::from_millis(2500);
/// The most other hosts that are asked.
const MOST_ASKED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Culprit {
    ThisRank,
    Peer,
    Unknown,
}

/// Whether a third host reaches this rank and the peer, as far as that is known.
type Reach = [Option<bool>; 2];

#[derive(Default)]
struct Evidence {
    /// What is wrong at this rank's end, and at the peer's.
    faults: [Option<String>; 2],
    /// By the rank that was asked.
    thirds: BTreeMap<usize, Reach>,
}

impl StatusServer {
    /// It takes up to [`PATIENCE`], during which this rank must go on answering.
    pub(super) fn find_culprit(&self, outage: Outage) -> Verdict {
        let Some(directory) = self.directory() else { return Verdict { error: outage.error, has_culprit: false } };
        let evidence = self.gather_evidence(directory, &outage);
        let (culprit, ends) = (evidence.culprit(), [self.rank, outage.peer]);
        let name = |rank: usize| format!("rank {rank} ({})", directory.host(rank));
        let error = match culprit {
            Culprit::Peer => outage.error,
            Culprit::ThisRank => outage.error.restate(format!("{} is cut off from the other hosts", name(self.rank))),
            Culprit::Unknown => {
                let [first, second] = [self.rank.min(outage.peer), self.rank.max(outage.peer)].map(name);
                outage.error.restate(format!("{first} and {second} are out of each other's reach"))
            }
        };
        let lines = evidence.describe(ends.map(|rank| directory.host(rank)), directory);
        Verdict { error: lines.into_iter().fold(error, Error::evidence), has_culprit: culprit != Culprit::Unknown }
    }

    fn gather_evidence(&self, directory: &Directory, outage: &Outage) -> Evidence {
        let &Outage { peer, network, addresses: [own, theirs], .. } = outage;
        let [own, theirs] =
            [(own, self.rank), (theirs, peer)].map(|(ip, rank)| ip.or(directory.contact(rank).1.map(|at| at.ip())));
        let mut evidence = Evidence { faults: [own.and_then(interface_fault), None], ..Evidence::default() };
        let (None, Ok(mut queries)) = (&evidence.faults[0], Queries::new(directory.token)) else { return evidence };
        theirs.into_iter().for_each(|ip| queries.ask(directory.contact(peer), Question::Interface(ip), PATIENCE));
        let ends = [self.rank, peer];
        for third in third_parties(directory, ends) {
            ends.into_iter()
                .for_each(|end| queries.ask(directory.contact(third), Question::Try(end, network), PATIENCE));
        }
        for (asked, question, outcome) in queries {
            let Question::Try(end, _) = question else {
                evidence.faults[1] = match outcome {
                    Ok(Answer::Fault(fault)) => fault,
                    Err(Silence::Ignored | Silence::Refused) => Some("it is up, but the rank does not answer".into()),
                    _ => None,
                };
                continue;
            };
            let reach = evidence.thirds.entry(asked).or_default();
            match outcome {
                Ok(Answer::Reached(is_reached)) => reach[usize::from(end == peer)] = Some(is_reached),
                Err(Silence::Unreachable) => reach[0] = Some(false),
                // Its kernel has answered.
                _ if network == Network::Control => reach[0] = Some(true),
                _ => {}
            }
        }
        evidence
    }

    /// Whether `rank` or, over TCP, its host answers this rank.
    pub(super) fn try_to_reach(&self, rank: usize, network: Network) -> Option<bool> {
        let directory = self.directory().filter(|directory| rank < directory.size())?;
        if network == Network::Data {
            return self.observed()?.is_answered_by(rank, TRIAL);
        }
        let mut queries = Queries::new(directory.token).ok()?;
        queries.ask(directory.contact(rank), Question::Status { for_report: false }, TRIAL);
        queries.next().map(|(.., outcome)| !matches!(outcome, Err(Silence::Unreachable)))
    }
}

/// One rank on each of some other hosts, from all over the job.
fn third_parties(directory: &Directory, ends: [usize; 2]) -> Vec<usize> {
    let mut seen: HashSet<&str> = ends.into_iter().map(|rank| directory.host(rank)).collect();
    let all: Vec<usize> = (0..directory.size()).filter(|&rank| seen.insert(directory.host(rank))).collect();
    all.iter().copied().step_by(all.len().div_ceil(MOST_ASKED).max(1)).collect()
}

/// What is wrong with the interface of this host that has `address`.
pub(super) fn interface_fault(address: IpAddr) -> Option<String> {
    match if_addrs::get_if_addrs().ok()?.into_iter().find(|interface| interface.ip() == address) {
        None => Some(format!("no interface has {address} any more")),
        Some(interface) => (!interface.is_oper_up()).then(|| format!("{} is down or has no carrier", interface.name)),
    }
}

impl Evidence {
    fn culprit(&self) -> Culprit {
        let count = |sort: fn(Reach) -> bool| self.thirds.values().filter(|&&reach| sort(reach)).count();
        let with_us = count(|reach| matches!(reach, [Some(true), None | Some(false)] | [None, Some(false)]));
        let with_peer = count(|reach| matches!(reach, [Some(false), None | Some(true)]));
        match &self.faults {
            [Some(_), _] => Culprit::ThisRank,
            [_, Some(_)] => Culprit::Peer,
            _ if count(|reach| reach == [Some(true); 2]) > 0 || with_us == with_peer => Culprit::Unknown,
            _ if with_us > with_peer => Culprit::Peer,
            _ => Culprit::ThisRank,
        }
    }

    fn describe(&self, hosts: [&str; 2], directory: &Directory) -> Vec<String> {
        let faults =
            hosts.iter().zip(&self.faults).filter_map(|(host, fault)| Some(format!("{host}: {}", fault.as_ref()?)));
        let mut lines: Vec<String> = faults.collect();
        for (end, is_reached) in [(0, true), (0, false), (1, true), (1, false)] {
            let thirds = self.thirds.iter().filter(|(_, reach)| reach[end] == Some(is_reached));
            let names: Vec<&str> = thirds.map(|(&rank, _)| directory.host(rank)).collect();
            let verb = if is_reached { "is in touch with" } else { "is not in touch with" };
            lines.extend((!names.is_empty()).then(|| format!("{} {verb} {}", hosts[end], names.join(", "))));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_side_with_fewer_hosts_is_at_fault_unless_some_host_reaches_both() {
        let (ours, theirs, both) = ([Some(true), Some(false)], [Some(false), None], [Some(true); 2]);
        for (thirds, culprit) in [
            (&[][..], Culprit::Unknown),
            (&[ours], Culprit::Peer),
            (&[theirs], Culprit::ThisRank),
            (&[ours, theirs], Culprit::Unknown),
            (&[ours, theirs, theirs], Culprit::ThisRank),
            (&[ours, ours, both], Culprit::Unknown),
            (&[ours, [Some(false); 2], [None; 2]], Culprit::Peer),
        ] {
            let evidence = Evidence { thirds: thirds.iter().copied().enumerate().collect(), ..Evidence::default() };
            assert_eq!(evidence.culprit(), culprit, "{thirds:?}");
        }
    }
}
