//! Examines every RDMA device and port on this host, and says why none can be used. Init and the doctor both start here.

pub(super) mod gid;
pub(super) mod host;
mod port;

use std::sync::Arc;

pub(super) use port::Port;

use rustix::fs::Access;

use self::gid::Gid;
use self::host::Sysfs;
use super::memlock;
use super::verbs::{
    CallError, CallResult, CompletionQueue, Device, DeviceList, Library, Listed, ProtectionDomain, QueuePair,
    QueueSizes, abi,
};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::{Settings, ibv};

const WITHOUT_RDMA: &str = "to run without RDMA, use --conduit udp";

/// The causes that rule a port out, the nearest to working first, with the summary of each.
const CAUSES: &[(ErrorCode, &str)] = &[
    (ErrorCode::IbvMemlock, memlock::SUMMARY),
    (ErrorCode::IbvPermission, "cannot open an HCA's device node"),
    (ErrorCode::IbvNoDeviceNode, "an HCA's device node is missing"),
    (ErrorCode::IbvNoProvider, "no user-space driver matches the HCA"),
    (ErrorCode::IbvNoKernelSupport, "the kernel has no user-space verbs"),
    (ErrorCode::IbvFailed, "an HCA does not answer"),
    (ErrorCode::BadSetting, "no HCA port is in the partition that FARSIDE_IBV_PKEY names"),
    (ErrorCode::IbvNoSubnetManager, "an HCA port has a link but no subnet manager"),
    (ErrorCode::IbvNoGid, "an HCA port has no usable address"),
    (ErrorCode::IbvPortDown, "cannot open an HCA port"),
    (ErrorCode::IbvUnsupportedDevice, "no RDMA device has InfiniBand's reliable connections"),
];

/// Why one device or port cannot be used.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub code: ErrorCode,
    pub finding: String,
    pub fixes: Vec<String>,
}

impl Fault {
    pub fn new(code: ErrorCode, finding: impl Into<String>, fix: impl Into<String>) -> Fault {
        Fault { code, finding: finding.into(), fixes: vec![fix.into()] }
    }

    /// For a call that has no better explanation than its error number.
    pub fn failed(failure: CallError) -> Fault {
        memlock::explain(failure, memlock::QUEUE_BYTES).unwrap_or_else(|| {
            let fix = match failure.errno {
                libc::EMFILE => "raise the limit on open files with `ulimit -n`",
                libc::ENOMEM => {
                    "the device may be out of resources: see `rdma resource`, and the limits in `farside doctor`"
                }
                _ => "look for the driver's messages in `dmesg`, and run `farside doctor`",
            };
            Fault::new(ErrorCode::IbvFailed, failure.to_string(), fix)
        })
    }

    /// The error for this fault alone, found at `place`.
    pub fn into_error(self, summary: impl Into<String>, place: &str) -> Error {
        let error = Error::new(self.code, summary).evidence(format!("{place}  {}", self.finding));
        self.fixes.into_iter().fold(error, Error::fix)
    }
}

/// The verbs library and what lies under it, with no device open yet.
pub(super) struct Stack {
    pub library: Arc<Library>,
    pub sysfs: Sysfs,
    /// Whether registered pages are missing from a forked child.
    pub fork_hides_pages: bool,
    list: CallResult<DeviceList>,
}

impl Stack {
    pub fn load(settings: &Settings) -> Result<Stack> {
        // Before the library starts, since it complains about a low limit.
        memlock::raise();
        let library = load(&settings.get(&ibv::LIBRARY))?;
        let (sysfs, fork_hides_pages) = (Sysfs(library.sysfs()), library.prepare_for_fork());
        Ok(Stack { list: library.devices(), library, sysfs, fork_hides_pages })
    }

