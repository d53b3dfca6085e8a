//! The entries of a port's GID table, in the order in which they are likely to reach other hosts.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    InfiniBand,
    RoceV1,
    RoceV2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    pub bytes: [u8; 16],
    pub kind: Kind,
}

impl Gid {
    fn address(&self) -> IpAddr {
        Ipv6Addr::from(self.bytes).to_canonical()
    }

    /// Lower is better. Only addresses of one preference can reach each other.
    pub fn preference(&self) -> u8 {
        match (self.kind, self.address()) {
            (Kind::InfiniBand, _) => 0,
            (Kind::RoceV2, IpAddr::V4(address)) => 2 * u8::from(address.is_link_local()),
            (Kind::RoceV2, IpAddr::V6(address)) => 1 + 2 * u8::from(address.is_unicast_link_local()),
            (Kind::RoceV1, address) => 4 + u8::from(address.is_ipv6()),
        }
    }

    /// The IP network of a RoCE address, as far as this host's interfaces show it.
    pub fn network(&self) -> String {
        let address = self.address();
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let length = interfaces.iter().find(|interface| interface.ip() == address).map(|found| match &found.addr {
            if_addrs::IfAddr::V4(found) => found.prefixlen,
            if_addrs::IfAddr::V6(found) => found.prefixlen,
        });
        let usual = if address.is_ipv4() { 24 } else { 64 };
        let network = ipnet::IpNet::new(address, length.unwrap_or(usual)).map(|network| network.trunc());
        format!("{:?} {}", self.kind, network.unwrap_or(address.into()))
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::InfiniBand => "",
            Kind::RoceV1 => " (RoCE v1)",
            Kind::RoceV2 => " (RoCE v2)",
        };
        write!(f, "GID {} = {}{kind}", self.index, self.address())
    }
}

/// The entries that can be used, best first. `host_addresses` is the text of `/proc/net/if_inet6`.
///
/// The kernel makes a link-local entry from the MAC address even when IPv6 is off, and RoCE v2 cannot send from it then.
pub fn usable(table: &[Gid], host_addresses: &str) -> Vec<Gid> {
    let is_real = |gid: &&Gid| {
        let made_up = gid.kind == Kind::RoceV2 && Ipv6Addr::from(gid.bytes).is_unicast_link_local();
        !made_up || host_addresses.contains(&format!("{:032x}", u128::from_be_bytes(gid.bytes)))
    };
    let mut usable: Vec<Gid> = table.iter().filter(is_real).copied().collect();
    usable.sort_by_key(Gid::preference);
    usable
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gid(index: u8, address: &str, kind: Kind) -> Gid {
        Gid { index, bytes: address.parse::<Ipv6Addr>().unwrap().octets(), kind }
    }

    #[test]
    fn ipv4_beats_routable_ipv6_which_beats_link_local_which_beats_version_1() {
        let mut table = vec![
            gid(0, "::ffff:192.0.2.1", Kind::RoceV1),
            gid(1, "fe80::1", Kind::RoceV2),
            gid(5, "2001:db8::1", Kind::RoceV2),
            gid(9, "::ffff:192.0.2.1", Kind::RoceV2),
        ];
        let found = usable(&table, "fe800000000000000000000000000001 02 40 20 80 eth0");
        table.reverse();
        assert_eq!(found, table);
    }

    #[test]
    fn a_link_local_entry_that_no_interface_has_is_not_usable() {
        assert_eq!(usable(&[gid(0, "fe80::1", Kind::RoceV2)], ""), []);
    }
}
