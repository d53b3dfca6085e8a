//! What a fabric test found, and which of its figures are slow.

use serde::{Deserialize, Serialize};

use super::super::catalog::Benchmark;
use super::Coordinator;
use super::threshold::Threshold;
use crate::run::Placement;

/// What counts as slow when no threshold is given, as a multiple of the typical figure.
const LOW_BANDWIDTH: f64 = 0.7;
const HIGH_LATENCY: f64 = 2.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct Survey {
    pub test: Benchmark,
    pub bytes: usize,
    /// The paths that the data took.
    pub path: String,
    pub ranks: usize,
    /// The names of the hosts, or of the ranks if there is one host.
    pub ends: Vec<String>,
    first_ranks: Vec<usize>,
    pub spans_hosts: bool,
    pub figures: Vec<Figure>,
    /// The total across the cut for bisection, and otherwise the median of the judged figures.
    pub value: f64,
    /// What a sound link does.
    pub typical: f64,
    /// A figure worse than this is slow.
    pub limit: f64,
    /// Whether the user gave the limit, so that a slow figure fails the run.
    pub is_binding: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figure {
    /// `None` for all senders together.
    pub from: Option<usize>,
    pub to: usize,
    pub value: f64,
}

impl Survey {
    pub(super) fn new(test: Benchmark, bytes: usize, path: String, ranks: usize, coordinator: &Coordinator) -> Survey {
        let ends = coordinator.ends.iter().map(|end| end.name.clone()).collect();
        let first_ranks = coordinator.ends.iter().map(|end| end.ranks[0]).collect();
        Survey { bytes, path, ranks, first_ranks, spans_hosts: coordinator.spans_hosts, ..Survey::blank(test, ends) }
    }

    fn blank(test: Benchmark, ends: Vec<String>) -> Survey {
        Survey {
            test,
            bytes: 1,
            path: String::new(),
            ranks: ends.len(),
            ends,
            first_ranks: vec![],
            spans_hosts: true,
            figures: vec![],
            value: 0.0,
            typical: 0.0,
            limit: 0.0,
            is_binding: false,
        }
    }

    #[cfg(test)]
    pub(super) fn of_named_hosts(test: Benchmark, hosts: usize) -> Survey {
        Survey::blank(test, (0..hosts).map(|host| format!("n{host}")).collect())
    }

    /// Calls the ends what the host list does, which may not be what they call themselves.
    pub fn name_after(&mut self, placement: &Placement) {
        for (name, &rank) in self.ends.iter_mut().zip(&self.first_ranks) {
            let place = placement.hosts.partition_point(|host| host.ranks.end <= rank);
            placement.hosts.get(place).into_iter().for_each(|host| name.clone_from(&host.name));
        }
    }

    pub fn is_latency(&self) -> bool {
        self.test == Benchmark::AllPairsLatency
    }

    /// Whether the limit applies to `figure`. One sender's share of many-to-one is shown and not judged.
    pub fn judges(&self, figure: &Figure) -> bool {
        self.test != Benchmark::ManyToOne || figure.from.is_none()
    }

    pub fn judged(&self) -> impl Iterator<Item = &Figure> {
        self.figures.iter().filter(|figure| self.judges(figure))
    }

    /// The typical figure is the better quartile. The median would not do: one slow host of four is in half the pairs.
    pub(super) fn set_limit(&mut self, threshold: Option<Threshold>) {
        let (quartile, usual) = if self.is_latency() { (0.25, HIGH_LATENCY) } else { (0.75, LOW_BANDWIDTH) };
        self.typical = quantile(self.judged().map(|figure| figure.value), quartile);
        self.is_binding = threshold.is_some();
        self.limit = match threshold.unwrap_or(Threshold::Relative(usual)) {
            Threshold::Fixed(limit) => limit,
            Threshold::Relative(factor) => factor * self.typical,
        };
    }

    pub fn is_slow(&self, figure: &Figure) -> bool {
        self.judges(figure) && if self.is_latency() { figure.value > self.limit } else { figure.value < self.limit }
    }

    pub fn fails(&self) -> bool {
        self.is_binding && self.figures.iter().any(|figure| self.is_slow(figure))
    }

    /// How well `value` does beside `reference`: 1 is as well, and less is worse.
    pub fn merit(&self, value: f64, reference: f64) -> f64 {
        match (value == reference, self.is_latency()) {
            (true, _) => 1.0,
            (false, true) => reference / value,
            (false, false) => value / reference,
        }
    }

    /// A figure with its unit.
    pub fn show(&self, value: f64) -> String {
        let (digits, symbol) = self.test.unit().show(value);
        format!("{digits} {symbol}")
    }
}

/// The value nearest to `fraction` of the way through, of at least one.
pub fn quantile(values: impl Iterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.collect();
    let index = (fraction * (values.len() - 1) as f64).round() as usize;
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}
