//! Decides whether a target is met, and by which rule.

use super::probe::BARE;
use super::report::Figure;
use super::rows::{Row, Target};
use super::samples::{Samples, Unit, three_figures};

/// Below this many nanoseconds, noise hides differences.
pub const SHORTEST_TIME: f64 = 20.0;
/// What our bounds checks may add to a peer's count.
pub const SPARE_INSTRUCTIONS: f64 = 8.0;
/// A latency within this factor of the bare machine's leaves nothing to gain.
pub const NEAR_BARE: f64 = 1.15;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Met,
    /// The ratio of the medians and the median of the ratios disagree.
    Unclear,
    Missed,
}

pub struct Verdict {
    pub standing: Standing,
    /// Empty if the figure or ratio itself decided.
    pub rule: String,
}

/// A figure that has readings.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub label: &'a str,
    pub samples: &'a Samples,
}

impl Verdict {
    /// Of one of our figures by itself.
    pub fn of_figure(unit: Unit, samples: &Samples, target: Target) -> Verdict {
        Verdict { standing: standing(&[samples.median()], unit, target, 1.0), rule: String::new() }
    }

    pub fn of_ratio(row: &Row<Figure>, ours: Side<'_>, theirs: Side<'_>, target: Target) -> Verdict {
        let is_tie_enough = matches!(target, Target::NoSlower);
        if is_tie_enough && let Some(verdict) = by_instructions(row, ours, theirs) {
            return verdict;
        }
        let ratios = ours.samples.ratios(theirs.samples);
        let plain = Verdict { standing: standing(&ratios, row.unit, target, 1.0), rule: String::new() };
        if plain.standing == Standing::Met {
            return plain;
        }
        let spread = ours.samples.spread().max(theirs.samples.spread());
        if is_tie_enough && standing(&ratios, row.unit, target, 1.0 + spread) == Standing::Met {
            return Verdict { standing: Standing::Met, rule: format!("spread: {:.1}%", 100.0 * spread) };
        }
        by_floor(row, ours).filter(|_| !theirs.label.starts_with(BARE)).unwrap_or(plain)
    }
}

fn by_instructions(row: &Row<Figure>, ours: Side<'_>, theirs: Side<'_>) -> Option<Verdict> {
    let count = |side: Side<'_>| {
        let nanoseconds = if row.unit.is_rate() { 1e9 / side.samples.median() } else { side.samples.median() };
        let count = row.counts.iter().find(|count| count.label == side.label)?.samples.as_ref().ok()?;
        (nanoseconds < SHORTEST_TIME).then(|| count.median())
    };
    let (ours, theirs) = (count(ours)?, count(theirs)?);
    let standing = if ours <= theirs + SPARE_INSTRUCTIONS { Standing::Met } else { Standing::Missed };
    Some(Verdict { standing, rule: format!("instructions: {ours} against {theirs} + {SPARE_INSTRUCTIONS}") })
}

fn by_floor(row: &Row<Figure>, ours: Side<'_>) -> Option<Verdict> {
    let (bare, share) = row.floor.as_ref()?;
    let [plain, paired] = ours.samples.ratios(bare.samples.as_ref().ok()?).map(|ratio| ratio / share);
    let worse = plain.max(paired);
    (worse <= NEAR_BARE).then(|| Verdict { standing: Standing::Met, rule: format!("bare: {}x", three_figures(worse)) })
}

/// "No slower" allows a factor of `slack`.
fn standing(values: &[f64], unit: Unit, target: Target, slack: f64) -> Standing {
    let meets = |value: f64| match target {
        Target::AtMost(bound) => value <= bound,
        Target::AtLeast(bound) => value >= bound,
        Target::NoSlower if unit.is_rate() => value * slack >= 1.0,
        Target::NoSlower => value <= slack,
    };
    match values.iter().filter(|&&value| meets(value)).count() {
        0 => Standing::Missed,
        met if met == values.len() => Standing::Met,
        _ => Standing::Unclear,
    }
}