    fn devices(&self) -> impl Iterator<Item = Listed<'_>> {
        self.list.iter().flat_map(DeviceList::iter)
    }

    /// Each device's name and GUID, and whether this process may open it.
    pub fn visible_devices(&self) -> Vec<(String, u64, bool)> {
        let may_open =
            |node: &str| rustix::fs::access(host::node_path(node), Access::READ_OK | Access::WRITE_OK).is_ok();
        self.devices().map(|listed| (listed.name.clone(), listed.guid(), may_open(&listed.node))).collect()
    }

    /// Opens a port that a survey has found usable.
    pub fn open_port(&self, name: &str, number: u8, partition_index: u16, gid: Gid) -> Result<Port> {
        let open = || {
            let gone = || Fault::failed(CallError { call: "ibv_get_device_list", errno: libc::ENODEV });
            let listed = self.devices().find(|listed| listed.name == name).ok_or_else(gone)?;
            let device = listed.open().map_err(|cause| host::why_closed(&listed.node, cause))?;
            Port::known(&device, name, number, gid, &self.sysfs).map_err(Fault::failed)
        };
        let port = open().map_err(|fault| diagnose(&[(format!("{name}:{number}"), &fault)]))?;
        Ok(Port { partition_index, ..port })
    }
}

pub(super) struct Survey<'a> {
    stack: &'a Stack,
    pub adapters: Vec<Adapter>,
}

/// A device that the kernel or the library knows.
#[derive(Default)]
pub(super) struct Adapter {
    pub name: String,
    /// `FARSIDE_IBV_PORTS` does not name it, so it has not been opened: a broken device can hang whoever tries.
    pub is_excluded: bool,
    pub device: Option<Arc<Device>>,
    pub ports: Vec<Port>,
    pub fault: Option<Fault>,
}

impl Survey<'_> {
    pub fn take<'a>(stack: &'a Stack, settings: &Settings) -> Survey<'a> {
        let (sysfs, names) = (&stack.sysfs, settings.get(&ibv::PORTS));
        let examine = |listed: Listed<'_>| {
            let is_excluded = names.as_ref().is_some_and(|names| names.iter().all(|(name, _)| *name != listed.name));
            let mut adapter = Adapter { name: listed.name.clone(), is_excluded, ..Adapter::default() };
            adapter.fault = if is_excluded { None } else { adapter.examine(&listed, sysfs, settings).err() };
            adapter
        };
        let mut adapters: Vec<_> = stack.devices().map(examine).collect();
        for name in sysfs.devices() {
            if adapters.iter().all(|adapter| adapter.name != name) {
                let fault = Some(sysfs.why_unlisted(&name, stack.library.path().as_deref()));
                adapters.push(Adapter { name, fault, ..Adapter::default() });
            }
        }
        adapters.sort_by(|a, b| a.name.cmp(&b.name));
        Survey { stack, adapters }
    }

    /// The ports that work and that the settings allow: at least one.
    pub fn usable_ports(&self, settings: &Settings) -> Result<Vec<Port>> {
        if self.adapters.is_empty() {
            return Err(self.nothing_found().fix(WITHOUT_RDMA));
        }
        let names = settings.get(&ibv::PORTS);
        names.iter().flatten().try_for_each(|name| self.check_exists(name))?;
        let allowed = |device: &str, port: Option<u8>| {
            let matches =
                |(name, number): &ibv::PortName| name == device && number.zip(port).is_none_or(|(a, b)| a == b);
            names.as_ref().is_none_or(|names| names.iter().any(matches))
        };
        let (mut usable, mut faults) = (Vec::new(), Vec::new());
        for adapter in self.adapters.iter().filter(|adapter| allowed(&adapter.name, None)) {
            if let Some(fault) = &adapter.fault {
                faults.push((adapter.name.clone(), fault));
                continue;
            }
            for port in adapter.ports.iter().filter(|port| allowed(&adapter.name, Some(port.number))) {
                match &port.fault {
                    Some(fault) => faults.push((port.heading(), fault)),
                    None => usable.push(port.clone()),
                }
            }
        }
        if usable.is_empty() { Err(diagnose(&faults)) } else { Ok(usable) }
    }

    fn check_exists(&self, (device, number): &ibv::PortName) -> Result<()> {
        let has = |adapter: &Adapter| {
            let has_port = |number| adapter.fault.is_some() || adapter.ports.iter().any(|port| port.number == number);
            adapter.name == *device && number.is_none_or(has_port)
        };
        if self.adapters.iter().any(has) {
            return Ok(());
        }
        let name = number.map_or(device.clone(), |number| format!("{device}:{number}"));
        let mut error =
            Error::new(ErrorCode::IbvNoSuchPort, format!("FARSIDE_IBV_PORTS names {name}, which does not exist"));
        for adapter in &self.adapters {
            error = adapter.ports.iter().map(Port::heading).fold(error, Error::evidence);
            if adapter.is_excluded {
                error = self.stack.sysfs.port_headings(&adapter.name).into_iter().fold(error, Error::evidence);
            }
            if let Some(fault) = &adapter.fault {
                error = error.evidence(format!("{}  {}", adapter.name, fault.finding));
            }
        }
        Err(error.fix("name one of these (ports count from 1), or unset FARSIDE_IBV_PORTS"))
    }

    fn nothing_found(&self) -> Error {
        let cards = self.stack.sysfs.pci_adapters();
        let error = match self.stack.list.as_ref().err().copied() {
            Some(failure) if failure.errno != libc::ENOSYS => {
                return Fault::failed(failure).into_error("cannot list RDMA devices", "libibverbs");
            }
            None if self.stack.sysfs.has_user_verbs() => Error::new(ErrorCode::IbvNoDevice, "found no HCA")
                .evidence("the kernel has user-space verbs, but /sys/class/infiniband lists no device"),
            _ => Error::new(ErrorCode::IbvNoKernelSupport, "the kernel has no user-space verbs")
                .evidence("/sys/class/infiniband_verbs is missing")
                .fix("load the module with `modprobe ib_uverbs`"),
        };
        if cards.is_empty() {
            let error = error.evidence("the PCI bus shows no InfiniBand or Mellanox adapter");
            return error.fix("on a cluster, run on a compute node; in a virtual machine, pass the adapter through");
        }
        cards.into_iter().fold(error, Error::evidence).fix("load the adapter's RDMA driver, as in `modprobe mlx5_ib`")
    }
}

