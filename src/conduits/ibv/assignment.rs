//! Which of its group's ports each rank opens. It does no I/O, and each rank of a group computes the same.

/// A port that is on one of the job's networks.
pub(super) struct Usable<'a> {
    pub network: u8,
    /// From each NUMA node, in order. It is empty if they are not known.
    pub distances: &'a [u16],
}

/// One rank's ports, as indices, with its home port first; and how many of the first share its traffic.
pub(super) type Share = (Vec<u8>, u8);

/// `nodes` has, for each rank, a bit for each NUMA node that it runs on. A rank opens `wanted` ports, or by default two
/// or its share of all, and besides those one on each network. There are no more networks than `most`.
pub(super) fn assign(ports: &[Usable<'_>], nodes: &[u64], wanted: Option<usize>, most: usize) -> Vec<Share> {
    let count = wanted.unwrap_or(ports.len().div_ceil(nodes.len()).max(2)).min(most);
    let (mut homes, mut users) = (vec![0; ports.len()], vec![0; ports.len()]);
    let share = |&nodes_of_rank: &u64| {
        let distance = |port: usize| {
            let distances = ports[port].distances.iter().take(64).enumerate();
            distances.filter(|(node, _)| nodes_of_rank >> node & 1 == 1).map(|(_, &distance)| distance).min()
        };
        let mut others: Vec<usize> = (0..ports.len()).collect();
        others.sort_by_key(|&port| (distance(port), homes[port]));
        let mut chosen = vec![others.remove(0)];
        homes[chosen[0]] += 1;
        others.sort_by_key(|&port| (distance(port), users[port]));
        for &port in &others {
            chosen.extend(chosen.iter().all(|&its| ports[its].network != ports[port].network).then_some(port));
        }
        for &port in &others {
            chosen.extend((chosen.len() < count && !chosen.contains(&port)).then_some(port));
        }
        chosen[1..].sort_by_key(|&port| (distance(port), users[port]));
        // A distant port only stands by, unless the host has too few ranks to keep it busy.
        let is_worth_using = |&&port: &&usize| nodes.len() < ports.len() || distance(port) == distance(chosen[0]);
        let width = chosen.iter().take(count).filter(is_worth_using).count();
        chosen[..width].iter().for_each(|&port| users[port] += 1);
        (chosen.iter().map(|&port| port as u8).collect(), width as u8)
    };
    nodes.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Half of them are on each of two NUMA nodes.
    fn ports(networks: &[u8]) -> Vec<Usable<'static>> {
        let distances = |index| if index < networks.len() / 2 { &[10, 21][..] } else { &[21, 10] };
        networks.iter().enumerate().map(|(index, &network)| Usable { network, distances: distances(index) }).collect()
    }

    #[test]
    fn ranks_spread_over_the_nearest_ports_and_take_the_other_as_their_second() {
        let shares = assign(&ports(&[0; 4]), &[1, 1, 2, 2], None, 8);
        assert_eq!(shares, [(vec![0, 1], 2), (vec![1, 0], 2), (vec![2, 3], 2), (vec![3, 2], 2)]);
    }

    #[test]
    fn a_distant_port_stands_by_unless_its_host_has_too_few_ranks() {
        assert_eq!(assign(&ports(&[0; 2]), &[1, 2], None, 8), [(vec![0, 1], 1), (vec![1, 0], 1)]);
        assert_eq!(assign(&ports(&[0; 4]), &[2], None, 8), [(vec![2, 3, 0, 1], 4)]);
    }

    #[test]
    fn with_a_network_for_each_port_every_rank_has_all_and_a_home_of_its_own() {
        let shares = assign(&ports(&[0, 1, 2, 3]), &[1, 1, 2, 2], None, 8);
        assert!(shares.iter().enumerate().all(|(rank, (ports, _))| ports.len() == 4 && usize::from(ports[0]) == rank));
    }
}
