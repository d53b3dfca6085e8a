//! This host's network interfaces, and their IP addresses.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use socket2::{Domain, Socket, Type};

/// The most addresses that are found without netlink.
const MOST_ADDRESSES: usize = 1024;

/// Each with its interface's name. Where a sandbox refuses netlink, only those of IPv4 are found.
pub fn addresses() -> io::Result<Vec<(String, IpAddr)>> {
    match if_addrs::get_if_addrs() {
        Ok(all) => Ok(all.into_iter().map(|interface| (interface.name.clone(), interface.ip())).collect()),
        Err(_) => ipv4_addresses(),
    }
}

fn ipv4_addresses() -> io::Result<Vec<(String, IpAddr)>> {
    let asker = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    let mut entries = Vec::<libc::ifreq>::with_capacity(MOST_ADDRESSES);
    let mut list = libc::ifconf {
        ifc_len: (MOST_ADDRESSES * size_of::<libc::ifreq>()) as _,
        ifc_ifcu: libc::__c_anonymous_ifc_ifcu { ifcu_req: entries.as_mut_ptr() },
    };
    // SAFETY: `list` names the vector's room, and the call says how much of it it has filled.
    unsafe {
        if libc::ioctl(asker.as_raw_fd(), libc::SIOCGIFCONF as _, &raw mut list) != 0 {
            return Err(io::Error::last_os_error());
        }
        entries.set_len(list.ifc_len as usize / size_of::<libc::ifreq>());
    }
    let read = |entry: &libc::ifreq| {
        // SAFETY: the kernel has written a terminated name, and an IPv4 address.
        let (name, address) = unsafe {
            (CStr::from_ptr(entry.ifr_name.as_ptr()), *(&raw const entry.ifr_ifru).cast::<libc::sockaddr_in>())
        };
        (name.to_string_lossy().into_owned(), Ipv4Addr::from(u32::from_be(address.sin_addr.s_addr)).into())
    };
    Ok(entries.iter().map(read).collect())
}

/// An interface's `IFF_` flags.
pub fn flags(name: &str) -> Option<libc::c_int> {
    // SAFETY: the call has filled in this field of the union.
    ask(name, libc::SIOCGIFFLAGS, &mut [0; 11]).map(|answer| unsafe { answer.ifr_ifru.ifru_flags }.into())
}

/// An interface's MTU.
pub fn mtu(name: &str) -> Option<u32> {
    // SAFETY: the call has filled in this field of the union.
    ask(name, libc::SIOCGIFMTU, &mut [0; 11]).map(|answer| unsafe { answer.ifr_ifru.ifru_mtu } as u32)
}

/// The questions to a driver whose answers fit in a `struct ethtool_cmd`.
#[cfg(any(feature = "cli", fuzzing))]
#[derive(Clone, Copy)]
pub enum Ethtool {
    /// `ETHTOOL_GSET`.
    Settings = 0x1,
    /// `ETHTOOL_GLINK`.
    Link = 0xa,
}

/// The words of the driver's answer.
#[cfg(any(feature = "cli", fuzzing))]
pub fn ethtool(name: &str, question: Ethtool) -> Option<[u32; 11]> {
    let mut words = [0; 11];
    words[0] = question as u32;
    ask(name, libc::SIOCETHTOOL, &mut words).map(|_| words)
}

/// Asks about an interface through a socket, since `/sys` may belong to another network namespace. `data` is as large
/// as a `struct ethtool_cmd`.
fn ask(name: &str, code: libc::c_ulong, data: &mut [u32; 11]) -> Option<libc::ifreq> {
    let socket = UnixDatagram::unbound().ok()?;
    // SAFETY: a request of zeroes is a valid one.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.bytes().take(libc::IFNAMSIZ - 1)).for_each(|(to, from)| *to = from as _);
    request.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
    // SAFETY: each call made here takes an `ifreq`, and writes only to it or to `data`.
    (unsafe { libc::ioctl(socket.as_raw_fd(), code as _, &raw mut request) } == 0).then_some(request)
}
