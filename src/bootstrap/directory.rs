//! Where each rank of a job runs, and how its status server is reached.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};
use socket2::SockAddr;

use super::key::{Key, Nonce, Proof};
use super::link::abstract_address;

/// How many status servers a page names.
const CONTACTS: usize = 8;

/// What each rank adds to the job's first gather.
#[derive(Serialize, Deserialize)]
pub(crate) struct Location {
    pub host: String,
    pub pid: u32,
    /// None in a job whose links are Unix sockets.
    pub address: Option<SocketAddr>,
    /// Whether it is on rank 0's host for certain.
    pub is_beside_root: bool,
    /// Rank 0's tells the job from others with its key.
    pub salt: Option<Nonce>,
}

/// It lasts as long as the job, so it is packed: 12 bytes for a rank, and 20 and its name for a host.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Directory {
    pub token: Token,
    pub family: u64,
    /// By rank: the host's index, the process id and the port.
    ranks: Box<[(u32, u32, u16)]>,
    /// By host: where its name ends, and its address, which is unspecified for Unix sockets.
    hosts: Box<[(u32, Ipv6Addr)]>,
    names: Box<str>,
}

/// What a caller must know. It is on each status page, and so known to the job's owner alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token(Proof);

/// A rank, and its status server's address unless that is a Unix socket.
pub(crate) type Contact = (usize, Option<SocketAddr>);

/// Enough to get the directory, even if some ranks are stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contacts {
    pub token: Token,
    pub all: Vec<Contact>,
}

impl Directory {
    pub fn new(key: &Key, all: &[Location]) -> Directory {
        // A rank that came over loopback is known to other hosts by an address that they used for rank 0's host.
        let beside_root = all.iter().filter(|rank| rank.is_beside_root);
        let public = beside_root.filter_map(|rank| rank.address).map(|at| at.ip()).find(|ip| !ip.is_loopback());
        let (mut known, mut hosts, mut names) = (HashMap::new(), Vec::new(), String::new());
        let mut ranks = Vec::with_capacity(all.len());
        for rank in all {
            let ip = match rank.address.map(|at| public.filter(|_| at.ip().is_loopback()).unwrap_or(at.ip())) {
                None => Ipv6Addr::UNSPECIFIED,
                Some(IpAddr::V4(ip)) => ip.to_ipv6_mapped(),
                Some(IpAddr::V6(ip)) => ip,
            };
            let host = *known.entry((&rank.host, ip)).or_insert_with(|| {
                names += &rank.host;
                hosts.push((names.len() as u32, ip));
                hosts.len() as u32 - 1
            });
            ranks.push((host, rank.pid, rank.address.map_or(0, |at| at.port())));
        }
        let token = Token(key.prove("status", &all[0].salt.unwrap_or_default()));
        Directory { token, family: family(key), ranks: ranks.into(), hosts: hosts.into(), names: names.into() }
    }

    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    /// Equal for the ranks of one host.
    pub fn host_index(&self, rank: usize) -> usize {
        self.ranks[rank].0 as usize
    }

    pub fn host(&self, rank: usize) -> &str {
        let index = self.host_index(rank);
        let start = index.checked_sub(1).map_or(0, |before| self.hosts[before].0);
        &self.names[start as usize..self.hosts[index].0 as usize]
    }

    pub fn pid(&self, rank: usize) -> u32 {
        self.ranks[rank].1
    }

    pub fn contact(&self, rank: usize) -> Contact {
        let ip = Some(self.hosts[self.host_index(rank)].1).filter(|ip| !ip.is_unspecified());
        (rank, ip.map(|ip| SocketAddr::new(ip.to_canonical(), self.ranks[rank].2)))
    }

    /// It names `rank`, and others from all over the job.
    pub fn contacts(&self, rank: usize) -> Contacts {
        let count = self.size().min(CONTACTS);
        let all = (0..count).map(|step| self.contact((rank + step * self.size() / count) % self.size()));
        Contacts { token: self.token, all: all.collect() }
    }
}

impl Token {
    pub fn key(&self) -> Key {
        Key::new(&self.0)
    }

    /// A name for the job that gives nothing away.
    pub fn job(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.key().prove("job", &[])[..8])
    }

    /// A Unix socket's name cannot be guessed from another rank's, so no other user can take it first.
    pub fn address(&self, (rank, address): Contact) -> io::Result<SockAddr> {
        let name = || {
            let code: u128 = bytemuck::pod_read_unaligned(&self.key().prove("name", &rank.to_le_bytes())[..16]);
            abstract_address(&format!("farside-status-{code:032x}"))
        };
        address.map_or_else(name, |address| Ok(address.into()))
    }
}

/// A name that jobs with the same key share, for the time before they have a token.
pub(super) fn family(key: &Key) -> u64 {
    bytemuck::pod_read_unaligned(&key.prove("family", &[])[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_came_over_loopback_get_their_hosts_public_address() {
        let rank = |host: &str, address: &str, is_beside_root| Location {
            host: host.into(),
            pid: 7,
            address: address.parse().ok(),
            is_beside_root,
            salt: None,
        };
        let all = [rank("a", "127.0.0.1:1", true), rank("bb", "10.0.0.2:2", false), rank("a", "10.0.0.1:3", true)];
        let directory = Directory::new(&Key::new(b"key"), &all);
        let seen = [0, 1, 2].map(|rank| format!("{} {}", directory.host(rank), directory.contact(rank).1.unwrap()));
        assert_eq!(seen, ["a 10.0.0.1:1", "bb 10.0.0.2:2", "a 10.0.0.1:3"]);
        assert_eq!(directory.host_index(0), directory.host_index(2));
    }
}
