//! Which of the hosts' addresses are worth trying, and which networks the outcome shows. It does no I/O, and every rank
//! computes the same from the same lists.
//!
//! Neither a subnet's name nor a port's state proves anything: fabrics can look alike and not be joined, or differ and be
//! routed. So the groups form a ring, each tries **hops** from its addresses to the next group's, and addresses that
//! working hops join are one network.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::survey::gid::Gid;

/// Between two lists of addresses, all pairs are tried if they are no more than this.
const MOST_PAIRS: usize = 16;

/// A usable port, as its group's first rank has found it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PortOffer {
    pub device: String,
    pub guid: u64,
    pub number: u8,
    pub partition_index: u16,
    pub is_ethernet: bool,
    /// In megabits a second.
    pub rate: u32,
    pub longest_request: u32,
    pub max_qp: u32,
    /// From each NUMA node, in order.
    pub distances: Vec<u16>,
    /// Best first, each with the name of its subnet.
    pub addresses: Vec<(Gid, String)>,
}

impl PortOffer {
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    /// What tells its HCA from the host's others. The GUID alone does not: virtual functions often all have 0.
    pub fn hca(&self) -> (u64, &str) {
        (self.guid, &self.device)
    }
}

/// One address of one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Candidate {
    pub group: usize,
    pub port: usize,
    pub address: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Hop {
    pub from: Candidate,
    pub to: Candidate,
}

/// The addresses of one kind on ports of at least some rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tier {
    is_ethernet: bool,
    rate: u32,
    preference: u8,
}

/// Addresses that all reach each other: at least one of each group, and at most one of each port.
pub(super) type Network = Vec<Candidate>;

/// Each group's ports.
pub(super) struct Candidates<'a>(pub Vec<&'a [PortOffer]>);

