//! The collective steps that turn a process into a rank with routes to all the others.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::exit::ExitThread;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::{Lane, MAX_RANKS_WITH_LANES};
use crate::base::machine::{Allowance, Machine};
use crate::base::segments::SegmentTable;
use crate::base::settings::Settings;
use crate::base::settings::join::NEIGHBOURHOOD_SIZE;
use crate::base::settings::table::{CONDUIT, ConduitChoice, LANES, SHARED_MEMORY};
use crate::base::settings::watch::CHECK;
use crate::base::wait::{Crowding, Fencing, YieldHook};
use crate::bootstrap::key::Key;
use crate::bootstrap::{Control, Embedder, Hosts, Neighbourhood};
use crate::conduits::Setup;
use crate::conduits::routes::Routes;
use crate::core::engine::Engine;
use crate::core::memory::Memory;
use crate::core::sync::Channels;
use crate::inspect::{StatusServer, Watch};

/// A rank may have more threads than CPUs, and a small transfer should not wait behind another thread's large one.
const LEAST_LANES: usize = 4;

/// The parts that take a collective step to make.
pub(super) struct Parts {
    pub engine: Arc<Engine>,
    pub memory: Memory,
    pub channels: Channels,
    pub settings: Settings,
    /// The number of ranks on the first host.
    pub first_host: usize,
    /// Whether every rank goes straight on to attach, inside init.
    pub all_attach: bool,
}

/// What each rank tells the others first. The ranks of a host mostly say the same, so the job stores it once for each.
#[derive(Serialize, Deserialize)]
struct Profile {
    machine: Machine,
    conduit: ConduitChoice,
    shared_memory: bool,
    checks_races: bool,
    most_neighbours: Option<usize>,
    attaches: bool,
    warnings: Vec<String>,
}

pub(super) fn connect(
    settings: Settings,
    diagnostics: Diagnostics,
    yield_hook: Option<YieldHook>,
    embedder: Option<Embedder<'_>>,
    attaches: bool,
) -> Result<Parts> {
    let serve_status = |rank, size, family| StatusServer::new(rank, size, family, &settings, &diagnostics);
    let (control, status_server) = Control::join(&settings, &diagnostics, embedder, serve_status)?;
    let control = Arc::new(control);
    let parts = assemble(&control, settings, diagnostics, yield_hook, attaches).inspect_err(|error| {
        control.report(error);
        control.close();
    })?;
    status_server.observe(Arc::<Engine>::downgrade(&parts.engine));
    Ok(parts)
}

