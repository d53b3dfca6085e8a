//! This host's IP addresses.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;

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
