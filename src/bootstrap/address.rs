//! Where a rank listens, and which of its addresses another rank should try.
//!
//! They come from the interfaces and never from the host's name, which often resolves to 127.0.1.1.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use socket2::{SockAddr, Socket, Type};

use super::link::abstract_address;
use crate::base::error::{Error, Result};
use crate::base::interfaces;

/// The longest text of a list of addresses. It holds at least 12 of IPv4.
pub(super) const LONGEST_LIST: usize = 208;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Place {
    Abstract(String),
    Tcp(SocketAddr),
}

impl Place {
    pub fn address(&self) -> io::Result<SockAddr> {
        match self {
            Place::Abstract(name) => abstract_address(name),
            Place::Tcp(address) => Ok((*address).into()),
        }
    }

    fn ip(&self) -> Option<IpAddr> {
        match self {
            Place::Abstract(_) => None,
            Place::Tcp(address) => Some(address.ip()),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Abstract(name) => write!(f, "@{name}"),
            Place::Tcp(address) => address.fmt(f),
        }
    }
}

/// A port kept free for rank 0 of a job across hosts. It displays as the job's `FARSIDE_ROOT`.
#[cfg(any(feature = "cli", fuzzing))]
pub struct Root {
    list: String,
    _reservation: Socket,
}

#[cfg(any(feature = "cli", fuzzing))]
impl Root {
    /// Call it on rank 0's host, and keep the result until the job ends.
    pub fn reserve() -> Result<Root> {
        let reserve = |place: &Place| {
            let socket = bind(&place.address()?)?;
            // Set this late, it lets rank 0 listen on the port, which the kernel still gives to nobody else.
            socket.set_reuse_address(true).map(|()| socket)
        };
        let socket = everywhere(0, reserve).map_err(|cause| Error::system("reserve a port for rank 0", cause))?;
        Ok(Root { list: list(&offered(None)?, port_of(&socket)), _reservation: socket })
    }
}

#[cfg(any(feature = "cli", fuzzing))]
impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.list)
    }
}

pub(crate) fn bind(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.set_reuse_address(address.as_socket().is_some_and(|address| address.port() != 0))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(address).map(|()| socket)
}

pub(crate) fn port_of(socket: &Socket) -> u16 {
    socket.local_addr().ok().and_then(|address| address.as_socket()).map_or(0, |address| address.port())
}

/// Opens something on every interface, for IPv6 too if the kernel has it.
pub(super) fn everywhere<T>(port: u16, open: impl Fn(&Place) -> io::Result<T>) -> io::Result<T> {
    let at = |ip: IpAddr| open(&Place::Tcp((ip, port).into()));
    at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| at(Ipv4Addr::UNSPECIFIED.into()))
}

/// The addresses to offer other hosts, with one that is `known` to be in use first, and loopback last.
pub(super) fn offered(known: Option<IpAddr>) -> Result<Vec<IpAddr>> {
    let mut ips = own().map_err(|cause| Error::system("list the network interfaces", cause))?;
    // An IPv6 link-local address means nothing without a scope, which differs from host to host.
    ips.retain(|ip| !ip.is_loopback() && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
    ips.sort_by_key(|&ip| (Some(ip) != known, ip.is_ipv6()));
    let mut room = LONGEST_LIST - "127.0.0.1:65535".len();
    let fits = |ip: &IpAddr| room.checked_sub(spell(ip).len() + 1).map(|left| room = left).is_some();
    Ok(ips.into_iter().take_while(fits).chain([Ipv4Addr::LOCALHOST.into()]).collect())
}

/// A value for `FARSIDE_ROOT`.
pub(super) fn list(ips: &[IpAddr], port: u16) -> String {
    format!("{}:{port}", ips.iter().map(spell).collect::<Vec<_>>().join(","))
}

/// Whether `root` names one address, so that ranks listen only where they reach it. A name may mean 127.0.1.1 on one
/// host and something else on the others.
pub(super) fn is_exact(root: &str) -> bool {
    root.starts_with('@') || root.starts_with("localhost:") || root.parse::<SocketAddr>().is_ok()
}

/// The places that a value of `FARSIDE_ROOT` stands for: at least one.
pub(super) fn resolve(root: &str) -> io::Result<Vec<Place>> {
    if let Some(name) = root.strip_prefix('@') {
        return Ok(vec![Place::Abstract(name.to_owned())]);
    }
    let (hosts, port) = root.rsplit_once(':').ok_or(io::ErrorKind::InvalidInput)?;
    let (mut places, mut cause) = (Vec::new(), io::Error::other("the name has no address"));
    for host in hosts.split(',') {
        match format!("{}:{port}", host.trim()).to_socket_addrs() {
            Ok(addresses) => places.extend(addresses.map(Place::Tcp)),
            Err(error) => cause = error,
        }
    }
    if places.is_empty() { Err(cause) } else { Ok(places) }
}

/// Leaves out the addresses that this host has too, such as that of `docker0`, unless it is the host that is meant.
/// Then loopback comes first, which firewalls leave alone.
pub(super) fn worth_trying(mut places: Vec<Place>) -> Vec<Place> {
    if places.len() > 1 {
        let own = own().unwrap_or_default();
        let is_far = |place: &Place| place.ip().is_some_and(|ip| !ip.is_loopback() && !own.contains(&ip));
        if places.iter().any(is_far) {
            places.retain(is_far);
        }
        places.sort_by_key(|place| !place.ip().is_some_and(|ip| ip.is_loopback()));
    }
    places
}

fn own() -> io::Result<Vec<IpAddr>> {
    Ok(interfaces::addresses()?.into_iter().map(|(_, ip)| ip).collect())
}

fn spell(ip: &IpAddr) -> String {
    if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_addresses_reads_back() {
        let root = list(&["192.0.2.7".parse().unwrap(), "2001:db8::1".parse().unwrap()], 7400);
        let places: Vec<String> = resolve(&root).unwrap().iter().map(Place::to_string).collect();
        assert_eq!(places, ["192.0.2.7:7400", "[2001:db8::1]:7400"]);
        assert!(!is_exact(&root) && is_exact("[2001:db8::1]:7400"));
    }

    #[test]
    fn this_hosts_addresses_are_tried_only_if_there_is_no_other() {
        let tried = |root| worth_trying(resolve(root).unwrap()).iter().map(Place::to_string).collect::<Vec<_>>();
        assert_eq!(tried("127.0.1.1,203.0.113.7:1"), ["203.0.113.7:1"]);
        assert_eq!(tried("127.0.1.1,127.0.0.1:1"), ["127.0.1.1:1", "127.0.0.1:1"]);
    }
}
