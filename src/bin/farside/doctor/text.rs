//! The doctor's findings, for a person.

use std::fmt::Display;

use bytesize::ByteSize;
use farside::tools::ibv::{DeviceReport, PortReport, Problem};

use super::Findings;
use crate::console::Failure;

/// Lines of labelled values, in which what is unknown is left out.
#[derive(Default)]
struct Page(Vec<String>);

impl Page {
    fn line(&mut self, text: impl Into<String>) {
        self.0.push(text.into());
    }

    fn field(&mut self, depth: usize, label: &str, value: Option<impl Display>) {
        let indent = 2 * depth;
        self.0.extend(value.map(|value| format!("{:indent$}{label:width$} {value}", "", width = 21 - indent)));
    }

    fn problem(&mut self, depth: usize, problem: &Option<Problem>) {
        self.field(depth, "problem", problem.as_ref().map(|problem| format!("{}: {}", problem.code, problem.finding)));
    }
}

pub fn render(findings: &Findings) -> String {
    let (mut page, verbs) = (Page::default(), &findings.verbs);
    page.line(format!("farside {} on {}, Linux {}", env!("CARGO_PKG_VERSION"), findings.host, verbs.kernel));
    page.field(
        0,
        "libibverbs",
        Some(verbs.library.as_ref().map_or("not loaded".into(), |path| path.display().to_string())),
    );
    page.field(
        0,
        "locked memory",
        Some(verbs.memlock_limit.map_or("no limit".into(), |limit| format!("at most {}", ByteSize(limit)))),
    );
    page.field(
        0,
        "relaxed ordering",
        verbs.library.as_ref().map(|_| if verbs.relaxed_ordering { "on" } else { "off" }),
    );
    for interface in &findings.machine.interfaces {
        page.field(0, &format!("interface {}", interface.name), Some(interface));
    }
    verbs.devices.iter().for_each(|device| describe_device(&mut page, device));

    page.line("");
    for (name, status) in &findings.conduits.0 {
        match status {
            Ok(detail) => page.line(format!("{name}   usable    {detail}")),
            Err(error) => {
                let diagnosis = Failure::of(error).diagnosis.replace('\n', "\n              ");
                page.line(format!("{name}   unusable  {diagnosis}"));
            }
        }
    }
    let across = findings.across_hosts().unwrap_or("nothing");
    page.line(format!("auto  takes smp on one host, and {across} across hosts like this one"));
    page.0.join("\n")
}

fn describe_device(page: &mut Page, device: &DeviceReport) {
    page.line(format!("\ndevice {}", device.name));
    page.field(1, "not opened", device.excluded.then_some("FARSIDE_IBV_PORTS does not name it"));
    page.problem(1, &device.problem);
    page.field(1, "provider", device.provider.as_ref().map(|path| path.display()));
    let driver = device.driver.as_ref().zip(device.driver_version.as_ref());
    page.field(1, "kernel driver", driver.map(|(name, version)| format!("{name} {version}")));
    page.field(1, "firmware", device.firmware.as_ref());
    page.field(1, "PCI address", device.pci_address.as_ref());
    page.field(1, "PCIe link", device.pcie_link.as_ref());
    page.field(1, "NUMA node", device.numa_node);
    let limits = device.limits.iter().filter(|&(_, &limit)| limit < u64::MAX);
    page.field(1, "limits", list(limits));
    device.ports.iter().for_each(|port| describe_port(page, port));
}

fn describe_port(page: &mut Page, port: &PortReport) {
    let PortReport { number, state, link_layer, gigabits_per_second, lanes, mtu, .. } = port;
    let link = format!("{state}, {link_layer}, {gigabits_per_second} Gb/s ({lanes}x), MTU {mtu}");
    page.field(1, &format!("port {number}"), Some(link));
    page.problem(2, &port.problem);
    page.field(2, "LID", port.lid);
    page.field(2, "address", port.gid.as_ref());
    page.field(2, "interface", port.interface.as_ref());
    page.field(2, "longest request", Some(ByteSize(port.max_message.into())));
    page.field(2, "inline size", port.inline_size);
    page.field(2, "traffic class", port.traffic_class);
    page.field(
        2,
        "completion vector",
        port.completion_vector.map(|own| format!("{own} of {}", port.completion_vectors)),
    );
    for (name, capability) in &port.capabilities {
        let detail = capability.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
        page.field(
            2,
            &name.replace('_', " "),
            Some(format!("{}{detail}", if capability.works { "yes" } else { "no" })),
        );
    }
    let counted = list(port.error_counters.iter().filter(|&(_, &count)| count > 0));
    page.field(2, "error counters", counted.or((!port.error_counters.is_empty()).then(|| "all 0".into())));
    page.field(2, "loopback", port.loopback.map(|passed| if passed { "write and read passed" } else { "failed" }));
}

fn list(entries: impl Iterator<Item = (impl Display, impl Display)>) -> Option<String> {
    let entries: Vec<_> = entries.map(|(name, value)| format!("{name} {value}")).collect();
    (!entries.is_empty()).then(|| entries.join(", "))
}
