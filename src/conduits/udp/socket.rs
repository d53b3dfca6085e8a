//! A rank's one socket, which sends and receives whole trains of datagrams with as few system calls as it can.

use std::io::{self, IoSlice};
use std::mem::{MaybeUninit, zeroed};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};

use rustix::net::{RecvFlags, SendFlags};
use socket2::{Domain, SockAddr, Type};

use super::protocol::Train;
use crate::base::descriptors::Guarded;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::{Settings, udp};

/// From `linux/udp.h`; libc lacks them on some targets.
const UDP_SEGMENT: libc::c_int = 103;
const UDP_GRO: libc::c_int = 104;

pub struct Socket {
    socket: Guarded<socket2::Socket>,
    local: SocketAddr,
    gso: AtomicBool,
    gro: bool,
    /// Sends that the kernel refused, and the last reason. The protocol sees them as losses.
    errors: AtomicU64,
    last_error: AtomicI32,
}

impl Socket {
    /// Listens at `ip`, on a free port of those that the settings allow. The search starts at the `hint`th of them.
    pub fn open(ip: IpAddr, settings: &Settings, hint: usize) -> Result<Socket> {
        let system = |cause| Error::system("open a UDP socket", cause);
        let domain = if ip.is_ipv6() { Domain::IPV6 } else { Domain::IPV4 };
        let socket = socket2::Socket::new(domain, Type::DGRAM.nonblocking(), None).map_err(system)?;
        // Datagrams are never fragmented. An IPv6 socket needs the IPv4 option too, for its IPv4 peers.
        set_option(&socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO);
        if ip.is_ipv6() {
            set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO);
            socket.set_only_v6(false).map_err(system)?;
        }
        let buffer = settings.get(&udp::BUFFER);
        socket.set_recv_buffer_size(buffer).and_then(|()| socket.set_send_buffer_size(buffer)).map_err(system)?;
        let offload = settings.get(&udp::OFFLOAD);
        let gso = AtomicBool::new(offload && set_option(&socket, libc::SOL_UDP, UDP_SEGMENT, 0));
        let gro = offload && set_option(&socket, libc::SOL_UDP, UDP_GRO, 1);
        bind(&socket, ip, settings.get(&udp::PORTS).unwrap_or(0..=0), hint)?;
        let local = socket.local_addr().map_err(system)?.as_socket().expect("an IP socket has an IP address");
        Ok(Socket {
            socket: Guarded::new(socket),
            local,
            gso,
            gro,
            errors: AtomicU64::new(0),
            last_error: AtomicI32::new(0),
        })
    }

    pub fn local(&self) -> SocketAddr {
        self.local
    }

    /// The bytes that the socket can queue, as the kernel counts them.
    pub fn receive_buffer(&self) -> usize {
        self.socket.recv_buffer_size().unwrap_or(0)
    }

    /// Such as "GSO on, GRO on, receive buffer 416.0 KiB".
    pub fn describe(&self) -> String {
        let [gso, gro] = [self.gso.load(Relaxed), self.gro].map(|on| if on { "on" } else { "off" });
        format!("GSO {gso}, GRO {gro}, receive buffer {}", bytesize::ByteSize(self.receive_buffer() as u64))
    }

    /// As [`Guarded::give_up`].
    pub fn give_up(&self) {
        self.socket.give_up();
    }

    pub fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub fn last_error(&self) -> Option<io::Error> {
        Some(self.last_error.load(Relaxed)).filter(|&number| number != 0).map(io::Error::from_raw_os_error)
    }

    #[inline]
    fn address(&self, to: SocketAddr) -> SocketAddr {
        match to {
            SocketAddr::V4(to) if self.local.is_ipv6() => SocketAddr::new(to.ip().to_ipv6_mapped().into(), to.port()),
            _ => to,
        }
    }

    pub fn send_to(&self, datagram: &[u8], to: SocketAddr) -> io::Result<()> {
        // Here and in `receive`, rustix spares the C library's care for thread cancellation, which shows in latency.
        rustix::net::sendto(self.as_fd(), datagram, SendFlags::empty(), &self.address(to))?;
        Ok(())
    }

    /// As `protocol::Network` describes.
    #[inline]
    pub fn send(&self, to: SocketAddr, datagram: &[u8]) -> bool {
        self.send_to(datagram, to).map_or_else(|error| self.counts_as_lost(error), |()| true)
    }

    /// As `protocol::Network` describes.
    pub fn send_train(&self, to: SocketAddr, train: Train<'_>) -> usize {
        let to = &self.address(to).into();
        let sent = match self.gso.load(Relaxed).then(|| self.send_segmented(train, to)) {
            None => self.send_each(train, to),
            // The route cannot segment, or the datagrams are too long for it. Only in the first case will this work.
            Some(Err(error)) if matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL)) => {
                self.send_each(train, to).inspect(|_| self.gso.store(false, Relaxed))
            }
            Some(sent) => sent,
        };
        sent.unwrap_or_else(|error| if self.counts_as_lost(error) { train.count } else { 0 })
    }

    /// Notes a failure to send, unless the socket is only full for now.
    #[cold]
    fn counts_as_lost(&self, error: io::Error) -> bool {
        if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) {
            return false;
        }
        self.errors.fetch_add(1, Relaxed);
        self.last_error.store(error.raw_os_error().unwrap_or(0), Relaxed);
        true
    }

    fn send_segmented(&self, train: Train<'_>, to: &SockAddr) -> io::Result<usize> {
        let (mut message, mut control) = (message(train.runs, to), [0_u64; 3]);
        (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control) as _);
        // SAFETY: `control` is aligned, and has room for a header and a `u16`. All that `message` names is alive.
        let sent = unsafe {
            let header = libc::CMSG_FIRSTHDR(&message);
            ((*header).cmsg_level, (*header).cmsg_type) = (libc::SOL_UDP, UDP_SEGMENT);
            (*header).cmsg_len = libc::CMSG_LEN(size_of::<u16>() as u32) as _;
            libc::CMSG_DATA(header).cast::<u16>().write(train.length as u16);
            libc::sendmsg(self.as_fd().as_raw_fd(), &message, 0)
        };
        if sent < 0 { Err(io::Error::last_os_error()) } else { Ok(train.count) }
    }

    fn send_each(&self, train: Train<'_>, to: &SockAddr) -> io::Result<usize> {
        let datagrams: Vec<_> = train.datagrams().map(IoSlice::new).collect();
        let each = |datagram| libc::mmsghdr { msg_hdr: message(datagram, to), msg_len: 0 };
        let mut messages: Vec<_> = datagrams.chunks(1).map(each).collect();
        // SAFETY: all that `messages` names is alive.
        let sent = unsafe { libc::sendmmsg(self.as_fd().as_raw_fd(), messages.as_mut_ptr(), messages.len() as _, 0) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }

    /// Takes one datagram or train, with its sender.
    pub fn receive_from<'a>(&self, arrivals: &'a mut Arrivals) -> Option<(&'a [u8], SocketAddr)> {
        let (length, from) = self.socket.recv_from(&mut arrivals.slots[0].0[..]).ok()?;
        (arrivals.lengths[0], arrivals.count) = (length, 1);
        arrivals.iter().next().zip(from.as_socket())
    }

    /// Takes one datagram or train, or several if `many`. Returns how many.
    #[inline]
    pub fn receive(&self, arrivals: &mut Arrivals, many: bool) -> usize {
        arrivals.count = if many {
            self.receive_many(arrivals)
        } else {
            let received = rustix::net::recv(self.as_fd(), &mut arrivals.slots[0].0[..], RecvFlags::empty());
            received.map(|(_, length)| arrivals.lengths[0] = length).map_or(0, |()| 1)
        };
        arrivals.count
    }

    fn receive_many(&self, arrivals: &mut Arrivals) -> usize {
        let base = arrivals.slots.as_mut_ptr();
        let mut slots: [_; SLOTS] =
            std::array::from_fn(|slot| libc::iovec { iov_base: base.wrapping_add(slot).cast(), iov_len: SLOT });
        // SAFETY: a header of zeroes is one that names nothing.
        let mut messages: [libc::mmsghdr; SLOTS] = unsafe { zeroed() };
        for (message, slot) in messages.iter_mut().zip(&mut slots) {
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (slot, 1);
        }
        let descriptor = self.as_fd().as_raw_fd();
        // SAFETY: each header names its own slot of `arrivals`.
        let count = unsafe { libc::recvmmsg(descriptor, messages.as_mut_ptr(), SLOTS as _, 0, std::ptr::null_mut()) };
        arrivals.lengths = messages.map(|message| message.msg_len as usize);
        usize::try_from(count).unwrap_or(0)
    }
}

