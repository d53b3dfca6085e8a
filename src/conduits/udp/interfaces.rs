//! The addresses at which a host might be reached, best first.
//!
//! They come from the interfaces and never from the host's name, which often resolves to 127.0.1.1.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::interfaces::{self, addresses};
use crate::base::settings::Settings;
use crate::base::settings::udp::{INTERFACE, Selector};

/// The most addresses that a host offers.
const MAX_CANDIDATES: usize = 16;
/// Interfaces with these prefixes are bridges to containers and guests, or tunnels. They claim a speed that a virtual
/// machine's real interface does not, and are tried last.
const DETOURS: &[&str] = &[
    "docker",
    "br-",
    "virbr",
    "lxcbr",
    "lxdbr",
    "podman",
    "cni",
    "vboxnet",
    "vmnet",
    "cali",
    "cilium",
    "flannel",
    "vxlan",
    "tailscale",
    "tun",
    "tap",
    "wg",
    "zt",
    "ppp",
];

/// An address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub interface: String,
    pub ip: IpAddr,
    pub mtu: u32,
}

impl Candidate {
    /// The longest datagram that the interface takes.
    pub fn ceiling(&self) -> u16 {
        let headers = if self.ip.is_ipv6() { 48 } else { 28 };
        self.mtu.saturating_sub(headers).try_into().unwrap_or(u16::MAX)
    }

    fn matches(&self, selector: &Selector) -> bool {
        match selector {
            Selector::Name(name) => *name == self.interface,
            Selector::Subnet(subnet) => subnet.contains(&self.ip),
        }
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} (MTU {})", self.interface, self.ip, self.mtu)
    }
}

/// This host's addresses.
pub struct Interfaces {
    /// Best first.
    all: Vec<Candidate>,
    selectors: Vec<Selector>,
}

impl Interfaces {
    pub fn find(settings: &Settings) -> Result<Interfaces> {
        let system = |cause| Error::system("list the network interfaces", cause);
        let mut all = Vec::new();
        for (interface, ip) in addresses().map_err(system)? {
            // An IPv6 link-local address means nothing without a scope, which differs from host to host.
            let scoped = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
            if let Some(mtu) = mtu_if_up(&interface).filter(|_| !scoped) {
                all.push(Candidate { ip, interface, mtu });
            }
        }
        all.sort_by_cached_key(|candidate| {
            let detour = DETOURS.iter().any(|prefix| candidate.interface.starts_with(prefix));
            let self_assigned = matches!(candidate.ip, IpAddr::V4(ip) if ip.is_link_local());
            (detour || self_assigned, Reverse((speed(&candidate.interface), candidate.mtu)), candidate.ip.is_ipv6())
        });
        Ok(Interfaces { all, selectors: settings.get(&INTERFACE) })
    }

    /// The loopback address: one that the settings name, or else the first.
    pub fn loopback(&self) -> Result<Candidate> {
        let mut loopbacks = self.all.iter().filter(|candidate| candidate.ip.is_loopback());
        let named =
            loopbacks.clone().find(|candidate| self.selectors.iter().any(|selector| candidate.matches(selector)));
        named.or_else(|| loopbacks.next()).cloned().ok_or_else(|| {
            Error::new(ErrorCode::UdpNoAddress, "the loopback interface is down").fix("run `ip link set lo up`")
        })
    }

    /// The addresses to offer other hosts.
    pub fn external(&self) -> Result<Vec<Candidate>> {
        let mut chosen: Vec<_> = self.all.iter().filter(|candidate| !candidate.ip.is_loopback()).cloned().collect();
        if !self.selectors.is_empty() {
            let place = |candidate: &Candidate| self.selectors.iter().position(|selector| candidate.matches(selector));
            chosen.retain(|candidate| place(candidate).is_some());
            chosen.sort_by_key(place);
        }
        chosen.truncate(MAX_CANDIDATES);
        if !chosen.is_empty() {
            return Ok(chosen);
        }
        let error = match self.selectors[..] {
            [] => Error::new(ErrorCode::UdpNoAddress, "no interface but loopback is up and has an address")
                .fix("connect the host to the others; `ip address` shows its interfaces"),
            _ => Error::new(
                ErrorCode::UdpNoAddress,
                "FARSIDE_UDP_INTERFACE matches no address that other hosts could use",
            )
            .fix("name an interface or subnet that every host has, or leave the setting out"),
        };
        Err(self.all.iter().fold(error, |error, candidate| error.evidence(format!("found {candidate}"))))
    }
}

/// Removes the addresses that several hosts have, such as that of `docker0`: sent there, a datagram never leaves.
/// Fails with the first host that has none left.
pub fn drop_shared(hosts: &mut [Vec<Candidate>]) -> Result<(), usize> {
    let mut owners: HashMap<IpAddr, Option<usize>> = HashMap::new();
    for (host, candidates) in hosts.iter().enumerate() {
        for candidate in candidates {
            owners
                .entry(candidate.ip)
                .and_modify(|owner| *owner = owner.filter(|&owner| owner == host))
                .or_insert(Some(host));
        }
    }
    for (host, candidates) in hosts.iter_mut().enumerate() {
        if candidates.iter().all(|candidate| owners[&candidate.ip].is_none()) {
            return Err(host);
        }
        candidates.retain(|candidate| owners[&candidate.ip].is_some());
    }
    Ok(())
}

fn mtu_if_up(name: &str) -> Option<u32> {
    interfaces::flags(name).filter(|flags| flags & libc::IFF_UP != 0).and_then(|_| interfaces::mtu(name))
}

/// In Mbit/s, or 0 if the driver does not say.
fn speed(name: &str) -> u32 {
    let text = std::fs::read_to_string(format!("/sys/class/net/{name}/speed")).unwrap_or_default();
    text.trim().parse().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidates(list: &[(&str, &str)]) -> Vec<Candidate> {
        list.iter()
            .map(|&(name, ip)| Candidate { interface: name.into(), ip: ip.parse().unwrap(), mtu: 1500 })
            .collect()
    }

    #[test]
    fn an_address_on_several_hosts_is_dropped() {
        let docker = ("docker0", "172.17.0.1");
        let mut hosts = [candidates(&[docker, ("eth0", "10.0.0.1")]), candidates(&[("eth0", "10.0.0.2"), docker])];
        assert_eq!(drop_shared(&mut hosts), Ok(()));
        assert_eq!(hosts, [candidates(&[("eth0", "10.0.0.1")]), candidates(&[("eth0", "10.0.0.2")])]);
        assert_eq!(drop_shared(&mut [candidates(&[docker, ("eth0", "10.0.0.1")]), candidates(&[docker])]), Err(1));
    }

    #[test]
    fn the_setting_picks_and_orders_addresses() {
        let all = candidates(&[("lo", "127.0.0.1"), ("eth0", "10.0.0.1"), ("eth1", "10.1.0.1"), ("eth2", "fd00::1")]);
        let external = |text| Interfaces { all: all.clone(), selectors: (INTERFACE.parse)(text).unwrap() }.external();
        assert_eq!(external("auto").unwrap(), all[1..]);
        assert_eq!(external("eth2,10.1.0.0/16").unwrap(), [all[3].clone(), all[2].clone()]);
        let error = external("ib0").unwrap_err();
        assert_eq!(error.code(), ErrorCode::UdpNoAddress);
        assert!(error.diagnosis().contains("found eth1 10.1.0.1"));
    }
}
