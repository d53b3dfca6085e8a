//! The conduit's collective start. Each step ends in an agreement, so a rank that fails takes the others with it at once.
//!
//! Surveys and proofs are the work of each group's first rank. Every other rank opens only its own ports, and tells the
//! job a few bytes.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::assignment::{Share, Usable, assign};
use super::engine::{
    Atomicity, ControlPlane, Directory, FenceTarget, Group, GroupPort, Ibv, Needs, RailResources, RankPorts, Resources,
    Surroundings, connection_share,
};
use super::fabric::{Candidate, Candidates, PortOffer};
use super::groups::{GroupOffer, Groups};
use super::proof::features::{self, Wanted};
use super::proof::paths::{Found, OpenRail, PathFinder};
use super::rail::{Abilities, Rail};
use super::survey::Port;
use super::survey::gid::Gid;
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::file_address::FileAddress;
use crate::base::memory;
use crate::base::settings::ibv;
use crate::base::settings::table::SHARED_MEMORY;
use crate::base::settings::watch::LINK_TIMEOUT;
use crate::bootstrap::Control;
use crate::bootstrap::{Network, Outage};
use crate::conduits::Setup;
use crate::conduits::conduit::Rdma;

/// A port that is on one of the job's networks.
struct Chosen<'a> {
    offer: &'a PortOffer,
    /// Its place among those that its group has offered.
    index: usize,
    gid: Gid,
    network: u8,
}

/// What a group's first rank has seen its chosen ports do.
#[derive(Serialize, Deserialize)]
struct Proved {
    abilities: Vec<Abilities>,
    xrc_file: Option<FileAddress>,
}

struct Start<'a> {
    setup: &'a Setup<'a>,
    groups: &'a Groups,
    /// By group.
    chosen: Vec<Vec<Chosen<'a>>>,
    /// For each rank of this rank's group.
    shares: Vec<Share>,
}

pub(crate) fn open(setup: &Setup<'_>) -> Result<Box<dyn Rdma>> {
    let groups = Groups::form(setup)?;
    let start = Start::choose_ports(setup, &groups)?;
    let offers = || groups.all.iter().map(|(_, offer)| offer);
    let is_large = (0..groups.all.len())
        .any(|group| groups.all[group].0.len() > 1 && start.remote(group) > start.connections(group));
    let xrc = offers().filter_map(|offer| offer.wants_xrc).min();
    // A job that is one neighbourhood has better atomics in its CPUs.
    let atomics = start.remote(groups.own) > 0 && offers().all(|offer| offer.wants_atomics);
    let (proved, _xrc_file) = start.prove_features(Wanted { atomics, xrc: xrc.unwrap_or(is_large) })?;
    let atomicity = proved.iter().flat_map(|its| &its.abilities).map(|its| its.atomicity).min().unwrap_or_default();

    let (resources, ports) = match (xrc.unwrap_or(is_large).then(|| start.equip(&proved, true)), xrc) {
        (Some(Ok(equipped)), _) => equipped,
        (Some(Err(error)), Some(true)) => return Err(error),
        (tried, _) => {
            if let Some(Err(error)) = tried.filter(|_| setup.rank == 0) {
                setup.diagnostics.info(format_args!("the job uses no XRC: {}", error.diagnosis()));
            }
            start.equip(&proved, false)?
        }
    };
    setup.diagnostics.info(format_args!("rank {} uses {resources}", setup.rank));
    let conduit = start.assemble(resources, ports, atomicity);
    setup.control.agree(conduit.as_ref().map(drop).map_err(Error::clone))?;
    Ok(Box::new(conduit?))
}

