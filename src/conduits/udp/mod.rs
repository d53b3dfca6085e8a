//! The udp conduit: reliable messages, puts and gets over one UDP socket per rank. `docs/udp.md` describes it.
//!
//! This file opens it: ranks exchange addresses and ports, and try them.

mod directory;
mod driver;
mod interfaces;
mod protocol;
#[cfg(any(test, fuzzing))]
pub(crate) mod simulation;
mod socket;
mod survey;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::time::Duration;

use directory::Directory;
use driver::Udp;
use interfaces::{Candidate, Interfaces};
use protocol::wire::Sequence;
use protocol::{Config, NEVER, Time};
use sha2::{Digest, Sha256};
use socket::{Arrivals, Socket};
use survey::Survey;

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::{Settings, udp};
use crate::conduits::Setup;
use crate::conduits::conduit::Rdma;

/// How long init waits for an answer, unless `FARSIDE_UDP_TIMEOUT` is shorter.
const INIT_PATIENCE: Duration = Duration::from_secs(10);

/// Opens the conduit. Collective.
pub(crate) fn open(setup: &Setup<'_>) -> Result<Box<dyn Rdma>> {
    let &Setup { rank, settings, control, hosts, .. } = setup;
    let here = hosts.index_of(rank);
    let interfaces = Interfaces::find(settings);
    let candidates = exchange_candidates(setup, &interfaces)?;

    let place = hosts.ranks_on(here).partition_point(|&other| other < rank);
    let socket = listen(&candidates, here, settings, place);
    let ports = control.agree(socket.as_ref().map(|socket| socket.local().port()).map_err(Error::clone))?;
    let socket = socket?;

    let secrets: [u64; 4] = bytemuck::pod_read_unaligned(&Sha256::digest([&b"udp"[..], &setup.secret].concat()));
    let timeout = settings.get(&udp::TIMEOUT);
    let (token, arrivals) = (secrets[0], Arrivals::new());
    let mut survey =
        Survey { rank, socket: &socket, token, control, hosts, candidates: &candidates, ports: &ports, arrivals };
    let findings = control.while_waiting(|| survey.run(timeout.unwrap_or(INIT_PATIENCE).min(INIT_PATIENCE)));
    let findings = control.gather_answering(findings, socket.as_fd(), &mut || survey.answer())?;
    survey.answer();

    // Only this host's findings count for more than that somebody has made them.
    let ours = hosts.ranks_on(here).iter().map(|&rank| findings.get(rank)).collect::<Result<Vec<_>>>()?;
    let all = findings.distinct()?;
    let by_host = ours.iter().map(|findings| (here, findings)).chain(all.iter().map(|findings| (usize::MAX, findings)));
    let choices = survey::choose(hosts.count(), here, by_host);
    let mut routes: Vec<Candidate> = choices.iter().zip(&candidates).map(|(&index, all)| all[index].clone()).collect();
    if place == 0 {
        let name = hosts.name_of(rank);
        setup.diagnostics.info(format_args!("udp on {name}: {}, {}", routes[here], socket.describe()));
    }
    // A datagram to another host leaves by one of our interfaces; which one, only the kernel knows.
    let widest = candidates[here].iter().map(|candidate| candidate.mtu).max().unwrap_or(0);
    routes.iter_mut().for_each(|route| route.mtu = route.mtu.min(widest));
    if let Ok(loopback) = interfaces.and_then(|interfaces| interfaces.loopback()) {
        routes[here].mtu = loopback.mtu;
    }

    let config = Config {
        rank,
        token: secrets[1],
        start: Sequence(secrets[2] as u32),
        receive_buffer: socket.receive_buffer(),
        timeout: timeout.map_or(NEVER, |timeout| timeout.as_nanos() as Time),
    };
    Ok(Box::new(Udp::new(config, socket, Directory::new(hosts, routes, &ports), setup)))
}

/// Every host's addresses, as its lowest rank sees them. Collective.
fn exchange_candidates(setup: &Setup<'_>, interfaces: &Result<Interfaces>) -> Result<Vec<Vec<Candidate>>> {
    let leader = |host| setup.hosts.ranks_on(host)[0];
    let mine = match interfaces {
        _ if setup.rank != leader(setup.hosts.index_of(setup.rank)) => Ok(Vec::new()),
        Ok(interfaces) if setup.hosts.count() == 1 => interfaces.loopback().map(|loopback| vec![loopback]),
        Ok(interfaces) => interfaces.external(),
        Err(error) => Err(error.clone()),
    };
    let mut offers = setup.control.agree(mine)?;
    let mut candidates: Vec<_> =
        (0..setup.hosts.count()).map(|host| std::mem::take(&mut offers[leader(host)])).collect();
    interfaces::drop_shared(&mut candidates).map_err(|host| {
        let summary = format!("{} has only addresses that other hosts have too", setup.hosts.name_of(leader(host)));
        let error = Error::new(ErrorCode::UdpNoAddress, summary)
            .fix("put the hosts on one network, without address translation; for containers, use the host's network");
        candidates[host].iter().fold(error, |error, candidate| error.evidence(format!("found {candidate}")))
    })?;
    Ok(candidates)
}

/// Opens the socket, at the host's address if it has only one. Otherwise it cannot know yet where peers will send.
fn listen(candidates: &[Vec<Candidate>], here: usize, settings: &Settings, place: usize) -> Result<Socket> {
    let open = |ip: IpAddr| Socket::open(ip, settings, place);
    let uses = |ipv6: bool| candidates.iter().flatten().any(|candidate| candidate.ip.is_ipv6() == ipv6);
    match &candidates[here][..] {
        [only] if !uses(!only.ip.is_ipv6()) => open(only.ip),
        // This one serves IPv4 too, unless the kernel has no IPv6.
        _ if uses(true) => open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into())),
        _ => open(Ipv4Addr::UNSPECIFIED.into()),
    }
}

/// One line on the addresses and offloads that a job would find here. It sends nothing.
#[cfg(any(feature = "cli", fuzzing))]
pub(crate) fn status(settings: &Settings) -> Result<String> {
    let interfaces = Interfaces::find(settings)?;
    let loopback = interfaces.loopback()?;
    let socket = Socket::open(loopback.ip, settings, 0)?;
    let addresses = match interfaces.external() {
        Ok(external) => external.iter().map(Candidate::to_string).collect::<Vec<_>>().join(", "),
        Err(_) if !settings.is_given(&udp::INTERFACE) => format!("only {loopback}"),
        Err(error) => return Err(error),
    };
    Ok(format!("{addresses}; {}", socket.describe()))
}