impl AsFd for Socket {
    #[inline(always)]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.unchecked()
    }
}

/// How many datagrams or trains one call takes, and the room for each: more than any can be.
pub const SLOTS: usize = 16;
const SLOT: usize = 64 << 10;

/// Slots start on pages, as the kernel's buffers do. Some CPUs copy ten times slower to 16 bytes further on.
#[repr(align(4096))]
struct Slot([MaybeUninit<u8>; SLOT]);

/// What the last call received. Pages that nothing has been received into are never committed.
pub struct Arrivals {
    slots: Box<[Slot]>,
    lengths: [usize; SLOTS],
    count: usize,
}

impl Arrivals {
    pub fn new() -> Arrivals {
        // SAFETY: a slot's bytes need not be initialized.
        Arrivals { slots: unsafe { Box::new_uninit_slice(SLOTS).assume_init() }, lengths: [0; SLOTS], count: 0 }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.slots.iter().zip(&self.lengths[..self.count]).map(|(slot, &length)| {
            // SAFETY: the kernel wrote `length` bytes to the slot.
            unsafe { std::slice::from_raw_parts(slot.0.as_ptr().cast(), length.min(SLOT)) }
        })
    }
}

fn message(slices: &[IoSlice<'_>], to: &SockAddr) -> libc::msghdr {
    // SAFETY: a header of zeroes is one that names nothing.
    let mut message: libc::msghdr = unsafe { zeroed() };
    (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
    // `IoSlice` is laid out as `iovec`, and sending does not write through it.
    (message.msg_iov, message.msg_iovlen) = (slices.as_ptr().cast_mut().cast(), slices.len() as _);
    message
}

/// Returns whether the kernel has the option.
fn set_option(socket: &socket2::Socket, level: libc::c_int, name: libc::c_int, value: libc::c_int) -> bool {
    // SAFETY: the pointer and the length are those of `value`.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size_of_val(&value) as _) == 0
    }
}

fn bind(socket: &socket2::Socket, ip: IpAddr, ports: RangeInclusive<u16>, hint: usize) -> Result<()> {
    let mut cause = io::Error::from(io::ErrorKind::AddrInUse);
    for port in ports.clone().cycle().skip(hint % ports.len()).take(ports.len()) {
        match socket.bind(&SocketAddr::new(ip, port).into()) {
            Ok(()) => return Ok(()),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EADDRINUSE | libc::EACCES)) => cause = error,
            Err(error) => {
                let summary = format!("cannot listen for UDP at {ip}");
                return Err(Error::new(ErrorCode::UdpNoAddress, summary).evidence(error.to_string()));
            }
        }
    }
    let range =
        if *ports.start() == 0 { "the kernel's range".into() } else { format!("{}-{}", ports.start(), ports.end()) };
    Err(Error::new(ErrorCode::UdpNoPort, format!("no UDP port is free in {range}"))
        .evidence(format!("the last one tried at {ip}: {cause}"))
        .fix("give FARSIDE_UDP_PORTS a port for every rank on a host; `ss -uap` shows which are taken"))
}
