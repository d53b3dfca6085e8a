//! Where each rank of a job runs, and how its status server is reached.

use std::io;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use socket2::SockAddr;

use super::address::Place;
use super::key::{Key, Nonce, Proof};
use super::link::abstract_address;
use super::table::Table;

/// How many status servers a page names.
const CONTACTS: usize = 8;

/// The tables of a job's layout. Their values are the salt that tells the job from others with its key, a [`Host`], a
/// process id with a port, and a leader with the places where it listens.
const SALT: usize = 0;
const HOSTS: usize = 1;
const PROCESSES: usize = 2;
pub(super) const LEADERS: usize = 3;

/// A name and an address, which there is none of in a job whose links are Unix sockets.
type Host<'a> = (&'a str, Option<IpAddr>);

/// What each rank tells rank 0 when it has joined the tree.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Location {
    pub rank: usize,
    pub host: String,
    pub pid: u32,
    /// Of its status server, unless that is a Unix socket.
    pub address: Option<SocketAddr>,
    /// The rank through which it has joined, or itself.
    pub leader: usize,
    /// Where a leader accepts shortcuts.
    pub places: Vec<Place>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Directory {
    pub token: Token,
    pub family: u64,
    hosts: Table,
    processes: Table,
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
    /// The layout of a job whose ranks, in order, are here.
    pub(super) fn lay_out(all: &[Location], salt: Nonce) -> Vec<Table> {
        // A rank that reached rank 0 over loopback is known to other hosts by the address that they used for rank 0.
        let public = all[0].address.map(|at| at.ip());
        let ip = |at: SocketAddr| public.filter(|_| at.ip().is_loopback()).unwrap_or(at.ip());
        vec![
            Table::from_values(all.iter().map(|_| salt)),
            Table::from_values(all.iter().map(|rank| (&rank.host, rank.address.map(ip)))),
            Table::from_values(all.iter().map(|rank| (rank.pid, rank.address.map_or(0, |at| at.port())))),
            Table::from_values(all.iter().map(|rank| (rank.leader, &all[rank.leader].places))),
        ]
    }

    pub(super) fn new(key: &Key, layout: &[Table]) -> Directory {
        let token = Token(key.prove("status", &layout[SALT].get::<Nonce>(0).unwrap_or_default()));
        Directory { token, family: family(key), hosts: layout[HOSTS].clone(), processes: layout[PROCESSES].clone() }
    }

    pub(super) fn host_in(layout: &[Table], rank: usize) -> &str {
        layout[HOSTS].get(rank).unwrap_or_default()
    }

    pub fn size(&self) -> usize {
        self.hosts.size()
    }

    /// Equal for the ranks of one host.
    pub fn host_index(&self, rank: usize) -> usize {
        self.hosts.number_of(rank)
    }

    pub fn host(&self, rank: usize) -> &str {
        self.hosts.get::<Host<'_>>(rank).unwrap_or_default().0
    }

    fn process(&self, rank: usize) -> (u32, u16) {
        self.processes.get(rank).unwrap_or_default()
    }

    pub fn pid(&self, rank: usize) -> u32 {
        self.process(rank).0
    }

    pub fn contact(&self, rank: usize) -> Contact {
        let (_, ip) = self.hosts.get::<Host<'_>>(rank).unwrap_or_default();
        (rank, ip.map(|ip| SocketAddr::new(ip, self.process(rank).1)))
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
        let name = || abstract_address(&self.key().name("status", &rank.to_le_bytes()));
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
        let locate = |(rank, (host, address)): (usize, (&str, &str))| Location {
            rank,
            host: host.into(),
            pid: 7,
            address: address.parse().ok(),
            leader: rank,
            places: vec![],
        };
        let all = [("a", "10.0.0.1:1"), ("bb", "10.0.0.2:2"), ("a", "127.0.0.1:3")].into_iter().enumerate().map(locate);
        let directory = Directory::new(&Key::new(b"key"), &Directory::lay_out(&all.collect::<Vec<_>>(), [0; 16]));
        let seen = [0, 1, 2].map(|rank| format!("{} {}", directory.host(rank), directory.contact(rank).1.unwrap()));
        assert_eq!(seen, ["a 10.0.0.1:1", "bb 10.0.0.2:2", "a 10.0.0.1:3"]);
        assert_eq!(directory.host_index(0), directory.host_index(2));
    }
}
