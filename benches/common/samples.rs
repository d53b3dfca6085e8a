//! Repeated readings of one figure, and their units.

use serde::{Deserialize, Serialize};

/// One reading per round.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    /// The value `fraction` of the way through the sorted readings, of which there must be one at least.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let position = fraction * (sorted.len() - 1) as f64;
        let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
        below + (above - below) * position.fract()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Half the distance between the quartiles, as a fraction of the median.
    pub fn spread(&self) -> f64 {
        (self.quantile(0.75) - self.quantile(0.25)) / 2.0 / self.median()
    }

    /// Each round's reading divided by that of `other` in the same round.
    pub fn over(&self, other: &Samples) -> Samples {
        Samples(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }

    /// The ratio of the medians, and the median of the ratios. They part if the machine changes speed between rounds.
    pub fn ratios(&self, other: &Samples) -> [f64; 2] {
        [self.median() / other.median(), self.over(other).median()]
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Unit {
    Nanoseconds,
    PerSecond,
    BytesPerSecond,
    Bytes,
    /// A number of these things.
    Count(#[serde(deserialize_with = "leak")] Things),
}

/// An alias keeps serde from trying to borrow the text from the file.
type Things = &'static str;

fn leak<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Things, D::Error> {
    String::deserialize(text).map(|text| &*text.leak())
}

impl Unit {
    /// Whether more is faster.
    pub fn is_rate(self) -> bool {
        matches!(self, Unit::PerSecond | Unit::BytesPerSecond)
    }

    /// `value` to three figures, with a prefix that keeps it short.
    pub fn show(self, mut value: f64) -> String {
        let (step, names): (f64, &[&str]) = match &self {
            Unit::Nanoseconds => (1e3, &["ns", "us", "ms", "s"]),
            Unit::PerSecond => (1e3, &["/s", "k/s", "M/s", "G/s"]),
            Unit::BytesPerSecond => (1e3, &["B/s", "kB/s", "MB/s", "GB/s"]),
            Unit::Bytes => (1024.0, &["B", "KiB", "MiB", "GiB"]),
            Unit::Count(name) if value.fract() == 0.0 => return format!("{value} {name}"),
            Unit::Count(name) => (1.0, std::slice::from_ref(name)),
        };
        let mut index = 0;
        while value >= step && index + 1 < names.len() {
            value /= step;
            index += 1;
        }
        format!("{} {}", three_figures(value), names[index])
    }
}

pub fn three_figures(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}
