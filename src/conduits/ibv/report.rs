//! What `farside doctor` and `farside info` show: init's own survey and checks, with the facts around them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::engine::{Needs, Resources};
use super::fabric::Candidates;
use super::proof::features::{self, Wanted};
use super::rail::Rail;
use super::survey::host::{Sysfs, line, link_name, names_in};
use super::survey::{Adapter, Port, Stack, Survey};
use super::verbs::{QueueSizes, SharedQueue, abi, text};
use super::{groups, memlock, tuning};
use crate::base::error::Result;
use crate::base::settings::Settings;

/// This host's verbs stack.
#[derive(Default, Serialize)]
#[allow(missing_docs)]
pub struct Report {
    /// The file, whose name ends in its version.
    pub library: Option<PathBuf>,
    pub kernel: String,
    /// In bytes; `None` if there is no limit or the user is exempt.
    pub memlock_limit: Option<u64>,
    /// Whether a job here would let HCAs write to its memory out of order.
    pub relaxed_ordering: bool,
    pub devices: Vec<DeviceReport>,
}

/// One RDMA device.
#[derive(Default, Serialize)]
#[allow(missing_docs)]
pub struct DeviceReport {
    pub name: String,
    /// `FARSIDE_IBV_PORTS` does not name it, so it was not opened.
    pub excluded: bool,
    pub problem: Option<Problem>,
    pub provider: Option<PathBuf>,
    pub driver: Option<String>,
    /// The module's own version, or the kernel's if it has none.
    pub driver_version: Option<String>,
    pub firmware: Option<String>,
    pub pci_address: Option<String>,
    pub pcie_link: Option<String>,
    pub numa_node: Option<usize>,
    pub limits: BTreeMap<&'static str, u64>,
    pub ports: Vec<PortReport>,
}

/// One port. Its capabilities and loopback are tried only if it has no other problem.
#[derive(Default, Serialize)]
#[allow(missing_docs)]
pub struct PortReport {
    pub number: u8,
    pub problem: Option<Problem>,
    pub state: &'static str,
    pub link_layer: &'static str,
    pub gigabits_per_second: f64,
    pub lanes: u32,
    pub mtu: u32,
    pub max_message: u32,
    pub lid: Option<u16>,
    pub gid: Option<String>,
    pub interface: Option<String>,
    pub inline_size: Option<u32>,
    pub traffic_class: Option<u8>,
    /// The one that this process would use, and how many there are.
    pub completion_vector: Option<u32>,
    pub completion_vectors: u32,
    pub capabilities: BTreeMap<&'static str, Capability>,
    pub error_counters: BTreeMap<String, u64>,
    /// Whether a write and a read of several packets came back right.
    pub loopback: Option<bool>,
}

/// Why a device or port cannot be used.
#[derive(Serialize)]
#[allow(missing_docs)]
pub struct Problem {
    pub code: &'static str,
    pub finding: String,
}

/// The outcome of really using a feature.
#[derive(Serialize)]
#[allow(missing_docs)]
pub struct Capability {
    pub works: bool,
    pub detail: Option<String>,
}

/// One line on the port that a job of one rank would use, after everything that its init would check.
pub fn status(settings: &Settings) -> Result<String> {
    let stack = Stack::load(settings)?;
    let ports = Survey::take(&stack, settings).usable_ports(settings)?;
    let offer = groups::offer(&stack, &ports, settings);
    let candidates = Candidates(vec![&offer.ports]);
    let best = candidates.hops(candidates.tiers()[0])[0].from;
    let port = &ports[best.port];
    let rail = Arc::new(Rail::open(port, port.gids[best.address], &stack.sysfs, settings)?);
    features::loopback(&rail)?;
    let needs = Needs {
        responders: 1,
        remote: 1,
        connections: 1,
        longest_request: rail.longest_request,
        max_message: offer.max_message,
        fork_hides_pages: stack.fork_hides_pages,
        relaxes_ordering: offer.relaxes_ordering,
        relaxes_segments: offer.relaxes_segments,
        xrc: None,
    };
    let resources = Resources::new(vec![rail.clone()], settings, needs)?;
    resources.new_chunk(Some(resources.bounce_buffers(0)))?;
    Ok(format!("{}  {} {} Gb/s", rail.address(), port.link_layer(), f64::from(port.rate()) / 1000.0))
}

/// Describes every device, and tries every usable port.
pub fn examine(settings: &Settings) -> Report {
    let stack = Stack::load(settings).ok();
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let describe = |stack: &Stack| {
        let adapters = Survey::take(stack, settings).adapters;
        adapters.iter().map(|adapter| describe_device(adapter, &stack.sysfs, &kernel, settings)).collect()
    };
    Report {
        library: stack.as_ref().and_then(|stack| stack.library.path()),
        memlock_limit: memlock::limit(),
        relaxed_ordering: stack.as_ref().is_some_and(|stack| tuning::relaxes_ordering(&stack.sysfs, settings)),
        devices: stack.as_ref().map(describe).unwrap_or_default(),
        kernel,
    }
}

