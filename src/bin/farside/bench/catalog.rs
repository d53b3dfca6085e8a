//! The benchmarks' names, what each reports, and the sizes it sweeps.

use std::fmt;

use clap::ValueEnum;

use super::units::Unit;

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum, serde::Serialize, serde::Deserialize)]
pub enum Benchmark {
    /// A blocking put, to remote completion
    PutLatency,
    /// A blocking get
    GetLatency,
    /// Non-blocking puts to scattered addresses, to remote completion
    PutRate,
    /// Non-blocking gets from scattered addresses
    GetRate,
    /// A stream of non-blocking puts, to remote completion
    PutBandwidth,
    /// A stream of non-blocking gets
    GetBandwidth,
    /// Streams of puts in both directions at once, added together
    PutBibandwidth,
    /// A request and a reply of the same size, as a whole round trip
    AmLatency,
    /// Requests in one direction, until the target has handled them
    AmRate,
    /// A barrier of all ranks
    Barrier,
    /// A blocking atomic fetch-add of 8 bytes
    FetchAdd,
    /// A sum of doubles over all ranks
    Allreduce,
    /// A broadcast from the first rank to all
    Broadcast,
    /// Streams of puts from each host to each other, one partner at a time
    AllPairs,
    /// A blocking put from each host to each other
    AllPairsLatency,
    /// Streams of puts between the two halves of the hosts, all at once
    Bisection,
    /// Streams of puts from all hosts into one, for each in turn
    ManyToOne,
}

impl Benchmark {
    /// Whether it surveys every host, and gives a figure for each pair.
    pub fn is_fabric(self) -> bool {
        use Benchmark::*;
        matches!(self, AllPairs | AllPairsLatency | Bisection | ManyToOne)
    }

    /// Whether every rank takes part, and not only the first and last.
    pub fn involves_all(self) -> bool {
        matches!(self, Benchmark::Barrier | Benchmark::Allreduce | Benchmark::Broadcast) || self.is_fabric()
    }

    /// Whether several threads can run it at once.
    pub fn takes_threads(self) -> bool {
        use Benchmark::*;
        matches!(self, PutLatency | GetLatency | PutRate | GetRate | PutBandwidth | GetBandwidth | AmRate)
    }

    pub fn unit(self) -> Unit {
        use Benchmark::*;
        match self {
            PutLatency | GetLatency | AmLatency | Barrier | FetchAdd | Allreduce | Broadcast | AllPairsLatency => {
                Unit::Nanoseconds
            }
            PutRate | GetRate | AmRate => Unit::OperationsPerSecond,
            PutBandwidth | GetBandwidth | PutBibandwidth | AllPairs | Bisection | ManyToOne => Unit::BytesPerSecond,
        }
    }

    /// The figure to report when an operation of `bytes` takes `nanoseconds`.
    pub fn value(self, bytes: usize, nanoseconds: f64) -> f64 {
        let directions = if self == Benchmark::PutBibandwidth { 2.0 } else { 1.0 };
        match self.unit() {
            Unit::Nanoseconds => nanoseconds,
            Unit::OperationsPerSecond => 1e9 / nanoseconds,
            Unit::BytesPerSecond => directions * bytes as f64 * 1e9 / nanoseconds,
        }
    }

    /// The sizes to measure, given those that the user asked for.
    pub fn sizes(self, asked: &[usize]) -> Vec<usize> {
        use Benchmark::*;
        let sweep = |least: usize, most: usize| (least.ilog2()..=most.ilog2()).step_by(2).map(|power| 1 << power);
        match self {
            Barrier => vec![0],
            FetchAdd => vec![8],
            Allreduce if !asked.is_empty() => asked.iter().map(|bytes| bytes.next_multiple_of(8)).collect(),
            _ if !asked.is_empty() => asked.to_vec(),
            PutLatency | GetLatency => sweep(8, 128 << 10).collect(),
            PutRate | GetRate => sweep(8, 2 << 10).collect(),
            PutBandwidth | GetBandwidth | PutBibandwidth => sweep(256, 1 << 20).collect(),
            AllPairs | Bisection | ManyToOne => vec![1 << 20],
            AllPairsLatency => vec![8],
            Allreduce | Broadcast => sweep(8, 512 << 10).collect(),
            AmLatency => [0].into_iter().chain(sweep(8, 32 << 10)).collect(),
            AmRate => [0].into_iter().chain(sweep(8, 2 << 10)).collect(),
        }
    }

    /// What is measured, as `--help` has it.
    pub fn description(self) -> String {
        self.to_possible_value().and_then(|value| value.get_help().map(ToString::to_string)).unwrap_or_default()
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no name is hidden").get_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_becomes_a_latency_a_rate_or_a_bandwidth() {
        assert_eq!(Benchmark::AmLatency.value(1000, 500.0), 500.0);
        assert_eq!(Benchmark::PutRate.value(1000, 500.0), 2e6);
        assert_eq!(Benchmark::GetBandwidth.value(1000, 500.0), 2e9);
        assert_eq!(Benchmark::PutBibandwidth.value(1000, 500.0), 4e9);
    }
}
