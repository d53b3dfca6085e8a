//! Where the other ranks are, and the paths to each.

use serde::{Deserialize, Serialize};

/// The most ports that one rank opens.
pub use crate::base::settings::ibv::MAX_RAILS;

/// The ranks of one host that see the same devices. Usually that is all of them.
#[derive(Clone, Debug)]
pub struct Group {
    pub host: String,
    /// In order.
    pub ranks: Vec<u32>,
    pub ports: Vec<GroupPort>,
    /// Whether a put to these ranks is complete only once a read has followed it.
    pub fences_puts: bool,
    /// Whether the same holds for a message, when the sender has to know that it has arrived.
    pub fences_messages: bool,
}

#[derive(Clone, Debug)]
pub struct GroupPort {
    pub name: String,
    /// Ports of one network reach each other.
    pub network: u8,
}

/// The ports that one rank has open.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankPorts {
    /// Each port's place in its group's list, with the number of the rank's XRC queue there. The first is the rank's
    /// **home port**.
    pub ports: Box<[(u8, u32)]>,
    /// How many of the first share the traffic. The others stand by, or only lead to another network.
    pub width: u8,
}

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// This rank's port, as an index into its rails.
    pub rail: u8,
    /// The other port, as an index into its group's list.
    pub port: u8,
    pub group: u32,
    /// The rank that holds the other end. On XRC, it need not be the rank that a request is for.
    pub responder: u32,
}

pub struct Directory {
    pub rank: usize,
    groups: Vec<Group>,
    /// By rank, with its group.
    ranks: Vec<(u32, RankPorts)>,
    /// For XRC, by group and port: the ranks that have the port open.
    users: Option<Vec<Vec<Vec<u32>>>>,
    /// This rank's place in its group.
    place: usize,
}

impl Directory {
    pub fn new(rank: usize, groups: Vec<Group>, ports: Vec<RankPorts>, uses_xrc: bool) -> Directory {
        let mut ranks: Vec<_> = ports.into_iter().map(|ports| (0, ports)).collect();
        for (index, group) in groups.iter().enumerate() {
            group.ranks.iter().for_each(|&rank| ranks[rank as usize].0 = index as u32);
        }
        let users_in = |group: &Group| {
            let has = |rank: u32, port| ranks[rank as usize].1.ports.iter().any(|&(its, _)| usize::from(its) == port);
            let users = |port| group.ranks.iter().copied().filter(|&rank| has(rank, port)).collect();
            (0..group.ports.len()).map(users).collect()
        };
        let users = uses_xrc.then(|| groups.iter().map(users_in).collect());
        let place = groups[ranks[rank].0 as usize].ranks.partition_point(|&other| (other as usize) < rank);
        Directory { rank, groups, ranks, users, place }
    }

    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    pub fn group_of(&self, rank: usize) -> &Group {
        &self.groups[self.ranks[rank].0 as usize]
    }

    pub fn name(&self, rank: usize) -> String {
        format!("rank {rank} ({})", self.group_of(rank).host)
    }

    /// The name of the port at the far end.
    pub fn port_name(&self, path: Path) -> &str {
        &self.groups[path.group as usize].ports[usize::from(path.port)].name
    }

    /// Which of a rank's rails is this port of its group, and the number of its XRC queue there.
    pub fn rail_of(&self, rank: usize, port: u8) -> Option<(usize, u32)> {
        let ports = self.ranks[rank].1.ports.iter().enumerate();
        ports.filter(|(_, (its, _))| *its == port).map(|(rail, &(_, queue))| (rail, queue)).next()
    }

    /// How many paths to `peer` share a large transfer.
    pub fn width(&self, peer: usize) -> usize {
        self.ranks[peer].1.width.into()
    }

    /// Whether a lane's puts to any one peer all go through one HCA there, which writes them to memory in order.
    pub fn keeps_puts_in_order(&self) -> bool {
        self.groups.iter().all(|group| !group.fences_puts) && self.ranks.iter().all(|(_, its)| its.ports.len() == 1)
    }

