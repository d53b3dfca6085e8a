//! The tests that accept a fabric: all pairs, bisection and many-to-one.
//!
//! A test is a [`schedule`] of rounds. Rank 0 has all ranks, through the [`coordinator`], run each round, measures again what looks
//! slow, and returns a [`Survey`], which knows whom to blame.

mod blame;
mod coordinator;
mod heat;
pub mod picture;
mod schedule;
mod survey;
pub mod text;
pub mod threshold;

use std::collections::{BTreeMap, BTreeSet};

pub use coordinator::Coordinator;
use coordinator::Measured;
use schedule::Flow;
pub use survey::{Figure, Survey};
use threshold::Threshold;

use super::catalog::Benchmark;
use super::rig::{Outcome, Rig};

/// The most rounds that a test spends on second looks.
const RETESTS: usize = 64;

#[derive(clap::Args)]
#[command(next_help_heading = "Accepting a fabric")]
#[group(skip)]
pub struct Options {
    /// Fail if a host or pair is slower than this, such as 10GB/s, 90Gb/s, or 80% of the typical figure
    #[arg(long, value_name = "RATE", allow_hyphen_values = true, value_parser = threshold::parse_bandwidth)]
    pub min_bandwidth: Option<Threshold>,
    /// Fail if a pair's round trip is longer than this, such as 5us, or 150% of the typical figure
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = threshold::parse_latency)]
    pub max_latency: Option<Threshold>,
    /// Test each host with only K others, so that the time does not grow with the square of the hosts
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(2..))]
    partners: Option<u32>,
}

impl Options {
    pub fn has_threshold(&self) -> bool {
        self.min_bandwidth.is_some() || self.max_latency.is_some()
    }

    pub fn threshold(&self, test: Benchmark) -> Option<Threshold> {
        match test {
            Benchmark::AllPairsLatency => self.max_latency,
            _ => self.min_bandwidth.filter(|_| test.is_fabric()),
        }
    }
}

/// Collective. Only rank 0 gets the survey, and only there is `progress` told of the rounds done and planned.
pub fn survey(
    rig: &Rig<'_>,
    coordinator: &Coordinator,
    (test, bytes): (Benchmark, usize),
    options: &Options,
    progress: impl FnMut(usize, usize),
) -> Outcome<Option<Survey>> {
    let mut participant = coordinator.start(rig, test, bytes)?;
    if !rig.is_origin() {
        participant.follow()?;
        return rig.agree(Ok(())).map(|()| None);
    }
    let mut survey = Survey::new(test, bytes, rig.path(test)?, rig.job.size(), coordinator);
    let rounds =
        schedule::rounds(test, coordinator.ends.len(), options.partners.map_or(usize::MAX, |most| most as usize));
    let outcome = lead(&mut survey, &rounds, options.threshold(test), progress, |round| participant.lead(round));
    let verdict = match outcome {
        Err(error) if error.code() != farside::ErrorCode::WrongData => return Err(error.into()),
        verdict => verdict,
    };
    participant.end_test()?;
    rig.agree(verdict).map(|()| Some(survey))
}

/// Fills in `survey` from what `run` measures.
fn lead(
    survey: &mut Survey,
    rounds: &[Vec<Flow>],
    threshold: Option<Threshold>,
    mut progress: impl FnMut(usize, usize),
    mut run: impl FnMut(&[Flow]) -> farside::Result<Vec<Measured>>,
) -> farside::Result<()> {
    let mut best = BestFigures::default();
    for (index, round) in rounds.iter().enumerate() {
        progress(index, rounds.len());
        best.record(survey, round, &run(round)?);
    }
    best.copy_to(survey);
    survey.set_limit(threshold);
    let retests = retests(survey, rounds);
    for (index, round) in retests.iter().enumerate() {
        progress(rounds.len() + index, rounds.len() + retests.len());
        best.record(survey, round, &run(round)?);
    }
    best.copy_to(survey);
    // A fixed limit may have had every figure measured again. A relative one must not move under those that were not.
    if let Some(Threshold::Fixed(_)) = threshold {
        survey.set_limit(threshold);
    }
    Ok(())
}

/// The rounds that give each slow figure a second chance. A pair runs alone, so that it is not blamed for a link that
/// it shared with others. Pairs that no slow host explains come first, being the likeliest to be noise.
fn retests(survey: &Survey, rounds: &[Vec<Flow>]) -> Vec<Vec<Flow>> {
    let slow = survey.judged().filter(|figure| survey.is_slow(figure));
    if matches!(survey.test, Benchmark::AllPairs | Benchmark::AllPairsLatency) {
        let mut seen = BTreeSet::new();
        let lone = survey.blame().pairs;
        let flows =
            lone.into_iter().chain(slow.copied()).filter_map(|figure| Some(Flow { from: figure.from?, to: figure.to }));
        return flows.filter(|&flow| seen.insert(flow)).take(RETESTS).map(|flow| vec![flow]).collect();
    }
    let slow: BTreeSet<_> = slow.map(|figure| (figure.from, figure.to)).collect();
    let is_slow = |flow: &Flow| slow.contains(&(Some(flow.from), flow.to)) || slow.contains(&(None, flow.to));
    rounds.iter().filter(|round| round.iter().any(is_slow)).take(RETESTS).cloned().collect()
}

