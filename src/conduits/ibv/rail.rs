//! A rail: one port that a rank has open, and how a queue pair on it is connected to one on another.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::engine::Atomicity;
use super::survey::gid::{Gid, Kind};
use super::survey::host::Sysfs;
use super::survey::{Fault, Port};
use super::verbs::{
    CallError, CallResult, CompletionQueue, Device, ProtectionDomain, QueuePair, QueueSizes, Region, Transport, abi,
};
use super::{memlock, tuning};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::{Settings, ibv};

/// Access for memory that peers put to and get from.
pub(super) const REMOTE_ACCESS: u32 =
    abi::IBV_ACCESS_LOCAL_WRITE | abi::IBV_ACCESS_REMOTE_WRITE | abi::IBV_ACCESS_REMOTE_READ;

/// Packets have numbers of 24 bits.
pub(super) const PACKET_MASK: u32 = 0xff_ffff;

/// More outstanding reads than this gain nothing, and take responder resources from other queue pairs.
const MOST_READS: i32 = 16;

/// A sender that finds its receiver not ready tries again after 0.16 ms, for as long as it takes.
const NOT_READY_TIMER: u8 = 8;
const FOR_EVER: u8 = 7;

/// What a peer needs to know to connect to a port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PortAddress {
    pub name: String,
    pub lid: u16,
    pub gid: Gid,
    pub needs_route_header: bool,
    pub mtu: u32,
    /// How many reads it answers at once on one queue pair.
    pub reads: u8,
}

impl fmt::Display for PortAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gid.kind {
            Kind::InfiniBand => write!(f, "{}  LID {}  {}  MTU {}", self.name, self.lid, self.gid, self.mtu),
            _ => write!(f, "{}  {}  MTU {}", self.name, self.gid, self.mtu),
        }
    }
}

/// One end of a connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Endpoint {
    pub port: PortAddress,
    pub queue_pair: u32,
    /// Random, so that stray packets for an earlier queue pair of the same number are refused.
    pub first_packet: u32,
}

/// What a port has been seen to do, of the things that a job can do without.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Abilities {
    pub sends_inline: bool,
    pub shares_receives: bool,
    /// A stopped queue pair tells how many packets it has taken.
    pub counts_packets: bool,
    pub pages_on_demand: bool,
    pub has_xrc: bool,
    /// A device has separate paging capabilities for each transport.
    pub pages_over_xrc: bool,
    pub atomicity: Atomicity,
}

pub(super) struct Rail {
    pub name: String,
    pub device: Arc<Device>,
    pub domain: Arc<ProtectionDomain>,
    pub abilities: Abilities,
    pub traffic_class: u8,
    pub completion_vector: u32,
    /// It is Soft-RoCE, which can report a read as done that is not.
    pub cuts_reads_short: bool,
    /// The longest transfer in one work request.
    pub longest_request: u32,
    /// As it was last seen to work.
    port: Mutex<(Port, Gid)>,
    /// An event has said that it may have changed since.
    is_suspect: AtomicBool,
    sysfs: Sysfs,
    most_mtu: u32,
    service_level: u8,
    timeout: u8,
    retries: u8,
}

impl Rail {
    /// Opens a port that is usable, with one of its addresses.
    pub fn open(port: &Port, gid: Gid, sysfs: &Sysfs, settings: &Settings) -> Result<Rail> {
        let domain = ProtectionDomain::new(&port.device)
            .map_err(|cause| Fault::failed(cause).into_error("cannot open an HCA port", &port.name()))?;
        Ok(Rail {
            name: port.name(),
            device: port.device.clone(),
            domain,
            abilities: Abilities::default(),
            traffic_class: tuning::traffic_class(port, gid, sysfs, settings),
            completion_vector: tuning::completion_vector(&port.device, settings),
            cuts_reads_short: sysfs.driver(&port.device_name).is_some_and(|driver| driver == "rxe"),
            longest_request: port.attributes.max_msg_sz,
            port: Mutex::new((port.clone(), gid)),
            is_suspect: false.into(),
            sysfs: sysfs.clone(),
            most_mtu: settings.get(&ibv::MTU).unwrap_or(u32::MAX),
            service_level: settings.get(&ibv::SERVICE_LEVEL),
            timeout: settings.get(&ibv::TIMEOUT),
            retries: settings.get(&ibv::RETRIES),
        })
    }