impl Candidates<'_> {
    pub fn port(&self, candidate: Candidate) -> &PortOffer {
        &self.0[candidate.group][candidate.port]
    }

    fn subnet(&self, candidate: Candidate) -> &str {
        &self.port(candidate).addresses[candidate.address].1
    }

    fn members(&self, tier: Tier, group: usize) -> Vec<Candidate> {
        let ports = self.0[group].iter().enumerate();
        let ports = ports.filter(|(_, port)| port.is_ethernet == tier.is_ethernet && port.rate >= tier.rate);
        let addresses = |(port, offer): (usize, &PortOffer)| {
            let all = offer.addresses.iter().enumerate().filter(|(_, (gid, _))| gid.preference() == tier.preference);
            all.map(|(address, _)| Candidate { group, port, address }).collect::<Vec<_>>()
        };
        ports.flat_map(addresses).collect()
    }

    /// Those that every group has an address in, best first: InfiniBand before Ethernet, then by rate, then by kind.
    pub fn tiers(&self) -> Vec<Tier> {
        let mut tiers = Vec::new();
        for port in self.0.iter().copied().flatten() {
            for (gid, _) in &port.addresses {
                let tier = Tier { is_ethernet: port.is_ethernet, rate: port.rate, preference: gid.preference() };
                tiers.extend((!tiers.contains(&tier)).then_some(tier));
            }
        }
        tiers.retain(|&tier| (0..self.0.len()).all(|group| !self.members(tier, group).is_empty()));
        tiers.sort_by_key(|tier| (tier.is_ethernet, !tier.rate, tier.preference));
        tiers
    }

    /// An address is tried with those on its own subnet or, if the next group has none there, as if routed.
    pub fn hops(&self, tier: Tier) -> Vec<Hop> {
        let mut hops = Vec::new();
        for group in 0..self.0.len() {
            let sides = [group, (group + 1) % self.0.len()].map(|group| self.members(tier, group));
            let mut lists = BTreeMap::<Option<&str>, [Vec<Candidate>; 2]>::new();
            for (side, candidate) in (0..2).flat_map(|side| sides[side].iter().map(move |&its| (side, its))) {
                let subnet = self.subnet(candidate);
                let is_common = sides[1 - side].iter().any(|&other| self.subnet(other) == subnet);
                lists.entry(is_common.then_some(subnet)).or_default()[side].push(candidate);
            }
            for [ours, theirs] in lists.values().filter(|lists| lists.iter().all(|list| !list.is_empty())) {
                // Otherwise each meets its counterpart and the one after, which still joins all the ports of one fabric.
                let shifts = if ours.len() * theirs.len() <= MOST_PAIRS { ours.len().min(theirs.len()) } else { 2 };
                let hop = |index: usize, shift| match ours.len() >= theirs.len() {
                    true => Hop { from: ours[index], to: theirs[(index + shift) % theirs.len()] },
                    false => Hop { from: ours[(index + shift) % ours.len()], to: theirs[index] },
                };
                hops.extend(
                    (0..ours.len().max(theirs.len())).flat_map(|index| (0..shifts).map(move |shift| hop(index, shift))),
                );
            }
        }
        hops
    }

    /// The networks that the hops which have `passed` show in a tier. Each group keeps only its fastest ports on each.
    pub fn networks(&self, tier: Tier, passed: &HashSet<Hop>) -> Vec<Network> {
        let hops: Vec<Hop> = self.hops(tier).into_iter().filter(|hop| passed.contains(hop)).collect();
        let mut neighbours = BTreeMap::<Candidate, [Vec<Candidate>; 2]>::new();
        for hop in hops {
            neighbours.entry(hop.from).or_default()[0].push(hop.to);
            neighbours.entry(hop.to).or_default()[1].push(hop.from);
        }
        // An address has to work in both directions of the ring.
        neighbours.retain(|_, sides| sides.iter().all(|side| !side.is_empty()));

        let (mut networks, mut taken) = (Vec::new(), HashSet::new());
        while let Some(&first) = neighbours.keys().next() {
            let (mut joined, mut unvisited) = (BTreeSet::new(), vec![first]);
            while let Some(next) = unvisited.pop() {
                if let Some(sides) = neighbours.remove(&next) {
                    joined.insert(next);
                    unvisited.extend(sides.concat());
                }
            }
            let mut network: Network =
                joined.into_iter().filter(|its| !taken.contains(&(its.group, its.port))).collect();
            network.dedup_by_key(|its| (its.group, its.port));
            let mut fastest = vec![None; self.0.len()];
            network.iter().for_each(|&its| fastest[its.group] = fastest[its.group].max(Some(self.port(its).rate)));
            if fastest.iter().all(Option::is_some) {
                network.retain(|&its| fastest[its.group] == Some(self.port(its).rate));
                taken.extend(network.iter().map(|its| (its.group, its.port)));
                networks.push(network);
            }
        }
        networks
    }

    /// A port that was `tried`, is on none of the networks, and is no slower than what its group uses.
    pub fn left_out(&self, tried: &[Hop], networks: &[Network]) -> Option<Candidate> {
        let mut used = vec![Vec::new(); self.0.len()];
        networks.iter().flatten().for_each(|&its| used[its.group].push(its));
        let is_missed = |&its: &Candidate| {
            used[its.group].iter().all(|&other| other.port != its.port && self.port(other).rate <= self.port(its).rate)
        };
        tried.iter().map(|hop| hop.from).find(is_missed)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::super::survey::gid::Kind;
    use super::*;

    /// A subnet that starts with `10.` is on Ethernet.
    pub fn port(subnets: &[&str], rate: u32) -> PortOffer {
        let is_ethernet = subnets[0].starts_with("10.");
        let bytes = std::net::Ipv4Addr::new(10, 0, 0, 1).to_ipv6_mapped().octets();
        let gid = Gid { index: 0, bytes, kind: if is_ethernet { Kind::RoceV2 } else { Kind::InfiniBand } };
        let (device, addresses) = (String::new(), subnets.iter().map(|&name| (gid, name.into())).collect());
        let (guid, number, partition_index, longest_request, max_qp, distances) = Default::default();
        PortOffer {
            device,
            guid,
            number,
            partition_index,
            is_ethernet,
            rate,
            longest_request,
            max_qp,
            distances,
            addresses,
        }
    }

    /// Each network's ports, by group, in the best tier that has any.
    fn networks(groups: &[&[PortOffer]], works: impl Fn(Hop) -> bool) -> Vec<Vec<(usize, usize)>> {
        let candidates = Candidates(groups.to_vec());
        let found =
            |tier| candidates.networks(tier, &candidates.hops(tier).into_iter().filter(|&hop| works(hop)).collect());
        let best = candidates.tiers().into_iter().map(found).find(|networks| !networks.is_empty()).unwrap_or_default();
        best.iter().map(|network| network.iter().map(|its| (its.group, its.port)).collect()).collect()
    }

    #[test]
    fn infiniband_on_every_host_beats_faster_ethernet() {
        let ports = [port(&["10.0"], 200), port(&["ib"], 100)];
        assert_eq!(networks(&[&ports, &ports], |_| true), [[(0, 1), (1, 1)]]);
        assert_eq!(networks(&[&ports, &ports[..1]], |_| true), [[(0, 0), (1, 0)]]);
    }

    #[test]
    fn a_subnet_that_all_are_on_beats_a_faster_one_that_some_are_on() {
        let ports = [port(&["10.1"], 400), port(&["10.0"], 25)];
        assert_eq!(networks(&[&ports, &ports[1..]], |_| true), [[(0, 1), (1, 0)]]);
    }

    #[test]
    fn fabrics_that_look_alike_are_told_apart_even_if_one_host_has_its_cables_crossed() {
        let ports = [port(&["ib"], 100), port(&["ib"], 100)];
        let fabric = |its: Candidate| its.port ^ usize::from(its.group == 1);
        let found = networks(&[&ports, &ports, &ports], |hop| fabric(hop.from) == fabric(hop.to));
        assert_eq!(found, [[(0, 0), (1, 1), (2, 0)], [(0, 1), (1, 0), (2, 1)]]);
    }

    #[test]
    fn eight_ports_on_one_fabric_are_one_network_after_sixteen_hops_for_each_host() {
        let ports = vec![port(&["ib"], 100); 8];
        let candidates = Candidates(vec![&ports; 128]);
        assert_eq!(candidates.hops(candidates.tiers()[0]).len(), 16 * 128);
        assert!(matches!(&networks(&candidates.0, |_| true)[..], [only] if only.len() == 8 * 128));
    }

    #[test]
    fn a_ring_with_one_broken_hop_is_no_network() {
        let ports = [port(&["ib"], 100)];
        assert!(networks(&[&ports, &ports, &ports], |hop| hop.from.group != 1).is_empty());
    }
}
