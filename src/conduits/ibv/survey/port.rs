//! One port: its state, its address, its partition, and why it cannot be used.

use std::sync::Arc;

use super::Fault;
use super::gid::{self, Gid, Kind};
use super::host::{Sysfs, line};
use crate::base::error::ErrorCode;
use crate::base::settings::{Settings, ibv};
use crate::conduits::ibv::verbs::{CallResult, Device, abi};

#[derive(Clone)]
pub struct Port {
    pub device: Arc<Device>,
    pub device_name: String,
    pub number: u8,
    pub attributes: abi::PortAttr,
    /// The network interface under a RoCE port.
    pub interface: Option<String>,
    /// Best first. Every port that has no fault has one.
    pub gids: Vec<Gid>,
    pub partition_index: u16,
    pub(in crate::conduits::ibv) fault: Option<Fault>,
}

impl Port {
    pub(super) fn examine(
        device: &Arc<Device>,
        name: &str,
        number: u8,
        sysfs: &Sysfs,
        settings: &Settings,
    ) -> CallResult<Port> {
        let mut port = Port::query(device, name, number)?;
        if port.is_ethernet() {
            port.interface = sysfs.interface(name, number, 0);
        }
        port.fault = port.prepare(sysfs, settings).err();
        Ok(port)
    }

    /// A port that another rank has examined.
    pub(super) fn known(device: &Arc<Device>, name: &str, number: u8, gid: Gid, sysfs: &Sysfs) -> CallResult<Port> {
        let mut port = Port { gids: vec![gid], ..Port::query(device, name, number)? };
        port.interface = port.is_ethernet().then(|| sysfs.interface(name, number, gid.index)).flatten();
        Ok(port)
    }

    fn query(device: &Arc<Device>, name: &str, number: u8) -> CallResult<Port> {
        let (device, device_name, attributes) = (device.clone(), name.to_owned(), device.port(number)?);
        Ok(Port {
            device,
            device_name,
            number,
            attributes,
            interface: None,
            gids: Vec::new(),
            partition_index: 0,
            fault: None,
        })
    }

    fn prepare(&mut self, sysfs: &Sysfs, settings: &Settings) -> Result<(), Fault> {
        self.check_link(sysfs)?;
        self.gids = self.find_gids(sysfs, settings.get(&ibv::GID_INDEX))?;
        if self.is_ethernet() {
            self.interface = sysfs.interface(&self.device_name, self.number, self.gids[0].index);
        }
        self.partition_index = match settings.get(&ibv::PKEY) {
            Some(key) => self.find_partition(key)?,
            None => self.first_full_partition().unwrap_or(0),
        };
        Ok(())
    }

    /// The port as it is now, and where its table has the address `gid`, unless it has lost that or its link.
    pub(in crate::conduits::ibv) fn recheck(&self, gid: Gid, sysfs: &Sysfs) -> CallResult<(Port, Result<Gid, Fault>)> {
        let mut port = Port { attributes: self.device.port(self.number)?, ..self.clone() };
        let find = || {
            let mut indexes = std::iter::once(gid.index).chain(port.gid_indexes());
            let is_same = |its: &Gid| !port.is_ethernet() || (its.bytes, its.kind) == (gid.bytes, gid.kind);
            indexes.find_map(|index| port.read_gid(sysfs, index).filter(is_same)).ok_or_else(|| {
                let name = port.interface.as_deref().unwrap_or("its interface");
                let fix =
                    format!("give {name} that address again, and keep DHCP or the network manager from taking it");
                Fault::new(ErrorCode::IbvNoGid, format!("{gid} is gone from {name}"), fix)
            })
        };
        let found = port.check_link(sysfs).and_then(|()| find());
        port.fault = found.clone().err();
        Ok((port, found))
    }

    fn gid_indexes(&self) -> impl Iterator<Item = u8> + use<> {
        (0..=u8::MAX).take(self.attributes.gid_tbl_len.max(0) as usize)
    }

    fn check_link(&self, sysfs: &Sysfs) -> Result<(), Fault> {
        let down = |finding: String, fix: String| Err(Fault::new(ErrorCode::IbvPortDown, finding, fix));
        let cable = "check the cable and the switch port";
        // First, because requests fail on an interface that is going down before the port's state follows.
        if let Some(name) = self.interface.as_ref().filter(|name| sysfs.is_enabled(name) == Some(false)) {
            return down(format!("interface {name} is down"), format!("run `ip link set {name} up`"));
        }
        match self.attributes.state {
            abi::IBV_PORT_ACTIVE | abi::IBV_PORT_ACTIVE_DEFER => Ok(()),
            _ if self.is_ethernet() => match &self.interface {
                Some(name) => down(format!("interface {name} has no carrier"), cable.into()),
                None => down("no link".into(), format!("bring its network interface up, or {cable}")),
            },
            abi::IBV_PORT_INIT | abi::IBV_PORT_ARMED => Err(Fault::new(
                ErrorCode::IbvNoSubnetManager,
                "the link is up, but no subnet manager has activated the port",
                "start one on the switch, or on one host with `systemctl start opensm`; `sminfo` shows it",
            )),
            _ => match self.attributes.phys_state {
                2 => down("physical state Polling: no link partner".into(), cable.into()),
                3 => {
                    let (device, number) = (&self.device_name, self.number);
                    down(
                        "physical state Disabled".into(),
                        format!("run `ibportstate -C {device} -D 0 {number} enable`"),
                    )
                }
                4 => down("physical state Training: the two ends have not agreed on a rate".into(), cable.into()),
                6 => down("physical state LinkErrorRecovery".into(), cable.into()),
                other => down(format!("physical state {other}"), cable.into()),
            },
        }
    }