/// The best figure of each flow so far, and the total of each round.
#[derive(Default)]
struct BestFigures {
    best: BTreeMap<(Option<usize>, usize), f64>,
    totals: Vec<f64>,
}

impl BestFigures {
    fn record(&mut self, survey: &Survey, round: &[Flow], measured: &[Measured]) {
        let value = |measured: Measured| survey.test.value(survey.bytes, measured.per_operation());
        let total = value(measured.iter().copied().fold(Measured::default(), Measured::beside));
        let flows = round.iter().zip(measured).map(|(flow, &measured)| ((Some(flow.from), flow.to), value(measured)));
        let into_target = (survey.test == Benchmark::ManyToOne).then(|| ((None, round[0].to), total));
        for (ends, value) in flows.chain(into_target) {
            let best = self.best.entry(ends).or_insert(value);
            *best = if survey.is_latency() { best.min(value) } else { best.max(value) };
        }
        self.totals.push(total);
    }

    fn copy_to(&self, survey: &mut Survey) {
        survey.figures = self.best.iter().map(|(&(from, to), &value)| Figure { from, to, value }).collect();
        survey.value = match survey.test {
            Benchmark::Bisection => survey::quantile(self.totals.iter().copied(), 0.5),
            _ => survey::quantile(survey.judged().map(|figure| figure.value), 0.5),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Surveys `hosts` hosts, on which a flow among those of a round moves `rate(flow, round)` bytes a second.
    pub(super) fn simulate(test: Benchmark, hosts: usize, rate: impl Fn(Flow, &[Flow]) -> u64) -> Survey {
        let mut survey = Survey::of_named_hosts(test, hosts);
        let rounds = schedule::rounds(test, hosts, usize::MAX);
        let run = |round: &[Flow]| {
            let measured = |&flow| Measured { operations: rate(flow, round), nanoseconds: 1_000_000_000 };
            Ok(round.iter().map(measured).collect())
        };
        lead(&mut survey, &rounds, None, |_, _| {}, run).unwrap();
        survey
    }

    fn slow_pairs(survey: &Survey) -> Vec<(usize, usize)> {
        survey.blame().pairs.iter().map(|figure| (figure.from.unwrap(), figure.to)).collect()
    }

    #[test]
    fn a_pair_that_is_slow_only_beside_others_is_cleared() {
        let rate = |flow: Flow, round: &[Flow]| match (flow.from, flow.to) {
            (1, 4) => 10,
            (2, 3) if round.len() > 1 => 10,
            _ => 100,
        };
        assert_eq!(slow_pairs(&simulate(Benchmark::AllPairs, 6, rate)), [(1, 4)]);
    }

    #[test]
    fn the_typical_figure_follows_those_that_were_measured_again() {
        let (mut survey, mut rates) = (Survey::of_named_hosts(Benchmark::AllPairs, 2), [10, 10, 20, 20].into_iter());
        let run = |_: &[Flow]| Ok(vec![Measured { operations: rates.next().unwrap(), nanoseconds: 1_000_000_000 }]);
        let rounds = schedule::rounds(Benchmark::AllPairs, 2, usize::MAX);
        lead(&mut survey, &rounds, Some(Threshold::Fixed(100.0)), |_, _| {}, run).unwrap();
        assert_eq!((survey.value, survey.typical), (20.0, 20.0));
    }

    #[test]
    fn bisection_adds_up_its_flows_and_many_to_one_its_senders() {
        assert_eq!(simulate(Benchmark::Bisection, 6, |_, _| 100).value, 600.0);
        let survey = simulate(Benchmark::ManyToOne, 5, |flow, _| if flow.to == 2 { 5 } else { 25 });
        assert_eq!(survey.value, 100.0);
        assert_eq!(Vec::from_iter(survey.blame().hosts.iter().map(|host| (host.end, host.value))), [(2, 20.0)]);
    }

    #[test]
    fn a_sender_that_finishes_late_does_not_inflate_a_total() {
        let (early, late) = (Measured { operations: 6, nanoseconds: 10 }, Measured { operations: 2, nanoseconds: 40 });
        assert_eq!(early.beside(late).per_operation(), 5.0);
    }
}
