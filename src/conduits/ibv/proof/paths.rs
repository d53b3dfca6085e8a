//! Finds the job's networks by trying paths. Only each group's first rank does, and only to the next group.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::probe::{PATIENCE, Probe, Target};
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::worker::spawn_with_signals_blocked;
use crate::bootstrap::Control;
use crate::conduits::ibv::fabric::{Candidate, Candidates, Hop, Network, Tier};
use crate::conduits::ibv::rail::Rail;

/// How long a path gets to answer while there is hope of another.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

/// Every rank has one, since each step is collective.
pub struct PathFinder<'a> {
    pub control: &'a Control,
    pub candidates: &'a Candidates<'a>,
    /// Each group's first rank, with its name for a diagnosis.
    pub leaders: &'a [(usize, String)],
    /// On a leader: its group, and how it opens one of the group's addresses.
    pub own: Option<(usize, &'a OpenRail<'a>)>,
}

pub type OpenRail<'a> = dyn Fn(Candidate) -> Result<Rail> + 'a;

/// The networks, best first, and a port that seemed at least as good and passed nothing.
pub struct Found {
    pub networks: Vec<Network>,
    pub left_out: Option<Candidate>,
}

/// One end of a hop: `true` for the one that sends.
type End = (Hop, bool);

impl PathFinder<'_> {
    /// Collective. It tries the best tier, then all the others at once, and then everything with all its patience.
    pub fn find(&self, tiers: &[Tier]) -> Result<Found> {
        let all = |tiers: &[Tier]| tiers.iter().flat_map(|&tier| self.candidates.hops(tier)).collect::<Vec<_>>();
        let (mut passed, mut errors) = (HashSet::new(), BTreeMap::new());
        let has_choice = all(tiers).len() > self.leaders.len();
        let rounds = [(&tiers[..1], false), (&tiers[1..], false), (tiers, true)];
        for (round, is_patient) in
            rounds.into_iter().filter(|&(round, is_patient)| is_patient || (has_choice && !round.is_empty()))
        {
            let mut hops = all(round);
            hops.sort_unstable();
            hops.dedup();
            hops.retain(|hop| !passed.contains(hop));
            passed.extend(self.try_hops(&hops, is_patient, &mut errors)?);
            for (index, &tier) in tiers.iter().enumerate() {
                let networks = self.candidates.networks(tier, &passed);
                if !networks.is_empty() {
                    let left_out = self.candidates.left_out(&all(&tiers[..=index]), &networks);
                    return Ok(Found { networks, left_out });
                }
            }
        }
        // Where some hop between two groups works, the fault lies elsewhere, unless that is so for all.
        let best = all(&tiers[..1]);
        let is_cut = |hop: &Hop| best.iter().all(|other| other.from.group != hop.from.group || !passed.contains(other));
        let blamed = best.iter().filter(|hop| is_cut(hop) || !best.iter().any(is_cut));
        let error =
            blamed.filter_map(|hop| errors.get(hop)).min_by_key(|error| error.code() == ErrorCode::IbvUnreachable);
        self.control.agree(error.cloned().map_or(Ok(()), Err))?;
        Err(Error::new(ErrorCode::IbvUnreachable, "no one network joins all the hosts' HCA ports")
            .fix("name the ports of one fabric in FARSIDE_IBV_PORTS, or use --conduit udp"))
    }

    /// Collective: gives the hops that work. Each leader keeps the errors of its own ends.
    fn try_hops(&self, hops: &[Hop], is_patient: bool, errors: &mut BTreeMap<Hop, Error>) -> Result<Vec<Hop>> {
        let group_at = |(hop, sends): End| if sends { hop.from.group } else { hop.to.group };
        let ends = hops.iter().flat_map(|&hop| [(hop, true), (hop, false)]);
        // Each end's place among those of its group.
        let mut counts = vec![0; self.leaders.len()];
        let mut places = BTreeMap::new();
        for end in ends.clone() {
            places.insert(end, counts[group_at(end)]);
            counts[group_at(end)] += 1;
        }
        let own: Vec<End> = ends.filter(|&end| self.own.is_some_and(|(group, _)| group == group_at(end))).collect();
        let leader = |end: End| self.leaders[group_at(end)].0;
        let names = |(hop, sends): End| [(hop, sends), (hop, !sends)].map(|end| self.leaders[group_at(end)].1.clone());

        let (probes, is_cancelled) = (self.open_probes(&own), Arc::new(AtomicBool::new(false)));
        let targets =
            probes.as_ref().map(|probes| probes.iter().map(|probe| probe.target.clone()).collect::<Vec<Target>>());
        let targets = self.control.agree(targets.map_err(Error::clone))?;
        let other = |(hop, sends): End| targets[leader((hop, !sends))][places[&(hop, !sends)]].clone();

        let connect = |(mut probe, &end): (Probe, &End)| {
            let (other, [us, them]) = (other(end), names(end));
            probe.is_cancelled = is_cancelled.clone();
            move || {
                let outcome = probe.connect(&other, if is_patient { 5 } else { 2 });
                (outcome.map_err(|cause| probe.cannot_connect(&other, [&us, &them], cause)), probe)
            }
        };
        let connected = self.side_by_side(probes?.into_iter().zip(&own).map(connect), &is_cancelled);
        let are_connected =
            connected.as_ref().map(|all| all.iter().map(|(outcome, _)| outcome.is_ok()).collect::<Vec<_>>());
        let are_connected = self.control.agree(are_connected.map_err(Error::clone))?;
        let holds = |all: &[Vec<bool>], end: End| all[leader(end)][places[&end]];

        let prove = |((connected, mut probe), &end): ((Result<()>, Probe), &End)| {
            let (other, [us, them], is_ready) =
                (other(end), names(end), end.1 && holds(&are_connected, (end.0, false)));
            probe.deadline = Moment::now() + if is_patient { PATIENCE } else { SHORT_PATIENCE };
            move || {
                (connected.and_then(|()| if is_ready { probe.prove_path(&other, [&us, &them]) } else { Ok(()) }), probe)
            }
        };
        // The probes stay until the agreement is over, since the other ends may still be using them.
        let proved = self.side_by_side(connected?.into_iter().zip(&own).map(prove), &is_cancelled);
        let have_passed = proved.as_ref().map(|all| all.iter().map(|(outcome, _)| outcome.is_ok()).collect::<Vec<_>>());
        let have_passed = self.control.agree(have_passed.map_err(Error::clone))?;
        errors.extend(own.iter().zip(proved?).filter_map(|(end, (outcome, _))| Some((end.0, outcome.err()?))));
        Ok(hops
            .iter()
            .copied()
            .filter(|&hop| holds(&have_passed, (hop, true)) && holds(&have_passed, (hop, false)))
            .collect())
    }

    fn open_probes(&self, ends: &[End]) -> Result<Vec<Probe>> {
        let Some((_, open)) = self.own else { return Ok(Vec::new()) };
        let mut rails = BTreeMap::new();
        let mut probe = |&(hop, sends): &End| {
            let candidate = if sends { hop.from } else { hop.to };
            if let Entry::Vacant(entry) = rails.entry(candidate) {
                entry.insert(Arc::new(open(candidate)?));
            }
            Probe::new(&rails[&candidate])
        };
        ends.iter().map(&mut probe).collect()
    }

    /// Runs each on a thread of its own, since a path that leads nowhere makes its calls block. Meanwhile it serves the
    /// control tree, and cancels them if the job fails.
    fn side_by_side<T: Send + 'static>(
        &self,
        works: impl Iterator<Item = impl FnOnce() -> T + Send + 'static>,
        is_cancelled: &AtomicBool,
    ) -> Result<Vec<T>> {
        let threads: Vec<_> = works.map(|work| spawn_with_signals_blocked("farside-probe", work)).collect();
        let mut pause = Duration::from_micros(50);
        self.control.while_waiting(|| {
            while threads.iter().flatten().any(|thread| !thread.is_finished()) {
                is_cancelled.fetch_or(self.control.check().is_err(), Relaxed);
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(5));
            }
        });
        let join = |thread: std::io::Result<std::thread::JoinHandle<T>>| match thread {
            Ok(thread) => Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            Err(cause) => Err(Error::system("start a thread", cause)),
        };
        threads.into_iter().map(join).collect::<Vec<_>>().into_iter().collect()
    }
}