    fn read_gid(&self, sysfs: &Sysfs, index: u8) -> Option<Gid> {
        let (bytes, version_2) = self.device.gid(self.number, index)?;
        let ask_sysfs = || {
            let kind = sysfs.attribute(&self.device_name, &format!("ports/{}/gid_attrs/types/{index}", self.number));
            kind.is_some_and(|kind| kind.contains("v2"))
        };
        let kind = match self.is_ethernet() {
            false => Kind::InfiniBand,
            true if version_2.unwrap_or_else(ask_sysfs) => Kind::RoceV2,
            true => Kind::RoceV1,
        };
        Some(Gid { index, bytes, kind })
    }

    fn find_gids(&self, sysfs: &Sysfs, wanted: Option<u8>) -> Result<Vec<Gid>, Fault> {
        // An InfiniBand port's own GID comes first, and only RoCE needs the whole table.
        let named = wanted.or((!self.is_ethernet()).then_some(0));
        if let Some(gid) = named.and_then(|index| self.read_gid(sysfs, index)) {
            return Ok(vec![gid]);
        }
        let table: Vec<Gid> = self.gid_indexes().filter_map(|index| self.read_gid(sysfs, index)).collect();
        let entries = table.iter().map(Gid::to_string).collect::<Vec<_>>().join(", ");
        let entries = if table.is_empty() { "nothing" } else { &entries };
        if let Some(index) = wanted {
            let finding = format!("GID {index} is empty; the table has {entries}");
            return Err(Fault::new(ErrorCode::IbvNoGid, finding, "unset FARSIDE_IBV_GID_INDEX, or name one of these"));
        }
        let usable = gid::usable(&table, &line("/proc/net/if_inet6").unwrap_or_default());
        Some(usable).filter(|usable| !usable.is_empty()).ok_or_else(|| {
            let name = self.interface.as_deref().unwrap_or("INTERFACE");
            let finding = format!("no GID belongs to an IP address of {name}; the table has {entries}");
            let fix = format!("run `ip address add ADDRESS/LENGTH dev {name}`; a container needs the host's network");
            Fault::new(ErrorCode::IbvNoGid, finding, fix)
        })
    }

    /// Where sites limit the default partition, its members cannot talk to each other.
    fn first_full_partition(&self) -> Option<u16> {
        let is_full = |&index: &u16| self.device.partition_key(self.number, index).is_ok_and(|key| key > 0x8000);
        (0..self.attributes.pkey_tbl_len).find(is_full)
    }

    fn find_partition(&self, wanted: u16) -> Result<u16, Fault> {
        let keys = (0..self.attributes.pkey_tbl_len).map(|index| self.device.partition_key(self.number, index));
        let keys = keys.collect::<CallResult<Vec<u16>>>().map_err(Fault::failed)?;
        // Two limited members cannot talk, so a full membership comes first.
        let find = |key| keys.iter().position(|&found| found == key);
        find(wanted | 0x8000).or(find(wanted & 0x7fff)).map(|index| index as u16).ok_or_else(|| {
            let keys: Vec<_> = keys.iter().filter(|&key| key & 0x7fff != 0).map(|key| format!("{key:#06x}")).collect();
            let finding = format!("has partition keys {}, not {wanted:#06x}", keys.join(" "));
            Fault::new(ErrorCode::BadSetting, finding, "name one of these, or have the subnet manager add the port")
        })
    }

    pub fn is_ethernet(&self) -> bool {
        self.attributes.link_layer == abi::IBV_LINK_LAYER_ETHERNET
    }

    pub fn name(&self) -> String {
        format!("{}:{}", self.device_name, self.number)
    }

    pub fn link_layer(&self) -> &'static str {
        if self.is_ethernet() { "Ethernet" } else { "InfiniBand" }
    }

    pub fn state(&self) -> &'static str {
        match self.attributes.state {
            // An interface goes down before its port's state follows.
            _ if self.fault.as_ref().is_some_and(|fault| fault.code == ErrorCode::IbvPortDown) => "DOWN",
            abi::IBV_PORT_DOWN => "DOWN",
            abi::IBV_PORT_INIT => "INIT",
            abi::IBV_PORT_ARMED => "ARMED",
            abi::IBV_PORT_ACTIVE | abi::IBV_PORT_ACTIVE_DEFER => "ACTIVE",
            _ => "UNKNOWN",
        }
    }

    /// The start of the port's line in a diagnosis.
    pub fn heading(&self) -> String {
        format!("{}  {:10}  {}", self.name(), self.link_layer(), self.state())
    }

    pub fn lanes(&self) -> u32 {
        match self.attributes.active_width {
            2 => 4,
            4 => 8,
            8 => 12,
            16 => 2,
            _ => 1,
        }
    }

    /// The nominal rate of all lanes, in megabits a second.
    pub fn rate(&self) -> u32 {
        const PER_LANE: [u32; 8] = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
        self.lanes() * PER_LANE.get(self.attributes.active_speed.trailing_zeros() as usize).unwrap_or(&0)
    }

    pub fn mtu(&self) -> u32 {
        128 << self.attributes.active_mtu.clamp(abi::IBV_MTU_256, abi::IBV_MTU_4096)
    }

    /// What two ports on one subnet have in common. Separate InfiniBand subnets often keep the default prefix.
    pub fn subnet(&self, gid: Gid) -> String {
        match self.is_ethernet() {
            true => gid.network(),
            false => format!("{:x} {}", u128::from_be_bytes(gid.bytes) >> 64, self.attributes.sm_lid),
        }
    }
}