fn describe_device(adapter: &Adapter, sysfs: &Sysfs, kernel: &str, settings: &Settings) -> DeviceReport {
    let (name, driver) = (&adapter.name, sysfs.driver(&adapter.name));
    let bus = |file: &str| sysfs.attribute(name, &format!("device/{file}"));
    let link = |which: &str| {
        Some(format!("{} x{}", bus(&format!("{which}_link_speed"))?, bus(&format!("{which}_link_width"))?))
    };
    let pcie_link = link("current").map(|current| match link("max") {
        Some(most) if most != current => format!("{current}, below the card's {most}"),
        _ => current,
    });
    let mut report = DeviceReport {
        name: name.clone(),
        excluded: adapter.is_excluded,
        problem: adapter
            .fault
            .as_ref()
            .map(|fault| Problem { code: fault.code.name(), finding: fault.finding.clone() }),
        driver_version: driver.as_ref().map(|_| bus("driver/module/version").unwrap_or(kernel.to_owned())),
        driver,
        firmware: sysfs.attribute(name, "fw_ver"),
        pci_address: bus("vendor").and_then(|_| link_name(sysfs.device_path(name).join("device"))),
        pcie_link,
        numa_node: sysfs.numa_node(name),
        ..DeviceReport::default()
    };
    if let Some(device) = &adapter.device {
        let limits = &device.attributes;
        let counts = [
            ("max_qp", limits.max_qp),
            ("max_qp_wr", limits.max_qp_wr),
            ("max_qp_rd_atom", limits.max_qp_rd_atom),
            ("max_cqe", limits.max_cqe),
            ("max_srq_wr", limits.max_srq_wr),
            ("max_mr", limits.max_mr),
        ];
        report.limits = counts.into_iter().map(|(name, count)| (name, count.max(0) as u64)).collect();
        report.limits.insert("max_mr_size", limits.max_mr_size);
        report.provider = device.provider();
        report.firmware = Some(text(&limits.fw_ver)).filter(|version| !version.is_empty());
    }
    let works = adapter.fault.is_none();
    report.ports = adapter.ports.iter().map(|port| describe_port(port, works, sysfs, settings)).collect();
    report
}

fn describe_port(port: &Port, device_works: bool, sysfs: &Sysfs, settings: &Settings) -> PortReport {
    let mut report = PortReport {
        number: port.number,
        problem: port.fault.as_ref().map(|fault| Problem { code: fault.code.name(), finding: fault.finding.clone() }),
        state: port.state(),
        link_layer: port.link_layer(),
        gigabits_per_second: f64::from(port.rate()) / 1000.0,
        lanes: port.lanes(),
        mtu: port.mtu(),
        max_message: port.attributes.max_msg_sz,
        lid: (!port.is_ethernet()).then_some(port.attributes.lid),
        gid: port.gids.first().map(|gid| gid.to_string()),
        completion_vectors: port.device.completion_vectors(),
        interface: port.interface.clone(),
        error_counters: error_counters(&sysfs.device_path(&port.device_name).join(format!("ports/{}", port.number))),
        ..PortReport::default()
    };
    if device_works && port.fault.is_none() {
        let outcome = Rail::open(port, port.gids[0], sysfs, settings).map(Arc::new).and_then(|rail| {
            (report.traffic_class, report.completion_vector) = (Some(rail.traffic_class), Some(rail.completion_vector));
            features::loopback(&rail)?;
            report.inline_size = rail.largest_inline(QueueSizes { inline: 4096, ..QueueSizes::SMALLEST }).ok();
            report.capabilities = capabilities(&rail, settings);
            Ok(())
        });
        report.loopback = Some(outcome.is_ok());
        report.problem =
            outcome.err().map(|error| Problem { code: error.code().name(), finding: error.summary().into() });
    }
    report
}

/// A flag can be set while the call always fails, so each feature is used.
fn capabilities(rail: &Arc<Rail>, settings: &Settings) -> BTreeMap<&'static str, Capability> {
    let shared = features::shared_queue(rail).map(|()| {
        let limit = SharedQueue::new(&rail.domain, 2).and_then(|shared| shared.try_limit());
        limit.err().map(|cause| format!("without the limit event, which farside does not need: {cause}"))
    });
    let is_global = rail.device.attributes.atomic_cap == abi::IBV_ATOMIC_GLOB;
    let mut no_xrc = None;
    let note = |what: &str, why| no_xrc = Some(why).filter(|_| what == "XRC");
    let its = features::abilities(rail, settings, Wanted { atomics: true, xrc: true }, note);
    let paging_limit = (its.has_xrc && its.pages_on_demand && !its.pages_over_xrc).then(|| "not over XRC".to_owned());
    let outcomes = [
        ("srq", shared),
        ("xrc", if its.has_xrc { Ok(None) } else { Err(no_xrc.unwrap_or_default()) }),
        ("on_demand_paging", features::on_demand_paging(rail).map(|()| paging_limit)),
        ("atomics", features::atomics(rail).map(|()| (!is_global).then(|| "only among users of this HCA".to_owned()))),
        ("packet_count", features::packet_count(rail).map(|()| None)),
    ];
    let capability =
        |outcome: Result<_, _>| Capability { works: outcome.is_ok(), detail: outcome.unwrap_or_else(Some) };
    outcomes.into_iter().map(|(name, outcome)| (name, capability(outcome))).collect()
}

/// Drivers name their counters freely, so the name is all that marks one as a count of faults.
fn error_counters(port: &Path) -> BTreeMap<String, u64> {
    const MARKS: [&str; 8] = ["err", "discard", "drop", "down", "out_of", "duplicate", "retrans", "overrun"];
    let mut counters = BTreeMap::new();
    for directory in ["counters", "hw_counters"].map(|name| port.join(name)) {
        for name in names_in(&directory).into_iter().filter(|name| MARKS.iter().any(|mark| name.contains(mark))) {
            counters.extend(line(directory.join(&name)).and_then(|count| Some((name, count.parse().ok()?))));
        }
    }
    counters
}