impl<'a> Start<'a> {
    /// Collective.
    fn choose_ports(setup: &'a Setup<'a>, groups: &'a Groups) -> Result<Start<'a>> {
        let candidates = Candidates(groups.all.iter().map(|(_, offer)| &offer.ports[..]).collect());
        let tiers = candidates.tiers();
        if tiers.is_empty() {
            return Err(nothing_in_common(groups));
        }
        let name = |rank: usize| (rank, format!("rank {rank} ({})", setup.hosts.name_of(rank)));
        let leaders: Vec<_> = groups.all.iter().map(|(ranks, _)| name(ranks[0])).collect();
        let open_rail = |its: Candidate| {
            let port = &groups.surveyed.as_ref().expect("only a group's first rank opens one")[its.port];
            Rail::open(port, port.gids[its.address], &groups.stack.sysfs, setup.settings)
        };
        let own = groups.surveyed.as_ref().map(|_| (groups.own, &open_rail as &OpenRail<'_>));
        let Found { mut networks, left_out } =
            PathFinder { control: setup.control, candidates: &candidates, leaders: &leaders, own }.find(&tiers)?;
        if let Some(its) = left_out.filter(|_| setup.rank == 0) {
            let (port, rank) = (candidates.port(its).name(), &leaders[its.group].1);
            let cure = "FARSIDE_IBV_PORTS can name the ports to use";
            setup
                .diagnostics
                .warn(format_args!("not using {port} of {rank}, which does not reach all the hosts; {cure}"));
        }

        let most_rails = groups.all.iter().map(|(_, offer)| offer.most_rails).fold(ibv::MAX_RAILS, usize::min);
        networks.truncate(most_rails);
        let mut chosen: Vec<Vec<Chosen<'a>>> = groups.all.iter().map(|_| Vec::new()).collect();
        for (network, its) in (0..).zip(&networks).flat_map(|(network, all)| all.iter().map(move |its| (network, its)))
        {
            let offer = &groups.all[its.group].1.ports[its.port];
            chosen[its.group].push(Chosen { offer, index: its.port, gid: offer.addresses[its.address].0, network });
        }
        let usable: Vec<_> = chosen[groups.own]
            .iter()
            .map(|its| Usable { network: its.network, distances: &its.offer.distances })
            .collect();
        let shares = assign(&usable, &groups.nodes, setup.settings.get(&ibv::RAILS), most_rails);
        Ok(Start { setup, groups, chosen, shares })
    }

    fn offer(&self) -> &GroupOffer {
        &self.groups.all[self.groups.own].1
    }

    fn host_ranks(&self, group: usize) -> &[usize] {
        let hosts = self.setup.hosts;
        hosts.ranks_on(hosts.index_of(self.groups.all[group].0[0]))
    }

    /// How many ranks one of a group's may have to reach through this conduit.
    fn remote(&self, group: usize) -> usize {
        self.setup.size - if self.setup.shared_memory { self.host_ranks(group).len() } else { 1 }
    }

    /// The most connections that one of a group's ranks has each way.
    fn connections(&self, group: usize) -> usize {
        let ports = self.chosen[group].iter().map(|its| its.offer);
        let devices = ports.clone().map(PortOffer::hca).collect::<HashSet<_>>().len();
        // Another group of the host may have the same HCAs.
        let sharers = self.host_ranks(group).len().div_ceil(devices);
        let share = connection_share(ports.map(|port| port.max_qp).fold(u32::MAX, u32::min), sharers);
        self.groups.all[group].1.connections.unwrap_or(share)
    }

    fn open_rail(&self, chosen: &Chosen<'_>) -> Result<Rail> {
        let (stack, offer) = (&self.groups.stack, chosen.offer);
        // Each rail reads its device's events for itself, so two ports of one device cannot share an opening.
        let port = stack.open_port(&offer.device, offer.number, offer.partition_index, chosen.gid)?;
        Rail::open(&port, chosen.gid, &stack.sysfs, self.setup.settings)
    }

    /// Collective. It also gives the file that a group's first rank keeps open for the others.
    fn prove_features(&self, wanted: Wanted) -> Result<(Vec<Proved>, Option<OwnedFd>)> {
        let Setup { rank, settings, diagnostics, control, .. } = *self.setup;
        let mut file = None;
        let mut prove = |ports: &Vec<Port>| {
            let mut abilities = Vec::new();
            for its in &self.chosen[self.groups.own] {
                let rail = Arc::new(Rail::open(&ports[its.index], its.gid, &self.groups.stack.sysfs, settings)?);
                let note = |what: &str, why| {
                    diagnostics.info(format_args!("{} of rank {rank} has no {what}: {why}", rail.name))
                };
                abilities.push(features::abilities(&rail, settings, wanted, note));
            }
            let made = abilities.iter().all(|its| its.has_xrc).then(create_xrc_file).transpose()?;
            let (xrc_file, descriptor) = made.unzip();
            file = descriptor;
            Ok(Box::new(Proved { abilities, xrc_file }))
        };
        let mut all = control.agree(self.groups.surveyed.as_ref().map(&mut prove).transpose())?;
        Ok((self.groups.all.iter().filter_map(|(ranks, _)| Some(*all[ranks[0]].take()?)).collect(), file))
    }

    /// Collective: opens this rank's rails, and gives every rank's.
    fn equip(&self, proved: &[Proved], uses_xrc: bool) -> Result<(Resources, Vec<RankPorts>)> {
        let Setup { rank, control, .. } = *self.setup;
        let (own, ranks) = (self.groups.own, &self.groups.all[self.groups.own].0);
        let (ports, width) = &self.shares[ranks.partition_point(|&other| other < rank)];
        if uses_xrc && let Some(group) = proved.iter().position(|its| its.xrc_file.is_none()) {
            return Err(no_xrc(format!("it does not work on the ports of rank {}", self.groups.all[group].0[0])));
        }
        let open = |file: &FileAddress| {
            let explain = |cause| no_xrc(format!("cannot open {} of the host's first rank: {cause}", file.path));
            file.open(rustix::fs::OFlags::RDONLY).map_err(explain)
        };
        let file = proved[own].xrc_file.as_ref().filter(|_| uses_xrc).map(open).transpose();
        let resources = file.and_then(|file| self.resources(ports, &proved[own], file));

        // On XRC, each port's first user offers a word, by which the others prove that they share its domain.
        let first_user = |port: u8| ranks[self.shares.iter().position(|(ports, _)| ports.contains(&port)).unwrap_or(0)];
        let describe = |resources: &Resources| {
            let numbers = ports.iter().zip(&resources.rails).map(|(&port, rail)| (port, rail.queue_number()));
            let offered = ports.iter().enumerate().filter(|&(_, &port)| uses_xrc && first_user(port) == rank);
            let words: Vec<(u8, FenceTarget)> =
                offered.map(|(rail, &port)| (port, resources.fence_target(rail))).collect();
            (RankPorts { ports: numbers.collect(), width: *width }, words)
        };
        let (all, words): (Vec<_>, Vec<_>) =
            control.agree(resources.as_ref().map(describe).map_err(Error::clone))?.into_iter().unzip();
        let resources = resources?;
        if uses_xrc {
            let prove = |(&port, rail): (&u8, &RailResources)| {
                let word = words[first_user(port)].iter().find(|(its, _)| *its == port);
                let shared = word
                    .zip(rail.xrc.as_ref())
                    .map(|(&(_, word), xrc)| features::shared_xrc_domain(&rail.rail, xrc, word));
                shared.unwrap_or(Ok(())).map_err(|why| no_xrc(format!("a host's ranks do not share its domain: {why}")))
            };
            control.agree(ports.iter().zip(&resources.rails).try_for_each(prove))?;
        }
        Ok((resources, all))
    }

    fn resources(&self, ports: &[u8], proved: &Proved, xrc_file: Option<OwnedFd>) -> Result<Resources> {
        let own = self.groups.own;
        let open = |&port: &u8| {
            let mut rail = self.open_rail(&self.chosen[own][usize::from(port)])?;
            rail.abilities = proved.abilities[usize::from(port)];
            Ok(Arc::new(rail))
        };
        let needs = Needs {
            remote: self.remote(own),
            responders: if xrc_file.is_some() { self.groups.all.len() } else { self.remote(own) },
            connections: self.connections(own),
            longest_request: self.chosen.iter().flatten().map(|its| its.offer.longest_request).fold(u32::MAX, u32::min),
            max_message: self.groups.all.iter().map(|(_, offer)| offer.max_message).fold(u32::MAX, u32::min),
            fork_hides_pages: self.groups.stack.fork_hides_pages,
            relaxes_ordering: self.offer().relaxes_ordering,
            relaxes_segments: self.offer().relaxes_segments,
            xrc: xrc_file.as_ref().map(AsFd::as_fd),
        };
        Resources::new(ports.iter().map(open).collect::<Result<_>>()?, self.setup.settings, needs)
    }

    fn assemble(&self, resources: Resources, ports: Vec<RankPorts>, atomicity: Atomicity) -> Result<Ibv> {
        let Setup { rank, settings, hosts, control, .. } = *self.setup;
        // Whoever can see a rank's memory must see a put to it: the rank itself through any of its HCAs and, where they
        // share memory, its host's other ranks through theirs.
        let (mut host_devices, mut has_several) = (vec![HashSet::new(); hosts.count()], Vec::new());
        for ((ranks, _), chosen) in self.groups.all.iter().zip(&self.chosen) {
            let devices =
                |&rank: &usize| ports[rank].ports.iter().map(|&(port, _)| chosen[usize::from(port)].offer.hca());
            host_devices[hosts.index_of(ranks[0])].extend(ranks.iter().flat_map(devices));
            has_several.push(ranks.iter().any(|rank| devices(rank).min() != devices(rank).max()));
        }
        let describe = |(index, (ranks, offer)): (usize, &(Vec<usize>, GroupOffer))| {
            let is_shared = settings.get(&SHARED_MEMORY) && host_devices[hosts.index_of(ranks[0])].len() > 1;
            let needs_fence = settings.get(&ibv::FENCE_PUTS).unwrap_or(has_several[index] || is_shared);
            Group {
                host: hosts.name_of(ranks[0]).to_owned(),
                ranks: ranks.iter().map(|&rank| rank as u32).collect(),
                ports: self.chosen[index]
                    .iter()
                    .map(|its| GroupPort { name: its.offer.name(), network: its.network })
                    .collect(),
                fences_puts: needs_fence || offer.relaxes_segments,
                fences_messages: needs_fence,
            }
        };
        let groups = self.groups.all.iter().enumerate().map(describe).collect();
        let directory = Directory::new(rank, groups, ports, resources.uses_xrc());
        let job = Surroundings {
            control: control.clone(),
            diagnostics: self.setup.diagnostics.clone(),
            patience: settings.get(&LINK_TIMEOUT),
            secret: self.setup.secret,
        };
        Ibv::new(resources, directory, atomicity, job)
    }
}

impl ControlPlane for Control {
    fn send(&self, rank: usize, bytes: Vec<u8>) {
        Control::send(self, rank, bytes);
    }

    fn report_silence(&self, peer: usize, error: Error) -> Result<()> {
        self.report_outage(Outage { peer, network: Network::Control, addresses: [None; 2], error })
    }
}

fn no_xrc(why: String) -> Error {
    Error::new(ErrorCode::IbvUnsupportedDevice, "XRC cannot be used")
        .evidence(why)
        .fix("set FARSIDE_IBV_XRC to auto or off; `farside doctor` says more")
}

fn nothing_in_common(groups: &Groups) -> Error {
    let mut error =
        Error::new(ErrorCode::IbvUnreachable, "the ranks' HCA ports have no link layer or kind of address in common");
    for (is_ethernet, name) in [(false, "InfiniBand"), (true, "Ethernet")] {
        let only =
            groups.all.iter().filter(|(_, offer)| offer.ports.iter().all(|port| port.is_ethernet == is_ethernet));
        let mut ranks: Vec<usize> = only.flat_map(|(ranks, _)| ranks).copied().collect();
        ranks.sort_unstable();
        if !ranks.is_empty() {
            error = error.evidence(format!("only {name} on {}", name_ranks(ranks)));
        }
    }
    error
        .fix("run `farside doctor` on one host of each kind, to see its ports and their addresses")
        .fix("to run without RDMA, use --conduit udp")
}

/// The file by whose inode the ranks of a group get one XRC domain. It is a memfd, so nothing is left if they are killed.
fn create_xrc_file() -> Result<(FileAddress, OwnedFd)> {
    let file = memory::create("farside-xrc", 0)?;
    Ok((FileAddress::of(file.as_fd()).map_err(|cause| Error::system("examine a memfd", cause))?, file))
}
