//! Where each rank listens.

use std::net::SocketAddr;

use super::interfaces::Candidate;
use crate::bootstrap::Hosts;

pub struct Directory {
    /// By rank: its host and port.
    ranks: Vec<(u32, u16)>,
    /// By host: its name and address.
    hosts: Vec<(String, Candidate)>,
}

impl Directory {
    pub fn new(hosts: &Hosts, routes: Vec<Candidate>, ports: &[u16]) -> Directory {
        let named = |(host, route)| (hosts.name_of(hosts.ranks_on(host)[0]).to_owned(), route);
        Directory {
            ranks: ports.iter().enumerate().map(|(rank, &port)| (hosts.index_of(rank) as u32, port)).collect(),
            hosts: routes.into_iter().enumerate().map(named).collect(),
        }
    }

    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    pub fn host(&self, rank: usize) -> &(String, Candidate) {
        &self.hosts[self.ranks[rank].0 as usize]
    }

    pub fn address(&self, rank: usize) -> SocketAddr {
        SocketAddr::new(self.host(rank).1.ip, self.ranks[rank].1)
    }
}
