//! The defaults of the settings that suit a job to real cards and CPUs.

use super::survey::Port;
use super::survey::gid::{Gid, Kind};
use super::survey::host::{Sysfs, line};
use super::verbs::Device;
use crate::base::settings::{Settings, ibv};

/// On RoCE v2, the class that the site has set for the device or for rdma_cm. Class 0 is usually lossy.
pub(super) fn traffic_class(port: &Port, gid: Gid, sysfs: &Sysfs, settings: &Settings) -> u8 {
    let (device, number) = (&port.device_name, port.number);
    let of_device = || {
        sysfs
            .attribute(device, &format!("tc/{number}/traffic_class"))?
            .lines()
            .next()?
            .strip_prefix("Global tclass=")?
            .parse()
            .ok()
    };
    let of_rdma_cm =
        || line(sysfs.0.join(format!("kernel/config/rdma_cm/{device}/ports/{number}/default_roce_tos")))?.parse().ok();
    let follows_site = gid.kind == Kind::RoceV2 && !settings.is_given(&ibv::TRAFFIC_CLASS);
    follows_site.then(|| of_device().or_else(of_rdma_cm)).flatten().unwrap_or(settings.get(&ibv::TRAFFIC_CLASS))
}

/// Vectors are usually bound to CPUs in order, and ranks to CPUs of their own.
pub(super) fn completion_vector(device: &Device, settings: &Settings) -> u32 {
    settings.get(&ibv::COMPLETION_VECTOR).unwrap_or_else(|| rustix::thread::sched_getcpu() as u32)
        % device.completion_vectors()
}

/// AMD's servers take strictly ordered writes from a device at a fraction of its rate.
pub(super) fn relaxes_ordering(sysfs: &Sysfs, settings: &Settings) -> bool {
    // Such as `cpu:type:x86,ven0002fam0019mod0001:feature:...`, where vendor 2 is AMD and family 0x17 the first EPYC.
    let family = || {
        let name = line(sysfs.0.join("devices/system/cpu/modalias"))?;
        u32::from_str_radix(name.strip_prefix("cpu:type:x86,ven0002fam")?.get(..4)?, 16).ok()
    };
    settings.get(&ibv::RELAXED_ORDERING).unwrap_or_else(|| family().is_some_and(|family| family >= 0x17))
}