fn assemble(
    control: &Arc<Control>,
    settings: Settings,
    diagnostics: Diagnostics,
    yield_hook: Option<YieldHook>,
    attaches: bool,
) -> Result<Parts> {
    let (rank, size) = (control.rank(), control.size());
    let local =
        settings.check().and_then(|()| Ok((Machine::probe()?, Watch::new(rank, size, &settings, &diagnostics)?)));
    let own = local.as_ref().map(|((machine, _), _)| Profile::new(machine, &settings, attaches));
    let gathered = control.gather(own.map_err(Error::clone))?;
    let (((_, allowance), watch), profiles) = (local?, gathered.distinct()?);
    let profile = |rank: usize| &profiles[gathered.number_of(rank)];
    require_agreement(size, CONDUIT.about.name, |rank| profile(rank).conduit)?;
    require_agreement(size, CHECK.about.name, |rank| profile(rank).checks_races)?;
    require_agreement(size, SHARED_MEMORY.about.name, |rank| profile(rank).shared_memory)?;
    require_agreement(size, NEIGHBOURHOOD_SIZE.about.name, |rank| profile(rank).most_neighbours)?;
    if rank == 0 {
        let warnings: std::collections::BTreeSet<_> = profiles.iter().flat_map(|profile| &profile.warnings).collect();
        warnings.into_iter().for_each(|warning| diagnostics.warn(warning));
    }

    let machines: Vec<&Machine> = profiles.iter().map(|profile| &profile.machine).collect();
    let hosts = Hosts::new(&machines, (0..size).map(|rank| gathered.number_of(rank)));
    let host = hosts.ranks_on(hosts.index_of(rank));
    let shared_memory = profile(rank).shared_memory;
    let most_neighbours = if shared_memory { profile(rank).most_neighbours.unwrap_or(size) } else { 1 };
    let place = host.partition_point(|&other| other < rank);
    let neighbours = host.chunks(most_neighbours).nth(place / most_neighbours).unwrap_or_default().to_vec();
    let secret = control.secret();
    let neighbourhood = Neighbourhood::new(rank, neighbours, &Key::new(&secret));
    let allowances = control.gather(neighbourhood.as_ref().map(|_| &allowance).map_err(Error::clone).cloned())?;
    let neighbourhood = neighbourhood?;
    let allowances = host.iter().map(|&rank| allowances.get(rank)).collect::<Result<Vec<Allowance>>>()?;
    let allowance_of = |rank: usize| &allowances[host.partition_point(|&other| other < rank)];
    let crowding = Crowding::assess(&allowance, &allowances);
    // Every neighbour must reach the same answer, so this looks at the leader's crowding and not at its own.
    let common = Crowding::assess(allowance_of(neighbourhood.ranks[0]), &allowances);
    let fencing = if common == Crowding::Roomy { Fencing::Sleeper } else { Fencing::Both };

    let count = neighbourhood.ranks.len();
    let footprint = Routes::footprint(count) + Channels::footprint(count);
    let shared = Arc::new(neighbourhood.share(control, "farside-mailboxes", footprint, 1)?);
    let groups = (0..hosts.count()).flat_map(|host| hosts.ranks_on(host).chunks(most_neighbours));
    let mut leaders: Vec<usize> = groups.map(|group| group[0]).collect();
    leaders.sort_unstable();
    let shared_memory = shared_memory && leaders.len() == hosts.count();

    let cpus = allowance.cpus.iter().map(|word| word.count_ones() as usize).sum::<usize>();
    Lane::set_count(if size < MAX_RANKS_WITH_LANES {
        settings.get(&LANES).unwrap_or(cpus.max(LEAST_LANES))
    } else {
        1
    });
    // The thread that starts the job is the likeliest to make collective calls, which use the first lane.
    Lane::home();

    let segments = Arc::new(SegmentTable::new(rank, size));
    let setup = Setup {
        rank,
        size,
        settings: &settings,
        diagnostics: &diagnostics,
        control,
        hosts: &hosts,
        segments: &segments,
        secret,
        shared_memory,
    };
    let routes = Routes::open(&setup, (&shared, &neighbourhood), fencing, watch.is_counting())?;
    if rank == 0 {
        diagnostics.info(format_args!("{size} ranks on {} hosts, over {}", hosts.count(), routes.path));
    }
    diagnostics.debug(format_args!("rank {rank} waits as {crowding:?}, with fences paid by {fencing:?}"));

    let engine = Engine::new(routes, (control.clone(), watch), (crowding, yield_hook), diagnostics, ExitThread::ring);
    let channels = Channels::new(&engine, (shared, Routes::footprint(count)), &neighbourhood, &leaders, &hosts);
    let memory = Memory::new(
        engine.clone(),
        (&hosts, neighbourhood),
        |rank| &profile(rank).machine,
        |rank| allowance_of(rank).limits,
        &settings,
    );
    let first_host = hosts.ranks_on(0).len();
    Ok(Parts {
        engine,
        memory,
        channels,
        settings,
        first_host,
        all_attach: profiles.iter().all(|profile| profile.attaches),
    })
}

impl Profile {
    fn new(machine: &Machine, settings: &Settings, attaches: bool) -> Profile {
        Profile {
            machine: machine.clone(),
            conduit: settings.get(&CONDUIT),
            shared_memory: settings.get(&SHARED_MEMORY),
            checks_races: settings.get(&CHECK),
            most_neighbours: settings.get(&NEIGHBOURHOOD_SIZE),
            attaches,
            warnings: settings.warnings().to_vec(),
        }
    }
}

fn require_agreement<T: PartialEq>(size: usize, name: &str, value: impl Fn(usize) -> T) -> Result<()> {
    let first = value(0);
    match (1..size).find(|&rank| value(rank) != first) {
        None => Ok(()),
        Some(rank) => Err(Error::new(
            ErrorCode::BadSetting,
            format!("{name} must be the same on every rank, but differs between rank 0 and rank {rank}"),
        )),
    }
}
