//! The collective steps that turn a process into a rank with routes to all the others.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::barrier::Barrier;
use super::exchange::Exchange;
use super::fallback::Fallback;
use super::quiesce::Correspondents;
use super::runtime::Runtime;
use super::sizing::{Budget, InitialLimits};
use super::watch::Watch;
use crate::am::Handlers;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::Machine;
use crate::base::segments::SegmentTable;
use crate::base::settings::Settings;
use crate::base::settings::join::NEIGHBOURHOOD_SIZE;
use crate::base::settings::table::{CONDUIT, ConduitChoice, SHARED_MEMORY};
use crate::base::wait::{Crowding, Fencing, YieldHook};
use crate::bootstrap::{Control, Embedder, Handout, Hosts, Neighbourhood};
use crate::conduits::Setup;
use crate::conduits::activity::Activity;
use crate::conduits::routes::Routes;
use crate::conduits::smp::Smp;

/// What each rank tells the others first.
#[derive(Serialize, Deserialize)]
struct Card {
    machine: Machine,
    /// The name of its [`Handout`]. Rank 0's also salts the job's secret.
    handout: String,
    conduit: ConduitChoice,
    shared_memory: bool,
    most_neighbours: Option<usize>,
    has_membarrier: bool,
    warnings: Vec<String>,
}

pub(super) fn connect(
    settings: Settings,
    diagnostics: Diagnostics,
    yield_hook: Option<YieldHook>,
    embedder: Option<Embedder<'_>>,
) -> Result<Runtime> {
    let control = Arc::new(Control::join(&settings, &diagnostics, embedder)?);
    assemble(&control, settings, diagnostics, yield_hook).inspect_err(|error| {
        control.report(error);
        control.close();
    })
}

fn assemble(
    control: &Arc<Control>,
    settings: Settings,
    diagnostics: Diagnostics,
    yield_hook: Option<YieldHook>,
) -> Result<Runtime> {
    let (rank, size) = (control.rank(), control.size());
    let local =
        settings.check().and_then(|()| Ok((Handout::open()?, Activity::new()?, Watch::new(rank, size, &settings)?)));
    let cards =
        control.agree(local.as_ref().map_err(Error::clone).and_then(|(handout, ..)| card(&settings, handout)))?;
    let (handout, activity, watch) = local?;
    require_agreement(&cards, CONDUIT.about.name, |card| card.conduit)?;
    require_agreement(&cards, SHARED_MEMORY.about.name, |card| card.shared_memory)?;
    require_agreement(&cards, NEIGHBOURHOOD_SIZE.about.name, |card| card.most_neighbours)?;
    if rank == 0 {
        let warnings: std::collections::BTreeSet<_> = cards.iter().flat_map(|card| &card.warnings).collect();
        warnings.into_iter().for_each(|warning| diagnostics.warn(warning));
    }

    let hosts = Hosts::new(cards.iter().map(|card| &card.machine));
    let host = hosts.ranks_on(hosts.index_of(rank));
    let shared_memory = cards[rank].shared_memory;
    let most_neighbours = if shared_memory { cards[rank].most_neighbours.unwrap_or(size) } else { 1 };
    let place = host.partition_point(|&other| other < rank);
    let neighbours = host.chunks(most_neighbours).nth(place / most_neighbours).unwrap_or_default().to_vec();
    let machines: Vec<&Machine> = host.iter().map(|&rank| &cards[rank].machine).collect();
    let crowding = Crowding::assess(&cards[rank].machine, &machines);
    // Every neighbour must reach the same answer, so this looks at the leader's crowding and not at its own.
    let common = Crowding::assess(&cards[neighbours[0]].machine, &machines);
    let has_membarrier = neighbours.iter().all(|&rank| cards[rank].has_membarrier);
    let fencing = if common == Crowding::Roomy && has_membarrier { Fencing::Sleeper } else { Fencing::Both };
    let leaders_name = cards[neighbours[0]].handout.clone();
    let neighbourhood = Neighbourhood::new(rank, neighbours, handout, leaders_name);

    let count = neighbourhood.ranks.len();
    let memory = Arc::new(neighbourhood.share(
        control,
        "farside-mailboxes",
        Smp::footprint(count) + Exchange::footprint(count) + Barrier::footprint(count),
    )?);
    let smp = Smp::open(memory.clone(), &neighbourhood, size, fencing);
    control.agree(smp.as_ref().map(drop).map_err(Error::clone))?;
    let groups = (0..hosts.count()).flat_map(|host| hosts.ranks_on(host).chunks(most_neighbours));
    let mut leaders: Vec<usize> = groups.map(|group| group[0]).collect();
    leaders.sort_unstable();
    let is_crowded = common == Crowding::Crowded;
    let exchange = Exchange::new(memory.clone(), Smp::footprint(count), &neighbourhood, &leaders, &hosts, is_crowded);
    let shared_memory = shared_memory && leaders.len() == hosts.count();
    let barrier = Barrier::new(memory, Smp::footprint(count) + Exchange::footprint(count), &neighbourhood, leaders);

    let segments = Arc::new(SegmentTable::new(rank, size));
    let secret = control.key().prove("secret", cards[0].handout.as_bytes());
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
    let routes = Routes::new(smp?, setup.open_network()?, activity, watch.has_ledger());
    if rank == 0 {
        diagnostics.info(format_args!("{size} ranks on {} hosts, over {}", hosts.count(), routes.path));
    }
    diagnostics.debug(format_args!("rank {rank} waits as {crowding:?}, with fences paid by {fencing:?}"));

    Ok(Runtime {
        rank,
        size,
        routes,
        fallback: Fallback::new(size),
        segments,
        barrier,
        exchange,
        handlers: Handlers::new(),
        outbox: Default::default(),
        correspondents: Correspondents::new(size),
        faults: Default::default(),
        heap: Default::default(),
        counters: Default::default(),
        budgets: Budget::for_job(&hosts, |rank| &cards[rank].machine),
        initial_limits: InitialLimits::new(rank, &neighbourhood.ranks, |rank| cards[rank].machine.limits),
        crowding,
        yield_hook,
        watch,
        neighbourhood,
        control: control.clone(),
        settings,
        diagnostics,
    })
}

fn card(settings: &Settings, handout: &Handout) -> Result<Card> {
    Ok(Card {
        machine: Machine::probe()?,
        handout: handout.name.clone(),
        conduit: settings.get(&CONDUIT),
        shared_memory: settings.get(&SHARED_MEMORY),
        most_neighbours: settings.get(&NEIGHBOURHOOD_SIZE),
        has_membarrier: Fencing::enrol(),
        warnings: settings.warnings().to_vec(),
    })
}

fn require_agreement<T: PartialEq>(cards: &[Card], name: &str, value: impl Fn(&Card) -> T) -> Result<()> {
    match cards.iter().position(|card| value(card) != value(&cards[0])) {
        None => Ok(()),
        Some(rank) => Err(Error::new(
            ErrorCode::BadSetting,
            format!("{name} must be the same on every rank, but differs between rank 0 and rank {rank}"),
        )),
    }
}
