//! The first steps of init: ranks that see the same devices form a group, and its first rank surveys them for all.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::fabric::PortOffer;
use super::survey::{Port, Stack, Survey};
use super::{memlock, tuning};
use crate::base::error::{Error, Result};
use crate::base::settings::{Settings, ibv};
use crate::conduits::Setup;
use crate::conduits::conduit::MAX_TRAILER;

/// What a group's first rank tells the job. The group's ranks have the same settings.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct GroupOffer {
    pub ports: Vec<PortOffer>,
    pub most_rails: usize,
    pub max_message: u32,
    pub wants_atomics: bool,
    pub wants_xrc: Option<bool>,
    pub connections: Option<usize>,
    pub relaxes_ordering: bool,
    pub relaxes_segments: bool,
}

pub(super) struct Groups {
    /// In the order of their first ranks, each with its ranks in order.
    pub all: Vec<(Vec<usize>, GroupOffer)>,
    /// This rank's.
    pub own: usize,
    /// For each rank of that, a bit for each NUMA node that it runs on.
    pub nodes: Vec<u64>,
    pub stack: Stack,
    /// On a group's first rank, the ports that it has offered.
    pub surveyed: Option<Vec<Port>>,
}

impl Groups {
    /// Collective.
    pub fn form(setup: &Setup<'_>) -> Result<Groups> {
        let Setup { rank, settings, hosts, control, .. } = *setup;
        let stack = Stack::load(settings);
        let introduce = |stack: &Stack| (fingerprint(stack, settings), stack.sysfs.own_nodes());
        let introductions = control.agree(stack.as_ref().map(introduce).map_err(Error::clone))?;
        let stack = stack?;
        let (mut members, mut known) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (rank, (fingerprint, _)) in introductions.iter().enumerate() {
            let group = *known.entry((hosts.index_of(rank), fingerprint)).or_insert(members.len());
            members.resize_with(members.len().max(group + 1), Vec::new);
            members[group].push(rank);
        }
        let own = known[&(hosts.index_of(rank), &introductions[rank].0)];
        let nodes = members[own].iter().map(|&rank| introductions[rank].1).collect();

        let surveyed = (members[own][0] == rank).then(|| Survey::take(&stack, settings).usable_ports(settings));
        let offer = |ports: &Result<Vec<Port>>| {
            ports.as_ref().map(|ports| offer(&stack, ports, settings)).map_err(Error::clone)
        };
        let mut offers = control.agree(Ok(surveyed.as_ref().map(offer).map(Box::new)))?;
        let offers: Vec<Result<GroupOffer>> =
            members.iter().filter_map(|ranks| Some(*offers[ranks[0]].take()?)).collect();
        if offers.iter().any(Result::is_err) {
            // What one rank has found is the fault of its whole group.
            control.agree(offers[own].as_ref().map(drop).map_err(Error::clone))?;
        }
        let all = members.into_iter().zip(offers).map(|(ranks, offer)| Ok((ranks, offer?))).collect::<Result<_>>()?;
        Ok(Groups { all, own, nodes, stack, surveyed: surveyed.transpose()? })
    }
}

/// The same for ranks that would find the same. Containers and per-rank settings can make a host's ranks differ.
fn fingerprint(stack: &Stack, settings: &Settings) -> u32 {
    let mut hasher = DefaultHasher::new();
    let counts = |name: &str| name.starts_with("FARSIDE_IBV_") && name != ibv::COMPLETION_VECTOR.about.name;
    settings.list().filter(|(about, ..)| counts(about.name)).for_each(|(_, value, _)| value.hash(&mut hasher));
    (stack.visible_devices(), memlock::limit()).hash(&mut hasher);
    hasher.finish() as u32
}

pub(super) fn offer(stack: &Stack, ports: &[Port], settings: &Settings) -> GroupOffer {
    let describe = |port: &Port| PortOffer {
        device: port.device_name.clone(),
        guid: port.device.guid,
        number: port.number,
        partition_index: port.partition_index,
        is_ethernet: port.is_ethernet(),
        rate: port.rate(),
        longest_request: port.attributes.max_msg_sz,
        max_qp: port.device.attributes.max_qp.max(0) as u32,
        distances: stack.sysfs.distances(&port.device_name),
        addresses: port.gids.iter().map(|&gid| (gid, port.subnet(gid))).collect(),
    };
    let relaxes_ordering = tuning::relaxes_ordering(&stack.sysfs, settings);
    GroupOffer {
        ports: ports.iter().map(describe).collect(),
        // Each rail locks the segment again.
        most_rails: settings.get(&ibv::RAILS).unwrap_or(if memlock::limit().is_some() { 1 } else { ibv::MAX_RAILS }),
        max_message: settings.get(&ibv::MESSAGE_SIZE) + MAX_TRAILER as u32,
        wants_atomics: settings.get(&ibv::ATOMICS),
        wants_xrc: settings.get(&ibv::XRC).or(settings.get(&ibv::SRQ).filter(|&is_on| !is_on)),
        connections: settings.get(&ibv::CONNECTIONS),
        relaxes_ordering,
        // Only a fence keeps a later put from overtaking one that has completed.
        relaxes_segments: relaxes_ordering && settings.get(&ibv::FENCE_PUTS) != Some(false),
    }
}