    pub fn address(&self) -> PortAddress {
        let (port, gid) = &*self.port.lock();
        PortAddress {
            name: self.name.clone(),
            lid: port.attributes.lid,
            gid: *gid,
            needs_route_header: port.is_ethernet() || port.attributes.flags & abi::IBV_QPF_GRH_REQUIRED != 0,
            mtu: port.mtu().min(self.most_mtu),
            reads: self.device.attributes.max_qp_rd_atom.clamp(1, MOST_READS) as u8,
        }
    }

    pub fn suspect(&self) {
        self.is_suspect.store(true, Relaxed);
    }

    pub fn is_suspect(&self) -> bool {
        self.is_suspect.load(Relaxed)
    }

    /// Looks at the port again, since its LID, its MTU and the index of its address can change, or says why it cannot be
    /// used now. `owner` names this rank, and `doing` ends the error's summary.
    pub fn refresh(&self, owner: &str, doing: &str) -> Result<()> {
        let (name, (port, gid)) = (&self.name, self.port.lock().clone());
        self.is_suspect.store(false, Relaxed);
        let (summary, place, fault) = match port.recheck(gid, &self.sysfs) {
            Ok((port, Ok(gid))) => {
                *self.port.lock() = (port, gid);
                return Ok(());
            }
            Ok((port, Err(fault))) => {
                let what = if fault.code == ErrorCode::IbvNoGid { "lost its address" } else { "went down" };
                (format!("port {name} of {owner} {what}{doing}"), port.heading(), fault)
            }
            Err(cause) => {
                (format!("device {name} of {owner} failed or was removed{doing}"), name.clone(), Fault::failed(cause))
            }
        };
        self.suspect();
        Err(fault.into_error(summary, &place))
    }

