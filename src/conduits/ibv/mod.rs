//! The ibv conduit: RDMA over InfiniBand and RoCE. This file is its collective start; `docs/ibv.md` has the design.

mod engine;
mod fabric;
mod link;
mod memlock;
mod proof;
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) mod report;
mod survey;
mod verbs;

use serde::{Deserialize, Serialize};

use self::engine::{Atomicity, Ibv, Peers, Resources};
use self::fabric::Candidate;
use self::link::Link;
use self::proof::{Probe, Target};
use self::survey::{Port, Survey};
use self::verbs::abi;
use super::Setup;
use super::conduit::{MAX_TRAILER, Rdma};
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::settings::{Settings, ibv};

/// What a rank finds before it hears from the others.
struct Local {
    survey: Survey,
    ports: Vec<Port>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Announcement {
    ports: Vec<Candidate>,
    /// The longest message that the settings and every one of those ports allow.
    max_message: u32,
}

impl Local {
    fn find(settings: &Settings) -> Result<Local> {
        let survey = Survey::take(settings)?;
        Ok(Local { ports: survey.usable_ports(settings)?, survey })
    }

    fn announce(&self, settings: &Settings) -> Announcement {
        let candidate = |port: &Port| Candidate {
            name: port.name(),
            ethernet: port.is_ethernet(),
            subnet: port.subnet(),
            rate: port.rate(),
            distance: self.survey.sysfs.distance(&port.device_name),
        };
        let wanted = settings.get(&ibv::MESSAGE_SIZE) + MAX_TRAILER as u32;
        let max_message = self.ports.iter().map(|port| port.attributes.max_msg_sz).fold(wanted, u32::min);
        Announcement { ports: self.ports.iter().map(candidate).collect(), max_message }
    }
}

/// Collective. Each step ends in an agreement, so a rank that fails takes the others with it at once.
pub(crate) fn open(setup: &Setup<'_>) -> Result<Box<dyn Rdma>> {
    let Setup { rank, settings, hosts, control, .. } = *setup;
    let local = Local::find(settings);
    let announced = control.agree(local.as_ref().map(|local| local.announce(settings)).map_err(Error::clone))?;
    let Local { survey, ports } = local?;
    let max_message = announced.iter().map(|its| its.max_message).fold(u32::MAX, u32::min);
    let offered: Vec<_> = (0..setup.size).map(|rank| (hosts.index_of(rank), &announced[rank].ports[..])).collect();

    let start = |chosen: &[usize]| -> Result<Box<dyn Rdma>> {
        let places: Vec<_> = offered.iter().zip(chosen).map(|((host, ports), &at)| (*host, &*ports[at].name)).collect();
        let peers = Peers::new(setup, &places);
        let resources = Link::open(&ports[chosen[rank]], &survey.sysfs, settings)
            .and_then(|link| Resources::new(link, settings, peers.remote, max_message, survey.fork_hides_pages));
        let atomicity = prove_paths(setup, &peers, resources.as_ref().map(|resources| &resources.link), &places)?;
        let resources = resources?;
        setup.diagnostics.info(format_args!("rank {rank} uses {resources}"));
        Ok(Box::new(Ibv::new(setup, peers, resources, atomicity)))
    };
    let spread = fabric::assign(&offered, true).ok_or_else(|| no_common_fabric(&announced))?;
    start(&spread).or_else(|error| {
        // Separate fabrics can look alike in everything, and only the proof tells.
        let narrow = fabric::assign(&offered, false).filter(|narrow| *narrow != spread);
        let Some(narrow) = narrow.filter(|_| error.code() == ErrorCode::IbvUnreachable) else { return Err(error) };
        let conduit = start(&narrow)?;
        if rank == 0 {
            let warning = "using one HCA port on each host, since not all ports reach each other";
            setup.diagnostics.warn(format_args!("{warning}; FARSIDE_IBV_PORTS can name those of one fabric"));
        }
        Ok(conduit)
    })
}

/// Collective, and an error on every rank if `link` is one on any. It gives the atomics that all the ports have.
fn prove_paths(
    setup: &Setup<'_>,
    peers: &Peers,
    link: Result<&Link, &Error>,
    places: &[(usize, &str)],
) -> Result<Atomicity> {
    let (rank, control) = (setup.rank, setup.control);
    // Each end of a path is named by the rank that proves the path, and by whether it is that rank's end.
    let mut ends = Vec::new();
    for (prover, target) in proof::plan(places.iter().copied()) {
        ends.extend((prover == rank).then_some(((prover, true), target)));
        ends.extend((target == rank).then_some(((prover, false), prover)));
    }
    let probes = link
        .map_err(Error::clone)
        .and_then(|link| ends.iter().map(|_| Ok(Probe::new(link, 0)?.in_job(control))).collect());
    let publish = |probes: &Vec<Probe<'_>>| -> Vec<((usize, bool), Target)> {
        ends.iter().zip(probes).map(|(&(name, _), probe)| (name, probe.target.clone())).collect()
    };
    let published = control.agree(probes.as_ref().map(publish).map_err(Error::clone))?;
    let probes = probes?;

    let paths = ends.iter().zip(&probes).map(|(&((prover, proves), other), probe)| {
        let (_, target) = published[other].iter().find(|(name, _)| *name == (prover, !proves)).expect("one plan");
        (probe, proves, target, [peers.name(rank), peers.name(other)])
    });
    control.agree(paths.clone().try_for_each(|(probe, _, target, [us, them])| probe.connect(target, [&us, &them])))?;
    let mut ours = paths.filter(|&(_, proves, ..)| proves);
    let proved =
        control.while_waiting(|| ours.try_for_each(|(probe, _, target, [us, them])| probe.prove(target, [&us, &them])));
    let found = proved.and(link.map_err(Error::clone)).map(|link| find_atomics(setup, peers, link, places));
    Ok(control.agree(found)?.into_iter().min().unwrap_or(Atomicity::None))
}

/// The lowest rank on each port tries its atomics. A job that is one neighbourhood has better ones in its CPUs.
fn find_atomics(setup: &Setup<'_>, peers: &Peers, link: &Link, places: &[(usize, &str)]) -> Atomicity {
    if peers.remote == 0 || !setup.settings.get(&ibv::ATOMICS) {
        return Atomicity::None;
    }
    if !places[..setup.rank].contains(&places[setup.rank])
        && let Err(cause) = Probe::try_atomics(link)
    {
        let (rank, port) = (peers.name(setup.rank), &link.address.name);
        setup.diagnostics.info(format_args!("the job uses no NIC atomics, because of {port} of {rank}: {cause}"));
        return Atomicity::None;
    }
    match link.port.device.attributes.atomic_cap {
        abi::IBV_ATOMIC_NONE => Atomicity::None,
        abi::IBV_ATOMIC_GLOB => Atomicity::Global,
        _ => Atomicity::Device,
    }
}

fn no_common_fabric(announced: &[Announcement]) -> Error {
    let only = |ethernet: bool| {
        name_ranks(
            (0..announced.len()).filter(|&rank| announced[rank].ports.iter().all(|port| port.ethernet == ethernet)),
        )
    };
    Error::new(ErrorCode::IbvUnreachable, "the ranks' HCA ports have no link layer in common")
        .evidence(format!("only InfiniBand on {}", only(false)))
        .evidence(format!("only Ethernet on {}", only(true)))
        .fix("run `farside doctor` on one host of each kind, to see why its other ports are not usable")
        .fix("to run without RDMA, use --conduit udp")
}
