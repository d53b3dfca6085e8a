//! Chooses the job's fabric and each rank's port on it. Every rank computes the same choice from the same lists.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// A usable port, as one rank sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Candidate {
    pub name: String,
    pub ethernet: bool,
    pub subnet: String,
    pub rate: u32,
    /// From the rank's CPUs.
    pub distance: u16,
}

/// One rank's host and ports.
pub(super) type Offered<'a> = (usize, &'a [Candidate]);

/// The index of each rank's port, or `None` if the ranks share no link layer.
///
/// InfiniBand comes before Ethernet, a subnet that all ranks are on before routing between subnets, and then the
/// subnet whose slowest rank is fastest. Unless they `spread`, a host's ranks all take its first port there.
pub(super) fn assign(ranks: &[Offered<'_>], spread: bool) -> Option<Vec<usize>> {
    let slowest = |on: &dyn Fn(&Candidate) -> bool| {
        let fastest = |(_, ports): &Offered<'_>| ports.iter().filter(|port| on(port)).map(|port| port.rate).max();
        ranks.iter().map(fastest).min().flatten()
    };
    let ethernet = [false, true].into_iter().find(|&ethernet| slowest(&|port| port.ethernet == ethernet).is_some())?;
    let subnets = ranks[0].1.iter().filter(|port| port.ethernet == ethernet).map(|port| &port.subnet);
    let rated = subnets.filter_map(|subnet| Some((slowest(&|port| port.subnet == *subnet)?, subnet)));
    let subnet = rated.rev().max_by_key(|&(rate, _)| rate).map(|(_, subnet)| subnet);

    let mut load: HashMap<(usize, &str), usize> = HashMap::new();
    let mut chosen = Vec::with_capacity(ranks.len());
    for &(host, ports) in ranks {
        let is_on_fabric =
            |port: &Candidate| port.ethernet == ethernet && subnet.is_none_or(|name| port.subnet == *name);
        // Subnets can look alike or be routed, and then nothing but its rate tells a storage network apart.
        let fastest = ports.iter().filter(|port| is_on_fabric(port)).map(|port| port.rate).max()?;
        let usable = ports.iter().enumerate().filter(|(_, port)| is_on_fabric(port) && port.rate == fastest);
        let cost = |port: &Candidate| spread.then(|| (port.distance, load.get(&(host, &port.name)).copied()));
        let (index, port) = usable.min_by_key(|(_, port)| cost(port))?;
        *load.entry((host, &port.name)).or_default() += 1;
        chosen.push(index);
    }
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use super::{Candidate, Offered};

    fn assign(ranks: &[Offered<'_>]) -> Option<Vec<usize>> {
        super::assign(ranks, true)
    }

    fn port(name: &str, subnet: &str, rate: u32) -> Candidate {
        Candidate { name: name.into(), ethernet: subnet.starts_with("10."), subnet: subnet.into(), rate, distance: 10 }
    }

    #[test]
    fn infiniband_on_every_host_beats_faster_ethernet() {
        let ports = [port("a", "10.0", 200), port("b", "ib", 100)];
        assert_eq!(assign(&[(0, &ports), (1, &ports)]), Some(vec![1, 1]));
        assert_eq!(assign(&[(0, &ports), (1, &ports[..1])]), Some(vec![0, 0]));
    }

    #[test]
    fn a_storage_network_is_passed_over_wherever_its_port_is_listed() {
        let (storage, compute) = (port("a", "10.9", 25), port("b", "10.0", 100));
        let lists = [[storage.clone(), compute.clone()], [compute, storage]];
        assert_eq!(assign(&[(0, &lists[0]), (0, &lists[0]), (1, &lists[1])]), Some(vec![1, 1, 0]));
    }

    #[test]
    fn a_subnet_that_all_are_on_beats_a_faster_one_that_some_are_on() {
        let ports = [port("a", "10.1", 400), port("b", "10.0", 25)];
        assert_eq!(assign(&[(0, &ports), (1, &ports[1..])]), Some(vec![1, 0]));
    }

    #[test]
    fn routed_hosts_use_their_fastest_ports() {
        let lists = [[port("a", "10.1", 25), port("b", "10.2", 100)], [port("a", "10.3", 100), port("b", "10.4", 25)]];
        assert_eq!(assign(&[(0, &lists[0]), (0, &lists[0]), (1, &lists[1])]), Some(vec![1, 1, 0]));
    }

    #[test]
    fn each_hosts_ranks_spread_over_equally_near_ports() {
        let ports = [port("a", "ib", 100), port("b", "ib", 100), Candidate { distance: 21, ..port("c", "ib", 100) }];
        let ranks = [0, 0, 0, 1, 1].map(|host| (host, &ports[..]));
        assert_eq!(assign(&ranks), Some(vec![0, 1, 0, 0, 1]));
    }

    #[test]
    fn ranks_with_different_link_layers_have_no_fabric() {
        assert_eq!(assign(&[(0, &[port("a", "ib", 100)]), (1, &[port("a", "10.0", 100)])]), None);
    }
}