    /// Binds a new queue pair to the port, after which it takes receives. `access` is what its peer may do.
    pub fn bind(&self, pair: &QueuePair, access: u32) -> CallResult<Endpoint> {
        let (pkey_index, port_num) = self.place();
        let attributes = abi::QpAttr {
            qp_state: abi::IBV_QPS_INIT,
            pkey_index,
            port_num,
            qp_access_flags: access,
            ..Default::default()
        };
        pair.advance(attributes, abi::IBV_QP_PKEY_INDEX | abi::IBV_QP_PORT | abi::IBV_QP_ACCESS_FLAGS)?;
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), pair.number());
        Ok(Endpoint { port: self.address(), queue_pair: pair.number(), first_packet: random as u32 & PACKET_MASK })
    }

    fn place(&self) -> (u16, u8) {
        let (port, _) = &*self.port.lock();
        (port.partition_index, port.number)
    }

    /// Makes a bound queue pair ready to receive and send. On RoCE it may wait a second for the peer's MAC address.
    pub fn connect(&self, pair: &QueuePair, ours: &Endpoint, theirs: &Endpoint) -> CallResult<()> {
        let (here, there) = (&ours.port, &theirs.port);
        let other_subnet = here.gid.bytes[..8] != there.gid.bytes[..8];
        let mut path =
            abi::AhAttr { dlid: there.lid, sl: self.service_level, port_num: self.place().1, ..Default::default() };
        if here.needs_route_header || there.needs_route_header || other_subnet {
            path.is_global = 1;
            path.grh.dgid = bytemuck::cast(there.gid.bytes);
            (path.grh.sgid_index, path.grh.hop_limit, path.grh.traffic_class) =
                (self.address().gid.index, 255, self.traffic_class);
        }
        // The kernel refuses the attributes of a role that an XRC pair does not have.
        let unless = |transport, mask| if pair.transport == transport { 0 } else { mask };
        let receiving = abi::QpAttr {
            qp_state: abi::IBV_QPS_RTR,
            ah_attr: path,
            path_mtu: (here.mtu.min(there.mtu) / 128).ilog2(),
            dest_qp_num: theirs.queue_pair,
            rq_psn: theirs.first_packet,
            max_dest_rd_atomic: here.reads,
            min_rnr_timer: NOT_READY_TIMER,
            ..Default::default()
        };
        let peer = abi::IBV_QP_AV | abi::IBV_QP_PATH_MTU | abi::IBV_QP_DEST_QPN | abi::IBV_QP_RQ_PSN;
        pair.advance(
            receiving,
            peer | unless(Transport::XrcSend, abi::IBV_QP_MAX_DEST_RD_ATOMIC | abi::IBV_QP_MIN_RNR_TIMER),
        )?;
        let sending = abi::QpAttr {
            qp_state: abi::IBV_QPS_RTS,
            sq_psn: ours.first_packet,
            timeout: self.timeout,
            retry_cnt: self.retries,
            rnr_retry: FOR_EVER,
            max_rd_atomic: self.device.attributes.max_qp_init_rd_atom.clamp(1, there.reads.into()) as u8,
            ..Default::default()
        };
        let requesting = abi::IBV_QP_RETRY_CNT | abi::IBV_QP_RNR_RETRY | abi::IBV_QP_MAX_QP_RD_ATOMIC;
        pair.advance(sending, abi::IBV_QP_TIMEOUT | abi::IBV_QP_SQ_PSN | unless(Transport::XrcReceive, requesting))
    }

    /// How long the device keeps trying a request that gets no answer.
    pub fn patience(&self) -> Duration {
        Duration::from_nanos(4096 << self.timeout) * (u32::from(self.retries) + 1)
    }

    /// The inline size, up to `sizes.inline`, that a queue pair of those sizes is granted. It has no query.
    pub fn largest_inline(&self, sizes: QueueSizes) -> CallResult<u32> {
        let completions = CompletionQueue::new(&self.device, 2, None)?;
        let attempt = |inline| {
            QueuePair::new(&self.domain, &completions, None, QueueSizes { inline, ..sizes }).map(|pair| pair.inline)
        };
        attempt(sizes.inline).or_else(|_| {
            let (mut granted, mut works, mut fails) = (attempt(0)?, 0, sizes.inline);
            while fails - works > 1 {
                let middle = works.midpoint(fails);
                match attempt(middle) {
                    Ok(inline) => (granted, works) = (inline, middle),
                    Err(_) => fails = middle,
                }
            }
            Ok(granted)
        })
    }

    /// Two regions for the whole address space, which pin nothing: the device follows the process's page tables.
    ///
    /// The first is for the sources of puts, and the second for the targets of gets. mlx5 faults pages in with the region's
    /// access, so a region that allows writes would refuse a read-only source, and unshare one that is copy-on-write.
    pub fn register_everything(&self) -> CallResult<(Region, Region)> {
        // SAFETY: it gives peers no access, and the device touches only what a request of this process names.
        let register = |access| unsafe { Region::new(&self.domain, 0, usize::MAX, access | abi::IBV_ACCESS_ON_DEMAND) };
        Ok((register(0)?, register(abi::IBV_ACCESS_LOCAL_WRITE)?))
    }

    /// The error for a failed call that was to `action`, locking about `bytes`.
    #[cold]
    pub fn cannot(&self, action: &str, cause: CallError, bytes: u64) -> Error {
        match memlock::explain(cause, bytes) {
            Some(fault) => fault.into_error(memlock::SUMMARY, &format!("to {action}, {}", self.name)),
            None => Fault::failed(cause).into_error(format!("cannot {action}"), &self.name),
        }
    }

    /// Adds both ends and the usual cures to an error about a peer that does not answer.
    #[cold]
    pub fn unreachable(&self, summary: String, names: [&str; 2], there: Option<&PortAddress>, cause: &str) -> Error {
        let error = self.between(Error::new(ErrorCode::IbvUnreachable, summary), names, there).evidence(cause);
        let error = match self.address().gid.kind {
            Kind::InfiniBand => error
                .fix("check with `ibtracert` that both ports are on one fabric, and that they share a partition")
                .fix("to use another port or partition, set FARSIDE_IBV_PORTS or FARSIDE_IBV_PKEY"),
            _ => error
                .fix("check that these addresses can ping each other, and that no firewall drops UDP port 4791")
                .fix("to use another network, set FARSIDE_IBV_PORTS or FARSIDE_IBV_GID_INDEX"),
        };
        error.fix("on a congested fabric, raise FARSIDE_IBV_TIMEOUT")
    }

    pub fn between(&self, error: Error, [us, them]: [&str; 2], there: Option<&PortAddress>) -> Error {
        let there = there.map(|there| format!("  {there}")).unwrap_or_default();
        error.evidence(format!("from {us}  {}", self.address())).evidence(format!("to   {them}{there}"))
    }
}

/// Whether `connect` failed because RoCE found no route or neighbour for the peer's address.
pub(super) fn is_no_route(cause: CallError) -> bool {
    [
        libc::ETIMEDOUT,
        libc::ENETUNREACH,
        libc::EHOSTUNREACH,
        libc::ENODATA,
        libc::ENODEV,
        libc::ENXIO,
        libc::EADDRNOTAVAIL,
    ]
    .contains(&cause.errno)
}
