//! A rank's open port, and how a queue pair on it is connected to one on another.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::memlock;
use super::survey::gid::{Gid, Kind};
use super::survey::host::Sysfs;
use super::survey::{Fault, Port};
use super::verbs::{Failure, Outcome, ProtectionDomain, QueuePair, abi};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::{Settings, ibv};

/// Access for memory that peers put to and get from.
pub(super) const REMOTE_ACCESS: u32 =
    abi::IBV_ACCESS_LOCAL_WRITE | abi::IBV_ACCESS_REMOTE_WRITE | abi::IBV_ACCESS_REMOTE_READ;

/// More outstanding reads than this gain nothing, and take responder resources from other queue pairs.
const MOST_READS: i32 = 16;

/// 0.64 ms. Credits keep a receiver from ever being not ready, so this only bounds the cost of a fault.
const NOT_READY_TIMER: u8 = 12;

/// On RoCE the kernel gives ARP one second, which is over before a lost request is sent again.
const RESOLVE_TRIES: u32 = 5;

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
    /// The longest transfer in one work request.
    pub max_transfer: u32,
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

pub(super) struct Link {
    pub port: Port,
    pub address: PortAddress,
    pub domain: Arc<ProtectionDomain>,
    sysfs: Sysfs,
    service_level: u8,
    traffic_class: u8,
    timeout: u8,
    retries: u8,
}

impl Link {
    /// Opens a port that the survey found usable.
    pub fn open(port: &Port, sysfs: &Sysfs, settings: &Settings) -> Result<Link> {
        let address = PortAddress {
            name: port.name(),
            lid: port.attributes.lid,
            gid: port.gid.expect("a usable port has a GID"),
            needs_route_header: port.is_ethernet() || port.attributes.flags & abi::IBV_QPF_GRH_REQUIRED != 0,
            mtu: port.mtu().min(settings.get(&ibv::MTU).unwrap_or(u32::MAX)),
            reads: port.device.attributes.max_qp_rd_atom.clamp(1, MOST_READS) as u8,
            max_transfer: port.attributes.max_msg_sz.min(1 << 30),
        };
        let domain = ProtectionDomain::new(&port.device)
            .map_err(|failure| Fault::failed(failure).into_error("cannot open an HCA port", &address.name))?;
        Ok(Link {
            port: port.clone(),
            address,
            domain,
            sysfs: sysfs.clone(),
            service_level: settings.get(&ibv::SERVICE_LEVEL),
            traffic_class: settings.get(&ibv::TRAFFIC_CLASS),
            timeout: settings.get(&ibv::TIMEOUT),
            retries: settings.get(&ibv::RETRIES),
        })
    }