    /// Whether the path ends at the peer's home port, whose HCA performs the atomics on its memory.
    pub fn leads_home(&self, peer: usize, path: Path) -> bool {
        self.ranks[peer].1.ports[0].0 == path.port
    }

    /// Every path from a lane to `peer`, best first. The first few have no port in common, if that is possible.
    pub fn paths(&self, lane: u8, peer: usize) -> Vec<Path> {
        let ((group, theirs), (lane, width)) = (&self.ranks[peer], (usize::from(lane), self.width(peer)));
        let (ours, networks) = (&self.ranks[self.rank].1.ports, &self.group_of(self.rank).ports);
        let mut paths = Vec::new();
        for turn in 0..theirs.ports.len() {
            let slot = if turn < width { (lane + turn) % width } else { turn };
            let port = theirs.ports[slot].0;
            let network = self.groups[*group as usize].ports[usize::from(port)].network;
            let is_there = |&rail: &u8| networks[usize::from(ours[usize::from(rail)].0)].network == network;
            let rails: Vec<u8> = (0..ours.len() as u8).filter(is_there).collect();
            let responder = self.users.as_ref().map_or(peer as u32, |users| {
                let users = &users[*group as usize][usize::from(port)];
                users[(self.place + lane) % users.len()]
            });
            let path = |shift| Path { rail: rails[(slot + shift) % rails.len()], port, group: *group, responder };
            paths.extend((0..rails.len()).map(|shift| (shift, path(shift))));
        }
        paths.sort_by_key(|&(shift, _)| shift);
        paths.into_iter().map(|(_, path)| path).collect()
    }
}

/// One end of a path that has failed, and is avoided until it works again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailedEnd {
    Ours { rail: u8 },
    Theirs { group: u32, port: u8 },
}

impl FailedEnd {
    pub fn is_on(self, path: Path) -> bool {
        self == FailedEnd::Ours { rail: path.rail } || self == FailedEnd::Theirs { group: path.group, port: path.port }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two hosts of two ranks, whose two ports are on these networks. The second rank's home is the second port.
    fn directory(rank: usize, networks: [u8; 2], uses_xrc: bool) -> Directory {
        let ports = networks.map(|network| GroupPort { name: String::new(), network }).to_vec();
        let group = |ranks: [u32; 2]| Group {
            host: String::new(),
            ranks: ranks.into(),
            ports: ports.clone(),
            fences_puts: true,
            fences_messages: true,
        };
        let open = |home: u8| RankPorts { ports: [(home, 0), (1 - home, 0)].into(), width: 2 };
        Directory::new(rank, vec![group([0, 1]), group([2, 3])], [0, 1, 0, 1].map(open).into(), uses_xrc)
    }

    fn ends(directory: &Directory, lane: u8, peer: usize) -> Vec<(u8, u8)> {
        directory.paths(lane, peer).into_iter().map(|path| (path.rail, path.port)).collect()
    }

    #[test]
    fn on_one_network_the_first_lane_goes_from_home_to_home_and_the_next_takes_the_other_ports() {
        let directory = directory(0, [0, 0], false);
        assert_eq!(ends(&directory, 0, 3), [(0, 1), (1, 0), (1, 1), (0, 0)]);
        assert_eq!(ends(&directory, 1, 3)[0], (1, 0));
    }

    #[test]
    fn a_path_never_crosses_between_networks() {
        assert_eq!(ends(&directory(0, [0, 1], false), 0, 3), [(1, 1), (0, 0)]);
    }

    #[test]
    fn on_xrc_each_rank_of_a_host_answers_for_one_rank_of_the_other() {
        let responders = |rank| [2, 3].map(|peer| directory(rank, [0, 0], true).paths(0, peer)[0].responder);
        assert_eq!([0, 1].map(responders), [[2, 2], [3, 3]]);
    }
}