impl Adapter {
    fn examine(&mut self, listed: &Listed<'_>, sysfs: &Sysfs, settings: &Settings) -> Result<(), Fault> {
        let unsupported = |finding: String| {
            Fault::new(ErrorCode::IbvUnsupportedDevice, finding, "farside needs an InfiniBand or RoCE adapter")
        };
        match listed.transport {
            abi::IBV_TRANSPORT_IB => {}
            abi::IBV_TRANSPORT_IWARP => {
                return Err(unsupported("is iWARP, which connects only through rdma_cm".into()));
            }
            _ => return Err(unsupported("has a transport of its own, with no reliable connections".into())),
        }
        let device = listed.open().map_err(|failure| host::why_closed(&listed.node, failure))?;
        self.device = Some(device.clone());
        for number in 1..=device.attributes.phys_port_cnt {
            self.ports.push(Port::examine(&device, &self.name, number, sysfs, settings).map_err(Fault::failed)?);
        }
        if self.ports.iter().all(|port| port.fault.is_some()) {
            return Ok(());
        }
        let domain = ProtectionDomain::new(&device).map_err(Fault::failed)?;
        let completions = CompletionQueue::new(&device, 2, None).map_err(Fault::failed)?;
        QueuePair::new(&domain, &completions, None, QueueSizes::SMALLEST).map(drop).map_err(|failure| {
            match failure.errno {
                libc::EOPNOTSUPP | libc::ENOSYS | libc::EINVAL => {
                    unsupported(format!("has no RC queue pairs ({failure})"))
                }
                _ => Fault::failed(failure),
            }
        })
    }
}

fn load(name: &str) -> Result<Arc<Library>> {
    Library::load(name).map_err(|cause| {
        Error::new(ErrorCode::IbvNoLibrary, format!("cannot load {name}"))
            .evidence(cause.to_string())
            .fix("install libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (Red Hat, SUSE)")
            .fix("if it is in an unusual place, set FARSIDE_IBV_LIBRARY to its path")
            .fix(WITHOUT_RDMA)
    })
}

/// Names the cause that is nearest to working, with every port as evidence.
fn diagnose(faults: &[(String, &Fault)]) -> Error {
    let cause = CAUSES.iter().find(|(code, _)| faults.iter().any(|(_, fault)| fault.code == *code));
    let &(code, summary) = cause.unwrap_or(&(ErrorCode::IbvNoDevice, "no HCA has a port"));
    let mut error = Error::new(code, summary);
    let mut fixes: Vec<&String> = Vec::new();
    for (place, fault) in faults {
        error = error.evidence(format!("{place}  {}", fault.finding));
        for fix in fault.fixes.iter().filter(|_| fault.code == code) {
            if !fixes.contains(&fix) {
                fixes.push(fix);
            }
        }
    }
    fixes.into_iter().fold(error, Error::fix).fix(WITHOUT_RDMA)
}