    /// Binds a new queue pair to the port, after which it takes receives. `access` is what its peer may do.
    pub fn bind(&self, pair: &QueuePair, access: u32) -> Outcome<Endpoint> {
        let attributes = abi::QpAttr {
            qp_state: abi::IBV_QPS_INIT,
            pkey_index: self.port.partition_index,
            port_num: self.port.number,
            qp_access_flags: access,
            ..Default::default()
        };
        pair.advance(attributes, abi::IBV_QP_PKEY_INDEX | abi::IBV_QP_PORT | abi::IBV_QP_ACCESS_FLAGS)?;
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), pair.number());
        Ok(Endpoint { port: self.address.clone(), queue_pair: pair.number(), first_packet: random as u32 & 0xff_ffff })
    }

    /// Makes a bound queue pair ready to receive and send.
    pub fn connect(&self, pair: &QueuePair, ours: &Endpoint, theirs: &Endpoint) -> Outcome<()> {
        let (here, there) = (&self.address, &theirs.port);
        let other_subnet = here.gid.bytes[..8] != there.gid.bytes[..8];
        let mut path =
            abi::AhAttr { dlid: there.lid, sl: self.service_level, port_num: self.port.number, ..Default::default() };
        if here.needs_route_header || there.needs_route_header || other_subnet {
            path.is_global = 1;
            path.grh.dgid = bytemuck::cast(there.gid.bytes);
            (path.grh.sgid_index, path.grh.hop_limit, path.grh.traffic_class) =
                (here.gid.index, 255, self.traffic_class);
        }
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
        let resolve = || pair.advance(receiving, peer | abi::IBV_QP_MAX_DEST_RD_ATOMIC | abi::IBV_QP_MIN_RNR_TIMER);
        let is_final = |outcome: &Outcome<()>| !outcome.is_err_and(|failure| failure.errno == libc::ETIMEDOUT);
        (1..RESOLVE_TRIES).map(|_| resolve()).find(is_final).unwrap_or_else(resolve)?;
        let sending = abi::QpAttr {
            qp_state: abi::IBV_QPS_RTS,
            sq_psn: ours.first_packet,
            timeout: self.timeout,
            retry_cnt: self.retries,
            rnr_retry: 6,
            max_rd_atomic: self.port.device.attributes.max_qp_init_rd_atom.clamp(1, there.reads.into()) as u8,
            ..Default::default()
        };
        let retries = abi::IBV_QP_TIMEOUT | abi::IBV_QP_RETRY_CNT | abi::IBV_QP_RNR_RETRY;
        pair.advance(sending, retries | abi::IBV_QP_SQ_PSN | abi::IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// How long the device keeps trying a request that gets no answer.
    pub fn patience(&self) -> Duration {
        Duration::from_nanos(4096 << self.timeout) * (u32::from(self.retries) + 1)
    }

    /// The error for a failed call that was to `action`, locking about `bytes`.
    #[cold]
    pub fn cannot(&self, action: &str, failure: Failure, bytes: u64) -> Error {
        match memlock::explain(failure, bytes) {
            Some(fault) => fault.into_error(memlock::SUMMARY, &format!("to {action}, {}", self.address.name)),
            None => Fault::failed(failure).into_error(format!("cannot {action}"), &self.address.name),
        }
    }

    /// The error, if this port or its device has failed since it was opened. `doing` ends its summary.
    #[cold]
    pub fn own_fault(&self, doing: &str) -> Option<Error> {
        let name = &self.address.name;
        match self.port.recheck(&self.sysfs) {
            Ok(port) => {
                let (heading, fault) = port.and_then(|port| Some((port.heading(), port.fault?)))?;
                Some(fault.into_error(format!("port {name} went down {doing}"), &heading))
            }
            Err(failure) => {
                Some(Fault::failed(failure).into_error(format!("device {name} failed or was removed {doing}"), name))
            }
        }
    }

    /// Adds both ends and the usual cures to an error about a peer that does not answer.
    #[cold]
    pub fn unreachable(&self, summary: String, names: [&str; 2], there: &PortAddress, cause: &str) -> Error {
        let error = self.between(Error::new(ErrorCode::IbvUnreachable, summary), names, there).evidence(cause);
        let error = match self.port.is_ethernet() {
            true => error
                .fix("check that these addresses can ping each other, and that no firewall drops UDP port 4791")
                .fix("to use another network, set FARSIDE_IBV_PORTS or FARSIDE_IBV_GID_INDEX"),
            false => error
                .fix("check with `ibtracert` that both ports are on one fabric, and that they share a partition")
                .fix("to use another port or partition, set FARSIDE_IBV_PORTS or FARSIDE_IBV_PKEY"),
        };
        error.fix("on a congested fabric, raise FARSIDE_IBV_TIMEOUT")
    }

    pub fn between(&self, error: Error, [us, them]: [&str; 2], there: &PortAddress) -> Error {
        error.evidence(format!("from {us}  {}", self.address)).evidence(format!("to   {them}  {there}"))
    }
}

/// Whether `connect` failed because RoCE found no route or neighbour for the peer's address.
pub(super) fn is_no_route(failure: Failure) -> bool {
    matches!(failure.errno, libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH | libc::ENODATA | libc::ENODEV)
}
