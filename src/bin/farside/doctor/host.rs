//! What the doctor notes of a host beside its conduits: processors, memory and network interfaces.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use farside::tools::interfaces::{self, Ethtool};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

#[derive(Serialize)]
pub struct Host {
    architecture: &'static str,
    /// Those online, whichever of them this process may use.
    cpus: i64,
    memory: u64,
    /// The hard limit, to which init raises the soft one. It is there even for a user who is exempt.
    memlock_limit: Option<u64>,
    /// `net.core.rmem_max`.
    socket_buffer_limit: Option<u64>,
    /// Those with an address that another host might use.
    pub interfaces: Vec<Interface>,
}

#[derive(Serialize)]
pub struct Interface {
    pub name: String,
    state: &'static str,
    mtu: Option<u32>,
    gigabits_per_second: Option<f64>,
    addresses: Vec<IpAddr>,
}

impl Host {
    pub fn probe() -> Host {
        let mut addresses = BTreeMap::<String, Vec<IpAddr>>::new();
        let is_link_local = |ip| match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        let all = interfaces::addresses().unwrap_or_default();
        for (name, ip) in all.into_iter().filter(|&(_, ip)| !ip.is_loopback() && !is_link_local(ip)) {
            addresses.entry(name).or_default().push(ip);
        }
        let system = rustix::system::sysinfo();
        let socket_buffer_limit = std::fs::read_to_string("/proc/sys/net/core/rmem_max").ok();
        Host {
            architecture: std::env::consts::ARCH,
            // SAFETY: it only reads a figure.
            cpus: unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) },
            memory: system.totalram * u64::from(system.mem_unit),
            memlock_limit: getrlimit(Resource::Memlock).maximum,
            socket_buffer_limit: socket_buffer_limit.and_then(|text| text.trim().parse().ok()),
            interfaces: addresses.into_iter().map(|(name, addresses)| Interface::probe(name, addresses)).collect(),
        }
    }
}

impl Interface {
    fn probe(name: String, addresses: Vec<IpAddr>) -> Interface {
        let (flags, mtu) = (interfaces::flags(&name), interfaces::mtu(&name));
        let ethtool = |question| interfaces::ethtool(&name, question);
        // The speed is in two halves, each the first 16 bits of a word.
        let half = |word: u32| u32::from(bytemuck::cast::<u32, [u16; 2]>(word)[0]);
        let speed = ethtool(Ethtool::Settings).map(|words| half(words[3]) | half(words[7]) << 16);
        // The flag follows the carrier up to a second late.
        let has_carrier = |flags| ethtool(Ethtool::Link).map_or(flags & libc::IFF_RUNNING != 0, |words| words[1] != 0);
        let state = match flags {
            None => "unknown",
            Some(flags) if flags & libc::IFF_UP == 0 => "down",
            Some(flags) if !has_carrier(flags) => "no carrier",
            Some(_) => "up",
        };
        let megabits = speed.filter(|speed| state == "up" && ![0, 0xffff, u32::MAX].contains(speed));
        let gigabits_per_second = megabits.map(|megabits| f64::from(megabits) / 1000.0);
        Interface { name, state, mtu, gigabits_per_second, addresses }
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.state)?;
        self.gigabits_per_second.map_or(Ok(()), |speed| write!(f, ", {speed} Gb/s"))?;
        self.mtu.map_or(Ok(()), |mtu| write!(f, ", MTU {mtu}"))?;
        self.addresses.iter().try_for_each(|address| write!(f, ", {address}"))
    }
}
