//! What the doctor notes of a host beside its conduits: processors, memory and network interfaces.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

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
    mtu: Option<i32>,
    megabits_per_second: Option<u32>,
    addresses: Vec<IpAddr>,
}

impl Host {
    pub fn probe() -> Host {
        let mut addresses = BTreeMap::<String, Vec<IpAddr>>::new();
        let all = if_addrs::get_if_addrs().unwrap_or_default();
        for address in all.into_iter().filter(|address| !address.is_loopback() && !address.is_link_local()) {
            addresses.entry(address.name.clone()).or_default().push(address.ip());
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
    /// Asks through a socket, since `/sys` may belong to another network namespace.
    fn probe(name: String, addresses: Vec<IpAddr>) -> Interface {
        /// `struct ethtool_cmd` in 16-bit words: `ETHTOOL_GSET`, with the two halves of the speed to come.
        #[repr(C)]
        struct LinkSettings(u32, [u16; 20]);
        let mut link = LinkSettings(1, [0; 20]);
        let mut ask = |code| {
            let socket = UnixDatagram::unbound().ok()?;
            // SAFETY: a request of zeroes is a valid one.
            let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
            request.ifr_name.iter_mut().zip(name.bytes().take(libc::IFNAMSIZ - 1)).for_each(|(to, from)| *to = from as _);
            request.ifr_ifru.ifru_data = (&raw mut link).cast();
            // SAFETY: each call takes an `ifreq`, and writes only to it or to the `ethtool_cmd` that it points to.
            (unsafe { libc::ioctl(socket.as_raw_fd(), code as _, &raw mut request) } == 0).then_some(request.ifr_ifru)
        };
        // SAFETY: each reads the field of the union that its call has filled in.
        let (flags, mtu) = unsafe {
            (ask(libc::SIOCGIFFLAGS).map(|got| i32::from(got.ifru_flags)), ask(libc::SIOCGIFMTU).map(|got| got.ifru_mtu))
        };
        let speed = ask(libc::SIOCETHTOOL).map(|_| u32::from(link.1[4]) | u32::from(link.1[12]) << 16);
        let state = match flags {
            None => "unknown",
            Some(flags) if flags & libc::IFF_UP == 0 => "down",
            Some(flags) if flags & libc::IFF_RUNNING == 0 => "no carrier",
            Some(_) => "up",
        };
        let megabits_per_second = speed.filter(|speed| state == "up" && ![0, 0xffff, u32::MAX].contains(speed));
        Interface { name, state, mtu, megabits_per_second, addresses }
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.state)?;
        self.megabits_per_second.map_or(Ok(()), |speed| write!(f, ", {} Gb/s", f64::from(speed) / 1000.0))?;
        self.mtu.map_or(Ok(()), |mtu| write!(f, ", MTU {mtu}"))?;
        self.addresses.iter().try_for_each(|address| write!(f, ", {address}"))
    }
}
